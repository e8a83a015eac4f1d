//! A message once it has been received, from the stream or from the database.

mod fingerprint;
mod foreign;
mod group_size;
mod mark;
mod received;
mod report;
mod routes;
mod size;
mod tenant;

pub use fingerprint::fingerprint;
pub use foreign::enveloped;
pub(crate) use group_size::GroupSize;
pub(crate) use mark::Mark;
pub(crate) use received::{Delivery, ParkedRow, Received};
pub(crate) use report::Report;
pub(crate) use routes::{BoundHandler, Route, Routes};
pub(crate) use size::Size;
pub(crate) use tenant::{Tenant, TenantKey};
