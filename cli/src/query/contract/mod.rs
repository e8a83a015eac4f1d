//! Would these events break a consumer? Compares a producer's contract, or the kept messages, with consumers'.

mod fit;
#[cfg(feature = "validate")]
pub mod kept;

use std::path::PathBuf;

use anyhow::Context;
use jetbox_core::{Contract, EventContract, content_type};
use serde::Serialize;
use serde_json::Value;
use sqlx::types::Json;

use self::fit::{Misfit, breaks, unknown};
use super::{Deployment, Verdict, queues};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub verdict: Verdict,
    /// How many pairs were compared, of a consumer and an event type, or of a consumer and a kept message.
    pub compared: u64,
    pub findings: Vec<Mismatch>,
    pub not_checked: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mismatch {
    pub queue: String,
    pub consumer: String,
    pub event_type: String,
    pub event_version: i32,
    /// Null if it concerns the event as a whole.
    pub field: Option<String>,
    /// `problem` if it breaks, and `notChecked` if that cannot be told.
    pub verdict: Verdict,
    pub text: String,
    /// For kept messages: how many, and the first of them.
    pub messages: Option<u64>,
    pub message_id: Option<String>,
}

/// Consumers' contracts, and why there may be more consumers.
#[derive(Default)]
pub struct Readers {
    pub contracts: Vec<Contract>,
    /// The reasons why a consumer may be missing, each with the queue that it concerns, or `None` for all queues.
    unknown: Vec<(Option<String>, String)>,
}

const UNHANDLED: &str =
    "the consumer has no handler for it and does not ignore it, so it would wait and hold its aggregate";
const TAKEN: &str = "the consumer takes it as it comes, and Jetbox does not know which fields it needs";
const NO_SCHEMA: &str = "has no schema for it; give the event a SCHEMA";

/// Each file holds one contract, a list of them, or several one after another.
pub fn read_files(files: &[PathBuf]) -> anyhow::Result<Vec<Contract>> {
    let mut contracts = Vec::new();
    for file in files {
        let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        let is_not = || format!("{} is not a contract", file.display());
        let before = contracts.len();
        for value in serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter() {
            let values = match value.with_context(is_not)? {
                Value::Array(values) => values,
                value => vec![value],
            };
            for value in values {
                contracts.push(serde_json::from_value(value).with_context(is_not)?);
            }
        }
        anyhow::ensure!(contracts.len() > before, "{} holds no contract", file.display());
    }
    Ok(contracts)
}

impl Readers {
    pub fn from_files(files: &[PathBuf]) -> anyhow::Result<Self> {
        let contracts = read_files(files)?;
        if let Some(Contract { queue, .. }) = contracts.iter().find(|contract| contract.consumer.is_none()) {
            anyhow::bail!("--against takes consumers' contracts, but that of queue {queue} names no consumer");
        }
        Ok(Self { contracts, unknown: Vec::new() })
    }

    /// The contracts that deployed consumers have recorded. Each running instance counts, because two releases run side
    /// by side during a deploy. A stopped consumer counts with the contract of its last start.
    pub async fn deployed(deployment: &Deployment) -> anyhow::Result<Self> {
        let mut readers = Self::default();
        readers.unknown.extend(deployment.unusable.iter().map(|why| (None, why.clone())));
        for database in &deployment.inboxes {
            let recorded = database.column(sql!("select contract from inbox.contract_report")).await?;
            readers.contracts.extend(recorded.into_iter().map(|Json(contract)| contract));
        }
        if !deployment.has_producer() {
            return Ok(readers);
        }
        for (_, queue) in queues::find_all(deployment, None).await? {
            for name in &queue.seen_consumers {
                if readers.of(&queue.name).all(|contract| contract.consumer.as_ref() != Some(name)) {
                    let why = format!("consumer {name} reads queue {}; give its database with --inbox-url", queue.name);
                    readers.unknown.push((Some(queue.name.clone()), why));
                }
            }
        }
        Ok(readers)
    }

    fn of(&self, queue: &str) -> impl Iterator<Item = &Contract> {
        self.contracts.iter().filter(move |contract| contract.queue == queue)
    }

    pub fn missing(&self) -> Vec<&str> {
        self.unknown.iter().map(|(_, why)| why.as_str()).collect()
    }

