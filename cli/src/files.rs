//! What an argument of the form `@FILE` stands for.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, bail, ensure};

/// As large as a payload can be.
const MOST_BYTES: u64 = 64 << 20;
const LONGEST_LINE: u64 = 1 << 20;
/// Editors on Windows begin a file with it.
const BYTE_ORDER_MARK: char = '\u{feff}';
/// What separates the columns of an exported table.
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
const COLUMN_NAMES: [&str; 7] = ["id", "ids", "messageid", "eventid", "aggregate", "aggregates", "aggregateid"];

/// `None` if the argument is the value itself.
pub fn path(argument: &str) -> Option<&str> {
    argument.trim().strip_prefix('@')
}

/// The argument itself, or its file's text.
pub fn text(argument: &str) -> anyhow::Result<String> {
    let Some(path) = path(argument) else { return Ok(argument.to_owned()) };
    let read = File::open(path).and_then(|file| std::io::read_to_string(file.take(MOST_BYTES + 1)));
    let text = read.with_context(|| format!("cannot read {path}"))?;
    ensure!(text.len() as u64 <= MOST_BYTES, "{path} has more than {MOST_BYTES} bytes");
    Ok(text.trim_start_matches(BYTE_ORDER_MARK).to_owned())
}

/// A file's ids, one to a line, each after `check` has passed it. A column's name on the first line is passed over.
pub fn ids(
    path: &str,
    check: fn(&str) -> anyhow::Result<()>,
) -> anyhow::Result<impl Iterator<Item = anyhow::Result<String>>> {
    let mut file = BufReader::new(File::open(path).with_context(|| format!("cannot read {path}"))?);
    let lines = std::iter::from_fn(move || {
        let mut line = String::new();
        match file.by_ref().take(LONGEST_LINE).read_line(&mut line) {
            Ok(0) => None,
            Ok(read) if read as u64 == LONGEST_LINE => Some(Err(anyhow::anyhow!("it is too long to be an id"))),
            read => Some(read.map(|_| line).context("save the file as UTF-8")),
        }
    });
    let mut is_first = true;
    Ok((1..).zip(lines).filter_map(move |(number, line)| {
        let id = line.and_then(|line| {
            let id = only_cell(&line)?;
            let name = id.replace(['_', '-', ' '], "").to_lowercase();
            // Some exports name their separator, and text from a chat may come in a fence.
            let is_frame = id == "sep=" || id.starts_with("```");
            if id.is_empty() || is_frame || (std::mem::take(&mut is_first) && COLUMN_NAMES.contains(&&*name)) {
                return Ok(None);
            }
            check(&id).map(|()| Some(id))
        });
        id.with_context(|| format!("line {number} of {path}")).transpose()
    }))
}

fn only_cell(line: &str) -> anyhow::Result<String> {
    let is_padding = |one: char| one.is_whitespace() || one == BYTE_ORDER_MARK || SEPARATORS.contains(&one);
    let cell = line.trim_matches(is_padding);
    ensure!(!cell.contains('\r'), "its lines must end with a line feed");
    let quoted = |mark| cell.strip_prefix(mark)?.strip_suffix(mark);
    match quoted('"').or(quoted('\'')) {
        Some(inner) if !inner.replace("\"\"", "").contains('"') => Ok(inner.replace("\"\"", "\"").trim().to_owned()),
        None if !cell.contains(SEPARATORS) => Ok(cell.to_owned()),
        _ => bail!("it has more than one column; keep only the ids, and put one that has , ; or | in double quotes"),
    }
}
