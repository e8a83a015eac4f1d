-- Shutting out the programs of older releases.

-- Shuts out programs that know only an older version of this schema, running ones too. False if that was done before.
create function inbox.finalize() returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    update inbox.schema_version set works_from = version, oldest_program = version where works_from < version;
    if not found then
        return false;
    end if;
    -- Every claim checks its instance's row. The instances that are new enough join again at once.
    delete from inbox.instance;
    return true;
end
$$;

-- A feature that older programs would get wrong calls this first. If none has been seen, they are shut out now.
create function inbox.require_version(needed bigint, feature text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if (select works_from < needed from inbox.schema_version) then
        update inbox.schema_version set works_from = greatest(works_from, needed) where oldest_program >= needed;
        if not found then
            raise object_not_in_prerequisite_state using message = format(
                '%s cannot be used while a consumer of an older release could run; upgrade every program, '
                'then run `jetbox migrate --inbox --finalize`', feature);
        end if;
    end if;
end
$$;

-- Fails while consumers of an older release, which cannot follow a queue that grows, could run.
create function inbox.allow_growth() returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select inbox.require_version(4, 'more partitions')
$$;

-- A consumer says which version it knows in the setting jetbox.schema_version. Those of version 1 say nothing.
create function inbox.admit_program() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    program bigint := coalesce(nullif(current_setting('jetbox.schema_version', true), '')::bigint, 1);
begin
    update inbox.schema_version set oldest_program = program where oldest_program > program and works_from <= program;
    if program < (select works_from from inbox.schema_version) then
        raise object_not_in_prerequisite_state using
            message = 'this consumer is too old for the inbox schema, which has been finalized; upgrade the consumer';
    end if;
    return new;
end
$$;

create trigger admit_program before insert or update on inbox.instance for each row
execute function inbox.admit_program();

-- What consumers of versions 1 and 2 call. They know no fingerprints.
create function inbox.claim(
    consumer_id integer, status text, attempts integer, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    rank bigint
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return inbox.claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, null);
end
$$;

create function inbox.claim_all(
    consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[],
    correlation_ids text[], enqueued_at timestamptz[], delivered_at timestamptz[], stream_sequences bigint[]
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return inbox.claim_all($1, $2, $3, $4, $5, $6, $7, $8, $9, null);
end
$$;

create function inbox.park(
    lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    outbox_position bigint, traceparent text, body bytea
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return inbox.park($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, null);
end
$$;

create function inbox.known(consumer_id integer, message_ids text[]) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    return array(select id from unnest($2) id
                 where (select o.consumer_id from inbox.outcome o where o.message_id = id and o.consumer_id = $1) = $1);
end
$$;
