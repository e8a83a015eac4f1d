use std::time::Duration;

use anyhow::Context;
use indicatif::DecimalBytes;

use super::{Terminal, Urls};
use crate::output::{counted, rounded, span};
use crate::query::capacity::{self, Inputs, Plan};
use crate::query::disk::{self, Retentions};
use crate::query::{Verdict, queues};
use crate::typed;

#[derive(clap::Args)]
pub struct Flags {
    /// The producer's transactions per second, at the peak
    #[arg(long, value_name = "RATE", value_parser = typed::positive, required_unless_present = "queue")]
    peak_tps: Option<f64>,
    /// Messages per transaction
    #[arg(long, value_name = "COUNT", value_parser = typed::positive, default_value = "1", requires = "peak_tps")]
    fanout: f64,
    /// Messages per second that one consumer instance handles
    #[arg(long, value_name = "RATE", value_parser = typed::positive, required_unless_present = "queue")]
    consumer_rate: Option<f64>,
    /// Estimate the rate with group commit, in groups of up to this many messages
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1000))]
    group_commit: Option<u32>,
    /// With --group-commit, how long one commit takes in the consumer's database
    #[arg(long, value_name = "TIME", value_parser = typed::span, default_value = "1ms", requires = "group_commit")]
    commit_time: Duration,
    /// Spare capacity, as 0.3 or 30%
    #[arg(long, value_name = "SHARE", value_parser = typed::share, default_value = "0.3")]
    headroom: f64,
    /// The queue's partitions [default: 16]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=256))]
    partitions: Option<u32>,
    /// Handlers that one instance runs at once
    #[arg(long, value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=1000))]
    concurrency: u32,
    /// Database connections that all instances together may use
    #[arg(long, value_name = "COUNT")]
    max_connections: Option<u32>,
    /// Calls per second that an outside API allows in all
    #[arg(long, value_name = "RATE", value_parser = typed::positive)]
    rate_limit: Option<f64>,
    /// The hottest aggregate's share of all messages, as 0.05 or 5%
    #[arg(long, value_name = "SHARE", value_parser = typed::share)]
    hot_share: Option<f64>,
    /// For the disk: messages per second, on average over days [default: the peak]
    #[arg(long, value_name = "RATE", value_parser = typed::positive)]
    average_rate: Option<f64>,
    /// For the disk: the mean size of a payload with its headers [default: 150]
    #[arg(long, value_name = "BYTES", value_parser = typed::positive)]
    payload_bytes: Option<f64>,
    /// Take what is not given from this queue's latest 100,000 messages; exit with 1 if a limit is too low
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    /// With --queue, whose busiest second to take as the rate
    #[arg(long, value_name = "NAME", value_parser = typed::name, requires = "queue")]
    consumer: Option<String>,
}

pub async fn run(urls: &Urls, out: &Terminal, mut flags: Flags) -> anyhow::Result<Verdict> {
    let mut load = flags.peak_tps.map(|transactions| transactions * flags.fanout);
    let (is_observed, mut messages_per_commit) = (flags.consumer_rate.is_none(), 1.0);
    let mut retentions = Retentions::of(None, None);
    if let Some(name) = &flags.queue {
        let (deployment, queue) = queues::named(&urls.open_databases().await?, name).await?;
        let traffic = capacity::traffic(deployment.outbox()?, &queue).await?;
        load = load.or(traffic.as_ref().map(|traffic| traffic.peak_per_second as f64));
        flags.payload_bytes = flags.payload_bytes.or(traffic.as_ref().map(|traffic| traffic.payload_bytes));
        let of_inbox = capacity::inbox_retention(&deployment, &queue, flags.consumer.as_deref()).await?;
        retentions = Retentions::of(Some(&queue), of_inbox);
        flags.hot_share = flags.hot_share.or(traffic.map(|traffic| traffic.hot_share));
        flags.partitions = flags.partitions.or(Some(queue.partitions.unsigned_abs()));
        if is_observed {
            let (rate, sharing) = capacity::observed_rate(&deployment, &queue, flags.consumer.as_deref()).await?;
            (flags.consumer_rate, messages_per_commit) = (Some(rate), sharing);
        }
    }
    let load = load.context("the queue has no messages to take a rate from; give --peak-tps")?;
    let disk = disk::needed(flags.average_rate.unwrap_or(load), flags.payload_bytes.unwrap_or(150.0), &retentions);
    let inputs = Inputs {
        messages_per_second: load,
        consumer_rate: flags.consumer_rate.context("give --consumer-rate")?,
        headroom: flags.headroom,
        partitions: flags.partitions.unwrap_or(16),
        concurrency: flags.concurrency,
        max_connections: flags.max_connections,
        rate_limit: flags.rate_limit,
        hot_share: flags.hot_share,
        messages_per_commit,
        group_commit: flags.group_commit,
        commit_seconds: flags.commit_time.as_secs_f64(),
    };
    let plan = capacity::plan(inputs, disk)?;
    out.report(&plan, |out, plan| write(out, plan, is_observed));
    Ok(Verdict::Problem.when(flags.queue.is_some() && !plan.limits[0].suffices))
}

