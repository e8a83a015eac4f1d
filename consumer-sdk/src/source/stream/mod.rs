//! Reading one partition, from taking its lease to handing it over.
//!
//! The checkpoint in the database says what has been handled. The durable (the JetStream consumer on the broker) only
//! delivers what comes after it, and after any error it is replaced by a new one that starts from the checkpoint.
//! Handlers carry on meanwhile, and the inbox absorbs the messages that are delivered twice.
//!
//! The stream may lack any message, so each one carries a number and the number of its predecessor. The `pump` checks
//! those, and `catch_up` fetches what is missing from the relay. Both put messages into the lanes through `feed`.
//!
//! A stream that Jetbox does not feed has neither numbers nor a relay, and `foreign` reads it.

mod catch_up;
mod checkpoint;
mod crowding;
mod durable;
mod feed;
mod foreign;
mod overflow;
mod pump;
mod range;
mod reader;

pub(crate) use reader::read_partition;
