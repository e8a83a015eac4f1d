use std::io::{IsTerminal, stdout};

use anyhow::ensure;
use futures_util::future::try_join_all;
use jetbox_core::content_type::is_json;
use serde_json::json;

use super::change::ChangeFlags;
use super::{Terminal, Urls};
use crate::change::dead::{Action, Chosen};
use crate::change::payload::Correction;
use crate::files;
use crate::output::{brief, counted, json_line, moment, operand, quoted};
use crate::query::binary::legible;
use crate::query::dead::{self, Detail, Entry, Filter, GROUPS_ON_A_PAGE, Listing, Part, describe_kind};
use crate::query::{Deployment, Verdict};

/// How many bytes of a body are printed. `--raw` and `--json` give all of it.
const BODY_SHOWN: usize = 4000;
const ERRORS_SHOWN: usize = 20;
const MESSAGES_SHOWN: usize = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Group them by error
    List {
        #[command(flatten)]
        filter: Filter,
        /// How many messages to show of each group
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
        /// Which 200 groups to show
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        page: u32,
    },
    /// Show one whole: its attempts, what it holds, and its body
    #[command(mut_arg("ids", |ids| ids.required(true)))]
    Show {
        #[command(flatten)]
        filter: Filter,
        /// Write only the body, byte for byte, to a file or a pipe
        #[arg(long)]
        raw: bool,
        /// Like --raw, but only the payload's own bytes
        #[arg(long, conflicts_with = "raw")]
        payload: bool,
    },
    /// Try them again, and then what they hold
    Retry {
        #[command(flatten)]
        change: Change,
        /// Run one message with this JSON, or the JSON or bytes in @FILE, as its payload; for that consumer alone
        #[arg(long, value_name = "JSON", allow_hyphen_values = true, requires = "ids", conflicts_with = "all")]
        payload: Option<String>,
        /// Give a corrected binary payload this content type [default: the one that it has]
        #[arg(long, value_name = "TYPE", requires = "payload")]
        content_type: Option<String>,
    },
    /// Give them up for good, and release what they hold
    Discard(Change),
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    filter: Filter,
    /// Select everything
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    change: ChangeFlags,
}

pub async fn run(urls: &Urls, out: &Terminal, mut command: Command) -> anyhow::Result<Verdict> {
    let (Command::List { filter, .. }
    | Command::Show { filter, .. }
    | Command::Retry { change: Change { filter, .. }, .. }
    | Command::Discard(Change { filter, .. })) = &mut command;
    if filter.queue.is_some() {
        filter.queue = crate::query::foreign::meant_by(&urls.open_databases().await?, filter.queue.as_deref()).await;
    }
    match command {
        Command::List { filter, limit, page } => {
            let part = Part { page: page as usize, ..Part::first(limit.into()) };
            let listing = list(out, &urls.open_databases().await?, &filter, part).await?;
            out.report(&listing, write_listing);
            if let Some(first) = listing.entries().next() {
                out.next(command_for("show", first, &listing));
            }
            Ok(listing.verdict)
        }
        Command::Show { filter, raw, payload } => {
            show(urls, out, Filter { retrying: true, ..filter }, raw, payload).await
        }
        Command::Retry { change, payload: Some(payload), content_type } => {
            change.correct(urls, out, &payload, content_type.as_deref()).await
        }
        Command::Retry { change, payload: None, .. } => change.apply(urls, out, Action::Retry).await,
        Command::Discard(change) => change.apply(urls, out, Action::Discard).await,
    }
}

async fn list(out: &Terminal, deployment: &Deployment, filter: &Filter, part: Part) -> anyhow::Result<Listing> {
    let listing = dead::list(deployment, filter, part, out.progress("failed messages read")).await?;
    if filter.tenant.is_some() && listing.total + listing.retrying_left_out == 0 {
        out.line(
            "Nothing of that tenant's matches. Its name must be exact, in its letter case too; '' means no tenant.",
        );
    }
    Ok(listing)
}

