-- Shutting out the consumers of older releases.

-- Raises an error if the caller is a consumer of a release before `works_from`. A consumer states the schema version
-- that it knows in the setting jetbox.schema_version, apart from those of version 1.
create function inbox.admit_program() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if coalesce(nullif(current_setting('jetbox.schema_version', true), '')::bigint, 1)
        < (select works_from from inbox.schema_version)
    then
        raise object_not_in_prerequisite_state using
            message = 'this consumer is too old for the inbox schema, which has been migrated; upgrade the consumer';
    end if;
    return new;
end
$$;

create trigger admit_program before insert or update on inbox.instance for each row
execute function inbox.admit_program();
