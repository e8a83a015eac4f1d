//! What `jetbox dev` runs on: a folder, and the two servers whose files are in it.

mod home;
mod servers;

pub use home::Home;
pub use servers::Servers;
