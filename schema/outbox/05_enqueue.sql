-- Adding a message.

create function outbox.enqueue(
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
    kept outbox.message;
    ignored boolean;
    problem text;
begin
    select q.id, q.position_sequence, q.max_payload_bytes into queue_id, positions, max_payload_bytes
    from outbox.queue q where q.name = queue;
    if not found then
        perform outbox.refuse_queue(queue);
    end if;
    ignored := case
        when event_type is null or length(event_type) > 128 or event_type !~ '^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$'
            then outbox.refuse('event_type', event_type, '1 to 128 of A-Z a-z 0-9 _ - and single inner dots')
        when aggregate_type is null or length(aggregate_type) not between 1 and 255
            then outbox.refuse('aggregate_type', aggregate_type, '1 to 255 characters')
        when aggregate_id is null or length(aggregate_id) not between 1 and 255
            then outbox.refuse('aggregate_id', aggregate_id, '1 to 255 characters')
        when event_version < 1 then outbox.refuse('event_version', event_version::text, '1 or more')
        when length(message_id) > 100 or message_id !~ '^[!-~]+$'
            then outbox.refuse('message_id', message_id, '1 to 100 visible ASCII characters')
        when occurred_at < '0001-01-01 00:00Z' or occurred_at >= '10000-01-01 00:00Z'
            then outbox.refuse('occurred_at', occurred_at::text, 'in the years 1 to 9999')
        when deliver_at < '0001-01-01 00:00Z' or deliver_at >= '10000-01-01 00:00Z'
            then outbox.refuse('deliver_at', deliver_at::text, 'in the years 1 to 9999')
        when length(correlation_id) not between 1 and 255
            then outbox.refuse('correlation_id', correlation_id, '1 to 255 characters')
        when length(causation_id) not between 1 and 255
            then outbox.refuse('causation_id', causation_id, '1 to 255 characters')
        when traceparent !~ '^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$'
            then outbox.refuse('traceparent', traceparent, 'a W3C trace context in lower-case hex')
        when octet_length(payload) > max_payload_bytes
            then outbox.refuse('payload size', octet_length(payload)::text,
                format('at most %s bytes (max_payload_bytes of queue %s)', max_payload_bytes, queue))
    end;

    -- Nothing is written in this block, so its subtransaction never gets an id.
    begin
        ignored := payload::json is null;
    exception when invalid_text_representation then
        get stacked diagnostics problem = pg_exception_detail;
        perform outbox.refuse('payload', payload, format('JSON (%s)', problem));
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

        select * into kept from outbox.message m where m.message_id = id and m.queue_id = queue_id;
        continue when not found;
        -- A cancelled message gives up its id.
        delete from outbox.schedule d where d.position = kept.position and d.cancelled_at is not null;
        if found then
            delete from outbox.message m where m.message_id = id and m.queue_id = queue_id;
        elsif kept.position < 0
            and not exists (select from outbox.message m where m.queue_id = queue_id and m.position = kept.position)
        then
            -- While the delete waited, it was released, moved or forgotten.
            continue;
        elsif (kept.event_type, kept.event_version, kept.aggregate_type, kept.aggregate_id)
                <> (event_type, coalesce(event_version, 1), aggregate_type, aggregate_id)
            or (case when kept.payload = payload then false
                else kept.payload::jsonb is distinct from payload::jsonb end)
        then
            raise unique_violation using column = 'message_id', message = format(
                'message_id %s is already used in queue %s, with another type, version, aggregate or payload',
                to_json(id), queue);
        else
            return id;
        end if;
    end loop;
    if drawn < 0 then
        insert into outbox.schedule values (drawn, deliver_at, null, queue_id, aggregate_type, aggregate_id);
    end if;
    return id;
end
$$;

-- With only one of the next two, a quoted literal would be ambiguous; with both, it resolves to text.
create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id text, payload json,
    event_version integer default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1, $2, $3, $4, $5::text, $6, $7, $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id text, payload jsonb,
    event_version integer default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1, $2, $3, $4, $5::text, $6, $7, $8, $9, $10, $11, $12);
end
$$;