/// The `jetbox dlq` command that selects exactly this entry.
fn command_for(verb: &str, entry: &Entry, listing: &Listing) -> String {
    let place = if listing.spans_databases { format!(" --in-database {}", quoted(&entry.database)) } else { "".into() };
    let side = entry.consumer.as_ref().map_or("--publishes".to_owned(), |consumer| format!("--consumer {consumer}"));
    let retrying = if entry.kind == "retrying" && verb != "show" { " --retrying" } else { "" };
    format!("jetbox dlq {verb} --queue {} {side}{place}{retrying} {}", entry.queue, operand(&entry.message_id))
}

fn about(entry: &Entry) -> String {
    let parts = [&entry.event_type, &entry.aggregate_type, &entry.aggregate_id];
    let tenant =
        entry.tenant.as_deref().filter(|name| !name.is_empty()).map(|name| format!("(tenant {})", brief(name)));
    parts.into_iter().chain([&tenant]).flatten().map(String::as_str).collect::<Vec<_>>().join(" ")
}

fn write_listing(out: &Terminal, listing: &Listing) {
    if listing.total == 0 {
        let scope = if listing.not_checked.is_empty() { "" } else { " in what could be checked" };
        out.judged(listing.verdict, format!("No dead letter or failed publish matches{scope}."));
    }
    for group in &listing.groups {
        let what = describe_kind(&group.kind, group.consumer.as_deref(), group.count);
        let example = brief(&group.example);
        let cause = if group.count == 1 { &example } else { &group.pattern };
        let holding = if group.held > 0 { format!(", holding {} more", group.held) } else { String::new() };
        let place = if listing.spans_databases { format!(" in {}", group.database) } else { String::new() };
        out.heading(format!("{what} on {}{place}{holding}: {cause}", group.queue));
        if *cause != example {
            out.line(format!("  such as: {example}"));
        }
        let row = |entry: &Entry| {
            vec![entry.message_id.clone(), about(entry), moment(entry.failed_at), entry.held.to_string()]
        };
        out.table(&["MESSAGE", "EVENT", "FAILED", "HOLDS"], group.messages.iter().map(row));
        out.and_more(group.count, group.messages.len(), "");
    }
    if listing.causes > listing.groups.len() {
        let (all, pages) = (counted(listing.total, "message"), listing.causes.div_ceil(GROUPS_ON_A_PAGE));
        out.heading(format!("In all, {all} with {} causes. dlq list takes --page 1 to {pages}.", listing.causes));
    }
    if listing.retrying_left_out > 0 {
        let failing = counted(listing.retrying_left_out, "message");
        out.gap();
        out.judged(Verdict::NotChecked, format!("Failing, but not dead: {failing}. --retrying takes those too."));
    }
    out.not_checked(&listing.not_checked);
}

/// Lists each distinct error before a change, because a group can hide one that needs a different remedy.
fn write_errors(out: &Terminal, listing: &Listing) {
    if listing.errors.len() > listing.groups.len() {
        out.heading("Their errors differ. To leave some out, add --except-error TEXT.");
        let row = |error: &str, count: u64| vec![count.to_string(), error[..error.floor_char_boundary(500)].to_owned()];
        let (shown, remaining) = listing.errors.split_at(listing.errors.len().min(ERRORS_SHOWN));
        out.table(&["MESSAGES", "ERROR"], shown.iter().map(|one| row(&one.error, one.count)));
        let others = remaining.iter().map(|one| one.count).sum::<u64>() + listing.with_other_errors;
        if others > 0 {
            let others = counted(others, "message");
            out.line(format!("  and {others} with other errors; --dry-run --json has the first 1,000"));
        }
    }
}

