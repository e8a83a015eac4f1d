//! The consumer's SQL. Nothing here sets session state, so it all works through a pooler in transaction mode.
//!
//! An instance has one [`Session`] for its leases, and a [`Pool`] for all else. Workers run transactions on that
//! through a [`Connection`], and the other tasks run single statements through the [`Store`]. An operator's requests
//! use the caller's own pool.

mod ahead;
mod claims;
mod connection;
mod groups;
mod operator;
mod parking;
mod pool;
mod queries;
mod registration;
mod session;
mod splitting;
mod sql;
mod tenants;
mod tokens;

pub(crate) use claims::{Claim, Claimed};
pub(crate) use connection::{Connection, LINGER, Store};
pub(crate) use parking::Wait;
pub(crate) use pool::Pool;
pub(crate) use queries::{DueRow, LoadedRow, TenantPage};
pub(crate) use registration::{Registered, add_partitions, register, withdraw};
pub(crate) use session::{Lease, Roster, Session};
pub(crate) use sql::{Committed, error_code, is_fenced};
pub(crate) use tenants::ParkedBacklog;
pub(crate) use tokens::{Step, TokenRequest, TokenStatus, login_that_cannot_end_claims};
