use anyhow::ensure;
use chrono::{DateTime, Utc};
use serde_json::json;

use super::change::ChangeFlags;
use super::{Context, write_next, write_not_checked};
use crate::change::dead::{Action, Chosen};
use crate::change::payload::Correction;
use crate::output::{self, Text, brief, counted, json_line, moment, operand};
use crate::query::dead::{self, Detail, Entry, Filter, GROUPS_ON_A_PAGE, Listing, Part, Retrying, describe_kind};
use crate::query::{Deployment, Verdict};
use crate::{files, typed};

/// More than this is for `--raw` or `--json`.
const BODY_SHOWN: usize = 4000;
const ERRORS_SHOWN: usize = 20;
const MESSAGES_SHOWN: usize = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Group them by error
    List {
        #[command(flatten)]
        selector: Selector,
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
        selector: Selector,
        /// Write only the body, byte for byte, to a file or a pipe
        #[arg(long)]
        raw: bool,
    },
    /// Try them again, and then what they hold
    Retry {
        #[command(flatten)]
        change: Change,
        /// Run one message with this JSON, or that in @FILE, as its payload; for that consumer alone
        #[arg(long, value_name = "JSON", allow_hyphen_values = true, requires = "ids", conflicts_with = "all")]
        payload: Option<String>,
    },
    /// Give them up for good, and release what they hold
    Discard(Change),
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    selector: Selector,
    /// Select everything
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    change: ChangeFlags,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Selector {
    /// Message ids or aggregate ids
    #[arg(value_name = "ID", value_parser = typed::word)]
    ids: Vec<String>,
    /// Only this queue
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    /// Only this consumer's dead letters
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    consumer: Option<String>,
    /// Only those in this database, as a listing names it
    #[arg(long, value_name = "HOST:PORT/NAME", value_parser = typed::word)]
    in_database: Option<String>,
    /// Only the relay's failed publishes
    #[arg(long, conflicts_with = "consumer")]
    publishes: bool,
    /// Also messages that are still being retried, or wait for a handler
    #[arg(long)]
    retrying: bool,
    /// Only this event type
    #[arg(long = "type", value_name = "TYPE", value_parser = typed::word)]
    event_type: Option<String>,
    /// Only errors that contain this
    #[arg(long, value_name = "TEXT", value_parser = typed::word)]
    error: Option<String>,
    /// Leave out errors that contain this; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = typed::word)]
    except_error: Vec<String>,
    /// Only those that failed since then: 2h, a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    since: Option<DateTime<Utc>>,
    /// Only those that failed before then
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    until: Option<DateTime<Utc>>,
}

impl Selector {
    fn filter(self) -> Filter {
        let Self { ids, queue, consumer, event_type, error, except_error: except_errors, since, until, .. } = self;
        let (only_publishes, retrying) = (self.publishes, if self.retrying { Retrying::Also } else { Retrying::No });
        let rest = Filter { database: self.in_database, ..Filter::default() };
        Filter {
            ids,
            queue,
            consumer,
            event_type,
            error,
            except_errors,
            since,
            until,
            only_publishes,
            retrying,
            ..rest
        }
    }
}

pub async fn run(context: &Context, command: Command) -> anyhow::Result<Verdict> {
    match command {
        Command::List { selector, limit, page } => {
            let part = Part { page: page as usize, ..Part::first(limit.into()) };
            let listing = list(context, &context.open_databases().await?, &selector.filter(), part).await?;
            context.print(&listing, |text, listing| {
                write_listing(text, listing);
                if let Some(first) = listing.entries().next() {
                    write_next(text, &command_for("show", first, listing));
                }
            });
            Ok(listing.verdict)
        }
        Command::Show { selector, raw } => show(context, Selector { retrying: true, ..selector }, raw).await,
        Command::Retry { change, payload: Some(payload) } => correct(context, change, &files::text(&payload)?).await,
        Command::Retry { change, payload: None } => apply(context, change, Action::Retry).await,
        Command::Discard(change) => apply(context, change, Action::Discard).await,
    }
}

async fn list(context: &Context, deployment: &Deployment, filter: &Filter, part: Part) -> anyhow::Result<Listing> {
    let bar = context.progress("failed messages read");
    dead::list(deployment, filter, part, |count| bar.inc(count)).await
}

fn command_for(verb: &str, entry: &Entry, listing: &Listing) -> String {
    let place = if listing.spans_databases() {
        format!(" --in-database {}", output::quoted(&entry.database))
    } else {
        String::new()
    };
    let side = entry.consumer.as_ref().map_or("--publishes".to_owned(), |consumer| format!("--consumer {consumer}"));
    let retrying = if entry.kind == "retrying" && verb != "show" { " --retrying" } else { "" };
    format!("jetbox dlq {verb} --queue {} {side}{place}{retrying} {}", entry.queue, operand(&entry.message_id))
}

fn about(entry: &Entry) -> String {
    let parts = [&entry.event_type, &entry.aggregate_type, &entry.aggregate_id];
    parts.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" ")
}