async fn show(urls: &Urls, out: &Terminal, filter: Filter, raw: bool, payload: bool) -> anyhow::Result<Verdict> {
    let deployment = &urls.open_databases().await?;
    let listing = list(out, deployment, &filter, Part::first(MESSAGES_SHOWN)).await?;
    let unchecked = listing.not_checked.iter().map(|reason| format!("; not checked: {reason}")).collect::<String>();
    let (total, hint) = (listing.total, format!("jetbox trace {}", operand(&filter.ids[0])));
    ensure!(total > 0, "no dead letter, retrying message or failed publish has that id{unchecked}; try: {hint}");
    let details = try_join_all(listing.entries().take(MESSAGES_SHOWN).map(|entry| entry.detail(deployment))).await?;
    if raw || payload {
        ensure!(total == 1, "{total} match; narrow it with --queue, --consumer, --in-database or --publishes");
        ensure!(!stdout().is_terminal(), "raw bytes could drive a terminal; redirect them to a file");
        out.raw(if payload { details[0].payload()? } else { details[0].bytes.clone() });
        return Ok(Verdict::Fine);
    }
    out.json(&json!({ "messages": details, "total": total }), true);
    details.iter().for_each(|detail| write_detail(out, detail, &listing));
    if total > details.len() as u64 {
        out.heading(format!("These are {} of {total}; see `jetbox dlq list`.", details.len()));
    }
    Ok(Verdict::Fine)
}

fn write_detail(out: &Terminal, Detail { entry, attempts, followers, body, binary, .. }: &Detail, listing: &Listing) {
    out.heading(format!("{} {} on {}, in {}", about(entry), entry.message_id, entry.queue, entry.database));
    out.line(format!("  {}, at {}", describe_kind(&entry.kind, entry.consumer.as_deref(), 1), moment(entry.failed_at)));
    entry.error.lines().for_each(|line| out.judged(Verdict::Problem, format!("  {line}")));
    out.gap();
    let row = |attempt: &jetbox_consumer::Attempt| {
        let (by, error) =
            (attempt.instance.clone().unwrap_or("-".into()), attempt.error.as_deref().map_or("-".into(), brief));
        vec![attempt.number.to_string(), moment(attempt.started_at), by, error]
    };
    out.table(&["ATTEMPT", "STARTED", "INSTANCE", "ERROR"], attempts.iter().map(row));
    if entry.held > 0 {
        out.heading(format!("It holds {}", counted(entry.held, "message")));
        followers.iter().for_each(|id| out.line(format!("  {id}")));
        out.and_more(entry.held.unsigned_abs(), followers.len(), "");
    }
    if let Some(summary) = binary {
        out.heading(format!("Its payload is {summary}"));
        out.line("  They are in base64 below. --payload writes them to a file or a pipe.");
    }
    out.heading("Body");
    let shown = body.floor_char_boundary(BODY_SHOWN);
    body[..shown].lines().for_each(|line| out.line(format!("  {line}")));
    if shown < body.len() {
        out.line(format!("  ... of {} bytes; --raw gives them all", body.len()));
    }
    out.next(command_for("retry --reason 'the cause is fixed'", entry, listing));
}

/// Reads the argument of `--payload` as the kind of payload that the message has.
async fn read_correction(
    deployment: &Deployment,
    detail: Detail,
    argument: &str,
    content_type: Option<&str>,
) -> anyhow::Result<Correction> {
    let kind = content_type.or(detail.binary.as_ref().map(|summary| &*summary.content_type));
    match (kind, files::path(argument)) {
        (Some(_), Some(path)) => Correction::binary(deployment, detail, &files::bytes(path)?, content_type).await,
        (Some(kind), None) => {
            // JSON that is typed from habit must not reach a decoder of something else.
            ensure!(is_json(kind), "the payload is {kind}, so give its bytes in a file, as --payload @FILE");
            Correction::binary(deployment, detail, argument.as_bytes(), content_type).await
        }
        (None, _) => Correction::new(deployment, detail, &files::text(argument)?).await,
    }
}

