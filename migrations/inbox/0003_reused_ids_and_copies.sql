-- An event that reuses an id is told from a copy. No one clock makes outcomes look old, and copies of the schema work.

-- Running handlers must end first, and each turn waits longer for them.
do $$
declare
    own_timeout text := current_setting('lock_timeout');
begin
    for attempt in 1..60 loop
        begin
            perform set_config('lock_timeout', (attempt * 250)::text, true);
            lock inbox.outcome, inbox.parked, inbox.schema_version;
            perform set_config('lock_timeout', own_timeout, true);
            alter table inbox.outcome add column fingerprint bigint;
            alter table inbox.parked add column fingerprint bigint;
            alter table inbox.schema_version alter version set default 3;
            return;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.2);
        end;
    end loop;
    raise lock_not_available using
        message = 'a long transaction is using inbox.outcome, inbox.parked, inbox.schema_version; migrate once it has ended';
end
$$;

create or replace function inbox.find_consumer(consumer text, queue text) returns inbox.consumer
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer;
begin
    select * into known from inbox.consumer c where c.name = $1 collate "C" and c.queue = $2 collate "C";
    if not found then
        raise undefined_object using
            message = format('this database has no consumer %s of queue %s', to_json($1), to_json($2));
    end if;
    return known;
end
$$;

create function inbox.alias(message_id text, fingerprint bigint) returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select $1 || ' #' || to_hex($2)
$$;

create function inbox.parked_alias(message_id text, fingerprint bigint) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform inbox.require_version(2, format('the id %s, which another parked event has,', to_json($1)));
    return inbox.alias($1, $2);
end
$$;

create function inbox.has_alias(consumer_id integer, message_id text, fingerprint bigint) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    other_id text := inbox.alias($2, $3);
begin
    return exists (select from inbox.outcome o where o.message_id = other_id and o.consumer_id = $1)
        or exists (select from inbox.parked p where p.message_id = other_id and p.consumer_id = $1);
end
$$;

create function inbox.is_shared(consumer_id integer, message_id text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    return exists (select from inbox.outcome o
                   where o.message_id > $2 || ' #' and o.message_id < $2 || ' $' and o.consumer_id + 0 = $1)
        or exists (select from inbox.parked p
                   where p.message_id > $2 || ' #' and p.message_id < $2 || ' $' and p.consumer_id + 0 = $1);
end
$$;

create function inbox.make_way(consumer_id integer, message_id text, fingerprint bigint) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    other inbox.outcome;
begin
    delete from inbox.outcome o where o.message_id = $2 and o.consumer_id = $1 and o.fingerprint <> $3
    returning o.* into other;
    if not found then
        return false;
    end if;
    other.message_id := inbox.alias($2, other.fingerprint);
    insert into inbox.outcome values (other.*) on conflict do nothing;
    with moved as (delete from inbox.attempt a where a.message_id = $2 and a.consumer_id = $1 returning a.*)
    insert into inbox.attempt select $1, other.message_id, m.number, m.started_at, m.finished_at, m.instance, m.error
    from moved m on conflict do nothing;
    return true;
end
$$;

create function inbox.claim(
    consumer_id integer, status text, attempts integer, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    rank bigint, fingerprint bigint
) returns text
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    verdict text;
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    loop
        insert into inbox.outcome (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id,
            status, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint)
        values (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id,
            status, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint)
        on conflict do nothing;
        exit when found;
        perform from inbox.outcome o
        where o.message_id = message_id and o.consumer_id = consumer_id and o.fingerprint <> fingerprint;
        if not found or status = 'ignored' or inbox.has_alias(consumer_id, message_id, fingerprint) then
            return 'duplicate';
        elsif rank is not null then
            return 'held';
        end if;
        perform inbox.make_way(consumer_id, message_id, fingerprint);
    end loop;
    if rank is null then
        return 'claimed';
    end if;

    -- A statement of its own, to see what the transaction that the insert may have waited for has parked.
    verdict := coalesce(
        (select case when p.fingerprint <> fingerprint and status <> 'ignored' then 'held' else 'duplicate' end
         from inbox.parked p where p.message_id = message_id and p.consumer_id = consumer_id),
        (select 'held' where exists (
             select from inbox.parked p
             where (p.aggregate_id, p.aggregate_type) = (aggregate_id, aggregate_type)
                 and p.consumer_id = consumer_id and p.holds and p.rank <= rank)));
    if verdict is null then
        return 'claimed';
    end if;
    delete from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id;
    return verdict;
end
$$;

create function inbox.claim_all(
    consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[],
    correlation_ids text[], enqueued_at timestamptz[], delivered_at timestamptz[], stream_sequences bigint[],
    fingerprints bigint[]
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set plan_cache_mode = force_generic_plan as $$
declare
    claimed integer;
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    insert into inbox.outcome (consumer_id, attempts, status, message_id, event_type, aggregate_type, aggregate_id,
        correlation_id, enqueued_at, delivered_at, stream_sequence, fingerprint)
    select $1, 1, 'processed', unnest($2), unnest($3), unnest($4), unnest($5),
        unnest($6), unnest($7), unnest($8), unnest($9), unnest($10)
    on conflict do nothing;
    get diagnostics claimed = row_count;
    return claimed = cardinality($2)
        and not exists (select from inbox.parked p where p.message_id = any($2) and p.consumer_id = $1)
        and not exists (select from inbox.parked p where p.aggregate_id = any($5) and p.consumer_id = $1 and p.holds);
end
$$;

create or replace function inbox.claim_parked(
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
            status, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint)
        select p.enqueued_at, p.delivered_at, p.stream_sequence, $1, p.attempts + ($2 = 'processed')::integer,
            p.message_id, $2, p.event_type, p.aggregate_type, p.aggregate_id, p.correlation_id, p.fingerprint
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
                when (select o.fingerprint <> p.fingerprint from inbox.outcome o
                      where o.message_id = p.message_id and o.consumer_id = $1) then 'held'
                else 'duplicate'
            end
            from inbox.parked p where p.message_id = m.id and p.consumer_id = $1 and p.updated_at = m.version
        ), 'changed')
        from unnest(message_ids, versions, leads) with ordinality m (id, version, lead, n) order by m.n);