fn write_listing(text: &mut Text, listing: &Listing) {
    if listing.total == 0 {
        let scope = if listing.not_checked.is_empty() { "" } else { " in what could be checked" };
        text.judged(listing.verdict, format!("No dead letter or failed publish matches{scope}."));
    }
    for group in &listing.groups {
        let what = describe_kind(&group.kind, group.consumer.as_deref(), group.count);
        let example = brief(&group.example);
        let cause = if group.count == 1 { &example } else { &group.pattern };
        let holding = if group.held > 0 { format!(", holding {} more", group.held) } else { String::new() };
        let place = if listing.spans_databases() { format!(" in {}", group.database) } else { String::new() };
        text.heading(format!("{what} on {}{place}{holding}: {cause}", group.queue));
        if *cause != example {
            text.line(format!("  such as: {example}"));
        }
        let row = |entry: &Entry| {
            vec![entry.message_id.clone(), about(entry), moment(entry.failed_at), entry.held.to_string()]
        };
        text.table(&["MESSAGE", "EVENT", "FAILED", "HOLDS"], group.messages.iter().map(row));
        if group.count > group.messages.len() as u64 {
            text.line(format!("  and {} more", group.count - group.messages.len() as u64));
        }
    }
    if listing.causes > listing.groups.len() {
        let (all, pages) = (counted(listing.total, "message"), listing.causes.div_ceil(GROUPS_ON_A_PAGE));
        text.heading(format!("In all, {all} with {} causes. dlq list takes --page 1 to {pages}.", listing.causes));
    }
    if listing.retrying_left_out > 0 {
        let failing = counted(listing.retrying_left_out, "message");
        text.gap();
        text.judged(Verdict::NotChecked, format!("Failing, but not dead: {failing}. --retrying takes those too."));
    }
    write_not_checked(text, &listing.not_checked);
}

/// Before a change, since a group can hide an error that needs another remedy.
fn write_errors(text: &mut Text, listing: &Listing) {
    if listing.errors.len() > listing.groups.len() {
        text.heading("Their errors differ. To leave some out, add --except-error TEXT.");
        let row = |error: &str, count: u64| vec![count.to_string(), error[..error.floor_char_boundary(500)].to_owned()];
        let (shown, rest) = listing.errors.split_at(listing.errors.len().min(ERRORS_SHOWN));
        text.table(&["MESSAGES", "ERROR"], shown.iter().map(|one| row(&one.error, one.count)));
        let others = rest.iter().map(|one| one.count).sum::<u64>() + listing.with_other_errors;
        if others > 0 {
            text.line(format!(
                "  and {} with other errors; --dry-run --json has the first 1,000",
                counted(others, "message")
            ));
        }
    }
}

async fn show(context: &Context, selector: Selector, raw: bool) -> anyhow::Result<Verdict> {
    let hint = format!("jetbox trace {}", operand(&selector.ids[0]));
    let deployment = context.open_databases().await?;
    let listing = list(context, &deployment, &selector.filter(), Part::first(MESSAGES_SHOWN)).await?;
    let unchecked = listing.not_checked.iter().map(|reason| format!("; not checked: {reason}")).collect::<String>();
    ensure!(
        listing.total > 0,
        "no dead letter, retrying message or failed publish has that id{unchecked}; try: {hint}"
    );
    let mut details = Vec::new();
    for entry in listing.entries().take(MESSAGES_SHOWN) {
        details.push(entry.clone().detail(&deployment).await?);
    }
    if raw {
        ensure!(
            listing.total == 1,
            "{} match; narrow it with --queue, --consumer, --in-database or --publishes",
            listing.total
        );
        ensure!(
            !std::io::IsTerminal::is_terminal(&std::io::stdout()),
            "raw bytes could drive a terminal; redirect them to a file"
        );
        output::print_bytes(&details[0].bytes);
        return Ok(Verdict::Fine);
    }
    context.print(&json!({ "messages": details, "total": listing.total }), |text, _| {
        details.iter().for_each(|detail| write_detail(text, detail, &listing));
        if listing.total > details.len() as u64 {
            text.heading(format!("These are {} of {}; see `jetbox dlq list`.", details.len(), listing.total));
        }
    });
    Ok(Verdict::Fine)
}