    /// The reasons why a check of these queues may have missed a consumer.
    fn not_checked(&self, queues: &[&str]) -> Vec<String> {
        let concerns = |queue: &Option<String>| queue.as_deref().is_none_or(|queue| queues.contains(&queue));
        let mut reasons: Vec<_> =
            self.unknown.iter().filter(|(queue, _)| concerns(queue)).map(|(_, why)| why.clone()).collect();
        if reasons.is_empty() {
            for queue in queues.iter().filter(|queue| self.of(queue).next().is_none()) {
                reasons.push(format!("no consumer of queue {queue} is known; use --inbox-url or --against"));
            }
        }
        reasons.dedup();
        reasons
    }
}

/// The schema with which the consumer reads an event, chosen as the consumer routes a message. `written` is the content
/// type of a binary payload. If there is no schema to compare with, the error says what follows from that, and is empty
/// for an event that the consumer ignores.
fn schema_for<'a>(
    reader: &'a Contract,
    (event_type, version): (&str, i32),
    written: Option<&str>,
) -> Result<&'a Value, Vec<Misfit>> {
    let mut of_type = reader.events.iter().filter(|event| event.event_type == event_type).peekable();
    let is_other_type = of_type.peek().is_none();
    match of_type.find(|event| event.event_version == version) {
        Some(event) => match (written.unwrap_or(content_type::JSON), event.content_type.as_deref()) {
            (written, None) if content_type::is_json(written) => {
                event.schema.as_ref().ok_or_else(|| unknown("", format!("the consumer {NO_SCHEMA}")))
            }
            (written, Some(read)) if content_type::fits(written, read) => {
                Err(unknown("", format!("the consumer reads it as {read}, whose fields Jetbox cannot compare")))
            }
            (written, read) => {
                Err(breaks("", format!("it is written as {written}, and read as {}", read.unwrap_or("JSON"))))
            }
        },
        None if reader.ignores.iter().any(|ignored| ignored == event_type) => Err(Vec::new()),
        None if is_other_type && reader.takes_other_types => Err(unknown("", TAKEN)),
        None if reader.takes.iter().any(|taken| taken.eq_ignore_ascii_case(event_type)) => Err(unknown("", TAKEN)),
        None if is_other_type && reader.ignores_other_types => Err(Vec::new()),
        None => Err(breaks("", UNHANDLED)),
    }
}

impl Mismatch {
    fn new(reader: &Contract, (event_type, event_version): (&str, i32), misfit: Misfit) -> Self {
        Self {
            queue: reader.queue.clone(),
            consumer: reader.consumer.clone().unwrap_or_default(),
            event_type: event_type.to_owned(),
            event_version,
            field: Some(misfit.field).filter(|field| !field.is_empty()),
            verdict: if misfit.breaks { Verdict::Problem } else { Verdict::NotChecked },
            text: misfit.why,
            messages: None,
            message_id: None,
        }
    }
}

impl Report {
    fn new(compared: u64, mut findings: Vec<Mismatch>, not_checked: Vec<String>) -> Self {
        findings.sort();
        findings.dedup();
        let verdict = Verdict::of(findings.iter().map(|finding| finding.verdict)).or_not_checked(&not_checked);
        Self { verdict, compared, findings, not_checked }
    }
}

pub fn check(producers: &[Contract], readers: &Readers) -> anyhow::Result<Report> {
    let (mut compared, mut findings) = (0, Vec::new());
    for producer in producers {
        if let Some(name) = &producer.consumer {
            anyhow::bail!("the contract of consumer {name} belongs after --against; the producer's comes first");
        }
        anyhow::ensure!(!producer.events.is_empty(), "the contract of queue {} has no event", producer.queue);
        for reader in readers.of(&producer.queue) {
            compared += producer.events.len() as u64;
            findings.extend(producer.events.iter().flat_map(|event| compare(event, reader)));
        }
    }
    let queues: Vec<_> = producers.iter().map(|producer| producer.queue.as_str()).collect();
    Ok(Report::new(compared, findings, readers.not_checked(&queues)))
}

fn compare(event: &EventContract, reader: &Contract) -> Vec<Mismatch> {
    let key = (event.event_type.as_str(), event.event_version);
    let misfits = match (schema_for(reader, key, event.content_type.as_deref()), &event.schema) {
        (Err(misfits), _) => misfits,
        (Ok(_), None) => unknown("", format!("the producer {NO_SCHEMA}")),
        (Ok(read), Some(written)) => fit::misfits(written, read),
    };
    misfits.into_iter().map(|misfit| Mismatch::new(reader, key, misfit)).collect()
}
