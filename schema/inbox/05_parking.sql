-- Parking: storing a message that cannot run yet, so that it can be acknowledged, and running it later.

-- Makes due the aggregate's parked messages that nothing holds back any more, and returns their ids.
create function inbox.wake(consumer_id integer, aggregate_type text, aggregate_id text) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    holder record := inbox.first_holder($1, $2, $3);
    last_rank bigint := coalesce(holder.rank, 9223372036854775807);
    woken text[];
begin
    with due as (
        update inbox.parked p set due_at = clock_timestamp()
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = ($3, $2, $1) and p.due_at is null and not p.dead
            and (p.rank, p.arrival) <= (last_rank, coalesce(holder.arrival, 9223372036854775807))
        returning p.message_id
    )
    select array(table due) into woken;
    return woken;
end
$$;

-- Parks a message. Returns false if it has an outcome already, or is stored under an alias. Parking it twice changes
-- nothing.
--
-- With `wait`, it first claims the message and deletes the claim again, which waits for any transaction that is running
-- the message.
create function inbox.park(
    lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    outbox_position bigint, traceparent text, body bytea, fingerprint bigint, tenant text default null
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    owned inbox.partition;
    rank bigint := outbox_position;
    id text := message_id;
    is_reused boolean := exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id);
begin
    if inbox.has_alias(consumer_id, message_id, fingerprint) then
        return false;
    elsif exists (select from inbox.parked p
                  where p.message_id = message_id and p.consumer_id = consumer_id and p.fingerprint <> fingerprint)
    then
        id := inbox.alias(message_id, fingerprint);
    elsif wait then
        if inbox.claim(consumer_id, 'processed', 0, message_id, null, null, null, null, enqueued_at, delivered_at,
            stream_sequence, null, fingerprint) = 'duplicate'
        then
            return false;
        end if;
        delete from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id;
    elsif exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id) then
        if not inbox.make_way(consumer_id, message_id, fingerprint) then
            return false;
        end if;
    end if;

    owned := inbox.fence(lease);
    if rank is null then
        select coalesce(max(p.rank), 0) into rank from inbox.parked p
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = (aggregate_id, aggregate_type, consumer_id);
    end if;
    loop
        insert into inbox.parked (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id,
            correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds,
            tenant, is_reused, due_at)
        values (consumer_id, id, owned.partition, event_type, aggregate_type, aggregate_id,
            correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds,
            tenant, is_reused or id <> message_id,
            case when not holds then clock_timestamp()
                 when (inbox.first_holder(consumer_id, aggregate_type, aggregate_id)).rank <= rank then null
                 else clock_timestamp() end)
        on conflict do nothing;
        exit when found;
        -- Another partition may just have parked another event with this id.
        perform from inbox.parked p
        where p.message_id = id and p.consumer_id = consumer_id and p.fingerprint <> fingerprint;
        exit when not found;
        id := inbox.alias(id, fingerprint);
    end loop;
    return id = message_id;
end
$$;

-- Like inbox.park without `wait`, for many messages in their order. One statement parks those whose id is new to the
-- inbox, and inbox.park deals with the others. All go one by one if two have one id, or if the order of arrival must
-- stand in for a position and that statement would leave out a message that has to be parked.
create function inbox.park_all(
    lease uuid, consumer_id integer, holds boolean, message_ids text[], event_types text[], aggregate_types text[],
    aggregate_ids text[], correlation_ids text[], enqueued_at timestamptz[], delivered_at timestamptz[],
    stream_sequences bigint[], fingerprints bigint[], positions bigint[], traceparents text[], bodies bytea[], tenants text[]
) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off
    set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    owned inbox.partition := inbox.fence($1);
    ids text[] := '{}';
