-- Pushing a message to an application, which claims it in a transaction of its own.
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
                    'make_way', 'parked_alias', 'exchange_tokens', 'revoke_tokens'))]
        when 'application' then array['execute on function inbox.claim_delivery']
        when 'reader' then array[]::text[]
        when 'operator' then array[
            'update (retired) on inbox.consumer', 'execute on function inbox.retry, inbox.discard, inbox.rewind']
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
    own_timeout text := current_setting('lock_timeout');
    added text;
begin
    foreach added in array '{claim_delivery, exchange_tokens, revoke_tokens}'::text[] loop
        execute format('alter function inbox.%1$s owner to %2$s; revoke execute on function inbox.%1$s from public',
            added, owner);
    end loop;
    execute format('alter table inbox.delivery owner to %1$s; alter table inbox.delivery_seal owner to %1$s', owner);

    -- This one holds up no consumer, and waits long enough for autovacuum to give way.
    perform set_config('lock_timeout', '30s', true);
    lock inbox.attempt in share update exclusive mode;
    -- Consumers wait behind the next, so it is tried in short turns.
    for attempt in 1..60 loop
        begin
            perform set_config('lock_timeout', '200ms', true);
            lock inbox.schema_version, inbox.attempt;
            exit;
        exception when lock_not_available or deadlock_detected then
            if attempt = 60 then
                raise lock_not_available using message =
                    'a long transaction is using inbox.attempt or inbox.schema_version; migrate once it has ended';
            end if;
            perform pg_sleep(0.2);
        end;
    end loop;
    perform set_config('lock_timeout', own_timeout, true);
    alter table inbox.attempt add column answer text;
    alter table inbox.schema_version alter version set default 4;

    if consumers is not null then
        execute format('grant execute on function inbox.exchange_tokens, inbox.revoke_tokens to %1$s; '
            'grant update (answer) on inbox.attempt to %1$s', consumers);
    end if;
    if readers is not null then
        execute format('grant select on inbox.delivery, inbox.delivery_seal to %s', readers);
    end if;
end
$$;

update inbox.schema_version
set version = 4, oldest_program = case when exists (select from inbox.consumer) then oldest_program else 4 end;
