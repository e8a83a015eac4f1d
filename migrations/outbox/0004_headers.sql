-- A message can have headers.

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
                then outbox.refuse('header ' || name, content, 'free of line breaks and other control characters')
            when strpos(content, 'Nats-') > 0
                then outbox.refuse('header ' || name, content, 'free of "Nats-", which NATS would take for its own')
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
            lock outbox.schema_version, outbox.message;
            perform set_config('lock_timeout', own_timeout, true);
            alter table outbox.message add column headers text;
            alter table outbox.schema_version alter version set default 4;
            return;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.2);
        end;
    end loop;
    raise lock_not_available using
        message = 'a long transaction is using outbox.message or outbox.schema_version; migrate once it has ended';
end
$$;

update outbox.schema_version
set version = 4, oldest_program = case when exists (select from outbox.queue) then oldest_program else 4 end;
