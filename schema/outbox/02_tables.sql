-- Queues, messages, and what the relay knows about them.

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
    -- 0 means no limit.
    stream_max_bytes bigint not null default 0,
    -- Past either of these, outbox.pressure asks producers to slow down. 0 means never.
    max_backlog bigint not null default 100000,
    max_age interval not null default '10 minutes',
    paused boolean not null default false,
    created_at timestamptz not null default now(),
    -- The counts that it had before it grew, in rising order.
    former_partitions integer[] not null default '{}',
    -- How long a message is kept, at most, for a consumer that is behind. 0 means no limit.
    max_retention interval not null default '0'
);

-- Apart from outbox.queue, because this row changes with every batch and that one is read by every enqueue.
create table outbox.relay_state (
    queue_id integer primary key references outbox.queue on delete cascade,
    -- Every message up to here has a receipt, or its aggregate is in outbox.failure.
    floor_position bigint not null default 0,
    namespace text,
    generation integer,
    repairing boolean not null default false,
    repairs integer not null default 0,
    repaired_at timestamptz,
    -- The highest sequence that the broker confirmed, and the Nats-Msg-Id that must be found there.
    anchor_sequence bigint,
    anchor_id text,
    -- The latest enqueue time among pruned messages.
    pruned_through timestamptz,
    leader text,
    heartbeat_at timestamptz,
    last_error text,
    -- Nothing up to this position that was first published before this time is ever sent again.
    sealed_position bigint not null default 0,
    sealed_before timestamptz not null default '-infinity',
    -- What the stream has dropped up to this sequence had expired, or has been restored.
    accounted_through bigint not null default 0,
    -- The highest sequence among the messages that were pruned before there was a log.
    forgotten_through bigint not null default 0,
    -- The latest first publication among the messages that have left the log, or were pruned before there was one.
    forgotten_at timestamptz,
    -- How many holes the stream had when they were last looked into.
    holes bigint not null default 0,
    -- This many messages were past saving, in losses that were each found within a day of the one before.
    lost bigint not null default 0,
    lost_at timestamptz,
    -- No send has had a higher number. A round moves this past all that it may use, before it sends.
    reserved_number bigint not null default 0,
    -- The number of each partition's last recorded send. In these arrays, partition p has element p modulo the length.
    last_numbers bigint[] not null default '{0}',
    -- The highest number of each partition that is gone from the outbox, the stream and the log.
    forgotten_numbers bigint[] not null default '{0}',
    -- The messages of the log's rows up to this one have been pruned.
    pruned_number bigint not null default -9223372036854775807,
    -- How many entries the log has ever had.
    logged bigint not null default 0,
    -- The database in which a relay last led this queue: see outbox.home.
    home text,
    -- A relay of another database feeds the stream. No relay leads here until an operator adopts or moves the queue.
    is_copy boolean not null default false,
    -- An operator has adopted the queue, and no relay has taken the stream over yet.
    is_adopting boolean not null default false,
    -- When the stream's last message had been stored, by the broker's clock, at the last adoption.
    adopted_at timestamptz,
    -- The numbers that the stream had then, and the log did not.
    adopted_numbers int8range not null default 'empty',
    -- The last relay of another database that asked to lead this queue.
    rival text,
    rival_seen_at timestamptz,
    -- The retention that the relay last gave the stream, and what could have expired under earlier ones.
    applied_retention interval,
    expired_before timestamptz
) with (fillfactor = 50);

-- No foreign key to outbox.queue: it would make all producers share a lock on one row.
-- A delayed message has a negative position, where no read looks, until it is due. Only that and erasure update a row.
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
    -- Text, because jsonb would reorder keys, and because the length of text is known without decompressing it.
    payload text,
    -- A JSON object of strings.
    headers text,
    -- Its payload, headers and traceparent are gone. It has a receipt or is cancelled, and is never published.
    erased_at timestamptz,
    -- Set by erasure: the hash of the event, as an inbox has it.
    fingerprint bigint,
    primary key (queue_id, position),
    unique (message_id, queue_id)
);
create index message_aggregate on outbox.message (aggregate_id);
create index message_correlation on outbox.message (correlation_id) where correlation_id is not null;
create index message_causation on outbox.message (causation_id) where causation_id is not null;
-- The planner's statistics quote a column's values, and no erasure could reach them there.
alter table outbox.message alter payload set statistics 0, alter headers set statistics 0, alter traceparent set statistics 0;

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

