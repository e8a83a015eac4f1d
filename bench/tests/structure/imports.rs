//! Each module uses only those listed below it at the top of its crate, and no file depends on itself through others.

use std::collections::BTreeSet;

use crate::source::{Crate, example};

const HEADING: &str = "// Each module uses only those listed below it.";

/// The first word of each indented line in the comment that begins with [`HEADING`].
fn layers(root: &str) -> Vec<&str> {
    let comment = root.lines().skip_while(|line| !line.starts_with(HEADING)).take_while(|line| line.starts_with("//"));
    // A line that is indented further continues the description above it.
    let entries = comment.filter_map(|line| line.strip_prefix("//     ")).filter(|entry| !entry.starts_with(' '));
    entries.filter_map(|entry| entry.split_whitespace().next()).collect()
}

/// Each module with each path that it names.
fn paths(code: &Crate) -> impl Iterator<Item = (&[String], &[String])> {
    code.modules.iter().flat_map(|(from, module)| module.paths.iter().map(|path| (&from[..], &path[..])))
}

/// The innermost module on a path.
fn module_of<'a>(code: &Crate, path: &'a [String]) -> &'a [String] {
    (0..=path.len()).rev().map(|length| &path[..length]).find(|prefix| code.modules.contains_key(*prefix)).unwrap()
}

/// The module that a path leads to, through a re-export at the crate's root if need be. None if that is another crate's.
fn origin<'a>(code: &'a Crate, path: &'a [String]) -> Option<&'a [String]> {
    let module = module_of(code, path);
    match code.modules[&Vec::new()].paths.iter().find(|reexport| reexport.last() == path.first()) {
        Some(reexport) if module.is_empty() => Some(module_of(code, reexport)).filter(|module| !module.is_empty()),
        _ => Some(module),
    }
}

fn order_violations(code: &Crate) -> BTreeSet<String> {
    let listed = layers(&code.root);
    let declared = Vec::from_iter(code.modules.keys().filter(|path| path.len() == 1).map(|path| path[0].as_str()));
    let unlisted = declared.iter().filter(|name| !listed.contains(name)).map(|name| format!("{name} is not listed"));
    let unknown = listed.iter().filter(|name| !declared.contains(name)).map(|name| format!("{name} is not a module"));
    // The crate's root has no rank, which puts it above all others. So has a module that is not listed.
    let rank = |module: &[String]| listed.iter().position(|name| module.first().is_some_and(|first| first == name));
    let upward = paths(code)
        .filter_map(|(from, path)| Some((from, origin(code, path)?)))
        .filter(|(from, to)| rank(to) < rank(from))
        .map(|(from, to)| format!("{} uses {}", from.join("::"), to.first().map_or("the crate's root", |name| name)));
    unlisted.chain(unknown).chain(upward).collect()
}

/// The imports that lie on a cycle or between two. Modules count as one if they share their first `depth` names.
fn cycles(code: &Crate, depth: usize) -> Vec<String> {
    let name = |module: &[String]| module[..module.len().min(depth)].join("::");
    // A module also depends on those that it declares.
    let declared = code.modules.keys().filter_map(|child| Some((child.split_last()?.1, &child[..])));
    let edges = paths(code).chain(declared).map(|(from, path)| (name(from), name(module_of(code, path))));
    let mut edges = BTreeSet::from_iter(edges.filter(|(from, to)| from != to));
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == before {
            return edges.into_iter().map(|(from, to)| format!("{from} -> {to}")).collect();
        }
    }
}

#[test]
fn each_module_uses_only_those_listed_below_it() {
    let violations = ["relay", "consumer-sdk", "runtime", "cli"].into_iter().flat_map(|package| {
        order_violations(&Crate::read(package)).into_iter().map(move |violation| format!("{package}: {violation}"))
    });
    assert_eq!(Vec::from_iter(violations), [""; 0], "see the list in the crate's lib.rs or main.rs");
}

#[test]
fn the_check_of_the_order_finds_an_upward_import_and_a_list_that_is_out_of_date() {
    let check = |declared: &str, high: &str, low: &str| {
        let root = format!("{HEADING}\n//\n//     high  runs\n//           the rest\n//     low   SQL\n{declared}");
        Vec::from_iter(order_violations(&example(&root, &[("high", high), ("low", "mod inner;"), ("low/inner", low)])))
    };
    let both = "mod high; mod low;";
    assert_eq!(check(both, "use crate::low::inner::X;", "use super::Y;"), [""; 0]);
    assert_eq!(check(both, "", "use crate::{low::X,\n high::{Y, Z}};"), ["low::inner uses high"]);
    assert_eq!(check(both, "", "fn f() { super::super::high::g() }"), ["low::inner uses high"]);
    assert_eq!(check(both, "", "use crate::InRoot;"), ["low::inner uses the crate's root"]);
    let reexporting = "mod high; mod low; pub use {high::High, low::Low, other_crate::Other};";
    assert_eq!(check(reexporting, "use crate::{Low, Other};", "use crate::High;"), ["low::inner uses high"]);
    assert_eq!(check("mod low; mod new;", "", ""), ["high is not a module", "new is not listed"]);
}

#[test]
fn no_module_of_the_relay_or_the_consumer_is_on_an_import_cycle() {
    for package in ["relay", "consumer-sdk"] {
        for depth in [1, usize::MAX] {
            assert_eq!(cycles(&Crate::read(package), depth), [""; 0], "in {package}");
        }
    }
}

#[test]
fn the_check_finds_a_cycle_between_files_and_one_between_folders() {
    let has_cycle = |files: &[(&str, &str)], depth| {
        let files = [files, &[("a", "mod x; mod y;"), ("b", "mod y; mod z;")]].concat();
        !cycles(&example("mod a; mod b;", &files), depth).is_empty()
    };
    assert!(has_cycle(&[("a/x", "use super::y::Y;"), ("a/y", "use crate::a::{X, Z};")], usize::MAX));
    assert!(has_cycle(&[("a/x", "use super::{y::Y};"), ("a/y", "use crate::{a::{x::X}, b::Z};")], usize::MAX));
    let across = [("a/x", "use crate::b::y::Y;"), ("b/z", "use crate::a::x::X;")];
    assert!(has_cycle(&across, 1) && !has_cycle(&across, usize::MAX));
}
