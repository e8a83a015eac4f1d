use super::{Context, write_finding, write_next, write_not_checked};
use crate::output::{Text, brief, json_line, moment};
use crate::query::Verdict;
use crate::query::trace::{self, Search, Step, Trace};
use crate::typed;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// A message id, an aggregate id or a correlation id
    #[arg(value_parser = typed::word, required_unless_present = "header")]
    id: Option<String>,
    /// Find the messages that have this header instead, by reading all that the outbox keeps
    #[arg(long, value_name = "NAME=VALUE", value_parser = Search::header, conflicts_with = "id")]
    header: Option<Search>,
}

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let bar = flags.header.as_ref().map(|_| context.progress("messages searched"));
    let search = flags.header.or(flags.id.map(Search::Id)).expect("one is required");
    let trace =
        trace::report(&context.open().await?, &search, |count| bar.iter().for_each(|bar| bar.inc(count))).await?;
    drop(bar);
    context.print(&trace, write);
    Ok(trace.verdict)
}

fn write(text: &mut Text, trace: &Trace) {
    text.judged(trace.verdict, &trace.summary);
    trace.findings.iter().for_each(|finding| write_finding(text, "", finding));
    write_not_checked(text, &trace.not_checked);
    trace.view_ends.iter().for_each(|end| text.line(format!("The view ends here: {end}.")));
    if trace.truncated {
        text.line(trace.what_is_shown());
    }
    for journey in &trace.messages {
        let mut heading = format!(
            "{} {} on {}",
            journey.event_type.as_deref().unwrap_or("Message"),
            journey.message_id,
            journey.queue
        );
        if let Some((kind, id)) = journey.aggregate_type.as_ref().zip(journey.aggregate_id.as_ref()) {
            heading += &format!(", {kind} {id}");
        }
        if let Some(id) = &journey.correlation_id {
            heading += &format!(", correlation {id}");
        }
        if let Some(id) = &journey.causation_id {
            heading += &format!(", caused by {id}");
        }
        if trace.searched.len() > 1 {
            heading += &format!(", in {}", journey.database);
        }
        text.heading(heading);
        for (name, value) in &journey.headers {
            text.line(format!("  header {name}: {}", brief(value)));
        }
        let row = |who: &str, step: &Step| {
            // An error can fill a screen, and `dlq show` has it whole.
            let detail = if step.verdict == Verdict::Problem { brief(&step.detail) } else { step.detail.clone() };
            vec![step.at.map_or("now".into(), moment), who.into(), step.label.clone(), detail]
        };
        let legs = journey.consumers.iter().flat_map(|leg| leg.steps.iter().map(|step| row(&leg.consumer, step)));
        text.table(&[], journey.steps.iter().map(|step| row("outbox", step)).chain(legs));
        for (leg, correction) in
            journey.consumers.iter().flat_map(|leg| leg.corrections.iter().map(move |one| (leg, one)))
        {
            text.line(format!("  The payload for {} was: {}", leg.consumer, json_line(&correction.original)));
            text.line(format!("  It was corrected to: {}", json_line(&correction.corrected)));
        }
    }
    if let Some(command) = &trace.next_command {
        write_next(text, command);
    }
}
