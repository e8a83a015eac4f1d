//! A list of findings that has one root cause.
//!
//! The diagnosis adds possible causes in a fixed order, upstream first. The first becomes the cause, and later ones are
//! shown as its effects, so that the reader is sent to one stage only.

use jetbox_runtime::trouble::Cause;

use super::trouble::advice;
use crate::output::span;
use crate::query::finding::{Code, Finding, Stage};
use crate::query::observed::DatabaseState;

/// Two clocks that differ by more than this distort the ages in a report, so the difference is reported.
pub(super) const CLOCK_TOLERANCE_SECONDS: f64 = 30.0;

#[derive(Default)]
pub(super) struct Chain {
    pub findings: Vec<Finding>,
    pub cause: Option<Finding>,
}

impl Chain {
    /// Adds the finding as the cause if there is none yet, and otherwise as an effect of the cause.
    pub fn add(&mut self, finding: Finding) {
        match &self.cause {
            Some(cause) => self.findings.push(finding.effect_of(cause)),
            None => self.findings.push(self.cause.insert(finding).clone()),
        }
    }

    /// Adds the finding as the cause if there is none yet, and otherwise drops it. This is for weak explanations.
    pub fn explain(&mut self, finding: Option<Finding>) {
        finding.filter(|_| self.cause.is_none()).into_iter().for_each(|finding| self.add(finding));
    }

    /// Adopts the cause of another chain, such as the relay's, without listing that finding a second time.
    pub fn blame(&mut self, cause: Option<&Finding>) {
        self.cause = self.cause.take().or(cause.cloned());
    }

    /// Adds an independent finding, which is neither the cause nor one of its effects.
    pub fn beside(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    /// Adds what is wrong with a database itself. `whose` names its owner, such as "the producer".
    pub fn add_database(&mut self, stage: Stage, whose: &str, database: &DatabaseState) {
        if let Some(why) = &database.read_only {
            let (code, remedy) = advice(Cause::DatabaseReadOnly);
            self.add(stage.problem(code, format!("the database of {whose} is read-only: {why}"), remedy));
        }
        let ahead = database.clock_ahead_seconds;
        if ahead.abs() > CLOCK_TOLERANCE_SECONDS {
            let side = if ahead > 0.0 { "ahead of" } else { "behind" };
            let text = format!("the clock of the database of {whose} is {} {side} this machine's", span(ahead.abs()));
            self.beside(stage.advice(Code::ClockSkew, text, "synchronise the clocks"));
        }
    }
}

/// The finding for a message that only looks `oldest` seconds old, because the producer's clock has jumped ahead.
pub(super) fn clock_step(producer: &DatabaseState, oldest: f64) -> Option<Finding> {
    let ahead = producer.clock_ahead_seconds;
    (ahead > CLOCK_TOLERANCE_SECONDS && (oldest - ahead).abs() < CLOCK_TOLERANCE_SECONDS).then(|| {
        let text = "the clock of the producer's database has jumped ahead, so messages look older than they are";
        Stage::Producer.problem(Code::ClockSkew, text, "synchronise the clocks")
    })
}
