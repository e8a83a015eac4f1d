//! The `jetbox` command. [`query`] finds things out, and [`change`] changes them. [`commands`] offers both in a
//! terminal, and [`dashboard`] in a browser. [`dev`] runs private servers to try it all on.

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
