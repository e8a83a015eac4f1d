-- The fast path for messages that the caller has already validated and given ids. Only jetbox-core calls it, and it is
-- not a public interface.
--
-- PostgreSQL prepares a function's expressions again in each transaction, so these functions have as few as they can.
-- They repeat parts of outbox.enqueue rather than call it, and pass it every unusual case. The relay validates each row
-- again, so an invalid one fails there without harming others.

-- Whether a plain insert is enough for messages of these aggregates: the database is UTF-8, and none has a due message
-- that must go first. Like outbox.enqueue, it also makes the commit durable.
create function outbox.may_append(aggregate_ids text[]) returns boolean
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

-- Adds many messages to one queue in one insert. Their positions and the returned ids are in the order of the arrays.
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
