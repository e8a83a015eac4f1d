//! Connections to PostgreSQL on which every wait has a deadline.

mod connections;
mod dial;
mod pooler;
mod statements;

pub use connections::{
    ANSWER_MARGIN, Connections, OPERATOR_LIMIT, Query, Setup, begin_sql, is_connection_lost, on_pool, row_security_sql,
};
pub(crate) use connections::{check_schema, is_transient};
pub use dial::{Need, dial, single, timed_out};
pub use pooler::{POOLED, has_pooler, is_pooled};
pub use statements::is_behind;
pub(crate) use statements::write_trouble;
