//! Everything printed goes through here, so that text from a payload or an error can never drive the terminal.

use std::fmt::Write as _;
use std::io::Write as _;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use chrono::{DateTime, Utc};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use crate::query::Verdict;

const FIRST_PROGRESS_LINE: Duration = Duration::from_millis(1500);
const BETWEEN_PROGRESS_LINES: Duration = Duration::from_secs(5);

/// Control characters, and the marks that reverse the direction of text.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn plain(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe
}

/// Lines for a terminal. In a pipe, or with `NO_COLOR`, they are the same without the colours.
#[derive(Default)]
pub struct Text(String);

impl Text {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.styled(Style::new(), text);
    }

    pub fn heading(&mut self, text: impl AsRef<str>) {
        self.gap();
        self.styled(Style::new().bold(), text);
    }

    pub fn judged(&mut self, verdict: Verdict, text: impl AsRef<str>) {
        let colour = match verdict {
            Verdict::Fine => AnsiColor::Green,
            Verdict::NotChecked => AnsiColor::Yellow,
            Verdict::Problem => AnsiColor::Red,
        };
        self.styled(colour.on_default(), text);
    }

    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// An empty header is left out.
    pub fn table(&mut self, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| plain(cell)).collect::<Vec<_>>()));
        if table.is_empty() {
            return;
        }
        if !header.is_empty() {
            table.set_header(header);
        }
        table.lines().for_each(|line| self.line(format!(" {}", line.trim_end())));
    }

    fn styled(&mut self, style: Style, text: impl AsRef<str>) {
        let _ = writeln!(self.0, "{style}{}{style:#}", plain(text.as_ref()));
    }

    /// False if nobody reads any more, as after `| head`, which is no error.
    pub fn print(&self) -> bool {
        anstream::stdout().write_all(self.0.as_bytes()).is_ok()
    }
}

/// Unchanged, so only for the program's own text, or when the output is known not to be a terminal.
pub fn print_bytes(bytes: &[u8]) -> bool {
    std::io::stdout().write_all(bytes).is_ok()
}

pub fn print_json(report: &impl serde::Serialize, pretty: bool) -> bool {
    let json = if pretty { serde_json::to_string_pretty(report) } else { serde_json::to_string(report) };
    let json = json.expect("a report is always JSON");
    let mut safe = String::with_capacity(json.len());
    // JSON lets DEL and the C1 controls through, and some terminals obey those.
    for character in json.chars() {
        if character != '\n' && is_unsafe(character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    print_bytes((safe + "\n").as_bytes())
}

/// Counts on standard error until it is dropped.
pub struct Progress {
    bar: ProgressBar,
    _reporter: Option<AbortOnDropHandle<()>>,
}

impl Progress {
    /// In a terminal it is a spinner. Elsewhere it is a line now and then if `writes_lines`, and otherwise nothing.
    pub fn new(what: &'static str, writes_lines: bool) -> Self {
        let style = ProgressStyle::with_template("{spinner} {human_pos} {msg} ({elapsed})").expect("it is valid");
        let bar = ProgressBar::new_spinner().with_style(style).with_message(what).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(200));
        let report = |bar: ProgressBar| async move {
            tokio::time::sleep(FIRST_PROGRESS_LINE).await;
            while writeln!(std::io::stderr(), "still working; {what}: {}", bar.position()).is_ok() {
                tokio::time::sleep(BETWEEN_PROGRESS_LINES).await;
            }
        };
        let reporter = (writes_lines && bar.is_hidden()).then(|| tokio::spawn(report(bar.clone())));
        Self { _reporter: reporter.map(AbortOnDropHandle::new), bar }
    }

    /// Clears the spinner while `ask` uses the terminal.
    pub fn suspend<T>(&self, ask: impl FnOnce() -> T) -> T {
        self.bar.suspend(ask)
    }

    pub fn inc(&self, count: u64) {
        self.bar.inc(count);
    }
}

/// JSON on one line, with nothing but its line breaks and indents taken out.
pub fn json_line(json: &RawValue) -> String {
    json.get().lines().map(str::trim).collect::<Vec<_>>().join(" ")
}

/// Its two largest units, such as `3m 20s`.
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

/// The first line, cut to fit beside other things.
pub fn brief(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let cut: String = line.chars().take(160).collect();
    if cut.len() < text.trim_end().len() { format!("{cut}...") } else { cut }
}

pub fn counted<N: PartialEq + From<u8> + std::fmt::Display>(count: N, thing: &str) -> String {
    format!("{count} {thing}{}", if count == N::from(1) { "" } else { "s" })
}

/// For a command that the reader will paste into a shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| "''".to_owned(), Into::into)
}

/// Like [`quoted`], for a last argument, which must not be taken for a flag.
pub fn operand(word: &str) -> String {
    format!("{}{}", if word.starts_with('-') { "-- " } else { "" }, quoted(word))
}