fn write_detail(text: &mut Text, detail @ Detail { entry, attempts, followers, body, .. }: &Detail, listing: &Listing) {
    text.heading(format!("{} {} on {}, in {}", about(entry), entry.message_id, entry.queue, entry.database));
    text.line(format!(
        "  {}, at {}",
        describe_kind(&entry.kind, entry.consumer.as_deref(), 1),
        moment(entry.failed_at)
    ));
    entry.error.lines().for_each(|line| text.judged(Verdict::Problem, format!("  {line}")));
    text.gap();
    let row = |attempt: &jetbox_consumer::Attempt| {
        let (by, error) =
            (attempt.instance.clone().unwrap_or("-".into()), attempt.error.as_deref().map_or("-".into(), brief));
        vec![attempt.number.to_string(), moment(attempt.started_at), by, error]
    };
    text.table(&["ATTEMPT", "STARTED", "INSTANCE", "ERROR"], attempts.iter().map(row));
    if entry.held > 0 {
        text.heading(format!("It holds {}", counted(entry.held, "message")));
        followers.iter().for_each(|id| text.line(format!("  {id}")));
        if detail.unlisted() > 0 {
            text.line(format!("  and {} more", detail.unlisted()));
        }
    }
    text.heading("Body");
    let shown = body.floor_char_boundary(BODY_SHOWN);
    body[..shown].lines().for_each(|line| text.line(format!("  {line}")));
    if shown < body.len() {
        text.line(format!("  ... of {} bytes; --raw gives them all", body.len()));
    }
    write_next(text, &command_for("retry --reason 'the cause is fixed'", entry, listing));
}

async fn apply(context: &Context, Change { selector, all, change }: Change, action: Action) -> anyhow::Result<Verdict> {
    let nothing = Selector { except_error: selector.except_error.clone(), ..Selector::default() };
    ensure!(all || selector != nothing, "say which: ids, --consumer, --type, --error, --since, or --all");
    let (deployment, filter) = (context.open_databases().await?, selector.filter());
    let listing = list(context, &deployment, &filter, Part::first(5)).await?;
    for (index, text) in filter.except_errors.iter().enumerate() {
        let mut wider = filter.clone();
        wider.except_errors.remove(index);
        let with_it = list(context, &deployment, &wider, Part::first(0)).await?.total;
        ensure!(with_it > listing.total, "nothing was changed; --except-error {text:?} leaves out no further message");
    }
    let (verb, done) = action.words();
    context.announce(|text| {
        write_listing(text, &listing);
        write_errors(text, &listing);
        if action == Action::Discard && listing.total > 0 {
            let held = counted(listing.held, "held message");
            text.heading(format!("A discard is for good. It releases {held}, to run without them."));
        }
    });

    let mut changed = 0;
    if !change.dry_run && listing.total > 0 {
        let is_bulk = listing.total > 1 || filter.ids.is_empty();
        let author = change.confirm(&format!("{verb} {}?", counted(listing.total, "message")), is_bulk)?;
        let bar = context.progress("messages");
        changed = Chosen::new(&listing, &filter).act(&deployment, action, &author, |count| bar.inc(count)).await?;
    }
    let report = json!({ "dryRun": change.dry_run, "changed": changed, "held": listing.held, "selected": listing });
    context.print(&report, |text, _| match change.dry_run {
        true => text.line(format!("Dry run: would {} {}.", verb.to_lowercase(), counted(listing.total, "message"))),
        false => text.line(format!("{done} {}.", counted(changed, "message"))),
    });
    Ok(Verdict::NotChecked
        .when(!listing.not_checked.is_empty())
        .max(Verdict::Problem.when(listing.total == 0 && listing.not_checked.is_empty() && !all)))
}

async fn correct(context: &Context, Change { selector, change, .. }: Change, payload: &str) -> anyhow::Result<Verdict> {
    /// Not a `Value`, which cannot hold all that JSON can, such as half of a surrogate pair.
    #[derive(serde::Serialize)]
    struct Corrected<'a> {
        #[serde(flatten)]
        report: serde_json::Value,
        payload: &'a Correction,
    }
    let deployment = context.open_databases().await?;
    let listing = list(context, &deployment, &selector.filter(), Part::first(5)).await?;
    context.announce(|text| write_listing(text, &listing));
    ensure!(
        listing.total < 2,
        "a payload is for one message; give its id, and if need be --consumer, --queue and --in-database"
    );
    let mut report = json!({ "dryRun": change.dry_run, "changed": 0, "held": listing.held, "selected": listing });
    let Some(entry) = listing.entries().next() else {
        context
            .print(&report, |text, _| text.line("Nothing was changed. For one that is not dead yet, add --retrying."));
        return Ok(listing.verdict.max(Verdict::Problem.when(listing.not_checked.is_empty())));
    };
    let correction = Correction::new(&deployment, entry.clone().detail(&deployment).await?, payload).await?;
    context.announce(|text| {
        text.gap();
        text.line(format!("Its payload is: {}", json_line(&correction.original)));
        text.line(format!("It would run with: {}", json_line(&correction.corrected)));
    });
    if !change.dry_run {
        correction.apply(&deployment, &change.confirm("Retry it?", false)?).await?;
    }
    report["changed"] = json!(u8::from(!change.dry_run));
    context.print(&Corrected { report, payload: &correction }, |text, _| match change.dry_run {
        true => text.line("Dry run: would retry 1 message with the corrected payload."),
        false => {
            text.line("Retried 1 message with the corrected payload.");
            write_next(text, &format!("jetbox trace {}", operand(&entry.message_id)));
        }
    });
    Ok(Verdict::Fine)
}
