use jetbox_runtime::trouble::{Cause, Trouble};

use super::*;
use crate::query::finding::word;
use crate::query::observed::{ConsumerStatus, InboxStatus, Reported, StreamStatus, Unread};

fn healthy() -> QueueStatus {
    let inbox = InboxStatus {
        instances: 1,
        latency_objective_seconds: Some(10.0),
        owners: Some(vec!["worker".into()]),
        ..InboxStatus::default()
    };
    let consumer =
        ConsumerStatus { name: "points".into(), lag: Some(0), inbox: Some(inbox), ..ConsumerStatus::default() };
    let mut status =
        QueueStatus { stream: Some(StreamStatus::default()), consumers: vec![consumer], ..QueueStatus::default() };
    status.queue.leader = Some("leader".into());
    status
}

fn reported(process: &str, cause: Cause, ended_seconds_ago: Option<f64>) -> Reported {
    let trouble =
        Trouble { queue: None, task: "work".into(), cause, error: "no".into(), seconds: 20.0, ended_seconds_ago };
    Reported { process: process.into(), trouble }
}

fn inbox(status: &mut QueueStatus) -> &mut InboxStatus {
    status.consumers[0].inbox.as_mut().unwrap()
}

fn without_broker(status: &mut QueueStatus) {
    (status.stream, status.broker_unread) = (None, Some(Unread::Failed(Cause::BrokerUnreachable, "refused".into())));
}

/// The verdict, and each finding that is neither advice nor an effect.
fn causes(queue: QueueStatus) -> String {
    let mut status = Status { queues: vec![queue], ..Status::default() };
    diagnose(&mut status);
    let is_shown = |code| status.all_findings().any(|one| one.code == code && one.verdict == Verdict::Problem);
    assert!(status.all_findings().filter_map(|finding| finding.caused_by).all(is_shown), "an effect has no cause");
    let causes = status.all_findings().filter(|finding| finding.verdict != Verdict::Fine);
    causes.fold(word(status.verdict), |text, one| format!("{text}, {} {}", word(one.stage), word(one.code)))
}

fn after(change: impl FnOnce(&mut QueueStatus)) -> String {
    let mut status = healthy();
    change(&mut status);
    causes(status)
}

#[test]
fn a_stopped_relay_is_the_only_cause_of_late_messages_and_back_pressure() {
    let found = after(|status| {
        (status.queue.leader, status.backlog.oldest_pending_seconds) = (None, Some(30.0));
        status.backlog.slow_down = Some("the relay has 9 messages waiting".into());
    });
    assert_eq!(found, "problem, relay no-relay");
}

#[test]
fn back_pressure_is_charged_to_a_consumer_only_while_it_is_still_behind() {
    let with_lag = |lag| {
        after(|status| {
            (status.queue.max_backlog, status.consumers[0].lag) = (100, Some(lag));
            status.backlog.slow_down = Some("consumer points has 101 messages waiting, the oldest for 1 s".into());
        })
    };
    assert_eq!([with_lag(101), with_lag(100)], ["problem, consumer back-pressure", "fine"]);
}

#[test]
fn the_broker_is_down_only_if_a_program_cannot_reach_it_either() {
    assert_eq!(after(without_broker), "notChecked, stream stream-not-checked");
    let found = after(|status| {
        without_broker(status);
        (status.queue.leader, status.backlog.oldest_pending_seconds) = (None, Some(30.0));
        status.troubles = vec![reported("leader", Cause::BrokerUnreachable, None)];
        status.consumers[0].troubles = vec![reported("worker", Cause::BrokerUnreachable, None)];
    });
    assert_eq!(found, "problem, stream broker-down");
    let cut_off = after(|status| status.troubles = vec![reported("leader", Cause::BrokerUnreachable, None)]);
    assert_eq!(cut_off, "problem, relay cut-off");
}

#[test]
fn a_relay_that_has_died_before_the_broker_is_a_problem_of_its_own() {
    let found = after(|status| {
        without_broker(status);
        status.queue.leader = None;
        status.consumers[0].troubles = vec![reported("worker", Cause::BrokerUnreachable, None)];
    });
    assert_eq!(found, "problem, stream broker-down, relay no-relay");
}

#[test]
fn programs_that_have_not_found_the_broker_again_yet_are_not_blamed() {
    let found = after(|status| {
        status.queue.leader = None;
        status.troubles = vec![reported("leader", Cause::BrokerUnreachable, None)];
        status.consumers[0].troubles = vec![reported("worker", Cause::BrokerUnreachable, None)];
        allow_for_reconnecting(status);
    });
    assert_eq!(found, "problem, stream catching-up");
}

#[test]
fn a_consumers_database_is_down_only_if_the_consumer_says_so_or_is_late() {
    let unread = |change: fn(&mut ConsumerStatus)| {
        after(|status| {
            let consumer = &mut status.consumers[0];
            (consumer.inbox, consumer.inbox_unread) =
                (None, Some(Unread::Failed(Cause::DatabaseUnreachable, "no".into())));
            change(consumer);
        })
    };
    assert_eq!(
        unread(|consumer| consumer.oldest_unreported_seconds = Some(9.0)),
        "notChecked, consumer consumer-not-checked"
    );
    let down = "problem, consumer database-down, consumer consumer-not-checked";
    assert_eq!(unread(|consumer| consumer.oldest_unreported_seconds = Some(75.0)), down);
    assert_eq!(unread(|consumer| consumer.troubles = vec![reported("worker", Cause::DatabaseUnreachable, None)]), down);
}

