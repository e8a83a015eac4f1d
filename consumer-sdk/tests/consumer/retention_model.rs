//! Once rests on the inbox remembering a message for as long as a copy can come. This tries to outrun that, with both
//! schemas' own functions and the stream's own label. The stream is a list, and the outbox is never pruned.
//!
//! Time passes by moving every stored time back. Each clock is a number of hours.

use std::collections::{HashSet, VecDeque};

use jetbox_runtime::nats::StreamLabel;
use jetbox_testkit::{Database, Postgres};

const HOUR: u64 = 3600;
const OUTBOX: usize = 0;
const BROKER: usize = 1;
const INBOX: usize = 2;

#[derive(Clone, Copy)]
struct Stored {
    id: usize,
    sequence: u64,
    at: i64,
}

#[derive(Debug, Default)]
struct Tally {
    doubled: u32,
    absorbed: u32,
    pruned: i64,
}

struct Model<'a> {
    db: &'a Database,
    clocks: [i64; 3],
    /// When each message was enqueued and first published, by the outbox's clock.
    enqueued: Vec<i64>,
    stream: VecDeque<Stored>,
    last_sequence: u64,
    label: StreamLabel,
    stream_hours: u64,
    read_through: u64,
    effects: HashSet<usize>,
}

impl Model<'_> {
    /// A time on any clock, as the inbox's database has it.
    fn in_inbox(&self, time: i64) -> String {
        format!("(now() + interval '{} hours')", time - self.clocks[INBOX])
    }

    fn first_sequence(&self) -> u64 {
        self.stream.front().map_or(self.last_sequence + 1, |first| first.sequence)
    }

    fn store(&mut self, id: usize) {
        self.last_sequence += 1;
        self.stream.push_back(Stored { id, sequence: self.last_sequence, at: self.clocks[BROKER] });
    }

    async fn turn_clocks(&mut self, hours: [i64; 3]) {
        (0..3).for_each(|clock| self.clocks[clock] += hours[clock]);
        let [outbox, _, inbox] = hours.map(|hours| format!("interval '{hours} hours'"));
        let nanos = hours[INBOX] * 3_600_000_000_000;
        let shift = format!(
            "update outbox.packed_receipt set recorded_at = recorded_at - {outbox};
             update outbox.relay_state set sealed_before = sealed_before - {outbox};
             update inbox.outcome set resolved_at = resolved_at - {inbox}, enqueued_at = enqueued_at - {inbox},
                 delivered_at = delivered_at - {inbox};
             update inbox.checkpoint set stored_at_nanos = stored_at_nanos - ({nanos});
             select outbox.seal(1)"
        );
        self.db.run(&shift).await;
        self.expire();
    }

    fn expire(&mut self) {
        let oldest = self.clocks[BROKER] - self.stream_hours as i64;
        while self.stream.pop_front_if(|first| first.at <= oldest).is_some() {}
    }

    async fn publish(&mut self) {
        let id = self.enqueued.len();
        let receipt =
            format!("select outbox.add_receipts(1, array[nextval('outbox.position_1')], array[{id}], array[1], null)");
        self.db.run(&receipt).await;
        self.enqueued.push(self.clocks[OUTBOX]);
        self.store(id);
    }

    async fn resend(&mut self) {
        let allowed = "select stream_sequence from outbox.receipt where outbox.may_resend(1, position, recorded_at)
                       order by position limit 3";
        self.db.rows(allowed).await.lines().for_each(|id| self.store(id.parse().unwrap()));
    }

    async fn set_retention(&mut self, outbox: u64, stream: u64) {
        self.db.run(&format!("select outbox.create_queue('orders', outbox_retention => '{outbox} hours')")).await;
        let (before, sequences) = ((&self.label, self.stream_hours * HOUR), self.first_sequence()..=self.last_sequence);
        self.label = self.label.clone().retaining((outbox * HOUR, stream * HOUR), before, sequences);
        self.stream_hours = stream;
        self.expire();
    }

    async fn read(&mut self, most: usize, tally: &mut Tally) {
        let unread = self.stream.iter().filter(|stored| stored.sequence > self.read_through);
        for Stored { id, sequence, at } in unread.take(most).copied().collect::<Vec<_>>() {
            let (enqueued, stored) = (self.in_inbox(self.enqueued[id]), self.in_inbox(at));
            let claim = format!(
                "update inbox.checkpoint set stored_at_nanos = extract(epoch from {stored}) * 1e9;
                 select inbox.claim(1, 'processed', 1, 'm{id}', 'T', 'A', '1', null, {enqueued}, now(), 1, null, 1)"
            );
            match &*self.db.rows(&claim).await {
                "claimed" => tally.doubled += u32::from(!self.effects.insert(id)),
                _ => tally.absorbed += 1,
            }
            self.read_through = sequence;
        }
    }

    /// As a consumer does that asks for no retention of its own. It takes a `share` of the time that it needs.
    async fn prune(&self, share: f64) -> i64 {
        let kept_for = self.stream.front().map_or(0, |first| self.clocks[INBOX] - self.enqueued[first.id]);
        let stream = self.stream_hours.max(kept_for.max(0) as u64) * HOUR;
        let seconds = self.label.copies_can_come_for(stream, self.first_sequence()).as_secs_f64() * share;
        self.db.number(&format!("select inbox.prune(1, make_interval(secs => {seconds}), 1000)")).await
    }
}

