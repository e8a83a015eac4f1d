//! What the forms ask for. A change is first shown, unless it is small and can be undone. It then has an address of its
//! own, so that a reload repeats nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Context;
use axum::Form;
use axum::extract::{Extension, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::Markup;
use serde::Deserialize;

use super::cache::Page;
use super::changes::Change;
use super::guard::User;
use super::selection::{Selection, WhichConsumer};
use super::{Dashboard, pages};
use crate::change::consumer::Target;
use crate::change::payload::Correction;
use crate::output::counted;
use crate::query::dead::{self, Action, Part};
use crate::query::{Author, Deployment, describe};

/// How many of the chosen messages are named before a change.
const NAMED: usize = 20;

type Shared = State<Arc<Dashboard>>;
type Answer = Result<Response, Page>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    key: String,
    action: String,
    reason: String,
    payload: String,
    confirmed: bool,
}

#[derive(Deserialize)]
pub(super) struct WhichChange {
    #[serde(default)]
    pub id: String,
}

/// A form that has been let in.
struct Request {
    dashboard: Arc<Dashboard>,
    deployment: Arc<Deployment>,
    author: Author,
    origin: String,
}

impl Request {
    fn admit(
        dashboard: Arc<Dashboard>,
        User(user): User,
        headers: &HeaderMap,
        fields: &Fields,
        origin: String,
    ) -> Result<Self, Page> {
        let refuse = |(status, why): (StatusCode, &str)| pages::change::refusal(status, why, &origin);
        dashboard.guard.admit_change(headers, &fields.key).map_err(refuse)?;
        let reason =
            crate::typed::word(&fields.reason).map_err(|_| refuse((StatusCode::BAD_REQUEST, "Give a reason.")))?;
        let deployment = dashboard
            .deployment()
            .ok_or_else(|| refuse((StatusCode::SERVICE_UNAVAILABLE, "It is still connecting.")))?;
        let actor = user.map_or("dashboard".to_owned(), |user| format!("{user} (dashboard)"));
        Ok(Self { dashboard, deployment, author: Author { actor, reason }, origin })
    }

    fn refuse(&self, error: &anyhow::Error) -> Page {
        pages::change::refusal(StatusCode::BAD_REQUEST, &describe(error), &self.origin)
    }

    /// With a `preview`, the viewer has to confirm it.
    fn answer(&self, proposed: anyhow::Result<(Change, Option<Markup>)>, key: &str) -> Answer {
        let add = |(change, preview)| Ok((self.dashboard.changes.add(change)?, preview));
        Ok(match proposed.and_then(add).map_err(|error| self.refuse(&error))? {
            (change, Some(preview)) => {
                pages::change::confirm(&change, &self.author.reason, preview, key).into_response()
            }
            (change, None) => start(&self.dashboard, &change),
        })
    }

    async fn for_dead(&self, selection: &Selection, fields: &Fields) -> anyhow::Result<(Change, Option<Markup>)> {
        let is_chosen = selection.id.is_some() || selection.pattern.is_some();
        let action = match &*fields.action {
            "retry" | "correct" if is_chosen => Action::Retry,
            "discard" if is_chosen => Action::Discard,
            _ => anyhow::bail!("Choose a message or a group, and press one of its buttons."),
        };
        let (filter, deployment, author) = (selection.filter(), self.deployment.clone(), self.author.clone());
        let listing = dead::list(&deployment, &filter, Part::first(NAMED), |_| {}).await?;
        let first = listing.groups.first().and_then(|group| group.messages.first());
        let first = first
            .with_context(|| format!("No such message has failed any more. {}", listing.not_checked.join("; ")))?;
        let (origin, id) = (self.origin.clone(), selection.id.clone());
        if fields.action == "correct" {
            anyhow::ensure!(listing.total == 1, "A payload is for one message.");
            let correction = Correction::new(&deployment, first.clone().detail().await?, &fields.payload).await?;
            let preview = pages::dead::correction(&listing, &correction);
            let work = async move |_| {
                correction.apply(&author).await.map(|()| "Retried 1 message with the corrected payload".into())
            };
            return Ok((Change::new("Retry with this payload".to_owned(), origin, work).about(1, id), Some(preview)));
        }
        let (verb, past) = if action == Action::Retry { ("Retry", "Retried") } else { ("Discard", "Discarded") };
        let is_shown = !fields.confirmed && (action == Action::Discard || id.is_none());
        let (chosen, preview) = (listing.chosen(&filter), is_shown.then(|| pages::dead::preview(&listing, action)));
        let work = async move |done: Arc<AtomicU64>| {
            let changed =
                chosen.act(&deployment, action, &author, |count| _ = done.fetch_add(count, Ordering::Relaxed)).await?;
            Ok(format!("{past} {}", counted(changed, "message")))
        };
        let title = format!("{verb} {}", counted(listing.total, "message"));
        Ok((Change::new(title, origin, work).about(listing.total, id), preview))
    }

    async fn for_consumer(&self, which: &WhichConsumer, action: &str) -> anyhow::Result<(Change, Option<Markup>)> {
        let (paused, verb) = match action {
            "pause" => (true, "Pause"),
            "resume" => (false, "Resume"),
            _ => anyhow::bail!("Press one of the buttons."),
        };
        let (target, author) =
            (Target::find(&self.deployment, &which.name, Some(&which.queue)).await?, self.author.clone());
        let what = format!("consumer {} of queue {}", which.name, which.queue);
        let title = format!("{verb} {what}");
        let work = async move |_| target.set_paused(paused, &author, |_| {}).await.map(|_| format!("{verb}d {what}"));
        Ok((Change::new(title, self.origin.clone(), work), None))
    }
}

fn start(dashboard: &Arc<Dashboard>, change: &Arc<Change>) -> Response {
    let dashboard = dashboard.clone();
    change.start(async move { dashboard.cache.clear().await });
    Redirect::to(&change.address()).into_response()
}

/// The selection is in the address, and the rest in the form.
pub(super) async fn dead(
    State(dashboard): Shared,
    Extension(user): Extension<User>,
    headers: HeaderMap,
    Query(selection): Query<Selection>,
    Form(fields): Form<Fields>,
) -> Answer {
    let origin = selection.address(if selection.id.is_some() { "/dead/message" } else { "/dead" });
    let request = Request::admit(dashboard, user, &headers, &fields, origin)?;
    request.answer(request.for_dead(&selection, &fields).await, &fields.key)
}

pub(super) async fn consumer(
    State(dashboard): Shared,
    Extension(user): Extension<User>,
    headers: HeaderMap,
    Query(which): Query<WhichConsumer>,
    Form(fields): Form<Fields>,
) -> Answer {
    let request = Request::admit(dashboard, user, &headers, &fields, which.address("/consumer"))?;
    request.answer(request.for_consumer(&which, &fields.action).await, &fields.key)
}

pub(super) async fn confirm(
    State(dashboard): Shared,
    headers: HeaderMap,
    Query(which): Query<WhichChange>,
    Form(fields): Form<Fields>,
) -> Answer {
    let refuse = |(status, why): (StatusCode, &str)| pages::change::refusal(status, why, "/dead");
    dashboard.guard.admit_change(&headers, &fields.key).map_err(refuse)?;
    Ok(start(&dashboard, &dashboard.changes.get(&which.id).ok_or_else(pages::change::unknown)?))
}
