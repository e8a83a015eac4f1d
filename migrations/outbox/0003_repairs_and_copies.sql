-- Any loss on the stream can be repaired, within retention. Ids may have any type, and copies of the schema work.

-- This holds up the relay, and no producer. On a very large outbox, build it first with `concurrently`.
do $$
begin
    -- Such a build leaves this behind if it is cancelled.
    if (select not indisvalid from pg_index where indexrelid = to_regclass('outbox.receipt_sequence')) then
        drop index outbox.receipt_sequence;
    end if;
end
$$;
create index if not exists receipt_sequence on outbox.receipt (queue_id, stream_sequence) where tag > 0;

create table outbox.taken_back (
    position bigint not null,
    stream_sequence bigint not null,
    recorded_at timestamptz not null,
    queue_id integer not null,
    primary key (queue_id, position)
);
create index taken_back_age on outbox.taken_back (queue_id, recorded_at) where recorded_at > '-infinity';
create table outbox.hole (
    sequence bigint not null,
    queue_id integer not null,
    primary key (queue_id, sequence)
);


create domain outbox.queue_name as text;

-- A producer that asks outbox.pressure waits behind this lock, so it is tried in short turns.
do $$
declare
    own_timeout text := current_setting('lock_timeout');
begin
    for attempt in 1..60 loop
        begin
            perform set_config('lock_timeout', '200ms', true);
            lock outbox.relay_state, outbox.schema_version;
            perform set_config('lock_timeout', own_timeout, true);
            alter table outbox.relay_state
                add column sealed_position bigint not null default 0,
                add column sealed_before timestamptz not null default '-infinity',
                add column accounted_through bigint not null default 0,
                add column forgotten_through bigint not null default 0,
                add column forgotten_at timestamptz,
                add column holes bigint not null default 0,
                add column lost bigint not null default 0,
                add column lost_at timestamptz;
            alter table outbox.schema_version alter version set default 3;
            return;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.2);
        end;
    end loop;
    raise lock_not_available using
        message = 'a long transaction is using outbox.relay_state, outbox.schema_version; migrate once it has ended';
end
$$;

create function outbox.positions(queue_id integer) returns regclass
language sql stable set search_path = pg_catalog, pg_temp as $$
    select ('outbox.position_' || $1)::regclass
$$;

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
    max_age interval default null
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
    end;

    -- Replicas of one service start together, and all of them call this.
    perform pg_advisory_xact_lock(x'4a425843'::integer, hashtext(name));
    perform outbox.mend();
    select * into existing from outbox.queue q where q.name = name;
    if not found then
        insert into outbox.queue (name, partitions) values (name, coalesce(partitions, 16)) returning * into existing;
        insert into outbox.relay_state (queue_id) values (existing.id);
        perform outbox.add_positions(existing.id);
    elsif partitions <> existing.partitions then
        raise invalid_parameter_value using
            message = format('queue %s has %s partitions, which cannot change to %s',
                name, existing.partitions, partitions),
            hint = 'Another count would move aggregates between partitions and break their order. Use a new queue.';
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
        max_age = coalesce(max_age, q.max_age)
    where q.id = existing.id;
exception when unique_violation or serialization_failure then
    raise serialization_failure using
        message = format('another transaction has just created or changed queue %s', name),
        hint = 'Try again, or call outbox.create_queue at read committed, where such calls wait for each other.';
end
$$;

create or replace function outbox.refuse_queue(name text) returns integer
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform outbox.refuse('queue name', name, '1 to 64 of a-z 0-9 _ -')
    where name is null or length(name) > 64 or name collate "C" !~ '^[a-z0-9_-]+$';
    raise undefined_object using message = format(
        'queue %s does not exist; create it with: select outbox.create_queue(%L)', to_json(name), name);
end
$$;

create or replace function outbox.queue_id(name text) returns integer
language sql set search_path = pg_catalog, pg_temp as $$
    select coalesce((select q.id from outbox.queue q where q.name = $1 collate "C"), outbox.refuse_queue($1))
$$;

