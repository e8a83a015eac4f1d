//! What the forms ask for. A change is first shown, unless it is small and can be undone. It then has an address of its
//! own, so that a reload repeats nothing.

mod consumer;
mod dead;

use std::sync::Arc;

use axum::Form;
use axum::extract::{Extension, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::changes::Change;
use super::guard::User;
use super::pages::Page;
use super::pages::change::Preview;
use super::selection::{Selection, WhichConsumer, address};
use super::{Dashboard, pages};
use crate::query::dead::hash;
use crate::query::{Author, Deployment};

type Shared = State<Arc<Dashboard>>;
type Answer = Result<Response, Page>;
/// With a preview, the viewer has to confirm it.
type Proposal = anyhow::Result<(Change, Option<Preview>)>;

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
pub(super) struct Fields {
    key: String,
    /// New each time that the form is shown.
    once: String,
    action: String,
    reason: String,
    payload: String,
    /// One on each line.
    ids: String,
    /// For a consumer: since when the page had it paused.
    paused_at: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct WhichChange {
    #[serde(default)]
    id: String,
}

/// A form that has been let in.
struct Request {
    deployment: Arc<Deployment>,
    author: Author,
    /// The address of the page that it came from.
    origin: String,
}

/// `again` is the form once more, for a refusal that the viewer can mend.
async fn submit<F: Future<Output = Proposal>>(
    (dashboard, User(user), headers): (Arc<Dashboard>, User, HeaderMap),
    fields: &Fields,
    (origin, again): (String, Option<maud::Markup>),
    propose: impl FnOnce(Request) -> F,
) -> Answer {
    // What was typed is shown again, but a form is given only to one who has sent one of the dashboard's own.
    let typed = || pages::change::typed(&fields.payload);
    let admitted = dashboard.guard.admit_change(&headers, &fields.key);
    admitted.map_err(|(status, why)| pages::change::refusal(status, why, &origin, typed()))?;
    let refuse = |status, why: &str| pages::change::refusal(status, why, &origin, again.clone().unwrap_or_else(typed));
    let reason = crate::typed::word(&fields.reason).map_err(|_| refuse(StatusCode::BAD_REQUEST, "Give a reason."))?;
    let deployment =
        dashboard.deployment().ok_or_else(|| refuse(StatusCode::SERVICE_UNAVAILABLE, "It is still connecting."))?;
    let actor = user.map_or("dashboard".to_owned(), |user| format!("{user} (dashboard)"));

    let form = (!fields.once.is_empty()).then(|| hash((&origin, &actor, fields)));
    let proposal =
        propose(Request { deployment, author: Author { actor, reason: reason.clone() }, origin: origin.clone() }).await;
    if let Some(earlier) = form.and_then(|form| dashboard.changes.started_by(form)) {
        return Ok(Redirect::to(&earlier.address()).into_response());
    }
    let add = |(mut change, preview): (Change, Option<Preview>)| {
        change.form = form.filter(|_| preview.is_none());
        Ok((dashboard.changes.add(change)?, preview))
    };
    match proposal.and_then(add) {
        Ok((change, Some(preview))) => {
            Ok(pages::change::confirm(&change, &reason, preview, &fields.key).into_response())
        }
        Ok((change, None)) => Ok(start(&dashboard, &change, Vec::new())),
        Err(error) => Err(refuse(StatusCode::BAD_REQUEST, &dashboard.sources.explain(&error).await)),
    }
}

fn start(dashboard: &Arc<Dashboard>, change: &Arc<Change>, left_out: Vec<u64>) -> Response {
    let dashboard = dashboard.clone();
    change.start(left_out, move || {
        dashboard.cache.clear();
        dashboard.has_changed.notify_one();
    });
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
    let afresh = Selection { shown: None, ..selection.clone() };
    let origin = address(if selection.id.is_some() { "/dead/message" } else { "/dead" }, &afresh);
    let again = (!fields.payload.is_empty())
        .then(|| pages::dead::form(&afresh, "", Some(&fields.key), Some(&fields.payload), &fields.reason));
    let propose = |request| dead::propose(request, &selection, &fields);
    submit((dashboard, user, headers), &fields, (origin, again), propose).await
}

pub(super) async fn consumer(
    State(dashboard): Shared,
    Extension(user): Extension<User>,
    headers: HeaderMap,
    Query(which): Query<WhichConsumer>,
    Form(fields): Form<Fields>,
) -> Answer {
    let propose = |request| consumer::propose(request, &which, &fields);
    submit((dashboard, user, headers), &fields, (address("/consumer", &which), None), propose).await
}

pub(super) async fn confirm(
    State(dashboard): Shared,
    headers: HeaderMap,
    Query(which): Query<WhichChange>,
    Form(fields): Form<Vec<(String, String)>>,
) -> Answer {
    let values = |wanted| fields.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| &**value);
    let refuse = |(status, why): (StatusCode, &str)| pages::change::refusal(status, why, "/dead", maud::html! {});
    dashboard.guard.admit_change(&headers, values("key").next().unwrap_or_default()).map_err(refuse)?;
    let left_out = values("except").filter_map(|hash| hash.parse().ok()).collect();
    Ok(start(&dashboard, &dashboard.changes.get(&which.id).ok_or_else(pages::change::unknown)?, left_out))
}
