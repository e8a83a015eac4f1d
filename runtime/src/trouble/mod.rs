//! What is failing in a program, for how long, and how to say it.

mod cause;
mod describe;
mod interruption;
mod list;

pub use cause::{Cause, Server};
pub use describe::{describe, with_remedy};
pub use interruption::Interruption;
pub(crate) use list::START;
pub use list::{STEP_DOWN_AFTER, Trouble, Troubles, Work};
