//! The `jetbox` command. [`query`] finds things out, [`commands`] prints them, and [`dashboard`] serves them.

mod commands;
mod dashboard;
mod output;
mod query;

use std::process::ExitCode;

use jetbox_runtime::program::typed;

#[tokio::main]
async fn main() -> ExitCode {
    match commands::Cli::read().run().await {
        Ok(verdict) => ExitCode::from(verdict.exit_code()),
        Err(error) => {
            eprintln!("error: {}", output::plain(&query::describe(&error)));
            ExitCode::from(query::Verdict::NotChecked.exit_code())
        }
    }
}
