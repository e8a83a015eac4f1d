-- Making a copy of the schema usable: one that was made without its sequences' values or without its rows, or one on a
-- subscriber of logical replication.

-- Fixes what a copy of the database may lack: the version's row, and the sequences' values. Every program calls this at
-- its start, and it only reads if nothing is wrong.
create function inbox.mend() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    arrivals regclass := pg_get_serial_sequence('inbox.parked', 'arrival');
    consumers regclass := pg_get_serial_sequence('inbox.consumer', 'id');
begin
    if current_setting('transaction_read_only')::boolean then
        return;
    end if;
    if not exists (select from inbox.schema_version) then
        lock inbox.schema_version in share row exclusive mode;
        insert into inbox.schema_version (works_from) select 5 where not exists (select from inbox.schema_version);
    end if;
    perform setval(ids, highest) from pg_get_serial_sequence('inbox.action', 'id') ids, (select max(id) from inbox.action) used (highest)
    where highest > coalesce(pg_sequence_last_value(ids), 0);
    -- Consumers' ids start over after the highest, so this skips those that are in use.
    while exists (select from inbox.consumer c where c.id = coalesce(pg_sequence_last_value(consumers), 0) % 32767 + 1)
        and (select count(*) from inbox.consumer) < 32767
    loop
        perform setval(consumers, coalesce(pg_sequence_last_value(consumers), 0) % 32767 + 1);
    end loop;
    -- Only failed messages are indexed by arrival. So check those first, and scan the whole table only if the sequence
    -- is behind them or has never been used.
    if coalesce((select max(p.arrival) from inbox.parked p where p.last_error is not null), 1)
        > coalesce(pg_sequence_last_value(arrivals), 0)
    then
        perform setval(arrivals, max(p.arrival)) from inbox.parked p
        having max(p.arrival) > coalesce(pg_sequence_last_value(arrivals), 0);
    end if;
end
$$;

-- A subscriber wrote its own version and migration history when it was migrated. This trigger replaces them with the
-- publisher's rows, which would otherwise conflict and stop the replication.
create function inbox.take_publishers_row() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if tg_table_name = 'schema_version' then
        with own as (delete from inbox.schema_version returning version)
        select greatest(new.version, max(own.version)) into new.version from own;
    else
        delete from inbox._sqlx_migrations m where m.version = new.version;
    end if;
    return new;
end
$$;

do $$
declare
    history regclass;
begin
    foreach history in array array[to_regclass('inbox.schema_version'), to_regclass('inbox._sqlx_migrations')] loop
        continue when history is null;
        execute format('create trigger take_publishers_row before insert on %s for each row '
            'execute function inbox.take_publishers_row()', history);
        execute format('alter table %s enable replica trigger take_publishers_row', history);
    end loop;
end
$$;
