//! The addresses, and what each one asks of the query layer.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use super::forms;
use super::pages::Page;
use super::pages::history::Period;
use super::sampler::Sample;
use super::selection::{Selection, Wanted, WhichConsumer};
use super::{Dashboard, exporter, pages};
use crate::query::dead::{self, Part};
use crate::query::trace::{self, Search};
use crate::query::{Deployment, Unknown, history};

/// A change that ends within this time shows its result at once.
const CHANGE_PATIENCE: Duration = Duration::from_millis(1500);
/// After this long with no new sample, the health check fails. It is longer than any query's deadline, so only a stuck
/// sampler exceeds it.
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
        .route("/dead/change", post(forms::submit))
        .route("/consumer", get(show_consumer))
        .route("/consumer/change", post(forms::submit))
        .route("/change", get(show_change).post(forms::confirm))
        .route("/history", get(show_history))
        .route("/results", get(show_results))
        .route("/runbook", get(async || pages::runbook::page()))
        .route("/metrics", get(metrics))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .fallback(async || pages::refusal(StatusCode::NOT_FOUND, "There is no such page."))
        .layer(middleware::from_fn_with_state(dashboard.clone(), guard))
        // These are outside the guard, because probes have no token. They reveal nothing about the deployment.
        .route("/healthz", get(health))
        .route("/readyz", get(health))
        .with_state(dashboard)
}

async fn guard(State(dashboard): Shared, mut request: Request, next: Next) -> Response {
    let mut response = match dashboard.guard.admit(request.headers()) {
        Ok(user) => {
            request.extensions_mut().insert(user);
            in_plain_words(next.run(request).await).await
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

/// Turns axum's own refusal of an address or a form into a page.
async fn in_plain_words(response: Response) -> Response {
    let is_page =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    let status = response.status();
    if is_page || !status.is_client_error() {
        return response;
    }
    let body = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let why = match (status, String::from_utf8_lossy(&body).split_once(": ")) {
        (StatusCode::PAYLOAD_TOO_LARGE, _) => {
            "That form is too large. The command line takes larger payloads.".to_owned()
        }
        (StatusCode::METHOD_NOT_ALLOWED, _) => "That address is only for a form. Start from the overview.".to_owned(),
        (_, Some((_, detail))) => format!("Part of that address or form cannot be used. See {detail}."),
        (_, None) => "That is not one of the dashboard's forms.".to_owned(),
    };
    pages::refusal(status, &why).into_response()
}

async fn health(State(dashboard): Shared) -> (StatusCode, &'static str) {
    let age = dashboard.sample.borrow().as_ref().map(|sample| sample.taken.elapsed());
    let is_stuck = age > Some(SAMPLE_PATIENCE + dashboard.refresh);
    if is_stuck { (StatusCode::SERVICE_UNAVAILABLE, "the sampler is stuck\n") } else { (StatusCode::OK, "ok\n") }
}

async fn metrics(State(dashboard): Shared) -> impl IntoResponse {
    let text = exporter::render(dashboard.sample.borrow().as_deref(), dashboard.reconciled.borrow().as_deref());
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}

async fn show_results(State(dashboard): Shared, Query(wanted): Query<Wanted>) -> Page {
    match dashboard.reconciled.borrow().as_deref() {
        Some(reconciled) => pages::results::page(reconciled, wanted.page.unwrap_or(1).max(1)),
        None => pages::refusal(StatusCode::NOT_FOUND, "Start the dashboard with --expected and --actual."),
    }
}

async fn overview(State(dashboard): Shared, Query(wanted): Query<Wanted>) -> Result<Page, Page> {
    let (news, reconciled) = (pages::change::news(&dashboard.changes.news()), dashboard.reconciled.borrow().clone());
    pages::overview::page(&*dashboard.latest()?, reconciled.as_deref(), wanted.queue.as_deref(), news)
}

impl Dashboard {
    /// The latest sample, or a page that says that there is none yet.
    fn latest(&self) -> Result<Arc<Sample>, Page> {
        self.sample.borrow().clone().ok_or_else(pages::loading)
    }

    /// Serves a page that has queries of its own, from the cache or else from `make`.
    async fn cached<F>(&self, address: Uri, make: impl FnOnce(Arc<Deployment>) -> F) -> Page
    where
        F: Future<Output = anyhow::Result<Page>>,
    {
        let Some(deployment) = self.deployment() else { return pages::loading() };
        let page = async {
            match make(deployment).await {
                Ok(page) => page,
                Err(error) if error.is::<Unknown>() => pages::refusal(StatusCode::NOT_FOUND, &error.to_string()),
                Err(error) => pages::failure(&self.sources.explain(&error).await),
            }
        };
        self.cache.get(address.to_string(), page).await
    }
}

async fn show_trace(State(dashboard): Shared, address: Uri, Query(wanted): Query<Wanted>) -> Result<Page, Page> {
    let no_id = "Type a message id, an aggregate id or a correlation id into the search box.".to_owned();
    let search = wanted.header.as_deref().map_or(wanted.id.map(Search::Id).ok_or(no_id), Search::header);
    let search = search.map_err(|why| pages::refusal(StatusCode::BAD_REQUEST, &why))?;
    let page = async |deployment: Arc<Deployment>| {
        Ok(pages::trace::page(&trace::report(&deployment, &search, |_| {}).await?, &search))
    };
    Ok(dashboard.cached(address, page).await)
}

async fn list_dead(State(dashboard): Shared, address: Uri, Query(mut selection): Query<Selection>) -> Page {
    let page = async |deployment: Arc<Deployment>| {
        let mut listing = dead::list(&deployment, &selection.filter(), selection.part(), |_| {}).await?;
        if selection.page() > selection.pages(&listing) {
            selection.page = Some(selection.pages(&listing));
            listing = dead::list(&deployment, &selection.filter(), selection.part(), |_| {}).await?;
        }
        let news = pages::change::news(&dashboard.changes.news());
        Ok(pages::dead::list(&listing, &selection, news, dashboard.guard.form_key.as_deref()))
    };
    dashboard.cached(address, page).await
}

async fn show_dead(State(dashboard): Shared, address: Uri, Query(selection): Query<Selection>) -> Page {
    let page = async |deployment: Arc<Deployment>| {
        let (selection, key) = (Selection { retrying: true, ..selection }, dashboard.guard.form_key.as_deref());
        let listing = dead::list(&deployment, &selection.filter(), Part::first(5), |_| {}).await?;
        Ok(match listing.entries().next() {
            None => pages::dead::gone(&selection, &listing.not_checked),
            Some(entry) if listing.total == 1 => pages::dead::message(&entry.detail(&deployment).await?, key),
            Some(_) => pages::dead::list(&listing, &selection, maud::html! {}, key),
        })
    };
    dashboard.cached(address, page).await
}

async fn show_consumer(State(dashboard): Shared, Query(which): Query<WhichConsumer>) -> Result<Page, Page> {
    pages::consumer::page(&*dashboard.latest()?, &which, dashboard.guard.form_key.as_deref())
}

async fn show_history(State(dashboard): Shared, address: Uri, Query(period): Query<Period>) -> Page {
    let page = async |deployment: Arc<Deployment>| {
        Ok(pages::history::page(&history::report(&deployment, &period.filter(), true).await?, &period))
    };
    dashboard.cached(address, page).await
}

async fn show_change(State(dashboard): Shared, Query(which): Query<Wanted>) -> Page {
    let Some(change) = dashboard.changes.get(which.id.as_deref()) else { return pages::change::unknown() };
    change.wait(CHANGE_PATIENCE).await;
    pages::change::page(&change)
}
