//! The logs and metrics of one consumer. Users' text goes into fields, which are escaped, never into the message.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use chrono::{DateTime, Utc};
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::received::Received;

const MOST_IGNORED_TYPES: usize = 1000;

pub(crate) struct Report {
    consumer: String,
    queue: String,
    processed: Counter,
    errors: Counter,
    retries: Counter,
    dead_letters: Counter,
    duplicates: Counter,
    failed_claims: Counter,
    gaps: Counter,
    caught_up: Counter,
    rewinds: Counter,
    lag: Gauge,
    oldest_age: Gauge,
    processing: Histogram,
    enqueue_to_effect: Histogram,
    /// The event types ignored so far. Each is logged once, so that a misspelt type can be noticed.
    ignored_types: Mutex<HashSet<String>>,
}

/// Logs a line about the consumer, with its name and queue as fields.
macro_rules! consumer_event {
    ($level:ident, $report:expr, $($more:tt)*) => {
        tracing::$level!(consumer = $report.consumer, queue = $report.queue, $($more)*)
    };
}

/// Logs a line about one message, with the fields by which it can be found.
macro_rules! message_event {
    ($level:ident, $report:expr, $received:expr, $outcome:literal, $($more:tt)*) => {
        tracing::$level!(
            target: "jetbox_consumer::message",
            outcome = $outcome,
            consumer = $report.consumer,
            queue = $report.queue,
            message_id = $received.id,
            event_type = $received.event_type(),
            aggregate_type = $received.aggregate_type(),
            aggregate_id = $received.aggregate_id(),
            tenant = $received.tenant.name.as_deref(),
            correlation_id = $received.correlation_id(),
            traceparent = $received.traceparent(),
            $($more)*
        )
    };
}

impl Report {
    pub fn new(consumer: &str, queue: &str) -> Self {
        let labels = [("queue", queue.to_owned()), ("consumer", consumer.to_owned())];
        Self {
            consumer: consumer.to_owned(),
            queue: queue.to_owned(),
            processed: counter!("jetbox_consumer_processed_total", &labels),
            errors: counter!("jetbox_consumer_errors_total", &labels),
            retries: counter!("jetbox_consumer_retries_total", &labels),
            dead_letters: counter!("jetbox_consumer_dead_letters_total", &labels),
            duplicates: counter!("jetbox_consumer_duplicates_total", &labels),
            failed_claims: counter!("jetbox_consumer_claimed_but_failed_total", &labels),
            gaps: counter!("jetbox_consumer_expired_unread_total", &labels),
            caught_up: counter!("jetbox_consumer_caught_up_total", &labels),
            rewinds: counter!("jetbox_consumer_rewinds_total", &labels),
            lag: gauge!("jetbox_consumer_lag_messages", &labels),
            oldest_age: gauge!("jetbox_consumer_oldest_message_age_seconds", &labels),
            processing: histogram!("jetbox_consumer_processing_seconds", &labels),
            enqueue_to_effect: histogram!("jetbox_consumer_enqueue_to_effect_seconds", &labels),
            ignored_types: Mutex::default(),
        }
    }

    pub fn processed(&self, received: &Received, took: Duration) {
        let attempt = received.attempt();
        self.processed.increment(1);
        self.processing.record(took);
        self.enqueue_to_effect.record((Utc::now() - received.enqueued_at).to_std().unwrap_or_default());
        message_event!(info, self, received, "processed", attempt, took_ms = took.as_millis(), "message processed");
    }

    pub fn retrying(&self, received: &Received, attempt: u32, error: &str, delay: Duration) {
        self.errors.increment(1);
        self.retries.increment(1);
        let retry_in_ms = delay.as_millis();
        message_event!(warn, self, received, "retrying", attempt, error, retry_in_ms, "message failed");
    }

    pub fn dead(&self, received: &Received, attempt: u32, error: &str) {
        self.errors.increment(1);
        self.dead_letters.increment(1);
        message_event!(error, self, received, "dead", attempt, error, "message failed for good");
    }

    pub fn unknown(&self, received: &Received, error: &str) {
        message_event!(warn, self, received, "unknown", error, "message has no handler");
    }

    pub fn held(&self, received: &Received) {
        message_event!(info, self, received, "held", "message waits for an earlier one");
    }

    pub fn ignored(&self, received: &Received) {
        message_event!(debug, self, received, "ignored", "message ignored");
        let event_type = received.event_type().unwrap_or_default();
        let mut seen = self.ignored_types.lock().unwrap();
        if seen.len() < MOST_IGNORED_TYPES && !seen.contains(event_type) && seen.insert(event_type.to_owned()) {
            consumer_event!(info, self, event_type, "ignoring events of this type");
        }
    }

    pub fn duplicate(&self, received: &Received) {
        self.duplicates.increment(1);
        message_event!(debug, self, received, "duplicate", "duplicate absorbed");
    }

    pub fn outage(&self, received: &Received, error: &str) {
        let (event_type, tenant) = (received.event_type(), received.tenant.name.as_deref());
        let what = "many aggregates fail in a row; slowing down, and counting no attempts";
        consumer_event!(warn, self, event_type, tenant, error, "{what}");
    }

    /// For a target that has claimed a message, and then given no answer.
    pub fn claimed_despite(&self, received: &Received, error: &str) {
        message_event!(warn, self, received, "claimed", error, "the request failed, but its claim has committed");
    }

    /// For a target that has claimed a message, and then answered with an error.
    pub fn claimed_but_failed(&self, received: &Received, error: &str) {
        self.failed_claims.increment(1);
        message_event!(error, self, received, "claimed", error, "its claim has committed, and its work may be lost");
    }

    /// For messages that have come from the relay, and not from the stream.
    pub fn caught_up(&self, partition: u16, messages: usize) {
        self.caught_up.increment(messages as u64);
        consumer_event!(debug, self, partition, messages, "fetched from the outbox");
    }

    pub fn gap(&self, partition: u16) {
        self.gaps.increment(1);
        let what = "messages are gone from both the stream and the outbox";
        consumer_event!(error, self, partition, "{what}; the partition waits for `jetbox consumer accept`");
    }

    pub fn foreign_gap(&self) {
        self.gaps.increment(1);
        let what = "messages that it has not read may have left the stream";
        consumer_event!(error, self, "{what}; it waits for `jetbox consumer accept`");
    }

    pub fn history_is_missing(&self, oldest: DateTime<Utc>) {
        let (reaches_back_to, what) =
            (oldest.to_rfc3339(), "the oldest messages are gone from the stream and the outbox");
        consumer_event!(warn, self, reaches_back_to, "{what}, so this consumer gets only part of the history");
    }

    pub fn rewound(&self, partition: u16) {
        self.rewinds.increment(1);
        consumer_event!(warn, self, partition, "the stream's history has changed; reading it again");
    }

    pub fn reading_again(&self, partition: u16, why: &dyn Display) {
        consumer_event!(warn, self, partition, error = why.to_string(), "reading again from the checkpoint");
    }

    /// Sets the gauges, which cover only this instance's partitions.
    pub fn backlog(&self, lag: u64, oldest_age: Duration) {
        self.lag.set(lag as f64);
        self.oldest_age.set(oldest_age);
    }

    pub fn trouble(&self, what: &'static str, error: &dyn Display) {
        consumer_event!(warn, self, error = error.to_string(), "{what}");
    }

    pub fn note(&self, what: &'static str) {
        consumer_event!(info, self, "{what}");
    }
}
