//! What holds messages up on their way to the stream.

use jetbox_runtime::trouble::{Cause, Server, Trouble};

use super::chain::{Chain, clock_step};
use super::trouble::{REJOIN_SECONDS, catching_up, clearest};
use crate::output::{counted, span};
use crate::query::Verdict;
use crate::query::finding::{Code, Finding, Stage};
use crate::query::observed::{QueueStatus, Reported, Unread};

/// The first words of a relay's error when it cannot reach the broker.
pub(super) const UNREACHABLE: &str = "NATS is unavailable";

pub(super) fn diagnose(status: &QueueStatus) -> Chain {
    let QueueStatus { queue, backlog, stream, troubles, .. } = status;
    let (name, mut chain) = (&queue.name, Chain::default());
    if let Some(stream_name) = jetbox_core::wire::foreign_stream(name) {
        add_trouble(status, &mut chain);
        if stream.is_none() && status.broker_unread.is_none() {
            let remedy = "Jetbox does not feed it, so its owner must make it again";
            chain.add(Stage::Stream.problem(Code::NoStream, format!("there is no stream {stream_name}"), remedy));
        }
        return chain;
    }
    let relays = [(&troubles[..], Stage::Relay, "the relay")];
    chain.add_database(Stage::Producer, "the producer", &status.database);
    add_copies(status, &mut chain);
    if queue.paused {
        chain.add(Stage::Relay.problem(Code::Paused, "publishing is paused", format!("jetbox queue resume {name}")));
    }
    if let Some(stream) = stream.as_ref().filter(|stream| !stream.lossy_settings.is_empty()) {
        let text = format!("the stream would lose messages: {}", stream.lossy_settings.join(", "));
        let remedy = format!("edit stream {}, or delete it and the relay rebuilds it from the outbox", stream.name);
        chain.add(Stage::Stream.problem(Code::LossyStream, text, remedy));
    }
    add_trouble(status, &mut chain);

    if !queue.paused && queue.leader.is_none() {
        chain.explain(catching_up(&relays, REJOIN_SECONDS));
        let last = queue.last_error.as_ref().filter(|_| chain.cause.is_none());
        let last = last.map_or(String::new(), |error| format!("; the last one said: {error}"));
        let remedy = "start jetbox-relay; if one is running, read its log";
        let finding = Stage::Relay.problem(Code::NoRelay, format!("no relay leads this queue{last}"), remedy);
        // A live relay would report the broker's outage. If none does, the missing relay is a second problem.
        let is_dead = chain.cause.as_ref().is_some_and(|cause| cause.code == Code::BrokerDown)
            && troubles.iter().all(Reported::is_over);
        if is_dead { chain.beside(finding) } else { chain.add(finding) }
    } else if let Some(error) = queue.last_error.as_ref().filter(|_| !queue.paused) {
        let text = if chain.cause.is_some() { "the relay cannot publish" } else { error };
        chain.add(Stage::Relay.problem(Code::RelayError, text, "the relay goes on by itself once the cause is gone"));
    }
    if stream.is_none() && status.broker_unread.is_none() {
        let remedy = "a relay makes it, from the outbox";
        chain.add(Stage::Stream.problem(Code::NoStream, "the queue has no stream", remedy));
    }

    if let Some(oldest) = backlog.oldest_pending_seconds.filter(|oldest| *oldest > status.late_after()) {
        chain.explain(clock_step(&status.database, oldest));
        chain.explain(resending(status, oldest));
        chain.explain(catching_up(&relays, oldest));
        let noun = if backlog.pending == 1 { "message" } else { "messages" };
        let text = format!("{} {noun} pending, the oldest for {}", backlog.pending_in_words(), span(oldest));
        let remedy = "the relay is behind; read its log, and see jetbox doctor";
        chain.add(Stage::Relay.problem(Code::OldMessages, text, remedy));
    }

    if queue.lost > 0 {
        let text = format!("the stream has lost {} that cannot be sent again", counted(queue.lost, "message"));
        let remedy =
            format!("other readers of the stream lack them; for Jetbox's consumers, see jetbox audit --queue {name}");
        chain.beside(Stage::Stream.problem(Code::MessagesLost, text, remedy));
    }
    if backlog.failed > 0 {
        let (refused, held) = (counted(backlog.failed, "message"), backlog.held_in_words());
        let text = format!("the broker refused {refused}, holding {held} more");
        let remedy = format!("jetbox dlq list --publishes --queue {name}");
        chain.beside(
            Stage::Relay.problem(Code::FailedPublishes, text, remedy).counting(backlog.failed, "refused message"),
        );
    }
    let fill = stream.as_ref().and_then(|stream| stream.fill).filter(|fill| *fill > 0.9);
    if let Some(fill) = fill.filter(|_| chain.cause.as_ref().is_none_or(|cause| cause.code != Code::StreamFull)) {
        let remedy = format!("jetbox queue set {name} --stream-max-bytes BYTES");
        let text = format!("the stream is {:.0}% full", fill * 100.0);
        chain.beside(Stage::Stream.problem(Code::StreamFull, text, remedy));
    }
    chain
}

