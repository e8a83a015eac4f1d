//! The kinds of fault. Each one is caused, held for a while and ended.

use std::time::Duration;

use clap::ValueEnum;
use jetbox_testkit::{Proxy, eventually};
use tokio::time::sleep;

use super::cast::{Cast, Member, Side};
use super::honesty::{OBJECTIVE, Suspects};
use super::losses::Losses;
use super::reports::Stage;
use super::workers::Workers;
use crate::Topology;

/// Of a relay's lead, and of a consumer's partitions.
const LEASE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(super) enum Fault {
    KillRelay,
    FreezeRelay,
    KillConsumer,
    FreezeConsumer,
    StopDatabase,
    KillBroker,
    OlderStore,
    EmptyStore,
    Cut,
    Delay,
    BlackHole,
    LeaderChange,
    Failover,
    ReadOnly,
    ConnectionLimit,
    TableLock,
    IsolatedNode,
    DatabasePassword,
    NatsPassword,
    LowerLimits,
    ClockStep,
    DatabaseDiskFull,
    BrokerDiskFull,
    Flood,
    Purge,
    Holes,
    TruncatedFiles,
    Grow,
    Pause,
    Erase,
    PastRetention,
    OldInbox,
    Copy,
    Overlap,
}

use Fault::*;

impl Fault {
    /// Each of `kinds` once in a random order, and again, so that even a short run meets them all.
    pub fn schedule(
        kinds: &[Self],
        topology: Topology,
        workers: Workers,
        random: &mut fastrand::Rng,
    ) -> impl Iterator<Item = Self> {
        let mut round = if kinds.is_empty() { Self::value_variants() } else { kinds }.to_vec();
        round.retain(|fault| match fault {
            LeaderChange | IsolatedNode => topology == Topology::Cluster,
            // A stream whose replicas have all lost files never elects a leader again.
            TruncatedFiles => topology == Topology::Single,
            // A library uses its application's own pool, and those of the workers know one host and one password.
            Failover | DatabasePassword => workers == Workers::Rust,
            _ => true,
        });
        assert!(!round.is_empty(), "those kinds need the other topology, or other consumers");
        std::iter::repeat_with(move || {
            random.shuffle(&mut round);
            round.clone()
        })
        .flatten()
    }

    pub fn loses_messages(self) -> bool {
        matches!(self, OlderStore | EmptyStore | Purge | Holes | TruncatedFiles)
    }

    /// A new message then waits behind many that are sent or read again.
    pub fn leaves_a_backlog(self) -> bool {
        self.loses_messages() || matches!(self, PastRetention | OldInbox | Overlap)
    }

    pub fn hits_broker(self) -> bool {
        self.loses_messages()
            || matches!(self, KillBroker | LeaderChange | IsolatedNode | LowerLimits | BrokerDiskFull | Overlap)
    }

