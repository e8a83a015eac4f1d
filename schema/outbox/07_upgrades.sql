-- Shutting out the relays of older releases.

-- A relay says which version it knows in the setting jetbox.schema_version. Those of version 1 say nothing.
-- A migration that older relays would get wrong raises the number in here.
create function outbox.admit_relay() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if current_setting('application_name') = 'jetbox-relay'
        and coalesce(nullif(current_setting('jetbox.schema_version', true), '')::bigint, 1) < 5
    then
        -- It would otherwise stay the leader, and keep newer relays out.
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

-- A relay writes this row before it publishes or prunes, with each batch of receipts, and every second.
create trigger admit_program before update on outbox.relay_state for each row execute function outbox.admit_program();
