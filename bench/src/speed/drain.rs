//! How fast a backlog reaches the stream.

use std::collections::BTreeMap;

use jetbox_testkit::{Database, Nats, Postgres};

use super::Flags;
use super::arrivals::{self, Arrivals};
use super::chart::Panel;
use super::figures::Figures;
use super::figures::Target::{AtLeast, AtMost};
use super::lab::{self, wal_bytes};
use super::peers::debezium::Debezium;
use super::peers::{self, ceiling, usual};
use super::traffic::{Backlog, HEADERS};
use super::turns::ratio;
use crate::statistics::Spread;
use crate::usage::peak_megabytes;

const RATE: &str = "messages/s";

/// An outbox with a backlog that can be drained again and again.
struct Stocked {
    database: Database,
    backlog: Backlog,
    replicas: usize,
    enqueue_wal: f64,
    runs: Vec<Run>,
}

struct Run {
    rate: f64,
    megabytes: f64,
    wal: f64,
}

/// As autovacuum and the checkpointer would leave a backlog, so that neither runs during the drain.
async fn settle(database: &Database) {
    database.run("vacuum analyze").await;
    database.run("checkpoint").await;
    lab::flush_disk();
    lab::warm_memory();
}

impl Stocked {
    async fn new(server: &Postgres, name: &str, backlog: Backlog, replicas: usize) -> Self {
        let headers = serde_json::json!(BTreeMap::from(HEADERS));
        let arguments = if backlog.has_headers { format!(", headers => '{headers}'") } else { String::new() };
        let database = lab::outbox_with(server, name, "", &arguments).await;
        for queue in backlog.queue_names() {
            database.run(&format!("select outbox.create_queue('{queue}', replicas => {replicas})")).await;
        }
        let before = wal_bytes(&database).await;
        backlog.write(&database).await;
        let enqueue_wal = (wal_bytes(&database).await - before) / backlog.messages as f64;
        Self { database, backlog, replicas, enqueue_wal, runs: Vec::new() }
    }

    async fn drain(&mut self) {
        let Self { database, backlog, .. } = self;
        let forget = "truncate outbox.packed_receipt, outbox.log;
            update outbox.relay_state
            set floor_position = 0, generation = null, anchor_sequence = null, anchor_id = null";
        database.run(forget).await;
        settle(database).await;
        let nats = if self.replicas > 1 { Nats::cluster().await } else { vec![Nats::start().await] };
        let streams: Vec<_> = backlog.queue_names().iter().map(|queue| format!("outbox_{queue}")).collect();
        let before = wal_bytes(database).await;
        let mut relay = lab::relay(database, &nats);
        arrivals::wait_for(&nats[0], &streams, backlog.messages).await;
        database
            .wait_for("select sum(cardinality(positions)) from outbox.packed_receipt", &backlog.messages.to_string())
            .await;
        let (megabytes, wal) = (peak_megabytes(&relay), (wal_bytes(database).await - before) / backlog.messages as f64);
        relay.terminate().await;
        let rate = Arrivals::check(&nats[0], &streams, backlog.messages).await.rate();
        self.runs.push(Run { rate, megabytes, wal });
    }

    fn rates(&self) -> Vec<f64> {
        self.runs.iter().map(|run| run.rate).collect()
    }

    fn rate(&self, figures: &Figures, name: &str) -> Spread {
        figures.runs(name, RATE, self.rates())
    }

    fn megabytes(&self) -> f64 {
        self.runs.iter().map(|run| run.megabytes).fold(0.0, f64::max)
    }
}

