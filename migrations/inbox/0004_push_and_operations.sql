-- Messages can be pushed, corrected and erased. A consumer can be paused, reset, deleted, given ids, and split.
-- Messages can commit in groups.
--
-- jetbox-push commits a token before each request, and the claim deletes it. The sidecar deletes it too before it does
-- anything else with the message. So a request that comes late either finds no token, or is seen to be still open.

-- Unlogged: a crash or a failover revokes every token, which is always safe.
create unlogged table inbox.delivery (
    enqueued_at timestamptz not null,
    delivered_at timestamptz not null,
    stream_sequence bigint not null,
    fingerprint bigint,
    -- A hash of the token, so that whoever may read this table cannot use it.
    key uuid not null unique,
    lease uuid not null,
    consumer_id integer not null,
    partition integer not null,
    attempts integer not null,
    -- How long the request may take, in milliseconds.
    timeout integer not null,
    message_id text collate "C" not null,
    event_type text collate "C",
    aggregate_type text collate "C",
    aggregate_id text collate "C",
    correlation_id text collate "C",
    primary key (consumer_id, partition, message_id)
);

-- Signs tokens, to tell a revoked one from one that this database never made. Nothing can be claimed with it.
create table inbox.delivery_seal (
    is_only_row boolean primary key default true check (is_only_row),
    seal text not null default gen_random_uuid()
);