begin
    if (select count(distinct id collate "C") from unnest($4) id) = cardinality($4)
        and (array_position(positions, null) is null or not exists (
            select from unnest($4, $12, $13) m (id, fingerprint, rank)
            where m.rank is not null
                or (select o.fingerprint <> m.fingerprint from inbox.outcome o where o.message_id = m.id and o.consumer_id = $2)
                or (select o.fingerprint <> m.fingerprint from inbox.parked o where o.message_id = m.id and o.consumer_id = $2)))
    then
        with inserted as (
            insert into inbox.parked as p (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id,
                correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds,
                tenant, due_at)
            select $2, m.id, owned.partition, m.event_type, m.aggregate_type, m.aggregate_id, m.correlation_id,
                coalesce(m.rank, (select h.rank from inbox.parked h
                                  where (h.aggregate_id, h.aggregate_type, h.consumer_id) = (m.aggregate_id, m.aggregate_type, $2)
                                  order by h.rank desc limit 1), 0),
                m.sequence, m.enqueued, m.delivered, m.traceparent, m.body, m.fingerprint, $3, m.tenant,
                case when not $3 or m.aggregate_id is null then clock_timestamp()
                     when row_number() over (partition by m.aggregate_id collate "C", m.aggregate_type collate "C"
                                             order by m.rank, m.n) > 1 then null
                     when (select true from inbox.holders($2, m.aggregate_type, m.aggregate_id) h
                           where h.rank <= coalesce(m.rank, 9223372036854775807) limit 1) then null
                     -- Spaced out, so that they become due in the order given.
                     else now() - (cardinality($4) - m.n) * interval '1 microsecond' end
            from unnest($4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16) with ordinality m (id, event_type,
                aggregate_type, aggregate_id, correlation_id, enqueued, delivered, sequence, fingerprint, rank, traceparent,
                body, tenant, n)
            where (select true from inbox.outcome o where o.message_id = m.id and o.consumer_id = $2) is null
                and (select true from inbox.parked o where o.message_id = m.id and o.consumer_id = $2) is null
            order by m.n
            on conflict do nothing
            returning p.message_id
        )
        select coalesce(array_agg(i.message_id), '{}') into ids from inserted i;
    end if;
    if cardinality(ids) < cardinality($4) then
        perform inbox.park($1, $2, false, $3, m.id, m.event_type, m.aggregate_type, m.aggregate_id, m.correlation_id,
            m.enqueued, m.delivered, m.sequence, m.rank, m.traceparent, m.body, m.fingerprint, m.tenant)
        from unnest($4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16) with ordinality m (id, event_type,
            aggregate_type, aggregate_id, correlation_id, enqueued, delivered, sequence, fingerprint, rank, traceparent,
            body, tenant, n)
        where m.id not in (select unnest(ids)) order by m.n;
    end if;
end
$$;

-- The messages that are due, up to `most` of each kind, so that no flood of one kind hides the others. A kind is an
-- event type, on its first try or on a later one. Neither held messages nor those of a skipped kind are read.
-- Messages that have a tenant are left to inbox.due_of_tenants. Their kinds sort after all others.
--
-- It does not look at messages that fell due before `since`.
create function inbox.due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer, since timestamptz)
returns table (kind text, message_id text, partition integer, aggregate_type text, aggregate_id text, bytes integer)
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_sort = off
    set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_column
declare
    this text collate "C" := '';
begin
    -- Usually few are due, and the kinds need not be searched one by one.
    if (select count(*) < most from (
            select from inbox.parked where consumer_id = $1 and due_at between since and now() limit most) few)
    then
        return query
        select * from (
            select case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '') collate "default" as kind,
                message_id, partition, aggregate_type, aggregate_id, octet_length(body)
            from inbox.parked
            where consumer_id = $1 and due_at between since and now() and partition = any(partitions) and tenant is null
            order by due_at limit most) few
        where few.kind <> all(skipped_kinds);
        return;
    end if;
    loop
        select (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) into this
        from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') >= since
            and (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) > this
        order by 1 limit 1;
        exit when not found or this > 'tenant';
        continue when this = any(skipped_kinds);
        return query
        select this, message_id, partition, aggregate_type, aggregate_id, octet_length(body) from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') between since and now() and partition = any(partitions)
            and (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) = this
        order by nullif(due_at, 'infinity') limit most;
    end loop;
end
$$;

-- Like inbox.due, for messages that have a tenant, which is part of their kind. There may be any number of tenants, so
-- this visits up to `most_kinds` kinds that have something due: those after `after`, and then those from the start. They
-- share `most` messages, and `sharing` says how many they are.
create function inbox.due_of_tenants(
    consumer_id integer, partitions integer[], skipped_kinds text[], after text, most_kinds integer, most integer,
    since timestamptz
) returns table (
    kind text, message_id text, partition integer, aggregate_type text, aggregate_id text, bytes integer, sharing integer
)
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_sort = off
    set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_column
declare
    start text collate "C" := greatest(after collate "C", 'tenant');
    this text collate "C" := start;
    has_wrapped boolean := false;
    kinds text[] := '{}';
