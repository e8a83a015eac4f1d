-- A relay can record its trouble, and an upgrade can be finalized. Relays of version 1 work as before until then.

-- What keeps going wrong in each relay, for the reports. One that has had no trouble has no row.
create table outbox.trouble (
    id uuid primary key,
    reported_at timestamptz not null,
    report json not null
);

-- Gives an existing role what one job needs and no more. Run it as the schema's owner.
create or replace function outbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'producer' then array(
            select format('execute on function %s', p.oid::regprocedure) from pg_proc p
            where p.pronamespace = 'outbox'::regnamespace and p.proname in ('enqueue', 'cancel', 'pressure'))
        when 'relay' then array[
            'select on all tables in schema outbox',
            'delete on outbox.message, outbox.replay',
            'update on outbox.relay_state',
            'insert, update, delete on outbox.receipt, outbox.failure, outbox.consumer, outbox.trouble',
            'execute on function outbox.realign_positions, outbox.release_due, outbox.unsent']
        when 'reader' then array['select on all tables in schema outbox', 'execute on function outbox.pressure']
        when 'operator' then array[
            'select on all tables in schema outbox',
            'insert on outbox.receipt, outbox.action, outbox.replay',
            'update (released) on outbox.failure',
            'update (paused) on outbox.queue',
            'delete on outbox.consumer',
            'execute on function outbox.create_queue, outbox.move_queue, outbox.cancel, outbox.pressure']
    end;
begin
    perform outbox.refuse('job', job, 'producer, relay, reader or operator') where privileges is null;
    foreach privilege in array array['usage on schema outbox', 'select on outbox.schema_version'] || privileges loop
        execute format('grant %s to %I', privilege, role);
    end loop;
end
$$;

-- As before, but its cost no longer grows with the rows of open transactions.
create or replace function outbox.realign_positions(queue_id integer) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    positions regclass;
    base bigint;
    drawn bigint;
    last_sound timestamptz;
begin
    perform setval('outbox.schedule_position', min(d.position)) from outbox.schedule d
    having min(d.position) < coalesce(pg_sequence_last_value('outbox.schedule_position'), 0);
    for is_locked in 0..1 loop
        select q.position_sequence, s.floor_position into strict positions, base
        from outbox.queue q join outbox.relay_state s on s.queue_id = q.id where q.id = queue_id;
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

-- Shuts out programs that know only an older version of this schema, running ones too. False if that was done before.
create function outbox.finalize() returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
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

revoke execute on function outbox.finalize, outbox.require_version, outbox.admit_program from public;

-- The schema keeps one owner, whoever applies this.
do $$
declare
    object text;
begin
    foreach object in array array[
        'table outbox.trouble', 'function outbox.finalize', 'function outbox.require_version',
        'function outbox.admit_program']
    loop
        execute format('alter %s owner to %s', object,
            (select relowner::regrole from pg_class where oid = 'outbox.schema_version'::regclass));
    end loop;
end
$$;

-- Whoever may record consumers may record trouble, and whoever may see the relay's state may see that.
do $$
declare
    statement text;
begin
    for statement in
        select format('grant %s on outbox.trouble to %s', privilege,
            case a.grantee when 0 then 'public' else a.grantee::regrole::text end)
        from (values ('outbox.consumer', 'INSERT', 'insert, update, delete'),
            ('outbox.relay_state', 'SELECT', 'select'))
            model (name, has, privilege)
        join pg_class c on c.oid = model.name::regclass, aclexplode(c.relacl) a
        where a.privilege_type = model.has and a.grantee <> c.relowner
    loop
        execute statement;
    end loop;
end
$$;

-- Without this, a publication for all tables would refuse the update below.
alter table outbox.schema_version replica identity full;
alter table outbox.schema_version add column oldest_program bigint not null default 1;
update outbox.schema_version
set version = 2, oldest_program = case when exists (select from outbox.queue) then 1 else 2 end;
