-- Who reads which partition, and how far.

create table inbox.consumer (
    id integer generated always as identity primary key,
    name text collate "C" not null,
    queue text collate "C" not null,
    -- Empty until its first start, if ids were imported before that.
    namespace text not null,
    -- Messages enqueued before this are passed over. Null means the beginning.
    start_at timestamptz,
    ordering text not null check (ordering in ('strict', 'past_dead_letters', 'none')),
    owner text,
    latency_objective interval,
    dead_letter_objective interval,
    retention interval not null,
    -- The types, versions and schemas that it read when it last started.
    contract json not null,
    -- Outcomes older than this are gone, so a copy of such a message would run again.
    pruned_before timestamptz,
    -- Left out of reports, until it runs again.
    retired boolean not null default false,
    created_at timestamptz not null default now(),
    -- Set if messages past its start were gone by its first run or its last reset: when the last of those was published.
    history_from timestamptz,
    -- While either of these two is set, no instance takes a partition.
    paused_at timestamptz,
    -- reset, import or delete
    unfinished text,
    -- Its partitions have been split, after its queue's.
    has_grown boolean not null default false,
    -- Tells it from a consumer of the same name in another database.
    identity uuid not null default gen_random_uuid(),
    -- An operator has accepted that messages up to this number are gone.
    accepted_through bigint not null default 0,
    -- Each import that has begun and not ended, described by its ids.
    imports text[] not null default '{}',
    unique (name, queue)
);

-- One renewal covers all of an instance's partitions, and never waits for a lock on one of them.
create table inbox.instance (
    id uuid primary key,
    consumer_id integer not null references inbox.consumer on delete cascade,
    name text not null,
    -- Counts renewals, so that an instance notices a database that has gone back in time.
    beat bigint not null default 0,
    leaving boolean not null default false,
    joined_at timestamptz not null default now(),
    expires_at timestamptz not null,
    contract json not null
) with (fillfactor = 50);

create table inbox.partition (
    consumer_id integer not null references inbox.consumer on delete cascade,
    partition integer not null,
    -- No foreign key: an owner that is no longer an instance marks an unclean takeover.
    owner uuid,
    -- Random, because a restored database would hand out an epoch for the second time.
    lease uuid unique,
    epoch bigint not null default 0,
    -- The checkpoint: all is settled up to this sequence, and the broker stored the message there at this time.
    generation integer,
    sequence bigint,
    stored_at_nanos bigint,
    -- Where to begin when there is no generation, and so no checkpoint.
    rewound_to timestamptz,
    -- All of the partition's messages up to this number are settled. Null for a checkpoint from before there were numbers.
    number bigint default 0,
    -- The highest number that it had before a rewind. What is gone up to there is no gap.
    reached bigint,
    -- Set while it is stopped before a message that is gone for good. Others may be gone, up to this number.
    gap_through bigint,
    gap_at timestamptz,
    primary key (consumer_id, partition)
) with (fillfactor = 50);

-- What keeps going wrong in each running consumer, for the reports. One that has had no trouble has no row.
create table inbox.trouble (
    id uuid primary key,
    reported_at timestamptz not null,
    report json not null
);

-- Part of the names of a consumer's durables, so that a copy of this database leaves the original's alone.
create function inbox.home() returns integer
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select hashtext(system_identifier || '/' || current_database()) from pg_control_system()
$$;

-- Fails unless the lease is current, and keeps it so until the transaction ends. A plain test would not.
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

-- Whether a live instance owns one of its partitions, and so may be running a message.
create function inbox.is_working(consumer_id integer) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return exists (select from inbox.partition p join inbox.instance i on i.id = p.owner
                   where p.consumer_id = $1 and i.expires_at > now());
end
$$;

-- The SDK's. Splits each partition, and returns how many there were. The caller then moves the parked messages, in the
-- same transaction. Null if there is nothing to do, or not yet.
--
-- A child starts from its parent's checkpoint. The switch began a new generation, so one that is past it goes back.
create function inbox.split_partitions(consumer_id integer, partitions integer) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    former integer;
begin
    -- An instance takes partitions under a share lock on this row.
    perform from inbox.consumer c where c.id = $1 for no key update;
    select count(*) into former from inbox.partition p where p.consumer_id = $1;
    if former = 0 or former >= $2 or $2 % former <> 0 or inbox.is_working($1) then
        return null;
    end if;
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    update inbox.partition p set lease = null where p.consumer_id = $1;
    insert into inbox.partition
        (consumer_id, partition, owner, generation, sequence, stored_at_nanos, rewound_to, number, reached)
    select $1, child, p.owner, p.generation, p.sequence, p.stored_at_nanos, p.rewound_to, p.number, p.reached
    from generate_series(former, $2 - 1) child join inbox.partition p on p.partition = child % former
    where p.consumer_id = $1;
    update inbox.consumer c set has_grown = true where c.id = $1;
    return former;
end
$$;
