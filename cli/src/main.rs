//! The `jetbox` command. [`query`] finds things out, and [`change`] changes them. [`commands`] offers both in a
//! terminal, and [`dashboard`] in a browser. [`dev`] runs private servers to try it all on.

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
    match commands::Cli::read().run().await {
        Ok(verdict) => ExitCode::from(verdict.exit_code()),
        Err(error) => {
            eprintln!("error: {}", output::plain(&error));
            ExitCode::from(query::Verdict::NotChecked.exit_code())
        }
    }
}
