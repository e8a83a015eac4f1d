//! Stores how much waits for each consumer, so that producers can be asked to slow down.

use std::time::Duration;

use super::chores::Chores;
use super::heartbeat::Heartbeat;
use crate::interruption::Interruption;
use crate::rest::Rest;

const TICK: Duration = Duration::from_secs(1);

pub(crate) async fn measure_consumers(heartbeat: &Heartbeat, chores: &Chores, rest: &Rest) -> Result<(), Interruption> {
    loop {
        // A waiting message grows older, and back-pressure must see that.
        if chores.insist("record the consumers' lag", || heartbeat.measure_consumers()).await? {
            rest.stir();
        }
        rest.pause(TICK).await;
    }
}
