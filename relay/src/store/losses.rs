//! The statements of a repair: taking receipts back, asking for copies, and counting what cannot be sent again.
//!
//! A message is *young* if it cannot have expired from the stream yet, which `outbox.young_since` decides. So a young
//! message that is gone from the stream has been lost. A receipt with the tag 0 has no copy on the stream.

use std::ops::Range;

use jetbox_core::wire::Namespace;
use jetbox_runtime::postgres::Query;
use sqlx::AssertSqlSafe;

use super::database::Store;
use crate::wire::{Anchor, nats_message_id};

const BATCH: i32 = 5000;

/// The lost messages that one or more steps of a repair have found.
#[derive(Default, sqlx::FromRow)]
pub(crate) struct Losses {
    pub to_resend: i64,
    /// These cannot be sent again, because they are pruned or past the outbox's retention.
    pub past_saving: i64,
    /// Where the next step should start. `None` if this step was the last.
    pub next: Option<i64>,
}

impl Losses {
    /// Adds the counts of one more step, and returns its `next`.
    pub fn add(&mut self, step: Self) -> Option<i64> {
        self.to_resend += step.to_resend;
        self.past_saving += step.past_saving;
        step.next
    }
}

/// What a stream that needs a repair still has.
#[derive(Default)]
pub(crate) struct Survivors {
    /// The last message that is still at the sequence in its receipt.
    pub last: Option<Anchor>,
    pub first_sequence: i64,
    pub last_sequence: i64,
}

impl Survivors {
    pub fn kept_through(&self) -> i64 {
        self.last.as_ref().map_or(0, |last| last.sequence)
    }

    /// The highest sequence at which a pruned message may have survived. With no surviving receipt, that is the
    /// stream's end. Guessing high is safe, because a consumer checks the id of each message that it fetches.
    fn may_have_through(&self) -> i64 {
        self.last.as_ref().map_or(self.last_sequence, |last| last.sequence)
    }
}

impl Store {
    /// Completes a `with` list, whose item `found` has the columns of [`Losses`]. The statement also adds `past_saving`
    /// to the queue's count of lost messages.
    fn counting_losses<'q>(&self, with: &str) -> Query<'q> {
        let sql =
            format!("{with} select to_resend, outbox.count_lost($1, past_saving) as past_saving, next from found");
        self.query(AssertSqlSafe(sql))
    }

    /// Whether the message whose receipt has this sequence is young.
    pub async fn is_young(&self, sequence: i64) -> sqlx::Result<bool> {
        let query = self.query(
            "select exists (select from outbox.receipts_between($1, $2, $2, 1) where recorded_at > outbox.young_since($1))",
        );
        self.session().one(query.bind(sequence)).await.map(|(is_young,)| is_young)
    }

    /// The receipt with the lowest sequence in this range. `None` if there is none, or if its message has been deleted.
    pub async fn first_receipt_in(&self, sequences: Range<i64>) -> sqlx::Result<Option<Anchor>> {
        let query = self.query(
            "select r.stream_sequence, r.tag, m.message_id
             from outbox.receipts_between($1, $2, $3 - 1, 1) r
             cross join lateral (
                 select message_id from outbox.message where queue_id = $1 and position = r.position offset 0) m",
        );
        let row: Option<(i64, i32, String)> =
            self.session().optional(query.bind(sequences.start).bind(sequences.end)).await?;
        Ok(row.map(|(sequence, tag, id)| Anchor { sequence, id: nats_message_id(tag, &id) }))
    }

    pub async fn ask_for_repair(&self) -> sqlx::Result<()> {
        self.session().execute(self.query("update outbox.relay_state set repairing = true where queue_id = $1")).await
    }

    /// This also ties the queue to the namespace, because a queue's first stream is created by a repair.
    pub async fn begin_repair(&self, generation: i32, namespace: &Namespace) -> sqlx::Result<()> {
        let query = self.query(
            "update outbox.relay_state set repairing = true, generation = $2, namespace = coalesce(namespace, $3)
             where queue_id = $1",
        );
        self.session().execute(query.bind(generation).bind(namespace.as_str())).await
    }

