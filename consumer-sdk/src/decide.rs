//! What becomes of a message that has no outcome yet. Nothing here does I/O, or looks at a clock.
//!
//! ```text
//!                         ┌───────────── success ─────────────► an outcome
//! fresh, or held ──► attempt ── failure ──► Retrying ──► attempt ...
//!        │                └──── rejected, or out of attempts ──► Dead ── an operator's retry ──► attempt ...
//!        │                                                        └───── the end of an outage ──► attempt ...
//!        └─ no handler ──► WaitingForHandler ── a new owner of the partition ──► attempt ...
//! ```
//!
//! "Held" is not stored as a state. A message is held for as long as an earlier one of its aggregate has `holds` set.

use std::time::Duration;

use crate::api::{Failure, Next, Order, Retry};

/// Each crash costs the whole process, so a message gets fewer of these than of ordinary failures.
const CRASH_LIMIT: u32 = 3;

/// What the database has recorded about a message's attempts. A fresh message has the default.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct History {
    pub attempts: u32,
    /// The failures that count towards the limit.
    pub strikes: u32,
    /// The strikes that ended the process.
    pub crashes: u32,
    pub unfinished: Option<Unfinished>,
}

/// An attempt whose start is recorded, but whose end is not.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Unfinished {
    /// This process began it, so it was cut short by an outage and not by a crash.
    Here,
    /// Another process began it, beside other messages. Any of those could have ended that process.
    Elsewhere,
    /// Another process began it with no other handler running, so this message is to blame for the crash.
    ElsewhereAlone,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    pub order: Order,
    pub retry: Retry,
    pub at_most_once: bool,
}

/// The result of running a handler.
#[derive(Debug, Clone)]
pub(crate) struct Ran {
    pub result: Result<(), Failure>,
    pub took: Duration,
    /// For a group that ran in this process, how long each message took.
    pub times: Vec<Duration>,
    /// How an executor described its target's successful answer.
    pub answer: Option<String>,
}

#[derive(Debug)]
pub(crate) enum Plan {
    Run {
        /// The attempt must be on record before it begins, so that a crash leaves a trace.
        record_first: bool,
        /// No other handler may run meanwhile, so that a crash can be blamed on this message.
        alone: bool,
    },
    /// The last attempt never finished, and has to be recorded as this event before the message runs again.
    Settle(Event),
}

