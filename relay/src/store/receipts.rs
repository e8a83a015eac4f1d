//! Writes the broker's answers: receipts, entries of the log, and failures.

use jetbox_runtime::log::Heads;
use sqlx::AssertSqlSafe;

use super::database::{Store, rows_at};
use crate::wire::{Anchor, Chain};

/// The broker's answers to a run of consecutive sends.
#[derive(Default)]
pub(crate) struct Confirmed {
    /// For pending messages, in the order of their numbers.
    pub receipts: Vec<Receipt>,
    /// For messages that have a receipt already, which must now point to the new copy.
    pub replays: Vec<Receipt>,
    pub failures: Vec<Refused>,
    /// The new anchor, and the messages that must be checked before the anchor moves there.
    pub chain: Chain,
    /// The new floor, if it may move.
    pub floor: Option<i64>,
    /// What the leader may tell consumers once these answers are recorded.
    pub heads: Heads,
    /// Whether the broker stored all of a page, which proves that publishing works.
    pub has_whole_page: bool,
}

/// A send that the broker has stored.
pub(crate) struct Receipt {
    pub position: i64,
    pub sequence: i64,
    pub number: i64,
    /// The aggregate's hash, by which the log finds a partition's messages.
    pub hash: u32,
    /// The prefix of the stored copy's `Nats-Msg-Id`.
    pub tag: i32,
}

/// A message that the broker can never take.
pub(crate) struct Refused {
    pub position: i64,
    pub is_replay: bool,
    pub reason: String,
}

impl Confirmed {
    /// An empty batch, which follows the one that ended with this anchor and these heads.
    pub fn after(anchor: Option<Anchor>, heads: Heads) -> Self {
        Self { chain: Chain { highest: anchor, to_verify: Vec::new() }, heads, ..Self::default() }
    }

    pub fn absorb(&mut self, later: Self) {
        self.receipts.extend(later.receipts);
        self.replays.extend(later.replays);
        self.failures.extend(later.failures);
        self.chain.to_verify.extend(later.chain.to_verify);
        self.chain.highest = later.chain.highest;
        self.heads = later.heads;
        self.floor = later.floor.or(self.floor);
        self.has_whole_page |= later.has_whole_page;
    }
}

impl Store {
    /// Writes a batch in one statement, so that the floor, the anchor and the numbers never run ahead of the receipts.
    ///
    /// `is_resending` says that a repair has taken back receipts, so the batch may hold messages that were published
    /// before. Such a message keeps its entry in the log. It also keeps the time of its first receipt, or a copy of it
    /// could arrive after the inboxes have pruned its outcome. Without `is_resending`, these lookups are skipped.
    pub async fn record(&self, batch: &Confirmed, is_resending: bool) -> sqlx::Result<()> {
        let query = self.query(AssertSqlSafe(format!(
            "with entries (positions, numbers, hashes) as materialized (
                 select $2, $13, $14 where not $12
                 union all
                 select array_agg(position order by number), array_agg(number order by number), array_agg(hash order by number)
                 from unnest($2, $13, $14) s (position, number, hash)
                 where $12 and (select true from outbox.taken_back where queue_id = $1 and position = s.position) is null
                 having count(*) > 0
             ), logged as (
                 insert into outbox.log (queue_id, number, total, numbers, positions, hashes)
                 select $1, numbers[last], (select logged from outbox.state_of($1)) + last,
                     numbers[first:last], positions[first:last], hashes[first:last]
                 from entries, generate_series(1, cardinality(numbers), 1000) first,
                     least(first + 999, cardinality(numbers)) last
             ), resent as (
                 delete from outbox.taken_back where $12 and {resent}
             ), replayed as (
                 delete from outbox.replay where {replayed}
             )
             update outbox.relay_state
             set floor_position = coalesce($8, floor_position), anchor_sequence = $9, anchor_id = $10,
                 logged = logged + coalesce((select cardinality(numbers) from entries), 0), last_numbers = $15,
                 last_error = case when $8 is null then last_error end,
                 -- The stream may have dropped one of these messages before it had a receipt, so check them again.
                 accounted_through = least(accounted_through, $11 - 1)
             where queue_id = $1 and revision >= outbox.revision($1)
             returning outbox.move_receipts($1, $5, $6, $7), outbox.add_receipts($1, $2, $3, $4, case when $12 then array(
                 select (select recorded_at from outbox.taken_back t where t.queue_id = $1 and t.position = one)
                 from unnest($2) one) end)",
            resent = rows_at("outbox.taken_back", "unnest($2) p (position)"),
            replayed = rows_at("outbox.replay", "unnest($5) p (position)"),
        )));
        let Confirmed { receipts, replays, chain, floor, heads, .. } = batch;
        let query = [receipts, replays].into_iter().fold(query, |query, list| {
            let query = query.bind(column(list, |one| one.position)).bind(column(list, |one| one.sequence));
            query.bind(column(list, |one| one.tag))
        });
        let (sequence, id) = chain.highest.as_ref().map(|anchor| (anchor.sequence, &anchor.id)).unzip();
        let lowest = receipts.iter().chain(replays).map(|one| one.sequence).min();
        let query = query.bind(floor).bind(sequence).bind(id).bind(lowest).bind(is_resending);
        let query = query.bind(column(receipts, |one| one.number)).bind(column(receipts, |one| i64::from(one.hash)));
        self.session().execute(query.bind(&heads.last)).await
    }

    /// Records that the broker can never take a message, which holds back the later ones of its aggregate. Returns the
    /// message's id.
    pub async fn fail(&self, position: i64, error: &str) -> sqlx::Result<String> {
        let query = self.query(
            "with message as (
                 select message_id, aggregate_type, aggregate_id from outbox.message
                 where queue_id = $1 and position = $2
             ), failure as (
                 insert into outbox.failure (queue_id, aggregate_type, aggregate_id, position, error)
                 select $1, aggregate_type, aggregate_id, $2, $3 from message
                 on conflict (queue_id, aggregate_id, aggregate_type)
                 do update set position = $2, error = $3, failed_at = now(), released = false
             )
             select message_id from message",
        );
        self.session().one(query.bind(position).bind(error)).await.map(|(id,)| id)
    }

    /// The ids of some failures that an operator has retried or discarded.
    pub async fn resolved_failures(&self) -> sqlx::Result<Vec<i64>> {
        let sql = "select array(select id from outbox.failure where queue_id = $1 and released limit 100)";
        self.session().one(self.query(sql)).await.map(|(ids,)| ids)
    }

    /// Lowers the floor, if one is given, and deletes these resolved failures.
    ///
    /// Both happen in one statement, or a crash between them could leave a message under the floor with no failure to
    /// explain it.
    pub async fn lower_floor(&self, floor: Option<i64>, resolved: &[i64]) -> sqlx::Result<()> {
        let query = self.query(
            "with forgotten as (delete from outbox.failure where queue_id = $1 and id = any($2) and released)
             update outbox.relay_state set floor_position = least(floor_position, $3) where queue_id = $1",
        );
        self.session().execute(query.bind(resolved).bind(floor)).await
    }
}

fn column<T>(receipts: &[Receipt], field: impl Fn(&Receipt) -> T) -> Vec<T> {
    receipts.iter().map(field).collect()
}
