-- Pushing a message to an application, which claims it in a transaction of its own.
--
-- jetbox-push commits a token before it hands a message over, and the claim deletes that token. jetbox-push also deletes
-- it before it does anything else with the message. So a late claim either finds no token, or is seen to be still open.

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

-- The part of a token that ties it to its message. An event whose id was used before is kept under that id and a suffix.
create function inbox.token_mark(message_id text) returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
    select left(encode(sha256(textsend(split_part($1 collate "C", ' #', 1))), 'hex'), 8)
$$;

-- Raises an error unless this database made the token. It need not be valid any more.
create function inbox.check_token(token text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if not exists (select from inbox.delivery_seal s where s.is_only_row and token collate "C"
        = left(token, 41) || left(encode(sha256(textsend(s.seal || left(token, 41))), 'hex'), 16))
    then
        raise invalid_parameter_value using message = format(
            'this is no delivery token of database %s; pass the header Jetbox-Delivery as it came, and give '
            'jetbox-push the same database', current_database());
    end if;
end
$$;

-- An HTTP application calls this. True: do the work in this transaction. False: do nothing, and answer 2xx.
create function inbox.claim_delivery(token text, message_id text default null) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    wanted uuid := left(encode(sha256(textsend(token)), 'hex'), 32);
    offered inbox.delivery;
    own_timeout interval := current_setting('idle_in_transaction_session_timeout');
    callers text;
    ignored text;
begin
    -- A function of the user's is one statement that does all of the work, or decides that there is none.
    get diagnostics callers = pg_context;
    if strpos(callers, E'\n') = 0 then
        set constraints inbox.claim_needs_transaction deferred;
        ignored := set_config('jetbox.claimed_at', extract(epoch from statement_timestamp())::text, true);
    end if;
    delete from inbox.delivery d where d.key = wanted returning d.* into offered;
    if not found then
        perform inbox.check_token(token);
    end if;
    -- This is checked for a used token too, because false would make the application skip the message that it really has.
    if substr(token, 33, 8) collate "C" <> inbox.token_mark($2) then
        raise invalid_parameter_value using message = format(
            'this delivery token is for another message, and not for %s; pass the header Jetbox-Delivery and the '
            'messageId of one and the same request', to_json(left($2, 200)));
    end if;
    if offered.key is null then
        return false;
    end if;
    -- If the claim hangs, jetbox-push finds its session by this lock, even if the claim was made inside a savepoint.
    ignored := pg_advisory_xact_lock_shared(uuid_hash_extended(wanted, 0));
    -- This timeout ends an idle claim even if jetbox-push is not running.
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
        offered.correlation_id, offered.fingerprint);
    return found;
end
$$;

-- Runs at the commit of a claim. If no statement has come since, and nothing else was written, the connection is in
-- autocommit mode: the message would count as processed before its work has begun.
create function inbox.refuse_lone_claim() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if current_setting('jetbox.claimed_at') = extract(epoch from statement_timestamp())::text then
        if not exists (select from pg_locks l join pg_class c on c.oid = l.relation
                       where l.pid = pg_backend_pid() and l.mode = 'RowExclusiveLock'
                           and c.relnamespace <> 'inbox'::regnamespace)
        then
            raise no_active_sql_transaction using
                message = 'inbox.claim_delivery was called outside a transaction; claim and write in one transaction',
                hint = 'In Django, use transaction.atomic(). In Sequelize, pass the transaction to each query. '
                    'With a plain driver, run begin first, on the same connection.';
        end if;
    end if;
    return null;
end
$$;

create constraint trigger claim_needs_transaction after delete on inbox.delivery deferrable initially deferred
for each row when (current_setting('jetbox.claimed_at', true) <> '') execute function inbox.refuse_lone_claim();

-- The Python and TypeScript libraries call this, with all of a turn's tokens. True: do the work in this transaction,
-- and run `close jetbox_claimed` before the commit. False: a token was revoked or a message has an outcome, so roll back.
--
-- That cursor makes a commit fail, so a handler cannot commit its claim before its work is done. Closing it fails in any
-- other transaction, and in an aborted one. Unlike a deferred trigger, it is not set off by `set constraints all
-- immediate`, which ORMs run.
create function inbox.claim_deliveries(tokens text[]) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set plan_cache_mode = force_generic_plan as $$
declare
    keys uuid[];
    token text;
    idle_limit integer;
    offered inbox.delivery;
    is_claimed boolean;
    own_timeout interval := current_setting('idle_in_transaction_session_timeout');
    ignored text;
