//! `jetbox dashboard`: the same reports as the commands, as web pages and as metrics.
//!
//! One [`sampler`] asks the servers, and every viewer reads its latest sample. Other pages share a short-lived cache.

mod cache;
mod changes;
mod exporter;
mod forms;
mod guard;
mod pages;
mod routes;
mod sampler;
mod scaling;
mod selection;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jetbox_runtime::program;
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};

use self::cache::Cache;
use self::changes::Changes;
use self::guard::Guard;
use self::sampler::{Reconciled, Sample};
use crate::query::reconcile::Comparison;
use crate::query::{Deployment, Sources};

pub struct Settings {
    pub sources: Sources,
    pub token: Option<String>,
    pub allow_changes: bool,
    pub refresh: Duration,
    pub reconcile: Option<(Comparison, Duration)>,
}

struct Dashboard {
    sources: Sources,
    guard: Guard,
    cache: Cache,
    changes: Changes,
    refresh: Duration,
    /// `None` until the servers have first been asked.
    sample: watch::Sender<Option<Arc<Sample>>>,
    /// Asks for the next sample at once.
    has_changed: Notify,
    reconciled: watch::Sender<Option<Arc<Reconciled>>>,
}

impl Dashboard {
    fn deployment(&self) -> Option<Arc<Deployment>> {
        self.sample.borrow().as_ref().map(|sample| sample.deployment.clone())
    }
}

/// Serves the dashboard until SIGTERM or Ctrl-C.
pub async fn serve(listener: TcpListener, settings: Settings) -> anyhow::Result<()> {
    let Settings { sources, token, allow_changes, refresh, reconcile } = settings;
    let (guard, cache) = (Guard::new(token, allow_changes), Cache::new(refresh));
    let dashboard = Arc::new(Dashboard {
        sources,
        has_changed: Notify::new(),
        guard,
        cache,
        changes: Changes::default(),
        refresh,
        sample: watch::Sender::new(None),
        reconciled: watch::Sender::new(None),
    });
    let server = program::serve_on(listener, routes::router(dashboard.clone()), program::shutdown_on_signal()?);
    // The two loops run in this task, not in spawned ones, so that the process ends if either of them panics.
    tokio::select! {
        served = server => served.context("the server failed"),
        never = sampler::sample(&dashboard) => match never {},
        never = sampler::reconcile(&dashboard, reconcile) => match never {},
    }
}