pub(super) async fn beside_peers(flags: &Flags, figures: &mut Figures) {
    let backlog = Backlog::of(flags.count(1_000_000));
    let (messages, server) = (backlog.messages, lab::postgres().await);
    figures.heading(format!("Draining {messages} messages"));
    let mut jetbox = Stocked::new(&server, "jetbox", backlog, 1).await;
    let status_column = usual::database(&server, "usual").await;
    let mut with_headers = Stocked::new(&server, "headers", Backlog { has_headers: true, ..backlog }, 1).await;
    let mut debezium = None;
    if let Some(jars) = &flags.debezium {
        debezium.insert(Debezium::start(jars, "throughput", flags.count(200_000)).await).engine.freeze();
    }

    let [mut ceilings, mut header_ceilings, mut usuals, mut usual_wal, mut debeziums] = [const { Vec::new() }; 5];
    for _ in 0..flags.rounds {
        for (stocked, ceilings) in [(&mut jetbox, &mut ceilings), (&mut with_headers, &mut header_ceilings)] {
            stocked.drain().await;
            let nats = peers::broker().await;
            lab::flush_disk();
            lab::warm_memory();
            ceiling::publish(&nats, messages, stocked.backlog.has_headers).await;
            ceilings.push(Arrivals::check(&nats, &peers::streams(), messages).await.rate());
        }

        backlog.write(&status_column).await;
        settle(&status_column).await;
        let (nats, before) = (peers::broker().await, wal_bytes(&status_column).await);
        usual::drain(&status_column, &nats).await;
        usual_wal.push((wal_bytes(&status_column).await - before) / messages as f64);
        status_column.run("truncate outbox").await;
        usuals.push(Arrivals::check(&nats, &peers::streams(), messages).await.rate());
        drop(nats);

        if let Some(debezium) = &mut debezium {
            backlog.write(&debezium.database).await;
            settle(&debezium.database).await;
            debezium.engine.thaw();
            debeziums.push(Arrivals::check(&debezium.nats, &peers::streams(), messages).await.rate());
            debezium.forget().await;
            debezium.engine.freeze();
        }
    }

    let mut bars = vec![
        ("No database (ceiling)", figures.runs("the ceiling, with no database", RATE, ceilings.clone())),
        ("Jetbox", jetbox.rate(figures, "Jetbox")),
        ("Status column", figures.runs("the usual design", RATE, usuals.clone())),
    ];
    figures.judge("Jetbox / ceiling", ratio(&jetbox.rates(), &ceilings), AtLeast(0.85));
    with_headers.rate(figures, "Jetbox, with two headers");
    figures.judge("Jetbox / ceiling, with two headers", ratio(&with_headers.rates(), &header_ceilings), AtLeast(0.8));
    figures.judge("Jetbox / usual design", ratio(&jetbox.rates(), &usuals), AtLeast(2.0));
    if let Some(debezium) = &debezium {
        figures.note("Jetbox / Debezium", ratio(&jetbox.rates(), &debeziums));
        bars.push(("Debezium", figures.runs("Debezium", RATE, debeziums)));
        figures.note("Debezium's memory, MB", format!("{:.0}", peak_megabytes(&debezium.engine)));
    }
    figures.judge("relay's memory, MB", jetbox.megabytes().max(with_headers.megabytes()), AtMost(25.0));
    figures.panels.push(Panel { title: "Draining a backlog, messages a second (more is better)", bars });

    figures.judge(
        "a message with its receipt, bytes",
        lab::outbox_bytes(&jetbox.database).await / messages as f64,
        AtMost(520.0),
    );
    figures.note("WAL of enqueue", format!("{:.0} bytes a message", jetbox.enqueue_wal));
    figures.runs("WAL of the relay", "bytes a message", jetbox.runs.iter().map(|run| run.wal));
    figures.runs("WAL of the usual design's relay", "bytes a message", usual_wal);
}

pub(super) async fn scale(flags: &Flags, figures: &mut Figures) {
    let (messages, server) = (flags.count(200_000), lab::postgres().await);
    figures.heading(format!("Draining {messages} messages, and ten times that"));
    let mut small = Stocked::new(&server, "small", Backlog::of(messages), 1).await;
    let mut large = Stocked::new(&server, "large", Backlog::of(10 * messages), 1).await;
    for _ in 0..flags.rounds {
        small.drain().await;
        large.drain().await;
    }
    small.rate(figures, "the small backlog");
    large.rate(figures, "the large one");
    figures.judge("large / small, rate", ratio(&large.rates(), &small.rates()), AtLeast(0.85));
    figures.note("relay's memory, MB", format!("{:.1} and {:.1}", small.megabytes(), large.megabytes()));
    figures.judge("large / small, memory", large.megabytes() / small.megabytes(), AtMost(1.15));
}

pub(super) async fn shapes(flags: &Flags, figures: &mut Figures) {
    figures.heading("Draining other backlogs");
    let (usual, server) = (Backlog::of(flags.count(200_000)), lab::postgres().await);
    let mut shapes = Vec::new();
    for (name, backlog, replicas) in [
        ("for comparison: 10,000 aggregates", usual, 1),
        ("beside 1,000,000 delayed messages", usual, 1),
        ("one hot aggregate", Backlog { aggregates: 1, ..Backlog::of(flags.count(20_000)) }, 1),
        ("64 KiB payloads", Backlog { payload_bytes: 65_536, ..Backlog::of(flags.count(5000)) }, 1),
        ("50 queues", Backlog { queues: 50, ..usual }, 1),
        ("three replicas", usual, 3),
    ] {
        shapes.push((name, Stocked::new(&server, &format!("shape{}", shapes.len()), backlog, replicas).await));
    }
    let delay = format!(
        "select count(outbox.enqueue('orders', 'OrderDue', 'Order', 'ord-' || n,
             deliver_at => now() + interval '1 day'))
         from generate_series(1, {}) n",
        flags.count(1_000_000)
    );
    shapes[1].1.database.run(&delay).await;

    for _ in 0..flags.rounds {
        for (_, shape) in &mut shapes {
            shape.drain().await;
        }
    }
    shapes.iter().for_each(|(name, shape)| _ = shape.rate(figures, name));
    figures.judge("with / without delayed messages", ratio(&shapes[1].1.rates(), &shapes[0].1.rates()), AtLeast(0.9));
    for (name, shape) in &shapes[2..] {
        figures.judge(&format!("relay's memory, MB: {name}"), shape.megabytes(), AtMost(30.0));
    }
}
