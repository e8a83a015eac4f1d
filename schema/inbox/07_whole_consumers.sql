-- What an operator can do to a whole consumer. A long job goes in steps, and the consumer takes no partition while it
-- is unfinished, so a crash between two steps does no harm.

-- Pauses or resumes a consumer. On a pause, its instances give up their partitions once their running handlers end.
-- Returns false if nothing has changed.
create function inbox.set_paused(consumer text, queue text, paused boolean, actor text, reason text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
begin
    update inbox.consumer c set paused_at = case when paused then now() end
    where c.id = known.id and (c.paused_at is not null) <> paused;
    if found then
        insert into inbox.action (consumer_id, action, actor, reason, old_value, new_value)
        values (known.id, case when paused then 'pause' else 'resume' end, actor, reason,
            json_build_object('paused', not paused), json_build_object('paused', paused));
    end if;
    return found;
end
$$;

-- Makes sure that a consumer which is paused, or has an unfinished job, can process nothing more: removes its expired
-- instances and its push tokens. Returns true once no handler can commit, so call it until then. Returns null if the
-- consumer is free to read again.
create function inbox.stop_work(consumer_id integer) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if not exists (select from inbox.consumer c where c.id = $1 and (c.paused_at is not null or c.unfinished is not null)) then
        return null;
    elsif inbox.is_working($1) then
        return false;
    end if;
    -- Every claim checks that its instance has a row. An expired instance may only be frozen, and can go on claiming
    -- until this delete has committed.
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    if found then
        return false;
    end if;
    -- The requests of a jetbox-push that has died may still be waiting in the application, so their tokens are deleted.
    -- A locked token is being claimed right now.
    delete from inbox.delivery where ctid = any(array(
        select d.ctid from inbox.delivery d where d.consumer_id = $1 for update skip locked));
    return not exists (select from inbox.delivery d where d.consumer_id = $1)
        and not exists (select from inbox.partition p, pg_stat_activity a
                        where p.consumer_id = $1 and starts_with(a.application_name, 'jetbox ' || p.owner));
end
$$;

-- Counts a consumer's messages by status. Those that are retrying or held count as waiting.
create function inbox.tally(consumer_id integer) returns json
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return (select coalesce(json_object_agg(t.status, t.count), '{}') from (
        select o.status, count(*) from inbox.outcome o where o.consumer_id = $1 group by 1
        union all
        select case when p.dead then 'dead' else 'waiting' end, count(*) from inbox.parked p
        where p.consumer_id = $1 group by 1) t);
end
$$;

-- Deletes a batch of a consumer's outcomes and parked messages, and returns how many. Outcomes whose status is in
-- `kept` stay, and so do parked messages that were enqueued by `kept_through`.
create function inbox.forget_some(consumer_id integer, kept text[], kept_through timestamptz) returns integer
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    ids text[] collate "C";
begin
    with outcomes as (
        delete from inbox.packed_outcome where ctid = any(array(
            select o.ctid from inbox.packed_outcome o
            where o.consumer_id = $1 and o.resolved_at > '-infinity' and o.status <> all(kept::"char"[]) limit 20000))
        returning message_id
    ), parked as (
        delete from inbox.parked where ctid = any(array(
            select p.ctid from inbox.parked p where p.consumer_id = $1 and (p.enqueued_at <= kept_through) is not true
            limit 2000))
        returning message_id
    )
    select array(table outcomes union all table parked) into ids;
    delete from inbox.attempt a using unnest(ids) id where a.message_id = id and a.consumer_id = $1;
    delete from inbox.failed_claim f where f.message_id = any(ids) and f.consumer_id = $1;
    return cardinality(ids);
end
$$;

-- Begins a reset, after which the consumer processes every message again. Call inbox.continue_reset next.
create function inbox.begin_reset(consumer text, queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    before json := inbox.tally(known.id);
begin
    -- A running consumer would start over at once, before anybody could empty the tables that its handlers write.
    if known.paused_at is null and known.unfinished is null
        and exists (select from inbox.instance i where i.consumer_id = known.id and i.expires_at > now())
    then
        raise object_in_use using message = format(
            'consumer %s is running; pause it, empty its tables, and then reset it', known.name);
    end if;
    update inbox.consumer c set unfinished = 'reset', imports = '{}'
    where c.id = known.id and c.unfinished is distinct from 'reset';
    if found then
        insert into inbox.action (consumer_id, action, actor, reason, old_value)
        values (known.id, 'reset', actor, reason, before);
    end if;
end
$$;

-- Does one step of a reset. Returns how many messages it has forgotten: 0 once the reset is finished, and null while a
-- handler may still commit.
--
-- Messages that were enqueued by `gone_through` may no longer be in the stream or the outbox, so any of them that are
-- parked stay.
create function inbox.continue_reset(consumer_id integer, gone_through timestamptz) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    forgotten integer;
begin
    perform from inbox.consumer c where c.id = $1 and c.unfinished = 'reset' for no key update;
    if not found then
        return 0;
    elsif not inbox.stop_work($1) then
        return null;
    end if;
    forgotten := inbox.forget_some($1, '{discarded, erased}', gone_through);
    if forgotten = 0 then
        update inbox.partition p set (lease, gap_through, gap_at) = (null, null, null) where p.consumer_id = $1;
        update inbox.checkpoint c
        set (generation, sequence, stored_at_nanos, rewound_to, number, reached) = (null, null, null, null, 0, null)
        where c.consumer_id = $1;
        update inbox.consumer c set unfinished = null, pruned_before = null, history_from = null where c.id = $1;
    end if;
    return forgotten;
end
$$;

-- Deletes a consumer, and frees its name, in one step. Its messages are left for inbox.sweep_consumers, which deletes
-- them in batches.
create function inbox.delete_consumer(consumer text, queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    before json := inbox.tally(known.id);
begin
    update inbox.consumer c set name = format('%s (deleted %s)', c.name, c.id), retired = true, unfinished = 'delete',
        imports = '{}'
    where c.id = known.id;
    if exists (select from inbox.instance i where i.consumer_id = known.id and i.expires_at > now()) then
        raise object_in_use using message = format('consumer %s is still running; stop it first', known.name);
    end if;
    delete from inbox.instance i where i.consumer_id = known.id;
    delete from inbox.delivery d where d.consumer_id = known.id;
    delete from inbox.partition p where p.consumer_id = known.id;
    update inbox.action a set consumer_id = null, consumer = known.name, queue = known.queue where a.consumer_id = known.id;
    -- Remove the payloads that corrections have recorded, because no erasure could find them once the consumer is gone.
    update inbox.action a set old_value = null, new_value = null, aggregate_type = null, aggregate_id = null
    where a.consumer_id is null and a.aggregate_id is not null;
    insert into inbox.action (consumer, queue, action, actor, reason, old_value)
    values (known.name, known.queue, 'delete', actor, reason, before);
end
$$;

-- Deletes a batch of the messages that deleted consumers have left, and returns how many: 0 once nothing is left.
create function inbox.sweep_consumers() returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    gone integer;
    forgotten integer;
begin
    for gone in select c.id from inbox.consumer c where c.unfinished = 'delete' loop
        forgotten := inbox.forget_some(gone, '{}', null);
        if forgotten > 0 then
            return forgotten;
        end if;
        delete from inbox.consumer c where c.id = gone;
    end loop;
    return 0;
end
$$;

-- Begins an import of ids that another system has already processed, and returns the consumer's id. Call
-- inbox.continue_import next. `import` describes the set of ids, so that running an import again is told from starting
-- another. The consumer reads nothing until every import has ended.
create function inbox.begin_import(consumer text, queue text, import text, ids bigint, actor text, reason text)
returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known integer;
begin
    -- The consumer's first start replaces these placeholder settings.
    insert into inbox.consumer as c (name, queue, namespace, ordering, retention, contract, retired, unfinished, imports)
    values ($1, $2, '', 'strict', '0', '{}', true, 'import', array[$3])
    on conflict on constraint consumer_name_queue_key do update
    set unfinished = 'import', imports = array_remove(c.imports, $3) || $3 where c.unfinished is distinct from 'reset'
    returning c.id into known;
    if known is null then
        raise object_in_use using message = format('the reset of consumer %s has not finished', $1);
    elsif exists (select from inbox.partition p where p.consumer_id = known and p.epoch > 0) then
        raise object_in_use using message = format(
            'consumer %s has already read queue %s, and ids can be imported only before that', $1, $2);
    end if;
    insert into inbox.action (consumer_id, action, actor, reason, new_value)
    values (known, 'import', actor, reason, json_build_object('ids', ids));
    return known;
end
$$;

-- Marks the ids as processed, and returns how many were new. An empty array finishes the import. Returns null if the
-- import has ended meanwhile: another command has finished it, or a reset or a deletion has undone it.
create function inbox.continue_import(consumer_id integer, import text, message_ids text[]) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    added integer;
begin
    perform from inbox.consumer c where c.id = $1 and $2 = any(c.imports) for no key update;
    if not found then
        return null;
    end if;
    update inbox.consumer c
    set imports = array_remove(c.imports, $2), unfinished = case when c.imports <> array[$2] then 'import' end
    where c.id = $1 and message_ids = '{}';
    insert into inbox.outcome (consumer_id, message_id, status, attempts, stream_sequence, enqueued_at, delivered_at)
    select $1, unnest(message_ids), 'processed', 0, 0, now(), now();
    get diagnostics added = row_count;
    return added;
end
$$;
