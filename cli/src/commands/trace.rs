use super::{Terminal, Urls};
use crate::output::{brief, json_line, moment};
use crate::query::Verdict;
use crate::query::binary::legible;
use crate::query::trace::{self, Search, Step, Trace};
use crate::typed;

#[derive(clap::Args)]
pub struct Flags {
    /// A message id, an aggregate id or a correlation id
    #[arg(value_parser = typed::word, required_unless_present = "header")]
    id: Option<String>,
    /// Find the messages that have this header instead, by reading all that the outbox keeps
    #[arg(long, value_name = "NAME=VALUE", value_parser = Search::header, conflicts_with = "id")]
    header: Option<Search>,
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    let progress = flags.header.as_ref().map(|_| out.progress("messages searched"));
    let search = flags.header.or(flags.id.map(Search::Id)).expect("clap requires one");
    let progress = move |count| progress.iter().for_each(|add| add(count));
    let trace = trace::report(&urls.open().await?, &search, progress).await?;
    out.report(&trace, write);
    Ok(trace.verdict)
}

fn write(out: &Terminal, trace: &Trace) {
    out.judged(trace.verdict, &trace.summary);
    trace.findings.iter().for_each(|finding| out.finding("", finding));
    out.not_checked(&trace.not_checked);
    trace.view_ends.iter().for_each(|end| out.line(format!("The view ends here: {end}.")));
    if trace.truncated {
        out.line(trace.what_is_shown());
    }
    for journey in &trace.messages {
        let aggregate = journey.aggregate_type.as_ref().zip(journey.aggregate_id.as_ref());
        let parts = [
            Some(format!("{} on {}", journey.subject(), journey.queue)),
            aggregate.map(|(kind, id)| format!("{kind} {id}")),
            journey.correlation_id.as_ref().map(|id| format!("correlation {id}")),
            journey.causation_id.as_ref().map(|id| format!("caused by {id}")),
            journey.content_type.as_ref().map(|kind| format!("payload {kind}")),
            (trace.searched.len() > 1 && !journey.is_foreign()).then(|| format!("in {}", journey.database)),
        ];
        out.heading(Vec::from_iter(parts.into_iter().flatten()).join(", "));
        for (name, value) in &journey.headers {
            out.line(format!("  header {name}: {}", brief(value)));
        }
        let row = |who: &str, step: &Step| {
            // An error can fill a screen, and `dlq show` has it whole.
            let detail = if step.verdict == Verdict::Problem { brief(&step.detail) } else { step.detail.clone() };
            vec![step.at.map_or("now".into(), moment), who.into(), step.label.clone(), detail]
        };
        let legs = journey.consumers.iter().flat_map(|leg| leg.steps.iter().map(|step| row(&leg.consumer, step)));
        let source = if journey.is_foreign() { "stream" } else { "outbox" };
        out.table(&[], journey.steps.iter().map(|step| row(source, step)).chain(legs));
        for leg in &journey.consumers {
            for correction in &leg.corrections {
                out.line(format!(
                    "  The payload for {} was: {}",
                    leg.consumer,
                    json_line(&legible(&correction.original))
                ));
                out.line(format!("  It was corrected to: {}", json_line(&legible(&correction.corrected))));
            }
        }
    }
    if let Some(command) = &trace.next_command {
        out.next(command);
    }
}
