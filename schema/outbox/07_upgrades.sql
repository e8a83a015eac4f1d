-- Shutting out the relays of older releases.

-- Raises an error if the caller is a relay of an older release. A relay states the schema version that it knows in the
-- setting jetbox.schema_version, apart from those of version 1.
--
-- Raise the number below in a migration that older relays would get wrong.
create function outbox.admit_relay() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if current_setting('application_name') = 'jetbox-relay'
        and coalesce(nullif(current_setting('jetbox.schema_version', true), '')::bigint, 1) < 5
    then
        -- The old relay would otherwise keep its leader's lock, and so keep newer relays out.
        perform pg_advisory_unlock_all();
        raise object_not_in_prerequisite_state using
            message = 'this relay is too old for the outbox schema, which has been migrated; upgrade the relay';
    end if;
end
$$;

create function outbox.admit_program() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform outbox.admit_relay();
    return new;
end
$$;

-- A relay updates this table before it publishes or prunes, with each batch of receipts, and every second. So the
-- trigger stops an old relay at once.
create trigger admit_program before update on outbox.relay_state for each row execute function outbox.admit_program();
