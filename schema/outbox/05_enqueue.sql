-- Adding a message.

-- Raises an error for a value that cannot be converted to UTF-8. A SQL_ASCII database accepts any bytes, but a message
-- is JSON. The result is always false, and exists only so that the call can be an expression.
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

-- Returns the text unchanged if it can be converted to UTF-8, and otherwise with escapes for the bytes outside ASCII.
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

-- Decides what to do about a message id that is taken. Returns true if the stored message is the same one, and false if
-- the id has become free. Raises an error if a different message has the id.
create function outbox.is_repeat(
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

-- Validates headers, and returns them as they are stored: a JSON object of strings, or null for none. `is_safe_header`
-- in Rust must have the same rules.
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
    return nullif(fields, '{}');
end
$$;

-- Validates a message, adds it to a queue, and returns its id. Every overload of outbox.enqueue ends here. If there is a
-- content type, the payload is base64, and outbox.add_typed has checked both.
create function outbox.add_message(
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
