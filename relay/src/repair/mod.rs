//! Makes sure that a queue's stream has the queue's settings, and every message that the broker has confirmed.
//!
//! JetStream confirms a message before it syncs it to disk, so a crash can lose confirmed messages. There are two cures:
//!
//! - If the end of the stream is lost, or all of it, `take_back` deletes the receipts of the lost messages. They are
//!   then pending again, and the pipeline publishes them in their original order.
//! - If the start or the middle is lost, later messages have already overtaken the lost ones. `restore` asks for copies
//!   of them, which are sent like replays.
//!
//! Jetbox's consumers need neither, because they fetch what they miss from the relay (see `answers`). Repair is for
//! programs that read the stream directly, and for consumers that are added later.
//!
//! A round starts in `prepare`. It compares the stream with the *anchor*, the last message that the broker confirmed,
//! and with the stream's *label*, the JSON that the relay keeps in the stream's description. `restore` runs during the
//! round, each time that `upkeep` looks at the stream.

mod generation;
mod prepare;
mod restore;
mod settings;
mod take_back;

pub(crate) use prepare::{anchor_holds, prepare};
pub(crate) use restore::restore;
pub(crate) use settings::{accept, is_current};
