-- A partition keeps the number up to which it has settled everything, and stops at a gap. Older consumers are shut out.

do $$
declare
    own_timeout text := current_setting('lock_timeout');
begin
    -- Consumers wait behind this, so it is tried in short turns.
    for attempt in 1..150 loop
        begin
            perform set_config('lock_timeout', '200ms', true);
            lock inbox.schema_version, inbox.consumer, inbox.partition, inbox.instance;
            perform set_config('lock_timeout', own_timeout, true);
            return;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.2);
        end;
    end loop;
    raise lock_not_available using
        message = 'a long transaction is using inbox.instance or a table beside it; stop the consumers, and migrate';
end
$$;

-- Every claim checks its instance's row, so a running consumer stops here. It cannot join again.
delete from inbox.instance;

insert into inbox.action (consumer_id, action, actor, reason, acted_at, old_value)
select consumer_id, 'expired-unread', 'jetbox', 'the stream dropped messages before the consumer had read up to them',
    max(expired_at), json_build_object('firstSequence', min(expired_from), 'lastSequence', max(expired_through))
from inbox.partition where expired_at is not null group by consumer_id;

alter table inbox.schema_version drop column oldest_program, alter version set default 5;
alter table inbox.consumer
    add column identity uuid,
    add column accepted_through bigint not null default 0;
update inbox.consumer set identity = gen_random_uuid();
alter table inbox.consumer alter identity set not null, alter identity set default gen_random_uuid();
alter table inbox.partition
    drop column expired_from,
    drop column expired_through,
    drop column expired_at,
    add column number bigint default 0,
    add column reached bigint,
    add column gap_through bigint,
    add column gap_at timestamptz;
update inbox.partition set number = case when generation is null then 0 end, reached = sequence;

drop function inbox.finalize, inbox.require_version, inbox.allow_growth, inbox.parked_alias, inbox.forget_some,
    inbox.continue_reset, inbox.known(integer, text[]),
    inbox.claim(integer, text, integer, text, text, text, text, text, timestamptz, timestamptz, bigint, bigint),
    inbox.claim_all(integer, text[], text[], text[], text[], text[], timestamptz[], timestamptz[], bigint[]),
    inbox.park(uuid, integer, boolean, boolean, text, text, text, text, text, timestamptz, timestamptz, bigint, bigint,
        text, bytea);

-- BEGIN functions, generated from schema/ by migrations/copy_functions.py

create or replace function inbox.home() returns integer
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select hashtext(system_identifier || '/' || current_database()) from pg_control_system()
$$;

create or replace function inbox.split_partitions(consumer_id integer, partitions integer) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    former integer;
begin
    -- An instance takes partitions under a share lock on this row.
    perform from inbox.consumer c where c.id = $1 for no key update;
    select count(*) into former from inbox.partition p where p.consumer_id = $1;
    if former = 0 or former >= $2 or $2 % former <> 0 or inbox.is_working($1) then
        return null;
    end if;
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    update inbox.partition p set lease = null where p.consumer_id = $1;
    insert into inbox.partition
        (consumer_id, partition, owner, generation, sequence, stored_at_nanos, rewound_to, number, reached)
    select $1, child, p.owner, p.generation, p.sequence, p.stored_at_nanos, p.rewound_to, p.number, p.reached
    from generate_series(former, $2 - 1) child join inbox.partition p on p.partition = child % former
    where p.consumer_id = $1;
    update inbox.consumer c set has_grown = true where c.id = $1;
    return former;
end
$$;

