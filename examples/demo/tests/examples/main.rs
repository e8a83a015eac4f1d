//! The examples, and what an operator sees of them, with every program as a real process.

mod browser;
mod contracts;
mod languages;
mod metrics;
mod orders;
mod traces;
#[allow(dead_code, reason = "the tests of `jetbox` use the rest")]
#[path = "../../../../cli/tests/cli/webdriver.rs"]
mod webdriver;
