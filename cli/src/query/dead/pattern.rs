//! Which errors have one cause: those that differ only in a number or an id.

use axum::http::StatusCode;

use super::Entry;

/// A word that follows one of these identifies the cause, so it is kept even if it has digits.
const NAMING_WORDS: [&str; 8] = ["code", "constraint", "errno", "http", "index", "relation", "sqlstate", "status"];

/// The error's first line, with its numbers and ids as `#`.
pub fn pattern(entry: &Entry) -> String {
    masked(&entry.error, &[Some(&*entry.message_id), entry.aggregate_id.as_deref()])
}

/// A PostgreSQL regular expression that finds this text. A `#` also matches any word with a digit, so that a group's
/// pattern can be pasted as a filter.
pub fn expression(text: impl AsRef<str>) -> String {
    let piece = |character: char| match character {
        '#' => r"(?:#|[^\s.,:;]*[0-9][^\s.,:;]*)".to_owned(),
        _ if character.is_ascii_punctuation() => format!("\\{character}"),
        _ => character.to_string(),
    };
    text.as_ref().chars().map(piece).collect()
}

/// The regular expression for an event type. A foreign stream's types are subjects, so it may have NATS's wildcards.
pub fn type_expression(pattern: &str) -> String {
    let literal = |one: char| if one.is_ascii_punctuation() { format!("\\{one}") } else { one.to_string() };
    let words = pattern.split('.').map(|word| match word {
        "*" => "[^.]+".to_owned(),
        ">" => ".+".to_owned(),
        _ => word.chars().map(literal).collect(),
    });
    format!("^{}$", Vec::from_iter(words).join("\\."))
}

fn masked(error: &str, own_ids: &[Option<&str>]) -> String {
    // Pydantic's errors repeat the value that was refused, which differs for each message, so cut that off.
    let start = error.split(r#""input":"#).next().unwrap_or_default();
    let line: String = start.lines().next().unwrap_or_default().chars().take(200).collect();
    let is_part = |character: char| character.is_alphanumeric() || matches!(character, '-' | '_');
    let (mut pattern, mut previous, mut rest) = (String::new(), "", &*line);
    for piece in line.split_inclusive(|character| !is_part(character)) {
        let word = piece.trim_end_matches(|character| !is_part(character));
        rest = &rest[piece.len()..];
        let varies = word.contains(|character: char| character.is_ascii_digit())
            && (own_ids.contains(&Some(word)) || !names_a_cause(previous, word, rest));
        pattern.extend([if varies { "#" } else { word }, &piece[word.len()..]]);
        previous = if word.is_empty() { previous } else { word };
    }
    pattern
}

/// Whether a word with digits identifies the cause, as in `orders_check2`, `v3`, `HTTP 422` and `502 Bad Gateway`.
fn names_a_cause(previous: &str, word: &str, rest: &str) -> bool {
    let stem = word.trim_end_matches(|character: char| character.is_ascii_digit());
    let is_numbered_name = word.len() - stem.len() <= 2
        && stem.ends_with(|character: char| character.is_ascii_alphabetic())
        && stem.chars().all(|character| character.is_ascii_alphabetic() || character == '_');
    let phrase = word.parse::<StatusCode>().ok().and_then(|status| status.canonical_reason());
    let is_answer = phrase.is_some_and(|phrase| {
        rest.starts_with(phrase) || ["answered", "error", "returned", "with"].contains(&&*previous.to_lowercase())
    });
    is_numbered_name || is_answer || NAMING_WORDS.contains(&&*previous.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::masked;

    #[test]
    fn errors_that_differ_only_in_numbers_and_ids_share_a_pattern() {
        assert_eq!(masked("customer \"cus-42\" owes -500, see 주문7.\ntrace", &[]), "customer \"#\" owes #, see #.");
        assert_eq!(masked("account 404 of m7 is closed", &[Some("m7")]), "account # of # is closed");
        assert_eq!(masked("missing field `a` at line 1 column 27", &[]), "missing field `a` at line # column #");
        assert_eq!(masked(r#"HTTP 422: {"msg":"no","input":{"name":"Kim"}}"#, &[]), r#"HTTP 422: {"msg":"no","#);
    }

    #[test]
    fn a_status_or_a_numbered_name_tells_causes_apart() {
        for error in [
            "violates check constraint \"points_2026_check1\"",
            "failed on ledger_check2",
            "HTTP 422: no",
            "the bank answered 400",
            "got 502 Bad Gateway",
            "the payload does not fit OrderPaid v2",
        ] {
            assert_eq!(masked(error, &[]), error);
        }
    }
}
