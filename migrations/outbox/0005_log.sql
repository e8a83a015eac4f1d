-- The outbox gets a log of first publications, from which a consumer fetches what it has missed. Pruning waits for the
-- consumers. A copy of the database is told from its original. Receipts are packed. Older relays are shut out; producers of
-- any release go on.

create table outbox.log (
    number bigint not null,
    total bigint not null,
    recorded_at timestamptz not null default now(),
    last_sequence bigint,
    queue_id integer not null,
    numbers bigint[] not null,
    positions bigint[] not null,
    hashes bigint[],
    message_ids text[],
    sequences bigint[],
    primary key (queue_id, number)
);
alter table outbox.log alter numbers set storage external, alter positions set storage external,
    alter hashes set storage external;
create index log_age on outbox.log (queue_id, recorded_at, number) where recorded_at > '-infinity';
create index log_pruned on outbox.log (queue_id, last_sequence) where last_sequence is not null;

-- The steps that read every receipt come first, under locks that stop only the relay.
lock outbox.receipt, outbox.taken_back in share mode;
create table outbox.packed_receipt (
    first_position bigint not null,
    sequence_block bigint,
    recorded_at timestamptz not null,
    queue_id integer not null,
    tag_offset integer,
    positions smallint[] not null,
    sequences smallint[] not null,
    primary key (queue_id, first_position)
);
create index receipt_block on outbox.packed_receipt (queue_id, sequence_block) where tag_offset > 0;
create index receipt_unsent on outbox.packed_receipt (queue_id, recorded_at) where sequence_block is null;

-- This takes a while for millions of receipts, so it then says how far it is.
do $$
declare
    pages bigint := pg_relation_size('outbox.receipt') / current_setting('block_size')::integer;
    step bigint := greatest(pages / 20 + 1, 1000);
    page bigint;
begin
    for page in select generate_series(0, pages - 1, step) loop
        if pages > step then
            raise info 'packing receipts: % %%', 100 * page / pages;
        end if;
        insert into outbox.packed_receipt
        select min(position), stream_sequence & ~255, recorded_at, queue_id,
            case when tag > 0 then (tag + 2147483646::bigint - position % 2147483647) % 2147483647 + 1 else tag end,
            array_agg((position & 63)::smallint), array_agg((stream_sequence & 255)::smallint)
        from outbox.receipt where ctid >= format('(%s,0)', page)::tid and ctid < format('(%s,0)', page + step)::tid
        group by position >> 6, 2, 3, 4, 5;
    end loop;
    if pages > step then
        raise info 'numbering the published messages';
    end if;
end
$$;

-- An index that an operator began to build ahead of an earlier step, and that was cancelled, is there but invalid.
do $$
begin
    if exists (select from pg_index i where i.indexrelid = to_regclass('outbox.message_causation') and not i.indisvalid) then
        reindex index outbox.message_causation;
    end if;
end
$$;

-- A message on the stream is numbered by its sequence, which is how a consumer's checkpoint counts. One that a repair has
-- yet to send again comes after all of those. One that has no copy for good gets a negative number, and is only pruned.
insert into outbox.log (queue_id, number, total, recorded_at, numbers, positions)
select queue_id, max(number), sum(count(*)) over (partition by queue_id order by max(number)), max(recorded_at),
    array_agg(number order by number), array_agg(position order by number)
from (
    select queue_id, position, recorded_at, case when tag > 0 then stream_sequence else position - (1::bigint << 62) end
    from outbox.receipt where stream_sequence is not null
    union all
    select queue_id, position, recorded_at, position + (1::bigint << 50) from outbox.taken_back
) published (queue_id, position, recorded_at, number)
group by queue_id, number / 1000;

do $$
declare
    own_timeout text := current_setting('lock_timeout');
begin
    -- This one holds up no producer, and waits long enough for autovacuum to give way.
    perform set_config('lock_timeout', '30s', true);
    lock outbox.message in share update exclusive mode;
    -- Producers wait behind the next, so it is tried in short turns.
    for attempt in 1..60 loop
        begin
            perform set_config('lock_timeout', '200ms', true);
            lock outbox.schema_version, outbox.queue, outbox.message, outbox.relay_state, outbox.consumer, outbox.replay,
                outbox.receipt, outbox.message_status;
            perform set_config('lock_timeout', own_timeout, true);
            return;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.2);
        end;
    end loop;
    raise lock_not_available using
        message = 'a long transaction is using outbox.message or a table beside it; migrate once it has ended';
end
$$;

alter table outbox.schema_version drop column oldest_program, alter version set default 5;
alter table outbox.queue drop column position_sequence, add column max_retention interval not null default '0';
alter table outbox.message add column fingerprint bigint, add column content_type text,
    alter payload set statistics 0, alter headers set statistics 0, alter traceparent set statistics 0,
    alter content_type set statistics 0;
-- Giving a column its own type again drops the statistics that it has, and rewrites nothing. No view may use it.
do $$
begin
    alter table outbox.message alter payload type text, alter headers type text, alter traceparent type text;
exception when feature_not_supported then
    raise warning 'pg_stats keeps samples of outbox.message: %', sqlerrm;
end
$$;
alter table outbox.replay add column restores boolean not null default false;
alter table outbox.relay_state
    drop column unfound_holes,
    add column reserved_number bigint not null default 0,
    add column last_numbers bigint[] not null default '{0}',
    add column forgotten_numbers bigint[] not null default '{0}',
    add column pruned_number bigint not null default -9223372036854775807,
    add column logged bigint not null default 0,
    add column home text,
    add column is_copy boolean not null default false,
    add column is_adopting boolean not null default false,
    add column adopted_at timestamptz,
    add column adopted_numbers int8range not null default 'empty',
    add column rival text,
    add column rival_seen_at timestamptz,
    add column applied_retention interval,
    add column expired_before timestamptz,
    add column writes bigint not null default 0,
    add column revision bigint not null default 0,
    drop constraint relay_state_pkey,
    add primary key (queue_id, revision);
-- Until its grants have been copied to the table that replaces it.
alter table outbox.receipt rename to former_receipt;
alter table outbox.consumer
    alter backlog set default 0,
    add column identity uuid not null default '00000000-0000-0000-0000-000000000000',
    add column numbers bigint[] not null default '{0}',
    add column is_shared boolean not null default false,
    add column kept bigint not null default 0,
    add column parked bigint not null default 0,
    add column first_parked_enqueued_at timestamptz,
    drop constraint consumer_pkey,
    add primary key (queue_id, name, identity);
update outbox.consumer set numbers = array[settled_sequence], backlog = 0, oldest_age = null;
alter table outbox.consumer drop column settled_sequence;

drop trigger admit_program on outbox.relay_state;
-- Until its grants have been copied to the function that replaces it.
alter function outbox.create_queue rename to former_create_queue;
drop function outbox.finalize, outbox.require_version, outbox.may_append, outbox.erase, outbox.is_repeat;

-- BEGIN functions, generated from schema/ by migrations/copy_functions.py

create or replace view outbox.receipt as
select (r.first_position & ~63) + e.position as position, r.sequence_block + e.sequence as stream_sequence, r.recorded_at,
    r.queue_id,
    case when r.tag_offset > 0 then ((r.tag_offset - 1 + (r.first_position & ~63) + e.position) % 2147483647 + 1)::integer
        else r.tag_offset end as tag,
    r.first_position, r.sequence_block, r.tag_offset
from outbox.packed_receipt r, unnest(r.positions, r.sequences) e (position, sequence);

create or replace view outbox.message_status as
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

create or replace function outbox.state_of(queue_id integer) returns setof outbox.relay_state
language plpgsql stable rows 1 set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set enable_bitmapscan = off as $$
begin
    return query select * from outbox.relay_state s where s.queue_id = $1 order by s.revision desc limit 1;
end
$$;

create or replace function outbox.revision(queue_id integer) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off as $$
begin
    return (select s.revision from outbox.relay_state s where s.queue_id = $1 order by s.revision desc limit 1);
end
$$;

create or replace function outbox.revise() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    new.writes := old.writes + 1;
    new.revision := new.writes / 8;
    return new;
end
$$;

create trigger revise before update on outbox.relay_state for each row execute function outbox.revise();