/// Reports that this database is a copy of the one that feeds the stream, or that such a copy runs somewhere else.
fn add_copies(QueueStatus { queue, troubles, .. }: &QueueStatus, chain: &mut Chain) {
    let refusal = troubles.iter().find(|one| !one.is_over() && one.trouble.cause == Cause::Copy);
    let sign = refusal.and_then(|one| one.trouble.error.split_once("; ")).map(|(sign, _)| sign);
    let name = &queue.name;
    if let Some(text) = sign.or(queue.is_copy.then_some("this database is a copy: another one feeds the stream")) {
        let remedy = format!(
            "if it is a copy: select outbox.move_queue('{name}', 'staging'); if it replaces the other: jetbox queue adopt {name}"
        );
        chain.add(Stage::Producer.problem(Code::DatabaseCopy, text, remedy));
    } else if let Some(relay) = &queue.rival {
        let text = format!("relay {relay} of another database asks to lead this queue, and is kept out");
        let remedy = "if that database is a copy, move its queue to a namespace of its own with outbox.move_queue";
        chain.beside(Stage::Relay.advice(Code::RivalRelay, text, remedy));
    }
}

/// Adds what the relays say, weighed against what this command has seen of the broker itself.
fn add_trouble(status: &QueueStatus, chain: &mut Chain) {
    let (leader, last_error) = (status.queue.leader.as_ref(), from_last_error(status));
    let lasting = status.troubles.iter().filter(|reported| !reported.is_over());
    let (stopping, standing_by): (Vec<_>, Vec<_>) =
        lasting.partition(|reported| leader.is_none_or(|leader| reported.process == *leader));
    let trouble = clearest(stopping.into_iter()).or(last_error.as_ref());
    let is_about_broker =
        |reported: &Reported| !reported.is_over() && reported.trouble.cause.server() == Some(Server::Broker);
    let is_unreachable = |reported: &Reported| reported.trouble.cause == Cause::BrokerUnreachable;

    // This command alone may have the wrong URL or login, so the broker counts as down only if a program agrees.
    let of_consumers = status.consumers.iter().flat_map(|consumer| &consumer.troubles);
    let is_agreed =
        trouble.is_some_and(is_about_broker) || (leader.is_none() && of_consumers.clone().any(is_about_broker));
    let finding = |reported: &Reported| reported.finding(Stage::Relay, "the relay", &status.database);
    match &status.broker_unread {
        Some(Unread::Failed(Cause::BrokerUnreachable, why)) if is_agreed => {
            chain.explain(trouble.filter(|reported| !is_unreachable(reported)).map(finding));
            chain.explain(Some(broker_down(why)));
        }
        // This command could not check the broker, so it takes the relay's word.
        Some(_) if trouble.is_some_and(is_unreachable) => {
            chain.explain(trouble.map(|one| broker_down(&one.trouble.error)))
        }
        _ => chain.explain(trouble.map(finding)),
    }
    let is_down = chain.cause.as_ref().is_some_and(|cause| cause.code == Code::BrokerDown);
    if let Some(unread) = status.broker_unread.as_ref().filter(|_| !is_down) {
        let (why, remedy) = match unread {
            Unread::NotGiven => (String::new(), "give the broker with --nats-url or NATS_URL"),
            Unread::Failed(_, why) => {
                (format!(": {why}"), "see that NATS runs, and check this command's URL and login")
            }
        };
        let text = format!("the stream was not checked{why}");
        chain.beside(Stage::Stream.not_checked(Code::StreamNotChecked, text, remedy));
    }
    // A standby's trouble holds nothing up now, but it would keep that relay from taking over.
    if let Some(reported) = clearest(standing_by.into_iter().filter(|_| chain.cause.is_none())) {
        let finding = reported.finding(Stage::Relay, "a standby relay", &status.database);
        chain.beside(Finding { verdict: Verdict::Fine, ..finding });
    }
}

fn broker_down(why: &str) -> Finding {
    let remedy = "start NATS, or restore its cluster; relays and consumers then go on by themselves";
    Stage::Stream.problem(Code::BrokerDown, why, remedy)
}

/// Treats the leader's last error as trouble. A relay writes that error a moment before its full trouble report.
fn from_last_error(status: &QueueStatus) -> Option<Reported> {
    let (process, error) = status.queue.leader.clone().zip(status.queue.last_error.clone())?;
    let reported = status.troubles.iter().find(|reported| reported.trouble.error == error);
    let cause = [
        (UNREACHABLE, Cause::BrokerUnreachable),
        ("JetStream refused", Cause::BrokerError),
        ("the broker no longer has", Cause::BrokerError),
        ("error returned from database", Cause::DatabaseError),
        ("error communicating with database", Cause::DatabaseUnreachable),
    ];
    let cause = cause.into_iter().find(|(start, _)| error.starts_with(start)).map(|(_, cause)| cause);
    let cause = reported.map(|reported| reported.trouble.cause).or(cause)?;
    let trouble =
        Trouble { queue: None, task: "publishing".into(), cause, error, seconds: 0.0, ended_seconds_ago: None };
    Some(Reported { process, trouble })
}

/// The finding for a message that is `oldest` seconds old, if the broker has lost messages during that time.
pub(super) fn resending(status: &QueueStatus, oldest: f64) -> Option<Finding> {
    let ago = status.queue.seconds_since_repair.filter(|ago| *ago < oldest);
    let ago = span(ago.or(status.queue.is_repairing.then_some(0.0))?);
    let text = format!("the broker lost messages {ago} ago, and they are being sent and read again");
    Some(Stage::Stream.problem(Code::Resending, text, "wait; then find out why NATS lost them"))
}
