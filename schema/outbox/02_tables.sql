-- Queues, messages, and what the relay knows about them.
--
-- A message has three counters. Its position is its place in the queue, drawn when it is enqueued. Its number is its
-- place in the order of first publication, and never changes. Its sequence is the place of its current copy in the NATS
-- stream, and changes when a repair sends it again. A repair is the relay's sending again what the broker has lost.

create table outbox.queue (
    id integer generated always as identity primary key,
    name text collate "C" not null unique,
    -- Written into the stream's description, so that a relay can tell its own stream from another database's.
    source_id uuid not null default gen_random_uuid(),
    partitions integer not null,
    replicas integer not null default 1,
    owner text,
    max_payload_bytes integer not null default 524288,
    outbox_retention interval not null default '3 days',
    stream_retention interval not null default '7 days',
    -- The limit on the stream's size. 0 means no limit.
    stream_max_bytes bigint not null default 0,
    -- If the backlog is larger or older than this, outbox.pressure asks producers to slow down. 0 means never.
    max_backlog bigint not null default 100000,
    max_age interval not null default '10 minutes',
    paused boolean not null default false,
    created_at timestamptz not null default now(),
    -- The partition counts that the queue had before it grew, in rising order.
    former_partitions integer[] not null default '{}',
    -- How long a message is kept, at most, for a consumer that is behind. 0 means no limit.
    max_retention interval not null default '0'
);

-- The relay's progress in each queue. It is a separate table because its row changes with every batch, while every
-- enqueue reads outbox.queue.
--
-- A queue has one row. While an old transaction is open, a lookup by `queue_id` alone steps over all of its versions
-- since. So what runs often reads outbox.state_of, and updates `where revision >= outbox.revision(queue_id)`.
create table outbox.relay_state (
    queue_id integer not null references outbox.queue on delete cascade,
    -- The floor: every message up to this position has a receipt, or its aggregate is in outbox.failure. The relay
    -- looks for new messages only above it.
    floor_position bigint not null default 0,
    namespace text,
    generation integer,
    repairing boolean not null default false,
    repairs integer not null default 0,
    repaired_at timestamptz,
    -- The anchor: the highest sequence that the broker has confirmed, and that message's Nats-Msg-Id. If the stream has
    -- another message there, or ends before it, the broker has lost data.
    anchor_sequence bigint,
    anchor_id text,
    -- The latest enqueue time among pruned messages.
    pruned_through timestamptz,
    leader text,
    heartbeat_at timestamptz,
    last_error text,
    -- A message up to this position that was first published before this time is never sent again: see outbox.seal.
    sealed_position bigint not null default 0,
    sealed_before timestamptz not null default '-infinity',
    -- Each message that the stream has dropped, up to this sequence, had expired or has been sent again.
    accounted_through bigint not null default 0,
    -- The highest sequence among the messages that were pruned before there was a log.
    forgotten_through bigint not null default 0,
    -- The latest time of first publication among the messages that have left the log, or were pruned before there was
    -- one.
    forgotten_at timestamptz,
    -- How many holes (deleted messages in its middle) the stream had when the relay last examined them.
    holes bigint not null default 0,
    -- How many messages the stream lost that could not be sent again. The count starts over after a day without a loss.
    lost bigint not null default 0,
    lost_at timestamptz,
    -- No message has been sent with a higher number. The relay raises this before it sends, so that after a crash it
    -- never gives one number to two messages.
    reserved_number bigint not null default 0,
    -- The number of each partition's last recorded send. In this array and the next, partition p has the element at p
    -- modulo the array's length, so the arrays stay valid when the queue grows.
    last_numbers bigint[] not null default '{0}',
    -- For each partition, the highest number among the messages that are gone from the outbox, the stream and the log.
    forgotten_numbers bigint[] not null default '{0}',
    -- Pruning has deleted the messages of all the log's rows up to this number.
    pruned_number bigint not null default -9223372036854775807,
    -- How many entries the log has ever had.
    logged bigint not null default 0,
    -- The database in which a relay last led this queue: see outbox.home.
    home text,
    -- Set when a relay of another database feeds the stream, which makes this database a copy. No relay leads the queue
    -- here until an operator adopts or moves it.
    is_copy boolean not null default false,
    -- An operator has adopted the queue, and no relay has taken the stream over yet.
    is_adopting boolean not null default false,
    -- When the stream's last message had been stored, by the broker's clock, at the last adoption.
    adopted_at timestamptz,
    -- The numbers that the stream had at that adoption, and this database's log did not.
    adopted_numbers int8range not null default 'empty',
    -- The last relay of another database that asked to lead this queue.
    rival text,
    rival_seen_at timestamptz,
    -- The retention that the relay last gave the stream, and the time before which messages may have expired under an
    -- earlier one.
    applied_retention interval,
    expired_before timestamptz,
    -- The trigger `revise` counts the updates, and raises the revision with every eighth.
    writes bigint not null default 0,
    revision bigint not null default 0,
    primary key (queue_id, revision)
) with (fillfactor = 50);

