-- What an operator can do to a whole consumer. A long job goes in steps, and the consumer takes no partition while it
-- is unfinished, so a crash between two steps does no harm.

-- Its instances hand their partitions over once their running handlers end. False if it was so already.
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

-- How many of its messages have each status. Those that are retrying or held count as waiting.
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

-- Deletes some of its outcomes and parked messages, and returns how many. Outcomes with a `kept` status stay, and so do
-- parked messages that were enqueued by `kept_through`.
create function inbox.forget_some(consumer_id integer, kept text[], kept_through timestamptz) returns integer
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    ids text[] collate "C";
begin
    -- An instance that was frozen, or a request that comes late, can then claim nothing.
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    delete from inbox.delivery d where d.consumer_id = $1;
    with outcomes as (
        delete from inbox.outcome where ctid = any(array(
            select o.ctid from inbox.outcome o
            where o.consumer_id = $1 and o.resolved_at > '-infinity' and o.status <> all(kept) limit 20000))
        returning message_id
    ), parked as (
        delete from inbox.parked where ctid = any(array(
            select p.ctid from inbox.parked p where p.consumer_id = $1 and (p.enqueued_at <= kept_through) is not true
            limit 2000))
        returning message_id
    )
    select array(table outcomes union all table parked) into ids;
    delete from inbox.attempt a using unnest(ids) id where a.message_id = id and a.consumer_id = $1;
    return cardinality(ids);
end
$$;

-- inbox.continue_reset comes next.
create function inbox.begin_reset(consumer text, queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    before json := inbox.tally(known.id);
begin
    -- A running consumer would begin again at once, before anybody could empty its tables.
    if known.paused_at is null and known.unfinished is null
        and exists (select from inbox.instance i where i.consumer_id = known.id and i.expires_at > now())
    then
        raise object_in_use using message = format(
            'consumer %s is running; pause it, empty its tables, and then reset it', known.name);
    end if;
    update inbox.consumer c set unfinished = 'reset' where c.id = known.id and c.unfinished is distinct from 'reset';
    if found then
        insert into inbox.action (consumer_id, action, actor, reason, old_value)
        values (known.id, 'reset', actor, reason, before);
    end if;
end
$$;

-- Returns how many messages it has forgotten: 0 once the reset is finished, and null while the consumer still works.
--
-- Messages that were enqueued by `gone_through` may never come again, so those that are parked stay.
create function inbox.continue_reset(consumer_id integer, gone_through timestamptz) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    forgotten integer;
begin
    perform from inbox.consumer c where c.id = $1 and c.unfinished = 'reset' for no key update;
    if not found then
        return 0;
    elsif inbox.is_working($1) then
        return null;
    end if;
    forgotten := inbox.forget_some($1, '{discarded, erased}', gone_through);
    if forgotten = 0 then
        update inbox.partition p
        set (lease, generation, sequence, stored_at_nanos, rewound_to, number, reached, gap_through, gap_at)
            = (null, null, null, null, null, 0, null, null, null)
        where p.consumer_id = $1;
        update inbox.consumer c set unfinished = null, pruned_before = null, history_from = null where c.id = $1;
    end if;
    return forgotten;
end
$$;

-- Frees the name in one step. Its messages are left for inbox.sweep_consumers.
create function inbox.delete_consumer(consumer text, queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    before json := inbox.tally(known.id);
begin
    update inbox.consumer c set name = format('%s (deleted %s)', c.name, c.id), retired = true, unfinished = 'delete'
    where c.id = known.id;
    if exists (select from inbox.instance i where i.consumer_id = known.id and i.expires_at > now()) then
        raise object_in_use using message = format('consumer %s is still running; stop it first', known.name);
    end if;
    delete from inbox.partition p where p.consumer_id = known.id;
    update inbox.action a set consumer_id = null, consumer = known.name, queue = known.queue where a.consumer_id = known.id;
    -- No erasure would find a corrected payload any more.
    update inbox.action a set old_value = null, new_value = null, aggregate_type = null, aggregate_id = null
    where a.consumer_id is null and a.aggregate_id is not null;
    insert into inbox.action (consumer, queue, action, actor, reason, old_value)
    values (known.name, known.queue, 'delete', actor, reason, before);
end
$$;

-- Deletes some of what deleted consumers have left, and returns how many messages: 0 once nothing is left.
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

-- inbox.continue_import comes next. Returns the consumer's id.
create function inbox.begin_import(consumer text, queue text, ids bigint, actor text, reason text) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known integer;
begin
    -- Its first start fills in the rest.
    insert into inbox.consumer as c (name, queue, namespace, ordering, retention, contract, retired, unfinished)
    values ($1, $2, '', 'strict', '0', '{}', true, 'import')
    on conflict on constraint consumer_name_queue_key do update set unfinished = 'import' returning c.id into known;
    if exists (select from inbox.partition p where p.consumer_id = known and p.epoch > 0) then
        raise object_in_use using message = format(
            'consumer %s has already read queue %s, and ids can be imported only before that', $1, $2);
    end if;
    insert into inbox.action (consumer_id, action, actor, reason, new_value)
    values (known, 'import', actor, reason, json_build_object('ids', ids));
    return known;
end
$$;

-- Marks the ids as processed, and returns how many were new. No ids at all finish the import.
create function inbox.continue_import(consumer_id integer, message_ids text[]) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    added integer;
begin
    update inbox.consumer c set unfinished = case when message_ids <> '{}' then 'import' end
    where c.id = $1 and c.unfinished = 'import';
    if not found then
        raise object_not_in_prerequisite_state using message = 'another command has ended this import';
    end if;
    insert into inbox.outcome (consumer_id, message_id, status, attempts, stream_sequence, enqueued_at, delivered_at)
    select $1, unnest(message_ids), 'processed', 0, 0, now(), now() on conflict do nothing;
    get diagnostics added = row_count;
    return added;
end
$$;
