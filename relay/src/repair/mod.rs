//! Keeps a queue's stream as the queue asks for it, and holding all that the broker has confirmed.

mod prepare;
mod settings;
mod take_back;

pub(crate) use prepare::prepare;
pub(crate) use settings::is_current;
