//! Handles the forms. A change is previewed first, unless it is small and can be undone. Once started, it has an
//! address of its own, so that reloading the page does not repeat it.

mod consumer;
mod dead;

use std::sync::Arc;

use axum::Form;
use axum::extract::{Extension, Query, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use serde::Deserialize;

use super::changes::Change;
use super::guard::User;
use super::pages::Page;
use super::pages::change::{Preview, refusal};
use super::selection::{Selection, Wanted, WhichConsumer, address};
use super::{Dashboard, pages};
use crate::query::Author;
use crate::query::dead::hash;

type Shared = State<Arc<Dashboard>>;
type Answer = Result<Response, Page>;
/// A change that has not started. If it has a preview, the viewer must confirm it first.
type Proposal = anyhow::Result<(Change, Option<Preview>)>;

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
pub(super) struct Fields {
    key: String,
    /// A random value that is new each time the form is shown, so that only a repeated click gives the same form twice.
    once: String,
    action: String,
    reason: String,
    payload: String,
    /// The ids to rerun, one on each line.
    ids: String,
    /// When the consumer had been paused, as the page showed it. If that has changed since, the form is refused.
    paused_at: Option<String>,
}

/// Takes the form of a dead letter or of a consumer. The address says which it is about, and the form has the rest.
pub(super) async fn submit(
    State(dashboard): Shared,
    Extension(User(user)): Extension<User>,
    (uri, headers): (Uri, HeaderMap),
    (Query(selection), Query(which)): (Query<Selection>, Query<WhichConsumer>),
    Form(fields): Form<Fields>,
) -> Answer {
    let (is_consumer, afresh) = (uri.path().starts_with("/consumer"), Selection { shown: None, ..selection.clone() });
    let origin = match is_consumer {
        true => address("/consumer", &which),
        false => address(if selection.id.is_some() { "/dead/message" } else { "/dead" }, &afresh),
    };
    // A refusal shows the typed payload, so that it is not lost. It is in a new form only if the request had the key.
    let admitted = dashboard.guard.admit_change(&headers, &fields.key);
    admitted.map_err(|(status, why)| refusal(status, why, &origin, pages::change::typed(&fields.payload)))?;
    let form_again = || pages::dead::form(&afresh, "", Some(&fields.key), Some(&fields.payload), &fields.reason);
    let refuse =
        |status, why: &str| refusal(status, why, &origin, html! { @if !fields.payload.is_empty() { (form_again()) } });
    let reason = crate::typed::word(&fields.reason).map_err(|_| refuse(StatusCode::BAD_REQUEST, "Give a reason."))?;
    let deployment =
        dashboard.deployment().ok_or_else(|| refuse(StatusCode::SERVICE_UNAVAILABLE, "It is still connecting."))?;
    let actor = user.map_or("dashboard".to_owned(), |user| format!("{user} (dashboard)"));

    let form = (!fields.once.is_empty()).then(|| hash((&origin, &actor, &fields)));
    let (author, mut preview) = (Author { actor, reason: reason.clone() }, None);
    let proposal = match is_consumer {
        true => consumer::propose(deployment, author, &which, &fields).await,
        false => dead::propose(deployment, author, &selection, &fields).await,
    };
    let proposed = proposal.map(|(mut change, its_preview)| {
        (change.origin, change.message_id) = (origin.clone(), selection.id);
        (change.form, preview) = (form.filter(|_| its_preview.is_none()), its_preview);
        change
    });
    match (dashboard.changes.add(form, proposed), preview) {
        (Err(error), _) => Err(refuse(StatusCode::BAD_REQUEST, &dashboard.sources.explain(&error).await)),
        // A change that has a `form` needs no confirmation, or is the one that an earlier click has started.
        (Ok(change), Some(preview)) if change.form.is_none() => {
            Ok(pages::change::confirm(&change, &reason, preview, &fields.key).into_response())
        }
        (Ok(change), _) => Ok(start(&dashboard, &change, Vec::new())),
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

/// Starts a change that has been previewed.
pub(super) async fn confirm(
    State(dashboard): Shared,
    headers: HeaderMap,
    Query(which): Query<Wanted>,
    Form(fields): Form<Vec<(String, String)>>,
) -> Answer {
    let values = |wanted| fields.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| &**value);
    let refuse = |(status, why): (StatusCode, &str)| refusal(status, why, "/dead", html! {});
    dashboard.guard.admit_change(&headers, values("key").next().unwrap_or_default()).map_err(refuse)?;
    let left_out = values("except").filter_map(|hash| hash.parse().ok()).collect();
    Ok(start(&dashboard, &dashboard.changes.get(which.id.as_deref()).ok_or_else(pages::change::unknown)?, left_out))
}