begin
    while cardinality(kinds) < most_kinds loop
        select (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) into this
        from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') between since and now() and partition = any(partitions)
            and (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) > this
        order by 1 limit 1;
        exit when (has_wrapped or start = 'tenant') and this is null or has_wrapped and this > start;
        if this is null then
            has_wrapped := true;
            this := 'tenant';
        elsif this <> all(skipped_kinds) then
            kinds := kinds || this;
        end if;
    end loop;
    foreach this in array kinds loop
        return query
        select this, message_id, partition, aggregate_type, aggregate_id, octet_length(body), cardinality(kinds)
        from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') between since and now() and partition = any(partitions)
            and (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) = this
        order by nullif(due_at, 'infinity') limit most / cardinality(kinds);
    end loop;
end
$$;

-- Returns the parked message if it may run now. The due time is only a hint, so whether the message is held is checked
-- again here.
create function inbox.take(lease uuid, consumer_id integer, message_id text) returns setof inbox.parked
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    taken inbox.parked;
begin
    select * into taken from inbox.parked p where p.message_id = message_id and p.consumer_id = consumer_id;
    if (taken.due_at <= clock_timestamp()) is not true then
        return;
    elsif exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id) then
        perform inbox.unpark(lease, message_id, null, null);
    elsif (taken.dead or taken.is_revived) and inbox.is_overtaken(taken, '{}') then
        perform inbox.fence(lease);
        update inbox.parked p set dead = true, holds = false, due_at = null, failed_handler = null, awaited_since = null
        where p.message_id = message_id and p.consumer_id = consumer_id;
        perform inbox.wake(consumer_id, taken.aggregate_type, taken.aggregate_id);
    elsif (select (h.rank, h.arrival) < (taken.rank, taken.arrival)
           from inbox.first_holder(consumer_id, taken.aggregate_type, taken.aggregate_id) h)
    then
        perform inbox.fence(lease);
        update inbox.parked p set due_at = null where p.message_id = message_id and p.consumer_id = consumer_id;
        -- The message that held this one may have been resolved before the lock was taken.
        perform inbox.wake(consumer_id, taken.aggregate_type, taken.aggregate_id);
    else
        return next taken;
    end if;
end
$$;

-- Records that an attempt begins. This is committed before the handler runs, so that an attempt that kills the process
-- leaves a trace.
create function inbox.begin_attempt(lease uuid, message_id text, process uuid, alone boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    owned inbox.partition := inbox.fence(lease);
begin
    update inbox.parked p set running_in = process, running_alone = alone, updated_at = clock_timestamp()
    where p.message_id = begin_attempt.message_id and p.consumer_id = owned.consumer_id;
end
$$;

-- Records why a parked message did not succeed. A null `ran_for` means that no attempt was made. `handler` is given for
-- a dead letter that is safe to revive, and `is_outage` says that the handler has an outage, so that it will be. See
-- inbox.revive.
create function inbox.fail(
    lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean,
    dead boolean, holds boolean, retry_in interval, handler text, is_outage boolean, tenant text
) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    owned inbox.partition := inbox.fence(lease);
    failed record;
    held_others boolean := (
        select p.holds from inbox.parked p where p.message_id = message_id and p.consumer_id = owned.consumer_id
        for no key update);
begin
    -- The message was discarded while it ran. If it became a dead letter now, it would hold its aggregate for ever.
    if exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = owned.consumer_id) then
        perform inbox.unpark(lease, message_id, null, null);
        return;
    end if;
    update inbox.parked p
    set attempts = p.attempts + (ran_for is not null)::integer, strikes = p.strikes + strike::integer,
        crashes = p.crashes + crash::integer, dead = dead, holds = holds, last_error = error, tenant = tenant,
        due_at = case when not dead then coalesce(clock_timestamp() + retry_in, 'infinity') end,
        failed_handler = case when not p.is_revived then handler end,
        awaited_since = case when not p.is_revived and handler is not null
            then coalesce(p.awaited_since, case when is_outage then now() end) end,
        -- An instance that made no attempt must keep the trace of another instance's unfinished one.
        running_in = case when ran_for is null then p.running_in end, updated_at = clock_timestamp()
    where p.message_id = message_id and p.consumer_id = owned.consumer_id
    returning p.aggregate_type, p.aggregate_id, p.attempts into failed;
    if found and ran_for is not null then
        insert into inbox.attempt (consumer_id, message_id, number, started_at, instance, error)
        values (owned.consumer_id, message_id, failed.attempts, clock_timestamp() - ran_for, instance, error)
        on conflict do nothing;
    end if;
    if held_others and not holds then
        perform inbox.wake(owned.consumer_id, failed.aggregate_type, failed.aggregate_id);
    end if;
