-- What an operator can do, and the record of it.

create table inbox.action (
    id bigint generated always as identity primary key,
    -- Null once the consumer is deleted. Then the columns `consumer` and `queue` have its names.
    consumer_id integer references inbox.consumer on delete cascade,
    message_id text collate "C",
    action text not null,
    actor text not null,
    reason text not null,
    acted_at timestamptz not null default now(),
    consumer text collate "C",
    queue text collate "C",
    old_value json,
    new_value json,
    -- Set where the values are payloads, so that an erasure finds them.
    aggregate_type text collate "C",
    aggregate_id text collate "C"
);
create index action_message on inbox.action (message_id);
create index action_aggregate on inbox.action (aggregate_id) where aggregate_id is not null;

-- Lets parked messages run as soon as their aggregates' order allows, with a full set of attempts. Returns the ids of
-- those that are parked.
create function inbox.retry_all(consumer text, queue text, message_ids text[], actor text, reason text) returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    ids text[] collate "C" := $3;
begin
    perform from inbox.partition t
    where t.consumer_id = known.id and t.partition in (
        select p.partition from inbox.parked p where p.message_id = any(ids) and p.consumer_id + 0 = known.id)
    order by t.lease for no key update;
    with retried as (
        update inbox.parked p
        set dead = false, holds = known.ordering <> 'none', strikes = 0, crashes = 0, due_at = clock_timestamp(),
            updated_at = clock_timestamp(), failed_handler = null, awaited_since = null, is_revived = false
        where p.message_id = any(ids) and p.consumer_id + 0 = known.id returning p.message_id
    )
    select array(table retried) into ids;
    insert into inbox.action (consumer_id, message_id, action, actor, reason)
    select known.id, unnest(ids), 'retry', actor, reason;
    return ids;
end
$$;

-- The same for one message. Returns false if it is not parked.
create function inbox.retry(consumer text, queue text, message_id text, actor text, reason text) returns boolean
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select inbox.retry_all($1, $2, array[$3], $4, $5) <> '{}'
$$;

-- Like inbox.retry, but first replaces the body. Returns false if the message is not parked, or its body is no longer
-- `read_body`.
create function inbox.correct(
    consumer text, queue text, message_id text, read_body bytea, body bytea, old_payload json, new_payload json,
    actor text, reason text
) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    message_id text collate "C" := $3;
    parked inbox.parked;
begin
    select * into parked from inbox.parked p where p.message_id = message_id and p.consumer_id = known.id;
    -- Claim the message and delete the claim again, to wait for a handler that is running the old body.
    if not found or inbox.claim(known.id, 'processed', 0, message_id, null, null, null, null, parked.enqueued_at,
        parked.delivered_at, parked.stream_sequence, null, parked.fingerprint) <> 'claimed'
    then
        return false;
    end if;
    delete from inbox.outcome o where o.message_id = message_id and o.consumer_id = known.id;
    perform from inbox.partition t where t.consumer_id = known.id and t.partition = parked.partition for no key update;
    -- The fingerprint stays, so a copy of the original is still a duplicate.
    update inbox.parked p set body = body
    where p.message_id = message_id and p.consumer_id = known.id and p.body = read_body;
    if not found then
        return false;
    end if;
    insert into inbox.action
        (consumer_id, message_id, action, actor, reason, old_value, new_value, aggregate_type, aggregate_id)
    values (known.id, message_id, 'correct', actor, reason, old_payload, new_payload, parked.aggregate_type,
        parked.aggregate_id);
    return inbox.retry(consumer, queue, message_id, actor, reason);
end
$$;

