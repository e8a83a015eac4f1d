//! What is wrong with a deployment now, and what will go wrong later.

use std::time::Duration;

use jetbox_runtime::log::{self, Question};
use jetbox_runtime::nats::JetStream;
use jetbox_runtime::postgres::{Need, has_pooler};
use jetbox_runtime::trouble::Cause;
use serde::Serialize;

use super::finding::{Code, Finding, Stage, if_retired};
use super::foreign::{Read, Scope};
use super::observed::QueueStatus;
use super::queues::Queue;
use super::stream::StreamView;
use super::{Database, Deployment, Verdict, capacity, cause_of, consumers, describe, diagnosis, status, stream};
use crate::output::span;

/// Under this many messages, one aggregate's share says nothing.
const SMALLEST_SAMPLE: i64 = 1000;
const NAME_AN_OWNER: &str = "call Consumer::owner, or give jetbox-push --owner";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub verdict: Verdict,
    pub findings: Vec<Entry>,
}

/// A finding whose verdict is `fine` is advice: nothing is broken yet.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub queue: Option<String>,
    #[serde(flatten)]
    pub finding: Finding,
}

/// The finding for a database that cannot be used. If its schema does not fit, the error ends with the remedy.
fn unusable(stage: Stage, cause: Option<Cause>, why: &str) -> Finding {
    match why.rsplit_once("; ").filter(|_| cause.is_none() && why.contains("jetbox migrate")) {
        Some((text, remedy)) => stage.problem(Code::Schema, text, remedy),
        None => diagnosis::of_unread_database(stage, cause.unwrap_or(Cause::DatabaseError), why),
    }
}

pub async fn examine(deployment: &Deployment, old_transaction: Duration) -> anyhow::Result<Diagnosis> {
    let inboxes = deployment.inbox_causes.iter().zip(&deployment.unusable);
    let mut general: Vec<_> = inboxes.map(|(cause, why)| unusable(Stage::Consumer, *cause, why)).collect();
    let mut findings = Vec::new();
    // A check that fails becomes a finding, so that it does not hide what the other checks have found.
    let failed = |error: anyhow::Error| unusable(Stage::Producer, cause_of(&error), &describe(&error));
    let Scope { streams, has_queues, left_out } = Read::of(deployment).await.scope(deployment, None, false)?;
    general.extend(
        left_out
            .iter()
            .map(|why| Stage::Producer.not_checked(Code::DatabaseNotChecked, why, "give every producer's database")),
    );
    for stream in &streams {
        let status = status::of_one(deployment, stream).await?;
        let unowned = status.consumers.iter().filter(|one| one.inbox.as_ref().is_some_and(|it| it.owner.is_none()));
        let advice = unowned.map(|one| {
            Stage::Consumer.advice(Code::NoOwner, format!("consumer {} has no owner", one.name), NAME_AN_OWNER)
        });
        let found = status.all_findings().cloned().chain(advice);
        findings.extend(found.map(|finding| Entry { queue: Some(stream.name.clone()), finding }));
    }
    for deployment in &if has_queues { deployment.each() } else { Vec::new() } {
        if let Err(error) = deployment.outbox() {
            general.push(unusable(Stage::Producer, deployment.outbox_cause(), &describe(&error)));
            continue;
        }
        let status = status::report(deployment, None).await?;
        general.extend(
            of_database(deployment.outbox()?, old_transaction).await.unwrap_or_else(|error| vec![failed(error)]),
        );
        for queue in status.queues.iter().filter(|status| !status.queue.is_foreign) {
            let advice = of_queue(deployment, queue).await.map_err(|error| general.push(failed(error)));
            let found = queue.all_findings().cloned().chain(advice.unwrap_or_default());
            findings.extend(found.map(|finding| Entry { queue: Some(queue.queue.name.clone()), finding }));
        }
        if let Some(domain) = deployment.jetstream.as_ref().ok().and_then(JetStream::unnamed_domain) {
            let text = format!("the streams are kept in domain {domain}, only because this NATS server is in it");
            let remedy = "on a leaf node that is the edge; give every program --nats-domain with the one that you mean";
            general.push(Stage::Stream.advice(Code::UnnamedDomain, text, remedy));
        }
        if status.queues.is_empty() && status.error.is_none() {
            general.push(Stage::Producer.advice(Code::NoQueue, "there is no queue", "jetbox queue create NAME"));
        }
        general.extend(status.findings);
    }
    findings.extend(general.into_iter().map(|finding| Entry { queue: None, finding }));
    findings.sort_by_key(|entry| std::cmp::Reverse(entry.finding.verdict));
    Ok(Diagnosis { verdict: Verdict::of(findings.iter().map(|entry| entry.finding.verdict)), findings })
}

async fn of_database(outbox: &Database, old_transaction: Duration) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if has_pooler(&outbox.pool, Need::Read).await? {
        findings.push(Stage::Relay.problem(
            Code::Pooler,
            "this URL leads through a pooler in transaction mode, where a relay refuses to run",
            "give the relay a direct connection, or a pool in session mode",
        ));
    }
    let sql = "select * from (
             select format('session %s of %s', pid, usename), extract(epoch from now() - xact_start)::float8 as age,
                 format('select pg_terminate_backend(%s)', pid)
             from pg_stat_activity
             where backend_type = 'client backend' and (backend_xid is not null or backend_xmin is not null)
             union all
             select format('prepared transaction %L', gid), extract(epoch from now() - prepared)::float8,
                 format('rollback prepared %L', gid)
             from pg_prepared_xacts
         ) open where age > $1 order by age desc limit 5";
    let old: Vec<(String, f64, String)> = outbox.sql.all(sql!(sql, old_transaction.as_secs_f64())).await?;
    findings.extend(old.into_iter().map(|(who, age, end)| {
        let text = format!("{who} has been in a transaction for {}, which holds back vacuum and pruning", span(age));
        Stage::Producer.problem(Code::OldTransaction, text, format!("let it finish, or end it: {end}"))
    }));
    Ok(findings)
}

