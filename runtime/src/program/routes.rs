use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use futures_util::future::BoxFuture;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::StartError;
use crate::Health;

const BUCKETS: &[f64] = &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 15., 60., 300., 3600.];

/// `/healthz`, `/readyz` and `/metrics`. Installs the process's metrics recorder, so call it once.
pub fn routes(health: Health) -> Result<Router, StartError> {
    let recorder = PrometheusBuilder::new().set_buckets(BUCKETS).and_then(PrometheusBuilder::install_recorder);
    let metrics = recorder.map_err(|error| StartError(format!("cannot record metrics: {error}")))?;
    let samples = metrics.clone();
    // Samples pile up until they are folded into buckets, which otherwise happens only when someone scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            samples.run_upkeep();
        }
    });

    fn verdict(result: Result<(), String>) -> (StatusCode, String) {
        result.map_or_else(|why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"), |()| (StatusCode::OK, "ok\n".into()))
    }
    let readiness = health.clone();
    let render = async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render());
    Ok(Router::new()
        .route("/healthz", get(async move || verdict(health.live())))
        .route("/readyz", get(async move || verdict(readiness.ready())))
        .route("/metrics", get(render)))
}

/// Listens on `address`, which is `host:port` or `:port`, and serves `router` in the background. The task ends once
/// `shutdown` is cancelled and open requests have finished, or 10 s later.
pub async fn serve(address: &str, router: Router, shutdown: CancellationToken) -> Result<JoinHandle<()>, StartError> {
    start(address, router, shutdown).await
}

/// Boxed, so that it is compiled here, and not again in each crate that awaits it.
fn start(
    address: &str,
    router: Router,
    shutdown: CancellationToken,
) -> BoxFuture<'_, Result<JoinHandle<()>, StartError>> {
    Box::pin(async move { Ok(serve_on(listen(address).await?, router, shutdown)) })
}

/// `address` is `host:port`, or `:port` for every interface.
#[doc(hidden)]
pub async fn listen(address: &str) -> Result<TcpListener, StartError> {
    let address = address.trim();
    let full = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
    let refusal =
        |error| StartError(format!("cannot listen on {address:?}: {error}; give --http-addr a free host:port"));
    let listener = TcpListener::bind(full).await.map_err(refusal)?;
    let bound = listener.local_addr().map_err(refusal)?;
    tracing::info!(address = %bound, "serving HTTP");
    Ok(listener)
}

/// Serves in the background. The task ends once `shutdown` is cancelled and open requests have finished, or 10 s later.
#[doc(hidden)]
pub fn serve_on(listener: TcpListener, router: Router, shutdown: CancellationToken) -> JoinHandle<()> {
    tokio::spawn(async move {
        let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let deadline = async {
            shutdown.cancelled().await;
            tokio::time::sleep(Duration::from_secs(10)).await;
        };
        tokio::select! {
            _ = server => {}
            () = deadline => tracing::warn!("closing HTTP requests that did not finish"),
        }
    })
}
