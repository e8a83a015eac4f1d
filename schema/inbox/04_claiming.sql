-- Claiming: inserting a message's outcome in the transaction of its handler, which gives the right to run it. Only the
-- SDK calls these functions, and they are not a public interface. They repeat each other's statements, because a shared
-- function would slow every claim.
--
-- inbox.parked is empty most of the time, and can then grow in seconds. PostgreSQL would keep the plan that it made for
-- the empty table, so each function that reads it switches sequential scans off.

-- Claims one message. Returns `claimed`, `duplicate`, or `held` if the message must be parked: behind an earlier one of
-- its aggregate, or because another event has its id, which inbox.park resolves. With a null rank, the parked messages
-- are not consulted.
create function inbox.claim(
    consumer_id integer, status text, attempts integer, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    rank bigint, fingerprint bigint
) returns text
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off as $$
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
            status, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint);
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

    -- The insert may have waited for a transaction that parked this message. A separate statement has a new snapshot,
    -- and so sees that.
    verdict := coalesce(
        (select case when p.fingerprint <> fingerprint and status <> 'ignored' then 'held' else 'duplicate' end
         from inbox.parked p where p.message_id = message_id and p.consumer_id = consumer_id),
        (select 'held' where exists (
             select from inbox.holders(consumer_id, aggregate_type, aggregate_id) p where p.rank <= rank)));
    if verdict is null then
        return 'claimed';
    end if;
    delete from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id;
    return verdict;
end
$$;

-- The fast path for a message from the stream. Claims it if it is not a duplicate, is not parked, and is not held by a
-- parked message. After false, the caller must roll back.
--
-- The SDK sends this call in one query with the previous message's commit, to save a round trip. The commit's answer
-- waits for it, hence the short lock timeout. Such a query cannot be prepared, so the remaining work is done in here:
-- the new transaction's settings, and the check of `beat`, which shows that the database has lost no commits. A
-- procedure would need no plan, but each call would get its own entry in pg_stat_statements.
--
-- Each step here is paid for every message. So it packs the outcome itself, and looks at inbox.cleared only if the SDK has
-- seen that table in use.
create function inbox.claim_next(
    consumer_id integer, message_id text, event_type text, aggregate_type text, aggregate_id text,
    correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint, rank bigint,
    fingerprint bigint, instance uuid, beat bigint, name text, statement_limit text, idle_limit text, has_cleared boolean
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off
    set lock_timeout = '50ms' as $$
#variable_conflict use_variable
declare
    facts text[] collate "C" := array[event_type, aggregate_type, '1'];
    ignored text;
begin
    ignored := set_config('application_name', name, true) || set_config('statement_timeout', statement_limit, true)
        || set_config('idle_in_transaction_session_timeout', idle_limit, true);
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    insert into inbox.packed_outcome
    values (enqueued_at, delivered_at, clock_timestamp(), stream_sequence, fingerprint, consumer_id, 'p',
        coalesce((select k.code from inbox.kind k where k.facts = facts), facts::text), message_id, aggregate_id,
        correlation_id)
    on conflict do nothing;
    -- A separate statement, to see what was parked while the insert waited.
    if found and has_cleared then
        perform from inbox.instance i where i.id = instance and i.beat >= beat
            and not exists (select from inbox.parked p where p.message_id = message_id and p.consumer_id = consumer_id)
            and not exists (select from inbox.holders(consumer_id, aggregate_type, aggregate_id) p where p.rank <= rank);
    elsif found then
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

-- Claims a batch in two statements, if no message in it is a duplicate or could be held. After false, the caller must
-- roll back.
create function inbox.claim_all(
    consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[],
    correlation_ids text[], enqueued_at timestamptz[], delivered_at timestamptz[], stream_sequences bigint[],
    fingerprints bigint[]
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off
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
        unnest($6), unnest($7), unnest($8), unnest($9), unnest($10);
    get diagnostics claimed = row_count;
    return claimed = cardinality($2)
        and not exists (select from inbox.parked p where p.message_id = any($2) and p.consumer_id = $1)
        and not exists (select from unnest($4, $5) m (type, id) where (select true from inbox.holders($1, m.type, m.id) limit 1));
end
$$;

-- Claims parked messages, and returns for each `claimed`, `duplicate`, `held`, or `changed` if its updated_at is no
-- longer the one in `versions`. `leads` marks the first message of each aggregate, and the others must follow it
-- directly. After `held` or `changed`, the caller must roll back.
create function inbox.claim_parked(
    consumer_id integer, status text, message_ids text[], versions timestamptz[], leads boolean[]
) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off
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
        from inbox.parked p where p.message_id = any(message_ids) and p.consumer_id = $1 returning message_id
    )
    select array(table inserted) into claimed;

    -- The insert may have waited for a transaction that changed these messages. A separate statement has a new
    -- snapshot, and so sees that.
    return array(
        select coalesce((
            select case
                when m.lead and (select (h.rank, h.arrival) < (p.rank, p.arrival)
                                 from inbox.holders($1, p.aggregate_type, p.aggregate_id) h
                                 order by h.rank, h.arrival limit 1) then 'held'
                when case when p.dead or p.is_revived then inbox.is_overtaken(p, message_ids) end then 'held'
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

-- Keeps a handler from committing a transaction before all of its claimed messages are handled. The SDK and
-- inbox.claim_deliveries open a cursor `with hold` on this function. A commit runs such a cursor to its end, and fails.
create function inbox.refuse_commit() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    raise invalid_transaction_termination using message = 'a handler cannot commit; Jetbox commits once the handler has returned';
end
$$;

-- For each event, whether it has an outcome under its plain id, as opposed to an alias.
create function inbox.known(consumer_id integer, message_ids text[], fingerprints bigint[]) returns boolean[]
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    return array(
        select coalesce((select (o.fingerprint <> m.fingerprint) is not true from inbox.outcome o
                         where o.message_id = m.id and o.consumer_id = $1), false)
        from unnest($2, $3) with ordinality m (id, fingerprint, n) order by m.n);
end
$$;
