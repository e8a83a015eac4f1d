//! A consumer as a sidecar. The SDK's engine reads, orders, retries and records. This program only supplies the
//! engine's `Executor`, which hands messages to another process.
//!
//! `flags` describes the consumer. For each attempt, `format` builds the headers and the body, and `target` sends them
//! and interprets the answer. With `--pipe` there is no target: `pipe` hands the messages to the parent process.

mod flags;
mod format;
mod pipe;
mod target;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use futures_util::future::OptionFuture;
use jetbox_consumer::{Broker, Consumer, Handler, Mode};
use jetbox_runtime::program::{self, CancellationToken};
use jetbox_runtime::trouble::describe;

use crate::flags::Flags;
use crate::format::Formatter;
use crate::pipe::Pipe;
use crate::target::{Sender, Target};

// One thread: it only waits for sockets, and handing that between threads costs more than it gains.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // A library learns of every error through the pipe, even of one in the flags.
    let is_piped = std::env::args_os().any(|argument| argument == "--pipe");
    let flags = Flags::try_parse().unwrap_or_else(|error| {
        if is_piped && error.use_stderr() {
            pipe::report(error.to_string().split("\n\n").next().unwrap_or_default().trim_start_matches("error: "));
        }
        error.exit()
    });
    let result = run(flags).await;
    if is_piped && let Err(error) = &result {
        pipe::report(&jetbox_runtime::trouble::with_remedy(error.to_string()));
    }
    program::exit(result)
}

async fn run(flags: Flags) -> Result<(), Box<dyn Error>> {
    let _logs = flags.log.install()?;
    let (pool, broker) = (flags.database.lazy_pool()?, flags.broker.broker()?);
    let (pipe, consumer, shutdown) = if flags.pipe {
        let (pipe, consumer) = Pipe::open(&flags).await?;
        (Some(pipe), consumer, CancellationToken::new())
    } else {
        (None, sidecar(&flags, &broker)?, program::shutdown_on_signal()?)
    };
    if let Some(address) = &flags.http_addr {
        program::serve(address, program::routes(consumer.health())?, shutdown.clone()).await?;
    }
    tokio::select! {
        result = consumer.run(pool, broker, shutdown.cancelled()) => result.map_err(|error| with_remedy(&error).into()),
        Some(Err(error)) = OptionFuture::from(pipe.map(|pipe| pipe.read_answers(shutdown.clone()))) => Err(error.into()),
    }
}

/// The consumer that sends its messages to `--to`.
fn sidecar(flags: &Flags, broker: &Broker) -> Result<Consumer, Box<dyn Error>> {
    let (target, reads) = (Target::new(&flags.target, broker)?, flags.reads()?);
    let mode = flags.mode(&target)?;
    let formatter = Formatter::new(flags.format(), broker.current_namespace(), &flags.queue());
    let is_webhook = matches!(target, Target::Http(_)) && mode == Mode::Call;
    let handler = Handler::external("push", &reads, mode, Arc::new(Sender { target, formatter }));
    Ok(flags.consumer(&reads, is_webhook).handler(handler))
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
