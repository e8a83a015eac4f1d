//! The relay and the consumer import one way: no file, and no folder, depends on itself through others.
//! The command line knows no table.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module's path within its crate.
type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

/// Each module's text, without its comments and its tests.
fn read(folder: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        let module = if matches!(&*name, "mod" | "lib") {
            parent.to_vec()
        } else {
            [parent, std::slice::from_ref(&name)].concat()
        };
        if path.is_dir() {
            read(&path, &module, sources);
        } else if !matches!(&*name, "main" | "tests") {
            let text = std::fs::read_to_string(path).unwrap();
            let code = text.lines().take_while(|line| *line != "#[cfg(test)]");
            sources.insert(
                module,
                code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
            );
        }
    }
}

/// A module depends on those that it declares, and on the innermost module of each path that it names.
fn imports(sources: &BTreeMap<Module, String>) -> Graph {
    let mut graph = Graph::new();
    for (module, text) in sources {
        let parent = &module[..module.len().saturating_sub(1)];
        graph.entry(parent.to_vec()).or_default().insert(module.clone());
        let words = text.split(|letter: char| !(letter.is_alphanumeric() || matches!(letter, '_' | ':')));
        for (first, rest) in words.filter_map(|word| word.split_once("::")) {
            let mut target = match first {
                "crate" => Vec::new(),
                "super" => parent.to_vec(),
                _ => continue,
            };
            target.extend(rest.split("::").map(str::to_owned));
            while !sources.contains_key(&target) {
                target.pop();
            }
            graph.entry(module.clone()).or_default().insert(target);
        }
    }
    graph
}

/// What is left when modules that depend on nothing more are taken away, again and again. A path counts to `depth`.
fn on_cycles(graph: &Graph, depth: usize) -> Vec<String> {
    let name = |module: &Module| module[..module.len().min(depth)].join("::");
    let edges = graph.iter().flat_map(|(from, targets)| targets.iter().map(move |to| (name(from), name(to))));
    let mut edges: BTreeSet<_> = edges.filter(|(from, to)| from != to).collect();
    loop {
        let (before, importers) = (edges.len(), BTreeSet::from_iter(edges.iter().map(|(from, _)| from.clone())));
        edges.retain(|(_, to)| importers.contains(to));
        if edges.len() == before {
            return edges.into_iter().map(|(from, to)| format!("{from} -> {to}")).collect();
        }
    }
}

#[test]
fn no_module_of_the_relay_or_the_consumer_is_on_an_import_cycle() {
    for package in ["relay", "consumer-sdk"] {
        let mut sources = BTreeMap::new();
        read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(package).join("src"), &[], &mut sources);
        assert!(sources.len() > 20);
        for depth in [1, usize::MAX] {
            assert_eq!(on_cycles(&imports(&sources), depth), [""; 0], "in {package}");
        }
    }
}

#[test]
fn the_check_finds_a_cycle_between_files_and_one_between_folders() {
    let cycles = |files: &[(&str, &str)], depth| {
        let module = |path: &str| path.split_terminator('/').map(str::to_owned).collect();
        let all = files.iter().chain(&[("", ""), ("a", ""), ("b", "")]);
        !on_cycles(&imports(&all.map(|(path, text)| (module(path), text.to_string())).collect()), depth).is_empty()
    };
    assert!(cycles(&[("a/x", "use super::y::Y;"), ("a/y", "use crate::a::{X, Z};")], usize::MAX));
    let across = [("a/x", "use crate::b::y::Y;"), ("b/y", ""), ("b/z", "use crate::a::x::X;")];
    assert!(cycles(&across, 1) && !cycles(&across, usize::MAX));
}

#[test]
fn the_command_line_names_no_table_and_changes_nothing_but_through_functions() {
    let (root, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), BTreeMap::new());
    let files = ["outbox", "inbox"].into_iter().flat_map(|schema| root.join("schema").join(schema).read_dir().unwrap());
    let schema = String::from_iter(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
    let tables = Vec::from_iter(schema.split("\ncreate table ").skip(1).map(|rest| rest.split(' ').next().unwrap()));
    assert!(tables.contains(&"outbox.message") && tables.contains(&"inbox.parked"));
    let breaches = |code: &str| {
        let words = Vec::from_iter(
            code.split(|letter: char| letter.is_whitespace() || "\"(),".contains(letter))
                .filter(|word| !word.is_empty()),
        );
        let is_table = |name: &str| {
            ["outbox", "inbox"].iter().any(|one| tables.contains(&&*name.replace("{schema}", one).replace("{}", one)))
        };
        let is_breach = |pair: &&[&str]| match **pair {
            ["from" | "join" | "update" | "lock", name] if is_table(name) => true,
            _ => matches!(**pair, ["insert", "into"] | ["delete", "from"]),
        };
        Vec::from_iter(words.windows(2).filter(is_breach).map(|pair| pair.join(" ")))
    };
    assert_eq!(breaches(r#"query("select from {schema}.trouble join outbox.queue_report"); "insert into x""#).len(), 2);
    read(&root.join("cli/src"), &[], &mut sources);
    assert!(sources.len() > 50);
    for (module, code) in sources {
        assert_eq!(breaches(&code), [""; 0], "in {module:?}");
    }
}
