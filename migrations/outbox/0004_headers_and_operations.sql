-- A message can have headers, and can be erased. A queue can grow, and can be deleted.
-- Rust enqueues with less work, and the relay looks at all of its queues at once.

-- The headers as they are stored: a JSON object of strings, or null for none. `is_safe_header` in Rust has the same rules.
create function outbox.checked_headers(headers text) returns text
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
    -- An older relay would drop them. A trace's state comes unasked, and does no harm by being dropped.
    if not names <@ '{tracestate}' then
        perform outbox.require_version(4, 'headers');
    end if;
    return nullif(fields, '{}');
end
$$;

create domain outbox.event_type_name as text;

-- Every other overload ends up here.
create function outbox.enqueue(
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
    -- PostgreSQL prepares each expression that a transaction reaches, so a refusal or a rare argument has its own.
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
            format('at most %s bytes (max_payload_bytes of queue %s)', max_payload_bytes, queue));
    end if;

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

    if headers is not null then
        headers := outbox.checked_headers(headers);
    end if;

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
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers)
        values (drawn, enqueued_at, coalesce(occurred_at, now()), queue_id, coalesce(event_version, 1), id, event_type,
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers)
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

create or replace function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id text, payload text default null,
    event_version integer default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1, $2::outbox.event_type_name, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, null::text);
end
$$;

-- Headers, as text, json or jsonb, with each of the types above for the other parameters.
do $$
declare
    overload record;
begin
    for overload in
        select * from (values ('text', 'text'), ('outbox.queue_name', 'anyelement')) ids (queue, message_id),
            unnest('{text default null, json, jsonb}'::text[]) payload, unnest('{text, json, jsonb}'::text[]) headers
    loop
        execute format($function$
create function outbox.enqueue(
    queue %s, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload %s,
    event_version bigint default null, message_id %s default null::text, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null, headers %s default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $body$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$body$
        $function$, overload.queue, overload.payload, overload.message_id, overload.headers);
    end loop;
end
$$;

-- The schema keeps one owner, whoever applies this. Whoever may enqueue may call the new overloads, and nobody else.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = 'outbox.schema_version'::regclass);
    callers text := (
        select string_agg(distinct case a.grantee when 0 then 'public' else a.grantee::regrole::text end, ', ')
        from pg_proc p, aclexplode(p.proacl) a
        where p.pronamespace = 'outbox'::regnamespace and p.proname = 'enqueue' and p.pronargs = 12);
    added record;
begin
    for added in
        select p.oid::regprocedure as name, p.proname from pg_proc p
        where p.pronamespace = 'outbox'::regnamespace
            and (p.proname = 'checked_headers' or (p.proname = 'enqueue' and p.pronargs = 13))
    loop
        execute format('alter function %1$s owner to %2$s; revoke execute on function %1$s from public', added.name, owner);
        if added.proname = 'enqueue' and callers is not null then
            execute format('grant execute on function %s to %s', added.name, callers);
        end if;
    end loop;
    execute format('alter domain outbox.event_type_name owner to %s', owner);
end
$$;

-- Adding messages that the caller has checked and given ids. This is jetbox-core's, and no public interface.
--
-- PostgreSQL prepares a function's expressions again in each transaction, so these have as few as they can. Whatever is
-- not the usual case goes to outbox.enqueue. The relay checks each row again, so one that a caller has not checked fails
-- there, alone.

-- Whether a plain insert does all that outbox.enqueue would do for messages of these aggregates.
create function outbox.may_append(aggregate_ids text[], has_headers boolean) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off
    -- outbox.schema_version can only be scanned, and with that switched off the statement would seem worth compiling.
    set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    due_by timestamptz := clock_timestamp();
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    return getdatabaseencoding() = 'UTF8'
        and (not has_headers or (select works_from >= 4 from outbox.schema_version) is true)
        and not exists (select from unnest(aggregate_ids) id where (
            select true from outbox.schedule d
            where d.aggregate_id = id collate "C" and d.deliver_at <= due_by and d.cancelled_at is null limit 1));
