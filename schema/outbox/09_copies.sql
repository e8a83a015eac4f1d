-- Making a copy of the schema usable: one that was made without its sequences' values or without its rows, or one on a
-- subscriber of logical replication.

-- Creates a queue's sequence of positions. A copy of the schema without its rows may have the sequence already.
create function outbox.add_positions(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
begin
    -- With a larger cache, a later enqueue in another session could draw a lower position.
    execute format('create sequence if not exists outbox.%I cache 1', 'position_' || queue_id);
end
$$;

-- If the tables are copied without their sequences, new messages get positions below relay_state.floor_position, where
-- the relay never reads. This moves the sequence, and those messages, past all older ones. Returns true if that was
-- needed.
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
        select s.floor_position into strict base from outbox.state_of(queue_id) s;
        -- Look only at positions above the sequence's value. Otherwise the scan would step over every row that an open
        -- transaction has added.
        drawn := coalesce(pg_sequence_last_value(positions), 0);
        base := greatest(base,
            (select max(m.position) from outbox.message m where m.queue_id = queue_id and m.position > drawn));
        -- Read the sequence again after the rows: a healthy sequence is then at or past every position seen above.
        drawn := coalesce(pg_sequence_last_value(positions), 0);
        if is_locked = 0 and drawn >= base then
            return false;
        end if;
        -- This changes nothing, but it waits for the queue's producers and blocks them until the commit. The second
        -- pass of the loop then reads values that cannot change.
        execute format('alter sequence %s cache 1', positions);
    end loop;

    select m.enqueued_at into last_sound from outbox.message m
    where m.queue_id = queue_id and m.position > drawn order by m.position desc limit 1;
    base := greatest(base, drawn);
    update outbox.message m set position = m.position + base
    where m.queue_id = queue_id and m.position between 1 and drawn and m.enqueued_at > coalesce(last_sound, '-infinity')
        and not exists (select from outbox.receipt_at(queue_id, m.position))
        and not exists (select from outbox.failure f where f.queue_id = queue_id and f.position = m.position);
    -- Unlike setval, this is rolled back if the transaction fails.
    execute format('alter sequence %s restart with %s', positions, base + drawn + 1);
    perform nextval(positions);
    return true;
end
$$;

-- Fixes what a copy of the database may lack: the version's row, and the sequences or their values. Every program calls
-- this at its start, and it only reads if nothing is wrong. Returns true if it has moved a queue's positions.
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
        -- Skip a queue that is being deleted, since its sequence is dropped on purpose. The lock also blocks a deletion
        -- until the commit.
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

-- A subscriber wrote its own version and migration history when it was migrated. This trigger replaces them with the
-- publisher's rows, which would otherwise conflict and stop the replication.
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
