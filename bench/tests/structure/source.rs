//! Reads what each module of a crate imports, and its string literals. It works on tokens rather than on a syntax tree,
//! because a tree leaves out the arguments of macros such as `select!`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path from the root of a crate, such as `["store", "log"]`.
pub type ItemPath = Vec<String>;

/// A module's own code, without its comments and its tests.
#[derive(Default)]
pub struct Module {
    /// Each path in a `use`, with its groups expanded, and each other path that begins with `crate` or `super`.
    /// A path into another crate comes out as one into this module, and so counts as no import.
    pub paths: Vec<ItemPath>,
    /// What each string literal holds, with its escapes left as they are written.
    pub strings: Vec<String>,
}

pub struct Crate {
    /// The text of `lib.rs`, or of `main.rs` if there is no library.
    pub root: String,
    pub modules: BTreeMap<ItemPath, Module>,
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

impl Crate {
    pub fn read(package: &str) -> Self {
        let folder = repository().join(package).join("src");
        let read = |file: String| std::fs::read_to_string(folder.join(file)).ok();
        let root = read("lib.rs".into()).or_else(|| read("main.rs".into())).unwrap();
        let found =
            Self::parse(&root, &|path| read(format!("{path}.rs")).or_else(|| read(format!("{path}/mod.rs"))).unwrap());
        assert!(found.modules.len() > 10, "{package} has more modules than were found");
        found
    }

    /// Follows the `mod` declarations from the root. `file` gives the text of a module such as `store/log`.
    pub fn parse(root: &str, file: &dyn Fn(&str) -> String) -> Self {
        let mut found = Self { root: root.to_owned(), modules: BTreeMap::new() };
        found.scan(root.parse().unwrap(), &[], file);
        found
    }

    fn scan(&mut self, code: TokenStream, module: &[String], file: &dyn Fn(&str) -> String) {
        self.modules.entry(module.to_vec()).or_default();
        let tokens = Vec::from_iter(code);
        let mut remaining = &tokens[..];
        while let [token, after @ ..] = remaining {
            let own = self.modules.get_mut(module).unwrap();
            remaining = match (token, after) {
                (TokenTree::Punct(mark), _) if mark.as_char() == '#' => skip_attribute(after),
                (TokenTree::Ident(word), [TokenTree::Ident(name), body, after @ ..]) if word == "mod" => {
                    let child = [module, &[name.to_string()]].concat();
                    let code = match body {
                        TokenTree::Group(inline) => inline.stream(),
                        _ => file(&child.join("/")).parse().unwrap(),
                    };
                    self.scan(code, &child, file);
                    after
                }
                (TokenTree::Ident(word), [next, ..]) if (word == "crate" || word == "super") && is(next, ':') => {
                    expand(module.to_vec(), remaining, &mut own.paths)
                }
                (TokenTree::Ident(word), _) if word == "use" => expand(module.to_vec(), after, &mut own.paths),
                (TokenTree::Literal(literal), _) => {
                    let text = literal.to_string();
                    let inside = text.split_once('"').and_then(|(_, text)| text.rsplit_once('"'));
                    own.strings.extend(inside.map(|(inside, _)| inside.to_owned()));
                    after
                }
                (TokenTree::Group(group), _) => {
                    self.scan(group.stream(), module, file);
                    after
                }
                _ => after,
            };
        }
    }
}

fn is(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

/// Skips a doc comment, which arrives as an attribute, or `#[cfg(test)]` with its item. `tokens` follow the `#`.
fn skip_attribute(tokens: &[TokenTree]) -> &[TokenTree] {
    let ends_item = |token: &TokenTree| {
        is(token, ';') || matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
    };
    match tokens {
        [mark, after @ ..] if is(mark, '!') => skip_attribute(after),
        [TokenTree::Group(attribute), after @ ..] => match attribute.stream().to_string().replace(' ', "").as_str() {
            "cfg(test)" => after.iter().position(ends_item).map_or(after, |end| &after[end + 1..]),
            text if text.starts_with("doc=") => after,
            _ => tokens,
        },
        _ => tokens,
    }
}

/// Follows the path at the start of `tokens` from `path`, into each branch of a group. Returns the tokens after it.
fn expand<'a>(mut path: ItemPath, tokens: &'a [TokenTree], paths: &mut Vec<ItemPath>) -> &'a [TokenTree] {
    match tokens {
        [TokenTree::Group(group), after @ ..] if group.delimiter() == Delimiter::Brace => {
            let branches = Vec::from_iter(group.stream());
            for branch in branches.split(|token| is(token, ',')).filter(|branch| !branch.is_empty()) {
                expand(path.clone(), branch, paths);
            }
            after
        }
        [TokenTree::Ident(word), after @ ..] => {
            match word.to_string().as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                name => path.push(name.to_owned()),
            }
            match after {
                [first, second, after @ ..] if is(first, ':') && is(second, ':') => expand(path, after, paths),
                _ => {
                    paths.push(path);
                    after
                }
            }
        }
        // A `*`, or the `<` of generic arguments.
        _ => {
            paths.push(path);
            tokens
        }
    }
}

/// A made-up crate, for the tests that show that a check can fail. A module that `files` lacks is empty.
pub fn example(root: &str, files: &[(&str, &str)]) -> Crate {
    Crate::parse(root, &|path| files.iter().find(|file| file.0 == path).map_or("", |file| file.1).to_owned())
}

#[test]
fn paths_are_found_in_groups_macros_and_inline_modules_but_not_in_comments_or_tests() {
    let code = r#"
        use crate::{a::X, b::{
            self, Y, deep::{Z as W, *},
        }};
        use super::super::c::V;
        #[cfg(test)]
        use crate::{only_in_tests, too};
        /// See [`crate::in_a_comment`].
        pub(crate) fn f() { select! { _ = crate::d::wait::<crate::e::T>("crate::in_a_string") => {} } }
        mod inline { use super::U; }
        #[cfg(test)]
        mod tests { use crate::in_tests; }
        use super::last;
    "#;
    let found = example("mod m;", &[("m", "mod n;"), ("m/n", code)]);
    let paths = Vec::from_iter(found.modules.values().flat_map(|module| &module.paths).map(|path| path.join("::")));
    assert_eq!(paths, ["a::X", "b", "b::Y", "b::deep::Z", "b::deep", "c::V", "d::wait", "e::T", "m::last", "m::n::U"]);
}
