//! The HELP text of each metric.

use metrics::{describe_counter, describe_gauge, describe_histogram};

const COUNTERS: &[(&str, &str)] = &[
    ("consumer_caught_up", "Messages that came from the outbox, because the stream lacked them"),
    ("consumer_claimed_but_failed", "Messages that an application claimed, and then answered with an error"),
    ("consumer_dead_letters", "Failures that made a message a dead letter"),
    ("consumer_duplicates", "Copies of messages that were absorbed"),
    ("consumer_errors", "Attempts that failed"),
    ("consumer_expired_unread", "Stops of a partition at a gap"),
    ("consumer_processed", "Messages that were processed"),
    ("consumer_retries", "Failures after which the message is tried again"),
    ("consumer_rewinds", "Partitions that were read again, because the stream's history had changed"),
    ("relay_background_errors", "Errors in the relay's tasks other than publishing"),
    ("relay_interruptions", "Errors that restarted publishing"),
    ("relay_lost_messages", "Messages that the broker lost, and that cannot be sent again"),
    ("relay_pruned", "Messages that were deleted from the outbox"),
    ("relay_publish_failures", "Publishes that failed, for now or for good"),
    ("relay_published", "Publishes that were recorded"),
    ("relay_repairs", "Losses of the broker's that the relay has repaired"),
];

const HISTOGRAMS: &[(&str, &str)] = &[
    ("consumer_enqueue_to_effect_seconds", "Time from a message's enqueue until it was processed"),
    ("consumer_processing_seconds", "Time that a successful handler took"),
];

const GAUGES: &[(&str, &str)] = &[
    ("consumer_checked", "1 if the consumer's database could be read"),
    (
        "consumer_claimed_but_failed_messages",
        "Messages that were claimed and then failed, and that nobody has dealt with",
    ),
    ("consumer_instances", "Instances that are running"),
    ("consumer_instances_needed", "Instances that the load needs"),
    ("consumer_kept_messages", "Messages that the outbox keeps for the consumer, past its retention"),
    ("consumer_lag_messages", "Published messages that have no outcome, and are not retrying, held or dead"),
    ("consumer_latency_objective_seconds", "Time from enqueue after which a message is late"),
    (
        "consumer_oldest_message_age_seconds",
        "Time since the enqueue of the oldest message that is unread, retrying or held",
    ),
    ("consumer_parked_messages", "Messages that are retrying, held or dead"),
    ("consumer_paused", "1 if the consumer is paused"),
    ("consumer_since_expiry_seconds", "Time for which the consumer has been stopped at a gap"),
    ("consumer_tenant_messages", "Parked messages of the tenants that are furthest behind or fail most"),
    ("consumer_tenants_behind", "Tenants that have a parked backlog"),
    ("consumer_tenants_failing", "Tenants that have retrying messages or dead letters"),
    ("consumer_trouble_seconds", "Time for which the instance's work has been failing"),
    ("dashboard_sample_age_seconds", "Time since the dashboard last asked the servers"),
    ("dashboard_up", "1 if the dashboard has a fresh sample"),
    ("outbox_failed_messages", "Messages that the broker has refused"),
    ("outbox_held_messages", "Messages that wait behind one that the broker has refused"),
    ("outbox_kept_messages", "Messages that the outbox keeps past its retention, for the slowest consumer"),
    ("outbox_oldest_message_age_seconds", "Time since the enqueue of the oldest message that waits to be published"),
    ("outbox_pending_messages", "Messages that wait to be published"),
    ("problem", "1 for each cause that jetbox status names"),
    ("queue_has_leader", "1 if a relay leads the queue"),
    ("queue_since_repair_seconds", "Time since the stream was last repaired"),
    ("queue_slow_down", "1 if producers are asked to slow down"),
    ("reconcile_mismatches", "Keys whose business result differs"),
    ("reconcile_up", "1 if the latest comparison of business results ran through"),
    ("relay_leader", "1 if this relay leads the queue"),
    ("relay_trouble_seconds", "Time for which the relay's work has been failing"),
    ("stream_fill_ratio", "Share of the stream's size limit that is used"),
    ("stream_up", "1 if the stream could be read"),
];

/// Tells the present recorder what each of Jetbox's metrics means.
pub fn describe_metrics() {
    COUNTERS.iter().for_each(|(name, help)| describe_counter!(format!("jetbox_{name}_total"), *help));
    HISTOGRAMS.iter().for_each(|(name, help)| describe_histogram!(format!("jetbox_{name}"), *help));
    GAUGES.iter().for_each(|(name, help)| describe_gauge!(format!("jetbox_{name}"), *help));
}
