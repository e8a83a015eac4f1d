-- Making a copy of the schema work: one without its sequences' values, without rows, or on a logical subscriber.

-- A copy of the schema alone may have the sequence already.
create function outbox.add_positions(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
begin
    -- With a larger cache, a later enqueue in another session could draw a lower position.
    execute format('create sequence if not exists outbox.%I cache 1', 'position_' || queue_id);
end
$$;

-- A copy of the tables without their sequences leaves new messages under the floor, where no read looks.
-- Moves the sequence, and the messages that were numbered too low, past everything older. True if it had to.
create function outbox.realign_positions(queue_id integer) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    positions regclass := outbox.positions(queue_id);
    base bigint;
    drawn bigint;
    last_sound timestamptz;
begin
    perform setval('outbox.schedule_position', min(d.position)) from outbox.schedule d
    having min(d.position) < coalesce(pg_sequence_last_value('outbox.schedule_position'), 0);
    for is_locked in 0..1 loop
        select s.floor_position into strict base from outbox.relay_state s where s.queue_id = queue_id;
        -- Only past the sequence, or this would step over every row of an open transaction.
        drawn := coalesce(pg_sequence_last_value(positions), 0);
        base := greatest(base,
            (select max(m.position) from outbox.message m where m.queue_id = queue_id and m.position > drawn));
        -- Read last: a healthy sequence is then at or past every row seen above.
        drawn := coalesce(pg_sequence_last_value(positions), 0);
        if is_locked = 0 and drawn >= base then
            return false;
        end if;
        -- Changes nothing, but waits for this queue's producers and keeps them out until the commit.
        execute format('alter sequence %s cache 1', positions);
    end loop;

    select m.enqueued_at into last_sound from outbox.message m
    where m.queue_id = queue_id and m.position > drawn order by m.position desc limit 1;
    base := greatest(base, drawn);
    update outbox.message m set position = m.position + base
    where m.queue_id = queue_id and m.position between 1 and drawn and m.enqueued_at > coalesce(last_sound, '-infinity')
        and not exists (select from outbox.receipt r where r.queue_id = queue_id and r.position = m.position)
        and not exists (select from outbox.failure f where f.queue_id = queue_id and f.position = m.position);
    -- Unlike setval, this is undone with the rest if the transaction fails.
    execute format('alter sequence %s restart with %s', positions, base + drawn + 1);
    perform nextval(positions);
    return true;
end
$$;

-- Every program calls this at its start. Where nothing is amiss, it only reads. True if it has realigned a queue.
create function outbox.mend() returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    queue_id integer;
    has_realigned boolean := false;
begin
    perform outbox.admit_relay();
    if current_setting('transaction_read_only')::boolean then
        return false;
    end if;
    if not exists (select from outbox.schema_version) then
        lock outbox.schema_version in share row exclusive mode;
        insert into outbox.schema_version (works_from) select 1 where not exists (select from outbox.schema_version);
    end if;
    perform setval(ids, highest)
    from (values ('outbox.queue', greatest((select max(id) from outbox.queue), (select max(id) from outbox.deleted_queue))),
        ('outbox.failure', (select max(id) from outbox.failure)),
        ('outbox.action', (select max(id) from outbox.action))) used (name, highest),
        pg_get_serial_sequence(name, 'id') ids
    where highest > coalesce(pg_sequence_last_value(ids), 0);
    for queue_id in select s.queue_id from outbox.relay_state s order by 1 loop
        -- A queue that is being deleted loses its sequence. The lock also keeps a deletion out until the commit.
        continue when not pg_try_advisory_xact_lock_shared(x'4a425844'::integer, queue_id);
        continue when not exists (select from outbox.queue q where q.id = queue_id);
        if to_regclass('outbox.position_' || queue_id) is null then
            perform pg_advisory_xact_lock(x'4a425853'::integer, queue_id);
            perform outbox.add_positions(queue_id);
        end if;
        has_realigned := outbox.realign_positions(queue_id) or has_realigned;
    end loop;
    return has_realigned;
end
$$;

-- A subscriber has made these rows itself, when it was migrated. The publisher's replace them, and do not conflict.
create function outbox.take_publishers_row() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if tg_table_name = 'schema_version' then
        with own as (delete from outbox.schema_version returning version)
        select greatest(new.version, max(own.version)) into new.version from own;
    else
        delete from outbox._sqlx_migrations m where m.version = new.version;
    end if;
    return new;
end
$$;

do $$
declare
    history regclass;
begin
    foreach history in array array[to_regclass('outbox.schema_version'), to_regclass('outbox._sqlx_migrations')] loop
        continue when history is null;
        execute format('create trigger take_publishers_row before insert on %s for each row '
            'execute function outbox.take_publishers_row()', history);
        execute format('alter table %s enable replica trigger take_publishers_row', history);
    end loop;
end
$$;