begin
    if cardinality(tokens) = 1 then
        -- For one message, two plain statements cost much less than the one below.
        delete from inbox.delivery d where d.key = left(encode(sha256(textsend(tokens[1])), 'hex'), 32)::uuid
        returning d.* into offered;
        if found then
            insert into inbox.outcome (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id,
                status, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint)
            values (offered.enqueued_at, offered.delivered_at, offered.stream_sequence, offered.consumer_id,
                offered.attempts, offered.message_id, 'processed', offered.event_type, offered.aggregate_type,
                offered.aggregate_id, offered.correlation_id, offered.fingerprint);
        end if;
        is_claimed := found;
        idle_limit := offered.timeout;
    else
        foreach token in array tokens loop
            keys := keys || left(encode(sha256(textsend(token)), 'hex'), 32)::uuid;
        end loop;
        with deleted as (
            delete from inbox.delivery d where d.key = any(keys) returning d.*
        ), inserted as (
            insert into inbox.outcome (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id,
                status, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint)
            select d.enqueued_at, d.delivered_at, d.stream_sequence, d.consumer_id, d.attempts, d.message_id,
                'processed', d.event_type, d.aggregate_type, d.aggregate_id, d.correlation_id, d.fingerprint
            from deleted d order by d.stream_sequence returning 1
        )
        select count(*) = cardinality(keys), (select d.timeout from deleted d limit 1) into is_claimed, idle_limit
        from inserted;
    end if;
    if is_claimed is not true then
        perform inbox.check_token(tokens[1]);
        -- Some of the messages may be claimed, so this transaction must never commit. Nothing closes this cursor.
        execute 'declare jetbox_unclaimed no scroll cursor with hold for select inbox.refuse_commit()';
        return false;
    end if;
    execute 'declare jetbox_claimed no scroll cursor with hold for select inbox.refuse_commit()';
    -- This timeout ends an idle claim even if jetbox-push is not running.
    if own_timeout = '0' or own_timeout > idle_limit * interval '1ms' then
        ignored := set_config('idle_in_transaction_session_timeout', idle_limit::text, true);
    end if;
    -- An acknowledgement follows this transaction, so a crash must not undo it.
    if current_setting('synchronous_commit') = 'off' then
        ignored := set_config('synchronous_commit', 'on', true);
    end if;
    return true;
end
$$;

-- jetbox-push calls this. It takes one step for each message, waits for no lock, and returns an answer for each:
--
--   offer     a token, or null if the message has a token, an outcome or a parked row, or may be held
--   reoffer   for one whose turn has been checked: a token, or null if it has one
--   revoke    deletes its token, and says that the message is one of these:
--               resolved   it has an outcome
--               open       a transaction has claimed it, and has not ended
--               unused     its token could have been claimed until now
--               unclaimed  its token was gone already, so a claim would have returned false
--
-- The answer is "fenced" if the lease is not current.
create function inbox.exchange_tokens(
    consumer_id integer, steps text[], leases uuid[], partitions integer[], attempts integer[], timeout integer,
    message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[],
    enqueued_at timestamptz[], delivered_at timestamptz[], stream_sequences bigint[], fingerprints bigint[]
) returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    -- The lock keeps a successor out until the commit, so that it sees these tokens.
    owned uuid[] := array(
        select p.lease from inbox.partition p where p.lease = any(leases) and p.consumer_id + 0 = $1
        for key share skip locked);
    secret text := (select s.seal from inbox.delivery_seal s where s.is_only_row);
    answers text[];
    revoked text[];
