//! Formats times, counts and users' text for people. The terminal, the dashboard and the findings all use these.

use std::time::Duration;

use chrono::{DateTime, Utc};

/// JSON on one line, with nothing but its line breaks and indents taken out.
pub fn json_line(json: &str) -> String {
    json.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}

/// A duration in its two largest units, such as `3m 20s`.
pub fn span(seconds: f64) -> String {
    let whole = humantime::format_duration(Duration::from_secs(seconds.max(0.0) as u64)).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub fn optional_span(seconds: Option<f64>) -> String {
    seconds.map_or_else(|| "-".to_owned(), span)
}

pub fn moment(time: DateTime<Utc>) -> String {
    time.format("%F %T%.3fZ").to_string()
}

/// The first line of a text, cut to 160 characters so that it fits in a table or a sentence.
pub fn brief(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let cut: String = line.chars().take(160).collect();
    if cut.len() < text.trim_end().len() { format!("{cut}...") } else { cut }
}

pub fn counted<N: PartialEq + From<u8> + std::fmt::Display>(count: N, thing: &str) -> String {
    format!("{count} {thing}{}", if count == N::from(1) { "" } else { "s" })
}

/// Quotes a word for a command that the reader will paste into a shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| "''".to_owned(), Into::into)
}

/// Like [`quoted`], for a command's last argument. It adds `--` if the word could be taken for a flag.
pub fn operand(word: &str) -> String {
    format!("{}{}", if word.starts_with('-') { "-- " } else { "" }, quoted(word))
}

/// A rate, with one decimal if it is under 100.
pub fn rounded(rate: f64) -> String {
    if rate < 100.0 { format!("{rate:.1}") } else { indicatif::HumanCount(rate as u64).to_string() }
}