    /// Deletes a batch of the receipts past the survivors, from the sequence `from` down, and lowers the floor under
    /// their messages. If a message has expired or is past the outbox's retention, its receipt stays and gets the tag
    /// 0.
    pub async fn take_back(&self, survivors: &Survivors, from: i64) -> sqlx::Result<Losses> {
        let query = self.counting_losses(
            "with batch as materialized (
                 select position, stream_sequence, recorded_at, is_young,
                     (is_young or stream_sequence >= $4) and outbox.may_resend($1, position, recorded_at) as is_resent
                 from (select *, recorded_at > (select outbox.young_since($1)) as is_young
                       from outbox.receipts_between($1, $2 + 1, $3, $5, is_falling => true)) r
             ), remembered as (
                 insert into outbox.taken_back (queue_id, position, stream_sequence, recorded_at)
                 select $1, position, stream_sequence, recorded_at
                 from outbox.take_receipts($1, array(select position from batch where is_resent))
                 on conflict do nothing
             ), found as (
                 update outbox.relay_state set floor_position = least(floor_position, lowest - 1), heartbeat_at = now()
                 from (select count(*) filter (where is_resent) as to_resend,
                           count(*) filter (where is_young and not is_resent and stream_sequence > (
                               select accounted_through from outbox.state_of($1))) as past_saving,
                           min(position) filter (where is_resent) as lowest,
                           case when count(*) = $5 then min(stream_sequence) end as next
                       from batch) counts
                 where queue_id = $1 and revision >= outbox.revision($1)
                 returning counts.*, outbox.move_receipts($1, array(select position from batch where not is_resent))
             )",
        );
        let query = query.bind(survivors.kept_through()).bind(from).bind(survivors.first_sequence);
        self.session().one(query.bind(BATCH)).await
    }

    /// Notes in a batch of the log's rows that the stream has lost the copies of their pruned messages.
    pub async fn give_up_pruned(&self, survivors: &Survivors) -> sqlx::Result<Losses> {
        let query = self.counting_losses(
            "with found as materialized (
                 select 0::bigint as to_resend, numbers[1] as next,
                     outbox.note_gone($1, numbers, null, $2, (select outbox.young_since($1))) as past_saving
                 from (select array(select number from outbox.log where queue_id = $1 and last_sequence > $2 limit 100)
                           as numbers offset 0) batch
             )",
        );
        self.session().one(query.bind(survivors.may_have_through())).await
    }

    /// Makes the last survivor the anchor, and forgets what was known of the stream past it.
    pub async fn finish_repair(&self, survivors: &Survivors) -> sqlx::Result<()> {
        let query = self.query(
            "with gone as (delete from outbox.hole where queue_id = $1 and sequence > coalesce($2, 0) returning 1)
             update outbox.relay_state
             set repairing = false, anchor_sequence = $2, anchor_id = $3,
                 repairs = repairs + (anchor_sequence is not null)::integer,
                 repaired_at = case when anchor_sequence is null then repaired_at else now() end,
                 accounted_through = case when $2 is null then greatest($4 - 1, 0) else least(accounted_through, $2) end,
                 -- Messages that were pruned before there was a log existed only on the stream, so they are gone now.
                 forgotten_numbers = array(select greatest(one, case when forgotten_through > $5 then forgotten_through end)
                                           from unnest(forgotten_numbers) one),
                 holes = case when $2 is null then 0 else holes - (select count(*) from gone) end
             where queue_id = $1",
        );
        let (sequence, id) = survivors.last.as_ref().map(|anchor| (anchor.sequence, &anchor.id)).unzip();
        let query = query.bind(sequence).bind(id).bind(survivors.first_sequence);
        self.session().execute(query.bind(survivors.may_have_through())).await
    }

    /// Gives up on a batch of the messages that passed the outbox's retention while they waited to be sent again. They
    /// get their receipts back, with the tag 0. Returns how many there were.
    pub async fn give_up_overdue(&self) -> sqlx::Result<i64> {
        let query = self.counting_losses(
            "with overdue as (
                 delete from outbox.taken_back where ctid = any(array(
                     select ctid from (
                         select ctid, * from outbox.taken_back where queue_id = $1 and recorded_at > '-infinity'
                         order by recorded_at limit $2) oldest
                     where not outbox.may_resend($1, position, recorded_at)))
                 returning *
             ), kept as materialized (
                 select * from overdue o
                 where (select true from outbox.message m where m.queue_id = $1 and m.position = o.position)
                     and (select true from outbox.receipt_at($1, o.position)) is null
             ), released as (
                 update outbox.failure set released = true
                 where queue_id = $1 and position = any(array(select position from kept))
             ), found as materialized (
                 select 0::bigint as to_resend, null::bigint as next, outbox.add_receipts($1, array_agg(position),
                     array_agg(stream_sequence), array_agg(0), array_agg(recorded_at))::bigint as past_saving
                 from kept
             )",
        );
        self.session().one::<Losses>(query.bind(BATCH)).await.map(|losses| losses.past_saving)
    }

    /// Checks a batch of the messages that the stream has dropped from its start, up to the sequence `gone_through`,
    /// and asks for copies of the young ones.
    pub async fn restore_head(&self, gone_through: i64, tag: i32) -> sqlx::Result<Losses> {
        let query = self.counting_losses(
            "with batch as materialized (
                 select r.* from outbox.state_of($1) s, outbox.receipts_between($1, s.accounted_through + 1, $2, $4) r
             ), reached as materialized (
                 select case when count(*) = $4 then max(stream_sequence) else $2 end as through from batch
             ), missing as materialized (
                 select position, outbox.may_resend($1, position, recorded_at) from batch
                 where recorded_at > (select outbox.young_since($1))
             ), asked as (
                 insert into outbox.replay (queue_id, position, tag, restores)
                 select $1, position, $3, true from missing where may_resend
                 on conflict (queue_id, position) do update set restores = true
             ), passed as (
                 delete from outbox.hole where queue_id = $1 and sequence <= (table reached) returning true
             ), found as (
                 update outbox.relay_state set accounted_through = through, holes = holes - (select count(*) from passed)
                 from reached where queue_id = $1 and revision >= outbox.revision($1)
                 returning (select count(*) from missing where may_resend) as to_resend,
                     (select count(*) from missing where not may_resend) as past_saving, nullif(through, $2) as next
             )",
        );
        self.session().one(query.bind(gone_through).bind(tag).bind(BATCH)).await
    }

    /// Asks for copies of the messages at these sequences, except for holes that are known already. If no receipt has a
    /// hole's sequence, the hole was a spare copy or a pruned message, and the log tells which.
    pub async fn restore_holes(&self, holes: &[i64], tag: i32) -> sqlx::Result<Losses> {
        let query = self.counting_losses(
            "with new as (
                 insert into outbox.hole (queue_id, sequence) select $1, unnest($2::bigint[])
                 on conflict do nothing returning sequence
             ), missing as materialized (
                 select new.sequence, r.position, r.may_resend from new
                 left join lateral (
                     select position, outbox.may_resend($1, position, recorded_at)
                     from outbox.receipts_between($1, new.sequence, new.sequence, 1) offset 0) r on true
             ), asked as (
                 insert into outbox.replay (queue_id, position, tag, restores)
                 select $1, position, $3, true from missing where may_resend
                 on conflict (queue_id, position) do update set restores = true
             ), counts as materialized (
                 select count(*) filter (where may_resend) as to_resend,
                     outbox.move_receipts($1, array_agg(position) filter (where not may_resend)) as too_old,
                     array_agg(sequence) filter (where position is null) as others,
                     min(sequence) filter (where position is null) as lowest
                 from missing
             ), found as materialized (
                 select to_resend, null::bigint as next, too_old + outbox.note_gone($1,
                     array(select number from outbox.log
                           where queue_id = $1 and last_sequence >= lowest and sequences && others),
                     others, null, (select outbox.young_since($1))) as past_saving
                 from counts
             )",
        );
        self.session().one(query.bind(holes).bind(tag)).await
    }

    /// Records that this many of the stream's holes have been dealt with.
    pub async fn note_holes(&self, holes: i64) -> sqlx::Result<()> {
        let query = self.query("update outbox.relay_state set holes = $2 where queue_id = $1");
        self.session().execute(query.bind(holes)).await
    }

    /// Drops a replay request whose message the broker has refused. Returns 1 if that loses the message, and otherwise
    /// 0.
    pub async fn drop_replay(&self, position: i64, why: &str) -> sqlx::Result<i64> {
        self.drop_replays("position = $3", why, position).await
    }

    /// Among the first replay requests, drops those whose messages are now past their retention, erased, or pending
    /// again. Returns how many messages that loses.
    pub async fn drop_stale_replays(&self) -> sqlx::Result<i64> {
        let condition = "ctid = any(array(
                 select ctid from (select ctid, position from outbox.replay where queue_id = $1 order by 2 limit $3) p
                 where ((select outbox.may_resend($1, position, recorded_at) from outbox.receipt_at($1, p.position))
                     and (select erased_at is null from outbox.message
                          where queue_id = $1 and position = p.position)) is not true))";
        self.drop_replays(condition, "past outbox_retention", 1000).await
    }

    /// Drops the replay requests that fit `condition`, whose `$3` is `parameter`, and records that in `outbox.action`.
    /// A request whose message is erased, or is pending again, needs no record.
    ///
    /// Returns how many of them were to restore a lost message, which is now lost for good.
    async fn drop_replays(&self, condition: &str, reason: &str, parameter: i64) -> sqlx::Result<i64> {
        let query = self.counting_losses(&format!(
            "with dropped as (delete from outbox.replay where queue_id = $1 and {condition} returning position, restores),
             unsent as materialized (
                 select * from dropped d
                 where (select true from outbox.taken_back where queue_id = $1 and position = d.position) is null
                     and (select erased_at from outbox.message where queue_id = $1 and position = d.position) is null
             ), recorded as (
                 insert into outbox.action (queue_id, action, actor, reason, old_value)
                 select $1, 'drop replay', 'jetbox-relay', $2, json_build_object('messages', count(*))
                 from unsent having count(*) > 0
             ), found as materialized (
                 select 0::bigint as to_resend, count(*) filter (where restores) as past_saving, null::bigint as next,
                     outbox.move_receipts($1, array_agg(position) filter (where restores))
                 from unsent
             )"
        ));
        self.session().one::<Losses>(query.bind(reason).bind(parameter)).await.map(|losses| losses.past_saving)
    }

    /// Forgets the known holes past the stream's last sequence, because the stream will use those sequences again.
    pub async fn forget_holes_after(&self, sequence: i64) -> sqlx::Result<()> {
        let query = self.query("delete from outbox.hole where queue_id = $1 and sequence > $2");
        self.session().execute(query.bind(sequence)).await
    }

    /// Counts a restore among the queue's repairs.
    pub async fn count_restore(&self) -> sqlx::Result<()> {
        let sql = "update outbox.relay_state set repairs = repairs + 1, repaired_at = now() where queue_id = $1";
        self.session().execute(self.query(sql)).await
    }
}
