-- Parked messages are found and run in batches, an instance can record its trouble, and an upgrade can be finalized.
-- Consumers of version 1 work as before until then.

-- These two are written so that only their own queries can use them. A lookup by key that was planned on an empty
-- table could otherwise choose one, and scan a whole consumer's rows for each message.
create index parked_next on inbox.parked (
    consumer_id,
    (case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')),
    nullif(due_at, 'infinity')
) where nullif(due_at, 'infinity') is not null;
create index parked_age on inbox.parked (consumer_id, partition, enqueued_at)
where not dead and enqueued_at > '-infinity';

-- What keeps going wrong in each running consumer, for the reports. One that has had no trouble has no row.
create table inbox.trouble (
    id uuid primary key,
    reported_at timestamptz not null,
    report json not null
);

-- Set if the stream had dropped messages past its start by its first run: when the oldest one left was stored.
alter table inbox.consumer add column history_from timestamptz;

-- The messages that are due, up to `most` of each kind, so that no flood of one kind hides the others. A kind is an
-- event type, on its first try or on a later one. Neither held messages nor those of a skipped kind are read.
create function inbox.due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer)
returns table (kind text, message_id text, partition integer, aggregate_type text, aggregate_id text, bytes integer)
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_sort = off as $$
#variable_conflict use_column
declare
    this text collate "C" := '';
begin
    loop
        select (case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) into this
        from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') is not null
            and (case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) > this
        order by 1 limit 1;
        exit when not found;
        continue when this = any(skipped_kinds);
        return query
        select this, message_id, partition, aggregate_type, aggregate_id, octet_length(body) from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') <= now() and partition = any(partitions)
            and (case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) = this
        order by nullif(due_at, 'infinity') limit most;
    end loop;
end
$$;

-- Claims parked messages, and says of each whether it is claimed, a duplicate, held, or changed since it was read.
-- `versions` are their updated_at of then. `leads` marks each aggregate's first; the others follow it with no gap.
-- After held or changed, roll back.
create function inbox.claim_parked(
    consumer_id integer, status text, message_ids text[], versions timestamptz[], leads boolean[]
) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set plan_cache_mode = force_generic_plan as $$
declare
    claimed text[];
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    with inserted as (
        insert into inbox.outcome (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id,
            status, event_type, aggregate_type, aggregate_id, correlation_id)
        select p.enqueued_at, p.delivered_at, p.stream_sequence, $1, p.attempts + ($2 = 'processed')::integer,
            p.message_id, $2, p.event_type, p.aggregate_type, p.aggregate_id, p.correlation_id
        from inbox.parked p where p.message_id = any(message_ids) and p.consumer_id = $1
        on conflict do nothing returning message_id
    )
    select array(table inserted) into claimed;

    -- A statement of its own, to see what the transaction that the insert may have waited for has done.
    return array(
        select coalesce((
            select case
                when m.lead and (select true from inbox.parked h
                                 where (h.aggregate_id, h.aggregate_type) = (p.aggregate_id, p.aggregate_type)
                                     and h.consumer_id = $1 and h.holds and (h.rank, h.arrival) < (p.rank, p.arrival)
                                 order by h.rank, h.arrival limit 1) then 'held'
                when cardinality(claimed) = cardinality(message_ids) or m.id = any(claimed) then 'claimed'
                else 'duplicate'
            end
            from inbox.parked p where p.message_id = m.id and p.consumer_id = $1 and p.updated_at = m.version
        ), 'changed')
        from unnest(message_ids, versions, leads) with ordinality m (id, version, lead, n) order by m.n);
end
$$;

-- Takes messages that have an outcome out of inbox.parked, and makes due what they held.
create function inbox.unpark_all(
    consumer_id integer, leases uuid[], message_ids text[], ran_for interval, instance text
) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set lock_timeout = '5s'
    set plan_cache_mode = force_generic_plan as $$
declare
    gone record;
    follower record;
