//! The `jetbox` command. [`query`] reads a deployment, and [`change`] changes it. [`commands`] offers both in a
//! terminal, and [`dashboard`] in a browser. [`dev`] runs private servers to try Jetbox on.

// Each module uses only those listed below it.
//
//     commands    the subcommands: their flags, and what they print
//     dashboard   the web pages, and the exporter of metrics
//     dev         private servers for `jetbox dev`
//     change      what an operator can change, shared by the subcommands and the dashboard
//     query       what an operator can find out, shared likewise
//     files       reads an argument of the form `@FILE`
//     output      text and tables for a terminal

/// Builds a query and binds its parameters in order, as `sqlx::query!` does. That macro cannot be used here, because it
/// needs a database at compile time.
macro_rules! sql {
    ($sql:expr $(, $parameter:expr)* $(,)?) => { sqlx::query($sql)$(.bind($parameter))* };
}

mod change;
mod commands;
mod dashboard;
mod dev;
mod files;
mod output;
mod query;

use std::process::ExitCode;

use jetbox_runtime::program::typed;

#[tokio::main]
async fn main() -> ExitCode {
    ExitCode::from(commands::run().await.exit_code())
}
