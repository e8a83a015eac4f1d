//! The faults. Each one is caused, held for a while and healed, but the next does not wait for the recovery.

use std::time::Duration;

use jetbox_testkit::{Proxy, eventually};
use tokio::time::sleep;

use super::cast::{Cast, Member};
use crate::Topology;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillRelay,
    FreezeRelay,
    KillConsumer,
    FreezeConsumer,
    StopProducerDatabase,
    StopConsumerDatabase,
    KillBroker,
    OlderStore,
    EmptyStore,
    Cut,
    Delay,
    BlackHole,
    LeaderChange,
}

use Fault::*;

const ALL: [Fault; 13] = [
    KillRelay,
    FreezeRelay,
    KillConsumer,
    FreezeConsumer,
    StopProducerDatabase,
    StopConsumerDatabase,
    KillBroker,
    OlderStore,
    EmptyStore,
    Cut,
    Delay,
    BlackHole,
    LeaderChange,
];

impl Fault {
    /// Every kind once in a random order, and again, so that even a short run meets them all.
    pub fn schedule(topology: Topology, random: &mut fastrand::Rng) -> impl Iterator<Item = Self> {
        let round = move || {
            let mut round: Vec<_> =
                ALL.into_iter().filter(|fault| *fault != LeaderChange || topology == Topology::Cluster).collect();
            random.shuffle(&mut round);
            round
        };
        std::iter::repeat_with(round).flatten()
    }

    /// Returns what it did.
    pub async fn cause(self, cast: &mut Cast, random: &mut fastrand::Rng) -> String {
        let hold = Duration::from_millis(random.u64(100..2000));
        // One freeze in three outlasts the lease.
        let freeze = if random.u8(..3) == 0 { hold + Duration::from_secs(11) } else { hold };
        let (consumer, node) = (random.usize(..cast.consumers.len()), random.usize(..cast.rig.nodes.len()));
        let (hits_relay, hits_database) = (random.bool(), random.bool());
        let relay = cast.leading_relay().await.unwrap_or(0);
        let is_relay =
            matches!(self, KillRelay | FreezeRelay) || (hits_relay && matches!(self, Cut | Delay | BlackHole));
        let (member, name) = match is_relay {
            true => (&mut cast.relays[relay], format!("relay {relay}")),
            false => (&mut cast.consumers[consumer], format!("consumer {consumer}")),
        };
        assert!(member.process.is_running(), "{name} has ended by itself");

        match self {
            KillRelay | KillConsumer => {
                member.process.kill();
                sleep(hold).await;
                member.process.restart();
                format!("kill -9 of {name}")
            }
            FreezeRelay | FreezeConsumer => {
                member.process.freeze();
                sleep(freeze).await;
                member.process.thaw();
                format!("{name} frozen for {freeze:.1?}")
            }
            Cut | Delay | BlackHole => {
                self.disturb(member, hits_database, hold).await;
                format!("{self:?} between {name} and {}", if hits_database { "PostgreSQL" } else { "NATS" })
            }
            StopProducerDatabase | StopConsumerDatabase => {
                let server = &mut cast.rig.servers[usize::from(self == StopConsumerDatabase)];
                server.kill();
                sleep(hold).await;
                server.restart().await;
                format!("{self:?}")
            }
            KillBroker => {
                cast.rig.nodes[node].kill();
                sleep(hold).await;
                cast.rig.nodes[node].restart().await;
                format!("kill -9 of NATS node {node}")
            }
            OlderStore | EmptyStore => {
                let vanished = cast.witness.lose_store(&mut cast.rig, self == EmptyStore).await;
                format!("{self:?} on every NATS node; {vanished} unread messages vanished")
            }
            LeaderChange => {
                eventually(true, async || step_down(cast).await.is_some()).await;
                "the stream's leader stepped down".to_owned()
            }
        }
    }

    async fn disturb(self, member: &Member, hits_database: bool, hold: Duration) {
        let proxies = if hits_database { std::slice::from_ref(&member.database) } else { &member.brokers };
        let silenced = || proxies.iter().map(Proxy::silenced).sum::<u64>();
        let before = silenced();
        for proxy in proxies {
            match self {
                Cut => proxy.refuse(),
                Delay => proxy.delay(hold / 10),
                _ => proxy.black_hole(),
            }
        }
        sleep(hold).await;
        if self == BlackHole {
            eventually(true, async || silenced() > before).await;
        }
        proxies.iter().for_each(Proxy::heal);
    }
}

async fn step_down(cast: &Cast) -> Option<()> {
    let stream = cast.rig.stream().await?;
    let reply = stream.jetstream.client.request(format!("$JS.API.STREAM.LEADER.STEPDOWN.{}", stream.name), "".into());
    let reply: serde_json::Value = serde_json::from_slice(&reply.await.ok()?.payload).ok()?;
    (reply["success"] == true).then_some(())
}
