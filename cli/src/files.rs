//! Reads the files that arguments of the form `@FILE` name: a text, bytes, or a list of ids.

use std::fs::File;
use std::io::{Cursor, Read};

use anyhow::{Context, bail, ensure};
use csv::{ReaderBuilder, StringRecord};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The limit on a file that is read whole. It is the largest that a payload can be.
const MOST_BYTES: u64 = 64 << 20;
/// The limit on one row of a file of ids. The file itself may be larger.
const LONGEST_ROW: usize = 1 << 20;
/// What separates the columns of an exported table.
const SEPARATORS: [u8; 4] = *b",;\t|";
/// A header comes within this many rows, after a title or the like.
const ROWS_TO_A_HEADER: usize = 10;

/// The path after the `@`, or `None` if the argument is the value itself.
pub fn path(argument: &str) -> Option<&str> {
    argument.trim().strip_prefix('@')
}

/// Opens a file as UTF-8, or in the encoding that its byte order mark names.
fn open(path: &str) -> anyhow::Result<impl Read + use<>> {
    let file = File::open(path).with_context(|| format!("cannot read {path}"))?;
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
}

/// The argument itself, or its file's text.
pub fn text(argument: &str) -> anyhow::Result<String> {
    let Some(path) = path(argument) else { return Ok(argument.to_owned()) };
    let text =
        std::io::read_to_string(open(path)?.take(MOST_BYTES + 1)).with_context(|| format!("cannot read {path}"))?;
    ensure!(text.len() as u64 <= MOST_BYTES, "{path} has more than {MOST_BYTES} bytes");
    Ok(text)
}

/// A file's bytes, exactly. Even what looks like a byte order mark stays.
pub fn bytes(path: &str) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    ensure!(
        read.with_context(|| format!("cannot read {path}"))? as u64 <= MOST_BYTES,
        "{path} has more than {MOST_BYTES} bytes"
    );
    Ok(bytes)
}

/// The kind of id that a file lists.
pub struct Listed {
    /// The headers that the column of ids may have, the likeliest first. If an entry has several, those columns are
    /// joined with a colon.
    pub headers: &'static [&'static [&'static str]],
    pub check: fn(&str) -> anyhow::Result<()>,
}

/// Where a file has its ids.
struct Layout {
    separator: u8,
    /// How many rows come before the ids, and which columns have them. `None` if there is no header, and then there
    /// must be only one column.
    header: Option<(usize, Vec<usize>)>,
}

fn rows<R: Read>(source: R, separator: u8) -> csv::StringRecordsIntoIter<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(source).into_records()
}

fn as_name(cell: &str) -> String {
    cell.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether a row is decoration, not data: a code fence from a chat, a spreadsheet's `sep=` line, a table's rule, or
/// psql's row count.
fn is_frame(row: &StringRecord) -> bool {
    let text = row.as_slice().trim();
    let is_count = || {
        text.strip_prefix('(').and_then(|rest| rest.split_once(" row")).is_some_and(|(n, _)| n.parse::<u64>().is_ok())
    };
    text.starts_with("```") || text.starts_with("sep=") || text.chars().all(|one| "-+: ".contains(one)) || is_count()
}

impl Layout {
    fn find(start: &[u8], listed: &Listed, column: Option<&str>) -> anyhow::Result<Self> {
        let headers: Vec<Vec<String>> = match column {
            Some(column) => vec![vec![as_name(column)]],
            None => listed.headers.iter().map(|names| names.iter().map(|name| (*name).to_owned()).collect()).collect(),
        };
        let top = |separator| rows(start, separator).take(ROWS_TO_A_HEADER).map_while(Result::ok);
        let width = |separator| top(separator).map(|row| row.len()).max();
        let mut separators = SEPARATORS;
        separators.sort_by_key(|separator| std::cmp::Reverse(width(*separator)));
        for separator in separators {
            for (index, row) in top(separator).enumerate() {
                let names = Vec::from_iter(row.iter().map(as_name));
                let columns =
                    |header: &Vec<String>| header.iter().map(|name| names.iter().position(|one| one == name)).collect();
                if let Some(columns) = headers.iter().find_map(columns) {
                    return Ok(Self { separator, header: Some((index + 1, columns)) });
                }
            }
        }
        ensure!(column.is_none(), "it has no column {:?}", column.unwrap_or_default());
        Ok(Self { separator: separators[0], header: None })
    }

    fn id(&self, row: &StringRecord) -> anyhow::Result<String> {
        let cell = match &self.header {
            Some((_, columns)) if columns.len() > 1 => {
                Vec::from_iter(columns.iter().map(|column| row.get(*column).unwrap_or_default().trim())).join(":")
            }
            Some((_, columns)) => row.get(columns[0]).unwrap_or_default().to_owned(),
            None => match Vec::from_iter(row.iter().filter(|cell| !cell.trim().is_empty()))[..] {
                [only] => only.to_owned(),
                _ => bail!(
                    "it has more than one column; name the right one with --column, or put an id that has , ; or | in \
                     double quotes"
                ),
            },
        };
        ensure!(!cell.trim().is_empty(), "its column of ids is empty");
        let quoted = |mark| cell.trim().strip_prefix(mark)?.strip_suffix(mark);
        Ok(quoted('\'').or(quoted('"')).unwrap_or(&cell).to_owned())
    }
}

/// A reader that fails once a row exceeds [`LONGEST_ROW`], as it does after a quote that is never closed. The cell
/// counts the bytes of the current row.
struct Bounded<R>(R, std::rc::Rc<std::cell::Cell<usize>>);

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.0.read(buffer)?;
        match self.1.replace(self.1.get() + read) > LONGEST_ROW {
            true => Err(std::io::Error::other("it is too long to be an id; is a quote left open?")),
            false => Ok(read),
        }
    }
}

