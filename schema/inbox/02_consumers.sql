-- Consumers, their running instances, and how far each partition has been read.
--
-- A message is settled once it has an outcome or is parked: see 03_messages.sql. Its number is its place in the order
-- of first publication, and never changes. Its sequence is the place of a copy in the NATS stream.

create table inbox.consumer (
    -- Each outcome stores it in two bytes.
    id integer generated always as identity (maxvalue 32767 cycle) primary key,
    name text collate "C" not null,
    -- A queue's name, or stream:NAME for a foreign stream, which is one that Jetbox does not feed.
    queue text collate "C" not null,
    -- Empty if an import of ids created the row, until the consumer first starts.
    namespace text not null,
    -- Messages enqueued before this time are skipped. Null means that none is.
    start_at timestamptz,
    ordering text not null check (ordering in ('strict', 'past_dead_letters', 'none')),
    owner text,
    latency_objective interval,
    dead_letter_objective interval,
    retention interval not null,
    -- The event types, versions and schemas that the consumer declared when it last started.
    contract json not null,
    -- Outcomes older than this are gone, so a copy of such a message would run again.
    pruned_before timestamptz,
    -- A retired consumer is left out of reports, until it runs again.
    retired boolean not null default false,
    created_at timestamptz not null default now(),
    -- Set if some messages after start_at were already gone at the consumer's first run or its last reset. It is the
    -- time when the last of those was published.
    history_from timestamptz,
    -- While either of these two is set, no instance takes a partition.
    paused_at timestamptz,
    -- A job that has begun and not ended: reset, import or delete.
    unfinished text,
    -- True once the consumer has split its partitions, because its queue has grown.
    has_grown boolean not null default false,
    -- Tells this consumer from one of the same name in another database.
    identity uuid not null default gen_random_uuid(),
    -- An operator has accepted that messages up to this number are gone.
    accepted_through bigint not null default 0,
    -- The imports that have begun and not ended. Each element describes one import's set of ids.
    imports text[] not null default '{}',
    -- For a foreign stream: the filter of its subjects, and the header that names a message's aggregate.
    subject text,
    key_header text,
    -- The header whose values are the consumer's tenants, if it has any.
    tenant_header text,
    unique (name, queue)
);

-- A running process of a consumer. It renews `expires_at` here, rather than in each partition, so that one update
-- covers all of its partitions and never waits for a lock on one.
--
-- An instance has one row. `beat` is in the key so that a lookup goes straight to the row's latest version, and not
-- through all those that an old transaction keeps from being cleaned up.
create table inbox.instance (
    id uuid not null,
    consumer_id integer not null references inbox.consumer on delete cascade,
    name text not null,
    -- Counts renewals. If it is lower than the instance remembers, the database has lost commits, as after a failover
    -- or a restore.
    beat bigint not null default 0,
    leaving boolean not null default false,
    joined_at timestamptz not null default now(),
    expires_at timestamptz not null,
    contract json not null,
    primary key (id, beat)
);
create index instance_live on inbox.instance (consumer_id, expires_at);

create table inbox.partition (
    consumer_id integer not null references inbox.consumer on delete cascade,
    partition integer not null,
    -- The instance that reads the partition. There is no foreign key, so that the next owner can see that this one died
    -- without handing the partition over.
    owner uuid,
    -- Identifies the current ownership: see inbox.fence. It is random, because a restored database would hand out the
    -- same epoch a second time.
    lease uuid unique,
    epoch bigint not null default 0,
    -- Set while the partition is stopped at a gap: a message that neither the stream nor the outbox has. Others may be
    -- missing too, up to this number.
    gap_through bigint,
    gap_at timestamptz,
    primary key (consumer_id, partition)
) with (fillfactor = 50);

-- How far each partition has been read. Whoever writes here has locked the partition's row.
--
-- A partition has one row, which changes every second. `revision` rises with every eighth write, and is in the key for the
-- same reason as an instance's `beat`.
create table inbox.checkpoint (
    consumer_id integer not null,
    partition integer not null,
    writes bigint not null default 0,
    revision bigint not null default 0,
    -- In this generation of the stream, every message up to this sequence is settled. The time at which the
    -- broker stored that message shows whether the stream still has the same one there.
    generation integer,
    sequence bigint,
    stored_at_nanos bigint,
    -- The time to start reading from, after a rewind has cleared the checkpoint.
    rewound_to timestamptz,
    -- All of the partition's messages up to this number are settled. Null for a checkpoint from before schema version
    -- 5.
    number bigint default 0,
    -- The highest `number` from before a rewind. A missing message up to there was settled once, so it is not a gap.
    reached bigint,
    primary key (consumer_id, partition, revision),
    foreign key (consumer_id, partition) references inbox.partition on delete cascade
) with (fillfactor = 50);

