//! Everything that a command prints goes through here, so that text from a payload or an error can never send control
//! sequences to the terminal.

use std::cell::Cell;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio_util::task::AbortOnDropHandle;

use crate::query::Verdict;
use crate::query::finding::Finding;

const FIRST_PROGRESS_LINE: Duration = Duration::from_millis(1500);
const BETWEEN_PROGRESS_LINES: Duration = Duration::from_secs(5);

/// Control characters, and the marks that reverse the direction of text.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces each character that a terminal could obey with its escape sequence.
pub fn escaped(text: &str) -> String {
    text.chars().map(|one| if is_unsafe(one) { one.escape_default().to_string() } else { one.into() }).collect()
}

// Standard output. A command writes both its text and its JSON here, and `--json` decides which of them is printed. In
// a pipe, or with `NO_COLOR`, the text has no colours. (Clap would show a doc comment here as the program's help.)
#[derive(clap::Args)]
pub struct Terminal {
    /// Print JSON
    #[arg(long = "json", id = "json", global = true, help_heading = None)]
    pub is_json: bool,
    /// Whether the last line printed had text, so that [`gap`](Self::gap) never prints two blank lines.
    #[arg(skip)]
    follows_text: Cell<bool>,
    /// Set once the reader has gone, as after `| head`. That is no error, but a command that never ends should stop.
    #[arg(skip)]
    pub is_closed: Cell<bool>,
}

impl Terminal {
    /// Prints a report as JSON, or as the text that `write` makes of it.
    pub fn report<T: Serialize>(&self, report: &T, write: impl FnOnce(&Self, &T)) {
        if self.is_json { self.json(report, true) } else { write(self, report) }
    }

    /// Prints nothing without `--json`.
    pub fn json(&self, report: &impl Serialize, is_pretty: bool) {
        if self.is_json {
            let json = if is_pretty { serde_json::to_string_pretty(report) } else { serde_json::to_string(report) };
            // JSON lets DEL and the C1 controls through, and some terminals obey those.
            let safe = |one: char| match one != '\n' && is_unsafe(one) {
                true => format!("\\u{:04x}", u32::from(one)),
                false => one.into(),
            };
            self.raw(json.expect("a report is always JSON").chars().map(safe).collect::<String>() + "\n");
        }
    }

    /// Prints bytes unescaped. Use it only for the program's own text, or when the output is not a terminal.
    pub fn raw(&self, bytes: impl AsRef<[u8]>) {
        self.is_closed.set(stdout().write_all(bytes.as_ref()).is_err());
    }

    fn styled(&self, style: Style, text: &str) {
        if !self.is_json {
            self.follows_text.set(!text.is_empty());
            self.is_closed.set(writeln!(anstream::stdout(), "{style}{}{style:#}", escaped(text)).is_err());
        }
    }

    pub fn line(&self, text: impl AsRef<str>) {
        self.styled(Style::new(), text.as_ref());
    }

    /// Ends a paragraph with a blank line.
    pub fn gap(&self) {
        if self.follows_text.get() {
            self.line("");
        }
    }

    /// Clears the screen for the next refresh. In a pipe, the refreshes follow each other.
    pub fn clear(&self) {
        self.follows_text.set(false);
        if !self.is_json && stdout().is_terminal() {
            self.raw("\x1b[H\x1b[2J");
        }
    }

    pub fn heading(&self, text: impl AsRef<str>) {
        self.gap();
        self.styled(Style::new().bold(), text.as_ref());
    }

    /// Prints a line in the verdict's colour.
    pub fn judged(&self, verdict: Verdict, text: impl AsRef<str>) {
        let colour = match verdict {
            Verdict::Fine => AnsiColor::Green,
            Verdict::NotChecked => AnsiColor::Yellow,
            Verdict::Problem => AnsiColor::Red,
        };
        self.styled(colour.on_default(), text.as_ref());
    }

    /// Prints nothing if there are no rows. The header may be empty.
    pub fn table(&self, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| escaped(&cell))));
        if !header.is_empty() {
            table.set_header(header);
        }
        table.lines().filter(|_| !table.is_empty()).for_each(|line| self.line(format!(" {}", line.trim_end())));
    }

    /// Ends a list that shows only some of `total` things, by saying how many it leaves out.
    pub fn and_more(&self, total: u64, shown: usize, hint: &str) {
        if total > shown as u64 {
            self.line(format!("  and {} more{hint}", total - shown as u64));
        }
    }

    pub fn finding(&self, prefix: &str, finding: &Finding) {
        let (label, colour) = match finding.verdict {
            _ if finding.caused_by.is_some() => {
                return self.line(format!("{prefix}effect: {}; {}", finding.text, finding.remedy));
            }
            Verdict::Problem => ("problem", Verdict::Problem),
            Verdict::NotChecked => ("not checked", Verdict::NotChecked),
            Verdict::Fine => ("advice", Verdict::NotChecked),
        };
        self.judged(colour, format!("{prefix}{label}: {}", finding.text));
        self.line(format!("    {}", finding.remedy));
        self.line(format!("    See {}", finding.runbook));
    }

    pub fn not_checked(&self, reasons: &[String]) {
        reasons.iter().for_each(|reason| self.judged(Verdict::NotChecked, format!("not checked: {reason}")));
    }

    /// Suggests the command to run next.
    pub fn next(&self, command: impl AsRef<str>) {
        self.gap();
        self.line(format!("Next: {}", command.as_ref()));
    }

    /// Returns a function that adds to a count, which is shown on standard error until the function is dropped. A
    /// terminal gets a spinner. A log gets a line every few seconds, unless the output is JSON.
    pub fn progress(&self, what: &'static str) -> impl Fn(u64) + use<> {
        let style = ProgressStyle::with_template("{spinner} {human_pos} {msg} ({elapsed})").expect("it is valid");
        let bar = ProgressBar::new_spinner().with_style(style).with_message(what).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(200));
        let log = |bar: ProgressBar| async move {
            tokio::time::sleep(FIRST_PROGRESS_LINE).await;
            while writeln!(stderr(), "still working; {what}: {}", bar.position()).is_ok() {
                tokio::time::sleep(BETWEEN_PROGRESS_LINES).await;
            }
        };
        let logger = (!self.is_json && bar.is_hidden()).then(|| AbortOnDropHandle::new(tokio::spawn(log(bar.clone()))));
        move |count| {
            let _lives_as_long_as_this_function = &logger;
            bar.inc(count);
        }
    }
}