end
$$;

create function outbox.append(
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
        headers is null and pg_sequence_last_value('outbox.schedule_position') is null
            and current_setting('synchronous_commit') <> 'off' and getdatabaseencoding() = 'UTF8'
        or outbox.may_append(array[aggregate_id], headers is not null))
    then
        -- From here on as in outbox.enqueue, and for the same reasons.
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

-- Many messages of one queue, in one insert. Their positions and the returned ids are in the order of the arrays.
create function outbox.append_all(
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
        array_remove($12, null) = '{}' and pg_sequence_last_value('outbox.schedule_position') is null
            and current_setting('synchronous_commit') <> 'off' and getdatabaseencoding() = 'UTF8'
        or outbox.may_append($4, array_remove($12, null) <> '{}'))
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
        -- An id is taken. If its message gives it up, the new one must still come in its turn, so all begin again.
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

-- For each queue, a number that changes with anything that its relay reads, or null if the relay has work there now.
create function outbox.survey(queue_ids integer[]) returns table (queue_id integer, sign bigint)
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
            and (select r.recorded_at < now() - q.outbox_retention from outbox.receipt r
                 where r.queue_id = q.id order by r.position limit 1) is not true
        then hashtextextended(concat_ws(' ', q.xmin, (select v.xmin from outbox.schema_version v),
            pg_sequence_last_value(to_regclass('outbox.position_' || q.id)), s.floor_position, s.namespace,
            s.generation, s.repairing, s.anchor_sequence, s.accounted_through, s.holes), 0) end
    from outbox.queue q join outbox.relay_state s on s.queue_id = q.id where q.id = any(queue_ids);
end
$$;

-- Whoever may enqueue may append, and whoever may be a relay may survey.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = 'outbox.schema_version'::regclass);
    added record;
    callers text;
begin
    for added in
        select * from (values ('may_append', null), ('append', 'enqueue'), ('append_all', 'enqueue'),
            ('survey', 'release_due')) f (name, like_name)
    loop
        execute format('alter function outbox.%1$s owner to %2$s; revoke execute on function outbox.%1$s from public',
            added.name, owner);
        select string_agg(distinct case a.grantee when 0 then 'public' else a.grantee::regrole::text end, ', ')
        into callers from pg_proc p, aclexplode(p.proacl) a
        where p.pronamespace = 'outbox'::regnamespace and p.proname = added.like_name;
        if callers is not null then
            execute format('grant execute on function outbox.%s to %s', added.name, callers);
        end if;
    end loop;
end
$$;

-- A queue that is gone, and may still have messages and a stream.
create table outbox.deleted_queue (
    id integer primary key,
    name text collate "C" not null,
    source_id uuid not null,
    namespace text
);

-- A queue's settings, as the record of changes has them.
create function outbox.settings(queue_id integer) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp set intervalstyle = postgres as $$
begin
    return (select to_jsonb(q) - '{id, name, source_id, position_sequence, created_at, former_partitions}'::text[]
            from outbox.queue q where q.id = $1);
end
$$;

-- The relay makes the switch, and each consumer follows it. False if the queue has that many already.
create function outbox.grow_queue(queue text, partitions integer, actor text, reason text) returns boolean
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
    perform outbox.require_version(4, 'more partitions');
    update outbox.queue q set partitions = $2, former_partitions = q.former_partitions || former where q.id = grown;
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    values (grown, 'grow', $3, $4, json_build_object('partitions', former), json_build_object('partitions', $2));
    return true;
end
$$;