#[test]
fn trouble_of_a_program_that_has_handed_its_work_over_is_advice() {
    let found = after(|status| {
        status.troubles = vec![reported("standby", Cause::BrokerLogin, None)];
        status.consumers[0].troubles = vec![reported("spare", Cause::DatabaseError, None)];
    });
    assert_eq!(found, "fine");
}

#[test]
fn a_moment_of_trouble_with_the_broker_is_no_problem_and_explains_no_missing_instance() {
    let with_instances = |instances| {
        after(|status| {
            let mut short = reported("worker", Cause::BrokerUnreachable, None);
            short.trouble.seconds = 3.0;
            (status.consumers[0].troubles, inbox(status).instances) = (vec![short], instances);
        })
    };
    assert_eq!([with_instances(1), with_instances(0)], ["fine", "problem, consumer no-instance"]);
}

#[test]
fn lateness_is_charged_to_where_the_time_was_lost() {
    let late = |waited_here: f64, change: fn(&mut QueueStatus)| {
        after(|status| {
            (inbox(status).oldest_unprocessed_seconds, inbox(status).longest_wait_seconds) =
                (Some(40.0), Some(waited_here));
            change(status);
        })
    };
    assert_eq!(late(40.0, |_| {}), "problem, consumer late");
    assert_eq!(late(1.0, |_| {}), "problem, relay catching-up");
    assert_eq!(late(40.0, |status| status.queue.leader = None), "problem, relay no-relay, consumer late");
    assert_eq!(late(40.0, |status| status.queue.seconds_since_repair = Some(5.0)), "problem, stream resending");
    let frozen_since = |status: &mut QueueStatus| {
        let mut frozen = reported("worker", Cause::Frozen, Some(3.0));
        frozen.trouble.seconds = 25.0;
        (status.queue.seconds_since_repair, status.consumers[0].troubles) = (Some(35.0), vec![frozen]);
    };
    assert_eq!(late(40.0, frozen_since), "problem, consumer catching-up");
    let unlisted = |status: &mut QueueStatus| status.consumers[0].durables_unread = Some("no answer".into());
    assert_eq!(late(40.0, unlisted), "problem, stream broker-error");
    let after_outage =
        |status: &mut QueueStatus| status.troubles = vec![reported("leader", Cause::BrokerUnreachable, Some(3.0))];
    assert_eq!(late(1.0, after_outage), "problem, stream catching-up");
}

/// The diagnosis of a consumer with 25 s of trouble. If that has ended, it has left a message that is 40 s old.
fn with_trouble(cause: Cause, ended_seconds_ago: Option<f64>, seconds_since_repair: Option<f64>) -> String {
    after(|status| {
        let mut trouble = reported("worker", cause, ended_seconds_ago);
        trouble.trouble.seconds = 25.0;
        (status.queue.seconds_since_repair, status.consumers[0].troubles) = (seconds_since_repair, vec![trouble]);
        let late = ended_seconds_ago.map(|_| 40.0);
        (inbox(status).oldest_unprocessed_seconds, inbox(status).longest_wait_seconds) = (late, late);
    })
}

#[test]
fn a_consumer_is_not_blamed_for_waiting_for_a_relay() {
    assert_eq!(with_trouble(Cause::WaitsForRelay, None, None), "problem, relay waits-for-relay");
    assert_eq!(with_trouble(Cause::WaitsForRelay, Some(3.0), None), "problem, relay catching-up");
    assert_eq!(with_trouble(Cause::WaitsForRelay, Some(3.0), Some(5.0)), "problem, stream resending");
}

#[test]
fn a_consumers_failed_login_outranks_a_repair_and_a_lost_broker_does_not() {
    assert_eq!(with_trouble(Cause::BrokerLogin, Some(3.0), Some(5.0)), "problem, consumer catching-up");
    assert_eq!(with_trouble(Cause::BrokerUnreachable, Some(3.0), Some(5.0)), "problem, stream resending");
}

#[test]
fn whatever_is_seen_together_nothing_stuck_or_unread_is_fine_and_each_effect_has_its_cause() {
    // Whether each one alone means that all is not well.
    type Change = (bool, fn(&mut QueueStatus));
    let changes: [Change; 13] = [
        (true, |status| status.queue.leader = None),
        (true, |status| status.queue.paused = true),
        (true, |status| status.backlog.oldest_pending_seconds = Some(11.0)),
        (true, |status| status.database.read_only = Some("a standby".into())),
        (true, without_broker),
        (true, |status| inbox(status).oldest_unprocessed_seconds = Some(11.0)),
        (true, |status| inbox(status).instances = 0),
        (true, |status| status.troubles.push(reported("leader", Cause::BrokerUnreachable, None))),
        (true, |status| status.consumers[0].troubles.push(reported("worker", Cause::BrokerError, None))),
        (true, |status| status.consumers[0].lag_unread = Some("no answer".into())),
        (false, |status| inbox(status).longest_wait_seconds = Some(11.0)),
        (false, |status| status.queue.seconds_since_repair = Some(1.0)),
        (false, |status| status.troubles.push(reported("leader", Cause::DatabaseBlocked, Some(1.0)))),
    ];
    for chosen in 0..1 << changes.len() {
        let chosen = || changes.iter().enumerate().filter(move |(bit, _)| chosen >> bit & 1 == 1);
        let found = after(|status| chosen().for_each(|(_, (_, change))| change(status)));
        assert_eq!(found != "fine", chosen().any(|(_, (matters, _))| *matters), "{found}");
    }
}
