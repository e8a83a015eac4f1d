--
-- PostgreSQL database dump
--


-- Dumped from database version 14.23
-- Dumped by pg_dump version 14.23

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

ALTER TABLE IF EXISTS ONLY inbox.partition DROP CONSTRAINT IF EXISTS partition_consumer_id_fkey;
ALTER TABLE IF EXISTS ONLY inbox.parked DROP CONSTRAINT IF EXISTS parked_consumer_id_fkey;
ALTER TABLE IF EXISTS ONLY inbox.instance DROP CONSTRAINT IF EXISTS instance_consumer_id_fkey;
ALTER TABLE IF EXISTS ONLY inbox.failed_claim DROP CONSTRAINT IF EXISTS failed_claim_consumer_id_fkey;
ALTER TABLE IF EXISTS ONLY inbox.action DROP CONSTRAINT IF EXISTS action_consumer_id_fkey;
DROP TRIGGER IF EXISTS take_publishers_row ON inbox.schema_version;
DROP TRIGGER IF EXISTS take_publishers_row ON inbox._sqlx_migrations;
DROP TRIGGER IF EXISTS claim_needs_transaction ON inbox.delivery;
DROP TRIGGER IF EXISTS admit_program ON inbox.instance;
DROP INDEX IF EXISTS inbox.parked_revivable;
DROP INDEX IF EXISTS inbox.parked_order;
DROP INDEX IF EXISTS inbox.parked_next;
DROP INDEX IF EXISTS inbox.parked_failed;
DROP INDEX IF EXISTS inbox.parked_due;
DROP INDEX IF EXISTS inbox.parked_correlation;
DROP INDEX IF EXISTS inbox.parked_awaited;
DROP INDEX IF EXISTS inbox.parked_age;
DROP INDEX IF EXISTS inbox.outcome_correlation;
DROP INDEX IF EXISTS inbox.outcome_aggregate;
DROP INDEX IF EXISTS inbox.outcome_age;
DROP INDEX IF EXISTS inbox.action_message;
DROP INDEX IF EXISTS inbox.action_aggregate;
ALTER TABLE IF EXISTS ONLY inbox.trouble DROP CONSTRAINT IF EXISTS trouble_pkey;
ALTER TABLE IF EXISTS ONLY inbox.partition DROP CONSTRAINT IF EXISTS partition_pkey;
ALTER TABLE IF EXISTS ONLY inbox.partition DROP CONSTRAINT IF EXISTS partition_lease_key;
ALTER TABLE IF EXISTS ONLY inbox.parked DROP CONSTRAINT IF EXISTS parked_pkey;
ALTER TABLE IF EXISTS ONLY inbox.outcome DROP CONSTRAINT IF EXISTS outcome_pkey;
ALTER TABLE IF EXISTS ONLY inbox.instance DROP CONSTRAINT IF EXISTS instance_pkey;
ALTER TABLE IF EXISTS ONLY inbox.failed_claim DROP CONSTRAINT IF EXISTS failed_claim_pkey;
ALTER TABLE IF EXISTS ONLY inbox.delivery_seal DROP CONSTRAINT IF EXISTS delivery_seal_pkey;
ALTER TABLE IF EXISTS ONLY inbox.delivery DROP CONSTRAINT IF EXISTS delivery_pkey;
ALTER TABLE IF EXISTS ONLY inbox.delivery DROP CONSTRAINT IF EXISTS delivery_key_key;
ALTER TABLE IF EXISTS ONLY inbox.consumer DROP CONSTRAINT IF EXISTS consumer_pkey;
ALTER TABLE IF EXISTS ONLY inbox.consumer DROP CONSTRAINT IF EXISTS consumer_name_queue_key;
ALTER TABLE IF EXISTS ONLY inbox.attempt DROP CONSTRAINT IF EXISTS attempt_pkey;
ALTER TABLE IF EXISTS ONLY inbox.action DROP CONSTRAINT IF EXISTS action_pkey;
ALTER TABLE IF EXISTS ONLY inbox._sqlx_migrations DROP CONSTRAINT IF EXISTS _sqlx_migrations_pkey;
DROP TABLE IF EXISTS public.effect;
DROP VIEW IF EXISTS inbox.trouble_report;
DROP TABLE IF EXISTS inbox.trouble;
DROP TABLE IF EXISTS inbox.schema_version;
DROP VIEW IF EXISTS inbox.processed_message;
DROP VIEW IF EXISTS inbox.message_report;
DROP VIEW IF EXISTS inbox.message_status;
DROP TABLE IF EXISTS inbox.outcome;
DROP VIEW IF EXISTS inbox.history;
DROP VIEW IF EXISTS inbox.failed_message;
DROP TABLE IF EXISTS inbox.delivery_seal;
DROP TABLE IF EXISTS inbox.delivery;
DROP VIEW IF EXISTS inbox.contract_report;
DROP VIEW IF EXISTS inbox.consumer_report;
DROP TABLE IF EXISTS inbox.instance;
DROP TABLE IF EXISTS inbox.failed_claim;
DROP VIEW IF EXISTS inbox.attempt_report;
DROP TABLE IF EXISTS inbox.attempt;
DROP TABLE IF EXISTS inbox.action;
DROP TABLE IF EXISTS inbox._sqlx_migrations;
DROP FUNCTION IF EXISTS inbox.wake(consumer_id integer, aggregate_type text, aggregate_id text);
DROP FUNCTION IF EXISTS inbox.unpark_all(consumer_id integer, leases uuid[], message_ids text[], ran_for interval, instance text);
DROP FUNCTION IF EXISTS inbox.unpark(lease uuid, message_id text, ran_for interval, instance text);
DROP FUNCTION IF EXISTS inbox.token_mark(message_id text);
DROP FUNCTION IF EXISTS inbox.tally(consumer_id integer);
DROP FUNCTION IF EXISTS inbox.take_publishers_row();
DROP FUNCTION IF EXISTS inbox.take(lease uuid, consumer_id integer, message_id text);
DROP FUNCTION IF EXISTS inbox.sweep_consumers();
DROP FUNCTION IF EXISTS inbox.summarize(consumer_id integer);
DROP FUNCTION IF EXISTS inbox.stop_work(consumer_id integer);
DROP FUNCTION IF EXISTS inbox.split_partitions(consumer_id integer, partitions integer);
DROP FUNCTION IF EXISTS inbox.set_paused(consumer text, queue text, paused boolean, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.rewind(consumer text, queue text, since timestamp with time zone, rerun_ignored boolean, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.revoke_tokens(lease uuid);
DROP FUNCTION IF EXISTS inbox.revive(consumer_id integer, leases uuid[], handler text, suspect_for interval, worked_ago interval, outage_limit interval);
DROP FUNCTION IF EXISTS inbox.retry(consumer text, queue text, message_id text, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.retire(consumer_id integer);
DROP FUNCTION IF EXISTS inbox.resolve_shown(action text, consumer text, queue text, message_id text, last_action bigint, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.rerun(consumer text, queue text, actor text, reason text, message_ids text[], bodies bytea[], traceparents text[], aggregate_hashes bigint[]);
DROP FUNCTION IF EXISTS inbox.renew_identities();
DROP FUNCTION IF EXISTS inbox.refuse_lone_claim();
DROP FUNCTION IF EXISTS inbox.refuse_commit();
DROP FUNCTION IF EXISTS inbox.prune(consumer_id integer, retention interval, batch integer);
DROP FUNCTION IF EXISTS inbox.pause_for_target(consumer_id integer, reason text);
DROP FUNCTION IF EXISTS inbox.parked_of(consumer_id integer, aggregate_types text[], aggregate_ids text[]);
DROP FUNCTION IF EXISTS inbox.park(lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, outbox_position bigint, traceparent text, body bytea, fingerprint bigint);
DROP FUNCTION IF EXISTS inbox.note_failed_claim(consumer_id integer, message_id text, aggregate_hash bigint, answer text, traceparent text, body bytea, ran_for interval, instance text);
DROP FUNCTION IF EXISTS inbox.mend();
DROP FUNCTION IF EXISTS inbox.make_way(consumer_id integer, message_id text, fingerprint bigint);
DROP FUNCTION IF EXISTS inbox.known(consumer_id integer, message_ids text[], fingerprints bigint[]);
DROP FUNCTION IF EXISTS inbox.is_working(consumer_id integer);
DROP FUNCTION IF EXISTS inbox.is_shared(consumer_id integer, message_id text);
DROP FUNCTION IF EXISTS inbox.is_overtaken(letter inbox.parked, except_ids text[]);
DROP TABLE IF EXISTS inbox.parked;
DROP FUNCTION IF EXISTS inbox.home();
DROP FUNCTION IF EXISTS inbox.has_alias(consumer_id integer, message_id text, fingerprint bigint);
DROP FUNCTION IF EXISTS inbox.grant_access(role text, job text);
DROP FUNCTION IF EXISTS inbox.forget_some(consumer_id integer, kept text[], kept_through timestamp with time zone);
DROP FUNCTION IF EXISTS inbox.first_holder(consumer_id integer, aggregate_type text, aggregate_id text, OUT rank bigint, OUT arrival bigint);
DROP FUNCTION IF EXISTS inbox.find_processed(consumer_id integer, ids text[], most integer);
DROP FUNCTION IF EXISTS inbox.find_messages(ids text[], most integer);
DROP FUNCTION IF EXISTS inbox.find_consumer(consumer text, queue text);
DROP TABLE IF EXISTS inbox.consumer;
DROP FUNCTION IF EXISTS inbox.fence(lease uuid);
DROP TABLE IF EXISTS inbox.partition;
DROP FUNCTION IF EXISTS inbox.fail(lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean, dead boolean, holds boolean, retry_in interval, handler text, is_outage boolean);
DROP FUNCTION IF EXISTS inbox.exchange_tokens(consumer_id integer, steps text[], leases uuid[], partitions integer[], attempts integer[], timeout integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]);
DROP FUNCTION IF EXISTS inbox.event_types(consumer_id integer, OUT named text[], OUT taken text[], OUT ignored text[]);
DROP FUNCTION IF EXISTS inbox.erase_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[], is_stream_searched boolean, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.erase_messages(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], enqueued_at timestamp with time zone[], fingerprints bigint[], actor text, reason text);
DROP FUNCTION IF EXISTS inbox.due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer);
DROP FUNCTION IF EXISTS inbox.discard(consumer text, queue text, message_id text, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.delete_consumer(consumer text, queue text, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.count_unprocessed(consumer_id integer, message_ids text[], enqueued_at timestamp with time zone[]);
DROP FUNCTION IF EXISTS inbox.count_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[]);
DROP FUNCTION IF EXISTS inbox.count_parked(consumer_id integer, enqueued_by timestamp with time zone);
DROP FUNCTION IF EXISTS inbox.correct(consumer text, queue text, message_id text, read_body bytea, body bytea, old_payload json, new_payload json, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.continue_reset(consumer_id integer, gone_through timestamp with time zone);
DROP FUNCTION IF EXISTS inbox.continue_import(consumer_id integer, import text, message_ids text[]);
DROP FUNCTION IF EXISTS inbox.claim_parked(consumer_id integer, status text, message_ids text[], versions timestamp with time zone[], leads boolean[]);
DROP FUNCTION IF EXISTS inbox.claim_next(consumer_id integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint, instance uuid, beat bigint, name text, statement_limit text, idle_limit text);
DROP FUNCTION IF EXISTS inbox.claim_delivery(token text, message_id text);
DROP FUNCTION IF EXISTS inbox.claim_all(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]);
DROP FUNCTION IF EXISTS inbox.claim(consumer_id integer, status text, attempts integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint);
DROP FUNCTION IF EXISTS inbox.busiest_second(consumer_id integer);
DROP FUNCTION IF EXISTS inbox.begin_reset(consumer text, queue text, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.begin_import(consumer text, queue text, import text, ids bigint, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.begin_attempt(lease uuid, message_id text, process uuid, alone boolean);
DROP FUNCTION IF EXISTS inbox.alias(message_id text, fingerprint bigint);
DROP FUNCTION IF EXISTS inbox.admit_program();
DROP FUNCTION IF EXISTS inbox.accept_gap(consumer text, queue text, actor text, reason text);
DROP FUNCTION IF EXISTS inbox.accept_failed_claims(consumer text, queue text, actor text, reason text, through timestamp with time zone);
DROP SCHEMA IF EXISTS inbox;
--
-- Name: inbox; Type: SCHEMA; Schema: -; Owner: jetbox
--

CREATE SCHEMA inbox;


ALTER SCHEMA inbox OWNER TO jetbox;

--
-- Name: accept_failed_claims(text, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.accept_failed_claims(consumer text, queue text, actor text, reason text, through timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    accepted integer;
begin
    with gone as (delete from inbox.failed_claim f where f.consumer_id = known.id and f.noted_at <= $5 returning f.message_id)
    insert into inbox.action (consumer_id, message_id, action, actor, reason)
    select known.id, g.message_id, 'accept', $3, $4 from gone g;
    get diagnostics accepted = row_count;
    return accepted;
end
$_$;


ALTER FUNCTION inbox.accept_failed_claims(consumer text, queue text, actor text, reason text, through timestamp with time zone) OWNER TO jetbox;

--
-- Name: accept_gap(text, text, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.accept_gap(consumer text, queue text, actor text, reason text) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION inbox.accept_gap(consumer text, queue text, actor text, reason text) OWNER TO jetbox;

--
-- Name: admit_program(); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.admit_program() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION inbox.admit_program() OWNER TO jetbox;

--
-- Name: alias(text, bigint); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.alias(message_id text, fingerprint bigint) RETURNS text
    LANGUAGE sql IMMUTABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select $1 || ' #' || to_hex($2)
$_$;


ALTER FUNCTION inbox.alias(message_id text, fingerprint bigint) OWNER TO jetbox;

--
-- Name: begin_attempt(uuid, text, uuid, boolean); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.begin_attempt(lease uuid, message_id text, process uuid, alone boolean) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
declare
    owned inbox.partition := inbox.fence(lease);
begin
    update inbox.parked p set running_in = process, running_alone = alone, updated_at = clock_timestamp()
    where p.message_id = begin_attempt.message_id and p.consumer_id = owned.consumer_id;
end
$$;


ALTER FUNCTION inbox.begin_attempt(lease uuid, message_id text, process uuid, alone boolean) OWNER TO jetbox;

--
-- Name: begin_import(text, text, text, bigint, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.begin_import(consumer text, queue text, import text, ids bigint, actor text, reason text) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    known integer;
begin
    -- Its first start fills in the rest.
    insert into inbox.consumer as c (name, queue, namespace, ordering, retention, contract, retired, unfinished, imports)
    values ($1, $2, '', 'strict', '0', '{}', true, 'import', array[$3])
    on conflict on constraint consumer_name_queue_key do update
    set unfinished = 'import', imports = array_remove(c.imports, $3) || $3 where c.unfinished is distinct from 'reset'
    returning c.id into known;
    if known is null then
        raise object_in_use using message = format('the reset of consumer %s has not finished', $1);
    elsif exists (select from inbox.partition p where p.consumer_id = known and p.epoch > 0) then
        raise object_in_use using message = format(
            'consumer %s has already read queue %s, and ids can be imported only before that', $1, $2);
    end if;
    insert into inbox.action (consumer_id, action, actor, reason, new_value)
    values (known, 'import', actor, reason, json_build_object('ids', ids));
    return known;
end
$_$;


ALTER FUNCTION inbox.begin_import(consumer text, queue text, import text, ids bigint, actor text, reason text) OWNER TO jetbox;

--
-- Name: begin_reset(text, text, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.begin_reset(consumer text, queue text, actor text, reason text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
    update inbox.consumer c set unfinished = 'reset', imports = '{}'
    where c.id = known.id and c.unfinished is distinct from 'reset';
    if found then
        insert into inbox.action (consumer_id, action, actor, reason, old_value)
        values (known.id, 'reset', actor, reason, before);
    end if;
end
$$;


ALTER FUNCTION inbox.begin_reset(consumer text, queue text, actor text, reason text) OWNER TO jetbox;

--
-- Name: busiest_second(integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.busiest_second(consumer_id integer) RETURNS TABLE(messages bigint, commits bigint)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    select count(*), count(distinct transaction) from (
        select o.resolved_at, o.xmin::text as transaction from inbox.outcome o
        where o.consumer_id = $1 and o.resolved_at > '-infinity' order by o.resolved_at desc limit 100000
    ) latest group by date_trunc('second', resolved_at) order by 1 desc limit 1
$_$;


ALTER FUNCTION inbox.busiest_second(consumer_id integer) OWNER TO jetbox;

--
-- Name: claim(integer, text, integer, text, text, text, text, text, timestamp with time zone, timestamp with time zone, bigint, bigint, bigint); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.claim(consumer_id integer, status text, attempts integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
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


ALTER FUNCTION inbox.claim(consumer_id integer, status text, attempts integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint) OWNER TO jetbox;

--
-- Name: claim_all(integer, text[], text[], text[], text[], text[], timestamp with time zone[], timestamp with time zone[], bigint[], bigint[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.claim_all(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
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
$_$;


ALTER FUNCTION inbox.claim_all(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]) OWNER TO jetbox;

--
-- Name: claim_delivery(text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.claim_delivery(token text, message_id text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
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
    if not found and not exists (select from inbox.delivery_seal s where s.is_only_row and token collate "C"
        = left(token, 41) || left(encode(sha256(textsend(s.seal || left(token, 41))), 'hex'), 16))
    then
        raise invalid_parameter_value using message = format(
            'this is no delivery token of database %s; pass the header Jetbox-Delivery as it came, and give '
            'jetbox-push the same database', current_database());
    end if;
    -- Also for a used token: an answer of false would have the application skip the message that it really has.
    if substr(token, 33, 8) collate "C" <> inbox.token_mark($2) then
        raise invalid_parameter_value using message = format(
            'this delivery token is for another message, and not for %s; pass the header Jetbox-Delivery and the '
            'messageId of one and the same request', to_json(left($2, 200)));
    end if;
    if offered.key is null then
        return false;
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
$_$;


ALTER FUNCTION inbox.claim_delivery(token text, message_id text) OWNER TO jetbox;

--
-- Name: claim_next(integer, text, text, text, text, text, timestamp with time zone, timestamp with time zone, bigint, bigint, bigint, uuid, bigint, text, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.claim_next(consumer_id integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint, instance uuid, beat bigint, name text, statement_limit text, idle_limit text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '50ms'
    AS $$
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


ALTER FUNCTION inbox.claim_next(consumer_id integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint, instance uuid, beat bigint, name text, statement_limit text, idle_limit text) OWNER TO jetbox;

--
-- Name: claim_parked(integer, text, text[], timestamp with time zone[], boolean[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.claim_parked(consumer_id integer, status text, message_ids text[], versions timestamp with time zone[], leads boolean[]) RETURNS text[]
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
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
$_$;


ALTER FUNCTION inbox.claim_parked(consumer_id integer, status text, message_ids text[], versions timestamp with time zone[], leads boolean[]) OWNER TO jetbox;

--
-- Name: continue_import(integer, text, text[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.continue_import(consumer_id integer, import text, message_ids text[]) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    added integer;
begin
    perform from inbox.consumer c where c.id = $1 and $2 = any(c.imports) for no key update;
    if not found then
        return null;
    end if;
    update inbox.consumer c
    set imports = array_remove(c.imports, $2), unfinished = case when c.imports <> array[$2] then 'import' end
    where c.id = $1 and message_ids = '{}';
    insert into inbox.outcome (consumer_id, message_id, status, attempts, stream_sequence, enqueued_at, delivered_at)
    select $1, unnest(message_ids), 'processed', 0, 0, now(), now() on conflict do nothing;
    get diagnostics added = row_count;
    return added;
end
$_$;


ALTER FUNCTION inbox.continue_import(consumer_id integer, import text, message_ids text[]) OWNER TO jetbox;

--
-- Name: continue_reset(integer, timestamp with time zone); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.continue_reset(consumer_id integer, gone_through timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    forgotten integer;
begin
    perform from inbox.consumer c where c.id = $1 and c.unfinished = 'reset' for no key update;
    if not found then
        return 0;
    elsif not inbox.stop_work($1) then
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
$_$;


ALTER FUNCTION inbox.continue_reset(consumer_id integer, gone_through timestamp with time zone) OWNER TO jetbox;

--
-- Name: correct(text, text, text, bytea, bytea, json, json, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.correct(consumer text, queue text, message_id text, read_body bytea, body bytea, old_payload json, new_payload json, actor text, reason text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;


ALTER FUNCTION inbox.correct(consumer text, queue text, message_id text, read_body bytea, body bytea, old_payload json, new_payload json, actor text, reason text) OWNER TO jetbox;

--
-- Name: count_parked(integer, timestamp with time zone); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.count_parked(consumer_id integer, enqueued_by timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select count(*) from inbox.parked p where p.consumer_id = $1 and p.enqueued_at <= $2
$_$;


ALTER FUNCTION inbox.count_parked(consumer_id integer, enqueued_by timestamp with time zone) OWNER TO jetbox;

--
-- Name: count_texts(integer, text[], text[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.count_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[]) RETURNS integer
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    select count(*)::integer from unnest($2, $3) a (type, id) cross join lateral (
        select from inbox.message_status m join inbox.attempt t using (consumer_id, message_id)
        where (m.aggregate_id, m.aggregate_type) = (a.id collate "C", a.type collate "C") and m.consumer_id + 0 = $1
            and coalesce(t.error, t.answer) <> '(erased)'
        union all
        select from inbox.action c
        where (c.aggregate_id, c.aggregate_type, c.consumer_id) = (a.id collate "C", a.type collate "C", $1)
        offset 0) texts
$_$;


ALTER FUNCTION inbox.count_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[]) OWNER TO jetbox;

--
-- Name: count_unprocessed(integer, text[], timestamp with time zone[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.count_unprocessed(consumer_id integer, message_ids text[], enqueued_at timestamp with time zone[]) RETURNS integer
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    select count(*)::integer from unnest($2, $3) m (id, enqueued_at) join inbox.consumer c on c.id = $1
    where m.enqueued_at >= greatest(c.start_at, c.pruned_before, '-infinity')
        and (select true from inbox.outcome o where o.message_id = m.id collate "C" and o.consumer_id = $1) is null
$_$;


ALTER FUNCTION inbox.count_unprocessed(consumer_id integer, message_ids text[], enqueued_at timestamp with time zone[]) OWNER TO jetbox;

--
-- Name: delete_consumer(text, text, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.delete_consumer(consumer text, queue text, actor text, reason text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    before json := inbox.tally(known.id);
begin
    update inbox.consumer c set name = format('%s (deleted %s)', c.name, c.id), retired = true, unfinished = 'delete',
        imports = '{}'
    where c.id = known.id;
    if exists (select from inbox.instance i where i.consumer_id = known.id and i.expires_at > now()) then
        raise object_in_use using message = format('consumer %s is still running; stop it first', known.name);
    end if;
    delete from inbox.instance i where i.consumer_id = known.id;
    delete from inbox.delivery d where d.consumer_id = known.id;
    delete from inbox.partition p where p.consumer_id = known.id;
    update inbox.action a set consumer_id = null, consumer = known.name, queue = known.queue where a.consumer_id = known.id;
    -- No erasure would find a corrected payload any more.
    update inbox.action a set old_value = null, new_value = null, aggregate_type = null, aggregate_id = null
    where a.consumer_id is null and a.aggregate_id is not null;
    insert into inbox.action (consumer, queue, action, actor, reason, old_value)
    values (known.name, known.queue, 'delete', actor, reason, before);
end
$$;


ALTER FUNCTION inbox.delete_consumer(consumer text, queue text, actor text, reason text) OWNER TO jetbox;

--
-- Name: discard(text, text, text, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.discard(consumer text, queue text, message_id text, actor text, reason text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;


ALTER FUNCTION inbox.discard(consumer text, queue text, message_id text, actor text, reason text) OWNER TO jetbox;

--
-- Name: due(integer, integer[], text[], integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer) RETURNS TABLE(kind text, message_id text, partition integer, aggregate_type text, aggregate_id text, bytes integer)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    AS $_$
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
$_$;


ALTER FUNCTION inbox.due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer) OWNER TO jetbox;

--
-- Name: erase_messages(integer, text[], text[], text[], text[], timestamp with time zone[], bigint[], text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.erase_messages(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], enqueued_at timestamp with time zone[], fingerprints bigint[], actor text, reason text) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '500ms'
    AS $_$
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
$_$;


ALTER FUNCTION inbox.erase_messages(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], enqueued_at timestamp with time zone[], fingerprints bigint[], actor text, reason text) OWNER TO jetbox;

--
-- Name: erase_texts(integer, text[], text[], boolean, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.erase_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[], is_stream_searched boolean, actor text, reason text) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    emptied integer;
begin
    -- First: a sidecar that is about to record an answer either sees this, or has committed before the next statement.
    update inbox.outcome o set is_erased = true from unnest($2, $3) g (type, id)
    where (o.aggregate_id, o.aggregate_type) = (g.id collate "C", g.type collate "C") and o.consumer_id + 0 = $1
        and o.status = 'processed' and o.is_erased is null;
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
    ), claims as (
        delete from inbox.failed_claim f using inbox.outcome o, unnest($2, $3) g (type, id)
        where f.consumer_id = $1 and (o.message_id, o.consumer_id) = (f.message_id, $1)
            and (o.aggregate_id, o.aggregate_type) = (g.id collate "C", g.type collate "C")
        returning g.type, g.id
    ), texts as (
        table errors union all table payloads union all table claims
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
$_$;


ALTER FUNCTION inbox.erase_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[], is_stream_searched boolean, actor text, reason text) OWNER TO jetbox;

--
-- Name: event_types(integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.event_types(consumer_id integer, OUT named text[], OUT taken text[], OUT ignored text[]) RETURNS record
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    with said as materialized (
        select c.contract from inbox.consumer c where c.id = $1 and c.contract ->> 'ignoresOtherTypes' = 'true'
    ), latest as materialized (
        (select o.event_type, o.status from inbox.outcome o
         where o.consumer_id = $1 and o.resolved_at > '-infinity' and exists (table said)
         order by o.resolved_at desc limit 1000)
        union
        select p.event_type, 'parked' from inbox.parked p where p.consumer_id = $1 and exists (table said)
    )
    select array(select json_array_elements_text(contract -> 'takes') from said
                 union select json_array_elements(contract -> 'events') ->> 'eventType' from said),
        array(select distinct event_type from latest where status <> 'ignored' and event_type is not null),
        array(select event_type from latest where status = 'ignored' and event_type is not null)
$_$;


ALTER FUNCTION inbox.event_types(consumer_id integer, OUT named text[], OUT taken text[], OUT ignored text[]) OWNER TO jetbox;

--
-- Name: exchange_tokens(integer, text[], uuid[], integer[], integer[], integer, text[], text[], text[], text[], text[], timestamp with time zone[], timestamp with time zone[], bigint[], bigint[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.exchange_tokens(consumer_id integer, steps text[], leases uuid[], partitions integer[], attempts integer[], timeout integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]) RETURNS text[]
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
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
        from (select distinct on (s.partition, s.id) s.*,
                  replace(gen_random_uuid()::text, '-', '') || inbox.token_mark(s.id) || '.' as nonce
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
$_$;


ALTER FUNCTION inbox.exchange_tokens(consumer_id integer, steps text[], leases uuid[], partitions integer[], attempts integer[], timeout integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]) OWNER TO jetbox;

--
-- Name: fail(uuid, text, text, interval, text, boolean, boolean, boolean, boolean, interval, text, boolean); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.fail(lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean, dead boolean, holds boolean, retry_in interval, handler text, is_outage boolean) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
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
        failed_handler = case when not p.is_revived then handler end,
        awaited_since = case when not p.is_revived and handler is not null
            then coalesce(p.awaited_since, case when is_outage then now() end) end,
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


ALTER FUNCTION inbox.fail(lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean, dead boolean, holds boolean, retry_in interval, handler text, is_outage boolean) OWNER TO jetbox;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: partition; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.partition (
    consumer_id integer NOT NULL,
    partition integer NOT NULL,
    owner uuid,
    lease uuid,
    epoch bigint DEFAULT 0 NOT NULL,
    generation integer,
    sequence bigint,
    stored_at_nanos bigint,
    rewound_to timestamp with time zone,
    number bigint DEFAULT 0,
    reached bigint,
    gap_through bigint,
    gap_at timestamp with time zone
)
WITH (fillfactor='50');


ALTER TABLE inbox.partition OWNER TO jetbox;

--
-- Name: fence(uuid); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.fence(lease uuid) RETURNS inbox.partition
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    owned inbox.partition;
begin
    select * into owned from inbox.partition p where p.lease = fence.lease for no key update;
    if not found then
        raise using errcode = 'JB001', message = 'the partition has another owner';
    end if;
    -- An acknowledgement follows this transaction, so a crash must not undo it.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    return owned;
end
$$;


ALTER FUNCTION inbox.fence(lease uuid) OWNER TO jetbox;

--
-- Name: consumer; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.consumer (
    id integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL,
    start_at timestamp with time zone,
    ordering text NOT NULL,
    owner text,
    latency_objective interval,
    dead_letter_objective interval,
    retention interval NOT NULL,
    contract json NOT NULL,
    pruned_before timestamp with time zone,
    retired boolean DEFAULT false NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    history_from timestamp with time zone,
    paused_at timestamp with time zone,
    unfinished text,
    has_grown boolean DEFAULT false NOT NULL,
    identity uuid DEFAULT gen_random_uuid() NOT NULL,
    accepted_through bigint DEFAULT 0 NOT NULL,
    imports text[] DEFAULT '{}'::text[] NOT NULL,
    CONSTRAINT consumer_ordering_check CHECK ((ordering = ANY (ARRAY['strict'::text, 'past_dead_letters'::text, 'none'::text])))
);


ALTER TABLE inbox.consumer OWNER TO jetbox;

--
-- Name: find_consumer(text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.find_consumer(consumer text, queue text) RETURNS inbox.consumer
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;


ALTER FUNCTION inbox.find_consumer(consumer text, queue text) OWNER TO jetbox;

--
-- Name: find_messages(text[], integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.find_messages(ids text[], most integer) RETURNS TABLE(queue text, message_id text, enqueued_at timestamp with time zone, concern integer)
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $_$
begin
    return query
    select c.queue, m.message_id, m.enqueued_at, m.concern from (
        select o.consumer_id, o.message_id, o.enqueued_at,
            case when exists (select from inbox.failed_claim f where (f.consumer_id, f.message_id) = (o.consumer_id, o.message_id))
                then 4 when o.status <> 'processed' then 1 else 0 end as concern
        from inbox.outcome o
        where o.message_id = any($1 collate "C") or o.aggregate_id = any($1 collate "C") or o.correlation_id = any($1 collate "C")
        union all
        select p.consumer_id, p.message_id, p.enqueued_at, case when p.dead then 4 else 3 end from inbox.parked p
        where p.message_id = any($1 collate "C") or p.aggregate_id = any($1 collate "C") or p.correlation_id = any($1 collate "C")
        offset 0
    ) m join inbox.consumer c on c.id = m.consumer_id
    order by m.concern desc, m.enqueued_at desc limit $2;
end
$_$;


ALTER FUNCTION inbox.find_messages(ids text[], most integer) OWNER TO jetbox;

--
-- Name: find_processed(integer, text[], integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.find_processed(consumer_id integer, ids text[], most integer) RETURNS TABLE(message_id text, event_type text, aggregate_type text, aggregate_id text, answer text, stream_sequence bigint, fingerprint bigint, is_erased boolean)
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $_$
begin
    return query
    select o.message_id, o.event_type, o.aggregate_type, o.aggregate_id, left(f.answer, 200), o.stream_sequence,
        o.fingerprint, o.is_erased is not null
    from inbox.outcome o left join inbox.failed_claim f on (f.consumer_id, f.message_id) = (o.consumer_id, o.message_id)
    where case when $2 = '{}' then f.consumer_id = $1
        else (o.message_id = any($2 collate "C") or o.aggregate_id = any($2 collate "C")) and o.consumer_id + 0 = $1
            and o.status = 'processed' end
    order by o.enqueued_at, o.stream_sequence limit $3;
end
$_$;


ALTER FUNCTION inbox.find_processed(consumer_id integer, ids text[], most integer) OWNER TO jetbox;

--
-- Name: first_holder(integer, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.first_holder(consumer_id integer, aggregate_type text, aggregate_id text, OUT rank bigint, OUT arrival bigint) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
begin
    select p.rank, p.arrival into rank, arrival from inbox.parked p
    where (p.aggregate_id, p.aggregate_type, p.consumer_id) = ($3, $2, $1) and p.holds
    order by p.rank, p.arrival limit 1;
end
$_$;


ALTER FUNCTION inbox.first_holder(consumer_id integer, aggregate_type text, aggregate_id text, OUT rank bigint, OUT arrival bigint) OWNER TO jetbox;

--
-- Name: forget_some(integer, text[], timestamp with time zone); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.forget_some(consumer_id integer, kept text[], kept_through timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    ids text[] collate "C";
begin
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
    delete from inbox.failed_claim f where f.message_id = any(ids) and f.consumer_id = $1;
    return cardinality(ids);
end
$_$;


ALTER FUNCTION inbox.forget_some(consumer_id integer, kept text[], kept_through timestamp with time zone) OWNER TO jetbox;

--
-- Name: grant_access(text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.grant_access(role text, job text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'consumer' then array[
            'insert, update on inbox.consumer, inbox.partition',
            'insert, update, delete on inbox.instance, inbox.parked, inbox.trouble',
            'insert, delete on inbox.outcome, inbox.attempt',
            'update (answer) on inbox.attempt',
            'update (message_id) on inbox.failed_claim',
            'execute on function ' || (
                select string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
                where p.pronamespace = 'inbox'::regnamespace and p.proname in (
                    'fence', 'first_holder', 'wake', 'claim', 'claim_all', 'claim_parked', 'park', 'unpark', 'unpark_all',
                    'take', 'due', 'begin_attempt', 'fail', 'known', 'prune', 'alias', 'has_alias', 'is_shared',
                    'make_way', 'exchange_tokens', 'revoke_tokens', 'split_partitions', 'claim_next', 'revive',
                    'is_overtaken', 'note_failed_claim', 'pause_for_target'))]
        when 'application' then array['execute on function inbox.claim_delivery']
        when 'reader' then array[]::text[]
        when 'operator' then array[
            'update (retired) on inbox.consumer',
            'execute on function inbox.retry, inbox.discard, inbox.rewind, inbox.correct, inbox.set_paused, '
                'inbox.begin_reset, inbox.continue_reset, inbox.delete_consumer, inbox.sweep_consumers, '
                'inbox.begin_import, inbox.continue_import, inbox.accept_gap, inbox.erase_messages, inbox.erase_texts, '
                'inbox.stop_work, inbox.rerun, inbox.accept_failed_claims']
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


ALTER FUNCTION inbox.grant_access(role text, job text) OWNER TO jetbox;

--
-- Name: has_alias(integer, text, bigint); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.has_alias(consumer_id integer, message_id text, fingerprint bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    other_id text := inbox.alias($2, $3);
begin
    return exists (select from inbox.outcome o where o.message_id = other_id and o.consumer_id = $1)
        or exists (select from inbox.parked p where p.message_id = other_id and p.consumer_id = $1);
end
$_$;


ALTER FUNCTION inbox.has_alias(consumer_id integer, message_id text, fingerprint bigint) OWNER TO jetbox;

--
-- Name: home(); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.home() RETURNS integer
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    select hashtext(system_identifier || '/' || current_database()) from pg_control_system()
$$;


ALTER FUNCTION inbox.home() OWNER TO jetbox;

--
-- Name: parked; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.parked (
    consumer_id integer NOT NULL,
    message_id text NOT NULL COLLATE pg_catalog."C",
    partition integer NOT NULL,
    event_type text COLLATE pg_catalog."C",
    aggregate_type text COLLATE pg_catalog."C",
    aggregate_id text COLLATE pg_catalog."C",
    correlation_id text COLLATE pg_catalog."C",
    rank bigint NOT NULL,
    arrival bigint NOT NULL,
    stream_sequence bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    delivered_at timestamp with time zone NOT NULL,
    traceparent text,
    body bytea NOT NULL,
    holds boolean NOT NULL,
    dead boolean DEFAULT false NOT NULL,
    due_at timestamp with time zone,
    attempts integer DEFAULT 0 NOT NULL,
    strikes integer DEFAULT 0 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    running_in uuid,
    running_alone boolean DEFAULT false NOT NULL,
    last_error text,
    updated_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    fingerprint bigint,
    is_reused boolean DEFAULT false NOT NULL,
    failed_handler text COLLATE pg_catalog."C",
    awaited_since timestamp with time zone,
    is_revived boolean DEFAULT false NOT NULL
);
ALTER TABLE ONLY inbox.parked ALTER COLUMN traceparent SET STATISTICS 0;
ALTER TABLE ONLY inbox.parked ALTER COLUMN body SET STATISTICS 0;
ALTER TABLE ONLY inbox.parked ALTER COLUMN last_error SET STATISTICS 0;


ALTER TABLE inbox.parked OWNER TO jetbox;

--
-- Name: is_overtaken(inbox.parked, text[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.is_overtaken(letter inbox.parked, except_ids text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
begin
    return (select c.ordering = 'past_dead_letters' from inbox.consumer c where c.id = letter.consumer_id)
        and exists (select from inbox.outcome o
                    where (o.aggregate_id, o.aggregate_type) = (letter.aggregate_id, letter.aggregate_type)
                        and o.consumer_id + 0 = letter.consumer_id and o.status = 'processed'
                        and o.enqueued_at > letter.enqueued_at and o.message_id <> all(except_ids));
end
$$;


ALTER FUNCTION inbox.is_overtaken(letter inbox.parked, except_ids text[]) OWNER TO jetbox;

--
-- Name: is_shared(integer, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.is_shared(consumer_id integer, message_id text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
begin
    return exists (select from inbox.outcome o
                   where o.message_id > $2 || ' #' and o.message_id < $2 || ' $' and o.consumer_id + 0 = $1)
        or exists (select from inbox.parked p
                   where p.message_id > $2 || ' #' and p.message_id < $2 || ' $' and p.consumer_id + 0 = $1);
end
$_$;


ALTER FUNCTION inbox.is_shared(consumer_id integer, message_id text) OWNER TO jetbox;

--
-- Name: is_working(integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.is_working(consumer_id integer) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return exists (select from inbox.partition p join inbox.instance i on i.id = p.owner
                   where p.consumer_id = $1 and i.expires_at > now());
end
$_$;


ALTER FUNCTION inbox.is_working(consumer_id integer) OWNER TO jetbox;

--
-- Name: known(integer, text[], bigint[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.known(consumer_id integer, message_ids text[], fingerprints bigint[]) RETURNS boolean[]
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
begin
    return array(
        select coalesce((select (o.fingerprint <> m.fingerprint) is not true from inbox.outcome o
                         where o.message_id = m.id and o.consumer_id = $1), false)
        from unnest($2, $3) with ordinality m (id, fingerprint, n) order by m.n);
end
$_$;


ALTER FUNCTION inbox.known(consumer_id integer, message_ids text[], fingerprints bigint[]) OWNER TO jetbox;

--
-- Name: make_way(integer, text, bigint); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.make_way(consumer_id integer, message_id text, fingerprint bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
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
    update inbox.failed_claim f set message_id = other.message_id where f.message_id = $2 and f.consumer_id = $1;
    return true;
end
$_$;


ALTER FUNCTION inbox.make_way(consumer_id integer, message_id text, fingerprint bigint) OWNER TO jetbox;

--
-- Name: mend(); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.mend() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION inbox.mend() OWNER TO jetbox;

--
-- Name: note_failed_claim(integer, text, bigint, text, text, bytea, interval, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.note_failed_claim(consumer_id integer, message_id text, aggregate_hash bigint, answer text, traceparent text, body bytea, ran_for interval, instance text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    attempt integer := (
        select o.attempts from inbox.outcome o
        where o.message_id = $2 collate "C" and o.consumer_id = $1 and o.status = 'processed' and o.is_erased is null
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
$_$;


ALTER FUNCTION inbox.note_failed_claim(consumer_id integer, message_id text, aggregate_hash bigint, answer text, traceparent text, body bytea, ran_for interval, instance text) OWNER TO jetbox;

--
-- Name: park(uuid, integer, boolean, boolean, text, text, text, text, text, timestamp with time zone, timestamp with time zone, bigint, bigint, text, bytea, bigint); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.park(lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, outbox_position bigint, traceparent text, body bytea, fingerprint bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
#variable_conflict use_variable
declare
    owned inbox.partition;
    rank bigint := outbox_position;
    id text := message_id;
    is_reused boolean := exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id);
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
            is_reused, due_at)
        values (consumer_id, id, owned.partition, event_type, aggregate_type, aggregate_id,
            correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds,
            is_reused or id <> message_id,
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


ALTER FUNCTION inbox.park(lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, outbox_position bigint, traceparent text, body bytea, fingerprint bigint) OWNER TO jetbox;

--
-- Name: parked_of(integer, text[], text[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.parked_of(consumer_id integer, aggregate_types text[], aggregate_ids text[]) RETURNS TABLE(message_id text, event_type text, aggregate_type text, aggregate_id text, enqueued_at timestamp with time zone)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    select p.* from unnest($2, $3) a (type, id) cross join lateral (
        select p.message_id, p.event_type, p.aggregate_type, p.aggregate_id, p.enqueued_at from inbox.parked p
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = (a.id collate "C", a.type collate "C", $1) offset 0) p
$_$;


ALTER FUNCTION inbox.parked_of(consumer_id integer, aggregate_types text[], aggregate_ids text[]) OWNER TO jetbox;

--
-- Name: pause_for_target(integer, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.pause_for_target(consumer_id integer, reason text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    perform inbox.set_paused(c.name, c.queue, true, 'jetbox-push', $2) from inbox.consumer c where c.id = $1;
end
$_$;


ALTER FUNCTION inbox.pause_for_target(consumer_id integer, reason text) OWNER TO jetbox;

--
-- Name: prune(integer, interval, integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.prune(consumer_id integer, retention interval, batch integer) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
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
              and not exists (select from inbox.failed_claim f where f.message_id = o.message_id and f.consumer_id = $1)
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
$_$;


ALTER FUNCTION inbox.prune(consumer_id integer, retention interval, batch integer) OWNER TO jetbox;

--
-- Name: refuse_commit(); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.refuse_commit() RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    raise invalid_transaction_termination using message = 'a handler cannot commit, for its transaction has other messages';
end
$$;


ALTER FUNCTION inbox.refuse_commit() OWNER TO jetbox;

--
-- Name: refuse_lone_claim(); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.refuse_lone_claim() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION inbox.refuse_lone_claim() OWNER TO jetbox;

--
-- Name: renew_identities(); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.renew_identities() RETURNS void
    LANGUAGE sql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    update inbox.consumer set identity = default
$$;


ALTER FUNCTION inbox.renew_identities() OWNER TO jetbox;

--
-- Name: rerun(text, text, text, text, text[], bytea[], text[], bigint[]); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.rerun(consumer text, queue text, actor text, reason text, message_ids text[], bodies bytea[], traceparents text[], aggregate_hashes bigint[]) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '500ms'
    AS $_$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    partitions integer;
    parked integer;
begin
    -- This also keeps the partitions from being split.
    select * into known from inbox.consumer c where c.id = known.id for share;
    if known.unfinished is not null then
        raise object_in_use using message = format('the %s of consumer %s has not finished', known.unfinished, $1);
    end if;
    select count(*) into partitions
    from (select from inbox.partition t where t.consumer_id = known.id order by t.lease for no key update) locked;
    with asked as materialized (
        select m.id collate "C" as id, m.n, coalesce(f.body, m.body) as body,
            coalesce(f.traceparent, m.traceparent) as traceparent, coalesce(f.aggregate_hash, m.hash) as hash
        from unnest($5, $6, $7, $8) with ordinality m (id, body, traceparent, hash, n)
        left join inbox.failed_claim f on f.message_id = m.id collate "C" and f.consumer_id = known.id
    ), forgotten as (
        delete from inbox.outcome o
        where o.message_id = any(array(select a.id from asked a where a.body is not null)) and o.consumer_id + 0 = known.id
            and o.status = 'processed' and o.is_erased is null
            -- Its handler has only just committed, and the row that it ran from is about to go.
            and not exists (select from inbox.parked p where p.message_id = o.message_id and p.consumer_id = known.id)
        returning o.*
    ), settled as (
        delete from inbox.failed_claim f
        where f.message_id = any(array(select o.message_id from forgotten o)) and f.consumer_id = known.id
    ), recorded as (
        insert into inbox.action (consumer_id, message_id, action, actor, reason)
        select known.id, o.message_id, 'rerun', $3, $4 from forgotten o
    )
    insert into inbox.parked (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id, correlation_id,
        rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds, due_at, attempts, is_reused)
    select known.id, o.message_id, a.hash % partitions, o.event_type, o.aggregate_type, o.aggregate_id, o.correlation_id,
        0, o.stream_sequence, o.enqueued_at, clock_timestamp(), a.traceparent, a.body, o.fingerprint,
        known.ordering <> 'none', now(), o.attempts, inbox.is_shared(known.id, o.message_id)
    from forgotten o join asked a on a.id = o.message_id order by a.n;
    get diagnostics parked = row_count;
    return parked;
end
$_$;


ALTER FUNCTION inbox.rerun(consumer text, queue text, actor text, reason text, message_ids text[], bodies bytea[], traceparents text[], aggregate_hashes bigint[]) OWNER TO jetbox;

--
-- Name: resolve_shown(text, text, text, text, bigint, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.resolve_shown(action text, consumer text, queue text, message_id text, last_action bigint, actor text, reason text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    -- This comes first, since it waits for a correction that is being made.
    is_done boolean := case $1
        when 'retry' then inbox.retry($2, $3, $4, $6, $7)
        when 'discard' then inbox.discard($2, $3, $4, $6, $7) end;
    corrector text := (
        select h.actor from inbox.history h
        where h.message_id = $4 collate "C" and (h.consumer, h.queue) = ($2 collate "C", $3 collate "C")
            and h.action = 'correct' and h.id + 0 > $5
        limit 1);
begin
    if corrector is not null then
        raise using errcode = 'JB002', message = format('%s has corrected message %s since it was shown', corrector, $4);
    end if;
    return is_done;
end
$_$;


ALTER FUNCTION inbox.resolve_shown(action text, consumer text, queue text, message_id text, last_action bigint, actor text, reason text) OWNER TO jetbox;

--
-- Name: retire(integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.retire(consumer_id integer) RETURNS void
    LANGUAGE sql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    update inbox.consumer c set retired = true where c.id = $1
$_$;


ALTER FUNCTION inbox.retire(consumer_id integer) OWNER TO jetbox;

--
-- Name: retry(text, text, text, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.retry(consumer text, queue text, message_id text, actor text, reason text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    message_id text collate "C" := $3;
begin
    perform from inbox.partition t join inbox.parked p using (consumer_id, partition)
    where p.message_id = message_id and p.consumer_id = known.id for no key update of t;
    update inbox.parked p
    set dead = false, holds = known.ordering <> 'none', strikes = 0, crashes = 0, due_at = clock_timestamp(),
        updated_at = clock_timestamp(), failed_handler = null, awaited_since = null, is_revived = false
    where p.message_id = message_id and p.consumer_id = known.id;
    if found then
        insert into inbox.action (consumer_id, message_id, action, actor, reason)
        values (known.id, message_id, 'retry', actor, reason);
    end if;
    return found;
end
$_$;


ALTER FUNCTION inbox.retry(consumer text, queue text, message_id text, actor text, reason text) OWNER TO jetbox;

--
-- Name: revive(integer, uuid[], text, interval, interval, interval); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.revive(consumer_id integer, leases uuid[], handler text, suspect_for interval, worked_ago interval, outage_limit interval) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    AS $_$
declare
    owned integer[] := array(select t.partition from inbox.partition t where t.lease = any(leases));
    oldest text[];
    latest_death timestamptz;
begin
    update inbox.parked set awaited_since = now() where ctid = any(array(
        select p.ctid from inbox.parked p
        where (p.consumer_id, p.failed_handler) = ($1, handler collate "C") and p.awaited_since is null
            and p.updated_at > now() - suspect_for
        limit 1000 for update skip locked));
    oldest := array(
        select p.message_id from inbox.parked p
        where (p.consumer_id, p.failed_handler) = ($1, handler collate "C") and p.awaited_since is not null
            and p.partition = any(owned)
        order by p.updated_at limit 1000);
    if oldest = '{}' then
        return false;
    end if;

    owned := array(select t.partition from inbox.partition t where t.lease = any(leases) for no key update skip locked);
    update inbox.parked p set failed_handler = null, awaited_since = null
    where p.message_id = any(oldest) and p.consumer_id + 0 = $1 and p.partition = any(owned)
        and (p.awaited_since < now() - outage_limit or not p.dead);
    update inbox.parked p
    set dead = false, is_revived = true, failed_handler = null, awaited_since = null, strikes = 0, due_at = now(),
        holds = (select c.ordering <> 'none' from inbox.consumer c where c.id = $1)
    where p.message_id = any(oldest) and p.consumer_id + 0 = $1 and p.partition = any(owned)
        and p.awaited_since is not null and p.updated_at < now() - worked_ago;
    if not found then
        select p.updated_at into latest_death from inbox.parked p
        where (p.consumer_id, p.failed_handler) = ($1, handler collate "C") and p.awaited_since is not null
            and p.partition = any(owned)
        order by p.updated_at desc limit 1;
        update inbox.parked p set due_at = now()
        where p.message_id = oldest[1] and p.consumer_id = $1 and p.partition = any(owned) and p.due_at is null
            and p.awaited_since is not null
            and latest_death < now() - least(greatest((now() - p.awaited_since) / 4, '2s'), '25s');
    end if;
    return true;
end
$_$;


ALTER FUNCTION inbox.revive(consumer_id integer, leases uuid[], handler text, suspect_for interval, worked_ago interval, outage_limit interval) OWNER TO jetbox;

--
-- Name: revoke_tokens(uuid); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.revoke_tokens(lease uuid) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
begin
    delete from inbox.delivery d where d.ctid = any(array(
        select t.ctid from inbox.partition p join inbox.delivery t using (consumer_id, partition)
        where p.lease = $1 and t.lease <> $1 for update of t skip locked));
end
$_$;


ALTER FUNCTION inbox.revoke_tokens(lease uuid) OWNER TO jetbox;

--
-- Name: rewind(text, text, timestamp with time zone, boolean, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.rewind(consumer text, queue text, since timestamp with time zone, rerun_ignored boolean, actor text, reason text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION inbox.rewind(consumer text, queue text, since timestamp with time zone, rerun_ignored boolean, actor text, reason text) OWNER TO jetbox;

--
-- Name: set_paused(text, text, boolean, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.set_paused(consumer text, queue text, paused boolean, actor text, reason text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION inbox.set_paused(consumer text, queue text, paused boolean, actor text, reason text) OWNER TO jetbox;

--
-- Name: split_partitions(integer, integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.split_partitions(consumer_id integer, partitions integer) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;


ALTER FUNCTION inbox.split_partitions(consumer_id integer, partitions integer) OWNER TO jetbox;

--
-- Name: stop_work(integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.stop_work(consumer_id integer) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    if not exists (select from inbox.consumer c where c.id = $1 and (c.paused_at is not null or c.unfinished is not null)) then
        return null;
    elsif inbox.is_working($1) then
        return false;
    end if;
    -- Every claim of an instance checks its row. One that was frozen can go on claiming until this has committed.
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    if found then
        return false;
    end if;
    -- The requests of a sidecar that has died may still wait in the application. A token that is locked is being claimed.
    delete from inbox.delivery where ctid = any(array(
        select d.ctid from inbox.delivery d where d.consumer_id = $1 for update skip locked));
    return not exists (select from inbox.delivery d where d.consumer_id = $1)
        and not exists (select from inbox.partition p, pg_stat_activity a
                        where p.consumer_id = $1 and starts_with(a.application_name, 'jetbox ' || p.owner));
end
$_$;


ALTER FUNCTION inbox.stop_work(consumer_id integer) OWNER TO jetbox;

--
-- Name: summarize(integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.summarize(consumer_id integer) RETURNS TABLE(retrying bigint, held bigint, dead bigint, dead_of_outage bigint, first_enqueued timestamp with time zone, first_delivered timestamp with time zone, first_message_id text, oldest_dead_seconds double precision, top_error text, latest_error text, failed_claim_answer text, resolved_per_second double precision)
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $_$
begin
    return query
    select count(*) filter (where p.due_at is not null and not p.dead), count(*) filter (where p.due_at is null and not p.dead),
        count(*) filter (where p.dead), count(p.awaited_since) filter (where p.dead),
        min(p.enqueued_at) filter (where not p.dead), min(p.delivered_at) filter (where not p.dead),
        (select o.message_id from inbox.parked o where o.consumer_id = $1 and not o.dead order by o.enqueued_at limit 1),
        extract(epoch from now() - min(p.updated_at) filter (where p.dead))::float8,
        mode() within group (order by left(p.last_error, 300)),
        (select left(l.last_error, 300) from inbox.parked l where l.consumer_id = $1 and l.last_error is not null
         order by l.updated_at desc limit 1),
        (select left(f.answer, 300) from inbox.failed_claim f where f.consumer_id = $1 order by f.noted_at desc limit 1),
        (select count(*) / 10.0::float8 from inbox.outcome o
         where o.consumer_id = $1 and o.resolved_at between now() - interval '10s' and now() and o.resolved_at > '-infinity')
    from inbox.parked p where p.consumer_id = $1;
end
$_$;


ALTER FUNCTION inbox.summarize(consumer_id integer) OWNER TO jetbox;

--
-- Name: sweep_consumers(); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.sweep_consumers() RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION inbox.sweep_consumers() OWNER TO jetbox;

--
-- Name: take(uuid, integer, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.take(lease uuid, consumer_id integer, message_id text) RETURNS SETOF inbox.parked
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
#variable_conflict use_variable
declare
    taken inbox.parked;
begin
    select * into taken from inbox.parked p where p.message_id = message_id and p.consumer_id = consumer_id;
    if (taken.due_at <= clock_timestamp()) is not true then
        return;
    elsif exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = consumer_id) then
        perform inbox.unpark(lease, message_id, null, null);
    elsif (taken.dead or taken.is_revived) and inbox.is_overtaken(taken, '{}') then
        perform inbox.fence(lease);
        update inbox.parked p set dead = true, holds = false, due_at = null, failed_handler = null, awaited_since = null
        where p.message_id = message_id and p.consumer_id = consumer_id;
        perform inbox.wake(consumer_id, taken.aggregate_type, taken.aggregate_id);
    elsif (select (h.rank, h.arrival) < (taken.rank, taken.arrival)
           from inbox.first_holder(consumer_id, taken.aggregate_type, taken.aggregate_id) h)
    then
        perform inbox.fence(lease);
        update inbox.parked p set due_at = null where p.message_id = message_id and p.consumer_id = consumer_id;
        -- The holder may have gone before the lock was taken.
        perform inbox.wake(consumer_id, taken.aggregate_type, taken.aggregate_id);
    else
        return next taken;
    end if;
end
$$;


ALTER FUNCTION inbox.take(lease uuid, consumer_id integer, message_id text) OWNER TO jetbox;

--
-- Name: take_publishers_row(); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.take_publishers_row() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION inbox.take_publishers_row() OWNER TO jetbox;

--
-- Name: tally(integer); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.tally(consumer_id integer) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return (select coalesce(json_object_agg(t.status, t.count), '{}') from (
        select o.status, count(*) from inbox.outcome o where o.consumer_id = $1 group by 1
        union all
        select case when p.dead then 'dead' else 'waiting' end, count(*) from inbox.parked p
        where p.consumer_id = $1 group by 1) t);
end
$_$;


ALTER FUNCTION inbox.tally(consumer_id integer) OWNER TO jetbox;

--
-- Name: token_mark(text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.token_mark(message_id text) RETURNS text
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select left(encode(sha256(textsend(split_part($1 collate "C", ' #', 1))), 'hex'), 8)
$_$;


ALTER FUNCTION inbox.token_mark(message_id text) OWNER TO jetbox;

--
-- Name: unpark(uuid, text, interval, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.unpark(lease uuid, message_id text, ran_for interval, instance text) RETURNS text[]
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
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


ALTER FUNCTION inbox.unpark(lease uuid, message_id text, ran_for interval, instance text) OWNER TO jetbox;

--
-- Name: unpark_all(integer, uuid[], text[], interval, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.unpark_all(consumer_id integer, leases uuid[], message_ids text[], ran_for interval, instance text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '5s'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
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
$_$;


ALTER FUNCTION inbox.unpark_all(consumer_id integer, leases uuid[], message_ids text[], ran_for interval, instance text) OWNER TO jetbox;

--
-- Name: wake(integer, text, text); Type: FUNCTION; Schema: inbox; Owner: jetbox
--

CREATE FUNCTION inbox.wake(consumer_id integer, aggregate_type text, aggregate_id text) RETURNS text[]
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    holder record := inbox.first_holder($1, $2, $3);
    last_rank bigint := coalesce(holder.rank, 9223372036854775807);
    woken text[];
begin
    with due as (
        update inbox.parked p set due_at = clock_timestamp()
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = ($3, $2, $1) and p.due_at is null and not p.dead
            and (p.rank, p.arrival) <= (last_rank, coalesce(holder.arrival, 9223372036854775807))
        returning p.message_id
    )
    select array(table due) into woken;
    return woken;
end
$_$;


ALTER FUNCTION inbox.wake(consumer_id integer, aggregate_type text, aggregate_id text) OWNER TO jetbox;

--
-- Name: _sqlx_migrations; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);


ALTER TABLE inbox._sqlx_migrations OWNER TO jetbox;

--
-- Name: action; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.action (
    id bigint NOT NULL,
    consumer_id integer,
    message_id text COLLATE pg_catalog."C",
    action text NOT NULL,
    actor text NOT NULL,
    reason text NOT NULL,
    acted_at timestamp with time zone DEFAULT now() NOT NULL,
    consumer text COLLATE pg_catalog."C",
    queue text COLLATE pg_catalog."C",
    old_value json,
    new_value json,
    aggregate_type text COLLATE pg_catalog."C",
    aggregate_id text COLLATE pg_catalog."C"
);


ALTER TABLE inbox.action OWNER TO jetbox;

--
-- Name: action_id_seq; Type: SEQUENCE; Schema: inbox; Owner: jetbox
--

ALTER TABLE inbox.action ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME inbox.action_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: attempt; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.attempt (
    consumer_id integer NOT NULL,
    message_id text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    started_at timestamp with time zone NOT NULL,
    finished_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    instance text,
    error text,
    answer text
);
ALTER TABLE ONLY inbox.attempt ALTER COLUMN error SET STATISTICS 0;
ALTER TABLE ONLY inbox.attempt ALTER COLUMN answer SET STATISTICS 0;


ALTER TABLE inbox.attempt OWNER TO jetbox;

--
-- Name: attempt_report; Type: VIEW; Schema: inbox; Owner: jetbox
--

CREATE VIEW inbox.attempt_report AS
 SELECT a.consumer_id,
    c.name AS consumer,
    c.queue,
    a.message_id,
    a.number,
    a.started_at,
    a.finished_at,
    a.instance,
    a.error,
    a.answer
   FROM (inbox.attempt a
     JOIN inbox.consumer c ON ((c.id = a.consumer_id)));


ALTER TABLE inbox.attempt_report OWNER TO jetbox;

--
-- Name: consumer_id_seq; Type: SEQUENCE; Schema: inbox; Owner: jetbox
--

ALTER TABLE inbox.consumer ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME inbox.consumer_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: failed_claim; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.failed_claim (
    consumer_id integer NOT NULL,
    message_id text NOT NULL COLLATE pg_catalog."C",
    aggregate_hash bigint NOT NULL,
    noted_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    answer text NOT NULL,
    traceparent text,
    body bytea NOT NULL
);
ALTER TABLE ONLY inbox.failed_claim ALTER COLUMN answer SET STATISTICS 0;
ALTER TABLE ONLY inbox.failed_claim ALTER COLUMN traceparent SET STATISTICS 0;
ALTER TABLE ONLY inbox.failed_claim ALTER COLUMN body SET STATISTICS 0;


ALTER TABLE inbox.failed_claim OWNER TO jetbox;

--
-- Name: instance; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.instance (
    id uuid NOT NULL,
    consumer_id integer NOT NULL,
    name text NOT NULL,
    beat bigint DEFAULT 0 NOT NULL,
    leaving boolean DEFAULT false NOT NULL,
    joined_at timestamp with time zone DEFAULT now() NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    contract json NOT NULL
)
WITH (fillfactor='50');


ALTER TABLE inbox.instance OWNER TO jetbox;

--
-- Name: consumer_report; Type: VIEW; Schema: inbox; Owner: jetbox
--

CREATE VIEW inbox.consumer_report AS
 SELECT c.id,
    c.name,
    c.queue,
    c.namespace,
    c.identity,
    inbox.home() AS home,
    c.owner,
    c.start_at,
    c.pruned_before,
    c.history_from,
    c.retired AS is_retired,
    c.unfinished,
    c.imports,
    c.paused_at,
    (EXTRACT(epoch FROM c.latency_objective))::double precision AS latency_objective,
    (EXTRACT(epoch FROM c.dead_letter_objective))::double precision AS dead_letter_objective,
    (EXTRACT(epoch FROM c.retention))::double precision AS retention,
    (EXTRACT(epoch FROM (now() - c.created_at)))::double precision AS age_seconds,
    ( SELECT count(*) AS count
           FROM inbox.instance i
          WHERE ((i.consumer_id = c.id) AND (i.expires_at > now()))) AS instances,
    ( SELECT format('%s: %s'::text, a.actor, "left"(a.reason, 500)) AS format
           FROM inbox.action a
          WHERE ((c.paused_at IS NOT NULL) AND (a.message_id IS NULL) AND (a.consumer_id = c.id) AND (a.action = 'pause'::text))
          ORDER BY (a.id + 0) DESC
         LIMIT 1) AS paused_by,
    p.checkpoints,
    p.generations,
    p.numbers,
    p.gaps,
    p.seconds_at_gap,
    p.owners,
    p.has_read,
    f.failed_claims,
    f.last_failed_claim
   FROM inbox.consumer c,
    LATERAL ( SELECT COALESCE(array_agg(COALESCE(p_1.sequence, (0)::bigint) ORDER BY p_1.partition), '{}'::bigint[]) AS checkpoints,
            COALESCE(array_agg(p_1.generation ORDER BY p_1.partition), '{}'::integer[]) AS generations,
            COALESCE(array_agg(GREATEST(p_1.number, p_1.reached, (0)::bigint) ORDER BY p_1.partition), '{}'::bigint[]) AS numbers,
            COALESCE(array_agg(p_1.partition ORDER BY p_1.partition) FILTER (WHERE (p_1.gap_at IS NOT NULL)), '{}'::integer[]) AS gaps,
            (EXTRACT(epoch FROM (now() - min(p_1.gap_at))))::double precision AS seconds_at_gap,
            COALESCE(array_agg(DISTINCT i.name), '{}'::text[]) AS owners,
            COALESCE(bool_or((p_1.epoch > 0)), false) AS has_read
           FROM (inbox.partition p_1
             LEFT JOIN inbox.instance i ON (((i.id = p_1.owner) AND (i.expires_at > now()))))
          WHERE (p_1.consumer_id = c.id)) p,
    LATERAL ( SELECT count(*) AS failed_claims,
            max(f_1.noted_at) AS last_failed_claim
           FROM inbox.failed_claim f_1
          WHERE (f_1.consumer_id = c.id)) f;


ALTER TABLE inbox.consumer_report OWNER TO jetbox;

--
-- Name: contract_report; Type: VIEW; Schema: inbox; Owner: jetbox
--

CREATE VIEW inbox.contract_report AS
 SELECT DISTINCT ON (c.queue, c.name, (said.said)::text) said.said AS contract
   FROM ((inbox.consumer c
     LEFT JOIN inbox.instance i ON (((i.consumer_id = c.id) AND (i.expires_at > now()))))
     CROSS JOIN LATERAL COALESCE(i.contract, c.contract) said(said))
  WHERE (NOT c.retired);


ALTER TABLE inbox.contract_report OWNER TO jetbox;

--
-- Name: delivery; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE UNLOGGED TABLE inbox.delivery (
    enqueued_at timestamp with time zone NOT NULL,
    delivered_at timestamp with time zone NOT NULL,
    stream_sequence bigint NOT NULL,
    fingerprint bigint,
    key uuid NOT NULL,
    lease uuid NOT NULL,
    consumer_id integer NOT NULL,
    partition integer NOT NULL,
    attempts integer NOT NULL,
    timeout integer NOT NULL,
    message_id text NOT NULL COLLATE pg_catalog."C",
    event_type text COLLATE pg_catalog."C",
    aggregate_type text COLLATE pg_catalog."C",
    aggregate_id text COLLATE pg_catalog."C",
    correlation_id text COLLATE pg_catalog."C"
);


ALTER TABLE inbox.delivery OWNER TO jetbox;

--
-- Name: delivery_seal; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.delivery_seal (
    is_only_row boolean DEFAULT true NOT NULL,
    seal text DEFAULT gen_random_uuid() NOT NULL,
    CONSTRAINT delivery_seal_is_only_row_check CHECK (is_only_row)
);


ALTER TABLE inbox.delivery_seal OWNER TO jetbox;

--
-- Name: failed_message; Type: VIEW; Schema: inbox; Owner: jetbox
--

CREATE VIEW inbox.failed_message AS
 SELECT p.arrival AS cursor,
        CASE
            WHEN p.dead THEN 'deadLetter'::text
            ELSE 'retrying'::text
        END AS kind,
    c.queue,
    c.name AS consumer,
    p.message_id,
    p.event_type,
    p.aggregate_type,
    p.aggregate_id,
    p.last_error AS error,
    p.updated_at AS failed_at,
    ( SELECT count(*) AS count
           FROM inbox.parked h
          WHERE (((h.aggregate_id = p.aggregate_id) AND (h.aggregate_type = p.aggregate_type) AND (h.consumer_id = p.consumer_id)) AND p.holds AND (NOT h.dead) AND (ROW(h.rank, h.arrival) > ROW(p.rank, p.arrival)))) AS held,
    ARRAY( SELECT h.message_id
           FROM inbox.parked h
          WHERE (((h.aggregate_id = p.aggregate_id) AND (h.aggregate_type = p.aggregate_type) AND (h.consumer_id = p.consumer_id)) AND p.holds AND (NOT h.dead) AND (ROW(h.rank, h.arrival) > ROW(p.rank, p.arrival)))
          ORDER BY h.rank, h.arrival
         LIMIT 20) AS followers,
    p.body,
    ( SELECT COALESCE(max((a.id + 0)), (0)::bigint) AS "coalesce"
           FROM inbox.action a
          WHERE (a.message_id = p.message_id)) AS last_action,
    p.correlation_id,
    p.attempts,
    p.enqueued_at
   FROM (inbox.parked p
     JOIN inbox.consumer c ON ((c.id = p.consumer_id)))
  WHERE (p.last_error IS NOT NULL);


ALTER TABLE inbox.failed_message OWNER TO jetbox;

--
-- Name: history; Type: VIEW; Schema: inbox; Owner: jetbox
--

CREATE VIEW inbox.history AS
 SELECT a.id,
    a.consumer_id AS owner_id,
    a.acted_at,
    a.actor,
    a.action,
    COALESCE(c.queue, a.queue) AS queue,
    COALESCE(c.name, a.consumer) AS consumer,
    a.message_id,
    a.reason,
    a.old_value,
    a.new_value,
    ((a.action = 'retry'::text) AND (( SELECT true AS bool
           FROM inbox.action b
          WHERE ((b.message_id = a.message_id) AND (b.acted_at = a.acted_at) AND (b.action = 'correct'::text))
         LIMIT 1) IS NOT NULL)) AS is_part_of_correction,
    (a.aggregate_id IS NOT NULL) AS has_payloads
   FROM (inbox.action a
     LEFT JOIN inbox.consumer c ON ((c.id = a.consumer_id)));


ALTER TABLE inbox.history OWNER TO jetbox;

--
-- Name: outcome; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.outcome (
    enqueued_at timestamp with time zone NOT NULL,
    delivered_at timestamp with time zone NOT NULL,
    resolved_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    stream_sequence bigint NOT NULL,
    consumer_id integer NOT NULL,
    attempts integer NOT NULL,
    message_id text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL,
    event_type text COLLATE pg_catalog."C",
    aggregate_type text COLLATE pg_catalog."C",
    aggregate_id text COLLATE pg_catalog."C",
    correlation_id text COLLATE pg_catalog."C",
    fingerprint bigint,
    is_erased boolean
);


ALTER TABLE inbox.outcome OWNER TO jetbox;

--
-- Name: message_status; Type: VIEW; Schema: inbox; Owner: jetbox
--

CREATE VIEW inbox.message_status AS
 SELECT c.name AS consumer,
    c.queue,
    o.message_id,
    o.event_type,
    o.aggregate_type,
    o.aggregate_id,
    o.correlation_id,
    o.status,
    o.attempts,
    ( SELECT a.error
           FROM inbox.attempt a
          WHERE ((a.message_id = o.message_id) AND (a.consumer_id = o.consumer_id) AND (a.error IS NOT NULL) AND ((o.attempts > 1) OR (o.status = 'discarded'::text)))
          ORDER BY a.number DESC
         LIMIT 1) AS last_error,
    o.resolved_at AS updated_at,
    o.enqueued_at,
    o.delivered_at,
    o.stream_sequence,
    NULL::timestamp with time zone AS due_at,
    o.consumer_id
   FROM (inbox.outcome o
     JOIN inbox.consumer c ON ((c.id = o.consumer_id)))
UNION ALL
 SELECT c.name AS consumer,
    c.queue,
    p.message_id,
    p.event_type,
    p.aggregate_type,
    p.aggregate_id,
    p.correlation_id,
        CASE
            WHEN p.dead THEN 'dead'::text
            WHEN ( SELECT true AS bool
               FROM inbox.parked e
              WHERE (((e.aggregate_id = p.aggregate_id) AND (e.aggregate_type = p.aggregate_type)) AND (e.consumer_id = p.consumer_id) AND e.holds AND (ROW(e.rank, e.arrival) < ROW(p.rank, p.arrival)))
              ORDER BY e.rank, e.arrival
             LIMIT 1) THEN 'held'::text
            ELSE 'retrying'::text
        END AS status,
    p.attempts,
    p.last_error,
    p.updated_at,
    p.enqueued_at,
    p.delivered_at,
    p.stream_sequence,
    NULLIF(p.due_at, 'infinity'::timestamp with time zone) AS due_at,
    p.consumer_id
   FROM (inbox.parked p
     JOIN inbox.consumer c ON ((c.id = p.consumer_id)))
  WHERE (NOT (EXISTS ( SELECT
           FROM inbox.outcome o
          WHERE ((o.message_id = p.message_id) AND (o.consumer_id = p.consumer_id)))));


ALTER TABLE inbox.message_status OWNER TO jetbox;

--
-- Name: message_report; Type: VIEW; Schema: inbox; Owner: jetbox
--

CREATE VIEW inbox.message_report AS
 SELECT s.consumer,
    s.queue,
    s.message_id,
    s.event_type,
    s.aggregate_type,
    s.aggregate_id,
    s.correlation_id,
    s.status,
    s.attempts,
    s.last_error,
    s.updated_at,
    s.enqueued_at,
    s.delivered_at,
    s.stream_sequence,
    s.due_at,
    s.consumer_id,
    b.message_id AS blocker,
    (b.last_error IS NOT NULL) AS blocker_has_failed,
    ( SELECT f.answer
           FROM inbox.failed_claim f
          WHERE ((f.consumer_id = s.consumer_id) AND (f.message_id = s.message_id))) AS failed_claim
   FROM (inbox.message_status s
     LEFT JOIN LATERAL ( SELECT p.message_id,
            p.last_error
           FROM inbox.parked p
          WHERE ((s.status = 'held'::text) AND p.holds AND ((p.aggregate_id = s.aggregate_id) AND (p.aggregate_type = s.aggregate_type) AND (p.consumer_id = s.consumer_id)))
          ORDER BY p.rank, p.arrival
         LIMIT 1) b ON (true));


ALTER TABLE inbox.message_report OWNER TO jetbox;

--
-- Name: parked_arrival_seq; Type: SEQUENCE; Schema: inbox; Owner: jetbox
--

ALTER TABLE inbox.parked ALTER COLUMN arrival ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME inbox.parked_arrival_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: processed_message; Type: VIEW; Schema: inbox; Owner: jetbox
--

CREATE VIEW inbox.processed_message AS
 SELECT c.name AS consumer,
    c.queue,
    o.message_id,
    o.resolved_at AS processed_at
   FROM (inbox.outcome o
     JOIN inbox.consumer c ON ((c.id = o.consumer_id)))
  WHERE (o.status = 'processed'::text);


ALTER TABLE inbox.processed_message OWNER TO jetbox;

--
-- Name: schema_version; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.schema_version (
    version bigint DEFAULT 5 NOT NULL,
    works_from bigint NOT NULL
);

ALTER TABLE ONLY inbox.schema_version REPLICA IDENTITY FULL;


ALTER TABLE inbox.schema_version OWNER TO jetbox;

--
-- Name: trouble; Type: TABLE; Schema: inbox; Owner: jetbox
--

CREATE TABLE inbox.trouble (
    id uuid NOT NULL,
    reported_at timestamp with time zone NOT NULL,
    report json NOT NULL
);


ALTER TABLE inbox.trouble OWNER TO jetbox;

--
-- Name: trouble_report; Type: VIEW; Schema: inbox; Owner: jetbox
--

CREATE VIEW inbox.trouble_report AS
 SELECT (trouble.report)::text AS report,
    (abs(EXTRACT(epoch FROM (now() - trouble.reported_at))))::double precision AS age
   FROM inbox.trouble;


ALTER TABLE inbox.trouble_report OWNER TO jetbox;

--
-- Name: effect; Type: TABLE; Schema: public; Owner: jetbox
--

CREATE TABLE public.effect (
    message_id text
);


ALTER TABLE public.effect OWNER TO jetbox;

--
-- Data for Name: _sqlx_migrations; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	inbox	2026-12-31 11:39:01.673595+00	t	\\xf7d80b54d5e120ff5df6e069d8b4756f549bb0c3698eb8b58ec83a8d9efecc1b551efa6039477fea5b24cb1454898495	34042338
2	parked batches	2026-12-31 11:39:01.720175+00	t	\\xc287f4218bdc2157d460e371935b5de6506a0b366797bf3fed06f826d8539838b6337d45ecc991bc34c20e47d6b01435	25998620
3	reused ids and copies	2026-12-31 11:39:01.762044+00	t	\\x7f47b96c592e7b905c0900e7aa8dcf3cb18775e64464def0c29f666c7335ae3efbd23192041acd1e891a9390ef1aaaec	53526388
4	push and operations	2026-12-31 11:39:01.817665+00	t	\\x058778078211c09893915968e5c95c9d96e0e0a4e4822c844ecee09d977a9008742883712a24cf16aba66b53bd732b1f	28996824
5	numbers	2026-12-31 11:39:01.851017+00	t	\\xd8d301dc1249454e0d46b51b3a2d2a8b598fa861957b96512326f96e804e28d0e091d6303f752f0bfc919db6da649fed	67526841
\.


--
-- Data for Name: action; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.action (id, consumer_id, message_id, action, actor, reason, acted_at, consumer, queue, old_value, new_value, aggregate_type, aggregate_id) FROM stdin;
1	1	discarded	discard	kim	only a test	2026-12-31 11:39:02.914238+00	\N	\N	\N	\N	\N	\N
\.


--
-- Data for Name: attempt; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.attempt (consumer_id, message_id, number, started_at, finished_at, instance, error, answer) FROM stdin;
1	retrying	1	2026-12-31 11:39:02.809715+00	2026-12-31 11:39:02.813746+00	vm:12405	ledger is busy	\N
1	discarded	1	2026-12-31 11:39:02.826951+00	2026-12-31 11:39:02.827463+00	vm:12405	a test order	\N
1	also	1	2026-12-31 11:39:02.827433+00	2026-12-31 11:39:02.828789+00	vm:12405	account 4711 is closed	\N
1	dead	1	2026-12-31 11:39:02.840198+00	2026-12-31 11:39:02.840264+00	vm:12405	account 17 is closed	\N
1	discarded	2	2026-12-31 11:39:02.850822+00	2026-12-31 11:39:02.851017+00	vm:12405	a test order	\N
1	also	2	2026-12-31 11:39:02.852981+00	2026-12-31 11:39:02.853117+00	vm:12405	account 4711 is closed	\N
1	dead	2	2026-12-31 11:39:02.876352+00	2026-12-31 11:39:02.876492+00	vm:12405	account 17 is closed	\N
\.


--
-- Data for Name: consumer; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.consumer (id, name, queue, namespace, start_at, ordering, owner, latency_objective, dead_letter_objective, retention, contract, pruned_before, retired, created_at, history_from, paused_at, unfinished, has_grown, identity, accepted_through, imports) FROM stdin;
1	points	orders	outbox	\N	strict	team-loyalty	00:10:00	\N	720:00:00	{\n  "queue": "orders",\n  "consumer": "points",\n  "events": [\n    {\n      "eventType": "OrderPaid",\n      "eventVersion": 1,\n      "schema": null\n    }\n  ],\n  "ignores": [\n    "OrderSeen"\n  ]\n}	\N	f	2026-12-31 11:39:02.373317+00	\N	\N	\N	f	bbda5abc-b27b-400a-b7cc-1037bd9894c4	0	{}
\.


--
-- Data for Name: delivery; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.delivery (enqueued_at, delivered_at, stream_sequence, fingerprint, key, lease, consumer_id, partition, attempts, timeout, message_id, event_type, aggregate_type, aggregate_id, correlation_id) FROM stdin;
\.


--
-- Data for Name: delivery_seal; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.delivery_seal (is_only_row, seal) FROM stdin;
\.


--
-- Data for Name: failed_claim; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.failed_claim (consumer_id, message_id, aggregate_hash, noted_at, answer, traceparent, body) FROM stdin;
\.


--
-- Data for Name: instance; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.instance (id, consumer_id, name, beat, leaving, joined_at, expires_at, contract) FROM stdin;
\.


--
-- Data for Name: outcome; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.outcome (enqueued_at, delivered_at, resolved_at, stream_sequence, consumer_id, attempts, message_id, status, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint, is_erased) FROM stdin;
2026-12-31 11:39:02.249384+00	2026-12-31 11:39:02.821302+00	2026-12-31 11:39:02.832391+00	1	1	1	processed	processed	OrderPaid	Order	ord-processed	req-processed	-6246679580521161083	\N
2026-12-31 11:39:02.270256+00	2026-12-31 11:39:02.826527+00	2026-12-31 11:39:02.841144+00	2	1	0	ignored	ignored	OrderSeen	Order	ord-ignored	req-ignored	1332045773439988773	\N
2026-12-31 11:39:02.341488+00	2026-12-31 11:39:02.788761+00	2026-12-31 11:39:02.917723+00	6	1	2	discarded	discarded	OrderPaid	Order	ord-discarded	req-discarded	-2868217879390122082	\N
\.


--
-- Data for Name: parked; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.parked (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id, correlation_id, rank, arrival, stream_sequence, enqueued_at, delivered_at, traceparent, body, holds, dead, due_at, attempts, strikes, crashes, running_in, running_alone, last_error, updated_at, fingerprint, is_reused, failed_handler, awaited_since, is_revived) FROM stdin;
1	retrying	1	OrderPaid	Order	ord-retrying	req-retrying	6	1	5	2026-12-31 11:39:02.315658+00	2026-12-31 11:39:02.78902+00	\N	\\x7b226d6573736167654964223a227265747279696e67222c226576656e7454797065223a224f7264657250616964222c226576656e7456657273696f6e223a312c2261676772656761746554797065223a224f72646572222c226167677265676174654964223a226f72642d7265747279696e67222c226f636375727265644174223a22323032362d31322d33315431313a33393a30322e3331353537355a222c22656e7175657565644174223a22323032362d31322d33315431313a33393a30322e3331353635385a222c22636f7272656c6174696f6e4964223a227265712d7265747279696e67222c227061796c6f6164223a7b22706f7374706f6e65223a20226c65646765722069732062757379227d7d	t	f	2026-12-31 12:26:55.636623+00	1	1	0	\N	f	ledger is busy	2026-12-31 11:39:02.813422+00	5646875778958572308	f	\N	\N	f
1	dead.held	15	OrderPaid	Order	ord-dead	req-dead.held	4	5	7	2026-12-31 11:39:02.30667+00	2026-12-31 11:39:02.821402+00	\N	\\x7b226d6573736167654964223a22646561642e68656c64222c226576656e7454797065223a224f7264657250616964222c226576656e7456657273696f6e223a312c2261676772656761746554797065223a224f72646572222c226167677265676174654964223a226f72642d64656164222c226f636375727265644174223a22323032362d31322d33315431313a33393a30322e3330353132315a222c22656e7175657565644174223a22323032362d31322d33315431313a33393a30322e3330363637305a222c22636f7272656c6174696f6e4964223a227265712d646561642e68656c64222c227061796c6f6164223a7b7d7d	t	f	\N	0	0	0	\N	f	\N	2026-12-31 11:39:02.849605+00	7193806137316564911	f	\N	\N	f
1	also	9	OrderPaid	Order	ord-also	req-also	5	3	4	2026-12-31 11:39:02.313741+00	2026-12-31 11:39:02.803609+00	\N	\\x7b226d6573736167654964223a22616c736f222c226576656e7454797065223a224f7264657250616964222c226576656e7456657273696f6e223a312c2261676772656761746554797065223a224f72646572222c226167677265676174654964223a226f72642d616c736f222c226f636375727265644174223a22323032362d31322d33315431313a33393a30322e3331333636345a222c22656e7175657565644174223a22323032362d31322d33315431313a33393a30322e3331333734315a222c22636f7272656c6174696f6e4964223a227265712d616c736f222c227061796c6f6164223a7b2272656a656374223a20226163636f756e74203437313120697320636c6f736564227d7d	t	t	\N	2	1	0	\N	f	account 4711 is closed	2026-12-31 11:39:02.853046+00	660553703341693909	f	OrderPaid v1	\N	f
1	dead	15	OrderPaid	Order	ord-dead	req-dead	3	4	3	2026-12-31 11:39:02.273945+00	2026-12-31 11:39:02.821361+00	\N	\\x7b226d6573736167654964223a2264656164222c226576656e7454797065223a224f7264657250616964222c226576656e7456657273696f6e223a312c2261676772656761746554797065223a224f72646572222c226167677265676174654964223a226f72642d64656164222c226f636375727265644174223a22323032362d31322d33315431313a33393a30322e3237333834375a222c22656e7175657565644174223a22323032362d31322d33315431313a33393a30322e3237333934355a222c22636f7272656c6174696f6e4964223a227265712d64656164222c227061796c6f6164223a7b2272656a656374223a20226163636f756e7420313720697320636c6f736564227d7d	t	t	\N	2	2	0	\N	f	account 17 is closed	2026-12-31 11:39:02.876166+00	2207412996967652015	f	OrderPaid v1	\N	f
\.


--
-- Data for Name: partition; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.partition (consumer_id, partition, owner, lease, epoch, generation, sequence, stored_at_nanos, rewound_to, number, reached, gap_through, gap_at) FROM stdin;
1	4	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	5	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	6	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	7	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	8	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	9	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	10	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	11	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	12	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	13	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	14	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	15	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	0	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	1	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	2	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
1	3	\N	\N	1	670703365	7	1798717142518181467	\N	1798717142935562915	\N	\N	\N
\.


--
-- Data for Name: schema_version; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.schema_version (version, works_from) FROM stdin;
5	5
\.


--
-- Data for Name: trouble; Type: TABLE DATA; Schema: inbox; Owner: jetbox
--

COPY inbox.trouble (id, reported_at, report) FROM stdin;
da5cbff6-1701-41ad-b9ce-f7dca2d8dc84	2026-12-31 11:39:02.776558+00	{"id":"da5cbff6-1701-41ad-b9ce-f7dca2d8dc84","process":"vm:12405","consumer":["points","orders"],"database":"points","troubles":[{"queue":null,"task":"waiting for the stream","cause":"broker-unreachable","error":"NATS is unavailable: there is no stream outbox_orders; a relay makes it once the queue exists","seconds":0.251358323,"endedSecondsAgo":0.145349204}]}
\.


--
-- Data for Name: effect; Type: TABLE DATA; Schema: public; Owner: jetbox
--

COPY public.effect (message_id) FROM stdin;
processed
\.


--
-- Name: action_id_seq; Type: SEQUENCE SET; Schema: inbox; Owner: jetbox
--

SELECT pg_catalog.setval('inbox.action_id_seq', 1, true);


--
-- Name: consumer_id_seq; Type: SEQUENCE SET; Schema: inbox; Owner: jetbox
--

SELECT pg_catalog.setval('inbox.consumer_id_seq', 1, true);


--
-- Name: parked_arrival_seq; Type: SEQUENCE SET; Schema: inbox; Owner: jetbox
--

SELECT pg_catalog.setval('inbox.parked_arrival_seq', 5, true);


--
-- Name: _sqlx_migrations _sqlx_migrations_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);


--
-- Name: action action_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.action
    ADD CONSTRAINT action_pkey PRIMARY KEY (id);


--
-- Name: attempt attempt_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.attempt
    ADD CONSTRAINT attempt_pkey PRIMARY KEY (message_id, consumer_id, number);


--
-- Name: consumer consumer_name_queue_key; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.consumer
    ADD CONSTRAINT consumer_name_queue_key UNIQUE (name, queue);


--
-- Name: consumer consumer_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.consumer
    ADD CONSTRAINT consumer_pkey PRIMARY KEY (id);


--
-- Name: delivery delivery_key_key; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.delivery
    ADD CONSTRAINT delivery_key_key UNIQUE (key);


--
-- Name: delivery delivery_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.delivery
    ADD CONSTRAINT delivery_pkey PRIMARY KEY (consumer_id, partition, message_id);


--
-- Name: delivery_seal delivery_seal_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.delivery_seal
    ADD CONSTRAINT delivery_seal_pkey PRIMARY KEY (is_only_row);


--
-- Name: failed_claim failed_claim_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.failed_claim
    ADD CONSTRAINT failed_claim_pkey PRIMARY KEY (consumer_id, message_id);


--
-- Name: instance instance_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.instance
    ADD CONSTRAINT instance_pkey PRIMARY KEY (id);


--
-- Name: outcome outcome_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.outcome
    ADD CONSTRAINT outcome_pkey PRIMARY KEY (message_id, consumer_id);


--
-- Name: parked parked_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (message_id, consumer_id);


--
-- Name: partition partition_lease_key; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.partition
    ADD CONSTRAINT partition_lease_key UNIQUE (lease);


--
-- Name: partition partition_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.partition
    ADD CONSTRAINT partition_pkey PRIMARY KEY (consumer_id, partition);


--
-- Name: trouble trouble_pkey; Type: CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.trouble
    ADD CONSTRAINT trouble_pkey PRIMARY KEY (id);


--
-- Name: action_aggregate; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX action_aggregate ON inbox.action USING btree (aggregate_id) WHERE (aggregate_id IS NOT NULL);


--
-- Name: action_message; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX action_message ON inbox.action USING btree (message_id);


--
-- Name: outcome_age; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX outcome_age ON inbox.outcome USING btree (consumer_id, resolved_at) WHERE (resolved_at > '-infinity'::timestamp with time zone);


--
-- Name: outcome_aggregate; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX outcome_aggregate ON inbox.outcome USING btree (aggregate_id);


--
-- Name: outcome_correlation; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX outcome_correlation ON inbox.outcome USING btree (correlation_id) WHERE (correlation_id IS NOT NULL);


--
-- Name: parked_age; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX parked_age ON inbox.parked USING btree (consumer_id, partition, enqueued_at) WHERE ((NOT dead) AND (enqueued_at > '-infinity'::timestamp with time zone));


--
-- Name: parked_awaited; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX parked_awaited ON inbox.parked USING btree (consumer_id, failed_handler, updated_at) WHERE (awaited_since IS NOT NULL);


--
-- Name: parked_correlation; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX parked_correlation ON inbox.parked USING btree (correlation_id) WHERE (correlation_id IS NOT NULL);


--
-- Name: parked_due; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX parked_due ON inbox.parked USING btree (consumer_id, due_at) WHERE (due_at IS NOT NULL);


--
-- Name: parked_failed; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX parked_failed ON inbox.parked USING btree (arrival) WHERE (last_error IS NOT NULL);


--
-- Name: parked_next; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX parked_next ON inbox.parked USING btree (consumer_id, ((
CASE
    WHEN (attempts > 0) THEN 'retry '::text
    ELSE 'first '::text
END || COALESCE(event_type, ''::text))), NULLIF(due_at, 'infinity'::timestamp with time zone)) WHERE (NULLIF(due_at, 'infinity'::timestamp with time zone) IS NOT NULL);


--
-- Name: parked_order; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX parked_order ON inbox.parked USING btree (aggregate_id, aggregate_type, consumer_id, rank, arrival);


--
-- Name: parked_revivable; Type: INDEX; Schema: inbox; Owner: jetbox
--

CREATE INDEX parked_revivable ON inbox.parked USING btree (consumer_id, failed_handler, updated_at) WHERE ((failed_handler IS NOT NULL) AND (awaited_since IS NULL));


--
-- Name: instance admit_program; Type: TRIGGER; Schema: inbox; Owner: jetbox
--

CREATE TRIGGER admit_program BEFORE INSERT OR UPDATE ON inbox.instance FOR EACH ROW EXECUTE FUNCTION inbox.admit_program();


--
-- Name: delivery claim_needs_transaction; Type: TRIGGER; Schema: inbox; Owner: jetbox
--

CREATE CONSTRAINT TRIGGER claim_needs_transaction AFTER DELETE ON inbox.delivery DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN ((current_setting('jetbox.claimed_at'::text, true) <> ''::text)) EXECUTE FUNCTION inbox.refuse_lone_claim();


--
-- Name: _sqlx_migrations take_publishers_row; Type: TRIGGER; Schema: inbox; Owner: jetbox
--

CREATE TRIGGER take_publishers_row BEFORE INSERT ON inbox._sqlx_migrations FOR EACH ROW EXECUTE FUNCTION inbox.take_publishers_row();

ALTER TABLE inbox._sqlx_migrations ENABLE REPLICA TRIGGER take_publishers_row;


--
-- Name: schema_version take_publishers_row; Type: TRIGGER; Schema: inbox; Owner: jetbox
--

CREATE TRIGGER take_publishers_row BEFORE INSERT ON inbox.schema_version FOR EACH ROW EXECUTE FUNCTION inbox.take_publishers_row();

ALTER TABLE inbox.schema_version ENABLE REPLICA TRIGGER take_publishers_row;


--
-- Name: action action_consumer_id_fkey; Type: FK CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.action
    ADD CONSTRAINT action_consumer_id_fkey FOREIGN KEY (consumer_id) REFERENCES inbox.consumer(id) ON DELETE CASCADE;


--
-- Name: failed_claim failed_claim_consumer_id_fkey; Type: FK CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.failed_claim
    ADD CONSTRAINT failed_claim_consumer_id_fkey FOREIGN KEY (consumer_id) REFERENCES inbox.consumer(id) ON DELETE CASCADE;


--
-- Name: instance instance_consumer_id_fkey; Type: FK CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.instance
    ADD CONSTRAINT instance_consumer_id_fkey FOREIGN KEY (consumer_id) REFERENCES inbox.consumer(id) ON DELETE CASCADE;


--
-- Name: parked parked_consumer_id_fkey; Type: FK CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.parked
    ADD CONSTRAINT parked_consumer_id_fkey FOREIGN KEY (consumer_id) REFERENCES inbox.consumer(id) ON DELETE CASCADE;


--
-- Name: partition partition_consumer_id_fkey; Type: FK CONSTRAINT; Schema: inbox; Owner: jetbox
--

ALTER TABLE ONLY inbox.partition
    ADD CONSTRAINT partition_consumer_id_fkey FOREIGN KEY (consumer_id) REFERENCES inbox.consumer(id) ON DELETE CASCADE;


--
-- Name: SCHEMA inbox; Type: ACL; Schema: -; Owner: jetbox
--

GRANT USAGE ON SCHEMA inbox TO on_call;


--
-- Name: FUNCTION accept_failed_claims(consumer text, queue text, actor text, reason text, through timestamp with time zone); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.accept_failed_claims(consumer text, queue text, actor text, reason text, through timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION accept_gap(consumer text, queue text, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.accept_gap(consumer text, queue text, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION admit_program(); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.admit_program() FROM PUBLIC;


--
-- Name: FUNCTION alias(message_id text, fingerprint bigint); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.alias(message_id text, fingerprint bigint) FROM PUBLIC;


--
-- Name: FUNCTION begin_attempt(lease uuid, message_id text, process uuid, alone boolean); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.begin_attempt(lease uuid, message_id text, process uuid, alone boolean) FROM PUBLIC;


--
-- Name: FUNCTION begin_import(consumer text, queue text, import text, ids bigint, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.begin_import(consumer text, queue text, import text, ids bigint, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION begin_reset(consumer text, queue text, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.begin_reset(consumer text, queue text, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION claim(consumer_id integer, status text, attempts integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.claim(consumer_id integer, status text, attempts integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint) FROM PUBLIC;


--
-- Name: FUNCTION claim_all(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.claim_all(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]) FROM PUBLIC;


--
-- Name: FUNCTION claim_delivery(token text, message_id text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.claim_delivery(token text, message_id text) FROM PUBLIC;


--
-- Name: FUNCTION claim_next(consumer_id integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint, instance uuid, beat bigint, name text, statement_limit text, idle_limit text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.claim_next(consumer_id integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, rank bigint, fingerprint bigint, instance uuid, beat bigint, name text, statement_limit text, idle_limit text) FROM PUBLIC;


--
-- Name: FUNCTION claim_parked(consumer_id integer, status text, message_ids text[], versions timestamp with time zone[], leads boolean[]); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.claim_parked(consumer_id integer, status text, message_ids text[], versions timestamp with time zone[], leads boolean[]) FROM PUBLIC;


--
-- Name: FUNCTION continue_import(consumer_id integer, import text, message_ids text[]); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.continue_import(consumer_id integer, import text, message_ids text[]) FROM PUBLIC;


--
-- Name: FUNCTION continue_reset(consumer_id integer, gone_through timestamp with time zone); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.continue_reset(consumer_id integer, gone_through timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION correct(consumer text, queue text, message_id text, read_body bytea, body bytea, old_payload json, new_payload json, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.correct(consumer text, queue text, message_id text, read_body bytea, body bytea, old_payload json, new_payload json, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION delete_consumer(consumer text, queue text, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.delete_consumer(consumer text, queue text, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION discard(consumer text, queue text, message_id text, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.discard(consumer text, queue text, message_id text, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer) FROM PUBLIC;


--
-- Name: FUNCTION erase_messages(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], enqueued_at timestamp with time zone[], fingerprints bigint[], actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.erase_messages(consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], enqueued_at timestamp with time zone[], fingerprints bigint[], actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION erase_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[], is_stream_searched boolean, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.erase_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[], is_stream_searched boolean, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION exchange_tokens(consumer_id integer, steps text[], leases uuid[], partitions integer[], attempts integer[], timeout integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.exchange_tokens(consumer_id integer, steps text[], leases uuid[], partitions integer[], attempts integer[], timeout integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamp with time zone[], delivered_at timestamp with time zone[], stream_sequences bigint[], fingerprints bigint[]) FROM PUBLIC;


--
-- Name: FUNCTION fail(lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean, dead boolean, holds boolean, retry_in interval, handler text, is_outage boolean); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.fail(lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean, dead boolean, holds boolean, retry_in interval, handler text, is_outage boolean) FROM PUBLIC;


--
-- Name: TABLE partition; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.partition TO on_call;


--
-- Name: FUNCTION fence(lease uuid); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.fence(lease uuid) FROM PUBLIC;


--
-- Name: TABLE consumer; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.consumer TO on_call;


--
-- Name: FUNCTION find_consumer(consumer text, queue text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.find_consumer(consumer text, queue text) FROM PUBLIC;


--
-- Name: FUNCTION first_holder(consumer_id integer, aggregate_type text, aggregate_id text, OUT rank bigint, OUT arrival bigint); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.first_holder(consumer_id integer, aggregate_type text, aggregate_id text, OUT rank bigint, OUT arrival bigint) FROM PUBLIC;


--
-- Name: FUNCTION forget_some(consumer_id integer, kept text[], kept_through timestamp with time zone); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.forget_some(consumer_id integer, kept text[], kept_through timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION grant_access(role text, job text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.grant_access(role text, job text) FROM PUBLIC;


--
-- Name: FUNCTION has_alias(consumer_id integer, message_id text, fingerprint bigint); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.has_alias(consumer_id integer, message_id text, fingerprint bigint) FROM PUBLIC;


--
-- Name: TABLE parked; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.parked TO on_call;


--
-- Name: FUNCTION is_overtaken(letter inbox.parked, except_ids text[]); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.is_overtaken(letter inbox.parked, except_ids text[]) FROM PUBLIC;


--
-- Name: FUNCTION is_shared(consumer_id integer, message_id text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.is_shared(consumer_id integer, message_id text) FROM PUBLIC;


--
-- Name: FUNCTION known(consumer_id integer, message_ids text[], fingerprints bigint[]); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.known(consumer_id integer, message_ids text[], fingerprints bigint[]) FROM PUBLIC;


--
-- Name: FUNCTION make_way(consumer_id integer, message_id text, fingerprint bigint); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.make_way(consumer_id integer, message_id text, fingerprint bigint) FROM PUBLIC;


--
-- Name: FUNCTION note_failed_claim(consumer_id integer, message_id text, aggregate_hash bigint, answer text, traceparent text, body bytea, ran_for interval, instance text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.note_failed_claim(consumer_id integer, message_id text, aggregate_hash bigint, answer text, traceparent text, body bytea, ran_for interval, instance text) FROM PUBLIC;


--
-- Name: FUNCTION park(lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, outbox_position bigint, traceparent text, body bytea, fingerprint bigint); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.park(lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamp with time zone, delivered_at timestamp with time zone, stream_sequence bigint, outbox_position bigint, traceparent text, body bytea, fingerprint bigint) FROM PUBLIC;


--
-- Name: FUNCTION pause_for_target(consumer_id integer, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.pause_for_target(consumer_id integer, reason text) FROM PUBLIC;


--
-- Name: FUNCTION prune(consumer_id integer, retention interval, batch integer); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.prune(consumer_id integer, retention interval, batch integer) FROM PUBLIC;


--
-- Name: FUNCTION refuse_lone_claim(); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.refuse_lone_claim() FROM PUBLIC;


--
-- Name: FUNCTION rerun(consumer text, queue text, actor text, reason text, message_ids text[], bodies bytea[], traceparents text[], aggregate_hashes bigint[]); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.rerun(consumer text, queue text, actor text, reason text, message_ids text[], bodies bytea[], traceparents text[], aggregate_hashes bigint[]) FROM PUBLIC;


--
-- Name: FUNCTION retry(consumer text, queue text, message_id text, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.retry(consumer text, queue text, message_id text, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION revive(consumer_id integer, leases uuid[], handler text, suspect_for interval, worked_ago interval, outage_limit interval); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.revive(consumer_id integer, leases uuid[], handler text, suspect_for interval, worked_ago interval, outage_limit interval) FROM PUBLIC;


--
-- Name: FUNCTION revoke_tokens(lease uuid); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.revoke_tokens(lease uuid) FROM PUBLIC;


--
-- Name: FUNCTION rewind(consumer text, queue text, since timestamp with time zone, rerun_ignored boolean, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.rewind(consumer text, queue text, since timestamp with time zone, rerun_ignored boolean, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION set_paused(consumer text, queue text, paused boolean, actor text, reason text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.set_paused(consumer text, queue text, paused boolean, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION split_partitions(consumer_id integer, partitions integer); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.split_partitions(consumer_id integer, partitions integer) FROM PUBLIC;


--
-- Name: FUNCTION stop_work(consumer_id integer); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.stop_work(consumer_id integer) FROM PUBLIC;


--
-- Name: FUNCTION sweep_consumers(); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.sweep_consumers() FROM PUBLIC;


--
-- Name: FUNCTION take(lease uuid, consumer_id integer, message_id text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.take(lease uuid, consumer_id integer, message_id text) FROM PUBLIC;


--
-- Name: FUNCTION take_publishers_row(); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.take_publishers_row() FROM PUBLIC;


--
-- Name: FUNCTION token_mark(message_id text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.token_mark(message_id text) FROM PUBLIC;


--
-- Name: FUNCTION unpark(lease uuid, message_id text, ran_for interval, instance text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.unpark(lease uuid, message_id text, ran_for interval, instance text) FROM PUBLIC;


--
-- Name: FUNCTION unpark_all(consumer_id integer, leases uuid[], message_ids text[], ran_for interval, instance text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.unpark_all(consumer_id integer, leases uuid[], message_ids text[], ran_for interval, instance text) FROM PUBLIC;


--
-- Name: FUNCTION wake(consumer_id integer, aggregate_type text, aggregate_id text); Type: ACL; Schema: inbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION inbox.wake(consumer_id integer, aggregate_type text, aggregate_id text) FROM PUBLIC;


--
-- Name: TABLE _sqlx_migrations; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox._sqlx_migrations TO on_call;


--
-- Name: TABLE action; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.action TO on_call;


--
-- Name: TABLE attempt; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.attempt TO on_call;


--
-- Name: TABLE attempt_report; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.attempt_report TO on_call;


--
-- Name: TABLE failed_claim; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.failed_claim TO on_call;


--
-- Name: TABLE instance; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.instance TO on_call;


--
-- Name: TABLE consumer_report; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.consumer_report TO on_call;


--
-- Name: TABLE contract_report; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.contract_report TO on_call;


--
-- Name: TABLE delivery; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.delivery TO on_call;


--
-- Name: TABLE delivery_seal; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.delivery_seal TO on_call;


--
-- Name: TABLE failed_message; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.failed_message TO on_call;


--
-- Name: TABLE history; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.history TO on_call;


--
-- Name: TABLE outcome; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.outcome TO on_call;


--
-- Name: TABLE message_status; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.message_status TO on_call;


--
-- Name: TABLE message_report; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.message_report TO on_call;


--
-- Name: TABLE processed_message; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.processed_message TO on_call;


--
-- Name: TABLE schema_version; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.schema_version TO on_call;


--
-- Name: TABLE trouble; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.trouble TO on_call;


--
-- Name: TABLE trouble_report; Type: ACL; Schema: inbox; Owner: jetbox
--

GRANT SELECT ON TABLE inbox.trouble_report TO on_call;


--
-- PostgreSQL database dump complete
--