begin
    -- In one order, or two batches could each wait for a partition that the other has locked.
    perform inbox.fence(lease) from unnest(leases) lease order by lease;
    for gone in
        with deleted as (
            delete from inbox.parked p
            where p.message_id = any(message_ids) and p.consumer_id = $1
                -- If a handler has rolled back by itself, this runs outside its transaction and loses the message.
                and (select true from inbox.outcome o where o.message_id = p.message_id and o.consumer_id = $1)
            returning p.message_id, p.aggregate_type, p.aggregate_id, p.rank, p.arrival, p.holds, p.attempts
        ), attempts as (
            insert into inbox.attempt (consumer_id, message_id, number, started_at, instance)
            select $1, d.message_id, d.attempts + 1, clock_timestamp() - ran_for, $5 from deleted d
            where ran_for is not null and d.attempts > 0
            on conflict do nothing
        )
        select distinct on (d.aggregate_id, d.aggregate_type) d.aggregate_id, d.aggregate_type, d.rank, d.arrival
        from deleted d where d.holds order by d.aggregate_id, d.aggregate_type, d.rank, d.arrival
    loop
        -- From where they were: a search from the aggregate's start would step over all that it has deleted so far.
        select p.message_id, p.holds, p.due_at is null and not p.dead as is_held into follower from inbox.parked p
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = (gone.aggregate_id, gone.aggregate_type, $1)
            and (p.rank, p.arrival) > (gone.rank, gone.arrival)
        order by p.rank, p.arrival limit 1;
        if not follower.holds then
            perform inbox.wake($1, gone.aggregate_type, gone.aggregate_id);
        elsif follower.is_held then
            update inbox.parked p set due_at = clock_timestamp()
            where p.message_id = follower.message_id and p.consumer_id = $1;
        end if;
    end loop;
end
$$;

-- Returns false if the message has an outcome already. Parking it twice changes nothing.
--
-- With `wait`, it first takes and gives back the message's claim, and so waits for whoever is running it.
create or replace function inbox.park(
    lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    outbox_position bigint, traceparent text, body bytea
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    owned inbox.partition;
    rank bigint := outbox_position;
begin
    if wait then
        if inbox.claim(consumer_id, 'processed', 0, message_id, null, null, null, null, enqueued_at, delivered_at,
            stream_sequence, null) = 'duplicate'
        then
            return false;
        end if;
        delete from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id;
    elsif exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id) then
        return false;
    end if;

    owned := inbox.fence(lease);
    if rank is null then
        select coalesce(max(p.rank), 0) into rank from inbox.parked p
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = (aggregate_id, aggregate_type, consumer_id);
    end if;
    insert into inbox.parked (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id,
        correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, holds, due_at)
    values (consumer_id, message_id, owned.partition, event_type, aggregate_type, aggregate_id,
        correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, holds,
        case when not holds then clock_timestamp()
             when (inbox.first_holder(consumer_id, aggregate_type, aggregate_id)).rank <= rank then null
             else clock_timestamp() end)
    on conflict do nothing;
    return true;
end
$$;

-- Records why a parked message did not succeed. A null `ran_for` means that no attempt was made.
create or replace function inbox.fail(
    lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean,
    dead boolean, holds boolean, retry_in interval
) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    owned inbox.partition := inbox.fence(lease);
    failed record;
    held_others boolean := (
        select p.holds from inbox.parked p where p.message_id = message_id and p.consumer_id = owned.consumer_id
        for no key update);
begin
    -- It was discarded while it ran. As a dead letter, it would hold its aggregate for ever.
    if exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = owned.consumer_id) then
        perform inbox.unpark(lease, message_id, null, null);
        return;
    end if;
    update inbox.parked p
    set attempts = p.attempts + (ran_for is not null)::integer, strikes = p.strikes + strike::integer,
        crashes = p.crashes + crash::integer, dead = dead, holds = holds, last_error = error,
        due_at = case when not dead then coalesce(clock_timestamp() + retry_in, 'infinity') end,
        -- An instance with no handler must not wipe the trace of another's unfinished attempt.
        running_in = case when ran_for is null then p.running_in end, updated_at = clock_timestamp()
    where p.message_id = message_id and p.consumer_id = owned.consumer_id
    returning p.aggregate_type, p.aggregate_id, p.attempts into failed;
    if found and ran_for is not null then
        insert into inbox.attempt (consumer_id, message_id, number, started_at, instance, error)
        values (owned.consumer_id, message_id, failed.attempts, clock_timestamp() - ran_for, instance, error)
        on conflict do nothing;
    end if;
    if held_others and not holds then
        perform inbox.wake(owned.consumer_id, failed.aggregate_type, failed.aggregate_id);
    end if;
end
$$;