/// The ids in a list or a table, each with any spaces that it has around it.
pub fn ids(
    path: &str,
    listed: &'static Listed,
    column: Option<&str>,
) -> anyhow::Result<impl Iterator<Item = anyhow::Result<String>> + use<>> {
    let (mut file, mut start, path) = (open(path)?, Vec::new(), path.to_owned());
    file.by_ref().take(LONGEST_ROW as u64).read_to_end(&mut start).with_context(|| format!("cannot read {path}"))?;
    let layout = Layout::find(&start, listed, column).context(path.clone())?;
    let (skipped, in_row) = (layout.header.as_ref().map_or(0, |(rows, _)| *rows), std::rc::Rc::default());
    let source = Bounded(Cursor::new(start).chain(file), std::rc::Rc::clone(&in_row));
    Ok((1..).zip(rows(source, layout.separator)).skip(skipped).filter_map(move |(number, row)| {
        in_row.set(0);
        let id = match row {
            Ok(row) if is_frame(&row) => return None,
            Ok(row) => layout.id(&row).and_then(|id| (listed.check)(id.trim()).map(|()| id)),
            Err(error) if error.is_io_error() => Err(error.into()),
            Err(_) => Err(anyhow::anyhow!("it is not UTF-8; save the file as that")),
        };
        Some(id.with_context(|| format!("row {number} of {path}")))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    static IDS: Listed = Listed { headers: &[&["messageid"], &["id"]], check: |_| Ok(()) };

    fn read(bytes: impl AsRef<[u8]>, column: Option<&str>) -> Result<String, String> {
        let folder = jetbox_testkit::Sandbox::new("ids");
        let all = ids(folder.write("ids", bytes).to_str().unwrap(), &IDS, column).and_then(Iterator::collect);
        all.map(|all: Vec<_>| Vec::from_iter(all.iter().map(|id| id.trim())).join(" "))
            .map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_list_or_a_table_is_read_however_it_was_saved() {
        for text in [
            "a\rb\r",
            "\u{feff}\"a\"\r\n\r\n 'b', \r\n",
            "at,id\n\"1,5\",a\n2,b\n",
            "Export of today\n\nId;Message ID\n1;a\n;\n2;b",
            "sep=\t\nid\tnote\na\tx, y, z\nb\t\n",
            " id | n \n----+---\n a  | 1\n b  | 2\n(2 rows)\n",
            "```\na\nb\n```",
        ] {
            assert_eq!(read(text, None).as_deref(), Ok("a b"), "{text:?}");
        }
        assert_eq!(
            read(Vec::from_iter("\u{feff}a\r\nb".encode_utf16().flat_map(u16::to_le_bytes)), None).unwrap(),
            "a b"
        );
        assert_eq!(read("id,Key\n1,a\n", Some("key")).unwrap(), "a");
    }

    #[test]
    fn what_is_unclear_is_refused_with_its_row() {
        assert!(read("a,1\nb,2\n", None).unwrap_err().contains("--column"));
        assert!(read("id,n\na,1\n,2\n", None).unwrap_err().starts_with("row 3 of"));
        assert!(read("a\n", Some("key")).unwrap_err().contains("no column \"key\""));
        assert!(read(b"a\n\xff\n", None).unwrap_err().contains("not UTF-8"));
        assert!(read(format!("a\n\"{}", "b\n".repeat(LONGEST_ROW)), None).unwrap_err().contains("quote left open"));
    }
}
