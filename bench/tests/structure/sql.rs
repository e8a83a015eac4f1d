//! The relay and the consumer keep their SQL in `store`, and the command line knows no table.

use crate::source::{Crate, example, repository};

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

fn sql_outside_store(code: &Crate) -> Vec<String> {
    let others = code.modules.iter().filter(|(path, _)| path.first().is_none_or(|first| first != "store"));
    let strings = others.flat_map(|(path, module)| module.strings.iter().map(move |text| (path, text)));
    strings.filter(|(_, text)| is_sql(text)).map(|(path, text)| format!("{}: {text}", path.join("::"))).collect()
}

#[test]
fn the_relay_and_the_consumer_have_sql_only_in_store() {
    let found = ["relay", "consumer-sdk"].map(|package| sql_outside_store(&Crate::read(package)));
    assert!(found.iter().all(Vec::is_empty), "move this SQL into `store`: {found:#?}");
}

#[test]
fn the_check_finds_sql_outside_store_and_passes_sentences() {
    let count = |module, code| sql_outside_store(&example("mod store; mod other;", &[(module, code)])).len();
    let statements = r##"const A: &str = "SELECT 1"; fn f() {
        query(r#"with "a" as (table b) table a"#); run("commit"); format!("{COLUMNS} from outbox.queue where {x}");
        run("set local lock_timeout = '1s'"); run("update t set a = 1");
    }"##;
    assert_eq!((count("other", statements), count("store", statements)), (6, 0));
    let sentences = r#"/// select 1
        const A: [&str; 2] = ["commit failed", "as the owner, run: update inbox.consumer set retired = true"];"#;
    assert_eq!(count("other", sentences), 0);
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