    /// Tells `suspects` first where the fault lies. Returns what it did.
    pub async fn cause(self, cast: &mut Cast, suspects: &Suspects, random: &mut fastrand::Rng) -> String {
        let short = Duration::from_millis(random.u64(100..2000));
        let hold = match random.u8(..8) {
            0 => short + OBJECTIVE + Duration::from_secs(4),
            1 => short + LEASE,
            _ => short,
        };
        let (consumer, node) = (random.usize(..cast.consumers.len()), random.usize(..cast.rig.nodes.len()));
        let side = match self {
            KillRelay | FreezeRelay | Copy => Side::Producer,
            KillConsumer | FreezeConsumer | Flood | Grow | Pause | Erase | PastRetention | OldInbox => Side::Consumer,
            _ => random.choice([Side::Producer, Side::Consumer]).unwrap(),
        };
        let (hits_database, password) = (random.bool(), format!("p{}", random.u32(..)));
        let (program, database) = match side {
            Side::Producer => (Stage::Relay, Stage::Producer),
            Side::Consumer => (Stage::Consumer, Stage::Consumer),
        };
        suspects.add(&match self {
            KillRelay | FreezeRelay | KillConsumer | FreezeConsumer | Flood | Grow | Pause | Erase => vec![program],
            OldInbox => vec![program],
            // It empties the stream, and under the long retention that follows, that is a loss to repair.
            PastRetention => vec![program, Stage::Stream],
            // The original must not be disturbed at all.
            Copy => vec![],
            // It adds each stage as it stops it.
            Overlap => vec![],
            Cut | Delay | BlackHole => vec![program, if hits_database { database } else { Stage::Stream }],
            StopDatabase | Failover | ReadOnly | TableLock | ClockStep | DatabaseDiskFull => vec![database],
            ConnectionLimit | DatabasePassword => vec![program, database],
            NatsPassword => vec![Stage::Relay, Stage::Stream, Stage::Consumer],
            _ => vec![Stage::Stream],
        });
        let relay = cast.leading_relay().await.unwrap_or(0);
        let (member, name) = match side {
            Side::Producer => (&mut cast.relays[relay], format!("relay {relay}")),
            Side::Consumer => (&mut cast.consumers[consumer], format!("consumer {consumer}")),
        };

        match self {
            KillRelay | KillConsumer => {
                member.process.kill();
                sleep(short).await;
                member.process.restart();
                return format!("kill -9 of {name}");
            }
            FreezeRelay | FreezeConsumer => {
                member.process.freeze();
                sleep(hold).await;
                member.process.thaw();
                return format!("{name} frozen for {hold:.1?}");
            }
            Cut | Delay | BlackHole => {
                self.disturb(member, hits_database, short).await;
                return format!("{self:?} between {name} and {}", if hits_database { "PostgreSQL" } else { "NATS" });
            }
            OlderStore | EmptyStore => {
                cast.losses.lose_store(&mut cast.rig, self == EmptyStore).await;
                return format!("{self:?} on every NATS node");
            }
            Purge | Holes => Losses::delete(&cast.rig, self == Purge, random).await,
            TruncatedFiles => return Losses::cut_files(&mut cast.rig, random).await,
            PastRetention => return cast.stay_down_past_retention().await,
            OldInbox => return cast.restore_old_inbox(hold).await,
            Copy => cast.run_a_copy().await,
            Overlap => return cast.overlap(suspects, random).await,
            StopDatabase => {
                cast.rig.servers[side as usize].kill();
                sleep(hold).await;
                cast.rig.servers[side as usize].restart().await;
            }
            KillBroker => {
                cast.rig.nodes[node].kill();
                sleep(hold).await;
                cast.rig.nodes[node].restart().await;
            }
            LeaderChange => eventually(true, async || step_down(cast).await.is_some()).await,
            Failover => cast.fail_over(side).await,
            ReadOnly => cast.make_read_only(side, hold).await,
            ConnectionLimit => cast.limit_connections(side, random.u8(..4), hold).await,
            TableLock => {
                let tables = [
                    ["outbox.message", "outbox.receipt", "outbox.relay_state"],
                    ["inbox.outcome", "inbox.parked", "inbox.partition"],
                ];
                let table = random.choice(tables[side as usize]).unwrap();
                cast.lock(side, table, hold).await;
                return format!("{table} locked for {hold:.1?}");
            }
            IsolatedNode => cast.isolate(node).await,
            DatabasePassword => cast.rotate_database_password(side, &password, hold).await,
            NatsPassword => cast.rotate_nats_password(&password, hold).await,
            LowerLimits => cast.lower_limits(random.u32(50..200)).await,
            ClockStep => cast.step_clock(side, hold).await,
            DatabaseDiskFull => cast.fill_database_disk(side, hold).await,
            BrokerDiskFull => cast.fill_broker_disk(node, hold).await,
            Flood => cast.flood(hold).await,
            Grow => return cast.grow().await,
            Pause => cast.pause(hold).await,
            Erase => return cast.erase(short).await,
        }
        format!("{self:?} ({side:?} side or node {node}, {hold:.1?})")
    }

    async fn disturb(self, member: &Member, hits_database: bool, hold: Duration) {
        let proxies = if hits_database { &member.databases } else { &member.brokers };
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
