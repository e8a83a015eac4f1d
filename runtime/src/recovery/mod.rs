//! How a relay or a consumer waits for its servers, reconnects to them, and reports its trouble meanwhile.

mod record;
mod servers;

pub use record::{REPORT_LIFE, TroubleReport, ask_for_trouble};
pub use servers::{Program, Recovery, process_name};

pub use crate::health::{PATIENCE, Pulse, Running};
