//! A consumer as a sidecar. The SDK's engine reads, orders, retries and records. This program only supplies the
//! engine's `Executor`, which hands messages to another process.
//!
//! `flags` describes the consumer. For each attempt, `format` builds the headers and the body, and `target` sends them
//! and interprets the answer.

mod flags;
mod format;
mod target;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use jetbox_consumer::{Contract, Handler, Mode};
use jetbox_runtime::program;
use jetbox_runtime::trouble::describe;

use crate::flags::Flags;
use crate::format::Formatter;
use crate::target::{Sender, Target};

// One thread: it only waits for sockets, and handing that between threads costs more than it gains.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    program::exit(run(Flags::parse()).await)
}

async fn run(flags: Flags) -> Result<(), Box<dyn Error>> {
    let _logs = flags.log.install()?;
    let (pool, broker) = (flags.database.lazy_pool()?, flags.broker.broker()?);
    let target = Target::new(&flags.target, &broker)?;
    let mode = flags.mode(&target)?;
    let formatter = Formatter::new(flags.format, broker.current_namespace(), &flags.queue);
    let is_webhook = matches!(target, Target::Http(_)) && mode == Mode::Call;
    let mut reads = Contract::producer(&flags.queue);
    (reads.takes, reads.takes_other_types) = (flags.types.clone(), flags.types.is_empty());
    let handler = Handler::external("push", &reads, mode, Arc::new(Sender { target, formatter }));
    let consumer = flags.consumer(handler, is_webhook);

    let shutdown = program::shutdown_on_signal()?;
    if let Some(address) = &flags.http_addr {
        program::serve(address, program::routes(consumer.health())?, shutdown.clone()).await?;
    }
    consumer.run(pool, broker, shutdown.cancelled()).await.map_err(|error| with_remedy(&error).into())
}

fn with_remedy(error: &jetbox_consumer::Error) -> String {
    use jetbox_consumer::Error::{Database, Schema};
    let (Database(cause) | Schema(jetbox_core::SchemaError::Database(cause))) = error else { return error.to_string() };
    match cause.as_database_error().and_then(|cause| cause.code()).as_deref() {
        Some("42501") => format!(
            "{}; as the schema's owner, run: select inbox.grant_access('ROLE', 'consumer'), with the role of DATABASE_URL",
            describe(cause)
        ),
        _ => describe(cause),
    }
}
