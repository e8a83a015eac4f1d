//! Figures for the manual. Each prints what it found, and returns whether that is within its limit.

mod bulk;
mod catch_up;
mod handover;
mod jobs;
mod memory;
mod migration;
mod parked;
mod repair;
mod reports;
mod tenants;

pub use bulk::bulk;
pub use catch_up::catch_up;
pub use handover::handover;
pub use jobs::jobs;
pub use memory::memory;
pub use migration::{MigrationFlags, migration};
pub use parked::parked;
pub use repair::repair;
pub use reports::reports;
pub use tenants::{TenantFlags, tenants};
