//! One thing that needs attention, and what to do about it.

use serde::Serialize;

use super::Verdict;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// `fine` for advice, and for an effect, whose cause has the verdict.
    pub verdict: Verdict,
    pub stage: Stage,
    pub code: Code,
    pub text: String,
    pub remedy: String,
    /// If this finding is only the effect of another one, that one's code.
    pub caused_by: Option<Code>,
    /// Its entry in the manual.
    pub runbook: String,
    /// For findings that can be added up over queues and consumers: the count, and the noun for what is counted.
    #[serde(skip)]
    pub count: Option<(i64, &'static str)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Producer,
    Relay,
    Stream,
    Consumer,
}

/// A fixed word for programs to match on. Each is a heading in the runbook.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    BackPressure,
    BrokerDown,
    BrokerError,
    BrokerFull,
    BrokerLogin,
    BrokerPermissions,
    CatchingUp,
    ClaimedButFailed,
    ClockSkew,
    ConsumerNotChecked,
    ConsumerPaused,
    ConsumerTooOld,
    CutOff,
    DatabaseBlocked,
    DatabaseConnections,
    DatabaseCopy,
    DatabaseDiskFull,
    DatabaseDown,
    DatabaseError,
    DatabaseLogin,
    DatabaseNotChecked,
    DatabaseReadOnly,
    DeadLetters,
    DurableLimit,
    ExpiredUnread,
    ExpiresSoon,
    FailedPublishes,
    HandlerFailing,
    HistoryMissing,
    HotAggregate,
    IdleInstances,
    InboxCopy,
    KeptInOutbox,
    Late,
    LossyStream,
    MessagesLost,
    NoConsumer,
    NoInstance,
    NoOwner,
    NoQueue,
    NoRelay,
    NoStream,
    OldMessages,
    OldTransaction,
    OneReplica,
    Paused,
    Pooler,
    RelayError,
    Resending,
    ResultsNotChecked,
    ResultsWrong,
    Retention,
    Retrying,
    RivalRelay,
    RowSecurity,
    Schema,
    StaleSample,
    StreamFull,
    StreamNotChecked,
    StreamRefused,
    TenantBehind,
    TenantFailing,
    Unfinished,
    UnknownTrouble,
    UnnamedDomain,
    UnseenType,
    WaitsForRelay,
}

/// The word that `--json` has for a stage or a code.
pub fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

/// The end of a remedy, for a consumer that may have been switched off for good.
pub fn if_retired(queue: &str, consumer: &str) -> String {
    match jetbox_core::wire::foreign_stream(queue) {
        Some(_) => format!("if it is retired: jetbox consumer delete {consumer} --queue {queue}"),
        None => format!("if it is retired: jetbox queue forget {queue} {consumer}"),
    }
}

impl Stage {
    pub fn finding(self, verdict: Verdict, code: Code, text: impl Into<String>, remedy: impl Into<String>) -> Finding {
        let (text, remedy, runbook) = (text.into(), remedy.into(), format!("docs/runbook.md#{}", word(code)));
        Finding { verdict, stage: self, code, text, remedy, caused_by: None, runbook, count: None }
    }

    /// A finding about something that is not broken yet.
    pub fn advice(self, code: Code, text: impl Into<String>, remedy: impl Into<String>) -> Finding {
        self.finding(Verdict::Fine, code, text, remedy)
    }

    /// A finding about something that could not be looked at.
    pub fn not_checked(self, code: Code, text: impl Into<String>, remedy: impl Into<String>) -> Finding {
        self.finding(Verdict::NotChecked, code, text, remedy)
    }

    pub fn problem(self, code: Code, text: impl Into<String>, remedy: impl Into<String>) -> Finding {
        self.finding(Verdict::Problem, code, text, remedy)
    }
}

impl Finding {
    pub fn counting(self, count: i64, thing: &'static str) -> Self {
        Self { count: Some((count, thing)), ..self }
    }

    /// Turns this finding into an effect of `cause`. Its own remedy is replaced, because that would send the reader to
    /// a stage that has no fault.
    pub fn effect_of(self, cause: &Finding) -> Self {
        let remedy = format!("it follows from {}, at the {}", word(cause.code), word(cause.stage));
        Self { verdict: Verdict::Fine, caused_by: Some(cause.code), remedy, runbook: cause.runbook.clone(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn the_runbook_has_an_entry_for_each_code_and_for_no_other() {
        let runbook = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/runbook.md")).unwrap();
        let mut entries: Vec<_> = runbook.lines().filter_map(|line| line.strip_prefix("#### ")).collect();
        entries.sort_unstable();
        assert_eq!(entries, Vec::from_iter(Code::value_variants().iter().map(word)));
    }
}
