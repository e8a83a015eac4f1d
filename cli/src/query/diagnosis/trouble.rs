//! Turns the trouble that relays and consumers have reported about themselves into findings.

use jetbox_runtime::trouble::{Cause, Server, Trouble};

use crate::output::span;
use crate::query::finding::{Code, Finding, Stage};
use crate::query::observed::{DatabaseState, Reported};

/// Trouble that has ended still explains a backlog for this long, or for as long as it lasted if that is longer.
const CATCH_UP_SECONDS: f64 = 30.0;
/// Trouble that has ended explains for this long why no relay leads, or why no instance runs.
pub(super) const REJOIN_SECONDS: f64 = 5.0;

/// Trouble that lasted this long explains a backlog, however old that has become since.
const TELLING_SECONDS: f64 = 3.0;

/// A consumer's trouble is a problem only after this long, because restarts of a reader and elections in a cluster are
/// routine. Shorter trouble is used only to explain late messages.
pub(super) const LASTING_SECONDS: f64 = 5.0;

/// The code and the remedy for each cause.
pub(super) fn advice(cause: Cause) -> (Code, &'static str) {
    match cause {
        Cause::RowSecurity => {
            (Code::RowSecurity, "turn row-level security off for that table, or give the role BYPASSRLS")
        }
        Cause::DatabaseLogin => {
            (Code::DatabaseLogin, "put the new password into its password file, or restart it with a new URL")
        }
        Cause::DatabaseDiskFull => (Code::DatabaseDiskFull, "give PostgreSQL more disk space"),
        Cause::DatabaseReadOnly => {
            (Code::DatabaseReadOnly, "make it writable, or point the URL at the primary; a URL can name several hosts")
        }
        Cause::DatabaseConnections => (
            Code::DatabaseConnections,
            "free some connections, or raise the limit of the role, the database or the server",
        ),
        Cause::DatabaseBlocked => {
            (Code::DatabaseBlocked, "end the transaction that holds the lock, or find why the server is slow")
        }
        Cause::DatabaseError => (Code::DatabaseError, "fix what PostgreSQL names; it then goes on by itself"),
        Cause::DatabaseUnreachable => {
            (Code::CutOff, "check its database URL, and the network between it and PostgreSQL")
        }
        Cause::BrokerLogin => (Code::BrokerLogin, "put the new NATS login into its file, or restart it with a new URL"),
        Cause::Copy => (Code::DatabaseCopy, "move the queue if this is a copy, or adopt it if this is a restore"),
        Cause::WaitsForRelay => (Code::WaitsForRelay, "start jetbox-relay; the consumer then goes on by itself"),
        Cause::BrokerPermissions | Cause::LogPermissions => {
            (Code::BrokerPermissions, "give its NATS user the permission that the server names")
        }
        Cause::BrokerFull => (Code::BrokerFull, "give NATS more disk space, or raise its storage limit"),
        Cause::StreamFull => {
            (Code::StreamFull, "raise the queue's --stream-max-bytes, or shorten its --stream-retention")
        }
        Cause::StreamRefused => (Code::StreamRefused, "do what the error says; the relay then goes on by itself"),
        Cause::BrokerError => (Code::BrokerError, "fix what NATS names; it then goes on by itself"),
        Cause::BrokerUnreachable => {
            (Code::CutOff, "check its NATS URL, the network, and that its NATS node is in the cluster")
        }
        Cause::HandlerFailing => {
            (Code::HandlerFailing, "fix the service that the error names, and it recovers by itself")
        }
        Cause::Frozen => (Code::CatchingUp, "wait; it should pass by itself"),
        Cause::Unknown => (Code::UnknownTrouble, "upgrade this command, which is older than the program"),
    }
}

/// The stage that a cause is about. `program` is the stage of the program that met it.
pub(super) fn stage_of(cause: Cause, program: Stage) -> Stage {
    match (cause, cause.server()) {
        (Cause::DatabaseLogin | Cause::BrokerLogin, _) => program,
        (Cause::WaitsForRelay, _) => Stage::Relay,
        (_, Some(Server::Broker)) => Stage::Stream,
        (_, Some(Server::Database)) if program == Stage::Relay => Stage::Producer,
        _ => program,
    }
}

impl Reported {
    pub(super) fn is_over(&self) -> bool {
        self.trouble.ended_seconds_ago.is_some()
    }

    pub(super) fn is_lasting(&self) -> bool {
        !self.is_over() && self.trouble.seconds >= LASTING_SECONDS
    }

    /// The finding for ongoing trouble. This command can reach the server, so a failure to connect is the program's own.
    pub(super) fn finding(&self, program: Stage, who: &str, database: &DatabaseState) -> Finding {
        let Self { process, trouble: Trouble { task, cause, error, seconds, .. } } = self;
        let (code, remedy) = advice(*cause);
        let stage = if code == Code::CutOff { program } else { stage_of(*cause, program) };
        let lock = if code == Code::DatabaseBlocked { database.lock_in_words() } else { String::new() };
        let text = format!("{who} at {process} has failed at {task} for {}: {error}{lock}", span(*seconds));
        stage.problem(code, text, remedy)
    }
}

/// The trouble with the most specific cause. `Cause` is ordered that way.
pub(super) fn clearest<'a>(troubles: impl Iterator<Item = &'a Reported>) -> Option<&'a Reported> {
    troubles.min_by_key(|reported| reported.trouble.cause)
}

/// One program's troubles, its stage, and what to call it.
pub(super) type Witness<'a> = (&'a [Reported], Stage, &'a str);

/// Explains a delay of `seconds` by the trouble that took up most of that time, provided that it took up enough.
/// Only trouble that has ended recently, or is too new to be a problem of its own, is considered.
pub(super) fn catching_up(witnesses: &[Witness], seconds: f64) -> Option<Finding> {
    let overlap = |trouble: &Trouble| {
        let is_new = trouble.seconds < LASTING_SECONDS && trouble.cause != Cause::HandlerFailing;
        let ago = trouble.ended_seconds_ago.or(is_new.then_some(0.0))?;
        let overlap = trouble.seconds.min(seconds - ago);
        let least = if seconds <= REJOIN_SECONDS { 0.0 } else { (seconds / 3.0).min(TELLING_SECONDS) };
        (overlap >= least && ago < trouble.seconds.max(CATCH_UP_SECONDS)).then_some(overlap)
    };
    let all = witnesses.iter().flat_map(|(troubles, program, who)| {
        troubles.iter().filter_map(move |Reported { trouble, .. }| Some((overlap(trouble)?, trouble, *program, who)))
    });
    let (_, trouble, program, who) = all.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let text = format!("{who} is catching up after {} of trouble: {}", span(trouble.seconds), trouble.error);
    Some(stage_of(trouble.cause, program).problem(Code::CatchingUp, text, "wait; it should pass by itself"))
}