-- The messages. There is no foreign key to outbox.queue, because it would make all producers share a lock on one row.
--
-- A delayed message has a negative position until it is due, so the relay does not read it. A row is updated only to
-- give it a new position, or to erase its content.
create table outbox.message (
    position bigint not null,
    enqueued_at timestamptz not null,
    occurred_at timestamptz not null,
    queue_id integer not null,
    event_version integer not null,
    message_id text collate "C" not null,
    event_type text collate "C" not null,
    aggregate_type text collate "C" not null,
    aggregate_id text collate "C" not null,
    correlation_id text collate "C",
    causation_id text collate "C",
    traceparent text,
    -- Text, because jsonb would reorder keys, and because the length of text is known without decompressing it. A
    -- binary payload is here in base64, as it is on the wire, so it is measured, paged and erased like any other.
    payload text,
    -- A JSON object of strings.
    headers text,
    -- Set when an erasure has removed the payload, content type, headers and traceparent. An erased message has a
    -- receipt or is cancelled, so it is never published afterwards.
    erased_at timestamptz,
    -- Set by an erasure: the event's hash, which an inbox uses to recognise a copy once the content is gone.
    fingerprint bigint,
    -- Set if the payload is binary.
    content_type text,
    primary key (queue_id, position),
    unique (message_id, queue_id)
);
create index message_aggregate on outbox.message (aggregate_id);
create index message_correlation on outbox.message (correlation_id) where correlation_id is not null;
create index message_causation on outbox.message (causation_id) where causation_id is not null;
-- The planner's statistics hold sample values, which an erasure could not remove, so these columns have none.
alter table outbox.message alter payload set statistics 0, alter headers set statistics 0, alter traceparent set statistics 0,
    alter content_type set statistics 0;

-- When each delayed message is due. A cancelled one stays for the queue's retention, so that it can be traced.
create table outbox.schedule (
    position bigint primary key,
    deliver_at timestamptz not null,
    cancelled_at timestamptz,
    queue_id integer not null,
    aggregate_type text collate "C" not null,
    aggregate_id text collate "C" not null
);
create sequence outbox.schedule_position increment -1;
create index schedule_due on outbox.schedule (queue_id, deliver_at, (-position)) where cancelled_at is null;
create index schedule_aggregate on outbox.schedule (aggregate_id, deliver_at) where cancelled_at is null;
create index schedule_cancelled on outbox.schedule (queue_id, cancelled_at) where cancelled_at is not null;