end
$$;

-- Takes a message that has an outcome out of inbox.parked, and returns the messages that this releases.
create function inbox.unpark(lease uuid, message_id text, ran_for interval, instance text) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    owned inbox.partition := inbox.fence(lease);
    gone record;
begin
    -- The outcome may be that of another event, which was running while this one was parked.
    if (select inbox.make_way(p.consumer_id, p.message_id, p.fingerprint) from inbox.parked p
        where p.message_id = message_id and p.consumer_id = owned.consumer_id)
    then
        return '{}';
    end if;
    -- If the handler has rolled back by itself, the claim is gone, and deleting the parked row would lose the message.
    perform from inbox.outcome o where o.message_id = message_id and o.consumer_id = owned.consumer_id;
    if not found then
        raise no_active_sql_transaction;
    end if;
    delete from inbox.parked p where p.message_id = message_id and p.consumer_id = owned.consumer_id
    returning p.aggregate_type, p.aggregate_id, p.attempts into gone;
    if ran_for is not null and gone.attempts > 0 then
        insert into inbox.attempt (consumer_id, message_id, number, started_at, instance)
        values (owned.consumer_id, message_id, gone.attempts + 1, clock_timestamp() - ran_for, instance)
        on conflict do nothing;
    end if;
    return inbox.wake(owned.consumer_id, gone.aggregate_type, gone.aggregate_id);
end
$$;

-- Takes messages that have an outcome out of inbox.parked, and makes due the messages that they held back.
create function inbox.unpark_all(
    consumer_id integer, leases uuid[], message_ids text[], ran_for interval, instance text
) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set lock_timeout = '5s'
    set enable_bitmapscan = off set plan_cache_mode = force_generic_plan as $$
declare
    gone record;
    follower record;
begin
    -- Lock in a fixed order. Otherwise two batches could each wait for a partition that the other has locked.
    perform inbox.fence(lease) from unnest(leases) lease order by lease;
    for gone in
        with deleted as (
            delete from inbox.parked p
            where p.message_id = any(message_ids) and p.consumer_id = $1
                -- If a handler has rolled back by itself, the claim is gone, and deleting the row would lose the
                -- message.
                and (select true from inbox.outcome o where o.message_id = p.message_id and o.consumer_id = $1)
            returning p.message_id, p.aggregate_type, p.aggregate_id, p.rank, p.arrival, p.holds, p.attempts
        ), attempts as (
            insert into inbox.attempt (consumer_id, message_id, number, started_at, instance)
            select $1, d.message_id, d.attempts + 1, clock_timestamp() - ran_for, $5 from deleted d
            where ran_for is not null and d.attempts > 0
            on conflict do nothing
        )
        select distinct on (d.aggregate_id, d.aggregate_type) d.aggregate_id, d.aggregate_type, d.rank, d.arrival,
            bool_or(hashint8(d.arrival) % 4 = 0) over (partition by d.aggregate_id, d.aggregate_type) as is_noted
        from deleted d where d.holds order by d.aggregate_id, d.aggregate_type, d.rank, d.arrival
    loop
        if gone.is_noted and gone.aggregate_id is not null then
            perform inbox.note_cleared($1, gone.aggregate_type, gone.aggregate_id, gone.rank, gone.arrival);
        end if;
        -- Search from the deleted messages' place. A search from the aggregate's start would step over the index
        -- entries of all the rows deleted so far.
        select p.message_id, p.holds, p.due_at is null and not p.dead as is_held into follower from inbox.parked p
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = (gone.aggregate_id, gone.aggregate_type, $1)
            and (p.rank, p.arrival) > (gone.rank, gone.arrival)
        order by p.rank, p.arrival limit 1;
        if not follower.holds then
            perform inbox.wake($1, gone.aggregate_type, gone.aggregate_id);
        elsif follower.is_held then
            update inbox.parked p set due_at = clock_timestamp()
            where p.message_id = follower.message_id and p.consumer_id = $1;
        end if;
    end loop;
end
$$;