end
$$;

create function inbox.known(consumer_id integer, message_ids text[], fingerprints bigint[]) returns boolean[]
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    return array(
        select coalesce((select (o.fingerprint <> m.fingerprint) is not true from inbox.outcome o
                         where o.message_id = m.id and o.consumer_id = $1), false)
        from unnest($2, $3) with ordinality m (id, fingerprint, n) order by m.n);
end
$$;

create function inbox.park(
    lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    outbox_position bigint, traceparent text, body bytea, fingerprint bigint
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    owned inbox.partition;
    rank bigint := outbox_position;
    id text := message_id;
begin
    if inbox.has_alias(consumer_id, message_id, fingerprint) then
        return false;
    elsif exists (select from inbox.parked p
                  where p.message_id = message_id and p.consumer_id = consumer_id and p.fingerprint <> fingerprint)
    then
        id := inbox.parked_alias(message_id, fingerprint);
    elsif wait then
        if inbox.claim(consumer_id, 'processed', 0, message_id, null, null, null, null, enqueued_at, delivered_at,
            stream_sequence, null, fingerprint) = 'duplicate'
        then
            return false;
        end if;
        delete from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id;
    elsif exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id) then
        if not inbox.make_way(consumer_id, message_id, fingerprint) then
            return false;
        end if;
    end if;

    owned := inbox.fence(lease);
    if rank is null then
        select coalesce(max(p.rank), 0) into rank from inbox.parked p
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = (aggregate_id, aggregate_type, consumer_id);
    end if;
    loop
        insert into inbox.parked (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id,
            correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds,
            due_at)
        values (consumer_id, id, owned.partition, event_type, aggregate_type, aggregate_id,
            correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds,
            case when not holds then clock_timestamp()
                 when (inbox.first_holder(consumer_id, aggregate_type, aggregate_id)).rank <= rank then null
                 else clock_timestamp() end)
        on conflict do nothing;
        exit when found;
        -- Another partition may just have parked another event with this id.
        perform from inbox.parked p
        where p.message_id = id and p.consumer_id = consumer_id and p.fingerprint <> fingerprint;
        exit when not found;
        id := inbox.parked_alias(id, fingerprint);
    end loop;
    return id = message_id;
end
$$;

create or replace function inbox.unpark(lease uuid, message_id text, ran_for interval, instance text) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    owned inbox.partition := inbox.fence(lease);
    gone record;