-- The application's. True: do the work in this transaction. False: do nothing, and answer 2xx.
create function inbox.claim_delivery(token text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    wanted uuid := left(encode(sha256(textsend(token)), 'hex'), 32);
    offered inbox.delivery;
    own_timeout interval := current_setting('idle_in_transaction_session_timeout');
    ignored text;
begin
    delete from inbox.delivery d where d.key = wanted returning d.* into offered;
    if not found then
        if exists (select from inbox.delivery_seal s where s.is_only_row and token collate "C"
            = left(token, 33) || left(encode(sha256(textsend(s.seal || left(token, 33))), 'hex'), 16))
        then
            return false;
        end if;
        raise invalid_parameter_value using message = format(
            'this is no delivery token of database %s; pass the header Jetbox-Delivery as it came, and give '
            'jetbox-push the same database', current_database());
    end if;
    -- By this lock the sidecar finds the session, if the claim hangs.
    ignored := pg_advisory_xact_lock_shared(uuid_hash_extended(wanted, 0));
    -- And this ends a silent one, even if no sidecar runs.
    if own_timeout = '0' or own_timeout > offered.timeout * interval '1ms' then
        ignored := set_config('idle_in_transaction_session_timeout', offered.timeout::text, true);
    end if;
    -- An acknowledgement follows this transaction, so a crash must not undo it.
    if current_setting('synchronous_commit') = 'off' then
        ignored := set_config('synchronous_commit', 'on', true);
    end if;
    insert into inbox.outcome (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id, status,
        event_type, aggregate_type, aggregate_id, correlation_id, fingerprint)
    values (offered.enqueued_at, offered.delivered_at, offered.stream_sequence, offered.consumer_id, offered.attempts,
        offered.message_id, 'processed', offered.event_type, offered.aggregate_type, offered.aggregate_id,
        offered.correlation_id, offered.fingerprint)
    on conflict do nothing;
    return found;
end
$$;

-- The sidecar's. Takes one step for each message, waits for no lock, and returns an answer for each:
--
--   offer     a token, or null if the message has a token, an outcome or a parked row, or may be held
--   reoffer   for one whose turn has been checked: a token, or null if it has one
--   revoke    deletes its token, and says that it is resolved, unclaimed, or open: claimed, and not yet committed
--
-- The answer is "fenced" if the lease is not current.
create function inbox.exchange_tokens(
    consumer_id integer, steps text[], leases uuid[], partitions integer[], attempts integer[], timeout integer,
    message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[],
    enqueued_at timestamptz[], delivered_at timestamptz[], stream_sequences bigint[], fingerprints bigint[]
) returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off
    set plan_cache_mode = force_generic_plan as $$
declare
    -- The lock keeps a successor out until the commit, so that it sees these tokens.
    owned uuid[] := array(
        select p.lease from inbox.partition p where p.lease = any(leases) and p.consumer_id + 0 = $1
        for key share skip locked);
    secret text := (select s.seal from inbox.delivery_seal s where s.is_only_row);
    answers text[];
begin
    if secret is null then
        insert into inbox.delivery_seal default values on conflict do nothing;
        secret := (select s.seal from inbox.delivery_seal s where s.is_only_row);
    else
        -- Nothing here need outlast a crash.
        perform set_config('synchronous_commit', 'off', true);
    end if;

    delete from inbox.delivery d where d.ctid = any(array(
        select unlocked.ctid from unnest(steps, leases, partitions, message_ids) m (step, lease, partition, id)
        cross join lateral (
            select t.ctid from inbox.delivery t where (t.consumer_id, t.partition, t.message_id) = ($1, m.partition, m.id)
            for update skip locked) unlocked
        where m.step = 'revoke' and m.lease = any(owned)));

    -- One statement, so that a claim which commits meanwhile shows either as its token or as its outcome.
    with asked as materialized (
        select m.*, case
            when m.lease <> all(owned) then 'fenced'
            when m.step = 'revoke' and (select (o.fingerprint <> m.fingerprint) is not true from inbox.outcome o
                                        where o.message_id = m.id and o.consumer_id = $1) then 'resolved'
            when (select true from inbox.delivery t
                  where (t.consumer_id, t.partition, t.message_id) = ($1, m.partition, m.id)) then 'open'
            when m.step = 'revoke' then 'unclaimed'
            when m.step = 'offer' and coalesce(
                (select true from inbox.outcome o where o.message_id = m.id and o.consumer_id = $1),
                (select true from inbox.parked p where p.message_id = m.id and p.consumer_id = $1),
                (select true from inbox.parked p
                 where (p.aggregate_id, p.aggregate_type, p.consumer_id) = (m.aggregate_id, m.aggregate_type, $1)
                     and p.holds limit 1)) then 'known'
        end as standing
        from unnest(steps, leases, partitions, $5, message_ids, event_types, aggregate_types, aggregate_ids,
            correlation_ids, $12, $13, stream_sequences, fingerprints)
            with ordinality m (step, lease, partition, attempts, id, event_type, aggregate_type, aggregate_id,
                correlation_id, enqueued_at, delivered_at, sequence, fingerprint, n)
    ), tokens as materialized (
        select a.*, a.nonce || left(encode(sha256(textsend(secret || a.nonce)), 'hex'), 16) as token
        from (select distinct on (s.partition, s.id) s.*, replace(gen_random_uuid()::text, '-', '') || '.' as nonce
              from asked s where s.standing is null) a
    ), added as (
        insert into inbox.delivery
        select t.enqueued_at, t.delivered_at, t.sequence, t.fingerprint,
            left(encode(sha256(textsend(t.token)), 'hex'), 32)::uuid, t.lease, $1, t.partition, t.attempts, $6, t.id,
            t.event_type, t.aggregate_type, t.aggregate_id, t.correlation_id
        from tokens t
    )
    select array_agg(case when a.step = 'revoke' or a.standing = 'fenced' then a.standing else t.token end order by a.n)
    into answers from asked a left join tokens t on t.n = a.n;
    return answers;
end
$$;

-- A partition's new owner revokes the tokens of its earlier ones. One that is being claimed is left to its message's
-- next turn, so that only that aggregate waits.
create function inbox.revoke_tokens(lease uuid) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    delete from inbox.delivery d where d.ctid = any(array(
        select t.ctid from inbox.partition p join inbox.delivery t using (consumer_id, partition)
        where p.lease = $1 and t.lease <> $1 for update of t skip locked));
end
$$;

-- Whether a live instance owns one of its partitions, and so may be running a message.
create function inbox.is_working(consumer_id integer) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return exists (select from inbox.partition p join inbox.instance i on i.id = p.owner
                   where p.consumer_id = $1 and i.expires_at > now());
end
$$;

-- How many of its messages have each status. Those that are retrying or held count as waiting.
create function inbox.tally(consumer_id integer) returns json
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return (select coalesce(json_object_agg(t.status, t.count), '{}') from (
        select o.status, count(*) from inbox.outcome o where o.consumer_id = $1 group by 1
        union all
        select case when p.dead then 'dead' else 'waiting' end, count(*) from inbox.parked p
        where p.consumer_id = $1 group by 1) t);
end
$$;

-- Deletes some of its parked messages and outcomes, apart from those with a `kept` status, and returns how many.
create function inbox.forget_some(consumer_id integer, kept text[]) returns integer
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
            select p.ctid from inbox.parked p where p.consumer_id = $1 limit 2000))
        returning message_id
    )
    select array(table outcomes union all table parked) into ids;
    delete from inbox.attempt a using unnest(ids) id where a.message_id = id and a.consumer_id = $1;
    return cardinality(ids);
