//! Renders the latest sample as Prometheus metrics. Unlike the relay's and the consumers' own, these are still served
//! while those programs are down.

use metrics::gauge;
use metrics_exporter_prometheus::PrometheusBuilder;

use super::sampler::{QueueTrend, Reconciled, Sample};
use crate::query::Verdict;
use crate::query::finding::{Finding, word};
use crate::query::observed::{ConsumerStatus, QueueStatus};

/// Uses a new recorder for each scrape, so that a value which could not be measured is absent instead of stale.
pub(super) fn render(sample: Option<&Sample>, reconciled: Option<&Reconciled>) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        jetbox_runtime::metrics_help::describe_metrics();
        if let Some(sample) = sample {
            gauge!("jetbox_dashboard_sample_age_seconds").set(sample.taken.elapsed());
        }
        let fresh = sample.filter(|sample| sample.staleness().is_none());
        let status = fresh.and_then(|sample| Some((sample, sample.status.as_ref().ok()?)));
        gauge!("jetbox_dashboard_up").set(u8::from(status.is_some_and(|(_, status)| status.error.is_none())));
        if let Some((sample, status)) = status {
            of_findings("", "", &status.findings);
            status.queues.iter().for_each(|queue| of_queue(queue, &sample.trends[&queue.queue.title]));
        }
        if let Some(reconciled @ Reconciled { result, error }) = reconciled {
            of_findings("", "", &reconciled.findings());
            gauge!("jetbox_reconcile_up").set(u8::from(error.is_none() && result.is_some()));
            for (found, _) in result.iter().filter(|_| error.is_none()) {
                for (kind, count) in
                    [("missing", found.missing), ("extra", found.extra), ("different", found.different)]
                {
                    gauge!("jetbox_reconcile_mismatches", "kind" => kind).set(count as f64);
                }
            }
        }
    });
    recorder.handle().render()
}

/// Exports only problems. Effects and advice are left out, so that an alert fires once, for the cause.
fn of_findings(queue: &str, consumer: &str, findings: &[Finding]) {
    for Finding { stage, code, .. } in findings.iter().filter(|finding| finding.verdict == Verdict::Problem) {
        let labels =
            [("queue", queue.into()), ("consumer", consumer.into()), ("stage", word(stage)), ("code", word(code))];
        gauge!("jetbox_problem", &labels).set(1);
    }
}

fn of_outbox(QueueStatus { queue, backlog, .. }: &QueueStatus) {
    let labels = [("queue", queue.title.clone())];
    gauge!("jetbox_outbox_pending_messages", &labels).set(backlog.pending as f64);
    gauge!("jetbox_outbox_oldest_message_age_seconds", &labels).set(backlog.oldest_pending_seconds.unwrap_or(0.0));
    gauge!("jetbox_outbox_failed_messages", &labels).set(backlog.failed as f64);
    gauge!("jetbox_outbox_held_messages", &labels).set(backlog.held as f64);
    if let Some(seconds) = queue.seconds_since_repair {
        gauge!("jetbox_queue_since_repair_seconds", &labels).set(seconds);
    }
    gauge!("jetbox_queue_has_leader", &labels).set(u8::from(queue.leader.is_some()));
    gauge!("jetbox_queue_slow_down", &labels).set(u8::from(backlog.slow_down.is_some()));
}

fn of_queue(status: &QueueStatus, trend: &QueueTrend) {
    let (queue, labels) = (&status.queue, [("queue", status.queue.title.clone())]);
    if !queue.is_foreign {
        of_outbox(status);
    }
    of_findings(&queue.title, "", &status.findings);
    gauge!("jetbox_stream_up", &labels).set(u8::from(status.stream.is_some()));
    // A foreign stream is its owner's to watch, and may well be meant to be full.
    if let Some(stream) = status.stream.as_ref().filter(|_| !queue.is_foreign) {
        gauge!("jetbox_stream_fill_ratio", &labels).set(stream.fill.unwrap_or(0.0));
    }
    for consumer in &status.consumers {
        of_consumer(&queue.title, consumer, trend);
    }
}

fn of_consumer(queue: &str, consumer: &ConsumerStatus, trend: &QueueTrend) {
    let labels = [("queue", queue.to_owned()), ("consumer", consumer.title.clone())];
    gauge!("jetbox_consumer_kept_messages", &labels).set(consumer.kept_in_outbox as f64);
    gauge!("jetbox_consumer_checked", &labels).set(u8::from(consumer.inbox.is_some()));
    of_findings(queue, &consumer.title, &consumer.findings);
    if let Some(lag) = consumer.lag {
        gauge!("jetbox_consumer_lag_messages", &labels).set(lag as f64);
    }
    if let Some(age) = consumer.oldest_unreported_seconds {
        gauge!("jetbox_consumer_oldest_message_age_seconds", &labels).set(age);
    }
    let Some(inbox) = &consumer.inbox else { return };
    // With the broker out of reach, a zero would hide whatever waits on the stream.
    if let Some(age) = inbox.oldest_unprocessed_seconds.or(consumer.lag.map(|_| 0.0)) {
        gauge!("jetbox_consumer_oldest_message_age_seconds", &labels).set(age);
    }
    gauge!("jetbox_consumer_latency_objective_seconds", &labels).set(consumer.late_after());
    if let Some(seconds) = inbox.seconds_since_expiry {
        gauge!("jetbox_consumer_since_expiry_seconds", &labels).set(seconds);
    }
    gauge!("jetbox_consumer_claimed_but_failed_messages", &labels).set(inbox.claimed_but_failed as f64);
    gauge!("jetbox_consumer_paused", &labels).set(u8::from(inbox.paused));
    gauge!("jetbox_consumer_instances", &labels).set(inbox.instances as f64);
    gauge!("jetbox_consumer_instances_needed", &labels).set(trend.consumers[&consumer.title].instances_needed);
    for (status, count) in [("retrying", inbox.retrying), ("held", inbox.held), ("dead", inbox.dead)] {
        let labels = [labels[0].clone(), labels[1].clone(), ("status", status.to_owned())];
        gauge!("jetbox_consumer_parked_messages", &labels).set(count as f64);
    }
    let Some(tenants) = &inbox.tenants else { return };
    gauge!("jetbox_consumer_tenants_behind", &labels).set(tenants.behind as f64);
    gauge!("jetbox_consumer_tenants_failing", &labels).set(tenants.failing as f64);
    for tenant in &tenants.worst {
        for (status, count) in [("backlog", tenant.backlog), ("retrying", tenant.retrying), ("dead", tenant.dead)] {
            let labels =
                [labels[0].clone(), labels[1].clone(), ("tenant", tenant.title()), ("status", status.to_owned())];
            // Two long names can have one title.
            gauge!("jetbox_consumer_tenant_messages", &labels).increment(count as f64);
        }
    }
}