-- Discards parked messages for good, and makes due the messages that they held back. Returns the ids of those that were
-- parked.
create function inbox.discard_all(consumer text, queue text, message_ids text[], actor text, reason text) returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    -- Claim before locking the partitions, in the same order as a handler, to avoid a deadlock. A claim waits for a
    -- handler that is running the message.
    ids text[] collate "C" := array(
        select p.message_id
        from (select * from inbox.parked p where p.message_id = any($3 collate "C") and p.consumer_id + 0 = known.id offset 0) p
        where inbox.claim(known.id, 'discarded', p.attempts, p.message_id, p.event_type, p.aggregate_type, p.aggregate_id,
            p.correlation_id, p.enqueued_at, p.delivered_at, p.stream_sequence, null, p.fingerprint) = 'claimed');
    gone record;
begin
    if current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
        -- This snapshot may lack a message that has just been parked behind one, which nothing would ever make due.
        -- So the rows are left for the consumer, which removes any due row that has an outcome.
        update inbox.parked p set dead = false, last_error = null, due_at = clock_timestamp()
        where p.message_id = any(ids) and p.consumer_id + 0 = known.id;
    else
        perform from inbox.partition t
        where t.consumer_id = known.id and t.partition in (
            select p.partition from inbox.parked p where p.message_id = any(ids) and p.consumer_id + 0 = known.id)
        order by t.lease for no key update;
        for gone in
            with deleted as (
                delete from inbox.parked p where p.message_id = any(ids) and p.consumer_id + 0 = known.id
                returning p.aggregate_type, p.aggregate_id
            )
            select distinct * from deleted
        loop
            perform inbox.wake(known.id, gone.aggregate_type, gone.aggregate_id);
        end loop;
    end if;
    insert into inbox.action (consumer_id, message_id, action, actor, reason)
    select known.id, unnest(ids), 'discard', actor, reason;
    return ids;
end
$$;

-- The same for one message. Returns false if it is not parked.
create function inbox.discard(consumer text, queue text, message_id text, actor text, reason text) returns boolean
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select inbox.discard_all($1, $2, array[$3], $4, $5) <> '{}'
$$;

-- Makes a consumer read its queue again from a time, or from its start if that is null. Only messages without an
-- outcome run. With `rerun_ignored`, it deletes the outcomes of ignored messages so that they run too, and returns how
-- many.
create function inbox.rewind(
    consumer text, queue text, since timestamptz, rerun_ignored boolean, actor text, reason text
) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    forgotten bigint;
begin
    if since < known.pruned_before then
        raise invalid_parameter_value using message = format(
            'consumer %s has pruned its outcomes from before %s, so older messages could take effect twice; '
            'rewind to a later time', consumer, known.pruned_before);
    end if;
    delete from inbox.outcome o
    where rerun_ignored and o.consumer_id = known.id and o.status = 'ignored'
        and o.enqueued_at >= coalesce(since, '-infinity') and not inbox.is_shared(known.id, o.message_id);
    get diagnostics forgotten = row_count;
    -- Clearing the lease stops the owner from writing its next checkpoint, which would undo this. The owner hands the
    -- partition over once its handlers end.
    update inbox.partition t set lease = null where t.consumer_id = known.id;
    update inbox.checkpoint t
    set generation = null, sequence = null, stored_at_nanos = null,
        number = 0, reached = greatest(t.reached, nullif(t.number, 0)),
        -- A partition that is further behind than `since` must not be moved forward.
        rewound_to = case
            when since is null then null
            when t.stored_at_nanos is not null then least(since, to_timestamp(t.stored_at_nanos / 1e9))
            when t.generation is null and t.rewound_to is not null then least(since, t.rewound_to)
        end
    where t.consumer_id = known.id;
    insert into inbox.action (consumer_id, action, actor, reason, new_value)
    values (known.id, 'rewind', actor, reason, json_build_object('since', since, 'ignoredToRerun', forgotten));
    return forgotten;
end
$$;

-- Lets the partitions that are stopped at a gap go on without the missing messages. Returns how many there were.
create function inbox.accept_gap(consumer text, queue text, actor text, reason text) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    stopped integer[];
    through bigint;
