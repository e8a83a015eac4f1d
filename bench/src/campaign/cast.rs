//! Everything that a fault can hit.

use jetbox_testkit::{Process, Proxy};

use super::witness::Witness;
use crate::Rig;

/// A process, and the proxies that its connections go through.
pub(super) struct Member {
    pub process: Process,
    pub database: Proxy,
    pub brokers: Vec<Proxy>,
}

pub(super) struct Cast {
    pub relays: Vec<Member>,
    pub consumers: Vec<Member>,
    pub witness: Witness,
    pub rig: Rig,
}

impl Cast {
    pub async fn start(mut rig: Rig) -> Self {
        let (mut relays, mut consumers) = (Vec::new(), Vec::new());
        for is_relay in [true, true, false, false, false] {
            let database = Proxy::to(rig.servers[usize::from(!is_relay)].port()).await;
            let mut brokers = Vec::new();
            for node in &rig.nodes {
                brokers.push(Proxy::to(node.port()).await);
            }
            let reroute = |url: &str| brokers.iter().fold(database.reroute(url), |url, proxy| proxy.reroute(&url));
            if is_relay {
                relays.push(Member { process: rig.relay_via(&reroute), database, brokers });
            } else {
                consumers.push(Member {
                    process: rig.worker_via(&reroute, &["--fail-one-in", "200"]),
                    database,
                    brokers,
                });
            }
        }
        rig.consumer.wait_for("select count(distinct owner), count(sequence) from inbox.partition", "3|16").await;
        let witness = Witness::start(&mut rig).await;
        Self { relays, consumers, witness, rig }
    }

    /// Which relay leads, as far as the database knows.
    pub async fn leading_relay(&self) -> Option<usize> {
        let leader =
            self.rig.producer.try_rows("select substring(leader from '[0-9]+$') from outbox.relay_state").await;
        let leader = leader.ok()?.parse().ok();
        self.relays.iter().position(|relay| relay.process.id() == leader)
    }

    /// The test kit keeps logs and data when it is dropped during a panic.
    pub fn keep_evidence(self) {
        let unwind = std::panic::AssertUnwindSafe(move || {
            let _cast = self;
            std::panic::resume_unwind(Box::new(()));
        });
        let _: Result<(), _> = std::panic::catch_unwind(unwind);
    }
}