-- A receipt is the record that a message was published, or was discarded. A message without one is pending.
--
-- A row has the receipts that were written together, whose positions are in one block of 64, and whose sequences are in
-- one block of 256. The view outbox.receipt unpacks them, and 03_receipts.sql has the functions that find and change them.
create table outbox.packed_receipt (
    first_position bigint not null,
    -- The lowest sequence of the block. Null for messages that were never published, since an operator discarded or
    -- erased them.
    sequence_block bigint,
    -- The time of the first publication. Retention counts from here, so no repair or replay changes it.
    recorded_at timestamptz not null,
    queue_id integer not null,
    -- A receipt's tag is the prefix of the stored copy's Nats-Msg-Id, new with each repair and replay, or 0 if the copy is
    -- gone for good. Other tags rise with the position, from 1 to 2147483647 and round again, so this is that of position 0.
    tag_offset integer,
    -- Parallel arrays, of offsets within the two blocks.
    positions smallint[] not null,
    sequences smallint[] not null,
    primary key (queue_id, first_position)
);
-- The condition also keeps a lookup by position from choosing this index, if it was planned while the table was empty.
create index receipt_block on outbox.packed_receipt (queue_id, sequence_block) where tag_offset > 0;
-- A message that was never published has no entry in the log, so pruning finds it through this index.
create index receipt_unsent on outbox.packed_receipt (queue_id, recorded_at) where sequence_block is null;

-- A condition on `position` or `stream_sequence` uses no index, unlike one on the last three columns.
create view outbox.receipt as
select (r.first_position & ~63) + e.position as position, r.sequence_block + e.sequence as stream_sequence, r.recorded_at,
    r.queue_id,
    case when r.tag_offset > 0 then ((r.tag_offset - 1 + (r.first_position & ~63) + e.position) % 2147483647 + 1)::integer
        else r.tag_offset end as tag,
    r.first_position, r.sequence_block, r.tag_offset
from outbox.packed_receipt r, unnest(r.positions, r.sequences) e (position, sequence);

-- The log: an entry for each message's first publication, in the order of sending. The relay uses it to find the
-- messages that a consumer has missed on the stream.
--
-- A row has up to 1,000 entries, in parallel arrays, because an index entry for each message would slow the relay. No
-- repair or replay changes or adds an entry. After its messages are pruned, a row stays until the stream has dropped
-- their copies.
create table outbox.log (
    -- The number of the row's last entry.
    number bigint not null,
    -- How many entries the queue has had, including this row's. The difference of two totals counts a backlog without
    -- reading it.
    total bigint not null,
    recorded_at timestamptz not null default now(),
    -- The highest of `sequences`, or 0. Null until the messages are pruned.
    last_sequence bigint,
    queue_id integer not null,
    -- A message that was published before schema version 5 has its stream sequence of that time as its number, and no
    -- hash.
    numbers bigint[] not null,
    positions bigint[] not null,
    -- The aggregate's CRC-32, which gives its partition under any count.
    hashes bigint[],
    -- Set by pruning. A sequence is 0 if the copy is gone, and null if the message was erased or discarded.
    message_ids text[],
    sequences bigint[],
    primary key (queue_id, number)
);
-- The arrays are not compressed, because that would cost the relay more than writing them does.
alter table outbox.log alter numbers set storage external, alter positions set storage external,
    alter hashes set storage external;
create index log_age on outbox.log (queue_id, recorded_at, number) where recorded_at > '-infinity';
create index log_pruned on outbox.log (queue_id, last_sequence) where last_sequence is not null;

-- The receipts of messages that the broker has lost. A repair moves them here, which makes the messages pending again,
-- and they stay until the messages are published again.
create table outbox.taken_back (
    position bigint not null,
    stream_sequence bigint not null,
    recorded_at timestamptz not null,
    queue_id integer not null,
    primary key (queue_id, position)
);
create index taken_back_age on outbox.taken_back (queue_id, recorded_at) where recorded_at > '-infinity';

-- Holes that need no further action: sequences in the middle of the stream whose messages were erased, or were lost and
-- dealt with.
create table outbox.hole (
    sequence bigint not null,
    queue_id integer not null,
    primary key (queue_id, sequence)
);

-- A message that the broker can never take. While the row exists, later ones of its aggregate are held.
create table outbox.failure (
    id bigint generated always as identity primary key,
    queue_id integer not null references outbox.queue on delete cascade,
    aggregate_type text collate "C" not null,
    aggregate_id text collate "C" not null,
    position bigint not null,
    error text not null,
    failed_at timestamptz not null default now(),
    -- Set by a retry or a discard. The relay deletes the row once it has published what was held.
    released boolean not null default false,
    unique (queue_id, aggregate_id, aggregate_type)
);