begin
    perform from inbox.consumer c where c.id = known.id for no key update;
    select array_agg(g.partition order by g.partition), max(g.gap_through) into stopped, through
    from (select * from inbox.partition p where p.consumer_id = known.id and p.gap_through is not null
          order by p.lease for no key update) g;
    if stopped is null then
        return 0;
    end if;
    update inbox.partition p set gap_through = null, gap_at = null
    where p.consumer_id = known.id and p.partition = any(stopped);
    update inbox.consumer c set accepted_through = greatest(c.accepted_through, through) where c.id = known.id;
    insert into inbox.action (consumer_id, action, actor, reason, new_value)
    values (known.id, 'accept', actor, reason, json_build_object('gapInPartitions', stopped));
    return cardinality(stopped);
end
$$;

-- Accepts the rows of inbox.failed_claim up to a time, which says that their messages need not run again. Returns how
-- many.
create function inbox.accept_failed_claims(consumer text, queue text, actor text, reason text, through timestamptz)
returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    accepted integer;
begin
    with gone as (delete from inbox.failed_claim f where f.consumer_id = known.id and f.noted_at <= $5 returning f.message_id)
    insert into inbox.action (consumer_id, message_id, action, actor, reason)
    select known.id, g.message_id, 'accept', $3, $4 from gone g;
    get diagnostics accepted = row_count;
    return accepted;
end
$$;

-- Deletes the outcomes of these processed messages, and parks them to run next in their aggregates, in the order given.
-- Returns how many. A null body means the one in inbox.failed_claim, and the message is skipped if it has no row there.
create function inbox.rerun(
    consumer text, queue text, actor text, reason text,
    message_ids text[], bodies bytea[], traceparents text[], aggregate_hashes bigint[]
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set lock_timeout = '500ms' as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    partitions integer;
    parked integer;
begin
    -- The share lock also keeps the partitions from being split meanwhile.
    select * into known from inbox.consumer c where c.id = known.id for share;
    if known.unfinished is not null then
        raise object_in_use using message = format('the %s of consumer %s has not finished', known.unfinished, $1);
    end if;
    select count(*) into partitions
    from (select from inbox.partition t where t.consumer_id = known.id order by t.lease for no key update) locked;
    with asked as materialized (
        select m.id collate "C" as id, m.n, coalesce(f.body, m.body) as body,
            coalesce(f.traceparent, m.traceparent) as traceparent, coalesce(f.aggregate_hash, m.hash) as hash
        from unnest($5, $6, $7, $8) with ordinality m (id, body, traceparent, hash, n)
        left join inbox.failed_claim f on f.message_id = m.id collate "C" and f.consumer_id = known.id
    ), forgotten as (
        delete from inbox.outcome o
        where o.message_id = any(array(select a.id from asked a where a.body is not null)) and o.consumer_id + 0 = known.id
            and o.status = 'processed' and not o.is_erased
            -- Skip a message that is still parked: its handler has only just committed, and is about to delete that
            -- row.
            and not exists (select from inbox.parked p where p.message_id = o.message_id and p.consumer_id = known.id)
        returning o.*
    ), settled as (
        delete from inbox.failed_claim f
        where f.message_id = any(array(select o.message_id from forgotten o)) and f.consumer_id = known.id
    ), recorded as (
        insert into inbox.action (consumer_id, message_id, action, actor, reason)
        select known.id, o.message_id, 'rerun', $3, $4 from forgotten o
    )
    insert into inbox.parked (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id, correlation_id,
        rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds, due_at, attempts, is_reused)
    select known.id, o.message_id, a.hash % partitions, o.event_type, o.aggregate_type, o.aggregate_id, o.correlation_id,
        0, o.stream_sequence, o.enqueued_at, clock_timestamp(), a.traceparent, a.body, o.fingerprint,
        known.ordering <> 'none', now(), o.attempts, inbox.is_shared(known.id, o.message_id)
    from forgotten o join asked a on a.id = o.message_id order by a.n;
    get diagnostics parked = row_count;
    return parked;
end
$$;