create or replace function outbox.create_queue(
    name text,
    partitions integer default null,
    replicas integer default null,
    owner text default null,
    max_payload_bytes integer default null,
    outbox_retention interval default null,
    stream_retention interval default null,
    stream_max_bytes bigint default null,
    max_backlog bigint default null,
    max_age interval default null,
    max_retention interval default null
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    name text collate "C" := $1;
    existing outbox.queue;
begin
    perform case
        when name is null or length(name) > 64 or name !~ '^[a-z0-9_-]+$'
            then outbox.refuse('queue name', name, '1 to 64 of a-z 0-9 _ -')
        when partitions not between 1 and 256 then outbox.refuse('partitions', partitions::text, '1 to 256')
        when replicas not between 1 and 5 then outbox.refuse('replicas', replicas::text, '1 to 5')
        when length(owner) not between 1 and 255 then outbox.refuse('owner', owner, '1 to 255 characters')
        when max_payload_bytes not between 1 and 67108864
            then outbox.refuse('max_payload_bytes', max_payload_bytes::text, '1 to 67108864')
        when outbox_retention not between '1 second' and '100 years'
            then outbox.refuse('outbox_retention', outbox_retention::text, '1 second to 100 years')
        when stream_retention not between '1 second' and '100 years'
            then outbox.refuse('stream_retention', stream_retention::text, '1 second to 100 years')
        when stream_max_bytes < 0
            then outbox.refuse('stream_max_bytes', stream_max_bytes::text, 'a size, or 0 for no limit')
        when max_backlog < 0 then outbox.refuse('max_backlog', max_backlog::text, 'a count, or 0 for never')
        when max_age < '0' then outbox.refuse('max_age', max_age::text, 'a time, or 0 for never')
        when max_retention not between '0' and '100 years'
            then outbox.refuse('max_retention', max_retention::text, 'up to 100 years, or 0 for no limit')
    end;

    -- The replicas of a service start together and all call this, so they take turns.
    perform pg_advisory_xact_lock(x'4a425843'::integer, hashtext(name));
    perform outbox.mend();
    select * into existing from outbox.queue q where q.name = name;
    if not found then
        insert into outbox.queue (name, partitions) values (name, coalesce(partitions, 16)) returning * into existing;
        insert into outbox.relay_state (queue_id) values (existing.id);
        perform outbox.add_positions(existing.id);
    elsif partitions <> all(existing.former_partitions || existing.partitions) then
        raise invalid_parameter_value using
            message = format('queue %s has %s partitions, which cannot change to %s',
                name, existing.partitions, partitions),
            hint = 'Add partitions with `jetbox queue grow`. They can never be taken away.';
    end if;

    if outbox_retention > existing.outbox_retention then
        perform outbox.seal(existing.id);
    end if;
    update outbox.queue q
    set replicas = coalesce(replicas, q.replicas),
        owner = coalesce(owner, q.owner),
        max_payload_bytes = coalesce(max_payload_bytes, q.max_payload_bytes),
        outbox_retention = coalesce(outbox_retention, q.outbox_retention),
        stream_retention = coalesce(stream_retention, q.stream_retention),
        stream_max_bytes = coalesce(stream_max_bytes, q.stream_max_bytes),
        max_backlog = coalesce(max_backlog, q.max_backlog),
        max_age = coalesce(max_age, q.max_age),
        max_retention = coalesce(max_retention, q.max_retention)
    where q.id = existing.id;
exception when unique_violation or serialization_failure then
    raise serialization_failure using
        message = format('another transaction has just created or changed queue %s', name),
        hint = 'Try again, or call outbox.create_queue at read committed, where such calls wait for each other.';
end
$$;

create or replace function outbox.move_queue(queue text, namespace text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    moved integer := outbox.queue_id(queue);
begin
    perform outbox.refuse('namespace', namespace, '1 to 32 of a-z 0-9 -')
    where namespace is null or length(namespace) > 32 or namespace collate "C" !~ '^[a-z0-9-]+$';
    -- Record the old namespace, so that a later erasure can tell the operator which stream was left behind.
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    select moved, 'move', session_user, 'outbox.move_queue', json_build_object('namespace', s.namespace),
        json_build_object('namespace', move_queue.namespace)
    from outbox.relay_state s where s.queue_id = moved and s.namespace <> move_queue.namespace collate "C";
    -- No other database feeds the new stream, so this one may, even if it is a copy.
    update outbox.relay_state s set namespace = move_queue.namespace, is_copy = false, rival = null, rival_seen_at = null
    where s.queue_id = moved and s.namespace is distinct from move_queue.namespace collate "C";
end
$$;

create or replace function outbox.grow_queue(queue text, partitions integer, actor text, reason text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    grown integer := outbox.queue_id($1);
    former integer := (select q.partitions from outbox.queue q where q.id = grown for no key update);
begin
    if $2 = former then
        return false;
    end if;
    perform outbox.refuse('partitions', $2::text, format('a multiple of %s, up to 256', former))
    where ($2 between former and 256 and $2 % former = 0) is not true;
    update outbox.queue q set partitions = $2, former_partitions = q.former_partitions || former where q.id = grown;
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    values (grown, 'grow', $3, $4, json_build_object('partitions', former), json_build_object('partitions', $2));
    return true;
end
$$;

create or replace function outbox.hold_relay(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '15s' as $$
begin
    -- The first lock is the request. A relay checks for it every second, and then releases the second, which it holds
    -- while it publishes.
    perform pg_advisory_xact_lock(x'4a425841'::integer, $1);
    perform pg_advisory_xact_lock(x'4a425852'::integer, $1);
end
$$;

create or replace function outbox.delete_queue(queue text, checked_through bigint, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    gone integer := outbox.queue_id($1);
    state outbox.relay_state;
begin
    -- This lock keeps outbox.mend from creating the sequence again while it is being dropped.
    perform pg_advisory_xact_lock(x'4a425844'::integer, gone);
    perform outbox.hold_relay(gone);
    -- The next two statements wait for open transactions that have enqueued.
    execute format('drop sequence %s', outbox.positions(gone));
    lock outbox.schedule in share mode;
    select * into state from outbox.relay_state s where s.queue_id = gone;
    if $2 is not null and (
        coalesce(state.anchor_sequence, 0) <> $2
        or exists (select from outbox.schedule d where d.queue_id = gone and d.cancelled_at is null)
        or exists (select from outbox.failure f where f.queue_id = gone)
        or exists (select from outbox.message_status m
                   where m.queue_id = gone and m.position > state.floor_position and m.status = 'pending'))
    then
        raise object_in_use using message = format('queue %s has new messages; stop its producers first', $1);
    end if;
    insert into outbox.deleted_queue select q.id, q.name, q.source_id, state.namespace from outbox.queue q where q.id = gone;
    update outbox.action a set queue_id = null, queue = $1 where a.queue_id = gone;
    insert into outbox.action (queue, action, actor, reason, old_value, new_value)
    select q.name, 'delete', $3, $4, outbox.settings(gone), json_build_object('forced', $2 is null)
    from outbox.queue q where q.id = gone;
    delete from outbox.queue q where q.id = gone;
end
$$;

create or replace function outbox.sweep_queue(queue_id integer) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    through bigint;
    swept integer;
begin
    if not exists (select from outbox.deleted_queue q where q.id = $1) then
        return 0;
    end if;
    select count(*), coalesce(max(b.position), 9223372036854775807) into swept, through
    from (select m.position from outbox.message m where m.queue_id = $1 order by m.position limit 20000) b;
    delete from outbox.message m where m.queue_id = $1 and m.position <= through;
    delete from outbox.packed_receipt r where r.queue_id = $1 and r.first_position <= through;
    delete from outbox.taken_back t where t.queue_id = $1 and t.position <= through;
    if swept = 0 then
        with gone as (
            delete from outbox.log where ctid = any(array(select l.ctid from outbox.log l where l.queue_id = $1 limit 5000))
            returning true)
        select count(*) into swept from gone;
    end if;
    if swept = 0 then
        delete from outbox.schedule d where d.queue_id = $1;
        delete from outbox.hole h where h.queue_id = $1;
        delete from outbox.deleted_queue q where q.id = $1;
    end if;
    return swept;
end
$$;

create or replace function outbox.settings(queue_id integer) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp set intervalstyle = postgres as $$
begin
    return (select to_jsonb(q) - '{id, name, source_id, created_at, former_partitions}'::text[]
            from outbox.queue q where q.id = $1);
end
$$;

create or replace function outbox.receipt_at(queue_id integer, "position" bigint) returns setof outbox.receipt
language sql stable rows 1 as $$
    select $2, r.sequence_block + r.sequences[array_position(r.positions, ($2 & 63)::smallint)], r.recorded_at, r.queue_id,
        case when r.tag_offset > 0 then ((r.tag_offset - 1 + $2) % 2147483647 + 1)::integer else r.tag_offset end,
        r.first_position, r.sequence_block, r.tag_offset
    from outbox.packed_receipt r
    where r.queue_id = $1 and r.first_position between $2 & ~63 and $2 and ($2 & 63)::smallint = any(r.positions)
    order by r.first_position desc limit 1
$$;

create or replace function outbox.receipts_between(
    queue_id integer, lowest bigint, highest bigint, most integer, is_falling boolean default false
) returns setof outbox.receipt
language plpgsql stable rows 1 set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off
    set plan_cache_mode = force_generic_plan as $$
declare
    block bigint;
    taken integer;
begin
    while most > 0 loop
        block := case when is_falling
            then (select r.sequence_block from outbox.packed_receipt r
                  where r.queue_id = $1 and r.tag_offset > 0 and r.sequence_block between lowest & ~255 and highest
                  order by 1 desc limit 1)
            else (select r.sequence_block from outbox.packed_receipt r
                  where r.queue_id = $1 and r.tag_offset > 0 and r.sequence_block between lowest & ~255 and highest
                  order by 1 limit 1) end;
        exit when block is null;
        return query
        select * from outbox.receipt r
        where r.queue_id = $1 and r.tag_offset > 0 and r.sequence_block = block and r.stream_sequence between lowest and highest
        order by case when is_falling then -r.stream_sequence else r.stream_sequence end limit most;
        get diagnostics taken = row_count;
        most := most - taken;
        if is_falling then
            highest := block - 1;
        else
            lowest := block + 256;
        end if;
    end loop;
end
$$;

create or replace function outbox.last_receipt(queue_id integer, after bigint, only_published boolean) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    return (
        select max(r.position) from outbox.receipt r
        where r.queue_id = $1 and r.position > $2 and (r.sequence_block is not null or not $3) and r.first_position >= (
            select l.first_position & ~63 from outbox.packed_receipt l
            where l.queue_id = $1 and l.first_position >= $2 & ~63 and (l.sequence_block is not null or not $3)
            order by l.first_position desc limit 1));
end
$$;

create or replace function outbox.add_receipts(queue_id integer, positions bigint[], sequences bigint[], tags integer[], times timestamptz[])
returns integer
language plpgsql set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
begin
    -- In a select list, `unnest` streams its rows. In a `from` clause it would first copy each array to a buffer.
    insert into outbox.packed_receipt
    select min(e.position), e.sequence & ~255, coalesce(e.time, now()), $1,
        case when e.tag > 0 then (e.tag + 2147483646::bigint - e.position % 2147483647) % 2147483647 + 1 else e.tag end,
        array_agg((e.position & 63)::smallint), array_agg((e.sequence & 255)::smallint)
    from (select unnest($2), unnest($3), unnest($4), unnest($5)) e (position, sequence, tag, time)
    group by e.position >> 6, 2, 3, 5;
    return coalesce(cardinality($2), 0);
end
$$;

create or replace function outbox.take_receipts(queue_id integer, positions bigint[]) returns setof outbox.receipt
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off
    set plan_cache_mode = force_generic_plan as $$
begin
    -- The rest of a row is written anew, where another transaction that waited for the row would not find it.
    perform pg_advisory_xact_lock(x'4a425854'::integer, $1);
    return query
    with wanted as materialized (
        select r.first_position, w.offsets
        from (select one & ~63 as block, array_agg((one & 63)::smallint) as offsets from unnest($2) one group by 1) w
        cross join lateral (
            select r.first_position from outbox.packed_receipt r
            where r.queue_id = $1 and r.first_position between w.block and w.block + 63 and r.positions && w.offsets
            offset 0) r
    ), deleted as (
        delete from outbox.packed_receipt r using wanted w
        where r.ctid = (select ctid from outbox.packed_receipt k where (k.queue_id, k.first_position) = ($1, w.first_position))
        returning true
    ), entries as materialized (
        select r.*, (r.position & 63)::smallint = any(w.offsets) as is_taken
        from wanted w cross join lateral (
            select * from outbox.receipt r where (r.queue_id, r.first_position) = ($1, w.first_position) offset 0) r
    )
    select e.position, e.stream_sequence, e.recorded_at, $1, e.tag, e.first_position, e.sequence_block, e.tag_offset
    from entries e
    where e.is_taken and (
        -- The others go back in, once their rows have been deleted.
        select outbox.add_receipts($1, array_agg(k.position), array_agg(k.stream_sequence), array_agg(k.tag),
            array_agg(k.recorded_at))
        from entries k where not k.is_taken having (select count(*) from deleted) > 0) >= 0;
end
$$;

create or replace function outbox.move_receipts(queue_id integer, positions bigint[], sequences bigint[] default null, tags integer[] default null)
returns integer
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if coalesce(cardinality($2), 0) = 0 then
        return 0;
    end if;
    -- A union and a group, not a join: the planner would pick nested loops.
    return (
        select outbox.add_receipts($1, array_agg(m.position), array_agg(m.sequence), array_agg(m.tag), array_agg(m.time))
        from (select u.position, coalesce(max(u.sequence), max(u.former)) as sequence,
                  coalesce((array_agg(u.tag order by u.sequence desc nulls last))[1], 0) as tag, max(u.time) as time
              from (select t.position, t.stream_sequence as former, t.recorded_at as time, null::bigint as sequence,
                        null::integer as tag
                    from outbox.take_receipts($1, $2) t
                    union all
                    select c.position, null, null, c.sequence, c.tag from unnest($2, $3, $4) c (position, sequence, tag)) u
              group by u.position having max(u.time) is not null) m);
end
$$;

create or replace function outbox.release(queue_id integer, delayed bigint[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    positions regclass := outbox.positions($1);
    one bigint;
begin
    -- Commit durably, get a transaction id before a position, and wake the relay. outbox.add_message gives the reasons.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    if pg_current_xact_id() is not null and not pg_try_advisory_xact_lock_shared(x'4a425857'::integer, $1) then
        perform pg_notify('outbox_wake', $1::text);
    end if;
    delete from outbox.schedule d where d.position = any(delayed);
    foreach one in array delayed loop
        update outbox.message m set position = nextval(positions), enqueued_at = clock_timestamp()
        where m.queue_id = $1 and m.position = one;
    end loop;
end
$$;

create or replace function outbox.release_due(queue_id integer) returns interval
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    due bigint[] := array(
        select d.position from outbox.schedule d
        where d.queue_id = $1 and d.deliver_at <= now() and d.cancelled_at is null
        order by d.deliver_at, -d.position limit 1000 for update skip locked);
    kept_since timestamptz := (select now() - q.outbox_retention from outbox.queue q where q.id = $1);
    forgotten bigint[] := array(
        select d.position from outbox.schedule d where d.queue_id = $1 and d.cancelled_at < kept_since
        limit 1000 for update skip locked);
    last outbox.schedule;
    skipped text[];
begin
    if due <> '{}' then
        -- A due message that an open transaction has locked was skipped above, and may yet be published. To keep the
        -- order, the later messages of its aggregate wait for it.
        select * into last from outbox.schedule d where d.position = due[cardinality(due)];
        skipped := array(
            select distinct d.aggregate_id from outbox.schedule d
            where d.queue_id = $1 and (d.deliver_at, -d.position) < (last.deliver_at, -last.position)
                and d.cancelled_at is null and d.position <> all(due));
        perform outbox.release($1, array(
            select one from unnest(due) with ordinality u (one, n)
            where (select d.aggregate_id from outbox.schedule d where d.position = one) <> all(skipped) order by n));
    end if;
    if forgotten <> '{}' then
        delete from outbox.schedule d where d.position = any(forgotten);
        perform outbox.delete_unsent($1, forgotten);
    end if;
    return (select min(d.deliver_at) - clock_timestamp() from outbox.schedule d
            where d.queue_id = $1 and d.cancelled_at is null);
end
$$;

create or replace function outbox.release_aggregate(queue_id integer, aggregate_type text, aggregate_id text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    due_by timestamptz := clock_timestamp();
    due bigint[] := array(
        select d.position from outbox.schedule d
        where d.aggregate_id = $3 collate "C" and d.deliver_at <= due_by
            -- `+ 0` keeps the planner off the queue's index, and so on the aggregate's.
            and d.aggregate_type = $2 collate "C" and d.queue_id + 0 = $1 and d.cancelled_at is null
        order by d.deliver_at, d.position desc for update);
begin
    if due <> '{}' then
        perform outbox.release($1, due);
    end if;
    return due <> '{}';
end
$$;

create or replace function outbox.cancel(queue text, message_id text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    owner integer := outbox.queue_id(queue);
    delayed bigint;
    tried bigint;
begin
    -- Try again if the update has waited for a transaction that gave the message another position.
    loop
        -- `+ 0` keeps the planner off the primary key, and so on the index of message ids.
        select m.position into delayed from outbox.message m
        where m.message_id = $2 collate "C" and m.queue_id + 0 = owner;
        if not found or delayed > 0 or delayed = tried then
            return false;
        end if;
        update outbox.schedule d set cancelled_at = clock_timestamp()
        where d.position = delayed and d.cancelled_at is null;
        if found then
            return true;
        end if;
        tried := delayed;
    end loop;
end
$$;

create or replace function outbox.is_repeat(
    queue_id integer, message_id text, event_type text, event_version integer, aggregate_type text, aggregate_id text,
    payload text, content_type text default null
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    kept outbox.message;
    is_same boolean;
begin
    -- `+ 0` keeps the planner off the primary key, and so on the index of message ids.
    select * into kept from outbox.message m where m.message_id = $2 collate "C" and m.queue_id + 0 = $1;
    if not found then
        return false;
    end if;
    if kept.erased_at is not null and (kept.aggregate_type, kept.aggregate_id) = ($5 collate "C", $6 collate "C") then
        return true;
    end if;
    -- A cancelled message gives up its id.
    delete from outbox.schedule d where d.position = kept.position and d.cancelled_at is not null;
    if found then
        delete from outbox.message m where m.message_id = kept.message_id and m.queue_id + 0 = $1;
        return false;
    elsif kept.position < 0
        and not exists (select from outbox.message m where m.message_id = kept.message_id and m.position + 0 = kept.position)
    then
        -- While the delete above waited for a lock, the message was released, moved or deleted. The caller tries again.
        return false;
    end if;

    begin
        -- jsonb cannot hold a NUL, so other control characters stand in for it.
        is_same := (kept.event_type, kept.event_version, kept.aggregate_type, kept.aggregate_id)
                = ($3 collate "C", $4, $5 collate "C", $6 collate "C")
            and kept.content_type is not distinct from $8 collate "C"
            and case when kept.payload = $7 collate "C" then true
                when $8 is not null then false
                else replace(kept.payload, '\u0000', '\u0001\u001f\u0002')::jsonb
                    is not distinct from replace($7 collate "C", '\u0000', '\u0001\u001f\u0002')::jsonb end;
    exception when data_exception or feature_not_supported or statement_too_complex then
        is_same := false;
    end;
    if not is_same then
        raise unique_violation using column = 'message_id', message = format(
            'message_id %s is already used in queue %s, with another type, version, aggregate or payload',
            to_json($2), (select q.name from outbox.queue q where q.id = $1));
    end if;
    return true;
end
$$;

create or replace function outbox.checked_headers(headers text) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    fields jsonb;
    name text collate "C";
    value jsonb;
    content text collate "C";
    names text[] := '{}';
    bytes integer := 0;
begin
    if getdatabaseencoding() <> 'UTF8' then
        perform outbox.refuse_other_encodings('headers', headers);
    end if;
    begin
        fields := nullif(headers::jsonb, 'null');
    exception when data_exception or feature_not_supported or statement_too_complex then
        fields := 'false';
    end;
    if jsonb_typeof(fields) <> 'object' then
        perform outbox.refuse('headers', headers, 'a JSON object of strings, with no NUL');
    end if;
    for name, value in select * from jsonb_each(fields) loop
        content := value #>> '{}';
        bytes := bytes + octet_length(name) + coalesce(octet_length(convert_to(content, 'UTF8')), 0);
        perform case
            when length(name) > 64 or name !~ '^[A-Za-z0-9_.-]+$'
                then outbox.refuse('a name in headers', name, '1 to 64 of A-Z a-z 0-9 _ . -')
            when name ~* '^(nats-|outbox-|jetbox-|(status|description|traceparent)$)' or strpos(name, 'Nats-') > 0
                then outbox.refuse('a name in headers', name,
                    'none of those reserved: Nats-*, *Nats-*, Outbox-*, Jetbox-*, Status, Description and traceparent')
            when lower(name) = any(names)
                then outbox.refuse('a name in headers', name, 'there only once, in any letter case')
            when jsonb_typeof(value) <> 'string' then outbox.refuse('header ' || name, value::text, 'a JSON string')
            when content ~ E'[\\x01-\\x1f\\x7f]'
                then outbox.refuse('a header', name, 'free of line breaks and other control characters in its value')
            when strpos(content, 'Nats-') > 0
                then outbox.refuse('a header', name, 'free of "Nats-" in its value, which NATS would take for its own')
            when cardinality(names) = 32
                then outbox.refuse('the number of headers', (select count(*)::text from jsonb_each(fields)), 'at most 32')
        end;
        names := names || lower(name);
    end loop;
    if bytes > 8192 then
        perform outbox.refuse('the size of the headers', bytes::text, 'at most 8192 bytes, in names and values');
    end if;
    return nullif(fields, '{}');
end
$$;

create or replace function outbox.add_message(
    queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer,
    message_id text, occurred_at timestamptz, correlation_id text, causation_id text, traceparent text,
    deliver_at timestamptz, headers text, content_type text
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    queue_id integer;
    positions regclass;
    max_payload_bytes integer;
    enqueued_at timestamptz := clock_timestamp();
    id text;
    drawn bigint;
    ignored boolean;
    problem text;
begin
    -- This repeats outbox.positions, because calling it would cost more than the work it does.
    select q.id, ('outbox.position_' || q.id)::regclass, q.max_payload_bytes into queue_id, positions, max_payload_bytes
    from outbox.queue q where q.name = queue collate "C";
    if not found then
        perform outbox.refuse_queue(queue);
    end if;
    if getdatabaseencoding() <> 'UTF8' then
        ignored := outbox.refuse_other_encodings('aggregate_type', aggregate_type, 'aggregate_id', aggregate_id,
            'correlation_id', correlation_id, 'causation_id', causation_id, 'payload', payload);
    end if;
    -- PostgreSQL prepares each expression that a transaction reaches, which takes time. So refusals and rare arguments
    -- are in branches that the usual call does not enter.
    if (length(event_type) <= 128 and event_type collate "C" ~ '^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$') is not true then
        perform outbox.refuse('event_type', event_type, '1 to 128 of A-Z a-z 0-9 _ - and single inner dots');
    elsif (length(aggregate_type) between 1 and 255) is not true then
        perform outbox.refuse('aggregate_type', aggregate_type, '1 to 255 characters');
    elsif (length(aggregate_id) between 1 and 255) is not true then
        perform outbox.refuse('aggregate_id', aggregate_id, '1 to 255 characters');
    elsif length(correlation_id) not between 1 and 255 then
        perform outbox.refuse('correlation_id', correlation_id, '1 to 255 characters');
    elsif num_nonnulls(event_version, message_id, occurred_at, deliver_at, causation_id, traceparent) > 0 then
        ignored := case
            when event_version < 1 then outbox.refuse('event_version', event_version::text, '1 or more')
            when length(message_id) > 100 or message_id collate "C" !~ '^[!-~]+$'
                then outbox.refuse('message_id', message_id, '1 to 100 visible ASCII characters')
            when occurred_at < '0001-01-01 00:00Z' or occurred_at >= '10000-01-01 00:00Z'
                then outbox.refuse('occurred_at', occurred_at::text, 'in the years 1 to 9999')
            when deliver_at < '0001-01-01 00:00Z' or deliver_at >= '10000-01-01 00:00Z'
                then outbox.refuse('deliver_at', deliver_at::text, 'in the years 1 to 9999')
            when length(causation_id) not between 1 and 255
                then outbox.refuse('causation_id', causation_id, '1 to 255 characters')
            when traceparent collate "C" !~ '^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$'
                then outbox.refuse('traceparent', traceparent, 'a W3C trace context in lower-case hex')
        end;
    end if;
    if octet_length(payload) > max_payload_bytes then
        perform outbox.refuse('payload size', octet_length(payload)::text,
            format('at most %s bytes%s (max_payload_bytes of queue %s)', max_payload_bytes,
                case when content_type is not null then ' in base64, which takes 4 for every 3' end, queue));
    end if;

    -- Nothing is written in this block, so its subtransaction gets no transaction id and stays cheap.
    begin
        ignored := case when content_type is null then payload::json is null end;
    exception
        when invalid_text_representation then
            get stacked diagnostics problem = pg_exception_detail;
            perform outbox.refuse('payload', payload,
                format('JSON (%s)', regexp_replace(problem collate "C", '^(.{40}).{10,}(.{30})$', '\1...\2')));
        when statement_too_complex then
            perform outbox.refuse('payload', payload, 'nested no deeper than max_stack_depth allows');
    end;

    if headers is not null then
        headers := outbox.checked_headers(headers);
    end if;

    -- With an asynchronous commit, the relay could publish a row that a crash of the database then loses.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;

    if deliver_at > enqueued_at then
        positions := 'outbox.schedule_position';
    else
        -- The transaction must have its id before it draws a position. The relay takes a missing position for a
        -- rollback once all transactions with older ids have ended.
        --
        -- NOTIFY makes commits queue behind one lock, so it is sent only if the relay is asleep. A sleeping relay holds
        -- this advisory lock.
        if pg_current_xact_id() is not null and not pg_try_advisory_xact_lock_shared(x'4a425857'::integer, queue_id)
        then
            perform pg_notify('outbox_wake', queue_id::text);
        end if;
        if pg_sequence_last_value('outbox.schedule_position') is not null then
            ignored := outbox.release_aggregate(queue_id, aggregate_type, aggregate_id);
            enqueued_at := clock_timestamp();
        end if;
    end if;

    -- A UUIDv7: 48 bits of milliseconds, the version digit, and the random tail of a UUIDv4.
    id := coalesce(message_id,
        overlay(lpad(to_hex((date_part('epoch', enqueued_at) * 1000)::bigint), 12, '0') placing '-' from 9 for 0)
        || '-7' || substr(gen_random_uuid()::text, 16));

    loop
        drawn := nextval(positions);
        insert into outbox.message (position, enqueued_at, occurred_at, queue_id, event_version, message_id, event_type,
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers, content_type)
        values (drawn, enqueued_at, coalesce(occurred_at, now()), queue_id, coalesce(event_version, 1), id, event_type,
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers, content_type)
        on conflict on constraint message_message_id_queue_id_key do nothing;
        exit when found;
        if outbox.is_repeat(queue_id, id, event_type, coalesce(event_version, 1), aggregate_type, aggregate_id, payload,
            content_type)
        then
            return id;
        end if;
    end loop;
    if drawn < 0 then
        insert into outbox.schedule values (drawn, deliver_at, null, queue_id, aggregate_type, aggregate_id);
    end if;
    return id;
end
$$;

create or replace function outbox.may_append(aggregate_ids text[]) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set plan_cache_mode = force_generic_plan as $$
declare
    due_by timestamptz := clock_timestamp();
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    return getdatabaseencoding() = 'UTF8'
        and not exists (select from unnest(aggregate_ids) id where (
            select true from outbox.schedule d
            where d.aggregate_id = id collate "C" and d.deliver_at <= due_by and d.cancelled_at is null limit 1));
end
$$;

create or replace function outbox.append(
    queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer,
    message_id text, occurred_at timestamptz, correlation_id text, causation_id text, traceparent text, headers text
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    queue_id integer;
    max_payload_bytes integer;
begin
    select q.id, q.max_payload_bytes into queue_id, max_payload_bytes
    from outbox.queue q where q.name = queue collate "C";
    if octet_length(payload) <= max_payload_bytes and (
        pg_sequence_last_value('outbox.schedule_position') is null
            and current_setting('synchronous_commit') <> 'off' and getdatabaseencoding() = 'UTF8'
        or outbox.may_append(array[aggregate_id]))
    then
        -- Get a transaction id before a position, and wake the relay. outbox.add_message gives the reasons.
        if pg_current_xact_id() is not null and not pg_try_advisory_xact_lock_shared(x'4a425857'::integer, queue_id)
        then
            perform pg_notify('outbox_wake', queue_id::text);
        end if;
        insert into outbox.message (position, enqueued_at, occurred_at, queue_id, event_version, message_id, event_type,
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers)
        values (nextval(('outbox.position_' || queue_id)::regclass), clock_timestamp(), coalesce(occurred_at, now()),
            queue_id, event_version, message_id, event_type, aggregate_type, aggregate_id, correlation_id, causation_id,
            traceparent, payload, headers::jsonb)
        on conflict on constraint message_message_id_queue_id_key do nothing;
        if found then
            return message_id;
        end if;
    end if;
    return outbox.enqueue($1, $2::outbox.event_type_name, $3, $4, $5, $6, $7, $8, $9, $10, $11, null, $12);
end
$$;

create or replace function outbox.append_all(
    queue text, event_types text[], aggregate_types text[], aggregate_ids text[], payloads text[],
    event_versions integer[], message_ids text[], occurred_at timestamptz[], correlation_ids text[],
    causation_ids text[], traceparents text[], headers text[]
) returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
declare
    owner integer;
    positions regclass;
    drawn bigint[];
begin
    select q.id, ('outbox.position_' || q.id)::regclass into owner, positions from outbox.queue q
    where q.name = $1 collate "C" and q.max_payload_bytes >= all(select octet_length(unnest($5)));
    if found and (
        pg_sequence_last_value('outbox.schedule_position') is null
            and current_setting('synchronous_commit') <> 'off' and getdatabaseencoding() = 'UTF8'
        or outbox.may_append($4))
    then
        if pg_current_xact_id() is not null and not pg_try_advisory_xact_lock_shared(x'4a425857'::integer, owner) then
            perform pg_notify('outbox_wake', owner::text);
        end if;
        with added as (
            insert into outbox.message (position, enqueued_at, occurred_at, queue_id, event_version, message_id,
                event_type, aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers)
            select nextval(positions), clock_timestamp(), coalesce(m.occurred_at, now()), owner, m.event_version, m.id,
                m.event_type, m.aggregate_type, m.aggregate_id, m.correlation_id, m.causation_id, m.traceparent,
                m.payload, m.headers::jsonb
            from (select unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8), unnest($9),
                      unnest($10), unnest($11), unnest($12)
            ) m (event_type, aggregate_type, aggregate_id, payload, event_version, id, occurred_at, correlation_id,
                causation_id, traceparent, headers)
            on conflict on constraint message_message_id_queue_id_key do nothing
            returning position
        )
        select array_agg(position) into drawn from added;
        if cardinality(drawn) = cardinality($2) then
            return $7;
        end if;
        -- An id is taken. If a cancelled message has it, the new message must still be added, and in its place in the
        -- order. So undo the insert, and enqueue the messages one by one.
        delete from outbox.message
        where ctid = any(array(select (select m.ctid from outbox.message m where m.queue_id = owner and m.position = one)
                               from unnest(drawn) one));
    end if;
    return array(
        select outbox.enqueue($1, a::outbox.event_type_name, b, c, d, e, f, g, h, i, j, null, k)
        from unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) with ordinality m (a, b, c, d, e, f, g, h, i, j, k, n)
        order by n);
end
$$;

create or replace function outbox.enqueue(
    queue text,
    event_type outbox.event_type_name,
    aggregate_type text,
    aggregate_id text,
    payload text default null,
    event_version integer default null,
    message_id text default null,
    occurred_at timestamptz default null,
    correlation_id text default null,
    causation_id text default null,
    traceparent text default null,
    deliver_at timestamptz default null,
    headers text default null
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.add_message($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, null);
end
$$;

create or replace function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id text, payload text default null,
    event_version integer default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.add_message($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, null, null);
end
$$;

create or replace function outbox.add_typed(
    queue text, event_type text, aggregate_type text, aggregate_id text, text_payload text, bytes bytea,
    event_version integer, message_id text, occurred_at timestamptz, correlation_id text, causation_id text,
    traceparent text, deliver_at timestamptz, headers text, content_type text
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    given text collate "C" := content_type;
begin
    if given is null and bytes is not null then
        perform outbox.refuse('content_type', null, 'given with a bytea payload, such as application/protobuf');
    elsif octet_length(given) > 255 or given !~ (
        '^[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*/[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*'
        '( *; *([A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*=([!#-:<-~]+|"[ !#-~]*"))?)*$')
    then
        perform outbox.refuse('content_type', outbox.legible(given),
            'like type/subtype or type/subtype; name=value, in at most 255 ASCII characters with no control character');
    elsif bytes is null then
        if given is null or given ~* '^application/json *(;|$)' then
            return outbox.add_message($1, $2, $3, $4, $5, $7, $8, $9, $10, $11, $12, $13, $14, null);
        elsif text_payload is null then
            perform outbox.refuse('payload', null, format('a bytea, which may be empty, for content_type %s', given));
        elsif given !~* '^[^;]*[+]json *(;|$)' then
            perform outbox.refuse('content_type', given,
                'a JSON type for a payload that is text, json or jsonb (cast a binary payload to bytea)');
        end if;
        -- Only a binary payload keeps its content type, so JSON of a more specific type travels as bytes.
        bytes := convert_to(text_payload::json::text, 'UTF8');
    end if;
    -- `encode` breaks its result into lines.
    return outbox.add_message($1, $2, $3, $4, replace(encode(bytes, 'base64'), chr(10), ''), $7, $8, $9, $10, $11, $12,
        $13, $14, given);
end
$$;

create or replace function outbox.number_before(queue_id integer, moment timestamptz) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off as $$
begin
    return greatest((select l.number from outbox.log l
                     where l.queue_id = $1 and l.recorded_at < $2 and l.recorded_at > '-infinity'
                     order by l.recorded_at desc, l.number desc limit 1), 0);
end
$$;

create or replace function outbox.report_place(
    queue_id integer, name text, identity uuid, numbers bigint[], since timestamptz, is_shared boolean,
    parked bigint, first_parked_enqueued_at timestamptz
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    lowest bigint := outbox.number_before($1, $5);
begin
    delete from outbox.consumer c
    where c.queue_id = $1 and c.name = $2 collate "C" and c.identity = '00000000-0000-0000-0000-000000000000';
    insert into outbox.consumer (queue_id, name, identity, numbers, is_shared, parked, first_parked_enqueued_at)
    values ($1, $2, $3, array(select greatest(one, lowest) from unnest($4) one), $6, $7, $8)
    on conflict on constraint consumer_pkey
    do update set numbers = excluded.numbers, is_shared = excluded.is_shared, seen_at = now(), parked = excluded.parked,
        first_parked_enqueued_at = excluded.first_parked_enqueued_at;
end
$$;

create or replace function outbox.backlog(
    queue_id integer, numbers bigint[], published_before timestamptz,
    out messages bigint, out first_published_at timestamptz, out first_enqueued_at timestamptz, out first_positions bigint[]
)
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off
    set jit = off as $$
declare
    lowest bigint := (select min(one) from unnest($2) one);
    highest bigint := (select max(one) from unnest($2) one);
    top bigint;
    part record;
    waiting bigint[];
    examined integer := 0;
begin
    messages := 0;
    first_positions := '{}';
    -- Otherwise there may be no row that old, and the search for one would step over all that have been deleted.
    if (select true from outbox.log l where l.queue_id = $1 and l.number > lowest and l.recorded_at < $3 limit 1) then
        top := outbox.number_before($1, $3);
    end if;
    for part in
        select l.* from outbox.log l where l.queue_id = $1 and l.number > lowest and l.number <= top order by l.number
    loop
        waiting := array(
            select e.position from unnest(part.numbers, part.positions, part.hashes) e (number, position, hash)
            where e.number > coalesce($2[e.hash % cardinality($2) + 1], highest));
        messages := messages + cardinality(waiting);
        if cardinality(first_positions) < 2000 then
            first_positions := first_positions || waiting;
        end if;
        examined := examined + cardinality(part.numbers) + 20;
        if first_published_at is null and (waiting <> '{}' or examined > 20000) then
            first_published_at := part.recorded_at;
            first_enqueued_at := coalesce(
                (select m.enqueued_at from outbox.message m where m.queue_id = $1 and m.position = waiting[1]),
                part.recorded_at);
        end if;
        if part.number > highest or examined > 20000 then
            messages := messages - part.total + (select l.total from outbox.log l where l.queue_id = $1 and l.number = top);
            return;
        end if;
    end loop;
end
$$;

create or replace function outbox.measure_consumers(queue_id integer) returns setof outbox.consumer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    kept_before timestamptz := (select now() - greatest(q.outbox_retention, '3s') from outbox.queue q where q.id = $1);
begin
    update outbox.consumer c
    set backlog = m.messages + c.parked, oldest_age = now() - least(m.first_enqueued_at, c.first_parked_enqueued_at),
        kept = case when m.first_published_at < kept_before
            then (outbox.backlog($1, c.numbers, kept_before)).messages else 0 end
    from (select k.name, k.identity, b.* from outbox.consumer k, outbox.backlog($1, k.numbers, now() - interval '3s') b
          where k.queue_id = $1 and k.identity <> '00000000-0000-0000-0000-000000000000') m
    where (c.queue_id, c.name, c.identity) = ($1, m.name, m.identity) and (c.backlog > 0 or m.messages + c.parked > 0);
    return query select * from outbox.consumer c where c.queue_id = $1;
end
$$;

create or replace function outbox.unsent(queue_id integer, out backlog bigint, out age interval)
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    sent bigint;
begin
    -- An erasure writes receipts for messages that the relay has not reached.
    select greatest(s.floor_position, outbox.last_receipt($1, s.floor_position, only_published => true)) into sent
    from outbox.state_of($1) s;
    select (select max(l.position) from outbox.message l where l.queue_id = $1) - m.position + 1,
        clock_timestamp() - m.enqueued_at
    into backlog, age
    from outbox.message m where m.queue_id = $1 and m.position > sent order by m.position limit 1;
    -- A delayed message counts as waiting from the time when it is due.
    age := greatest(age, (select now() - min(d.deliver_at) from outbox.schedule d
                          where d.queue_id = $1 and d.deliver_at <= now() and d.cancelled_at is null));
    backlog := coalesce(backlog, case when age is not null then 1 end);
end
$$;

create or replace function outbox.survey(queue_ids integer[]) returns table (queue_id integer, sign bigint)
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    return query
    select q.id,
        case when pg_try_advisory_xact_lock_shared(x'4a425841'::integer, q.id)
            and (select true from outbox.message m where m.queue_id = q.id and m.position > s.floor_position
                 order by m.position limit 1) is null
            and (select true from outbox.failure f where f.queue_id = q.id and f.released limit 1) is null
            and (select true from outbox.replay r where r.queue_id = q.id limit 1) is null
            and (select true from outbox.schedule d
                 where d.queue_id = q.id and d.cancelled_at is null and d.deliver_at < now() + '2 s' limit 1) is null
            and (select true from outbox.schedule d
                 where d.queue_id = q.id and d.cancelled_at < now() - q.outbox_retention limit 1) is null
            and (select true from outbox.packed_receipt r where r.queue_id = q.id and r.sequence_block is null
                     and r.recorded_at < now() - q.outbox_retention limit 1) is null
            and (select l.recorded_at < now() - q.outbox_retention
                     and not exists (select from outbox.consumer c where c.queue_id = q.id and l.number > any(c.numbers))
                 from outbox.log l where l.queue_id = q.id and l.number > s.pruned_number
                 order by l.number limit 1) is not true
        then hashtextextended(concat_ws(' ', q.xmin, (select v.xmin from outbox.schema_version v),
            pg_sequence_last_value(to_regclass('outbox.position_' || q.id)), s.floor_position, s.namespace,
            s.generation, s.repairing, s.anchor_sequence, s.accounted_through, s.holes, s.is_adopting), 0) end
    from outbox.queue q, outbox.state_of(q.id) s where q.id = any(queue_ids);
end
$$;

create or replace function outbox.admit_relay() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if current_setting('application_name') = 'jetbox-relay'
        and coalesce(nullif(current_setting('jetbox.schema_version', true), '')::bigint, 1) < 5
    then
        -- The old relay would otherwise keep its leader's lock, and so keep newer relays out.
        perform pg_advisory_unlock_all();
        raise object_not_in_prerequisite_state using
            message = 'this relay is too old for the outbox schema, which has been migrated; upgrade the relay';
    end if;
end
$$;

create or replace function outbox.admit_program() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform outbox.admit_relay();
    return new;
end
$$;

create trigger admit_program before update on outbox.relay_state for each row execute function outbox.admit_program();

create or replace function outbox.lower_anchor(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    update outbox.relay_state s set (anchor_sequence, anchor_id) = (
        select r.stream_sequence, lpad(to_hex(r.tag), 8, '0') || ':' || m.message_id
        from outbox.receipts_between($1, 0, s.anchor_sequence - 1, 1, is_falling => true) r
        join outbox.message m on m.queue_id = $1 and m.position = r.position)
    where s.queue_id = $1;
end
$$;

create or replace function outbox.begin_erasure(queue_id integer, aggregate_types text[], aggregate_ids text[]) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    -- Cancel first. Otherwise a message that fell due in between would get a position after the one returned.
    update outbox.schedule d set cancelled_at = clock_timestamp() from unnest($2, $3) a (type, id)
    where (d.aggregate_id, d.aggregate_type) = (a.id collate "C", a.type collate "C")
        and d.queue_id + 0 = $1 and d.cancelled_at is null;
    return (select greatest(max(m.position), 0) from outbox.message m where m.queue_id = $1);
end
$$;

create or replace function outbox.erase(queue_id integer, positions bigint[], fingerprints bigint[], actor text, reason text)
returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    erased integer;
    recorded integer;
begin
    perform outbox.hold_relay($1);
    with emptied as (
        update outbox.message m
        set payload = null, content_type = null, headers = null, traceparent = null, erased_at = clock_timestamp(),
            fingerprint = e.fingerprint
        from unnest($2, $3) e (position, fingerprint)
        where m.ctid = (select k.ctid from outbox.message k where k.queue_id = $1 and k.position = e.position)
            and m.erased_at is null
        returning m.position, m.aggregate_type, m.aggregate_id
    ), waiting as (
        delete from outbox.taken_back t where t.queue_id = $1 and t.position = any(positions) returning t.*
    ), former as materialized (
        select w.position, w.stream_sequence, w.recorded_at from waiting w
        union all
        select t.position, t.stream_sequence, t.recorded_at
        from outbox.take_receipts($1, array(select e.position from emptied e)) t
        union all
        select e.position, null, null from emptied e where e.position > 0
    ), receipts as (
        -- The tag 0 tells the relay not to treat the missing copy as a loss.
        select outbox.add_receipts($1, array_agg(f.position), array_agg(f.sequence), array_agg(0), array_agg(f.time))
        from (select f.position, max(f.stream_sequence) as sequence, max(f.recorded_at) as time from former f group by 1) f
    ), noted as (
        insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
        select $1, 'erase', $4, $5, clock_timestamp(),
            json_build_object('aggregate', e.aggregate_type || ':' || e.aggregate_id, 'messages', count(*))
        from emptied e group by e.aggregate_type, e.aggregate_id
    )
    select count(*), (table receipts) into erased, recorded from emptied;
    delete from outbox.replay r where r.queue_id = $1 and r.position = any(positions);
    update outbox.failure f set released = true where f.queue_id = $1 and f.position = any(positions);
    perform outbox.lower_anchor($1) from outbox.relay_state s
    where s.queue_id = $1 and s.anchor_sequence in (
        select r.stream_sequence from unnest(positions) one, outbox.receipt_at($1, one) r);
    return erased;
end
$$;

create or replace function outbox.expect_holes(queue_id integer, sequences bigint[], aggregates text[], actor text, reason text)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if (select s.anchor_sequence = any(sequences) from outbox.relay_state s where s.queue_id = $1) then
        perform outbox.hold_relay($1);
        perform outbox.lower_anchor($1) from outbox.relay_state s
        where s.queue_id = $1 and s.anchor_sequence = any(sequences);
    end if;
    insert into outbox.hole (queue_id, sequence) select $1, unnest(sequences) on conflict do nothing;
    perform outbox.note_gone($1, array(
        select l.number from outbox.log l
        where l.queue_id = $1 and l.last_sequence >= (select min(one) from unnest($2) one) and l.sequences && $2),
        $2, null, null);
    insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
    select $1, 'erase', $4, $5, clock_timestamp(), json_build_object('aggregate', name, 'streamCopies', count(*))
    from unnest(aggregates) name group by name;
end
$$;

create or replace function outbox.prune(queue_id integer, through bigint) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set plan_cache_mode = force_generic_plan set jit = off as $$
declare
    state outbox.relay_state := (select s from outbox.state_of($1) s);
    deleted bigint;
    newest timestamptz;
begin
    with entries as materialized (
        select l.number, e.position, e.n from outbox.log l, unnest(l.positions) with ordinality e (position, n)
        where l.queue_id = $1 and l.number > state.pruned_number and l.number <= through
    ), messages as (
        delete from outbox.message m where m.queue_id = $1 and m.position = any(array(select position from entries))
        returning m.position, m.message_id, m.enqueued_at, m.erased_at
    ), receipts as (
        select * from outbox.take_receipts($1, array(select position from entries))
    ), kept as (
        -- A union and a group, not a join: the planner expects a handful of rows from each input, and would pick nested
        -- loops.
        select max(u.number) as number, max(u.n) as n, max(u.message_id) as message_id,
            case when bool_or(u.is_void) then null else coalesce(max(u.sequence), 0) end as sequence
        from (select position, number, n, null as message_id, false as is_void, null::bigint as sequence from entries
              union all
              select position, null, null, message_id, erased_at is not null, null from messages
              union all
              select position, null, null, null, stream_sequence is null,
                  case when tag > 0 and stream_sequence > state.accounted_through then stream_sequence end
              from receipts) u
        group by u.position
    ), noted as (
        update outbox.log l set message_ids = k.message_ids, sequences = k.sequences, last_sequence = k.last_sequence
        from (select number, array_agg(message_id order by n) as message_ids, array_agg(sequence order by n) as sequences,
                  coalesce(max(sequence), 0) as last_sequence
              from kept group by number) k
        where l.ctid = (select ctid from outbox.log where log.queue_id = $1 and log.number = k.number)
    )
    select count(*), max(enqueued_at) into deleted, newest from messages;
    update outbox.relay_state s set pruned_number = through, pruned_through = greatest(s.pruned_through, newest)
    where s.queue_id = $1 and s.revision >= outbox.revision($1);
    return deleted;
end
$$;

create or replace function outbox.delete_unsent(queue_id integer, positions bigint[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    with gone as (delete from outbox.message m where m.queue_id = $1 and m.position = any($2) returning m.enqueued_at)
    update outbox.relay_state s
    set pruned_through = greatest(s.pruned_through, (select max(g.enqueued_at) from gone g))
    where s.queue_id = $1 and s.revision >= outbox.revision($1);
end
$$;

create or replace function outbox.prune_unsent(queue_id integer) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    expired bigint[] := array(
        select r.position from outbox.receipt r
        where r.queue_id = $1 and r.sequence_block is null
            and r.recorded_at < (select now() - q.outbox_retention from outbox.queue q where q.id = $1)
            and r.position + 0 <= (select s.floor_position from outbox.state_of($1) s)
        limit 1000);
begin
    if expired <> '{}' then
        perform outbox.take_receipts($1, expired);
        perform outbox.delete_unsent($1, expired);
    end if;
    return cardinality(expired);
end
$$;

create or replace function outbox.note_gone(
    queue_id integer, numbers bigint[], sequences bigint[], after bigint, young_since timestamptz
) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    part record;
    young bigint := 0;
begin
    for part in
        select l.number, l.recorded_at, count(*) filter (where is_gone) as gone,
            array_agg(case when is_gone is not true then e.sequence when $5 is not null then 0 end order by e.n) as sequences,
            coalesce(max(e.sequence) filter (where is_gone is not true), 0) as last_sequence
        from (select * from outbox.log l where l.queue_id = $1 and l.number = any($2) for no key update) l,
            unnest(l.sequences) with ordinality e (sequence, n),
            coalesce(e.sequence > $4, e.sequence in (select unnest($3))) is_gone
        group by l.number, l.recorded_at
    loop
        update outbox.log l set sequences = part.sequences, last_sequence = part.last_sequence
        where l.queue_id = $1 and l.number = part.number;
        young := young + case when part.recorded_at > $5 then part.gone else 0 end;
    end loop;
    return young;
end
$$;

create or replace function outbox.forget_pruned(queue_id integer, young_since timestamptz, out is_full boolean, out young bigint)
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    state outbox.relay_state := (select s from outbox.state_of($1) s);
    partitions integer := (select q.partitions from outbox.queue q where q.id = $1);
    batch constant integer := 100;
    highest bigint[];
    newest timestamptz;
begin
    with gone as (
        delete from outbox.log where ctid = any(array(
            select l.ctid from outbox.log l where l.queue_id = $1 and l.last_sequence <= state.accounted_through
            order by l.last_sequence limit batch))
        returning recorded_at, numbers, hashes, sequences
    ), by_partition as materialized (
        select e.hash % partitions as partition, max(e.number) as number, max(g.recorded_at) as recorded_at,
            count(*) filter (where e.sequence > 0 and g.recorded_at > young_since) as young
        from gone g, unnest(g.numbers, g.hashes, g.sequences) e (number, hash, sequence)
        where e.sequence is not null group by 1
    )
    select (select count(*) = batch from gone), coalesce(sum(b.young), 0), max(b.recorded_at), array(
        select greatest(state.forgotten_numbers[p % cardinality(state.forgotten_numbers) + 1],
            (select max(o.number) from by_partition o where o.partition = p or o.partition is null))
        from generate_series(0, partitions - 1) p)
    into is_full, young, newest, highest from by_partition b;
    update outbox.relay_state s set forgotten_numbers = highest, forgotten_at = greatest(s.forgotten_at, newest)
    where s.queue_id = $1 and s.revision >= outbox.revision($1) and newest is not null;
end
$$;

create or replace function outbox.count_lost(queue_id integer, messages bigint) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    update outbox.relay_state s
    set lost = messages + case when s.lost_at > now() - interval '1 day' then s.lost else 0 end, lost_at = now()
    where s.queue_id = $1 and s.revision >= outbox.revision($1) and messages > 0;
    return messages;
end
$$;

create or replace function outbox.may_resend(queue_id integer, "position" bigint, recorded_at timestamptz) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return (select $3 >= now() - q.outbox_retention and ($3 >= s.sealed_before or $2 > s.sealed_position)
            from outbox.queue q, outbox.state_of($1) s where q.id = $1);
end
$$;

create or replace function outbox.seal(queue_id integer) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    -- Correct the times of log rows that were written while the clock was ahead. Pruning goes in order, so one such row
    -- would hold up all later ones.
    update outbox.log l set recorded_at = now()
    where l.queue_id = $1 and l.recorded_at > now() and l.recorded_at > '-infinity'
        and (select f.recorded_at > now() + '1 hour' from outbox.log f
             where f.queue_id = $1 and f.number > (select s.pruned_number from outbox.state_of($1) s)
             order by f.number limit 1);
    update outbox.relay_state s
    set sealed_before = now() - q.outbox_retention,
        sealed_position = greatest(s.sealed_position, pg_sequence_last_value(outbox.positions(q.id)))
    from outbox.queue q where q.id = $1 and s.queue_id = $1 and s.revision >= outbox.revision($1)
        and s.sealed_before < now() - q.outbox_retention
$$;

create or replace function outbox.young_since(queue_id integer) returns timestamptz
language sql stable set search_path = pg_catalog, pg_temp as $$
    select greatest(s.expired_before, now() - greatest(retention - greatest(retention / 20, '10s'), '0'))
    from outbox.queue q, outbox.state_of($1) s, least(q.stream_retention, s.applied_retention) retention
    where q.id = $1
$$;

create or replace function outbox.realign_positions(queue_id integer) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    positions regclass := outbox.positions(queue_id);
    base bigint;
    drawn bigint;
    last_sound timestamptz;
begin
    perform setval('outbox.schedule_position', min(d.position)) from outbox.schedule d
    having min(d.position) < coalesce(pg_sequence_last_value('outbox.schedule_position'), 0);
    for is_locked in 0..1 loop
        select s.floor_position into strict base from outbox.state_of(queue_id) s;
        -- Look only at positions above the sequence's value. Otherwise the scan would step over every row that an open
        -- transaction has added.
        drawn := coalesce(pg_sequence_last_value(positions), 0);
        base := greatest(base,
            (select max(m.position) from outbox.message m where m.queue_id = queue_id and m.position > drawn));
        -- Read the sequence again after the rows: a healthy sequence is then at or past every position seen above.
        drawn := coalesce(pg_sequence_last_value(positions), 0);
        if is_locked = 0 and drawn >= base then
            return false;
        end if;
        -- This changes nothing, but it waits for the queue's producers and blocks them until the commit. The second
        -- pass of the loop then reads values that cannot change.
        execute format('alter sequence %s cache 1', positions);
    end loop;

    select m.enqueued_at into last_sound from outbox.message m
    where m.queue_id = queue_id and m.position > drawn order by m.position desc limit 1;
    base := greatest(base, drawn);
    update outbox.message m set position = m.position + base
    where m.queue_id = queue_id and m.position between 1 and drawn and m.enqueued_at > coalesce(last_sound, '-infinity')
        and not exists (select from outbox.receipt_at(queue_id, m.position))
        and not exists (select from outbox.failure f where f.queue_id = queue_id and f.position = m.position);
    -- Unlike setval, this is rolled back if the transaction fails.
    execute format('alter sequence %s restart with %s', positions, base + drawn + 1);
    perform nextval(positions);
    return true;
end
$$;

create or replace function outbox.mend() returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    queue_id integer;
    has_realigned boolean := false;
begin
    perform outbox.admit_relay();
    if current_setting('transaction_read_only')::boolean then
        return false;
    end if;
    if not exists (select from outbox.schema_version) then
        lock outbox.schema_version in share row exclusive mode;
        insert into outbox.schema_version (works_from) select 1 where not exists (select from outbox.schema_version);
    end if;
    perform setval(ids, highest)
    from (values ('outbox.queue', greatest((select max(id) from outbox.queue), (select max(id) from outbox.deleted_queue))),
        ('outbox.failure', (select max(id) from outbox.failure)),
        ('outbox.action', (select max(id) from outbox.action))) used (name, highest),
        pg_get_serial_sequence(name, 'id') ids
    where highest > coalesce(pg_sequence_last_value(ids), 0);
    for queue_id in select s.queue_id from outbox.relay_state s order by 1 loop
        -- Skip a queue that is being deleted, since its sequence is dropped on purpose. The lock also blocks a deletion
        -- until the commit.
        continue when not pg_try_advisory_xact_lock_shared(x'4a425844'::integer, queue_id);
        continue when not exists (select from outbox.queue q where q.id = queue_id);
        if to_regclass('outbox.position_' || queue_id) is null then
            perform pg_advisory_xact_lock(x'4a425853'::integer, queue_id);
            perform outbox.add_positions(queue_id);
        end if;
        has_realigned := outbox.realign_positions(queue_id) or has_realigned;
    end loop;
    return has_realigned;
end
$$;

create or replace function outbox.home() returns text
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select system_identifier || '/' || current_database() from pg_control_system()
$$;

create or replace function outbox.is_behind(
    queue_id integer, message_id text, enqueued_at timestamptz, stored_at timestamptz, lacking interval
) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    return not exists (select from outbox.message m where m.message_id = $2 collate "C" and m.queue_id + 0 = $1)
        and (select $3 <= s.pruned_through or $4 <= s.adopted_at
                 -- A replica that has taken over may lack the old primary's last commits.
                 or (s.home = outbox.home() and lacking <= '1 minute')
             from outbox.relay_state s where s.queue_id = $1) is not true;
end
$$;

create or replace function outbox.adopt_queue(queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    adopted integer := outbox.queue_id($1);
begin
    update outbox.relay_state s set is_copy = false, is_adopting = true where s.queue_id = adopted;
    insert into outbox.action (queue_id, action, actor, reason) values (adopted, 'adopt', $2, $3);
end
$$;

create or replace function outbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'producer' then array(
            select format('execute on function %s', p.oid::regprocedure) from pg_proc p
            where p.pronamespace = 'outbox'::regnamespace
                and p.proname in ('enqueue', 'add_typed', 'append', 'append_all', 'cancel', 'pressure'))
        when 'relay' then array[
            'select on all tables in schema outbox',
            'update on outbox.relay_state',
            'insert, update, delete on outbox.failure, outbox.trouble, outbox.replay',
            'insert, delete on outbox.packed_receipt, outbox.taken_back, outbox.hole',
            'insert on outbox.log, outbox.action',
            'execute on function outbox.realign_positions, outbox.release_due, outbox.unsent, outbox.seal, '
                'outbox.survey, outbox.report_place, outbox.measure_consumers, outbox.prune, outbox.prune_unsent, '
                'outbox.note_gone, outbox.forget_pruned, outbox.count_lost']
        when 'reader' then array['select on all tables in schema outbox', 'execute on function outbox.pressure']
        when 'operator' then array[
            'select on all tables in schema outbox',
            'insert on outbox.packed_receipt, outbox.action, outbox.replay',
            'update (released) on outbox.failure',
            'update (paused) on outbox.queue',
            'delete on outbox.consumer',
            'execute on function outbox.create_queue, outbox.move_queue, outbox.pressure, '
                'outbox.cancel(text, text), outbox.cancel(text, anycompatible), outbox.settings, outbox.grow_queue, '
                'outbox.delete_queue, outbox.sweep_queue, outbox.begin_erasure, outbox.erase, outbox.expect_holes, '
                'outbox.adopt_queue']
    end;
begin
    perform outbox.refuse('job', job, 'producer, relay, reader or operator') where privileges is null;
    foreach privilege in array array['usage on schema outbox', 'select on outbox.schema_version'] || privileges loop
        execute format('grant %s to %I', privilege, role);
    end loop;
end
$$;

create or replace view outbox.queue_report as
select q.id, q.source_id, q.name, q.owner, q.partitions, q.replicas, q.paused, q.max_payload_bytes, q.stream_max_bytes,
    q.max_backlog, extract(epoch from q.max_age)::float8 as max_age_seconds,
    extract(epoch from q.outbox_retention)::float8 as outbox_retention_seconds,
    extract(epoch from q.stream_retention)::float8 as stream_retention_seconds,
    extract(epoch from q.max_retention)::float8 as max_retention_seconds,
    s.namespace, s.last_error, s.is_copy, s.forgotten_at, s.repairs, s.repaired_at, s.pruned_through, s.pruned_number,
    s.generation, s.floor_position, s.anchor_sequence, s.anchor_id,
    s.repairing and s.anchor_sequence is not null as is_repairing,
    extract(epoch from now() - s.repaired_at)::float8 as seconds_since_repair,
    case when s.rival_seen_at > now() - interval '20s' then s.rival end as rival,
    case when s.lost_at > now() - interval '1 day' then s.lost else 0 end as lost,
    -- The column keeps the name of a relay that has died, so the name is shown only while a relay holds the leader's
    -- lock.
    case when q.id::oid in (
        select objid from pg_locks
        where locktype = 'advisory' and classid = x'4a42584c'::integer::oid and granted
            and database = (select oid from pg_database where datname = current_database())
    ) then s.leader end as leader,
    array(select distinct c.name from outbox.consumer c where c.queue_id = q.id order by 1) as seen_consumers,
    (select coalesce(json_agg(c), '[]')
     from (select name, identity, is_shared, kept, numbers from outbox.consumer where queue_id = q.id) c) as known
from outbox.queue q
cross join lateral (select * from outbox.relay_state s where s.queue_id = q.id order by s.revision desc limit 1) s;

create or replace view outbox.deleted_queue_report as
select id, name, source_id, namespace from outbox.deleted_queue;

create or replace view outbox.trouble_report as
select report::text, abs(extract(epoch from now() - reported_at))::float8 as age from outbox.trouble;

create or replace view outbox.history as
select a.id, a.queue_id as owner_id, a.acted_at, a.actor, a.action, coalesce(q.name, a.queue) as queue, a.consumer,
    a.message_id, a.reason, a.old_value, a.new_value, false as is_part_of_correction
from outbox.action a left join outbox.queue q on q.id = a.queue_id;

create or replace view outbox.failed_message as
select f.id as cursor, 'failedPublish' as kind, q.name as queue, null::text as consumer, m.message_id, m.event_type,
    outbox.legible(m.aggregate_type) as aggregate_type, outbox.legible(m.aggregate_id) as aggregate_id, f.error, f.failed_at,
    (select count(*) from outbox.message_status h
     where (h.aggregate_id, h.aggregate_type, h.queue_id) = (f.aggregate_id, f.aggregate_type, f.queue_id)
         and h.status = 'held') as held,
    array(select h.message_id from outbox.message_status h
          where (h.aggregate_id, h.aggregate_type, h.queue_id) = (f.aggregate_id, f.aggregate_type, f.queue_id)
              and h.status = 'held'
          order by h.position + 0 limit 20) as followers,
    convert_to(coalesce(outbox.legible(m.payload), ''), 'UTF8') as body,
    (select coalesce(max(a.id + 0), 0) from outbox.action a where a.message_id = m.message_id) as last_action,
    outbox.legible(m.content_type) as content_type
from outbox.failure f
join outbox.queue q on q.id = f.queue_id
join outbox.message m on m.queue_id = f.queue_id and m.position = f.position
where not f.released;

create or replace view outbox.message_report as
select s.queue_id, s.position, s.message_id, s.event_type, s.enqueued_at, s.status, s.stream_sequence, s.published_at,
    s.deliver_at, s.cancelled_at, s.erased_at, s.last_error, outbox.legible(s.aggregate_type) as aggregate_type,
    outbox.legible(s.aggregate_id) as aggregate_id, outbox.legible(s.correlation_id) as correlation_id,
    (select outbox.legible(m.causation_id) from outbox.message m
     where (m.queue_id, m.position) = (s.queue_id, s.position)) as causation_id,
    (select outbox.legible(m.headers) from outbox.message m
     where (m.queue_id, m.position) = (s.queue_id, s.position)) as headers,
    (select m.message_id from outbox.failure f join outbox.message m using (queue_id, position)
     where (f.queue_id, f.aggregate_id, f.aggregate_type) = (s.queue_id, s.aggregate_id, s.aggregate_type)) as blocker,
    (select outbox.legible(m.content_type) from outbox.message m
     where (m.queue_id, m.position) = (s.queue_id, s.position)) as content_type
from outbox.message_status s;

create or replace function outbox.unpublished(queue_id integer) returns table (
    pending bigint, pending_is_estimate boolean, oldest_pending_seconds float8, failed bigint, held bigint,
    held_is_at_least boolean, last_position bigint
)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
#variable_conflict use_column
declare
    most constant integer := 100000;
    settled bigint := (select s.floor_position from outbox.state_of($1) s);
    top bigint := (select greatest(max(position), 0) from outbox.message where queue_id = $1);
begin
    return query
    with overdue as (
        select deliver_at from outbox.schedule
        where queue_id = $1 and deliver_at <= now() and cancelled_at is null order by 1 limit most
    -- The messages of aggregates that have a failure. Once a retry or a discard has released it, they are pending
    -- again, though they lie below the floor position.
    ), behind as (
        select f.released, m.* from outbox.failure f cross join lateral (
            select enqueued_at, position = f.position as is_failed from outbox.message m
            where (m.aggregate_id, m.aggregate_type) = (f.aggregate_id, f.aggregate_type)
                and m.queue_id + 0 = $1 and m.position >= f.position
                and not exists (select from outbox.receipt_at($1, m.position))
            offset 0) m
        where f.queue_id = $1 limit most
    )
    select count(*) + case when count(*) = most then top - max(position) else 0 end
            + (select count(*) from overdue) + (select count(*) from behind where released),
        most in (count(*), (select count(*) from overdue), (select count(*) from behind where released)),
        extract(epoch from now() - least(min(enqueued_at), (select min(deliver_at) from overdue),
            (select min(enqueued_at) from behind where released)))::float8,
        (select count(*) from outbox.failure where queue_id = $1 and not released),
        (select count(*) from behind where not released and not is_failed),
        (select count(*) = most from behind), greatest(top, settled)
    from (select position, enqueued_at from outbox.message m
          where queue_id = $1 and position > settled
              and not exists (select from outbox.receipt_at($1, m.position))
              and not exists (select from outbox.failure f where f.queue_id = $1 and f.position <= m.position
                              and (f.aggregate_id, f.aggregate_type) = (m.aggregate_id, m.aggregate_type))
          order by position limit most) m;
end
$$;

create or replace function outbox.count_scheduled(queue_id integer, due_before timestamptz) returns bigint
language sql stable set search_path = pg_catalog, pg_temp as $$
    select count(*) from outbox.schedule d where d.queue_id = $1 and d.deliver_at < $2 and d.cancelled_at is null
$$;

create or replace function outbox.published_before(queue_id integer, numbers bigint[]) returns timestamptz[]
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
    select array(select (
        select least(l.recorded_at + '1us', (
            select n.recorded_at from outbox.log n where n.queue_id = $1 and n.number > one order by n.number limit 1))
        from outbox.log l where l.queue_id = $1 and l.number <= one order by l.number desc limit 1) from unnest($2) one)
$$;

create or replace function outbox.position_from_end(queue_id integer, skipped integer) returns bigint
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
    select coalesce(
        (select m.position from outbox.message m where m.queue_id = $1 and m.position > 0 order by 1 desc offset $2 limit 1),
        (select min(m.position) - 1 from outbox.message m where m.queue_id = $1 and m.position > 0))
$$;

create or replace function outbox.position_before(queue_id integer, moment timestamptz) returns bigint
language plpgsql stable strict set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    low bigint := 0;
    high bigint := coalesce(outbox.position_from_end($1, 0), 0) + 1;
begin
    while high - low > 1 loop
        if (select m.enqueued_at < $2 from outbox.message m
            where m.queue_id = $1 and m.position >= (low + high) / 2 order by m.position limit 1)
        then
            low := (low + high) / 2;
        else
            high := (low + high) / 2;
        end if;
    end loop;
    return low;
end
$$;

create or replace function outbox.page(queue_id integer, after bigint, through bigint, ids text[], most integer) returns bigint[]
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
begin
    return array(
        select m.position from outbox.message m
        where m.queue_id = $1 and m.position > $2 and m.position <= $3
            and ($4 = '{}' or m.message_id = any($4 collate "C") or m.aggregate_id = any($4 collate "C"))
        order by 1 limit $5);
end
$$;

create or replace function outbox.messages_at(queue_id integer, positions bigint[]) returns table (
    "position" bigint, message_id text, event_type text, aggregate_type text, aggregate_id text, enqueued_at timestamptz,
    status text, stream_sequence bigint, published_at timestamptz, erased_at timestamptz, deliver_at timestamptz
)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select s.* from unnest($2) one cross join lateral (
        select m.position, m.message_id, m.event_type,
            case when m.stream_sequence is null then outbox.legible(m.aggregate_type) else m.aggregate_type end,
            case when m.stream_sequence is null then outbox.legible(m.aggregate_id) else m.aggregate_id end,
            m.enqueued_at, m.status, m.stream_sequence, m.published_at, m.erased_at, m.deliver_at
        from outbox.message_status m where m.queue_id = $1 and m.position = one offset 0) s
$$;

create or replace function outbox.contents_at(queue_id integer, positions bigint[]) returns table (
    "position" bigint, fields text, payload text, content_type text, traceparent text, is_erased boolean,
    is_cancelled boolean
)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select c.one, case when c.message_id is not null then json_build_object(
            'messageId', outbox.legible(c.message_id), 'eventType', outbox.legible(c.event_type),
            'eventVersion', c.event_version, 'aggregateType', outbox.legible(c.aggregate_type),
            'aggregateId', outbox.legible(c.aggregate_id), 'occurredAt', c.occurred_at, 'enqueuedAt', c.enqueued_at,
            'correlationId', outbox.legible(c.correlation_id), 'causationId', outbox.legible(c.causation_id),
            'headers', outbox.legible(c.headers))::text end,
        outbox.legible(c.payload), outbox.legible(c.content_type), c.traceparent, c.erased_at is not null,
        exists (select from outbox.schedule d where d.position = c.one and d.cancelled_at is not null)
    from (select m.*, asked.*, sum(octet_length(m.payload)) over (order by n rows between unbounded preceding and 1 preceding)
              as bytes_before
          from unnest($2) with ordinality asked (one, n)
          left join lateral (select * from outbox.message m where m.queue_id = $1 and m.position = one offset 0) m on true) c
    where coalesce(c.bytes_before, 0) < 4194304 order by c.n
$$;

create or replace function outbox.messages_of(queue_id integer, aggregate_types text[], aggregate_ids text[]) returns table (
    "position" bigint, message_id text, event_type text, aggregate_type text, aggregate_id text, enqueued_at timestamptz,
    fingerprint bigint, is_erased boolean, is_scheduled boolean
)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select m.position, m.message_id, m.event_type, m.aggregate_type, m.aggregate_id, m.enqueued_at, m.fingerprint,
        m.erased_at is not null,
        m.position < 0 and (select d.cancelled_at from outbox.schedule d where d.position = m.position) is null
    from unnest($2, $3) a (type, id) cross join lateral (
        select * from outbox.message m
        where (m.aggregate_id, m.aggregate_type) = (a.id collate "C", a.type collate "C") and m.queue_id + 0 = $1 offset 0) m
$$;

create or replace function outbox.copies_after(queue_id integer, sequence bigint, most integer)
returns table (positions bigint[], sequences bigint[])
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
    select coalesce(array_agg(c.position), '{}'), coalesce(array_agg(c.stream_sequence), '{}') from (
        select r.position, r.stream_sequence from outbox.receipts_between($1, $2 + 1, 9223372036854775807, $3) r
        union all
        (select r.position, null from outbox.replay r where r.queue_id = $1 order by r.position desc limit $3)) c
$$;

create or replace function outbox.resendable(queue_id integer, positions bigint[]) returns bigint[]
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
    select array(select distinct r.position from unnest($2) one, outbox.receipt_at($1, one) r
                 where r.stream_sequence is not null and outbox.may_resend($1, r.position, r.recorded_at)
                 order by 1)
$$;

create or replace function outbox.find_messages(ids text[], causes text[], most integer)
returns table (source_id uuid, "position" bigint, message_id text)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
begin
    return query
    select q.source_id, m.position, m.message_id
    from (select m.queue_id, m.position, m.message_id, m.enqueued_at from outbox.message m
          where m.message_id = any($1 collate "C") or m.aggregate_id = any($1 collate "C")
              or m.correlation_id = any($1 collate "C") or m.causation_id = any($2 collate "C")
          offset 0) m
    join outbox.queue q on q.id = m.queue_id
    left join outbox.failure f on (f.queue_id, f.position) = (m.queue_id, m.position)
    order by f.id is null, m.enqueued_at desc, m.position desc limit $3;
end
$$;

create or replace function outbox.find_header(
    queue_id integer, name text, value text, before bigint,
    out positions bigint[], out examined bigint, out next bigint
)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select coalesce(array_agg(m.position) filter (where m.has_it), '{}'), count(*), min(m.position)
    from (select m.position,
              case when strpos(m.headers, to_json($3)::text) > 0 or strpos(m.headers, chr(92)) > 0 then exists (
                  select from json_each_text(m.headers::json) h
                  where lower(h.key collate "C") = lower($2 collate "C") and h.value = $3) end as has_it
          from outbox.message m where m.queue_id = $1 and m.position < $4 order by m.position desc limit 50000) m
$$;

create or replace function outbox.traffic(queue_id integer)
returns table (sampled bigint, peak_per_second bigint, hottest_aggregate text, hot_share float8, payload_bytes float8)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    with latest as (
        select m.enqueued_at, m.aggregate_type, m.aggregate_id,
            coalesce(octet_length(m.payload), 0) + coalesce(octet_length(m.headers), 0) as bytes
        from outbox.message m
        where m.queue_id = $1 and m.position > 0 order by m.position desc limit 100000
    )
    select (select count(*) from latest),
        (select count(*) from latest group by date_trunc('second', enqueued_at) order by 1 desc limit 1),
        outbox.legible(aggregate_type || ':' || aggregate_id), count(*)::float8 / (select count(*) from latest),
        (select avg(bytes)::float8 from latest)
    from latest group by aggregate_type, aggregate_id order by count(*) desc limit 1
$$;

create or replace function outbox.record_change(queue text, action text, actor text, reason text, old_value json, new_value json)
returns void
language sql set search_path = pg_catalog, pg_temp as $$
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    values (outbox.queue_id($1), $2, $3, $4, $5, $6)
$$;

create or replace function outbox.set_paused(queue text, paused boolean) returns void
language sql set search_path = pg_catalog, pg_temp as $$
    update outbox.queue q set paused = $2 where q.name = $1 collate "C"
$$;

create or replace function outbox.resolve_failure(action text, queue text, message_id text, actor text, reason text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    failed record;
begin
    update outbox.failure f set released = true
    from outbox.message m
    where m.message_id = $3 collate "C" and m.queue_id = (select outbox.queue_id($2))
        and f.queue_id = m.queue_id and f.position = m.position and not f.released
    returning f.queue_id, f.position into failed;
    if not found then
        return false;
    elsif $1 = 'discard' then
        perform outbox.add_receipts(failed.queue_id, array[failed.position], null, null, null);
    end if;
    insert into outbox.action (queue_id, message_id, action, actor, reason) values (failed.queue_id, $3, $1, $4, $5);
    return true;
end
$$;

create or replace function outbox.request_replay(queue_id integer, positions bigint[], tag integer) returns void
language sql set search_path = pg_catalog, pg_temp as $$
    insert into outbox.replay (queue_id, position, tag) select $1, unnest(outbox.resendable($1, $2)), $3
    on conflict do nothing
$$;

create or replace function outbox.forget_consumer(queue_id integer, name text, identities uuid[], inbox text, actor text, reason text)
returns void
language sql set search_path = pg_catalog, pg_temp as $$
    delete from outbox.consumer c where c.queue_id = $1 and c.name = $2 collate "C" and c.identity = any($3);
    insert into outbox.action (queue_id, consumer, action, actor, reason, new_value)
    values ($1, $2, 'forget ' || $2, $5, $6, json_build_object('inbox', $4))
$$;

-- What is new belongs to the schema's owner, whoever applies this.
do $$
declare
    added text;
begin
    foreach added in array array[
        'table outbox.log',
        'table outbox.packed_receipt',
        'view outbox.receipt',
        'function outbox.state_of(queue_id integer)',
        'function outbox.revision(queue_id integer)',
        'function outbox.revise()',
        'function outbox.create_queue(name text, partitions integer, replicas integer, owner text, max_payload_bytes integer, outbox_retention interval, stream_retention interval, stream_max_bytes bigint, max_backlog bigint, max_age interval, max_retention interval)',
        'function outbox.receipt_at(queue_id integer, "position" bigint)',
        'function outbox.receipts_between(queue_id integer, lowest bigint, highest bigint, most integer, is_falling boolean)',
        'function outbox.last_receipt(queue_id integer, after bigint, only_published boolean)',
        'function outbox.add_receipts(queue_id integer, positions bigint[], sequences bigint[], tags integer[], times timestamptz[])',
        'function outbox.take_receipts(queue_id integer, positions bigint[])',
        'function outbox.move_receipts(queue_id integer, positions bigint[], sequences bigint[], tags integer[])',
        'function outbox.is_repeat(queue_id integer, message_id text, event_type text, event_version integer, aggregate_type text, aggregate_id text, payload text, content_type text)',
        'function outbox.add_message(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamptz, correlation_id text, causation_id text, traceparent text, deliver_at timestamptz, headers text, content_type text)',
        'function outbox.may_append(aggregate_ids text[])',
        'function outbox.add_typed(queue text, event_type text, aggregate_type text, aggregate_id text, text_payload text, bytes bytea, event_version integer, message_id text, occurred_at timestamptz, correlation_id text, causation_id text, traceparent text, deliver_at timestamptz, headers text, content_type text)',
        'function outbox.number_before(queue_id integer, moment timestamptz)',
        'function outbox.report_place(queue_id integer, name text, identity uuid, numbers bigint[], since timestamptz, is_shared boolean, parked bigint, first_parked_enqueued_at timestamptz)',
        'function outbox.backlog(queue_id integer, numbers bigint[], published_before timestamptz, out messages bigint, out first_published_at timestamptz, out first_enqueued_at timestamptz, out first_positions bigint[])',
        'function outbox.measure_consumers(queue_id integer)',
        'function outbox.admit_relay()',
        'function outbox.begin_erasure(queue_id integer, aggregate_types text[], aggregate_ids text[])',
        'function outbox.erase(queue_id integer, positions bigint[], fingerprints bigint[], actor text, reason text)',
        'function outbox.prune(queue_id integer, through bigint)',
        'function outbox.delete_unsent(queue_id integer, positions bigint[])',
        'function outbox.prune_unsent(queue_id integer)',
        'function outbox.note_gone(queue_id integer, numbers bigint[], sequences bigint[], after bigint, young_since timestamptz)',
        'function outbox.forget_pruned(queue_id integer, young_since timestamptz, out is_full boolean, out young bigint)',
        'function outbox.count_lost(queue_id integer, messages bigint)',
        'function outbox.young_since(queue_id integer)',
        'function outbox.home()',
        'function outbox.is_behind(queue_id integer, message_id text, enqueued_at timestamptz, stored_at timestamptz, lacking interval)',
        'function outbox.adopt_queue(queue text, actor text, reason text)',
        'view outbox.queue_report',
        'view outbox.deleted_queue_report',
        'view outbox.trouble_report',
        'view outbox.history',
        'view outbox.failed_message',
        'view outbox.message_report',
        'function outbox.unpublished(queue_id integer)',
        'function outbox.count_scheduled(queue_id integer, due_before timestamptz)',
        'function outbox.published_before(queue_id integer, numbers bigint[])',
        'function outbox.position_from_end(queue_id integer, skipped integer)',
        'function outbox.position_before(queue_id integer, moment timestamptz)',
        'function outbox.page(queue_id integer, after bigint, through bigint, ids text[], most integer)',
        'function outbox.messages_at(queue_id integer, positions bigint[])',
        'function outbox.contents_at(queue_id integer, positions bigint[])',
        'function outbox.messages_of(queue_id integer, aggregate_types text[], aggregate_ids text[])',
        'function outbox.copies_after(queue_id integer, sequence bigint, most integer)',
        'function outbox.resendable(queue_id integer, positions bigint[])',
        'function outbox.find_messages(ids text[], causes text[], most integer)',
        'function outbox.find_header(queue_id integer, name text, value text, before bigint, out positions bigint[], out examined bigint, out next bigint)',
        'function outbox.traffic(queue_id integer)',
        'function outbox.record_change(queue text, action text, actor text, reason text, old_value json, new_value json)',
        'function outbox.set_paused(queue text, paused boolean)',
        'function outbox.resolve_failure(action text, queue text, message_id text, actor text, reason text)',
        'function outbox.request_replay(queue_id integer, positions bigint[], tag integer)',
        'function outbox.forget_consumer(queue_id integer, name text, identities uuid[], inbox text, actor text, reason text)'
    ] loop
        execute format('alter %s owner to %s', added,
            (select relowner::regrole from pg_class where oid = 'outbox.schema_version'::regclass));
    end loop;
end
$$;

grant execute on function outbox.state_of(queue_id integer) to public;
grant execute on function outbox.revision(queue_id integer) to public;
revoke execute on function outbox.revise() from public;
revoke execute on function outbox.create_queue(name text, partitions integer, replicas integer, owner text, max_payload_bytes integer, outbox_retention interval, stream_retention interval, stream_max_bytes bigint, max_backlog bigint, max_age interval, max_retention interval) from public;
grant execute on function outbox.receipt_at(queue_id integer, "position" bigint) to public;
grant execute on function outbox.receipts_between(queue_id integer, lowest bigint, highest bigint, most integer, is_falling boolean) to public;
grant execute on function outbox.last_receipt(queue_id integer, after bigint, only_published boolean) to public;
grant execute on function outbox.add_receipts(queue_id integer, positions bigint[], sequences bigint[], tags integer[], times timestamptz[]) to public;
grant execute on function outbox.take_receipts(queue_id integer, positions bigint[]) to public;
grant execute on function outbox.move_receipts(queue_id integer, positions bigint[], sequences bigint[], tags integer[]) to public;
revoke execute on function outbox.is_repeat(queue_id integer, message_id text, event_type text, event_version integer, aggregate_type text, aggregate_id text, payload text, content_type text) from public;
revoke execute on function outbox.add_message(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamptz, correlation_id text, causation_id text, traceparent text, deliver_at timestamptz, headers text, content_type text) from public;
revoke execute on function outbox.may_append(aggregate_ids text[]) from public;
revoke execute on function outbox.add_typed(queue text, event_type text, aggregate_type text, aggregate_id text, text_payload text, bytes bytea, event_version integer, message_id text, occurred_at timestamptz, correlation_id text, causation_id text, traceparent text, deliver_at timestamptz, headers text, content_type text) from public;
grant execute on function outbox.number_before(queue_id integer, moment timestamptz) to public;
revoke execute on function outbox.report_place(queue_id integer, name text, identity uuid, numbers bigint[], since timestamptz, is_shared boolean, parked bigint, first_parked_enqueued_at timestamptz) from public;
grant execute on function outbox.backlog(queue_id integer, numbers bigint[], published_before timestamptz, out messages bigint, out first_published_at timestamptz, out first_enqueued_at timestamptz, out first_positions bigint[]) to public;
revoke execute on function outbox.measure_consumers(queue_id integer) from public;
revoke execute on function outbox.admit_relay() from public;
revoke execute on function outbox.begin_erasure(queue_id integer, aggregate_types text[], aggregate_ids text[]) from public;
revoke execute on function outbox.erase(queue_id integer, positions bigint[], fingerprints bigint[], actor text, reason text) from public;
revoke execute on function outbox.prune(queue_id integer, through bigint) from public;
revoke execute on function outbox.delete_unsent(queue_id integer, positions bigint[]) from public;
revoke execute on function outbox.prune_unsent(queue_id integer) from public;
revoke execute on function outbox.note_gone(queue_id integer, numbers bigint[], sequences bigint[], after bigint, young_since timestamptz) from public;
revoke execute on function outbox.forget_pruned(queue_id integer, young_since timestamptz, out is_full boolean, out young bigint) from public;
revoke execute on function outbox.count_lost(queue_id integer, messages bigint) from public;
grant execute on function outbox.young_since(queue_id integer) to public;
grant execute on function outbox.home() to public;
grant execute on function outbox.is_behind(queue_id integer, message_id text, enqueued_at timestamptz, stored_at timestamptz, lacking interval) to public;
revoke execute on function outbox.adopt_queue(queue text, actor text, reason text) from public;

-- END functions

-- The overloads of outbox.enqueue that take a content type.
create domain outbox.aggregate_type_name as text;
create domain outbox.content_type_name as text;
create domain outbox.bytes as bytea;
do $$
declare
    overload record;
begin
    for overload in
        select queue, message_id, headers, arguments,
            case when headers = 'text' then payload else replace(payload, 'bytea', 'outbox.bytes') end as payload,
            case when headers = 'text' then 'text' else 'outbox.content_type_name' end as content_type
        from (values ('text', 'text'), ('outbox.queue_name', 'anyelement')) ids (queue, message_id),
            (values ('bytea', 'null, $5'), ('text default null', '$5, null'), ('json', '$5::text, null'),
                ('jsonb', '$5::text, null')) payloads (payload, arguments),
            unnest('{text, json, jsonb}'::text[]) headers
    loop
        execute format($function$
create function outbox.enqueue(
    queue %s, event_type outbox.event_type_name, aggregate_type outbox.aggregate_type_name, aggregate_id anycompatible,
    payload %s, event_version bigint default null, message_id %s default null::text,
    occurred_at timestamptz default null, correlation_id text default null, causation_id text default null,
    traceparent text default null, deliver_at timestamptz default null, headers %s default null,
    content_type %s default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $body$
begin
    return outbox.add_typed($1, $2, $3, outbox.id_text('aggregate_id', $4), %s, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text, $14);
end
$body$
        $function$, overload.queue, overload.payload, overload.message_id, overload.headers, overload.content_type,
            overload.arguments);
    end loop;
end
$$;

-- They belong to the schema's owner, and whoever may enqueue may call them.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = 'outbox.schema_version'::regclass);
    producers text := (
        select string_agg(distinct case a.grantee when 0 then 'public' else a.grantee::regrole::text end, ', ')
        from pg_proc p, aclexplode(p.proacl) a
        where p.pronamespace = 'outbox'::regnamespace and p.proname = 'enqueue' and p.prosecdef and a.grantee <> owner);
    added text;
begin
    foreach added in array '{aggregate_type_name, content_type_name, bytes}'::text[] loop
        execute format('alter domain outbox.%s owner to %s', added, owner);
    end loop;
    for added in
        select p.oid::regprocedure from pg_proc p
        where p.pronamespace = 'outbox'::regnamespace and 'content_type' = any(p.proargnames)
            and p.proname in ('enqueue', 'add_typed')
    loop
        execute format('alter function %s owner to %s', added, owner);
        execute format('revoke execute on function %s from public', added);
        if producers is not null then
            execute format('grant execute on function %s to %s', added, producers);
        end if;
    end loop;
end
$$;

update outbox.relay_state s
set home = outbox.home(), (reserved_number, last_numbers, logged) = (
    select greatest(l.number, s.forgotten_through), array[greatest(l.number, s.forgotten_through)], coalesce(l.total, 0)
    from (select) one
    left join (select number, total from outbox.log where queue_id = s.queue_id order by number desc limit 1) l on true);

-- Each role that has the privilege `held` on `object` has the job that needs the new `privilege`, and so gets it.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = 'outbox.schema_version'::regclass);
    needed record;
begin
    for needed in
        select n.privilege, case a.grantee when 0 then 'public' else a.grantee::regrole::text end as role
        from (values
            ('outbox.former_receipt', 'SELECT', 'select on outbox.queue_report, outbox.deleted_queue_report, outbox.trouble_report, '
                'outbox.history, outbox.failed_message, outbox.message_report'),
            ('outbox.former_receipt', 'SELECT', 'select on outbox.log, outbox.receipt, outbox.packed_receipt'),
            ('outbox.former_receipt', 'INSERT', 'insert on outbox.packed_receipt'),
            ('outbox.former_receipt', 'DELETE', 'delete on outbox.packed_receipt'),
            ('outbox.relay_state', 'UPDATE', 'insert on outbox.log, outbox.action'),
            ('outbox.relay_state', 'UPDATE', 'update on outbox.replay'),
            ('outbox.relay_state', 'UPDATE', 'execute on function outbox.report_place, outbox.measure_consumers, '
                'outbox.prune, outbox.prune_unsent, outbox.note_gone, outbox.forget_pruned, outbox.count_lost'),
            ('outbox.former_create_queue', 'EXECUTE', 'execute on function outbox.create_queue'),
            ('outbox.expect_holes', 'EXECUTE', 'execute on function outbox.begin_erasure, outbox.erase'),
            ('outbox.move_queue', 'EXECUTE', 'execute on function outbox.adopt_queue')
        ) n (object, held, privilege),
        aclexplode(coalesce((select relacl from pg_class where oid = to_regclass(n.object)),
            (select proacl from pg_proc where oid = to_regproc(n.object)))) a
        where a.privilege_type = n.held and a.grantee <> owner
    loop
        execute format('grant %s to %s', needed.privilege, needed.role);
    end loop;
end
$$;
drop function outbox.former_create_queue;
drop table outbox.former_receipt;

update outbox.schema_version set version = 5, works_from = 1;