async fn of_queue(deployment: &Deployment, status: &QueueStatus) -> anyhow::Result<Vec<Finding>> {
    let queue = &status.queue;
    let mut findings = Vec::new();
    let mut advise = |stage: Stage, code, text: &str, remedy: &str| findings.push(stage.advice(code, text, remedy));
    let set = |flag: &str| format!("jetbox queue set {} {flag}", queue.name);
    let (outbox, stream) = (queue.outbox_retention_seconds, queue.stream_retention_seconds);
    let (in_outbox, on_stream, partitions) = (span(outbox), span(stream), queue.partitions);
    if queue.owner.is_none() {
        advise(Stage::Producer, Code::NoOwner, "the queue has no owner", &set("--owner TEAM"));
    }
    if queue.replicas == 1 {
        let text = "the stream has one replica, so delivery stops while that server is down";
        advise(Stage::Stream, Code::OneReplica, text, &format!("on a cluster: {}", set("--replicas 3")));
    }
    if stream < outbox {
        let effect = "a consumer that is down needs a relay to catch up";
        let text = format!("the stream keeps {on_stream}, less than the outbox's {in_outbox}, so {effect}");
        advise(Stage::Stream, Code::Retention, &text, &set(&format!("--stream-retention {}s", outbox as u64)));
    }
    if outbox < 3600.0 {
        let effect = "all that a repair, a replay or a restored inbox can get back";
        let text = format!("the outbox keeps only {in_outbox}, which is {effect}");
        advise(Stage::Producer, Code::Retention, &text, &set("--outbox-retention 3d"));
    }
    if let Some(traffic) = capacity::traffic(deployment.outbox()?, queue).await?
        && traffic.sampled >= SMALLEST_SAMPLE
        && traffic.hot_share > 0.2
    {
        let (aggregate, share) = (traffic.hottest_aggregate, traffic.hot_share * 100.0);
        let text = format!("aggregate {aggregate} has {share:.0}% of the latest messages, and they run one at a time");
        advise(Stage::Producer, Code::HotAggregate, &text, "use a finer aggregate id, or a batch handler");
    }
    if let Ok(stream) = stream::handle(deployment, queue)
        && let Ok(Some(info)) = stream.info().await
        && let Some((limit, setting)) = stream.jetstream.durable_limit(&info.config).await
        && let (used, each) = (status.consumers.len() as u64 * queue.partitions as u64, queue.partitions as u64)
        && used + each > limit
    {
        let text = format!("the stream may have {limit} durables; its consumers need {used}, and another needs {each}");
        advise(Stage::Stream, Code::DurableLimit, &text, &format!("raise {setting}"));
    }

    // An error can be ignored here, because the status has already reported the database that does not answer.
    let consumers = consumers::of(deployment, queue).await.unwrap_or_default();
    for inbox in consumers.iter().flat_map(|consumer| &consumer.inbox) {
        let (name, instances) = (&inbox.name, inbox.instances);
        if inbox.owner.is_none() {
            advise(Stage::Consumer, Code::NoOwner, &format!("consumer {name} has no owner"), NAME_AN_OWNER);
        }
        if instances > partitions.into() {
            let text =
                format!("consumer {name} has {instances} instances for {partitions} partitions, so some are idle");
            advise(Stage::Consumer, Code::IdleInstances, &text, "run fewer instances, each with more concurrency");
        }
        if inbox.retention < outbox + stream {
            let (asked, needed) = (span(inbox.retention), span(outbox + stream));
            let text = format!("consumer {name} asks to keep outcomes for {asked}, but must keep them for {needed}");
            let remedy = "allow disk for the longer time, or shorten the queue's retentions";
            advise(Stage::Consumer, Code::Retention, &text, remedy);
        }
    }
    findings.extend(of_reporting(deployment, queue).await);
    if status.consumers.is_empty() && deployment.unusable.is_empty() {
        let remedy = "start one before its messages expire, or give its database with --inbox-url";
        findings.push(Stage::Consumer.problem(Code::NoConsumer, "no consumer reads this queue", remedy));
    }
    Ok(findings)
}

/// Finds what stops consumers from reporting their progress to the relay, or this command from sending requests to it.
async fn of_reporting(deployment: &Deployment, queue: &Queue) -> Vec<Finding> {
    let (mut findings, mut progress) = (Vec::new(), None);
    if let Ok(view) = StreamView::of(deployment, queue).await {
        progress = view.progress().await.ok();
        let asked = log::ask::<()>(&view.stream, queue.source_id, Question::Ping, Duration::from_secs(1)).await;
        if let Some(error) = asked.err().filter(|error| Cause::of_broker(error) == Cause::BrokerPermissions) {
            let remedy = "let the NATS users of relays, consumers and this command publish on that subject";
            findings.push(Stage::Stream.problem(Code::BrokerPermissions, error.to_string(), remedy));
        }
    }
    let too_old = queue.too_old_to_report(progress.iter().flat_map(|progress| progress.too_old_to_report()));
    findings.extend(too_old.into_iter().map(|name| {
        let text = format!("consumer {name} is too old to report its place, so it cannot notice a missing message");
        let remedy = format!("migrate its inbox and upgrade it, or {}", if_retired(&queue.name, &name));
        Stage::Consumer.problem(Code::ConsumerTooOld, text, remedy)
    }));
    findings
}
