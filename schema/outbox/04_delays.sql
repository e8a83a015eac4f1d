-- Delayed messages.

-- Releases delayed messages: gives each a position at the end of its queue. The caller has locked their rows in
-- outbox.schedule.
create function outbox.release(queue_id integer, delayed bigint[]) returns void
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

-- Called by the relay. Releases a batch of the messages that are due, deletes cancelled ones that are past the
-- retention, and returns the time until the next is due.
create function outbox.release_due(queue_id integer) returns interval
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

-- Releases an aggregate's due messages, so that they precede the one being enqueued even if the relay is late. Returns
-- true if there were any.
create function outbox.release_aggregate(queue_id integer, aggregate_type text, aggregate_id text) returns boolean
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

-- Cancels a delayed message, and returns true if it was still scheduled. Once this transaction commits, the message
-- will never be published.
create function outbox.cancel(queue text, message_id text) returns boolean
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

-- Converts an integer, a UUID or any other scalar to an id. Unlike a cast, this does not depend on the session's
-- settings.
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
