//! The addresses, and what each one asks of the query layer.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use maud::Markup;
use serde::Deserialize;

use super::cache::Page;
use super::pages::dead::Selection;
use super::{Dashboard, exporter, pages};
use crate::query::dead::{self, Action};
use crate::query::{Author, Deployment, describe, trace};

/// Longer than any query's deadline, so only a sampler that is stuck misses it.
const SAMPLE_PATIENCE: Duration = Duration::from_secs(300);
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
    img-src 'self' data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

type Shared = State<Arc<Dashboard>>;

#[derive(Clone)]
struct User(Option<String>);

pub(super) fn router(dashboard: Arc<Dashboard>) -> Router {
    let asset = |kind: &'static str, body: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], body));
    Router::new()
        .route("/", get(overview))
        .route("/trace", get(show_trace))
        .route("/dead", get(list_dead))
        .route("/dead/message", get(show_dead))
        .route("/dead/change", post(change))
        .route("/metrics", get(metrics))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .fallback(async || pages::refusal(StatusCode::NOT_FOUND, "There is no such page."))
        .layer(middleware::from_fn_with_state(dashboard.clone(), guard))
        // Outside the guard, for probes, which have no token. They tell nothing of the deployment.
        .route("/healthz", get(health))
        .route("/readyz", get(health))
        .with_state(dashboard)
}

async fn guard(State(dashboard): Shared, mut request: Request, next: Next) -> Response {
    let mut response = match dashboard.guard.admit(request.headers()) {
        Ok(user) => {
            request.extensions_mut().insert(User(user));
            next.run(request).await
        }
        Err((status, why)) => (status, [(header::WWW_AUTHENTICATE, "Basic realm=\"Jetbox\"")], why).into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn health(State(dashboard): Shared) -> (StatusCode, &'static str) {
    let is_stuck = dashboard
        .sample
        .borrow()
        .as_ref()
        .is_some_and(|sample| sample.taken.elapsed() > SAMPLE_PATIENCE + dashboard.refresh);
    if is_stuck { (StatusCode::SERVICE_UNAVAILABLE, "the sampler is stuck\n") } else { (StatusCode::OK, "ok\n") }
}

async fn metrics(State(dashboard): Shared) -> impl IntoResponse {
    let text = exporter::render(dashboard.sample.borrow().as_deref(), dashboard.reconciled.borrow().as_deref());
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}

async fn overview(State(dashboard): Shared) -> Page {
    match dashboard.sample.borrow().as_deref() {
        Some(sample) => pages::overview::page(sample, dashboard.reconciled.borrow().as_deref()),
        None => pages::loading(),
    }
}

impl Dashboard {
    fn deployment(&self) -> Option<Arc<Deployment>> {
        self.sample.borrow().as_ref().map(|sample| sample.deployment.clone())
    }

    async fn cached<F>(&self, address: Uri, make: impl FnOnce(Arc<Deployment>) -> F) -> Page
    where
        F: Future<Output = anyhow::Result<Markup>>,
    {
        let Some(deployment) = self.deployment() else { return pages::loading() };
        let page = async {
            make(deployment)
                .await
                .map_or_else(|error| pages::failure(&describe(&error)), |page| Page(StatusCode::OK, page))
        };
        self.cache.get(address.to_string(), page).await
    }
}

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    id: String,
}

async fn show_trace(State(dashboard): Shared, address: Uri, Query(search): Query<Search>) -> Page {
    let id = search.id.trim();
    if id.is_empty() || id.contains('\0') {
        return pages::refusal(
            StatusCode::BAD_REQUEST,
            "Type a message id, an aggregate id or a correlation id into the search box.",
        );
    }
    dashboard.cached(address, async |deployment| Ok(pages::trace::page(&trace::report(&deployment, id).await?))).await
}

async fn list_dead(State(dashboard): Shared, address: Uri, Query(selection): Query<Selection>) -> Page {
    let page = async |deployment: Arc<Deployment>| {
        let listing =
            dead::list(&deployment, &selection.filter(), if selection.pattern.is_some() { 200 } else { 5 }).await?;
        Ok(pages::dead::list(&listing, &selection, dashboard.guard.form_key.as_deref()))
    };
    dashboard.cached(address, page).await
}

async fn show_dead(State(dashboard): Shared, address: Uri, Query(selection): Query<Selection>) -> Page {
    let page = async |deployment: Arc<Deployment>| {
        let listing = dead::list(&deployment, &Selection { retrying: true, ..selection.clone() }.filter(), 1).await?;
        let Some(entry) = listing.groups.into_iter().flat_map(|group| group.messages).next() else {
            return Ok(pages::dead::gone(&selection, &listing.not_checked));
        };
        Ok(pages::dead::message(&entry.detail().await?, dashboard.guard.form_key.as_deref()))
    };
    dashboard.cached(address, page).await
}

#[derive(Deserialize)]
struct Change {
    #[serde(default)]
    key: String,
    action: Action,
    reason: String,
    #[serde(default)]
    confirmed: bool,
}

/// The selection is in the address, and the rest in the form. A discard, or a change to a group, is shown first.
async fn change(
    State(dashboard): Shared,
    Extension(User(user)): Extension<User>,
    headers: HeaderMap,
    Query(selection): Query<Selection>,
    Form(change): Form<Change>,
) -> Page {
    if let Err((status, why)) = dashboard.guard.admit_change(&headers, &change.key) {
        return pages::refusal(status, why);
    }
    let reason = change.reason.trim();
    if reason.is_empty() || (selection.id.is_none() && selection.pattern.is_none()) {
        return pages::refusal(
            StatusCode::BAD_REQUEST,
            "Nothing was changed. Choose a message or a group, and give a reason.",
        );
    }
    let Some(deployment) = dashboard.deployment() else { return pages::loading() };
    let apply = async {
        if !change.confirmed && (change.action == Action::Discard || selection.id.is_none()) {
            let listing = dead::list(&deployment, &selection.filter(), 0).await?;
            return Ok(pages::dead::confirm(&listing, &selection, change.action, reason, &change.key));
        }
        let actor = user.map_or("dashboard".to_owned(), |user| format!("{user} (dashboard)"));
        let author = Author { actor, reason: reason.to_owned() };
        let changed = dead::act(&deployment, &selection.filter(), change.action, &author, |_| {}).await;
        dashboard.cache.clear().await;
        anyhow::Ok(pages::dead::done(changed?, change.action, &selection))
    };
    apply.await.map_or_else(|error| pages::failure(&describe(&error)), |page| Page(StatusCode::OK, page))
}