impl Change {
    async fn apply(self, urls: &Urls, out: &Terminal, action: Action) -> anyhow::Result<Verdict> {
        let Self { filter, all, change } = self;
        let nothing = Filter { except_errors: filter.except_errors.clone(), ..Filter::default() };
        ensure!(all || filter != nothing, "say which: ids, --consumer, --tenant, --type, --error, --since, or --all");
        let deployment = &urls.open_databases().await?;
        let listing = list(out, deployment, &filter, Part::first(5)).await?;
        // An exception that matches nothing is probably mistyped, and the messages it was meant for would be changed.
        for (index, text) in filter.except_errors.iter().enumerate() {
            let mut wider = filter.clone();
            wider.except_errors.remove(index);
            let is_used = list(out, deployment, &wider, Part::first(0)).await?.total > listing.total;
            ensure!(is_used, "nothing was changed; --except-error {text:?} leaves out no further message");
        }
        write_listing(out, &listing);
        write_errors(out, &listing);
        if action == Action::Discard && listing.total > 0 {
            let held = counted(listing.held, "held message");
            out.heading(format!("A discard is for good. It releases {held}, to run without them."));
        }

        let ((verb, done), what, mut changed) = (action.words(), counted(listing.total, "message"), 0);
        let question = (listing.total > 1 || filter.ids.is_empty()).then(|| format!("{verb} {what}?"));
        if listing.total > 0
            && let Some(author) = change.confirm(question)?
        {
            changed = Chosen::new(&listing, &filter).act(deployment, action, &author, out.progress("messages")).await?;
        }
        change.report(out, json!({ "changed": changed, "held": listing.held, "selected": listing }));
        let done = format!("{done} {}.", counted(changed, "message"));
        out.line(change.outcome(format!("{} {what}", verb.to_lowercase()), done));
        let found_nothing = Verdict::Problem.when(listing.total == 0 && !all);
        Ok(if listing.not_checked.is_empty() { found_nothing } else { Verdict::NotChecked })
    }

    async fn correct(
        self,
        urls: &Urls,
        out: &Terminal,
        payload: &str,
        content_type: Option<&str>,
    ) -> anyhow::Result<Verdict> {
        /// The payloads stay raw, because a `Value` cannot hold all that JSON can, such as half of a surrogate pair.
        #[derive(serde::Serialize)]
        struct Corrected<'a> {
            #[serde(flatten)]
            report: serde_json::Value,
            payload: &'a Correction,
        }
        let deployment = &urls.open_databases().await?;
        let (change, listing) = (self.change, list(out, deployment, &self.filter, Part::first(5)).await?);
        write_listing(out, &listing);
        let hint = "give its id, and if need be --consumer, --queue and --in-database";
        ensure!(listing.total < 2, "a payload is for one message; {hint}");
        let changed = listing.total.min((!change.dry_run).into());
        let report = json!({ "dryRun": change.dry_run, "changed": changed, "held": listing.held, "selected": listing });
        let Some(entry) = listing.entries().next() else {
            out.json(&report, true);
            out.line("Nothing was changed. For one that is not dead yet, add --retrying.");
            return Ok(listing.verdict.max(Verdict::Problem.when(listing.not_checked.is_empty())));
        };
        let correction = read_correction(deployment, entry.detail(deployment).await?, payload, content_type).await?;
        out.gap();
        out.line(format!("Its payload is: {}", json_line(&legible(&correction.original))));
        out.line(format!("It would run with: {}", json_line(&legible(&correction.corrected))));
        if let Some(author) = change.confirm(None)? {
            correction.apply(deployment, &author).await?;
            out.line("Retried 1 message with the corrected payload.");
            out.next(format!("jetbox trace {}", operand(&entry.message_id)));
        } else {
            out.line("Dry run: would retry 1 message with the corrected payload.");
        }
        out.json(&Corrected { report, payload: &correction }, true);
        Ok(Verdict::Fine)
    }
}