-- Published messages to be sent again, because an operator asked for that or the stream has dropped them.
create table outbox.replay (
    queue_id integer not null references outbox.queue on delete cascade,
    position bigint not null,
    tag integer not null,
    -- True if the stream has lost the message. If it then cannot be sent again, it counts as lost.
    restores boolean not null default false,
    primary key (queue_id, position)
);

-- The consumers that have reported their progress to the relay. Pruning keeps what any of them has yet to settle, until
-- an operator removes its row or max_retention has passed.
create table outbox.consumer (
    queue_id integer not null references outbox.queue on delete cascade,
    name text collate "C" not null,
    backlog bigint not null default 0,
    -- The age of the consumer's oldest waiting message, when the relay last measured it.
    oldest_age interval,
    seen_at timestamptz not null default now(),
    -- The consumer's identity in its inbox, since two databases can use one name. All zeros for a consumer of an older
    -- release, which does not report.
    identity uuid not null default '00000000-0000-0000-0000-000000000000',
    -- For each partition, the number up to which the consumer has settled every message, by processing or parking it.
    numbers bigint[] not null default '{0}',
    -- True if a copy of the consumer's database reports under the same identity. Then `numbers` has the lower of the
    -- two reports.
    is_shared boolean not null default false,
    -- How many of the waiting messages are past outbox_retention.
    kept bigint not null default 0,
    -- The tenants' backlog that the consumer has parked. Its numbers have passed those messages, but they still wait.
    parked bigint not null default 0,
    first_parked_enqueued_at timestamptz,
    primary key (queue_id, name, identity)
);

-- Each relay's recurring errors, for `jetbox status`. A relay that has had none has no row.
create table outbox.trouble (
    id uuid primary key,
    reported_at timestamptz not null,
    report json not null
);

create table outbox.action (
    id bigint generated always as identity primary key,
    -- Null once the queue is deleted. Then the column `queue` has its name.
    queue_id integer references outbox.queue on delete cascade,
    message_id text collate "C",
    action text not null,
    actor text not null,
    reason text not null,
    acted_at timestamptz not null default now(),
    queue text collate "C",
    consumer text collate "C",
    old_value json,
    new_value json
);
create index action_message on outbox.action (message_id);

-- A deleted queue whose messages and stream may not have been removed yet.
create table outbox.deleted_queue (
    id integer primary key,
    name text collate "C" not null,
    source_id uuid not null,
    namespace text
);

create view outbox.message_status as
select q.name as queue, m.message_id, m.event_type, m.aggregate_type, m.aggregate_id, m.correlation_id, m.enqueued_at,
    case
        when r.stream_sequence is not null then 'published'
        when m.erased_at is not null then 'erased'
        when r.position is not null or d.cancelled_at is not null then 'discarded'
        when m.position < 0 then 'scheduled'
        when f.position = m.position then 'failed'
        when f.position is not null then 'held'
        else 'pending'
    end as status,
    case when r.stream_sequence is not null then r.recorded_at end as published_at,
    r.stream_sequence,
    case
        when r.position is not null or m.position < 0 then null
        when f.position = m.position then f.error
        when f.position is null then (
            select s.last_error from outbox.relay_state s where s.queue_id = m.queue_id order by s.revision desc limit 1)
    end as last_error,
    d.deliver_at, d.cancelled_at, m.queue_id, m.position, m.erased_at
from outbox.message m
join outbox.queue q on q.id = m.queue_id
-- This repeats outbox.receipt_at, which would need the reader's own right to the table.
left join lateral (
    select m.position, r.recorded_at,
        r.sequence_block + r.sequences[array_position(r.positions, (m.position & 63)::smallint)] as stream_sequence
    from outbox.packed_receipt r
    where r.queue_id = m.queue_id and r.first_position between m.position & ~63 and m.position
        and (m.position & 63)::smallint = any(r.positions)
    order by r.first_position desc limit 1) r on true
left join outbox.schedule d on d.position = m.position
left join outbox.failure f
    on f.queue_id = m.queue_id and f.aggregate_id = m.aggregate_id and f.aggregate_type = m.aggregate_type
    and f.position <= m.position and not f.released;