begin
    -- The outcome may be that of another event, which was running while this one was parked.
    if (select inbox.make_way(p.consumer_id, p.message_id, p.fingerprint) from inbox.parked p
        where p.message_id = message_id and p.consumer_id = owned.consumer_id)
    then
        return '{}';
    end if;
    -- If a handler has rolled back by itself, this runs outside its transaction, and would lose the message.
    perform from inbox.outcome o where o.message_id = message_id and o.consumer_id = owned.consumer_id;
    if not found then
        raise no_active_sql_transaction;
    end if;
    delete from inbox.parked p where p.message_id = message_id and p.consumer_id = owned.consumer_id
    returning p.aggregate_type, p.aggregate_id, p.attempts into gone;
    if ran_for is not null and gone.attempts > 0 then
        insert into inbox.attempt (consumer_id, message_id, number, started_at, instance)
        values (owned.consumer_id, message_id, gone.attempts + 1, clock_timestamp() - ran_for, instance)
        on conflict do nothing;
    end if;
    return inbox.wake(owned.consumer_id, gone.aggregate_type, gone.aggregate_id);
end
$$;

create or replace function inbox.prune(consumer_id integer, retention interval, batch integer) returns integer
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    horizon timestamptz;
    expired text[];
    newest timestamptz;
begin
    select least(now(), to_timestamp(min(t.stored_at_nanos) / 1e9), (
        select o.enqueued_at from inbox.outcome o where o.consumer_id = $1 and o.resolved_at > '-infinity'
        order by o.resolved_at desc limit 1)) - retention into horizon
    from inbox.partition t where t.consumer_id = $1 having count(t.stored_at_nanos) = count(*);
    select array_agg(old.message_id), max(old.resolved_at) into expired, newest
    from (select o.message_id, o.resolved_at from inbox.outcome o
          where o.consumer_id = $1 and o.resolved_at < horizon and o.resolved_at > '-infinity'
              -- This database's clock may have been behind when it wrote that.
              and greatest(o.enqueued_at, o.delivered_at) < horizon
              -- A stale parked row would run again without its outcome.
              and not exists (select from inbox.parked p where p.message_id = o.message_id and p.consumer_id = $1)
              and not inbox.is_shared($1, o.message_id)
          order by o.resolved_at limit batch) old;
    if expired is null then
        return 0;
    end if;
    delete from inbox.outcome o where o.message_id = any(expired) and o.consumer_id = $1;
    delete from inbox.attempt a where a.message_id = any(expired) and a.consumer_id = $1;
    update inbox.consumer c set pruned_before = greatest(c.pruned_before, newest) where c.id = $1;
    return cardinality(expired);
end
$$;

