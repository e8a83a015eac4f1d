//! Findings of which the first is the cause, and the rest are its effects.

use crate::query::Verdict;
use crate::query::finding::{Code, Finding, Stage};
use crate::query::observed::DatabaseState;

/// Past this, ages that are taken across two clocks are too far off to leave unsaid.
pub(super) const CLOCK_TOLERANCE_SECONDS: f64 = 30.0;

#[derive(Default)]
pub(super) struct Chain {
    pub findings: Vec<Finding>,
    pub cause: Option<Finding>,
}

impl Chain {
    pub fn cause(&self) -> Option<&Finding> {
        self.cause.as_ref()
    }

    /// It is the cause if there is none yet, and otherwise an effect.
    pub fn add(&mut self, finding: Finding) {
        match &self.cause {
            Some(cause) => self.findings.push(finding.effect_of(cause)),
            None => self.findings.push(self.cause.insert(finding).clone()),
        }
    }

    /// It is the cause if there is none yet, and otherwise not worth saying.
    pub fn explain(&mut self, finding: Option<Finding>) {
        finding.filter(|_| self.cause.is_none()).into_iter().for_each(|finding| self.add(finding));
    }

    /// Takes a cause that another chain shows.
    pub fn blame(&mut self, cause: Option<&Finding>) {
        self.cause = self.cause.take().or(cause.cloned());
    }

    /// It neither explains the others nor follows from them.
    pub fn beside(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    /// `whose` is the database's owner, in words.
    pub fn add_database(&mut self, stage: Stage, whose: &str, database: &DatabaseState) {
        if let Some(why) = &database.read_only {
            let remedy = "make it writable, or point the URL at the primary; a URL can name several hosts";
            self.add(stage.problem(
                Code::DatabaseReadOnly,
                format!("the database of {whose} is read-only: {why}"),
                remedy,
            ));
        }
        let ahead = database.clock_ahead_seconds;
        if ahead.abs() > CLOCK_TOLERANCE_SECONDS {
            let text = format!(
                "the clock of the database of {whose} is {} {} this machine's",
                crate::output::span(ahead.abs()),
                if ahead > 0.0 { "ahead of" } else { "behind" }
            );
            self.beside(stage.finding(Verdict::Fine, Code::ClockSkew, text, "synchronise the clocks"));
        }
    }
}

/// If a message is `oldest` seconds old only because the producer's clock has jumped ahead since it was enqueued.
pub(super) fn clock_step(producer: &DatabaseState, oldest: f64) -> Option<Finding> {
    let ahead = producer.clock_ahead_seconds;
    (ahead > CLOCK_TOLERANCE_SECONDS && (oldest - ahead).abs() < CLOCK_TOLERANCE_SECONDS).then(|| {
        let text = "the clock of the producer's database has jumped ahead, so messages look older than they are";
        Stage::Producer.problem(Code::ClockSkew, text, "synchronise the clocks")
    })
}