-- The statistics count only live rows. So the planner would as soon fetch every version of a checkpoint and sort them,
-- and the settings leave it only the index's own order. A view calls this with its reader's rights, hence the owner's.
create function inbox.revision(consumer_id integer, partition integer) returns bigint
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set enable_bitmapscan = off as $$
begin
    return (select c.revision from inbox.checkpoint c where (c.consumer_id, c.partition) = ($1, $2)
            order by c.revision desc limit 1);
end
$$;

-- Each partition with its checkpoint.
create view inbox.place as
select p.*, c.generation, c.sequence, c.stored_at_nanos, c.rewound_to, c.number, c.reached
from inbox.partition p cross join lateral (
    select * from inbox.checkpoint c where (c.consumer_id, c.partition) = (p.consumer_id, p.partition)
        and c.revision >= (select inbox.revision(p.consumer_id, p.partition))
    limit 1) c;

-- Each running consumer's recurring errors, for `jetbox status`. A consumer that has had none has no row.
create table inbox.trouble (
    id uuid primary key,
    reported_at timestamptz not null,
    report json not null
);

-- Identifies this database. It is part of the names of the durable consumers in NATS, so that a copy of the database
-- does not use the original's.
create function inbox.home() returns integer
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select hashtext(system_identifier || '/' || current_database()) from pg_control_system()
$$;

-- Fails unless the lease is current, and locks the partition's row so that it stays current until the transaction ends.
-- Without the lock, another instance could take over before the commit.
create function inbox.fence(lease uuid) returns inbox.partition
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    owned inbox.partition;
begin
    select * into owned from inbox.partition p where p.lease = fence.lease for no key update;
    if not found then
        raise using errcode = 'JB001', message = 'the partition has another owner';
    end if;
    -- An acknowledgement follows this transaction, so a crash must not undo it.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    return owned;
end
$$;

create function inbox.find_consumer(consumer text, queue text) returns inbox.consumer
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer;
begin
    select * into known from inbox.consumer c where c.name = $1 collate "C" and c.queue = $2 collate "C";
    if not found then
        raise undefined_object using
            message = format('this database has no consumer %s of queue %s', to_json($1), to_json($2));
    end if;
    return known;
end
$$;

-- Whether a live instance owns one of the consumer's partitions, and so may be running a handler.
create function inbox.is_working(consumer_id integer) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return exists (select from inbox.partition p join inbox.instance i on i.id = p.owner
                   where p.consumer_id = $1 and i.expires_at > now());
end
$$;

-- Called by the SDK when the queue has grown. Splits each partition, and returns the former count. The caller then
-- moves the parked messages, in the same transaction. Returns null if there is nothing to split, or an instance still
-- owns a partition.
--
-- A new partition starts from the checkpoint of the one that it was split from. Growing the queue began a new
-- generation of the stream, so the SDK moves back a checkpoint that is past that point.
create function inbox.split_partitions(consumer_id integer, partitions integer) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    former integer;
begin
    -- An instance takes partitions under a share lock on this row, so this lock keeps all of them from doing so.
    perform from inbox.consumer c where c.id = $1 for no key update;
    select count(*) into former from inbox.partition p where p.consumer_id = $1;
    if former = 0 or former >= $2 or $2 % former <> 0 or inbox.is_working($1) then
        return null;
    end if;
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    update inbox.partition p set lease = null where p.consumer_id = $1;
    with children as materialized (
        select child, p.* from generate_series(former, $2 - 1) child join inbox.place p on p.partition = child % former
        where p.consumer_id = $1
    ), added as (
        insert into inbox.partition (consumer_id, partition, owner) select $1, c.child, c.owner from children c
    )
    insert into inbox.checkpoint (consumer_id, partition, generation, sequence, stored_at_nanos, rewound_to, number, reached)
    select $1, c.child, c.generation, c.sequence, c.stored_at_nanos, c.rewound_to, c.number, c.reached from children c;
    update inbox.consumer c set has_grown = true where c.id = $1;
    return former;
end
$$;