create or replace function inbox.retry(consumer text, queue text, message_id text, actor text, reason text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    message_id text collate "C" := $3;
begin
    perform from inbox.partition t join inbox.parked p using (consumer_id, partition)
    where p.message_id = message_id and p.consumer_id = known.id for no key update of t;
    update inbox.parked p
    set dead = false, holds = known.ordering <> 'none', strikes = 0, crashes = 0, due_at = clock_timestamp(),
        updated_at = clock_timestamp()
    where p.message_id = message_id and p.consumer_id = known.id;
    if found then
        insert into inbox.action (consumer_id, message_id, action, actor, reason)
        values (known.id, message_id, 'retry', actor, reason);
    end if;
    return found;
end
$$;

create or replace function inbox.discard(consumer text, queue text, message_id text, actor text, reason text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    message_id text collate "C" := $3;
    gone inbox.parked;
begin
    select * into gone from inbox.parked p where p.message_id = message_id and p.consumer_id = known.id;
    -- The claim comes before the partition's lock, as it does for a handler. It waits for one that is running.
    if not found or inbox.claim(known.id, 'discarded', gone.attempts, message_id, gone.event_type, gone.aggregate_type,
        gone.aggregate_id, gone.correlation_id, gone.enqueued_at, gone.delivered_at, gone.stream_sequence, null,
        gone.fingerprint) <> 'claimed'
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

create or replace function inbox.rewind(
    consumer text, queue text, since timestamptz, rerun_ignored boolean, actor text, reason text
) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    forgotten bigint;
begin
    if since < known.pruned_before then
        raise invalid_parameter_value using message = format(
            'consumer %s has pruned its outcomes from before %s, so older messages could take effect twice; '
            'rewind to a later time', consumer, known.pruned_before);
    end if;
    delete from inbox.outcome o
    where rerun_ignored and o.consumer_id = known.id and o.status = 'ignored'
        and o.enqueued_at >= coalesce(since, '-infinity') and not inbox.is_shared(known.id, o.message_id);
    get diagnostics forgotten = row_count;
    -- Taking the lease fences the owner, whose next checkpoint would undo this. It hands over once its handlers end.
    -- The sequence stays only to tell what expired before the partition was read.
    update inbox.partition t
    set lease = null, generation = null, stored_at_nanos = null,
        -- A partition that is further behind than `since` must not be moved forward.
        rewound_to = case
            when since is null then null
            when t.stored_at_nanos is not null then least(since, to_timestamp(t.stored_at_nanos / 1e9))
            when t.generation is null and t.rewound_to is not null then least(since, t.rewound_to)
        end
    where t.consumer_id = known.id;
    insert into inbox.action (consumer_id, action, actor, reason) values (known.id, 'rewind', actor, reason);
    return forgotten;
end
$$;

create or replace function inbox.claim(
    consumer_id integer, status text, attempts integer, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    rank bigint
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return inbox.claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, null);
end
$$;

create or replace function inbox.claim_all(
    consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[],
    correlation_ids text[], enqueued_at timestamptz[], delivered_at timestamptz[], stream_sequences bigint[]
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return inbox.claim_all($1, $2, $3, $4, $5, $6, $7, $8, $9, null);
end
$$;

create or replace function inbox.park(
    lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    outbox_position bigint, traceparent text, body bytea
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return inbox.park($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, null);
end
$$;

create function inbox.mend() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    arrivals regclass := pg_get_serial_sequence('inbox.parked', 'arrival');
begin
    if current_setting('transaction_read_only')::boolean then
        return;
    end if;
    if not exists (select from inbox.schema_version) then
        lock inbox.schema_version in share row exclusive mode;
        insert into inbox.schema_version (works_from) select 1 where not exists (select from inbox.schema_version);
        update inbox.schema_version set oldest_program = version where not exists (select from inbox.consumer);
    end if;
    perform setval(ids, highest)
    from (values ('inbox.consumer', (select max(id) from inbox.consumer)),
        ('inbox.action', (select max(id) from inbox.action))) used (name, highest),
        pg_get_serial_sequence(name, 'id') ids
    where highest > coalesce(pg_sequence_last_value(ids), 0);
    -- Only the failed ones are indexed by arrival, so they decide whether all are worth reading.
    if coalesce((select max(p.arrival) from inbox.parked p where p.last_error is not null), 1)
        > coalesce(pg_sequence_last_value(arrivals), 0)
    then
        perform setval(arrivals, max(p.arrival)) from inbox.parked p
        having max(p.arrival) > coalesce(pg_sequence_last_value(arrivals), 0);
    end if;
end
$$;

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

create or replace function inbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'consumer' then array[
            'insert, update on inbox.consumer, inbox.partition',
            'insert, update, delete on inbox.instance, inbox.parked, inbox.trouble',
            'insert, delete on inbox.outcome, inbox.attempt',
            'execute on function ' || (
                select string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
                where p.pronamespace = 'inbox'::regnamespace and p.proname in (
                    'fence', 'first_holder', 'wake', 'claim', 'claim_all', 'claim_parked', 'park', 'unpark', 'unpark_all',
                    'take', 'due', 'begin_attempt', 'fail', 'known', 'prune', 'alias', 'has_alias', 'is_shared',
                    'make_way', 'parked_alias'))]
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

-- The schema keeps one owner, whoever applies this. New functions start with no other rights.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = 'inbox.schema_version'::regclass);
    added record;
begin
    for added in
        select p.oid::regprocedure as name,
            p.proname not in ('claim', 'claim_all', 'park', 'known') or p.proargnames && '{fingerprint, fingerprints}'
                as is_new
        from pg_proc p
        where p.pronamespace = 'inbox'::regnamespace and p.proname in (
            'alias', 'claim', 'claim_all', 'has_alias', 'is_shared', 'known', 'make_way', 'mend',
            'park', 'parked_alias', 'take_publishers_row')
    loop
        execute format('alter function %s owner to %s', added.name, owner);
        if added.is_new then
            execute format('revoke execute on function %s from public', added.name);
        end if;
    end loop;
end
$$;
grant execute on function inbox.mend to public;

-- Whoever may call a function may call its new overloads and helpers.
do $$
declare
    statement text;
begin
    for statement in
        select distinct format('grant execute on function %s to %s', added.oid::regprocedure,
            case a.grantee when 0 then 'public' else a.grantee::regrole::text end)
        from (values ('claim', '{claim, has_alias, alias, is_shared, make_way, parked_alias}'), ('claim_all', '{claim_all}'),
            ('park', '{park}'), ('known', '{known}')) model (has, gets)
        join pg_proc known on known.pronamespace = 'inbox'::regnamespace and known.proname = model.has
        join pg_proc added on added.pronamespace = 'inbox'::regnamespace and added.proname = any(model.gets::name[]),
        aclexplode(known.proacl) a
    loop
        execute statement;
    end loop;
end
$$;

update inbox.schema_version
set version = 3, oldest_program = case when exists (select from inbox.consumer) then oldest_program else 3 end;