-- Waits until the queue's relay has sent and recorded all that it has read, and holds it until this transaction ends.
create function outbox.hold_relay(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '15s' as $$
begin
    -- A relay looks for the first of these every second, and then lets go of the second.
    perform pg_advisory_xact_lock(x'4a425841'::integer, $1);
    perform pg_advisory_xact_lock(x'4a425852'::integer, $1);
end
$$;

-- Takes the queue away in one step. Its messages are left for outbox.sweep_queue.
--
-- Unless `checked_through` is null, it fails if anything is unpublished, or has been published past that sequence.
create function outbox.delete_queue(queue text, checked_through bigint, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    gone integer := outbox.queue_id($1);
    state outbox.relay_state;
begin
    perform outbox.require_version(4, 'deleting a queue');
    perform outbox.hold_relay(gone);
    -- These wait for the open transactions that have enqueued.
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

-- Deletes some of a deleted queue's messages, and returns how many. With none left, it forgets the queue.
create function outbox.sweep_queue(queue_id integer) returns integer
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
    delete from outbox.receipt r where r.queue_id = $1 and r.position <= through;
    delete from outbox.taken_back t where t.queue_id = $1 and t.position <= through;
    if swept = 0 then
        delete from outbox.schedule d where d.queue_id = $1;
        delete from outbox.hole h where h.queue_id = $1;
        delete from outbox.deleted_queue q where q.id = $1;
    end if;
    return swept;
end
$$;

-- The relay proves by its anchor that the stream has lost nothing, so that cannot be a message about to be deleted.
-- The caller holds the relay.
create function outbox.lower_anchor(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    update outbox.relay_state s set (anchor_sequence, anchor_id) = (
        select r.stream_sequence, lpad(to_hex(r.tag), 8, '0') || ':' || m.message_id
        from (select * from outbox.receipt r where r.queue_id = $1 and r.tag > 0 and r.stream_sequence < s.anchor_sequence
              order by r.stream_sequence desc limit 1) r
        join outbox.message m on m.queue_id = $1 and m.position = r.position)
    where s.queue_id = $1;
end
$$;

-- Erases one batch of the aggregates' messages, up to a position. Begin with null, and then pass on the position that
-- it returns, until it has erased nothing.
create function outbox.erase(
    queue_id integer, aggregate_types text[], aggregate_ids text[], actor text, reason text, inout through bigint,
    out erased integer
)
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    positions bigint[];
begin
    perform outbox.require_version(4, 'erasure');
    if through is null then
        -- First, or one that fell due in between would get a position past the end.
        update outbox.schedule d set cancelled_at = clock_timestamp() from unnest($2, $3) a (type, id)
        where (d.aggregate_id, d.aggregate_type) = (a.id collate "C", a.type collate "C")
            and d.queue_id + 0 = $1 and d.cancelled_at is null;
        select greatest(max(m.position), 0) into through from outbox.message m where m.queue_id = $1;
    end if;
    positions := array(
        select m.position from unnest($2, $3) a (type, id) cross join lateral (
            select m.position from outbox.message m
            where (m.aggregate_id, m.aggregate_type) = (a.id collate "C", a.type collate "C")
                and m.queue_id + 0 = $1 and m.position + 0 <= through and m.erased_at is null
                and (m.position > 0
                    or (select d.cancelled_at is not null from outbox.schedule d where d.position = m.position))
            offset 0) m
        limit 10000);
    erased := cardinality(positions);
    if erased = 0 then
        return;
    end if;

    perform outbox.hold_relay($1);
    with emptied as (
        update outbox.message m set payload = null, headers = null, traceparent = null, erased_at = clock_timestamp()
        where m.queue_id = $1 and m.position = any(positions) returning m.position, m.aggregate_type, m.aggregate_id
    ), waiting as (
        delete from outbox.taken_back t where t.queue_id = $1 and t.position = any(positions) returning t.*
    ), receipts as (
        -- With no tag, a receipt's copy is never missed.
        insert into outbox.receipt (queue_id, position, stream_sequence, recorded_at, tag)
        select $1, e.position, w.stream_sequence, coalesce(w.recorded_at, now()), 0
        from emptied e left join waiting w on w.position = e.position where e.position > 0
        on conflict on constraint receipt_pkey do update set tag = 0
    )
    insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
    select $1, 'erase', $4, $5, clock_timestamp(),
        json_build_object('aggregate', e.aggregate_type || ':' || e.aggregate_id, 'messages', count(*))
    from emptied e group by e.aggregate_type, e.aggregate_id;
    delete from outbox.replay r where r.queue_id = $1 and r.position = any(positions);
    update outbox.failure f set released = true where f.queue_id = $1 and f.position = any(positions);
    perform outbox.lower_anchor($1) from outbox.relay_state s
    where s.queue_id = $1 and s.anchor_sequence in (
        select r.stream_sequence from outbox.receipt r where r.queue_id = $1 and r.position = any(positions));
end
$$;

-- Comes before these copies are deleted from the stream, so that the relay does not take that for a loss.
create function outbox.expect_holes(queue_id integer, sequences bigint[], aggregates text[], actor text, reason text)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform outbox.require_version(4, 'erasure');
    if (select s.anchor_sequence = any(sequences) from outbox.relay_state s where s.queue_id = $1) then
        perform outbox.hold_relay($1);
        perform outbox.lower_anchor($1) from outbox.relay_state s
        where s.queue_id = $1 and s.anchor_sequence = any(sequences);
    end if;
    insert into outbox.hole (queue_id, sequence) select $1, unnest(sequences) on conflict do nothing;
    insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
    select $1, 'erase', $4, $5, clock_timestamp(), json_build_object('aggregate', name, 'streamCopies', count(*))
    from unnest(aggregates) name group by name;
end
$$;

-- Creates the queue, or changes the options that are given. An option left out keeps its value.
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
        max_age = coalesce(max_age, q.max_age)
    where q.id = existing.id;
exception when unique_violation or serialization_failure then
    raise serialization_failure using
        message = format('another transaction has just created or changed queue %s', name),
        hint = 'Try again, or call outbox.create_queue at read committed, where such calls wait for each other.';
end
$$;

-- For an id that is taken: true if the message that has it is this one again, and false if it is free now.
create or replace function outbox.is_repeat(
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

-- The positions past the last receipt, and the age of the first message among them: a few index lookups at any size.
create or replace function outbox.unsent(queue_id integer, out backlog bigint, out age interval)
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    sent bigint;
begin
    -- An erasure leaves receipts for messages that the relay has not reached.
    select greatest(s.floor_position, (
        select r.position from outbox.receipt r
        where r.queue_id = $1 and r.position > s.floor_position and r.tag is distinct from 0
        order by r.position desc limit 1))
    into sent from outbox.relay_state s where s.queue_id = $1;
    select (select max(l.position) from outbox.message l where l.queue_id = $1) - m.position + 1,
        clock_timestamp() - m.enqueued_at
    into backlog, age
    from outbox.message m where m.queue_id = $1 and m.position > sent order by m.position limit 1;
    -- A delayed message is late from its due time.
    age := greatest(age, (select now() - min(d.deliver_at) from outbox.schedule d
                          where d.queue_id = $1 and d.deliver_at <= now() and d.cancelled_at is null));
    backlog := coalesce(backlog, case when age is not null then 1 end);
end
$$;

-- Every program calls this at its start. Where nothing is amiss, it only reads. True if it has realigned a queue.
create or replace function outbox.mend() returns boolean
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
    from (values ('outbox.queue', greatest((select max(id) from outbox.queue), (select max(id) from outbox.deleted_queue))),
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

-- Gives an existing role what one job needs and no more. Run it as the schema's owner.
create or replace function outbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'producer' then array(
            select format('execute on function %s', p.oid::regprocedure) from pg_proc p
            where p.pronamespace = 'outbox'::regnamespace
                and p.proname in ('enqueue', 'append', 'append_all', 'cancel', 'pressure'))
        when 'relay' then array[
            'select on all tables in schema outbox',
            'delete on outbox.message',
            'update on outbox.relay_state',
            'insert, update, delete on outbox.receipt, outbox.failure, outbox.consumer, outbox.trouble',
            'insert, delete on outbox.replay, outbox.taken_back, outbox.hole',
            'execute on function outbox.realign_positions, outbox.release_due, outbox.unsent, outbox.seal, '
                'outbox.survey']
        when 'reader' then array['select on all tables in schema outbox', 'execute on function outbox.pressure']
        when 'operator' then array[
            'select on all tables in schema outbox',
            'insert on outbox.receipt, outbox.action, outbox.replay',
            'update (released) on outbox.failure',
            'update (paused) on outbox.queue',
            'delete on outbox.consumer',
            'execute on function outbox.create_queue, outbox.move_queue, outbox.pressure, '
                'outbox.cancel(text, text), outbox.cancel(text, anycompatible), outbox.settings, outbox.grow_queue, '
                'outbox.delete_queue, outbox.sweep_queue, outbox.erase, outbox.expect_holes']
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
    owner regrole := (select relowner from pg_class where oid = 'outbox.schema_version'::regclass);
    operators text := (
        select string_agg(distinct case a.grantee when 0 then 'public' else a.grantee::regrole::text end, ', ')
        from pg_class c, aclexplode(c.relacl) a
        where c.oid = 'outbox.action'::regclass and a.privilege_type = 'INSERT' and a.grantee <> c.relowner);
    readers text := (
        select string_agg(distinct case a.grantee when 0 then 'public' else a.grantee::regrole::text end, ', ')
        from pg_class c, aclexplode(c.relacl) a
        where c.oid = 'outbox.action'::regclass and a.privilege_type = 'SELECT' and a.grantee <> c.relowner);
    added text;
begin
    foreach added in array
        '{settings, grow_queue, hold_relay, delete_queue, sweep_queue, lower_anchor, erase, expect_holes}'::text[]
    loop
        execute format('alter function outbox.%1$s owner to %2$s; revoke execute on function outbox.%1$s from public',
            added, owner);
        if operators is not null and added not in ('hold_relay', 'lower_anchor') then
            execute format('grant execute on function outbox.%s to %s', added, operators);
        end if;
    end loop;
    execute format('alter table outbox.deleted_queue owner to %s', owner);
    if readers is not null then
        execute format('grant select on outbox.deleted_queue to %s', readers);
    end if;
end
$$;

-- Producers wait behind this lock, so it comes last, and is tried in short turns.
do $$
declare
    own_timeout text := current_setting('lock_timeout');
begin
    -- This one holds up no producer, and waits long enough for autovacuum to give way.
    perform set_config('lock_timeout', '30s', true);
    lock outbox.message in share update exclusive mode;
    for attempt in 1..60 loop
        begin
            perform set_config('lock_timeout', '200ms', true);
            lock outbox.schema_version, outbox.queue, outbox.message, outbox.action, outbox.relay_state;
            perform set_config('lock_timeout', own_timeout, true);
            alter table outbox.message add column headers text, add column erased_at timestamptz;
            alter table outbox.queue add column former_partitions integer[] not null default '{}';
            alter table outbox.relay_state add column unfound_holes bigint not null default 0;
            alter table outbox.action alter queue_id drop not null, add column queue text collate "C",
                add column consumer text collate "C", add column old_value json, add column new_value json;
            -- This reads every message. A large outbox can have the index built beforehand, concurrently.
            if to_regclass('outbox.message_causation') is null then
                create index message_causation on outbox.message (causation_id) where causation_id is not null;
            end if;
            alter table outbox.schema_version alter version set default 4;
            return;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.2);
        end;
    end loop;
    raise lock_not_available using
        message = 'a long transaction is using outbox.message or a table beside it; migrate once it has ended';
end
$$;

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

update outbox.schema_version
set version = 4, oldest_program = case when exists (select from outbox.queue) then oldest_program else 4 end;