end
$$;

-- The SDK's. Splits each partition, and returns how many there were. The caller then moves the parked messages, in the
-- same transaction. Null if there is nothing to do, or not yet.
--
-- A child starts from its parent's checkpoint. The switch began a new generation, so one that is past it goes back.
create function inbox.split_partitions(consumer_id integer, partitions integer) returns integer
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
    perform inbox.require_version(4, 'more partitions');
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    update inbox.partition p set lease = null where p.consumer_id = $1;
    insert into inbox.partition (consumer_id, partition, owner, generation, sequence, stored_at_nanos, rewound_to)
    select $1, child, p.owner, p.generation, p.sequence, p.stored_at_nanos, p.rewound_to
    from generate_series(former, $2 - 1) child join inbox.partition p on p.partition = child % former
    where p.consumer_id = $1;
    update inbox.consumer c set has_grown = true where c.id = $1;
    return former;
end
$$;

-- Like inbox.retry, with another body in place of the one that was read. False if it is not parked with that one.
create function inbox.correct(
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
    perform inbox.require_version(4, 'a corrected payload');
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

-- Its instances hand their partitions over once their running handlers end. False if it was so already.
create function inbox.set_paused(consumer text, queue text, paused boolean, actor text, reason text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
begin
    if paused then
        perform inbox.require_version(4, 'pausing a consumer');
    end if;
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

-- inbox.continue_reset comes next.
create function inbox.begin_reset(consumer text, queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    before json := inbox.tally(known.id);
begin
    perform inbox.require_version(4, 'resetting a consumer');
    update inbox.consumer c set unfinished = 'reset' where c.id = known.id and c.unfinished is distinct from 'reset';
    if found then
        insert into inbox.action (consumer_id, action, actor, reason, old_value)
        values (known.id, 'reset', actor, reason, before);
    end if;
end
$$;

-- Returns how many messages it has forgotten: 0 once the reset is finished, and null while the consumer still works.
create function inbox.continue_reset(consumer_id integer) returns integer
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
    forgotten := inbox.forget_some($1, '{discarded, erased}');
    if forgotten = 0 then
        update inbox.partition p
        set (lease, generation, sequence, stored_at_nanos, rewound_to, expired_from, expired_through, expired_at)
            = (null, null, null, null, null, null, null, null)
        where p.consumer_id = $1;
        update inbox.consumer c set unfinished = null, pruned_before = null where c.id = $1;
    end if;
    return forgotten;
end
$$;

-- Frees the name in one step. Its messages are left for inbox.sweep_consumers.
create function inbox.delete_consumer(consumer text, queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    before json := inbox.tally(known.id);
begin
    update inbox.consumer c set name = format('%s (deleted %s)', c.name, c.id), retired = true, unfinished = 'delete'
    where c.id = known.id;
    if exists (select from inbox.instance i where i.consumer_id = known.id and i.expires_at > now()) then
        raise object_in_use using message = format('consumer %s is still running; stop it first', known.name);
    end if;
    delete from inbox.partition p where p.consumer_id = known.id;
    update inbox.action a set consumer_id = null, consumer = known.name, queue = known.queue where a.consumer_id = known.id;
    -- No erasure would find a corrected payload any more.
    update inbox.action a set old_value = null, new_value = null, aggregate_type = null, aggregate_id = null
    where a.consumer_id is null and a.aggregate_id is not null;
    insert into inbox.action (consumer, queue, action, actor, reason, old_value)
    values (known.name, known.queue, 'delete', actor, reason, before);
end
$$;

-- Deletes some of what deleted consumers have left, and returns how many messages: 0 once nothing is left.
create function inbox.sweep_consumers() returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    gone integer;
    forgotten integer;
begin
    for gone in select c.id from inbox.consumer c where c.unfinished = 'delete' loop
        forgotten := inbox.forget_some(gone, '{}');
        if forgotten > 0 then
            return forgotten;
        end if;
        delete from inbox.consumer c where c.id = gone;
    end loop;
    return 0;
end
$$;

-- inbox.continue_import comes next. Returns the consumer's id.
create function inbox.begin_import(consumer text, queue text, ids bigint, actor text, reason text) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known integer;
begin
    perform inbox.require_version(4, 'importing ids');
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

-- Marks the ids as processed, and returns how many were new. No ids at all finish the import.
create function inbox.continue_import(consumer_id integer, message_ids text[]) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    added integer;
begin
    update inbox.consumer c set unfinished = case when message_ids <> '{}' then 'import' end
    where c.id = $1 and c.unfinished = 'import';
    if not found then
        raise object_not_in_prerequisite_state using message = 'another command has ended this import';
    end if;
    insert into inbox.outcome (consumer_id, message_id, status, attempts, stream_sequence, enqueued_at, delivered_at)
    select $1, unnest(message_ids), 'processed', 0, 0, now(), now() on conflict do nothing;
    get diagnostics added = row_count;
    return added;
end
$$;

-- Fails while consumers of an older release, which cannot follow a queue that grows, could run.
create function inbox.allow_growth() returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select inbox.require_version(4, 'more partitions')
$$;

-- Gives each message that has no outcome the outcome "erased", so that a copy which an instance has fetched can neither
-- run nor be parked. Deletes the parked ones. Returns how many were unprocessed.
--
-- Until a call brings a message's fingerprint, which only a copy can give, its outcome absorbs any event with that id.
--
-- It gives way to a handler before the server would look for a deadlock, so the caller tries again after a timeout.
create function inbox.erase_messages(
    consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[],
    enqueued_at timestamptz[], fingerprints bigint[], actor text, reason text
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set lock_timeout = '500ms' as $$
declare
    unprocessed integer;
    gone record;
begin
    -- The claims come before the partitions' locks, as they do for a handler. They wait for one that is running.
    with added as (
        insert into inbox.outcome as o (consumer_id, status, message_id, event_type, aggregate_type, aggregate_id,
            correlation_id, enqueued_at, delivered_at, stream_sequence, attempts, fingerprint)
        select $1, 'erased', m.id, m.event_type, m.aggregate_type, m.aggregate_id, p.correlation_id, m.enqueued_at,
            coalesce(p.delivered_at, now()), coalesce(p.stream_sequence, 0), coalesce(p.attempts, 0),
            coalesce(p.fingerprint, m.fingerprint)
        from unnest($2, $3, $4, $5, $6, $7) m (id, event_type, aggregate_type, aggregate_id, enqueued_at, fingerprint)
        left join lateral (
            select * from inbox.parked p where p.message_id = m.id collate "C" and p.consumer_id = $1 offset 0) p on true
        join inbox.consumer c on c.id = $1
        where case
            -- Another aggregate may have used the id since.
            when p.message_id is not null then (p.aggregate_type, p.aggregate_id) = (m.aggregate_type, m.aggregate_id)
            else m.enqueued_at >= greatest(c.start_at, c.pruned_before, '-infinity')
        end
        on conflict do nothing returning o.aggregate_type, o.aggregate_id
    ), recorded as (
        insert into inbox.action (consumer_id, action, actor, reason, acted_at, old_value)
        select $1, 'erase', $8, $9, clock_timestamp(),
            json_build_object('aggregate', a.aggregate_type || ':' || a.aggregate_id, 'unprocessed', count(*))
        from added a group by a.aggregate_type, a.aggregate_id
    )
    select count(*) into unprocessed from added;
    update inbox.outcome o set fingerprint = m.fingerprint from unnest($2, $7) m (id, fingerprint)
    where o.message_id = m.id collate "C" and o.consumer_id + 0 = $1 and o.status = 'erased'
        and o.fingerprint is null and m.fingerprint is not null;

    perform from inbox.partition t where t.consumer_id = $1 order by t.lease for no key update;
    for gone in
        with deleted as (
            delete from inbox.parked p using unnest($2, $4, $5) m (id, aggregate_type, aggregate_id)
            where p.message_id = m.id collate "C" and p.consumer_id + 0 = $1
                and (p.aggregate_type, p.aggregate_id) is not distinct from (m.aggregate_type, m.aggregate_id)
            returning p.aggregate_type, p.aggregate_id
        )
        select distinct * from deleted
    loop
        perform inbox.wake($1, gone.aggregate_type, gone.aggregate_id);
    end loop;
    return unprocessed;
end
$$;

-- Empties what may quote the aggregates' payloads: errors, and both versions of a corrected payload. Returns how many.
create function inbox.erase_texts(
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
    -- These have no copy, so whatever comes with one of their ids is another event.
    update inbox.outcome o set fingerprint = 0 from unnest($2, $3) g (type, id)
    where is_stream_searched and (o.aggregate_id, o.aggregate_type) = (g.id collate "C", g.type collate "C")
        and o.consumer_id + 0 = $1 and o.status = 'erased' and o.fingerprint is null;
    -- These have a failing handler's latest error, whichever message that was about.
    delete from inbox.trouble t where emptied > 0 and strpos(t.report::text, '"handler-failing"') > 0;
    return emptied;
end
$$;

-- If another event's outcome has the id, moves it to its alias and returns true.
create or replace function inbox.make_way(consumer_id integer, message_id text, fingerprint bigint) returns boolean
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
    insert into inbox.attempt
    select $1, other.message_id, m.number, m.started_at, m.finished_at, m.instance, m.error, m.answer
    from moved m on conflict do nothing;
    return true;
end
$$;

alter function inbox.is_shared set plan_cache_mode = force_generic_plan;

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
              -- As inbox.is_shared, whose call for each row would take most of the time. `offset` rules out a join.
              and not exists (select from inbox.outcome a
                              where a.message_id > o.message_id || ' #' and a.message_id < o.message_id || ' $'
                                  and a.consumer_id + 0 = $1 offset 0)
              and not exists (select from inbox.parked a
                              where a.message_id > o.message_id || ' #' and a.message_id < o.message_id || ' $'
                                  and a.consumer_id + 0 = $1 offset 0)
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

-- Has a consumer read the stream again from a time, or with null from its start. Only what has no outcome runs.
-- Returns how many ignored messages were forgotten, so that they can run.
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
    insert into inbox.action (consumer_id, action, actor, reason, new_value)
    values (known.id, 'rewind', actor, reason, json_build_object('since', since, 'ignoredToRerun', forgotten));
    return forgotten;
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
            'update (answer) on inbox.attempt',
            'execute on function ' || (
                select string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
                where p.pronamespace = 'inbox'::regnamespace and p.proname in (
                    'fence', 'first_holder', 'wake', 'claim', 'claim_all', 'claim_parked', 'park', 'unpark', 'unpark_all',
                    'take', 'due', 'begin_attempt', 'fail', 'known', 'prune', 'alias', 'has_alias', 'is_shared',
                    'make_way', 'parked_alias', 'exchange_tokens', 'revoke_tokens', 'split_partitions', 'claim_next'))]
        when 'application' then array['execute on function inbox.claim_delivery']
        when 'reader' then array[]::text[]
        when 'operator' then array[
            'update (retired) on inbox.consumer',
            'execute on function inbox.retry, inbox.discard, inbox.rewind, inbox.correct, inbox.set_paused, '
                'inbox.begin_reset, inbox.continue_reset, inbox.delete_consumer, inbox.sweep_consumers, '
                'inbox.begin_import, inbox.continue_import, inbox.allow_growth, inbox.erase_messages, inbox.erase_texts']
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

-- Claims a fresh message, if it is no duplicate and nothing parked concerns it. After false, roll back.
--
-- It follows a commit in the same text, whose answer it holds up, so it does not wait long for a lock. That text cannot
-- be prepared, so all else is done in here: the new transaction's settings, and the check that the database has not gone
-- back in time. As a procedure it would need no plan, but each call would get an entry of its own in pg_stat_statements.
create function inbox.claim_next(
    consumer_id integer, message_id text, event_type text, aggregate_type text, aggregate_id text,
    correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint, rank bigint,
    fingerprint bigint, instance uuid, beat bigint, name text, statement_limit text, idle_limit text
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set lock_timeout = '50ms' as $$
#variable_conflict use_variable
declare
    ignored text;
begin
    ignored := set_config('application_name', name, true) || set_config('statement_timeout', statement_limit, true)
        || set_config('idle_in_transaction_session_timeout', idle_limit, true);
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    insert into inbox.outcome (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id,
        status, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint)
    values (enqueued_at, delivered_at, stream_sequence, consumer_id, 1, message_id,
        'processed', event_type, aggregate_type, aggregate_id, correlation_id, fingerprint)
    on conflict do nothing;
    if found then
        -- A statement of its own, as in inbox.claim.
        perform from inbox.instance i where i.id = instance and i.beat >= beat
            and not exists (select from inbox.parked p where p.message_id = message_id and p.consumer_id = consumer_id)
            and not exists (
                select from inbox.parked p
                where (p.aggregate_id, p.aggregate_type) = (aggregate_id, aggregate_type)
                    and p.consumer_id = consumer_id and p.holds and p.rank <= rank);
    end if;
    return found;
end
$$;

-- A group of messages keeps a cursor on this open, `with hold`. A commit runs such a cursor to its end, and so fails.
create function inbox.refuse_commit() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    raise invalid_transaction_termination using message = 'a handler cannot commit, for its transaction has other messages';
end
$$;

-- The schema keeps one owner, whoever applies this. Roles keep their jobs, and nobody else gets a right.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = 'inbox.schema_version'::regclass);
    consumers text := (
        select string_agg(distinct case a.grantee when 0 then 'public' else a.grantee::regrole::text end, ', ')
        from pg_class c, aclexplode(c.relacl) a
        where c.oid = 'inbox.outcome'::regclass and a.privilege_type = 'INSERT' and a.grantee <> c.relowner);
    readers text := (
        select string_agg(distinct case a.grantee when 0 then 'public' else a.grantee::regrole::text end, ', ')
        from pg_class c, aclexplode(c.relacl) a
        where c.oid = 'inbox.outcome'::regclass and a.privilege_type = 'SELECT' and a.grantee <> c.relowner);
    operators text := (
        select string_agg(distinct case a.grantee when 0 then 'public' else a.grantee::regrole::text end, ', ')
        from pg_proc p, aclexplode(p.proacl) a
        where p.oid = 'inbox.discard'::regproc and a.grantee <> p.proowner);
    operations text[] := '{correct, set_paused, begin_reset, continue_reset, delete_consumer, sweep_consumers,
        begin_import, continue_import, allow_growth, erase_messages, erase_texts}';
    own_timeout text := current_setting('lock_timeout');
    added text;
begin
    foreach added in array operations
        || '{claim_delivery, exchange_tokens, revoke_tokens, is_working, tally, forget_some, split_partitions,
            refuse_commit, claim_next}'::text[]
    loop
        execute format('alter function inbox.%1$s owner to %2$s; revoke execute on function inbox.%1$s from public',
            added, owner);
        if operators is not null and added = any(operations) then
            execute format('grant execute on function inbox.%s to %s', added, operators);
        end if;
    end loop;
    grant execute on function inbox.is_working, inbox.tally, inbox.refuse_commit to public;
    execute format('alter table inbox.delivery owner to %1$s; alter table inbox.delivery_seal owner to %1$s', owner);

    -- This one holds up no consumer, and waits long enough for autovacuum to give way.
    perform set_config('lock_timeout', '30s', true);
    lock inbox.attempt, inbox.action in share update exclusive mode;
    -- Consumers wait behind the next, so it is tried in short turns.
    for attempt in 1..60 loop
        begin
            perform set_config('lock_timeout', '200ms', true);
            lock inbox.schema_version, inbox.consumer, inbox.attempt, inbox.action;
            exit;
        exception when lock_not_available or deadlock_detected then
            if attempt = 60 then
                raise lock_not_available using message =
                    'a long transaction is using inbox.attempt or a table beside it; migrate once it has ended';
            end if;
            perform pg_sleep(0.2);
        end;
    end loop;
    perform set_config('lock_timeout', own_timeout, true);
    alter table inbox.attempt add column answer text;
    alter table inbox.consumer add column paused_at timestamptz, add column unfinished text,
        add column has_grown boolean not null default false;
    alter table inbox.action alter consumer_id drop not null, add column consumer text collate "C",
        add column queue text collate "C", add column old_value json, add column new_value json,
        add column aggregate_type text collate "C", add column aggregate_id text collate "C";
    create index action_aggregate on inbox.action (aggregate_id) where aggregate_id is not null;
    alter table inbox.schema_version alter version set default 4;

    if consumers is not null then
        execute format('grant execute on function inbox.exchange_tokens, inbox.revoke_tokens, inbox.split_partitions, '
            'inbox.claim_next to %1$s; grant update (answer) on inbox.attempt to %1$s', consumers);
    end if;
    if readers is not null then
        execute format('grant select on inbox.delivery, inbox.delivery_seal to %s', readers);
    end if;
end
$$;

update inbox.schema_version
set version = 4, oldest_program = case when exists (select from inbox.consumer) then oldest_program else 4 end;
