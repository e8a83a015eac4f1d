//! The addresses, and what each one asks of the query layer.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use maud::Markup;
use serde::Deserialize;

use super::cache::Page;
use super::forms::{self, WhichChange};
use super::guard::User;
use super::pages::history::Period;
use super::selection::{Selection, WhichConsumer};
use super::{Dashboard, exporter, pages};
use crate::change::consumer::Target;
use crate::query::dead::{self, Part};
use crate::query::{Deployment, describe, history, trace};

/// A change that ends within this time shows its result at once.
const CHANGE_PATIENCE: Duration = Duration::from_millis(1500);
const CHANGES_ON_A_PAGE: u16 = 100;
/// Longer than any query's deadline, so only a sampler that is stuck misses it.
const SAMPLE_PATIENCE: Duration = Duration::from_secs(300);
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
    img-src 'self' data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

type Shared = State<Arc<Dashboard>>;

pub(super) fn router(dashboard: Arc<Dashboard>) -> Router {
    let asset = |kind: &'static str, body: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], body));
    Router::new()
        .route("/", get(overview))
        .route("/trace", get(show_trace))
        .route("/dead", get(list_dead))
        .route("/dead/message", get(show_dead))
        .route("/dead/change", post(forms::dead))
        .route("/consumer", get(show_consumer))
        .route("/consumer/change", post(forms::consumer))
        .route("/change", get(show_change).post(forms::confirm))
        .route("/history", get(show_history))
        .route("/results", get(show_results))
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

#[derive(Deserialize)]
struct Focus {
    queue: Option<String>,
    page: Option<u32>,
}

async fn show_results(State(dashboard): Shared, Query(focus): Query<Focus>) -> Page {
    match dashboard.reconciled.borrow().as_deref() {
        Some(reconciled) => Page(StatusCode::OK, pages::results::page(reconciled, focus.page.unwrap_or(1).max(1))),
        None => pages::refusal(StatusCode::NOT_FOUND, "Start the dashboard with --expected and --actual."),
    }
}

async fn overview(State(dashboard): Shared, Query(focus): Query<Focus>) -> Page {
    let (news, reconciled) = (pages::change::news(&dashboard.changes.news()), dashboard.reconciled.borrow().clone());
    match dashboard.sample.borrow().as_deref() {
        Some(sample) => pages::overview::page(sample, reconciled.as_deref(), focus.queue.as_deref(), news),
        None => pages::loading(),
    }
}

impl Dashboard {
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
        let listing = dead::list(&deployment, &selection.filter(), selection.part(), |_| {}).await?;
        Ok(pages::dead::list(
            &listing,
            &selection,
            pages::change::news(&dashboard.changes.news()),
            dashboard.guard.form_key.as_deref(),
        ))
    };
    dashboard.cached(address, page).await
}

async fn show_dead(State(dashboard): Shared, address: Uri, Query(selection): Query<Selection>) -> Page {
    let page = async |deployment: Arc<Deployment>| {
        let listing = dead::list(
            &deployment,
            &Selection { retrying: true, ..selection.clone() }.filter(),
            Part::first(1),
            |_| {},
        )
        .await?;
        let Some(entry) = listing.groups.into_iter().flat_map(|group| group.messages).next() else {
            return Ok(pages::dead::gone(&selection, &listing.not_checked));
        };
        Ok(pages::dead::message(&entry.detail().await?, dashboard.guard.form_key.as_deref()))
    };
    dashboard.cached(address, page).await
}

async fn show_consumer(State(dashboard): Shared, address: Uri, Query(which): Query<WhichConsumer>) -> Page {
    let page = async |deployment: Arc<Deployment>| {
        let target = Target::find(&deployment, &which.name, Some(&which.queue)).await?;
        Ok(pages::consumer::page(&target, &which, dashboard.guard.form_key.as_deref()))
    };
    dashboard.cached(address, page).await
}

async fn show_history(State(dashboard): Shared, address: Uri, Query(period): Query<Period>) -> Page {
    let page = async |deployment: Arc<Deployment>| {
        Ok(pages::history::page(&history::report(&deployment, &period.filter(), CHANGES_ON_A_PAGE).await?, &period))
    };
    dashboard.cached(address, page).await
}

async fn show_change(State(dashboard): Shared, Query(which): Query<WhichChange>) -> Page {
    let Some(change) = dashboard.changes.get(&which.id) else { return pages::change::unknown() };
    change.wait(CHANGE_PATIENCE).await;
    pages::change::page(&change)
}