create or replace function outbox.move_queue(queue text, namespace text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    moved integer := outbox.queue_id(queue);
begin
    perform outbox.refuse('namespace', namespace, '1 to 32 of a-z 0-9 -')
    where namespace is null or length(namespace) > 32 or namespace collate "C" !~ '^[a-z0-9-]+$';
    update outbox.relay_state s set namespace = move_queue.namespace where s.queue_id = moved;
end
$$;

create or replace function outbox.release(queue_id integer, delayed bigint[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    positions regclass := outbox.positions($1);
    one bigint;
begin
    -- As in enqueue, and for the same reasons.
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

create or replace function outbox.release_aggregate(queue_id integer, aggregate_type text, aggregate_id text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    due_by timestamptz := clock_timestamp();
    due bigint[] := array(
        select d.position from outbox.schedule d
        where d.aggregate_id = $3 collate "C" and d.deliver_at <= due_by
            -- The sum keeps the planner on the aggregate's index.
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
    -- Again, if the update has waited for a transaction that moved the message.
    loop
        -- The sum keeps the planner on the index of ids.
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

create function outbox.id_text(name text, id anyelement) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    value jsonb := to_jsonb(id);
begin
    if jsonb_typeof(value) not in ('string', 'number') then
        perform outbox.refuse(name, value::text, 'text, a number or a UUID');
    end if;
    return value #>> '{}';
end
$$;

create function outbox.cancel(queue text, message_id anycompatible) returns boolean
language sql set search_path = pg_catalog, pg_temp as $$
    select outbox.cancel($1, outbox.id_text('message_id', $2))
$$;

create function outbox.refuse_other_encodings(variadic names_and_values text[]) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    for name in 1..cardinality($1) by 2 loop
        if outbox.legible($1[name + 1]) <> $1[name + 1] collate "C" then
            perform outbox.refuse($1[name], outbox.legible($1[name + 1]),
                format('text that this %s database can give as UTF-8', getdatabaseencoding()));
        end if;
    end loop;
    return false;
end
$$;

create function outbox.legible(value text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    if getdatabaseencoding() = 'UTF8' then
        return value;
    end if;
    begin
        perform convert_to(value, 'UTF8');
        return value;
    exception when character_not_in_repertoire or untranslatable_character then
        return encode(convert_to(value, 'SQL_ASCII'), 'escape');
    end;
end
$$;

create function outbox.is_repeat(
    queue_id integer, message_id text, event_type text, event_version integer, aggregate_type text, aggregate_id text,
    payload text
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    kept outbox.message;
    is_same boolean;
begin
    -- The sum keeps the planner on the index of ids.
    select * into kept from outbox.message m where m.message_id = $2 collate "C" and m.queue_id + 0 = $1;
    if not found then
        return false;
    end if;
    -- A cancelled message gives up its id.
    delete from outbox.schedule d where d.position = kept.position and d.cancelled_at is not null;
    if found then
        delete from outbox.message m where m.message_id = kept.message_id and m.queue_id + 0 = $1;
        return false;
    elsif kept.position < 0
        and not exists (select from outbox.message m where m.message_id = kept.message_id and m.position + 0 = kept.position)
    then
        -- While the delete waited, it was released, moved or forgotten.
        return false;
    end if;

    begin
        -- jsonb cannot hold a NUL, so other control characters stand in for it.
        is_same := (kept.event_type, kept.event_version, kept.aggregate_type, kept.aggregate_id)
                = ($3 collate "C", $4, $5 collate "C", $6 collate "C")
            and case when kept.payload = $7 collate "C" then true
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

create or replace function outbox.enqueue(
    queue text,
    event_type text,
    aggregate_type text,
    aggregate_id text,
    payload text default null,
    event_version integer default null,
    message_id text default null,
    occurred_at timestamptz default null,
    correlation_id text default null,
    causation_id text default null,
    traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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
    -- As in outbox.positions, whose call would cost more than its work.
    select q.id, ('outbox.position_' || q.id)::regclass, q.max_payload_bytes into queue_id, positions, max_payload_bytes
    from outbox.queue q where q.name = queue collate "C";
    if not found then
        perform outbox.refuse_queue(queue);
    end if;
    if getdatabaseencoding() <> 'UTF8' then
        ignored := outbox.refuse_other_encodings('aggregate_type', aggregate_type, 'aggregate_id', aggregate_id,
            'correlation_id', correlation_id, 'causation_id', causation_id, 'payload', payload);
    end if;
    ignored := case
        when event_type is null or length(event_type) > 128
            or event_type collate "C" !~ '^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$'
            then outbox.refuse('event_type', event_type, '1 to 128 of A-Z a-z 0-9 _ - and single inner dots')
        when aggregate_type is null or length(aggregate_type) not between 1 and 255
            then outbox.refuse('aggregate_type', aggregate_type, '1 to 255 characters')
        when aggregate_id is null or length(aggregate_id) not between 1 and 255
            then outbox.refuse('aggregate_id', aggregate_id, '1 to 255 characters')
        when event_version < 1 then outbox.refuse('event_version', event_version::text, '1 or more')
        when length(message_id) > 100 or message_id collate "C" !~ '^[!-~]+$'
            then outbox.refuse('message_id', message_id, '1 to 100 visible ASCII characters')
        when occurred_at < '0001-01-01 00:00Z' or occurred_at >= '10000-01-01 00:00Z'
            then outbox.refuse('occurred_at', occurred_at::text, 'in the years 1 to 9999')
        when deliver_at < '0001-01-01 00:00Z' or deliver_at >= '10000-01-01 00:00Z'
            then outbox.refuse('deliver_at', deliver_at::text, 'in the years 1 to 9999')
        when length(correlation_id) not between 1 and 255
            then outbox.refuse('correlation_id', correlation_id, '1 to 255 characters')
        when length(causation_id) not between 1 and 255
            then outbox.refuse('causation_id', causation_id, '1 to 255 characters')
        when traceparent collate "C" !~ '^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$'
            then outbox.refuse('traceparent', traceparent, 'a W3C trace context in lower-case hex')
        when octet_length(payload) > max_payload_bytes
            then outbox.refuse('payload size', octet_length(payload)::text,
                format('at most %s bytes (max_payload_bytes of queue %s)', max_payload_bytes, queue))
    end;

    -- Nothing is written in this block, so its subtransaction never gets an id.
    begin
        ignored := payload::json is null;
    exception
        when invalid_text_representation then
            get stacked diagnostics problem = pg_exception_detail;
            perform outbox.refuse('payload', payload,
                format('JSON (%s)', regexp_replace(problem collate "C", '^(.{40}).{10,}(.{30})$', '\1...\2')));
        when statement_too_complex then
            perform outbox.refuse('payload', payload, 'nested no deeper than max_stack_depth allows');
    end;

    -- Otherwise the relay could publish a row that a crash then erases.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;

    if deliver_at > enqueued_at then
        positions := 'outbox.schedule_position';
    else
        -- The transaction id must come before the position: the relay closes a gap once all older ids have ended.
        -- A sleeping relay holds this lock. Only then is NOTIFY, which queues commits behind one lock, worth its cost.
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
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload)
        values (drawn, enqueued_at, coalesce(occurred_at, now()), queue_id, coalesce(event_version, 1), id, event_type,
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload)
        on conflict on constraint message_message_id_queue_id_key do nothing;
        exit when found;
        if outbox.is_repeat(queue_id, id, event_type, coalesce(event_version, 1), aggregate_type, aggregate_id, payload)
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

create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload text default null,
    event_version bigint default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        $7, $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload json,
    event_version bigint default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        $7, $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb,
    event_version bigint default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        $7, $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload text default null,
    event_version bigint default null, message_id anyelement default null::text, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload json,
    event_version bigint default null, message_id anyelement default null::text, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb,
    event_version bigint default null, message_id anyelement default null::text, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12);
end
$$;

create or replace function outbox.pressure(queue text, out slow_down boolean, out reason text, out retry_after_seconds integer)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    limits outbox.queue;
begin
    select * into limits from outbox.queue q where q.name = queue collate "C";
    if not found then
        perform outbox.refuse_queue(queue);
    end if;
    select format('%s has %s messages waiting, the oldest for %s s', stage, backlog, floor(extract(epoch from age))),
        least(ceil(5 * (overload - 1)) + 1, 60)
    into reason, retry_after_seconds
    from (
        select 'the relay' as stage, u.age, u.backlog from outbox.unsent(limits.id) u
        union all
        select 'consumer ' || c.name, c.oldest_age, c.backlog from outbox.consumer c where c.queue_id = limits.id
    ) stages,
    greatest(backlog::numeric / nullif(limits.max_backlog, 0),
        extract(epoch from age) / nullif(extract(epoch from limits.max_age), 0)) as overload
    where overload > 1 order by overload desc limit 1;
    slow_down := found;
end
$$;

create or replace function outbox.finalize() returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    -- Not in the migration, because an enqueue that began before that still reads it.
    update outbox.queue set position_sequence = null where position_sequence is not null;
    update outbox.schema_version set works_from = version, oldest_program = version where works_from < version;
    return found;
end
$$;

create function outbox.may_resend(queue_id integer, "position" bigint, recorded_at timestamptz) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return (select $3 >= now() - q.outbox_retention and ($3 >= s.sealed_before or $2 > s.sealed_position)
            from outbox.queue q join outbox.relay_state s on s.queue_id = q.id where q.id = $1);
end
$$;

create function outbox.seal(queue_id integer) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    update outbox.relay_state s
    set sealed_before = now() - q.outbox_retention,
        sealed_position = greatest(s.sealed_position, pg_sequence_last_value(outbox.positions(q.id)))
    from outbox.queue q where q.id = $1 and s.queue_id = $1 and s.sealed_before < now() - q.outbox_retention
$$;

create function outbox.add_positions(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
begin
    -- With a larger cache, a later enqueue in another session could draw a lower position.
    execute format('create sequence if not exists outbox.%I cache 1', 'position_' || queue_id);
end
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
        select s.floor_position into strict base from outbox.relay_state s where s.queue_id = queue_id;
        -- Only past the sequence, or this would step over every row of an open transaction.
        drawn := coalesce(pg_sequence_last_value(positions), 0);
        base := greatest(base,
            (select max(m.position) from outbox.message m where m.queue_id = queue_id and m.position > drawn));
        -- Read last: a healthy sequence is then at or past every row seen above.
        drawn := coalesce(pg_sequence_last_value(positions), 0);
        if is_locked = 0 and drawn >= base then
            return false;
        end if;
        -- Changes nothing, but waits for this queue's producers and keeps them out until the commit.
        execute format('alter sequence %s cache 1', positions);
    end loop;

    select m.enqueued_at into last_sound from outbox.message m
    where m.queue_id = queue_id and m.position > drawn order by m.position desc limit 1;
    base := greatest(base, drawn);
    update outbox.message m set position = m.position + base
    where m.queue_id = queue_id and m.position between 1 and drawn and m.enqueued_at > coalesce(last_sound, '-infinity')
        and not exists (select from outbox.receipt r where r.queue_id = queue_id and r.position = m.position)
        and not exists (select from outbox.failure f where f.queue_id = queue_id and f.position = m.position);
    -- Unlike setval, this is undone with the rest if the transaction fails.
    execute format('alter sequence %s restart with %s', positions, base + drawn + 1);
    perform nextval(positions);
    return true;
end
$$;

create function outbox.mend() returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    queue_id integer;
    has_realigned boolean := false;
begin
    if current_setting('transaction_read_only')::boolean then
        return false;
    end if;
    if not exists (select from outbox.schema_version) then
        lock outbox.schema_version in share row exclusive mode;
        insert into outbox.schema_version (works_from) select 1 where not exists (select from outbox.schema_version);
        update outbox.schema_version set oldest_program = version where not exists (select from outbox.queue);
    end if;
    perform setval(ids, highest)
    from (values ('outbox.queue', (select max(id) from outbox.queue)),
        ('outbox.failure', (select max(id) from outbox.failure)),
        ('outbox.action', (select max(id) from outbox.action))) used (name, highest),
        pg_get_serial_sequence(name, 'id') ids
    where highest > coalesce(pg_sequence_last_value(ids), 0);
    for queue_id in select s.queue_id from outbox.relay_state s order by 1 loop
        if to_regclass('outbox.position_' || queue_id) is null then
            perform pg_advisory_xact_lock(x'4a425853'::integer, queue_id);
            perform outbox.add_positions(queue_id);
        end if;
        has_realigned := outbox.realign_positions(queue_id) or has_realigned;
    end loop;
    return has_realigned;
end
$$;

create function outbox.take_publishers_row() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if tg_table_name = 'schema_version' then
        with own as (delete from outbox.schema_version returning version)
        select greatest(new.version, max(own.version)) into new.version from own;
    else
        delete from outbox._sqlx_migrations m where m.version = new.version;
    end if;
    return new;
end
$$;

create or replace function outbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'producer' then array(
            select format('execute on function %s', p.oid::regprocedure) from pg_proc p
            where p.pronamespace = 'outbox'::regnamespace and p.proname in ('enqueue', 'cancel', 'pressure'))
        when 'relay' then array[
            'select on all tables in schema outbox',
            'delete on outbox.message',
            'update on outbox.relay_state',
            'insert, update, delete on outbox.receipt, outbox.failure, outbox.consumer, outbox.trouble',
            'insert, delete on outbox.replay, outbox.taken_back, outbox.hole',
            'execute on function outbox.realign_positions, outbox.release_due, outbox.unsent, outbox.seal']
        when 'reader' then array['select on all tables in schema outbox', 'execute on function outbox.pressure']
        when 'operator' then array[
            'select on all tables in schema outbox',
            'insert on outbox.receipt, outbox.action, outbox.replay',
            'update (released) on outbox.failure',
            'update (paused) on outbox.queue',
            'delete on outbox.consumer',
            'execute on function outbox.create_queue, outbox.move_queue, outbox.pressure, '
                'outbox.cancel(text, text), outbox.cancel(text, anycompatible)']
    end;
begin
    perform outbox.refuse('job', job, 'producer, relay, reader or operator') where privileges is null;
    foreach privilege in array array['usage on schema outbox', 'select on outbox.schema_version'] || privileges loop
        execute format('grant %s to %I', privilege, role);
    end loop;
end
$$;

do $$
declare
    history regclass;
begin
    foreach history in array array[to_regclass('outbox.schema_version'), to_regclass('outbox._sqlx_migrations')] loop
        continue when history is null;
        execute format('create trigger take_publishers_row before insert on %s for each row '
            'execute function outbox.take_publishers_row()', history);
        execute format('alter table %s enable replica trigger take_publishers_row', history);
    end loop;
end
$$;

-- The schema keeps one owner, whoever applies this. New functions start with no other rights.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = 'outbox.schema_version'::regclass);
    added record;
begin
    for added in
        select p.oid::regprocedure as name,
            p.proname not in ('enqueue', 'cancel') or 'anycompatible'::regtype = any(p.proargtypes) as is_new
        from pg_proc p
        where p.pronamespace = 'outbox'::regnamespace and p.proname in (
            'add_positions', 'cancel', 'enqueue', 'id_text', 'is_repeat', 'legible', 'may_resend',
            'mend', 'positions', 'refuse_other_encodings', 'seal', 'take_publishers_row')
    loop
        execute format('alter function %s owner to %s', added.name, owner);
        if added.is_new then
            execute format('revoke execute on function %s from public', added.name);
        end if;
    end loop;
    execute format('alter table outbox.taken_back owner to %1$s; alter table outbox.hole owner to %1$s; '
        'alter domain outbox.queue_name owner to %1$s', owner);
end
$$;
grant execute on function outbox.id_text, outbox.legible, outbox.may_resend, outbox.mend to public;

-- Whoever may call a function may call its new overloads and helpers.
do $$
declare
    statement text;
begin
    for statement in
        select distinct format('grant execute on function %s to %s', added.oid::regprocedure,
            case a.grantee when 0 then 'public' else a.grantee::regrole::text end)
        from (values ('enqueue', '{enqueue}'), ('cancel', '{cancel}'), ('release_due', '{seal}')) model (has, gets)
        join pg_proc known on known.pronamespace = 'outbox'::regnamespace and known.proname = model.has
        join pg_proc added on added.pronamespace = 'outbox'::regnamespace and added.proname = any(model.gets::name[])
            and (added.proname = 'seal' or 'anycompatible'::regtype = any(added.proargtypes)),
        aclexplode(known.proacl) a
        union all
        select format('grant %s to %s', privilege,
            case a.grantee when 0 then 'public' else a.grantee::regrole::text end)
        from (values ('UPDATE', 'insert, delete on outbox.replay, outbox.taken_back, outbox.hole'),
            ('SELECT', 'select on outbox.taken_back, outbox.hole')) model (has, privilege)
        join pg_class c on c.oid = 'outbox.relay_state'::regclass, aclexplode(c.relacl) a
        where a.privilege_type = model.has and a.grantee <> c.relowner
    loop
        execute statement;
    end loop;
end
$$;

update outbox.schema_version
set version = 3, oldest_program = case when exists (select from outbox.queue) then oldest_program else 3 end;