/// Why a message has no outcome after its turn.
#[derive(Debug, Clone)]
pub(crate) enum Event {
    /// `counts` is whether this is a strike. It is not while the handler seems to have an outage.
    Failed {
        failure: Failure,
        counts: bool,
    },
    Crashed,
    /// A call that may be made only once was begun, and nobody knows how it ended.
    Interrupted,
    Unreadable(String),
    NoHandler(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum State {
    Retrying { after: Duration },
    WaitingForHandler,
    Dead,
}

#[derive(Debug)]
pub(crate) struct Decision {
    pub state: State,
    /// Whether later messages of the aggregate wait for this one.
    pub holds: bool,
    pub error: String,
    pub cost: Cost,
    /// It is a dead letter that may be retried automatically after an outage, because a retry cannot repeat its work.
    pub is_revivable: bool,
}

/// What a turn adds to the history. Each variant includes the earlier ones: a crash is also a strike and an attempt.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Cost {
    Nothing,
    Attempt,
    Strike,
    Crash,
}

/// What to do when a message's turn has come.
pub(crate) fn plan(history: History, at_most_once: bool) -> Plan {
    match history.unfinished {
        Some(_) if at_most_once => Plan::Settle(Event::Interrupted),
        Some(Unfinished::ElsewhereAlone) => Plan::Settle(Event::Crashed),
        unfinished => {
            let alone = unfinished == Some(Unfinished::Elsewhere) || history.crashes > 0;
            Plan::Run { record_first: alone || at_most_once, alone }
        }
    }
}

/// What follows a turn that did not succeed. `jitter` is a random number from 0 to 1.
pub(crate) fn decide(history: History, event: Event, policy: Policy, jitter: f64) -> Decision {
    let back_off = State::Retrying { after: policy.retry.delay(history.attempts.saturating_add(1), jitter) };
    let is_last_strike = history.strikes.saturating_add(1) >= policy.retry.attempts;
    let is_harmless = matches!(&event, Event::Failed { failure, .. } if failure.next != Next::Unclaimed);
    let (state, cost, error) = match event {
        Event::Failed { failure: Failure { error, next, .. }, counts } => {
            let state = match next {
                _ if policy.at_most_once || (counts && is_last_strike) => State::Dead,
                Next::Retry | Next::Wait | Next::Lost | Next::Unavailable | Next::NotYet | Next::Gone => back_off,
                Next::RetryAfter(after) => State::Retrying { after },
                Next::Reject | Next::Unclaimed => State::Dead,
            };
            (state, if counts { Cost::Strike } else { Cost::Attempt }, error)
        }
        Event::Crashed => {
            let state = if is_last_strike || history.crashes + 1 >= CRASH_LIMIT { State::Dead } else { back_off };
            (state, Cost::Crash, "the process died while it handled only this message".into())
        }
        Event::Interrupted => {
            let error = "outcome unknown: the call was interrupted, and its handler runs at most once";
            (State::Dead, Cost::Strike, error.into())
        }
        // A parser's error can quote the bytes, so it is cleaned like a handler's.
        Event::Unreadable(why) => (State::Dead, Cost::Nothing, Failure::reject(why).error),
        Event::NoHandler(why) => (State::WaitingForHandler, Cost::Nothing, why),
    };
    let holds = match policy.order {
        Order::None => false,
        _ if state != State::Dead => true,
        Order::Strict => !policy.at_most_once,
        Order::PastDeadLetters => false,
    };
    Decision { state, holds, error, cost, is_revivable: state == State::Dead && is_harmless && !policy.at_most_once }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What the world does to one attempt.
    #[derive(Debug, Clone, Copy, PartialEq)]
    enum Fate {
        Fails,
        FailsInAnOutage,
        AsksToWait,
        IsRejected,
        EndsTheProcess,
        LosesTheDatabase,
        HasNoHandler,
    }

    const FATES: &[Fate] = &[
        Fate::Fails,
        Fate::FailsInAnOutage,
        Fate::AsksToWait,
        Fate::IsRejected,
        Fate::EndsTheProcess,
        Fate::LosesTheDatabase,
        Fate::HasNoHandler,
    ];
    const LONGEST: Duration = Duration::from_secs(60);

    /// One message's row, as `inbox.begin_attempt` and `inbox.fail` keep it, and what really happened to the message.
    #[derive(Default)]
    struct Model {
        history: History,
        calls: u32,
        /// The calls that failed through the message's own fault.
        faults: u32,
        was_rejected: bool,
    }

    impl Model {
        fn turn(&mut self, fate: Fate, policy: Policy, jitter: f64) -> Option<Decision> {
            let failed = |failure, counts| Event::Failed { failure, counts };
            let event = match plan(self.history, policy.at_most_once) {
                _ if fate == Fate::HasNoHandler => Event::NoHandler("unknown".into()),
                Plan::Settle(event) => event,
                Plan::Run { record_first, alone } => {
                    self.calls += 1;
                    self.faults += u32::from(!matches!(fate, Fate::FailsInAnOutage | Fate::LosesTheDatabase));
                    self.was_rejected = fate == Fate::IsRejected;
                    match fate {
                        Fate::EndsTheProcess => {
                            // After a crash, the next owner records its first attempts whatever the plan says.
                            let trace = if alone { Unfinished::ElsewhereAlone } else { Unfinished::Elsewhere };
                            self.history.unfinished = Some(trace);
                            return None;
                        }
                        Fate::LosesTheDatabase => {
                            self.history.unfinished =
                                record_first.then_some(Unfinished::Here).or(self.history.unfinished);
                            return None;
                        }
                        Fate::IsRejected => failed(Failure::reject("never"), true),
                        Fate::AsksToWait => failed(Failure::retry_after(LONGEST, "later"), true),
                        _ => failed(Failure::retry("again"), fate == Fate::Fails),
                    }
                }
            };
            let decision = decide(self.history, event, policy, jitter);
            self.history.attempts += u32::from(decision.cost >= Cost::Attempt);
            self.history.strikes += u32::from(decision.cost >= Cost::Strike);
            self.history.crashes += u32::from(decision.cost >= Cost::Crash);
            self.history.unfinished = self.history.unfinished.filter(|_| decision.cost == Cost::Nothing);
            Some(decision)
        }
    }

    fn policies() -> impl Strategy<Value = Policy> {
        let orders = prop::sample::select(&[Order::Strict, Order::PastDeadLetters, Order::None][..]);
        (orders, 1..8u32, any::<bool>()).prop_map(|(order, attempts, at_most_once)| Policy {
            order,
            retry: Retry::attempts(attempts).backoff(Duration::from_secs(1), LONGEST),
            at_most_once,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_message_dies_only_of_its_own_faults_and_holds_its_aggregate_as_the_order_says(
            policy in policies(),
            turns in prop::collection::vec((prop::sample::select(FATES), 0.0..1.0), 0..40),
        ) {
            let mut model = Model::default();
            for (fate, jitter) in turns {
                let decision = model.turn(fate, policy, jitter);
                prop_assert!(!policy.at_most_once || model.calls <= 1);
                let Some(Decision { state, holds, is_revivable, .. }) = decision else { continue };
                prop_assert!(!is_revivable || (!policy.at_most_once && fate != Fate::EndsTheProcess));
                if state == State::Dead {
                    let is_spent = model.faults >= policy.retry.attempts.min(CRASH_LIMIT);
                    prop_assert!(policy.at_most_once || model.was_rejected || is_spent);
                    prop_assert_eq!(holds, policy.order == Order::Strict && !policy.at_most_once);
                    break;
                }
                prop_assert!(!model.was_rejected && model.history.strikes < policy.retry.attempts);
                prop_assert_eq!(holds, policy.order != Order::None);
                prop_assert_eq!(state == State::WaitingForHandler, fate == Fate::HasNoHandler);
                if let State::Retrying { after } = state {
                    prop_assert!(!after.is_zero() && after <= LONGEST);
                }
            }
        }

        #[test]
        fn a_message_that_always_fails_or_always_crashes_dies_after_a_known_number_of_calls(
            policy in policies(),
            crashes in any::<bool>(),
        ) {
            let (mut model, fate) = (Model::default(), if crashes { Fate::EndsTheProcess } else { Fate::Fails });
            let mut states = (0..100).filter_map(|_| model.turn(fate, policy, 0.0)).map(|decision| decision.state);
            prop_assert!(states.any(|state| state == State::Dead));
            // The first crash is among other messages, and is not charged.
            let expected = if crashes { 1 + policy.retry.attempts.min(CRASH_LIMIT) } else { policy.retry.attempts };
            prop_assert_eq!(model.calls, if policy.at_most_once { 1 } else { expected });
        }
    }
}
