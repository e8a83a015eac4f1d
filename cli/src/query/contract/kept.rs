//! Validates the payloads in the outbox against what consumers read.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jetbox_core::Contract;
use jsonschema::Validator;
use jsonschema::paths::LocationSegment;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::fit::{Misfit, breaks, unknown};
use super::{Mismatch, Readers, Report, schema_for};
use crate::query::content::{self, Content};
use crate::query::{Deployment, queues, scan};

const MOST_FINDINGS: usize = 200;

/// One consumer's contract, with each schema compiled once.
struct Judge<'a> {
    reader: &'a Contract,
    validators: HashMap<(String, i32), Result<Validator, String>>,
}

/// Validates every kept message. That includes delayed ones, which matter most, because they will be read by whichever
/// release of the consumer runs when they are due.
pub async fn validate(
    deployment: &Deployment,
    only: Option<&str>,
    readers: &Readers,
    progress: impl Fn(u64),
) -> anyhow::Result<Report> {
    let (deployments, queues): (Vec<_>, Vec<_>) = queues::find_all(deployment, only).await?.into_iter().unzip();
    let (mut compared, mut findings) = (0, BTreeMap::new());
    for (deployment, queue) in deployments.iter().zip(&queues) {
        let outbox = deployment.outbox()?;
        let mut judges: Vec<_> =
            readers.of(&queue.name).map(|reader| Judge { reader, validators: HashMap::new() }).collect();
        // Fixed at the start, so that the walk ends even while producers go on.
        let last = outbox.value(sql!("select coalesce(outbox.position_from_end($1, 0), 0)", queue.id)).await?;
        // Delayed messages have negative positions.
        let mut after = i64::MIN;
        while !judges.is_empty() {
            let positions = scan::page(outbox, queue, (after, last), &[]).await?;
            let contents = content::at(outbox, queue, &positions).await?;
            let Some(final_row) = contents.last() else { break };
            after = final_row.position;
            for content in contents.iter().filter(|one| !one.is_erased && !one.is_cancelled) {
                let Some(fields) = content.fields().map(Value::Object) else { continue };
                let text = |name: &str| fields[name].as_str().unwrap_or_default();
                let key = (text("eventType"), fields["eventVersion"].as_i64().unwrap_or_default() as i32);
                // A set, because two releases of one consumer find the same mismatch.
                let mut found = BTreeSet::new();
                for judge in &mut judges {
                    let misfits = judge.validate(key, content).err().into_iter().flatten();
                    found.extend(misfits.map(|misfit| Mismatch::new(judge.reader, key, misfit)));
                }
                for mismatch in found {
                    // Past the limit there is still room for the first problem, because it decides the verdict.
                    let is_worst = findings.keys().all(|known: &Mismatch| known.verdict < mismatch.verdict);
                    if findings.len() < MOST_FINDINGS || findings.contains_key(&mismatch) || is_worst {
                        findings.entry(mismatch).or_insert((0, text("messageId").to_owned())).0 += 1;
                    }
                }
                compared += judges.len() as u64;
                progress(1);
            }
        }
    }

    let mut not_checked = readers.not_checked(&queues.iter().map(|queue| queue.name.as_str()).collect::<Vec<_>>());
    if findings.len() >= MOST_FINDINGS {
        not_checked.push(format!("only the first {MOST_FINDINGS} kinds of mismatch are listed"));
    }
    let counted = |(mismatch, (count, first))| Mismatch { messages: Some(count), message_id: Some(first), ..mismatch };
    Ok(Report::new(compared, findings.into_iter().map(counted).collect(), not_checked))
}

/// Compiles a schema with formats for Rust's integers. JSON Schema alone does not check an integer's size, and accepts
/// 1.0 as an integer, which serde does not.
fn compile(schema: &Value) -> Result<Validator, String> {
    let mut options = jsonschema::options().should_validate_formats(true);
    for (size, bits) in [("8", 8), ("16", 16), ("32", 32), ("64", 64), ("", 64)] {
        let half = 1i128 << (bits - 1);
        for (name, range) in [(format!("int{size}"), -half..half), (format!("uint{size}"), 0..2 * half)] {
            options =
                options.with_number_format(name, move |number| number.as_i128().is_some_and(|n| range.contains(&n)));
        }
    }
    options.build(schema).map_err(|error| error.to_string())
}

impl Judge<'_> {
    fn validate(&mut self, key: (&str, i32), content: &Content) -> Result<(), Vec<Misfit>> {
        let (schema, payload) = (schema_for(self.reader, key, content.content_type.as_deref())?, content.json());
        if let Some(kind) = &content.content_type
            && payload.as_deref().is_none_or(|text| serde_json::from_str::<IgnoredAny>(text).is_err())
        {
            return Err(breaks("", format!("it is written as {kind}, but is not JSON")));
        }
        let validator = self.validators.entry((key.0.to_owned(), key.1)).or_insert_with(|| compile(schema)).as_ref();
        let validator =
            validator.map_err(|error| unknown("", format!("the consumer's schema cannot be used: {error}")))?;
        let payload = match serde_json::from_str(payload.as_deref().unwrap_or("null")) {
            // A consumer can also read a missing payload as an empty object.
            Ok(Value::Null) if !validator.is_valid(&Value::Null) => json!({}),
            Ok(payload) => payload,
            Err(_) => return Err(unknown("", "the payload is nested too deeply, or has a number out of range")),
        };
        let Err(error) = validator.validate(&payload) else { return Ok(()) };
        let mut field = String::new();
        for segment in error.instance_path() {
            match segment {
                LocationSegment::Index(_) => field += "[]",
                LocationSegment::Property(name) => field += &format!(".{name}"),
            }
        }
        // Leave the value out of the text: it may be private, and it would make each message a finding of its own.
        Err(breaks(field.strip_prefix('.').unwrap_or(&field), error.masked().to_string()))
    }
}
