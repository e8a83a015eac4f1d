-- Messages without an outcome, the history of attempts, and the status of each message.

-- Parked messages: acknowledged to the broker, but without an outcome yet. Each waits for a retry, is a dead letter, or
-- is held behind an earlier message of its aggregate.
--
-- Every write here first locks the partition's row. Otherwise a message could be parked behind another just as that one
-- is resolved, and never be woken.
create table inbox.parked (
    consumer_id integer not null references inbox.consumer on delete cascade,
    message_id text collate "C" not null,
    partition integer not null,
    -- The next four columns are null if the body is not a valid envelope.
    event_type text collate "C",
    aggregate_type text collate "C",
    aggregate_id text collate "C",
    correlation_id text collate "C",
    -- Rank and then arrival give the order within an aggregate. The rank is the message's position in the outbox or, if
    -- it has none, the aggregate's highest rank so far.
    rank bigint not null,
    arrival bigint generated always as identity,
    stream_sequence bigint not null,
    enqueued_at timestamptz not null,
    delivered_at timestamptz not null,
    traceparent text,
    body bytea not null,
    -- Whether later messages of the aggregate wait for this one.
    holds boolean not null,
    dead boolean not null default false,
    -- When the message should run next: null while it is held or dead, and infinity while no handler knows its type or
    -- version.
    due_at timestamptz,
    attempts integer not null default 0,
    -- `strikes` are the failures that count towards the limit of attempts. `crashes` are those among them in which the
    -- process died.
    strikes integer not null default 0,
    crashes integer not null default 0,
    -- The process that has begun an attempt and not finished it, and whether it ran no other message meanwhile. If it
    -- ran none and died, this message is the likely cause.
    running_in uuid,
    running_alone boolean not null default false,
    last_error text,
    updated_at timestamptz not null default clock_timestamp(),
    fingerprint bigint,
    -- True if another event had this id first. This one then needs an idempotency key of its own.
    is_reused boolean not null default false,
    -- The handler in which a dead letter failed, set only if it is safe to try it again automatically. See
    -- inbox.revive. If the handler must work again for the message's tenant, `/` and a hash of the tenant follow.
    failed_handler text collate "C",
    -- Set once the failure is attributed to an outage of that handler. The dead letter then waits for the handler to
    -- work again.
    awaited_since timestamptz,
    -- True once inbox.revive has given the message its one further try.
    is_revived boolean not null default false,
    -- The value of the consumer's tenant header. It is empty if the message lacks that, and null if the consumer has none.
    tenant text collate "C",
    primary key (message_id, consumer_id)
);
create index parked_revivable on inbox.parked (consumer_id, failed_handler, updated_at)
where failed_handler is not null and awaited_since is null;
create index parked_awaited on inbox.parked (consumer_id, failed_handler, updated_at) where awaited_since is not null;
create index parked_due on inbox.parked (consumer_id, due_at) where due_at is not null;
create index parked_failed on inbox.parked (arrival) where last_error is not null;
create index parked_correlation on inbox.parked (correlation_id) where correlation_id is not null;

-- The next three indexes are written so that only the queries they are meant for can use them. A lookup by key that was
-- planned on an empty table could otherwise choose one, and scan all of a consumer's rows for each message.
create index parked_order on inbox.parked (aggregate_id, aggregate_type, consumer_id, rank, arrival)
where aggregate_id is not null;
create index parked_next on inbox.parked (
    consumer_id,
    (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
        || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')),
    nullif(due_at, 'infinity')
) where nullif(due_at, 'infinity') is not null;
create index parked_age on inbox.parked (consumer_id, partition, enqueued_at)
where not dead and enqueued_at > '-infinity';

-- The history of attempts. A message that succeeds at its first attempt has no row here, only an outcome.
create table inbox.attempt (
    consumer_id integer not null,
    message_id text collate "C" not null,
    number integer not null,
    started_at timestamptz not null,
    finished_at timestamptz not null default clock_timestamp(),
    instance text,
    error text,
    -- What the application behind jetbox-push answered to an attempt that succeeded.
    answer text,
    primary key (message_id, consumer_id, number)
);

-- A pushed message whose claim committed, though the application answered with an error. Its work may be lost, so it
-- stays here until an operator reruns or accepts it.
create table inbox.failed_claim (
    consumer_id integer not null references inbox.consumer on delete cascade,
    message_id text collate "C" not null,
    aggregate_hash bigint not null,
    noted_at timestamptz not null default clock_timestamp(),
    answer text not null,
    traceparent text,
    body bytea not null,
    primary key (consumer_id, message_id)
);

-- The planner's statistics hold sample values, which an erasure could not remove, so these columns have none.
alter table inbox.parked alter body set statistics 0, alter traceparent set statistics 0, alter last_error set statistics 0,
    alter tenant set statistics 0;
alter table inbox.attempt alter error set statistics 0, alter answer set statistics 0;
alter table inbox.failed_claim alter body set statistics 0, alter traceparent set statistics 0, alter answer set statistics 0;

create view inbox.message_status as
select c.name as consumer, c.queue, o.message_id, o.event_type, o.aggregate_type, o.aggregate_id, o.correlation_id,
    o.status, o.attempts,
    (select a.error from inbox.attempt a
     where a.message_id = o.message_id and a.consumer_id = o.consumer_id and a.error is not null
         and (o.attempts > 1 or o.status = 'discarded')
     order by a.number desc limit 1) as last_error,
    o.resolved_at as updated_at, o.enqueued_at, o.delivered_at, o.stream_sequence, null::timestamptz as due_at,
    o.consumer_id::integer
from inbox.outcome o join inbox.consumer c on c.id = o.consumer_id
union all
select c.name, c.queue, p.message_id, p.event_type, p.aggregate_type, p.aggregate_id, p.correlation_id,
    case
        when p.dead then 'dead'
        when (select true from inbox.parked e
              where (e.aggregate_id, e.aggregate_type) = (p.aggregate_id, p.aggregate_type)
                  and e.consumer_id = p.consumer_id and e.holds and (e.rank, e.arrival) < (p.rank, p.arrival)
              order by e.rank desc, e.arrival desc limit 1) then 'held'
        else 'retrying'
    end,
    p.attempts, p.last_error, p.updated_at, p.enqueued_at, p.delivered_at, p.stream_sequence,
    nullif(p.due_at, 'infinity'), p.consumer_id
from inbox.parked p join inbox.consumer c on c.id = p.consumer_id
where not exists (select from inbox.outcome o where o.message_id = p.message_id and o.consumer_id = p.consumer_id);

create view inbox.processed_message as
select c.name as consumer, c.queue, o.message_id, o.resolved_at as processed_at
from inbox.packed_outcome o join inbox.consumer c on c.id = o.consumer_id
where o.status in ('p', 'P');