fn write(out: &Terminal, plan: &Plan, is_observed: bool) {
    let rate = |number: f64| format!("{} messages/s", rounded(number));
    let Plan { inputs, planned_rate, consumers, consumers_with_headroom, limits, disk } = plan;
    out.line(format!(
        "{} need {} at {} each, and {consumers_with_headroom} with {:.0}% headroom.",
        rate(inputs.messages_per_second),
        counted(*consumers, "consumer"),
        rate(*planned_rate),
        inputs.headroom * 100.0
    ));
    let Inputs { consumer_rate, commit_seconds, messages_per_commit, .. } = inputs;
    let (measured, millis) = (rate(*consumer_rate), commit_seconds * 1e3);
    if let Some(group) = inputs.group_commit {
        let basis = format!("{measured} and commits of {millis} ms");
        out.line(format!("That is an estimate for groups of up to {group}, from {basis}. Shared rows lower it."));
    }
    if is_observed {
        let peak = format!("{measured}, and {messages_per_commit:.1} to a commit");
        out.line(format!("Its busiest second so far had {peak}. If it has never been behind, it can do more."));
    }
    if *consumers > 1 && inputs.group_commit.is_none() && inputs.messages_per_commit <= 1.0 {
        out.line("A quick handler may need fewer with group commit: add --group-commit 32.");
    }
    let lowest = &limits[0];
    let enough = if lowest.suffices { "which is enough" } else { "which is too low" };
    let verdict = format!("The real limit is the {}: {}, {enough}.", lowest.name, rate(lowest.messages_per_second));
    out.gap();
    out.judged(Verdict::Problem.when(!lowest.suffices), verdict);
    let rows = limits.iter().map(|one| vec![one.name.to_owned(), rate(one.messages_per_second), one.advice.clone()]);
    out.table(&[], rows);
    let unknown = [
        (inputs.max_connections.is_none(), "--max-connections"),
        (inputs.rate_limit.is_none(), "--rate-limit"),
        (inputs.hot_share.is_none(), "--hot-share"),
    ];
    let unknown: Vec<_> = unknown.into_iter().filter_map(|(is_unknown, flag)| is_unknown.then_some(flag)).collect();
    if !unknown.is_empty() {
        out.line(format!("Not considered, for want of {}.", unknown.join(", ")));
    }
    out.gap();
    let load = rate(disk.messages_per_second);
    out.line(format!("On disk, at {load} all day, with payloads of {:.0} bytes:", disk.payload_bytes));
    let places = [
        ("outbox", &disk.outbox),
        ("stream, for each replica", &disk.stream),
        ("inbox, for each consumer", &disk.inbox),
    ];
    let row = |(name, place): (&str, &disk::Place)| {
        vec![
            name.to_owned(),
            DecimalBytes(place.bytes).to_string(),
            format!("kept for {}", span(place.retention_seconds)),
        ]
    };
    out.table(&[], places.map(row));
    if disk.messages_per_second >= inputs.messages_per_second {
        out.line("If the load is lower for most of the day, give --average-rate.");
    }
}
