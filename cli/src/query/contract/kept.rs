//! Validates the payloads in the outbox against what consumers read.

use std::collections::{BTreeMap, HashMap};

use jetbox_core::Contract;
use jsonschema::Validator;
use jsonschema::paths::LocationSegment;
use serde_json::{Value, json};

use super::{Mismatch, NO_SCHEMA, Readers, Reading, Report, TAKEN, UNHANDLED, reading};
use crate::query::content::{self, Content};
use crate::query::{Deployment, Verdict, queues, scan};

const MOST_FINDINGS: usize = 200;

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    message_id: String,
    event_type: String,
    event_version: i32,
    payload: Option<String>,
}

/// One consumer's contract, with each schema compiled once.
struct Judge<'a> {
    reader: &'a Contract,
    validators: HashMap<(String, i32), Result<Validator, String>>,
}

/// Delayed messages are among them, and matter most: they will meet the consumer of the day when they are due.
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
        let end = sqlx::query("select coalesce(outbox.position_from_end($1, 0), 0)");
        let ((last,), mut after): ((i64,), _) = (outbox.sql.one(end.bind(queue.id)).await?, i64::MIN);
        while !judges.is_empty() {
            let positions = scan::page(outbox, queue, (after, last), &[]).await?;
            let contents = content::at(outbox, queue, &positions).await?;
            let Some(final_row) = contents.last() else { break };
            after = final_row.position;
            let row = |one: Content| {
                let row: Row = serde_json::from_value(one.fields()?.into()).ok()?;
                Some(Row { payload: one.payload, ..row })
            };
            let page =
                Vec::from_iter(contents.into_iter().filter(|one| !one.is_erased && !one.is_cancelled).filter_map(row));
            for row in &page {
                let mut found: Vec<_> = judges.iter_mut().filter_map(|judge| judge.examine(row)).collect();
                // Two releases of one consumer find the same.
                found.dedup();
                for mismatch in found {
                    if findings.len() < MOST_FINDINGS || findings.contains_key(&mismatch) {
                        findings.entry(mismatch).or_insert((0, row.message_id.clone())).0 += 1;
                    } else if mismatch.verdict == Verdict::Problem
                        && findings.keys().all(|known| known.verdict != mismatch.verdict)
                    {
                        findings.insert(mismatch, (1, row.message_id.clone()));
                    }
                }
            }
            compared += (page.len() * judges.len()) as u64;
            progress(page.len() as u64);
        }
    }

    let mut not_checked = readers.not_checked(&queues.iter().map(|queue| queue.name.as_str()).collect::<Vec<_>>());
    if findings.len() >= MOST_FINDINGS {
        not_checked.push(format!("only the first {MOST_FINDINGS} kinds of mismatch are listed"));
    }
    let counted = |(mismatch, (count, first))| Mismatch { messages: Some(count), message_id: Some(first), ..mismatch };
    Ok(Report::new(compared, findings.into_iter().map(counted).collect(), not_checked))
}

/// JSON Schema alone knows no integer's size, and takes 1.0 for one, which serde does not.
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
    fn examine(&mut self, row: &Row) -> Option<Mismatch> {
        let (reader, key) = (self.reader, (row.event_type.as_str(), row.event_version));
        let whole = |breaks, text| Some(Mismatch::new(reader, key, "", breaks, text));
        let schema = match reading(reader, key.0, key.1) {
            Reading::Ignored => return None,
            Reading::Unhandled => return whole(true, format!("the consumer {UNHANDLED}")),
            Reading::Taken => return whole(false, format!("the consumer {TAKEN}")),
            Reading::Read(None) => return whole(false, format!("the consumer {NO_SCHEMA}")),
            Reading::Read(Some(schema)) => schema,
        };
        let validator = match self.validators.entry((key.0.to_owned(), key.1)).or_insert_with(|| compile(schema)) {
            Ok(validator) => validator,
            Err(error) => return whole(false, format!("the consumer's schema cannot be used: {error}")),
        };
        let payload = match row.payload.as_deref().map(serde_json::from_str) {
            Some(Ok(Value::Null)) | None if validator.is_valid(&Value::Null) => return None,
            // A consumer reads a missing payload as an empty object too.
            Some(Ok(Value::Null)) | None => json!({}),
            Some(Ok(payload)) => payload,
            Some(Err(_)) => {
                return whole(false, "the payload is nested too deeply, or has a number out of range".into());
            }
        };
        let error = validator.validate(&payload).err()?;
        let mut field = String::new();
        for segment in error.instance_path() {
            match segment {
                LocationSegment::Index(_) => field += "[]",
                LocationSegment::Property(name) => field += &format!(".{name}"),
            }
        }
        // Without the value, which would make each message a finding of its own, and may be private.
        Some(Mismatch::new(reader, key, field.strip_prefix('.').unwrap_or(&field), true, error.masked().to_string()))
    }
}