-- A message without a receipt is pending.
create table outbox.receipt (
    position bigint not null,
    -- Null for a message that an operator discarded.
    stream_sequence bigint,
    -- Of the first publication. Retention counts from here, so no repair or replay moves it.
    recorded_at timestamptz not null default now(),
    queue_id integer not null,
    -- The prefix of the stored copy's Nats-Msg-Id, new with each repair and replay. 0 if the copy is gone for good.
    tag integer,
    primary key (queue_id, position)
);
-- Partial also so that a lookup by position that was planned on an empty table cannot choose it.
create index receipt_sequence on outbox.receipt (queue_id, stream_sequence) where tag > 0;
-- These have no entry in the log, so pruning finds them here.
create index receipt_unsent on outbox.receipt (queue_id, recorded_at) where stream_sequence is null;

-- Each message's first publication, in the order in which it was sent. A consumer that has missed one gets it from here.
--
-- A row has up to 1,000 entries, in arrays that run in step: an index entry for each message would slow the relay. No
-- repair or replay changes or adds one. A row outlives its messages until the stream has dropped their copies.
create table outbox.log (
    -- That of its last entry.
    number bigint not null,
    -- How many entries the queue has had, up to and with this row's.
    total bigint not null,
    recorded_at timestamptz not null default now(),
    -- The highest of `sequences`, or 0. Null until the messages are pruned.
    last_sequence bigint,
    queue_id integer not null,
    -- A message that was published before there were numbers has its stream sequence of that time, and no hash.
    numbers bigint[] not null,
    positions bigint[] not null,
    -- The aggregate's CRC-32, which gives its partition under any count.
    hashes bigint[],
    -- Set by pruning. A sequence is 0 if the copy is gone, and null if the message was erased or discarded.
    message_ids text[],
    sequences bigint[],
    primary key (queue_id, number)
);
-- Compressing them would cost the relay more than writing them does.
alter table outbox.log alter numbers set storage external, alter positions set storage external,
    alter hashes set storage external;
create index log_age on outbox.log (queue_id, recorded_at, number) where recorded_at > '-infinity';
create index log_pruned on outbox.log (queue_id, last_sequence) where last_sequence is not null;

-- Receipts that a repair has taken back, until their messages are published again.
create table outbox.taken_back (
    position bigint not null,
    stream_sequence bigint not null,
    recorded_at timestamptz not null,
    queue_id integer not null,
    primary key (queue_id, position)
);
create index taken_back_age on outbox.taken_back (queue_id, recorded_at) where recorded_at > '-infinity';

-- Sequences in the middle of the stream that have no message, and have been dealt with.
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
    -- The stream has no copy, so if this one cannot be sent, the message counts as lost.
    restores boolean not null default false,
    primary key (queue_id, position)
);

-- The consumers that have reported to the relay. A row holds pruning back until an operator removes it.
create table outbox.consumer (
    queue_id integer not null references outbox.queue on delete cascade,
    name text collate "C" not null,
    backlog bigint not null default 0,
    -- Of its oldest waiting message, when the relay last looked.
    oldest_age interval,
    seen_at timestamptz not null default now(),
    -- Its inbox's, since two databases can use one name. All zeros for a consumer of a release that does not report.
    identity uuid not null default '00000000-0000-0000-0000-000000000000',
    -- By partition, the number up to which it has settled everything.
    numbers bigint[] not null default '{0}',
    -- A copy of its database reports under the same identity, and `numbers` are the lower of the two.
    is_shared boolean not null default false,
    -- How many of the waiting messages are past outbox_retention.
    kept bigint not null default 0,
    primary key (queue_id, name, identity)
);

-- What keeps going wrong in each relay, for the reports. One that has had no trouble has no row.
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

-- A queue that is gone, and may still have messages and a stream.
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
        when f.position is null then s.last_error
    end as last_error,
    d.deliver_at, d.cancelled_at, m.queue_id, m.position, m.erased_at
from outbox.message m
join outbox.queue q on q.id = m.queue_id
left join outbox.relay_state s on s.queue_id = m.queue_id
left join outbox.receipt r on r.queue_id = m.queue_id and r.position = m.position
left join outbox.schedule d on d.position = m.position
left join outbox.failure f
    on f.queue_id = m.queue_id and f.aggregate_id = m.aggregate_id and f.aggregate_type = m.aggregate_type
    and f.position <= m.position and not f.released;