create or replace function inbox.is_shared(consumer_id integer, message_id text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set plan_cache_mode = force_generic_plan as $$
begin
    return exists (select from inbox.outcome o
                   where o.message_id > $2 || ' #' and o.message_id < $2 || ' $' and o.consumer_id + 0 = $1)
        or exists (select from inbox.parked p
                   where p.message_id > $2 || ' #' and p.message_id < $2 || ' $' and p.consumer_id + 0 = $1);
end
$$;

create or replace function inbox.park(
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
        id := inbox.alias(message_id, fingerprint);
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
        id := inbox.alias(id, fingerprint);
    end loop;
    return id = message_id;
end
$$;

create or replace function inbox.erase_texts(
    consumer_id integer, aggregate_types text[], aggregate_ids text[], is_stream_searched boolean, actor text, reason text
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    emptied integer;
begin
    with errors as (
        update inbox.attempt a
        set error = case when a.error is not null then '(erased)' end, answer = null
        from unnest($2, $3) g (type, id) cross join lateral (
            select o.message_id from inbox.outcome o
            where (o.aggregate_id, o.aggregate_type) = (g.id collate "C", g.type collate "C") and o.consumer_id + 0 = $1
            offset 0) o
        where a.message_id = o.message_id and a.consumer_id = $1 and coalesce(a.error, a.answer) <> '(erased)'
        returning g.type, g.id
    ), payloads as (
        update inbox.action a set old_value = null, new_value = null, aggregate_type = null, aggregate_id = null
        from unnest($2, $3) g (type, id)
        where (a.aggregate_id, a.aggregate_type) = (g.id collate "C", g.type collate "C") and a.consumer_id = $1
        returning g.type, g.id
    ), texts as (
        table errors union all table payloads
    ), recorded as (
        insert into inbox.action (consumer_id, action, actor, reason, acted_at, old_value)
        select $1, 'erase', $5, $6, clock_timestamp(),
            json_build_object('aggregate', t.type || ':' || t.id, 'texts', count(*))
        from texts t group by t.type, t.id
    )
    select count(*) into emptied from texts;
    -- An older release erased these, and kept no fingerprint. They have no copy, so whatever comes with one of
    -- their ids is another event.
    update inbox.outcome o set fingerprint = 0 from unnest($2, $3) g (type, id)
    where is_stream_searched and (o.aggregate_id, o.aggregate_type) = (g.id collate "C", g.type collate "C")
        and o.consumer_id + 0 = $1 and o.status = 'erased' and o.fingerprint is null;
    -- These have a failing handler's latest error, whichever message that was about.
    delete from inbox.trouble t where emptied > 0 and strpos(t.report::text, '"handler-failing"') > 0;
    return emptied;
end
$$;

create or replace function inbox.correct(
    consumer text, queue text, message_id text, read_body bytea, body bytea, old_payload json, new_payload json,
    actor text, reason text
) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    message_id text collate "C" := $3;
    parked inbox.parked;
begin
    select * into parked from inbox.parked p where p.message_id = message_id and p.consumer_id = known.id;
    -- The claim is taken and given back, to wait for a handler that is running the old body.
    if not found or inbox.claim(known.id, 'processed', 0, message_id, null, null, null, null, parked.enqueued_at,
        parked.delivered_at, parked.stream_sequence, null, parked.fingerprint) <> 'claimed'
    then
        return false;
    end if;
    delete from inbox.outcome o where o.message_id = message_id and o.consumer_id = known.id;
    perform from inbox.partition t where t.consumer_id = known.id and t.partition = parked.partition for no key update;
    -- The fingerprint stays, so a copy of the original is still a duplicate.
    update inbox.parked p set body = body
    where p.message_id = message_id and p.consumer_id = known.id and p.body = read_body;
    if not found then
        return false;
    end if;
    insert into inbox.action
        (consumer_id, message_id, action, actor, reason, old_value, new_value, aggregate_type, aggregate_id)
    values (known.id, message_id, 'correct', actor, reason, old_payload, new_payload, parked.aggregate_type,
        parked.aggregate_id);
    return inbox.retry(consumer, queue, message_id, actor, reason);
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
    update inbox.partition t
    set lease = null, generation = null, sequence = null, stored_at_nanos = null,
        number = 0, reached = greatest(t.reached, nullif(t.number, 0)),
        -- A partition that is further behind than `since` must not be moved forward.
        rewound_to = case
            when since is null then null
            when t.stored_at_nanos is not null then least(since, to_timestamp(t.stored_at_nanos / 1e9))
            when t.generation is null and t.rewound_to is not null then least(since, t.rewound_to)
        end
    where t.consumer_id = known.id;
    insert into inbox.action (consumer_id, action, actor, reason, new_value)
    values (known.id, 'rewind', actor, reason, json_build_object('since', since, 'ignoredToRerun', forgotten));
    return forgotten;
end
$$;

create or replace function inbox.accept_gap(consumer text, queue text, actor text, reason text) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    stopped integer[];
    through bigint;
begin
    perform from inbox.consumer c where c.id = known.id for no key update;
    select array_agg(g.partition order by g.partition), max(g.gap_through) into stopped, through
    from (select * from inbox.partition p where p.consumer_id = known.id and p.gap_through is not null
          order by p.lease for no key update) g;
    if stopped is null then
        return 0;
    end if;
    update inbox.partition p set gap_through = null, gap_at = null
    where p.consumer_id = known.id and p.partition = any(stopped);
    update inbox.consumer c set accepted_through = greatest(c.accepted_through, through) where c.id = known.id;
    insert into inbox.action (consumer_id, action, actor, reason, new_value)
    values (known.id, 'accept', actor, reason, json_build_object('gapInPartitions', stopped));
    return cardinality(stopped);
end
$$;

create or replace function inbox.set_paused(consumer text, queue text, paused boolean, actor text, reason text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
begin
    update inbox.consumer c set paused_at = case when paused then now() end
    where c.id = known.id and (c.paused_at is not null) <> paused;
    if found then
        insert into inbox.action (consumer_id, action, actor, reason, old_value, new_value)
        values (known.id, case when paused then 'pause' else 'resume' end, actor, reason,
            json_build_object('paused', not paused), json_build_object('paused', paused));
    end if;
    return found;
end
$$;

create or replace function inbox.forget_some(consumer_id integer, kept text[], kept_through timestamptz) returns integer
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    ids text[] collate "C";
begin
    -- An instance that was frozen, or a request that comes late, can then claim nothing.
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    delete from inbox.delivery d where d.consumer_id = $1;
    with outcomes as (
        delete from inbox.outcome where ctid = any(array(
            select o.ctid from inbox.outcome o
            where o.consumer_id = $1 and o.resolved_at > '-infinity' and o.status <> all(kept) limit 20000))
        returning message_id
    ), parked as (
        delete from inbox.parked where ctid = any(array(
            select p.ctid from inbox.parked p where p.consumer_id = $1 and (p.enqueued_at <= kept_through) is not true
            limit 2000))
        returning message_id
    )
    select array(table outcomes union all table parked) into ids;
    delete from inbox.attempt a using unnest(ids) id where a.message_id = id and a.consumer_id = $1;
    return cardinality(ids);
end
$$;

create or replace function inbox.begin_reset(consumer text, queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    before json := inbox.tally(known.id);
begin
    -- A running consumer would begin again at once, before anybody could empty its tables.
    if known.paused_at is null and known.unfinished is null
        and exists (select from inbox.instance i where i.consumer_id = known.id and i.expires_at > now())
    then
        raise object_in_use using message = format(
            'consumer %s is running; pause it, empty its tables, and then reset it', known.name);
    end if;
    update inbox.consumer c set unfinished = 'reset' where c.id = known.id and c.unfinished is distinct from 'reset';
    if found then
        insert into inbox.action (consumer_id, action, actor, reason, old_value)
        values (known.id, 'reset', actor, reason, before);
    end if;
end
$$;

create or replace function inbox.continue_reset(consumer_id integer, gone_through timestamptz) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    forgotten integer;
begin
    perform from inbox.consumer c where c.id = $1 and c.unfinished = 'reset' for no key update;
    if not found then
        return 0;
    elsif inbox.is_working($1) then
        return null;
    end if;
    forgotten := inbox.forget_some($1, '{discarded, erased}', gone_through);
    if forgotten = 0 then
        update inbox.partition p
        set (lease, generation, sequence, stored_at_nanos, rewound_to, number, reached, gap_through, gap_at)
            = (null, null, null, null, null, 0, null, null, null)
        where p.consumer_id = $1;
        update inbox.consumer c set unfinished = null, pruned_before = null, history_from = null where c.id = $1;
    end if;
    return forgotten;
end
$$;

create or replace function inbox.sweep_consumers() returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    gone integer;
    forgotten integer;
begin
    for gone in select c.id from inbox.consumer c where c.unfinished = 'delete' loop
        forgotten := inbox.forget_some(gone, '{}', null);
        if forgotten > 0 then
            return forgotten;
        end if;
        delete from inbox.consumer c where c.id = gone;
    end loop;
    return 0;
end
$$;

create or replace function inbox.begin_import(consumer text, queue text, ids bigint, actor text, reason text) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known integer;
begin
    -- Its first start fills in the rest.
    insert into inbox.consumer as c (name, queue, namespace, ordering, retention, contract, retired, unfinished)
    values ($1, $2, '', 'strict', '0', '{}', true, 'import')
    on conflict on constraint consumer_name_queue_key do update set unfinished = 'import' returning c.id into known;
    if exists (select from inbox.partition p where p.consumer_id = known and p.epoch > 0) then
        raise object_in_use using message = format(
            'consumer %s has already read queue %s, and ids can be imported only before that', $1, $2);
    end if;
    insert into inbox.action (consumer_id, action, actor, reason, new_value)
    values (known, 'import', actor, reason, json_build_object('ids', ids));
    return known;
end
$$;

create or replace function inbox.admit_program() returns trigger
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

create or replace function inbox.mend() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    arrivals regclass := pg_get_serial_sequence('inbox.parked', 'arrival');
begin
    if current_setting('transaction_read_only')::boolean then
        return;
    end if;
    if not exists (select from inbox.schema_version) then
        lock inbox.schema_version in share row exclusive mode;
        insert into inbox.schema_version (works_from) select 5 where not exists (select from inbox.schema_version);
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

create or replace function inbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'consumer' then array[
            'insert, update on inbox.consumer, inbox.partition',
            'insert, update, delete on inbox.instance, inbox.parked, inbox.trouble',
            'insert, delete on inbox.outcome, inbox.attempt',
            'update (answer) on inbox.attempt',
            'execute on function ' || (
                select string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
                where p.pronamespace = 'inbox'::regnamespace and p.proname in (
                    'fence', 'first_holder', 'wake', 'claim', 'claim_all', 'claim_parked', 'park', 'unpark', 'unpark_all',
                    'take', 'due', 'begin_attempt', 'fail', 'known', 'prune', 'alias', 'has_alias', 'is_shared',
                    'make_way', 'exchange_tokens', 'revoke_tokens', 'split_partitions', 'claim_next'))]
        when 'application' then array['execute on function inbox.claim_delivery']
        when 'reader' then array[]::text[]
        when 'operator' then array[
            'update (retired) on inbox.consumer',
            'execute on function inbox.retry, inbox.discard, inbox.rewind, inbox.correct, inbox.set_paused, '
                'inbox.begin_reset, inbox.continue_reset, inbox.delete_consumer, inbox.sweep_consumers, '
                'inbox.begin_import, inbox.continue_import, inbox.accept_gap, inbox.erase_messages, inbox.erase_texts']
    end;
begin
    if privileges is null then
        raise invalid_parameter_value using
            message = format('job must be consumer, application, reader or operator, but is %s', to_json(job));
    end if;
    if lower(trim(job)) <> 'application' then
        privileges := privileges || 'select on all tables in schema inbox'::text;
    end if;
    foreach privilege in array 'usage on schema inbox'::text || privileges loop
        execute format('grant %s to %I', privilege, role);
    end loop;
end
$$;

-- END functions

-- What is new belongs to the schema's owner, and is granted to the roles that have the job which needs it.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = 'inbox.schema_version'::regclass);
    added text;
    needed record;
begin
    foreach added in array '{home, accept_gap, forget_some, continue_reset}'::text[] loop
        execute format('alter function inbox.%1$s owner to %2$s; revoke execute on function inbox.%1$s from public',
            added, owner);
    end loop;
    grant execute on function inbox.home to public;
    for needed in
        select n.privilege, case a.grantee when 0 then 'public' else a.grantee::regrole::text end as role
        from (values
            ('inbox.begin_reset', 'EXECUTE', 'execute on function inbox.continue_reset'),
            ('inbox.discard', 'EXECUTE', 'execute on function inbox.accept_gap')
        ) n (object, held, privilege),
        aclexplode(coalesce((select relacl from pg_class where oid = to_regclass(n.object)),
            (select proacl from pg_proc where oid = to_regproc(n.object)))) a
        where a.privilege_type = n.held and a.grantee <> owner
    loop
        execute format('grant %s to %s', needed.privilege, needed.role);
    end loop;
end
$$;

update inbox.schema_version set version = 5, works_from = 5;