-- Gives a parked message up for good, and makes due what it held. False if it is not parked.
create or replace function inbox.discard(consumer text, queue text, message_id text, actor text, reason text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    gone inbox.parked;
begin
    select * into gone from inbox.parked p where p.message_id = message_id and p.consumer_id = known.id;
    -- The claim comes before the partition's lock, as it does for a handler. It waits for one that is running.
    if not found or inbox.claim(known.id, 'discarded', gone.attempts, message_id, gone.event_type, gone.aggregate_type,
        gone.aggregate_id, gone.correlation_id, gone.enqueued_at, gone.delivered_at, gone.stream_sequence, null)
        <> 'claimed'
    then
        return false;
    end if;
    if current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
        -- This snapshot may lack a message that has just been parked behind it, which nothing would ever make due.
        -- So the row is left for the consumer, which removes any due row that has an outcome.
        update inbox.parked p set dead = false, last_error = null, due_at = clock_timestamp()
        where p.message_id = message_id and p.consumer_id = known.id;
    else
        perform from inbox.partition t
        where t.consumer_id = known.id and t.partition = gone.partition for no key update;
        delete from inbox.parked p where p.message_id = message_id and p.consumer_id = known.id;
        perform inbox.wake(known.id, gone.aggregate_type, gone.aggregate_id);
    end if;
    insert into inbox.action (consumer_id, message_id, action, actor, reason)
    values (known.id, message_id, 'discard', actor, reason);
    return true;
end
$$;

-- Gives an existing role what one job needs and no more. Run it as the schema's owner.
create or replace function inbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'consumer' then array[
            'insert, update on inbox.consumer, inbox.partition',
            'insert, update, delete on inbox.instance, inbox.parked, inbox.trouble',
            'insert, delete on inbox.outcome, inbox.attempt',
            'execute on function inbox.fence, inbox.first_holder, inbox.wake, inbox.claim, inbox.claim_all, '
                'inbox.park, inbox.unpark, inbox.take, inbox.begin_attempt, inbox.fail, inbox.known, inbox.prune, '
                'inbox.due, inbox.claim_parked, inbox.unpark_all']
        when 'reader' then array[]::text[]
        when 'operator' then array[
            'update (retired) on inbox.consumer', 'execute on function inbox.retry, inbox.discard, inbox.rewind']
    end;
begin
    if privileges is null then
        raise invalid_parameter_value using
            message = format('job must be consumer, reader or operator, but is %s', to_json(job));
    end if;
    foreach privilege in array array['usage on schema inbox', 'select on all tables in schema inbox'] || privileges loop
        execute format('grant %s to %I', privilege, role);
    end loop;
end
$$;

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

revoke execute on function inbox.due, inbox.claim_parked, inbox.unpark_all, inbox.finalize, inbox.require_version,
    inbox.admit_program from public;

-- The schema keeps one owner, whoever applies this.
do $$
declare
    object text;
begin
    foreach object in array array[
        'table inbox.trouble', 'function inbox.due', 'function inbox.claim_parked', 'function inbox.unpark_all',
        'function inbox.finalize', 'function inbox.require_version', 'function inbox.admit_program']
    loop
        execute format('alter %s owner to %s', object,
            (select relowner::regrole from pg_class where oid = 'inbox.schema_version'::regclass));
    end loop;
end
$$;

-- Whoever may claim gets what a consumer now needs, and whoever may see the instances may see their trouble.
do $$
declare
    statement text;
begin
    for statement in
        select format('grant %s to %s', privilege, case grantee when 0 then 'public' else grantee::regrole::text end)
        from (
            select a.grantee, unnest(array['insert, update, delete on inbox.trouble',
                'execute on function inbox.due, inbox.claim_parked, inbox.unpark_all']) as privilege
            from pg_proc p, aclexplode(p.proacl) a where p.oid = 'inbox.claim'::regproc and a.grantee <> p.proowner
            union all
            select a.grantee, 'select on inbox.trouble' from pg_class c, aclexplode(c.relacl) a
            where c.oid = 'inbox.instance'::regclass and a.privilege_type = 'SELECT' and a.grantee <> c.relowner
        ) grants
    loop
        execute statement;
    end loop;
end
$$;

-- Without this, a publication for all tables would refuse the update below.
alter table inbox.schema_version replica identity full;
alter table inbox.schema_version add column oldest_program bigint not null default 1;
update inbox.schema_version
set version = 2, oldest_program = case when exists (select from inbox.consumer) then 1 else 2 end;