begin
    if secret is null then
        insert into inbox.delivery_seal default values on conflict do nothing;
        secret := (select s.seal from inbox.delivery_seal s where s.is_only_row);
    else
        -- Nothing here need outlast a crash.
        perform set_config('synchronous_commit', 'off', true);
    end if;

    with deleted as (
        delete from inbox.delivery d where d.ctid = any(array(
            select unlocked.ctid from unnest(steps, leases, partitions, message_ids) m (step, lease, partition, id)
            cross join lateral (
                select t.ctid from inbox.delivery t
                where (t.consumer_id, t.partition, t.message_id) = ($1, m.partition, m.id) for update skip locked) unlocked
            where m.step = 'revoke' and m.lease = any(owned)))
        returning d.message_id
    )
    select array(table deleted) into revoked;

    -- One statement, so that a claim which commits meanwhile shows either as its token or as its outcome.
    with asked as materialized (
        select m.*, case
            when m.lease <> all(owned) then 'fenced'
            when m.step = 'revoke' and (select (o.fingerprint <> m.fingerprint) is not true from inbox.outcome o
                                        where o.message_id = m.id and o.consumer_id = $1) then 'resolved'
            when (select true from inbox.delivery t
                  where (t.consumer_id, t.partition, t.message_id) = ($1, m.partition, m.id)) then 'open'
            when m.step = 'revoke' then case when m.id = any(revoked) then 'unused' else 'unclaimed' end
            when m.step = 'offer' and coalesce(
                (select true from inbox.outcome o where o.message_id = m.id and o.consumer_id = $1),
                (select true from inbox.parked p where p.message_id = m.id and p.consumer_id = $1),
                (select true from inbox.holders($1, m.aggregate_type, m.aggregate_id) limit 1)) then 'known'
        end as standing
        from unnest(steps, leases, partitions, $5, message_ids, event_types, aggregate_types, aggregate_ids,
            correlation_ids, $12, $13, stream_sequences, fingerprints)
            with ordinality m (step, lease, partition, attempts, id, event_type, aggregate_type, aggregate_id,
                correlation_id, enqueued_at, delivered_at, sequence, fingerprint, n)
    ), tokens as materialized (
        select a.*, a.nonce || left(encode(sha256(textsend(secret || a.nonce)), 'hex'), 16) as token
        from (select distinct on (s.partition, s.id) s.*,
                  -- After the random part comes inbox.token_mark, written out because a call costs several times more.
                  replace(gen_random_uuid()::text, '-', '')
                      || left(encode(sha256(textsend(split_part(s.id collate "C", ' #', 1))), 'hex'), 8) || '.' as nonce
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

-- A partition's new owner revokes the tokens of earlier owners. A token that is being claimed is left for its
-- message's next turn, so that only that aggregate waits.
create function inbox.revoke_tokens(lease uuid) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    delete from inbox.delivery d where d.ctid = any(array(
        select t.ctid from inbox.partition p join inbox.delivery t using (consumer_id, partition)
        where p.lease = $1 and t.lease <> $1 for update of t skip locked));
end
$$;

-- Records that a message's claim has committed although the application answered with an error. Returns false if the
-- message had another outcome first, so that the claim returned false, or if it has been erased since.
create function inbox.note_failed_claim(
    consumer_id integer, message_id text, aggregate_hash bigint, answer text, traceparent text, body bytea,
    ran_for interval, instance text
) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    attempt integer := (
        select o.attempts from inbox.outcome o
        where o.message_id = $2 collate "C" and o.consumer_id = $1 and o.status = 'processed' and not o.is_erased
        for share);
begin
    if attempt is null then
        return false;
    end if;
    -- An acknowledgement follows this transaction, so a crash must not undo it.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    insert into inbox.failed_claim (consumer_id, message_id, aggregate_hash, answer, traceparent, body)
    values ($1, $2, $3, $4, $5, $6) on conflict do nothing;
    insert into inbox.attempt (consumer_id, message_id, number, started_at, instance, error)
    values ($1, $2, attempt, clock_timestamp() - $7, $8, $4)
    on conflict on constraint attempt_pkey do update set error = excluded.error, answer = null;
    return true;
end
$$;

-- jetbox-push pauses its consumer when the target says that it is gone for good. An operator has to resume it.
create function inbox.pause_for_target(consumer_id integer, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform inbox.set_paused(c.name, c.queue, true, 'jetbox-push', $2) from inbox.consumer c where c.id = $1;
end
$$;
