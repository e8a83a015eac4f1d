//! The command line knows no table.

use crate::source::{Crate, repository};

fn words(text: &str) -> Vec<&str> {
    text.split(|letter: char| letter.is_whitespace() || "\"\\(),;".contains(letter))
        .filter(|word| !word.is_empty())
        .collect()
}

/// Whether a string begins like a statement or has a clause on one of our schemas. A message for a person may name a
/// function, or end with a statement for them to `run: `, and neither counts.
fn is_sql(text: &str) -> bool {
    let is_ours = |name: &str| name.starts_with("outbox.") || name.starts_with("inbox.");
    let text = text.to_lowercase();
    let words = words(text.split("run: ").next().unwrap());
    let begins_statement = matches!(
        words[..],
        ["select" | "savepoint" | "listen" | "unlisten" | "deallocate", _, ..]
            | ["begin" | "commit" | "rollback"]
            | ["begin" | "commit" | "rollback", "isolation" | "and" | "to" | "set" | "select" | "begin", ..]
            | ["insert", "into", ..]
            | ["delete", "from", ..]
            | ["update", _, "set", ..]
            | ["with" | "declare", _, "as" | "cursor", ..]
            | ["set", "local" | "session" | "transaction" | "constraints", ..]
            | ["set", _, "=", ..]
            | ["release", "savepoint", ..]
    );
    begins_statement
        || words.windows(2).any(|pair| matches!(pair[0], "from" | "join" | "into" | "update") && is_ours(pair[1]))
}

#[test]
fn the_command_line_names_no_table_and_changes_nothing_but_through_functions() {
    let folders = ["outbox", "inbox"].map(|schema| repository().join("schema").join(schema));
    let files = folders.iter().flat_map(|folder| folder.read_dir().unwrap());
    let schema = String::from_iter(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
    let tables = Vec::from_iter(schema.split("\ncreate table ").skip(1).map(|rest| rest.split(' ').next().unwrap()));
    assert!(tables.contains(&"outbox.message") && tables.contains(&"inbox.parked"));
    let is_table = |name: &str| {
        ["outbox", "inbox"].iter().any(|one| tables.contains(&&*name.replace("{schema}", one).replace("{}", one)))
    };
    let is_breach = |pair: &&[&str]| match **pair {
        ["from" | "join" | "update" | "lock", name] if is_table(name) => true,
        _ => matches!(**pair, ["insert", "into"] | ["delete", "from"]),
    };
    let breaches = |text: &str| Vec::from_iter(words(text).windows(2).filter(is_breach).map(|pair| pair.join(" ")));
    assert_eq!(breaches("select from {schema}.trouble join outbox.queue_report; insert into x").len(), 2);
    let code = Crate::read("cli");
    assert!(code.modules.values().any(|module| module.strings.iter().any(|text| is_sql(text))));
    for (path, module) in code.modules {
        assert_eq!(breaches(&module.strings.join(" ")), [""; 0], "in {path:?}");
    }
}
