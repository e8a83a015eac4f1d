-- Shutting out the programs of older releases.

-- Shuts out programs that know only an older version of this schema, running ones too. False if that was done before.
create function outbox.finalize() returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    -- Not in the migration, because an enqueue that began before that still reads it.
    update outbox.queue set position_sequence = null where position_sequence is not null;
    update outbox.schema_version set works_from = version, oldest_program = version where works_from < version;
    return found;
end
$$;

-- A feature that older programs would get wrong calls this first. If none has been seen, they are shut out now.
create function outbox.require_version(needed bigint, feature text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if (select works_from < needed from outbox.schema_version) then
        update outbox.schema_version set works_from = greatest(works_from, needed) where oldest_program >= needed;
        if not found then
            raise object_not_in_prerequisite_state using message = format(
                '%s cannot be used while a relay of an older release could run; upgrade every program, '
                'then run `jetbox migrate --finalize`', feature);
        end if;
    end if;
end
$$;

-- A relay says which version it knows in the setting jetbox.schema_version. Those of version 1 say nothing.
create function outbox.admit_program() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    program bigint := coalesce(nullif(current_setting('jetbox.schema_version', true), '')::bigint, 1);
begin
    update outbox.schema_version set oldest_program = program where oldest_program > program and works_from <= program;
    if program < (select works_from from outbox.schema_version) then
        -- It would otherwise stay the leader, and keep newer relays out.
        perform pg_advisory_unlock_all();
        raise object_not_in_prerequisite_state using
            message = 'this relay is too old for the outbox schema, which has been finalized; upgrade the relay';
    end if;
    return new;
end
$$;

-- A relay writes one of these before it publishes, with each batch of receipts, and every second.
create trigger admit_program before update of leader, floor_position on outbox.relay_state for each row
when (current_setting('application_name') = 'jetbox-relay') execute function outbox.admit_program();
