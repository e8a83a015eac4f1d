//! Two outages at once, of which the first also ends first.

use std::time::Duration;

use futures_util::future::join_all;
use jetbox_testkit::Nats;
use tokio::time::sleep;

use super::cast::{Cast, Side};
use super::honesty::Suspects;
use super::reports::Stage;

/// All of one part stop. The producer's database is not among them, since without it no report sees the rest.
#[derive(Debug, Clone, Copy)]
enum Outage {
    Relays,
    Broker,
    Consumers,
    ConsumersDatabase,
}

impl Cast {
    pub async fn overlap(&mut self, suspects: &Suspects, random: &mut fastrand::Rng) -> String {
        let mut all = [Outage::Relays, Outage::Broker, Outage::Consumers, Outage::ConsumersDatabase];
        random.shuffle(&mut all);
        for outage in &all[..2] {
            suspects.add(&[match outage {
                Outage::Relays => Stage::Relay,
                Outage::Broker => Stage::Stream,
                Outage::Consumers | Outage::ConsumersDatabase => Stage::Consumer,
            }]);
            match outage {
                Outage::Relays => self.relays.iter_mut().for_each(|member| member.process.kill()),
                Outage::Broker => self.rig.nodes.iter_mut().for_each(Nats::kill),
                Outage::Consumers => self.consumers.iter_mut().for_each(|member| member.process.kill()),
                Outage::ConsumersDatabase => self.rig.servers[Side::Consumer as usize].kill(),
            }
            sleep(Duration::from_millis(random.u64(2000..10_000))).await;
        }
        for outage in &all[..2] {
            match outage {
                Outage::Relays => self.relays.iter_mut().for_each(|member| member.process.restart()),
                Outage::Broker => _ = join_all(self.rig.nodes.iter_mut().map(Nats::restart)).await,
                Outage::Consumers => self.consumers.iter_mut().for_each(|member| member.process.restart()),
                Outage::ConsumersDatabase => self.rig.servers[Side::Consumer as usize].restart().await,
            }
            sleep(Duration::from_millis(random.u64(1000..5000))).await;
        }
        format!("overlapping outages of {:?}", &all[..2])
    }
}