async fn run(db: &Database, seed: u64, share: f64, tally: &mut Tally) {
    let reset =
        "delete from outbox.packed_receipt; delete from inbox.outcome; update inbox.checkpoint set stored_at_nanos = null;
                 update outbox.queue set outbox_retention = '72 hours';
                 update outbox.relay_state set sealed_before = default, sealed_position = default";
    db.run(reset).await;
    let mut model = Model {
        db,
        clocks: [0; 3],
        enqueued: Vec::new(),
        stream: VecDeque::new(),
        last_sequence: 0,
        label: StreamLabel::new(Default::default(), 1, 1, 72 * HOUR),
        stream_hours: 48,
        read_through: 0,
        effects: HashSet::new(),
    };
    // One clock goes wrong, by up to three weeks either way, and is put right now and then.
    let (mut random, wrong, mut error) = (fastrand::Rng::with_seed(seed), seed as usize % 3, 0);
    for _ in 0..250 {
        match random.u8(..40) {
            0..8 => model.publish().await,
            8..18 => model.turn_clocks([random.i64(1..30); 3]).await,
            18..22 => model.resend().await,
            22..29 => model.read(random.usize(1..12), tally).await,
            29..35 => tally.pruned += model.prune(share).await,
            35..37 => model.read_through = 0,
            37 => model.set_retention(random.u64(5..200), random.u64(5..200)).await,
            _ => {
                let (mut hours, next) = ([0; 3], if error == 0 { random.i64(-500..500) } else { 0 });
                hours[wrong] = next - std::mem::replace(&mut error, next);
                model.turn_clocks(hours).await;
            }
        }
    }
}

#[tokio::test]
#[ignore = "takes up to a minute; scripts/test --all runs it"]
async fn once_no_stalled_pruning_changed_setting_or_stepped_clock_lets_a_copy_outlive_its_outcome() {
    let postgres = Postgres::start().await;
    let db = postgres.outbox("both").await;
    jetbox_consumer::INBOX.migrate(db.pool()).await.unwrap();
    let set_up = "select outbox.create_queue('orders');
                  insert into inbox.consumer (name, queue, namespace, ordering, retention, contract)
                  values ('points', 'orders', 'outbox', 'strict', '1s', '{}');
                  insert into inbox.partition (consumer_id, partition) values (1, 0);
                  insert into inbox.checkpoint (consumer_id, partition) values (1, 0)";
    db.run(set_up).await;
    let seeds = std::env::var("JETBOX_MODEL_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    let mut tally = Tally::default();
    for seed in 0..seeds {
        run(&db, seed, 1.0, &mut tally).await;
        assert_eq!(tally.doubled, 0, "with seed {seed}");
    }
    assert!(tally.absorbed > 500 && tally.pruned > 200, "{tally:?}");
    for seed in 0..10 {
        run(&db, seed, 0.3, &mut tally).await;
    }
    assert!(tally.doubled > 0, "the model notices a retention that is too short");
}
