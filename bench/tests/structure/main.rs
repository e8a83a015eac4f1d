//! The structure that the manual states: imports run one way, and SQL stands only where it belongs.

mod imports;
mod source;
mod sql;
