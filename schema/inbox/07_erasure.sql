-- Erasure: removing the content of an aggregate's messages.

-- Gives each message that has no outcome the outcome "erased", so that a copy which an instance has fetched can neither
-- run nor be parked. Deletes the parked ones. Returns how many were unprocessed.
--
-- If a message's fingerprint is null, every event with its id counts as a copy, until a later call gives the
-- fingerprint.
--
-- The lock timeout is shorter than the server's deadlock timeout, so that this call fails rather than a handler. The
-- caller then tries again.
create function inbox.erase_messages(
    consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[],
    enqueued_at timestamptz[], fingerprints bigint[], actor text, reason text
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set lock_timeout = '500ms' as $$
declare
    unprocessed integer;
    gone record;
begin
    -- Claim before locking the partitions, in the same order as a handler, to avoid a deadlock. A claim waits for a
    -- handler that is running the message.
    with added as (
        insert into inbox.outcome (consumer_id, status, message_id, event_type, aggregate_type, aggregate_id,
            correlation_id, enqueued_at, delivered_at, stream_sequence, attempts, fingerprint)
        select $1, 'erased', m.id, m.event_type, m.aggregate_type, m.aggregate_id, p.correlation_id, m.enqueued_at,
            coalesce(p.delivered_at, now()), coalesce(p.stream_sequence, 0), coalesce(p.attempts, 0),
            coalesce(p.fingerprint, m.fingerprint)
        from unnest($2, $3, $4, $5, $6, $7) m (id, event_type, aggregate_type, aggregate_id, enqueued_at, fingerprint)
        left join lateral (
            select * from inbox.parked p where p.message_id = m.id collate "C" and p.consumer_id = $1 offset 0) p on true
        join inbox.consumer c on c.id = $1
        where case
            -- Another aggregate may have used the id since.
            when p.message_id is not null then (p.aggregate_type, p.aggregate_id) = (m.aggregate_type, m.aggregate_id)
            else m.enqueued_at >= greatest(c.start_at, c.pruned_before, '-infinity')
        end
        returning message_id
    ), recorded as (
        insert into inbox.action (consumer_id, action, actor, reason, acted_at, old_value)
        select $1, 'erase', $8, $9, clock_timestamp(),
            json_build_object('aggregate', m.aggregate_type || ':' || m.aggregate_id, 'unprocessed', count(distinct m.id))
        from unnest($2, $4, $5) m (id, aggregate_type, aggregate_id)
        where (m.id collate "C" in (table added)) is true group by m.aggregate_type, m.aggregate_id
    )
    select count(*) into unprocessed from added;
    update inbox.outcome o set fingerprint = m.fingerprint from unnest($2, $7) m (id, fingerprint)
    where o.message_id = m.id collate "C" and o.consumer_id + 0 = $1 and o.status = 'erased'
        and o.fingerprint is null and m.fingerprint is not null;

    perform from inbox.partition t where t.consumer_id = $1 order by t.lease for no key update;
    for gone in
        with deleted as (
            delete from inbox.parked p using unnest($2, $4, $5) m (id, aggregate_type, aggregate_id)
            where p.message_id = m.id collate "C" and p.consumer_id + 0 = $1
                and (p.aggregate_type, p.aggregate_id) is not distinct from (m.aggregate_type, m.aggregate_id)
            returning p.aggregate_type, p.aggregate_id
        )
        select distinct * from deleted
    loop
        perform inbox.wake($1, gone.aggregate_type, gone.aggregate_id);
    end loop;
    return unprocessed;
end
$$;

-- Empties what may quote the aggregates' payloads: errors, both versions of a corrected payload, and messages that
-- were claimed and then failed. Returns how many.
create function inbox.erase_texts(
    consumer_id integer, aggregate_types text[], aggregate_ids text[], is_stream_searched boolean, actor text, reason text
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    emptied integer;
begin
    -- Do this first. Then a jetbox-push that is about to record an answer either sees the mark, or has committed before
    -- the next statement erases the answers.
    update inbox.packed_outcome p set status = 'P' from unnest($2, $3) g (type, id)
    where p.aggregate_id = g.id collate "C" and p.consumer_id + 0 = $1 and p.status = 'p'
        and (select o.aggregate_type = g.type collate "C" from inbox.outcome o
             where o.message_id = p.message_id and o.consumer_id = $1);
    with errors as (
        update inbox.attempt a
        set error = case when a.error is not null then '(erased)' end, answer = null
        from unnest($2, $3) g (type, id) cross join lateral (
            select o.message_id from inbox.outcome o
            where (o.aggregate_id, o.aggregate_type) = (g.id collate "C", g.type collate "C") and o.consumer_id + 0 = $1
            offset 0) o
        where a.message_id = o.message_id and a.consumer_id = $1 and coalesce(a.error, a.answer) <> '(erased)'
        returning g.type, g.id
    ), payloads as (
        update inbox.action a set old_value = null, new_value = null, aggregate_type = null, aggregate_id = null
        from unnest($2, $3) g (type, id)
        where (a.aggregate_id, a.aggregate_type) = (g.id collate "C", g.type collate "C") and a.consumer_id = $1
        returning g.type, g.id
    ), claims as (
        delete from inbox.failed_claim f using inbox.outcome o, unnest($2, $3) g (type, id)
        where f.consumer_id = $1 and (o.message_id, o.consumer_id) = (f.message_id, $1)
            and (o.aggregate_id, o.aggregate_type) = (g.id collate "C", g.type collate "C")
        returning g.type, g.id
    ), texts as (
        table errors union all table payloads union all table claims
    ), recorded as (
        insert into inbox.action (consumer_id, action, actor, reason, acted_at, old_value)
        select $1, 'erase', $5, $6, clock_timestamp(),
            json_build_object('aggregate', t.type || ':' || t.id, 'texts', count(*))
        from texts t group by t.type, t.id
    )
    select count(*) into emptied from texts;
    -- An older release kept no fingerprint for what it erased. The stream has been searched and has no copy of those
    -- messages, so any event that comes with one of their ids is a new one. The fingerprint 0 lets it run.
    update inbox.outcome o set fingerprint = 0 from unnest($2, $3) g (type, id)
    where is_stream_searched and (o.aggregate_id, o.aggregate_type) = (g.id collate "C", g.type collate "C")
        and o.consumer_id + 0 = $1 and o.status = 'erased' and o.fingerprint is null;
    -- Such a report quotes a failing handler's latest error, which may be about one of these messages.
    delete from inbox.trouble t where emptied > 0 and strpos(t.report::text, '"handler-failing"') > 0;
    return emptied;
end
$$;
