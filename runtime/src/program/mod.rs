//! The start-up that Jetbox's own binaries share, and that a service may borrow: flags, logs, signals and routes.

mod flags;
mod logs;
#[cfg(feature = "otlp")]
mod otlp;
mod routes;
#[doc(hidden)]
pub mod typed;

use std::fmt::Display;
use std::process::ExitCode;

pub use flags::{BrokerFlags, DatabaseFlags};
pub use logs::{LogFlags, Logs};
pub use routes::{listen, routes, serve, serve_on};
use tokio::signal::unix::{SignalKind, signal};
pub use tokio_util::sync::CancellationToken;

/// Why a program could not start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

impl StartError {
    fn new(why: impl Display) -> Self {
        Self(why.to_string())
    }
}

/// A token that is cancelled by SIGTERM or Ctrl-C.
pub fn shutdown_on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let guard = shutdown.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        drop(guard);
    });
    Ok(shutdown)
}

/// Prints an error as one line on standard error, and gives the exit code for `main`.
#[doc(hidden)]
pub fn exit(result: Result<(), impl Display>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", crate::trouble::with_remedy(error.to_string()));
            ExitCode::FAILURE
        }
    }
}
