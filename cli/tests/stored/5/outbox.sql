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

ALTER TABLE IF EXISTS ONLY outbox.replay DROP CONSTRAINT IF EXISTS replay_queue_id_fkey;
ALTER TABLE IF EXISTS ONLY outbox.relay_state DROP CONSTRAINT IF EXISTS relay_state_queue_id_fkey;
ALTER TABLE IF EXISTS ONLY outbox.failure DROP CONSTRAINT IF EXISTS failure_queue_id_fkey;
ALTER TABLE IF EXISTS ONLY outbox.consumer DROP CONSTRAINT IF EXISTS consumer_queue_id_fkey;
ALTER TABLE IF EXISTS ONLY outbox.action DROP CONSTRAINT IF EXISTS action_queue_id_fkey;
DROP TRIGGER IF EXISTS take_publishers_row ON outbox.schema_version;
DROP TRIGGER IF EXISTS take_publishers_row ON outbox._sqlx_migrations;
DROP TRIGGER IF EXISTS admit_program ON outbox.relay_state;
DROP INDEX IF EXISTS outbox.taken_back_age;
DROP INDEX IF EXISTS outbox.schedule_due;
DROP INDEX IF EXISTS outbox.schedule_cancelled;
DROP INDEX IF EXISTS outbox.schedule_aggregate;
DROP INDEX IF EXISTS outbox.receipt_unsent;
DROP INDEX IF EXISTS outbox.receipt_sequence;
DROP INDEX IF EXISTS outbox.message_correlation;
DROP INDEX IF EXISTS outbox.message_causation;
DROP INDEX IF EXISTS outbox.message_aggregate;
DROP INDEX IF EXISTS outbox.log_pruned;
DROP INDEX IF EXISTS outbox.log_age;
DROP INDEX IF EXISTS outbox.action_message;
ALTER TABLE IF EXISTS ONLY outbox.trouble DROP CONSTRAINT IF EXISTS trouble_pkey;
ALTER TABLE IF EXISTS ONLY outbox.taken_back DROP CONSTRAINT IF EXISTS taken_back_pkey;
ALTER TABLE IF EXISTS ONLY outbox.schedule DROP CONSTRAINT IF EXISTS schedule_pkey;
ALTER TABLE IF EXISTS ONLY outbox.replay DROP CONSTRAINT IF EXISTS replay_pkey;
ALTER TABLE IF EXISTS ONLY outbox.relay_state DROP CONSTRAINT IF EXISTS relay_state_pkey;
ALTER TABLE IF EXISTS ONLY outbox.receipt DROP CONSTRAINT IF EXISTS receipt_pkey;
ALTER TABLE IF EXISTS ONLY outbox.queue DROP CONSTRAINT IF EXISTS queue_pkey;
ALTER TABLE IF EXISTS ONLY outbox.queue DROP CONSTRAINT IF EXISTS queue_name_key;
ALTER TABLE IF EXISTS ONLY outbox.message DROP CONSTRAINT IF EXISTS message_pkey;
ALTER TABLE IF EXISTS ONLY outbox.message DROP CONSTRAINT IF EXISTS message_message_id_queue_id_key;
ALTER TABLE IF EXISTS ONLY outbox.log DROP CONSTRAINT IF EXISTS log_pkey;
ALTER TABLE IF EXISTS ONLY outbox.hole DROP CONSTRAINT IF EXISTS hole_pkey;
ALTER TABLE IF EXISTS ONLY outbox.failure DROP CONSTRAINT IF EXISTS failure_queue_id_aggregate_id_aggregate_type_key;
ALTER TABLE IF EXISTS ONLY outbox.failure DROP CONSTRAINT IF EXISTS failure_pkey;
ALTER TABLE IF EXISTS ONLY outbox.deleted_queue DROP CONSTRAINT IF EXISTS deleted_queue_pkey;
ALTER TABLE IF EXISTS ONLY outbox.consumer DROP CONSTRAINT IF EXISTS consumer_pkey;
ALTER TABLE IF EXISTS ONLY outbox.action DROP CONSTRAINT IF EXISTS action_pkey;
ALTER TABLE IF EXISTS ONLY outbox._sqlx_migrations DROP CONSTRAINT IF EXISTS _sqlx_migrations_pkey;
DROP VIEW IF EXISTS outbox.trouble_report;
DROP TABLE IF EXISTS outbox.trouble;
DROP TABLE IF EXISTS outbox.taken_back;
DROP TABLE IF EXISTS outbox.schema_version;
DROP SEQUENCE IF EXISTS outbox.schedule_position;
DROP TABLE IF EXISTS outbox.replay;
DROP VIEW IF EXISTS outbox.queue_report;
DROP SEQUENCE IF EXISTS outbox.position_1;
DROP VIEW IF EXISTS outbox.message_report;
DROP TABLE IF EXISTS outbox.log;
DROP TABLE IF EXISTS outbox.hole;
DROP VIEW IF EXISTS outbox.history;
DROP VIEW IF EXISTS outbox.failed_message;
DROP VIEW IF EXISTS outbox.message_status;
DROP TABLE IF EXISTS outbox.schedule;
DROP TABLE IF EXISTS outbox.relay_state;
DROP TABLE IF EXISTS outbox.receipt;
DROP TABLE IF EXISTS outbox.queue;
DROP TABLE IF EXISTS outbox.message;
DROP TABLE IF EXISTS outbox.failure;
DROP VIEW IF EXISTS outbox.deleted_queue_report;
DROP TABLE IF EXISTS outbox.deleted_queue;
DROP TABLE IF EXISTS outbox.action;
DROP TABLE IF EXISTS outbox._sqlx_migrations;
DROP FUNCTION IF EXISTS outbox.unsent(queue_id integer, OUT backlog bigint, OUT age interval);
DROP FUNCTION IF EXISTS outbox.unpublished(queue_id integer);
DROP FUNCTION IF EXISTS outbox.traffic(queue_id integer);
DROP FUNCTION IF EXISTS outbox.take_publishers_row();
DROP FUNCTION IF EXISTS outbox.sweep_queue(queue_id integer);
DROP FUNCTION IF EXISTS outbox.survey(queue_ids integer[]);
DROP FUNCTION IF EXISTS outbox.settings(queue_id integer);
DROP FUNCTION IF EXISTS outbox.set_paused(queue text, paused boolean);
DROP FUNCTION IF EXISTS outbox.seal(queue_id integer);
DROP FUNCTION IF EXISTS outbox.resolve_failure(action text, queue text, message_id text, actor text, reason text);
DROP FUNCTION IF EXISTS outbox.resendable(queue_id integer, positions bigint[]);
DROP FUNCTION IF EXISTS outbox.request_replay(queue_id integer, positions bigint[], tag integer);
DROP FUNCTION IF EXISTS outbox.report_place(queue_id integer, name text, identity uuid, numbers bigint[], since timestamp with time zone, is_shared boolean);
DROP FUNCTION IF EXISTS outbox.release_due(queue_id integer);
DROP FUNCTION IF EXISTS outbox.release_aggregate(queue_id integer, aggregate_type text, aggregate_id text);
DROP FUNCTION IF EXISTS outbox.release(queue_id integer, delayed bigint[]);
DROP FUNCTION IF EXISTS outbox.refuse_queue(name text);
DROP FUNCTION IF EXISTS outbox.refuse_other_encodings(VARIADIC names_and_values text[]);
DROP FUNCTION IF EXISTS outbox.refuse(name text, value text, rule text);
DROP FUNCTION IF EXISTS outbox.record_change(queue text, action text, actor text, reason text, old_value json, new_value json);
DROP FUNCTION IF EXISTS outbox.realign_positions(queue_id integer);
DROP FUNCTION IF EXISTS outbox.queue_id(name text);
DROP FUNCTION IF EXISTS outbox.published_before(queue_id integer, numbers bigint[]);
DROP FUNCTION IF EXISTS outbox.prune_unsent(queue_id integer);
DROP FUNCTION IF EXISTS outbox.prune(queue_id integer, through bigint);
DROP FUNCTION IF EXISTS outbox.pressure(queue text, OUT slow_down boolean, OUT reason text, OUT retry_after_seconds integer);
DROP FUNCTION IF EXISTS outbox.positions(queue_id integer);
DROP FUNCTION IF EXISTS outbox.position_from_end(queue_id integer, skipped integer);
DROP FUNCTION IF EXISTS outbox.position_before(queue_id integer, moment timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.page(queue_id integer, after bigint, through bigint, ids text[], most integer);
DROP FUNCTION IF EXISTS outbox.number_before(queue_id integer, moment timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.note_gone(queue_id integer, numbers bigint[], sequences bigint[], after bigint, young_since timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.move_queue(queue text, namespace text);
DROP FUNCTION IF EXISTS outbox.messages_of(queue_id integer, aggregate_types text[], aggregate_ids text[]);
DROP FUNCTION IF EXISTS outbox.messages_at(queue_id integer, positions bigint[]);
DROP FUNCTION IF EXISTS outbox.mend();
DROP FUNCTION IF EXISTS outbox.measure_consumers(queue_id integer);
DROP TABLE IF EXISTS outbox.consumer;
DROP FUNCTION IF EXISTS outbox.may_resend(queue_id integer, "position" bigint, recorded_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.may_append(aggregate_ids text[]);
DROP FUNCTION IF EXISTS outbox.lower_anchor(queue_id integer);
DROP FUNCTION IF EXISTS outbox.legible(value text);
DROP FUNCTION IF EXISTS outbox.is_repeat(queue_id integer, message_id text, event_type text, event_version integer, aggregate_type text, aggregate_id text, payload text);
DROP FUNCTION IF EXISTS outbox.is_behind(queue_id integer, message_id text, enqueued_at timestamp with time zone, stored_at timestamp with time zone, lacking interval);
DROP FUNCTION IF EXISTS outbox.id_text(name text, id anyelement);
DROP FUNCTION IF EXISTS outbox.home();
DROP FUNCTION IF EXISTS outbox.hold_relay(queue_id integer);
DROP FUNCTION IF EXISTS outbox.grow_queue(queue text, partitions integer, actor text, reason text);
DROP FUNCTION IF EXISTS outbox.grant_access(role text, job text);
DROP FUNCTION IF EXISTS outbox.forget_pruned(queue_id integer, young_since timestamp with time zone, OUT forgotten bigint, OUT young bigint);
DROP FUNCTION IF EXISTS outbox.forget_consumer(queue_id integer, name text, identities uuid[], inbox text, actor text, reason text);
DROP FUNCTION IF EXISTS outbox.find_messages(ids text[], causes text[], most integer);
DROP FUNCTION IF EXISTS outbox.find_header(queue_id integer, name text, value text, before bigint, OUT positions bigint[], OUT examined bigint, OUT next bigint);
DROP FUNCTION IF EXISTS outbox.expect_holes(queue_id integer, sequences bigint[], aggregates text[], actor text, reason text);
DROP FUNCTION IF EXISTS outbox.erase(queue_id integer, positions bigint[], fingerprints bigint[], actor text, reason text);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload jsonb, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload json, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.delete_queue(queue text, checked_through bigint, actor text, reason text);
DROP FUNCTION IF EXISTS outbox.create_queue(name text, partitions integer, replicas integer, owner text, max_payload_bytes integer, outbox_retention interval, stream_retention interval, stream_max_bytes bigint, max_backlog bigint, max_age interval, max_retention interval);
DROP FUNCTION IF EXISTS outbox.count_scheduled(queue_id integer, due_before timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.count_lost(queue_id integer, messages bigint);
DROP FUNCTION IF EXISTS outbox.copies_after(queue_id integer, sequence bigint, most integer);
DROP FUNCTION IF EXISTS outbox.contents_at(queue_id integer, positions bigint[]);
DROP FUNCTION IF EXISTS outbox.checked_headers(headers text);
DROP FUNCTION IF EXISTS outbox.cancel(queue text, message_id text);
DROP FUNCTION IF EXISTS outbox.cancel(queue text, message_id anycompatible);
DROP FUNCTION IF EXISTS outbox.begin_erasure(queue_id integer, aggregate_types text[], aggregate_ids text[]);
DROP FUNCTION IF EXISTS outbox.backlog(queue_id integer, numbers bigint[], published_before timestamp with time zone, OUT messages bigint, OUT first_published_at timestamp with time zone, OUT first_enqueued_at timestamp with time zone);
DROP FUNCTION IF EXISTS outbox.append_all(queue text, event_types text[], aggregate_types text[], aggregate_ids text[], payloads text[], event_versions integer[], message_ids text[], occurred_at timestamp with time zone[], correlation_ids text[], causation_ids text[], traceparents text[], headers text[]);
DROP FUNCTION IF EXISTS outbox.append(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, headers text);
DROP FUNCTION IF EXISTS outbox.adopt_queue(queue text, actor text, reason text);
DROP FUNCTION IF EXISTS outbox.admit_relay();
DROP FUNCTION IF EXISTS outbox.admit_program();
DROP FUNCTION IF EXISTS outbox.add_positions(queue_id integer);
DROP DOMAIN IF EXISTS outbox.queue_name;
DROP DOMAIN IF EXISTS outbox.event_type_name;
DROP SCHEMA IF EXISTS outbox;
--
-- Name: outbox; Type: SCHEMA; Schema: -; Owner: jetbox
--

CREATE SCHEMA outbox;


ALTER SCHEMA outbox OWNER TO jetbox;

--
-- Name: event_type_name; Type: DOMAIN; Schema: outbox; Owner: jetbox
--

CREATE DOMAIN outbox.event_type_name AS text;


ALTER DOMAIN outbox.event_type_name OWNER TO jetbox;

--
-- Name: queue_name; Type: DOMAIN; Schema: outbox; Owner: jetbox
--

CREATE DOMAIN outbox.queue_name AS text;


ALTER DOMAIN outbox.queue_name OWNER TO jetbox;

--
-- Name: add_positions(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.add_positions(queue_id integer) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET client_min_messages TO 'warning'
    AS $$
begin
    -- With a larger cache, a later enqueue in another session could draw a lower position.
    execute format('create sequence if not exists outbox.%I cache 1', 'position_' || queue_id);
end
$$;


ALTER FUNCTION outbox.add_positions(queue_id integer) OWNER TO jetbox;

--
-- Name: admit_program(); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.admit_program() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    perform outbox.admit_relay();
    return new;
end
$$;


ALTER FUNCTION outbox.admit_program() OWNER TO jetbox;

--
-- Name: admit_relay(); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.admit_relay() RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    if current_setting('application_name') = 'jetbox-relay'
        and coalesce(nullif(current_setting('jetbox.schema_version', true), '')::bigint, 1) < 5
    then
        -- It would otherwise stay the leader, and keep newer relays out.
        perform pg_advisory_unlock_all();
        raise object_not_in_prerequisite_state using
            message = 'this relay is too old for the outbox schema, which has been migrated; upgrade the relay';
    end if;
end
$$;


ALTER FUNCTION outbox.admit_relay() OWNER TO jetbox;

--
-- Name: adopt_queue(text, text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.adopt_queue(queue text, actor text, reason text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    adopted integer := outbox.queue_id($1);
begin
    update outbox.relay_state s set is_copy = false, is_adopting = true where s.queue_id = adopted;
    insert into outbox.action (queue_id, action, actor, reason) values (adopted, 'adopt', $2, $3);
end
$_$;


ALTER FUNCTION outbox.adopt_queue(queue text, actor text, reason text) OWNER TO jetbox;

--
-- Name: append(text, text, text, text, text, integer, text, timestamp with time zone, text, text, text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.append(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, headers text) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
#variable_conflict use_variable
declare
    queue_id integer;
    max_payload_bytes integer;
begin
    select q.id, q.max_payload_bytes into queue_id, max_payload_bytes
    from outbox.queue q where q.name = queue collate "C";
    if octet_length(payload) <= max_payload_bytes and (
        pg_sequence_last_value('outbox.schedule_position') is null
            and current_setting('synchronous_commit') <> 'off' and getdatabaseencoding() = 'UTF8'
        or outbox.may_append(array[aggregate_id]))
    then
        -- From here on as in outbox.enqueue, and for the same reasons.
        if pg_current_xact_id() is not null and not pg_try_advisory_xact_lock_shared(x'4a425857'::integer, queue_id)
        then
            perform pg_notify('outbox_wake', queue_id::text);
        end if;
        insert into outbox.message (position, enqueued_at, occurred_at, queue_id, event_version, message_id, event_type,
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers)
        values (nextval(('outbox.position_' || queue_id)::regclass), clock_timestamp(), coalesce(occurred_at, now()),
            queue_id, event_version, message_id, event_type, aggregate_type, aggregate_id, correlation_id, causation_id,
            traceparent, payload, headers::jsonb)
        on conflict on constraint message_message_id_queue_id_key do nothing;
        if found then
            return message_id;
        end if;
    end if;
    return outbox.enqueue($1, $2::outbox.event_type_name, $3, $4, $5, $6, $7, $8, $9, $10, $11, null, $12);
end
$_$;


ALTER FUNCTION outbox.append(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, headers text) OWNER TO jetbox;

--
-- Name: append_all(text, text[], text[], text[], text[], integer[], text[], timestamp with time zone[], text[], text[], text[], text[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.append_all(queue text, event_types text[], aggregate_types text[], aggregate_ids text[], payloads text[], event_versions integer[], message_ids text[], occurred_at timestamp with time zone[], correlation_ids text[], causation_ids text[], traceparents text[], headers text[]) RETURNS text[]
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
declare
    owner integer;
    positions regclass;
    drawn bigint[];
begin
    select q.id, ('outbox.position_' || q.id)::regclass into owner, positions from outbox.queue q
    where q.name = $1 collate "C" and q.max_payload_bytes >= all(select octet_length(unnest($5)));
    if found and (
        pg_sequence_last_value('outbox.schedule_position') is null
            and current_setting('synchronous_commit') <> 'off' and getdatabaseencoding() = 'UTF8'
        or outbox.may_append($4))
    then
        if pg_current_xact_id() is not null and not pg_try_advisory_xact_lock_shared(x'4a425857'::integer, owner) then
            perform pg_notify('outbox_wake', owner::text);
        end if;
        with added as (
            insert into outbox.message (position, enqueued_at, occurred_at, queue_id, event_version, message_id,
                event_type, aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers)
            select nextval(positions), clock_timestamp(), coalesce(m.occurred_at, now()), owner, m.event_version, m.id,
                m.event_type, m.aggregate_type, m.aggregate_id, m.correlation_id, m.causation_id, m.traceparent,
                m.payload, m.headers::jsonb
            from (select unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8), unnest($9),
                      unnest($10), unnest($11), unnest($12)
            ) m (event_type, aggregate_type, aggregate_id, payload, event_version, id, occurred_at, correlation_id,
                causation_id, traceparent, headers)
            on conflict on constraint message_message_id_queue_id_key do nothing
            returning position
        )
        select array_agg(position) into drawn from added;
        if cardinality(drawn) = cardinality($2) then
            return $7;
        end if;
        -- An id is taken. If its message gives it up, the new one must still come in its turn, so all begin again.
        delete from outbox.message
        where ctid = any(array(select (select m.ctid from outbox.message m where m.queue_id = owner and m.position = one)
                               from unnest(drawn) one));
    end if;
    return array(
        select outbox.enqueue($1, a::outbox.event_type_name, b, c, d, e, f, g, h, i, j, null, k)
        from unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) with ordinality m (a, b, c, d, e, f, g, h, i, j, k, n)
        order by n);
end
$_$;


ALTER FUNCTION outbox.append_all(queue text, event_types text[], aggregate_types text[], aggregate_ids text[], payloads text[], event_versions integer[], message_ids text[], occurred_at timestamp with time zone[], correlation_ids text[], causation_ids text[], traceparents text[], headers text[]) OWNER TO jetbox;

--
-- Name: backlog(integer, bigint[], timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.backlog(queue_id integer, numbers bigint[], published_before timestamp with time zone, OUT messages bigint, OUT first_published_at timestamp with time zone, OUT first_enqueued_at timestamp with time zone) RETURNS record
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
declare
    lowest bigint := (select min(one) from unnest($2) one);
    highest bigint := (select max(one) from unnest($2) one);
    top bigint := outbox.number_before($1, $3);
    part record;
    waiting bigint[];
    examined integer := 0;
begin
    messages := 0;
    for part in
        select l.* from outbox.log l where l.queue_id = $1 and l.number > lowest and l.number <= top order by l.number
    loop
        waiting := array(
            select e.position from unnest(part.numbers, part.positions, part.hashes) e (number, position, hash)
            where e.number > coalesce($2[e.hash % cardinality($2) + 1], highest));
        messages := messages + cardinality(waiting);
        examined := examined + cardinality(part.numbers) + 20;
        if first_published_at is null and (waiting <> '{}' or examined > 20000) then
            first_published_at := part.recorded_at;
            first_enqueued_at := coalesce(
                (select m.enqueued_at from outbox.message m where m.queue_id = $1 and m.position = waiting[1]),
                part.recorded_at);
        end if;
        if part.number > highest or examined > 20000 then
            messages := messages - part.total + (select l.total from outbox.log l where l.queue_id = $1 and l.number = top);
            return;
        end if;
    end loop;
end
$_$;


ALTER FUNCTION outbox.backlog(queue_id integer, numbers bigint[], published_before timestamp with time zone, OUT messages bigint, OUT first_published_at timestamp with time zone, OUT first_enqueued_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: begin_erasure(integer, text[], text[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.begin_erasure(queue_id integer, aggregate_types text[], aggregate_ids text[]) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
begin
    -- First, or one that fell due in between would get a position past the end.
    update outbox.schedule d set cancelled_at = clock_timestamp() from unnest($2, $3) a (type, id)
    where (d.aggregate_id, d.aggregate_type) = (a.id collate "C", a.type collate "C")
        and d.queue_id + 0 = $1 and d.cancelled_at is null;
    return (select greatest(max(m.position), 0) from outbox.message m where m.queue_id = $1);
end
$_$;


ALTER FUNCTION outbox.begin_erasure(queue_id integer, aggregate_types text[], aggregate_ids text[]) OWNER TO jetbox;

--
-- Name: cancel(text, anycompatible); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.cancel(queue text, message_id anycompatible) RETURNS boolean
    LANGUAGE sql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select outbox.cancel($1, outbox.id_text('message_id', $2))
$_$;


ALTER FUNCTION outbox.cancel(queue text, message_id anycompatible) OWNER TO jetbox;

--
-- Name: cancel(text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.cancel(queue text, message_id text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    owner integer := outbox.queue_id(queue);
    delayed bigint;
    tried bigint;
begin
    -- Again, if the update has waited for a transaction that moved the message.
    loop
        -- The sum keeps the planner on the index of ids.
        select m.position into delayed from outbox.message m
        where m.message_id = $2 collate "C" and m.queue_id + 0 = owner;
        if not found or delayed > 0 or delayed = tried then
            return false;
        end if;
        update outbox.schedule d set cancelled_at = clock_timestamp()
        where d.position = delayed and d.cancelled_at is null;
        if found then
            return true;
        end if;
        tried := delayed;
    end loop;
end
$_$;


ALTER FUNCTION outbox.cancel(queue text, message_id text) OWNER TO jetbox;

--
-- Name: checked_headers(text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.checked_headers(headers text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    fields jsonb;
    name text collate "C";
    value jsonb;
    content text collate "C";
    names text[] := '{}';
    bytes integer := 0;
begin
    if getdatabaseencoding() <> 'UTF8' then
        perform outbox.refuse_other_encodings('headers', headers);
    end if;
    begin
        fields := nullif(headers::jsonb, 'null');
    exception when data_exception or feature_not_supported or statement_too_complex then
        fields := 'false';
    end;
    if jsonb_typeof(fields) <> 'object' then
        perform outbox.refuse('headers', headers, 'a JSON object of strings, with no NUL');
    end if;
    for name, value in select * from jsonb_each(fields) loop
        content := value #>> '{}';
        bytes := bytes + octet_length(name) + coalesce(octet_length(convert_to(content, 'UTF8')), 0);
        perform case
            when length(name) > 64 or name !~ '^[A-Za-z0-9_.-]+$'
                then outbox.refuse('a name in headers', name, '1 to 64 of A-Z a-z 0-9 _ . -')
            when name ~* '^(nats-|outbox-|jetbox-|(status|description|traceparent)$)' or strpos(name, 'Nats-') > 0
                then outbox.refuse('a name in headers', name,
                    'none of those reserved: Nats-*, *Nats-*, Outbox-*, Jetbox-*, Status, Description and traceparent')
            when lower(name) = any(names)
                then outbox.refuse('a name in headers', name, 'there only once, in any letter case')
            when jsonb_typeof(value) <> 'string' then outbox.refuse('header ' || name, value::text, 'a JSON string')
            when content ~ E'[\\x01-\\x1f\\x7f]'
                then outbox.refuse('a header', name, 'free of line breaks and other control characters in its value')
            when strpos(content, 'Nats-') > 0
                then outbox.refuse('a header', name, 'free of "Nats-" in its value, which NATS would take for its own')
            when cardinality(names) = 32
                then outbox.refuse('the number of headers', (select count(*)::text from jsonb_each(fields)), 'at most 32')
        end;
        names := names || lower(name);
    end loop;
    if bytes > 8192 then
        perform outbox.refuse('the size of the headers', bytes::text, 'at most 8192 bytes, in names and values');
    end if;
    return nullif(fields, '{}');
end
$_$;


ALTER FUNCTION outbox.checked_headers(headers text) OWNER TO jetbox;

--
-- Name: contents_at(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.contents_at(queue_id integer, positions bigint[]) RETURNS TABLE("position" bigint, fields text, payload text, traceparent text, is_erased boolean, is_cancelled boolean)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    select c.one, case when c.message_id is not null then json_build_object(
            'messageId', outbox.legible(c.message_id), 'eventType', outbox.legible(c.event_type),
            'eventVersion', c.event_version, 'aggregateType', outbox.legible(c.aggregate_type),
            'aggregateId', outbox.legible(c.aggregate_id), 'occurredAt', c.occurred_at, 'enqueuedAt', c.enqueued_at,
            'correlationId', outbox.legible(c.correlation_id), 'causationId', outbox.legible(c.causation_id),
            'headers', outbox.legible(c.headers))::text end,
        outbox.legible(c.payload), c.traceparent, c.erased_at is not null,
        exists (select from outbox.schedule d where d.position = c.one and d.cancelled_at is not null)
    from (select m.*, asked.*, sum(octet_length(m.payload)) over (order by n rows between unbounded preceding and 1 preceding)
              as bytes_before
          from unnest($2) with ordinality asked (one, n)
          left join lateral (select * from outbox.message m where m.queue_id = $1 and m.position = one offset 0) m on true) c
    where coalesce(c.bytes_before, 0) < 4194304 order by c.n
$_$;


ALTER FUNCTION outbox.contents_at(queue_id integer, positions bigint[]) OWNER TO jetbox;

--
-- Name: copies_after(integer, bigint, integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.copies_after(queue_id integer, sequence bigint, most integer) RETURNS TABLE(positions bigint[], sequences bigint[])
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
    select coalesce(array_agg(c.position), '{}'), coalesce(array_agg(c.stream_sequence), '{}') from (
        (select r.position, r.stream_sequence from outbox.receipt r
         where r.queue_id = $1 and r.tag > 0 and r.stream_sequence > $2 order by r.stream_sequence limit $3)
        union all
        (select r.position, null from outbox.replay r where r.queue_id = $1 order by r.position desc limit $3)) c
$_$;


ALTER FUNCTION outbox.copies_after(queue_id integer, sequence bigint, most integer) OWNER TO jetbox;

--
-- Name: count_lost(integer, bigint); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.count_lost(queue_id integer, messages bigint) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    update outbox.relay_state s
    set lost = messages + case when s.lost_at > now() - interval '1 day' then s.lost else 0 end, lost_at = now()
    where s.queue_id = $1 and messages > 0;
    return messages;
end
$_$;


ALTER FUNCTION outbox.count_lost(queue_id integer, messages bigint) OWNER TO jetbox;

--
-- Name: count_scheduled(integer, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.count_scheduled(queue_id integer, due_before timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select count(*) from outbox.schedule d where d.queue_id = $1 and d.deliver_at < $2 and d.cancelled_at is null
$_$;


ALTER FUNCTION outbox.count_scheduled(queue_id integer, due_before timestamp with time zone) OWNER TO jetbox;

--
-- Name: create_queue(text, integer, integer, text, integer, interval, interval, bigint, bigint, interval, interval); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.create_queue(name text, partitions integer DEFAULT NULL::integer, replicas integer DEFAULT NULL::integer, owner text DEFAULT NULL::text, max_payload_bytes integer DEFAULT NULL::integer, outbox_retention interval DEFAULT NULL::interval, stream_retention interval DEFAULT NULL::interval, stream_max_bytes bigint DEFAULT NULL::bigint, max_backlog bigint DEFAULT NULL::bigint, max_age interval DEFAULT NULL::interval, max_retention interval DEFAULT NULL::interval) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
#variable_conflict use_variable
declare
    name text collate "C" := $1;
    existing outbox.queue;
begin
    perform case
        when name is null or length(name) > 64 or name !~ '^[a-z0-9_-]+$'
            then outbox.refuse('queue name', name, '1 to 64 of a-z 0-9 _ -')
        when partitions not between 1 and 256 then outbox.refuse('partitions', partitions::text, '1 to 256')
        when replicas not between 1 and 5 then outbox.refuse('replicas', replicas::text, '1 to 5')
        when length(owner) not between 1 and 255 then outbox.refuse('owner', owner, '1 to 255 characters')
        when max_payload_bytes not between 1 and 67108864
            then outbox.refuse('max_payload_bytes', max_payload_bytes::text, '1 to 67108864')
        when outbox_retention not between '1 second' and '100 years'
            then outbox.refuse('outbox_retention', outbox_retention::text, '1 second to 100 years')
        when stream_retention not between '1 second' and '100 years'
            then outbox.refuse('stream_retention', stream_retention::text, '1 second to 100 years')
        when stream_max_bytes < 0
            then outbox.refuse('stream_max_bytes', stream_max_bytes::text, 'a size, or 0 for no limit')
        when max_backlog < 0 then outbox.refuse('max_backlog', max_backlog::text, 'a count, or 0 for never')
        when max_age < '0' then outbox.refuse('max_age', max_age::text, 'a time, or 0 for never')
        when max_retention not between '0' and '100 years'
            then outbox.refuse('max_retention', max_retention::text, 'up to 100 years, or 0 for no limit')
    end;

    -- Replicas of one service start together, and all of them call this.
    perform pg_advisory_xact_lock(x'4a425843'::integer, hashtext(name));
    perform outbox.mend();
    select * into existing from outbox.queue q where q.name = name;
    if not found then
        insert into outbox.queue (name, partitions) values (name, coalesce(partitions, 16)) returning * into existing;
        insert into outbox.relay_state (queue_id) values (existing.id);
        perform outbox.add_positions(existing.id);
    elsif partitions <> all(existing.former_partitions || existing.partitions) then
        raise invalid_parameter_value using
            message = format('queue %s has %s partitions, which cannot change to %s',
                name, existing.partitions, partitions),
            hint = 'Add partitions with `jetbox queue grow`. They can never be taken away.';
    end if;

    if outbox_retention > existing.outbox_retention then
        perform outbox.seal(existing.id);
    end if;
    update outbox.queue q
    set replicas = coalesce(replicas, q.replicas),
        owner = coalesce(owner, q.owner),
        max_payload_bytes = coalesce(max_payload_bytes, q.max_payload_bytes),
        outbox_retention = coalesce(outbox_retention, q.outbox_retention),
        stream_retention = coalesce(stream_retention, q.stream_retention),
        stream_max_bytes = coalesce(stream_max_bytes, q.stream_max_bytes),
        max_backlog = coalesce(max_backlog, q.max_backlog),
        max_age = coalesce(max_age, q.max_age),
        max_retention = coalesce(max_retention, q.max_retention)
    where q.id = existing.id;
exception when unique_violation or serialization_failure then
    raise serialization_failure using
        message = format('another transaction has just created or changed queue %s', name),
        hint = 'Try again, or call outbox.create_queue at read committed, where such calls wait for each other.';
end
$_$;


ALTER FUNCTION outbox.create_queue(name text, partitions integer, replicas integer, owner text, max_payload_bytes integer, outbox_retention interval, stream_retention interval, stream_max_bytes bigint, max_backlog bigint, max_age interval, max_retention interval) OWNER TO jetbox;

--
-- Name: delete_queue(text, bigint, text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.delete_queue(queue text, checked_through bigint, actor text, reason text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    gone integer := outbox.queue_id($1);
    state outbox.relay_state;
begin
    -- See outbox.mend.
    perform pg_advisory_xact_lock(x'4a425844'::integer, gone);
    perform outbox.hold_relay(gone);
    -- These wait for the open transactions that have enqueued.
    execute format('drop sequence %s', outbox.positions(gone));
    lock outbox.schedule in share mode;
    select * into state from outbox.relay_state s where s.queue_id = gone;
    if $2 is not null and (
        coalesce(state.anchor_sequence, 0) <> $2
        or exists (select from outbox.schedule d where d.queue_id = gone and d.cancelled_at is null)
        or exists (select from outbox.failure f where f.queue_id = gone)
        or exists (select from outbox.message_status m
                   where m.queue_id = gone and m.position > state.floor_position and m.status = 'pending'))
    then
        raise object_in_use using message = format('queue %s has new messages; stop its producers first', $1);
    end if;
    insert into outbox.deleted_queue select q.id, q.name, q.source_id, state.namespace from outbox.queue q where q.id = gone;
    update outbox.action a set queue_id = null, queue = $1 where a.queue_id = gone;
    insert into outbox.action (queue, action, actor, reason, old_value, new_value)
    select q.name, 'delete', $3, $4, outbox.settings(gone), json_build_object('forced', $2 is null)
    from outbox.queue q where q.id = gone;
    delete from outbox.queue q where q.id = gone;
end
$_$;


ALTER FUNCTION outbox.delete_queue(queue text, checked_through bigint, actor text, reason text) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, text, text, anycompatible, json, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, text, text, anycompatible, jsonb, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, text, text, anycompatible, text, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload text DEFAULT NULL::text, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: enqueue(text, text, text, anycompatible, json, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        $7, $8, $9, $10, $11, $12);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: enqueue(text, text, text, anycompatible, jsonb, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        $7, $8, $9, $10, $11, $12);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: enqueue(text, text, text, anycompatible, text, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload text DEFAULT NULL::text, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        $7, $8, $9, $10, $11, $12);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: enqueue(text, text, text, text, json, integer, text, timestamp with time zone, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload json, event_version integer DEFAULT NULL::integer, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1, $2, $3, $4, $5::text, $6, $7, $8, $9, $10, $11, $12);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload json, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: enqueue(text, text, text, text, jsonb, integer, text, timestamp with time zone, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload jsonb, event_version integer DEFAULT NULL::integer, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1, $2, $3, $4, $5::text, $6, $7, $8, $9, $10, $11, $12);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload jsonb, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: enqueue(text, text, text, text, text, integer, text, timestamp with time zone, text, text, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload text DEFAULT NULL::text, event_version integer DEFAULT NULL::integer, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1, $2::outbox.event_type_name, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, null::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, outbox.event_type_name, text, anycompatible, json, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone, json); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers json DEFAULT NULL::json) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, outbox.event_type_name, text, anycompatible, json, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone, jsonb); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, outbox.event_type_name, text, anycompatible, json, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, outbox.event_type_name, text, anycompatible, jsonb, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone, json); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers json DEFAULT NULL::json) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, outbox.event_type_name, text, anycompatible, jsonb, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone, jsonb); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, outbox.event_type_name, text, anycompatible, jsonb, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, outbox.event_type_name, text, anycompatible, text, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone, json); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text DEFAULT NULL::text, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers json DEFAULT NULL::json) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, outbox.event_type_name, text, anycompatible, text, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone, jsonb); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text DEFAULT NULL::text, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) OWNER TO jetbox;

--
-- Name: enqueue(outbox.queue_name, outbox.event_type_name, text, anycompatible, text, bigint, anyelement, timestamp with time zone, text, text, text, timestamp with time zone, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text DEFAULT NULL::text, event_version bigint DEFAULT NULL::bigint, message_id anyelement DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, anycompatible, json, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone, json); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers json DEFAULT NULL::json) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, anycompatible, json, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone, jsonb); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, anycompatible, json, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, anycompatible, jsonb, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone, json); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers json DEFAULT NULL::json) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, anycompatible, jsonb, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone, jsonb); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, anycompatible, jsonb, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, anycompatible, text, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone, json); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text DEFAULT NULL::text, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers json DEFAULT NULL::json) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, anycompatible, text, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone, jsonb); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text DEFAULT NULL::text, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, anycompatible, text, bigint, text, timestamp with time zone, text, text, text, timestamp with time zone, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text DEFAULT NULL::text, event_version bigint DEFAULT NULL::bigint, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) OWNER TO jetbox;

--
-- Name: enqueue(text, outbox.event_type_name, text, text, text, integer, text, timestamp with time zone, text, text, text, timestamp with time zone, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id text, payload text DEFAULT NULL::text, event_version integer DEFAULT NULL::integer, message_id text DEFAULT NULL::text, occurred_at timestamp with time zone DEFAULT NULL::timestamp with time zone, correlation_id text DEFAULT NULL::text, causation_id text DEFAULT NULL::text, traceparent text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, headers text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
#variable_conflict use_variable
declare
    queue_id integer;
    positions regclass;
    max_payload_bytes integer;
    enqueued_at timestamptz := clock_timestamp();
    id text;
    drawn bigint;
    ignored boolean;
    problem text;
begin
    -- As in outbox.positions, whose call would cost more than its work.
    select q.id, ('outbox.position_' || q.id)::regclass, q.max_payload_bytes into queue_id, positions, max_payload_bytes
    from outbox.queue q where q.name = queue collate "C";
    if not found then
        perform outbox.refuse_queue(queue);
    end if;
    if getdatabaseencoding() <> 'UTF8' then
        ignored := outbox.refuse_other_encodings('aggregate_type', aggregate_type, 'aggregate_id', aggregate_id,
            'correlation_id', correlation_id, 'causation_id', causation_id, 'payload', payload);
    end if;
    -- PostgreSQL prepares each expression that a transaction reaches, so a refusal or a rare argument has its own.
    if (length(event_type) <= 128 and event_type collate "C" ~ '^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$') is not true then
        perform outbox.refuse('event_type', event_type, '1 to 128 of A-Z a-z 0-9 _ - and single inner dots');
    elsif (length(aggregate_type) between 1 and 255) is not true then
        perform outbox.refuse('aggregate_type', aggregate_type, '1 to 255 characters');
    elsif (length(aggregate_id) between 1 and 255) is not true then
        perform outbox.refuse('aggregate_id', aggregate_id, '1 to 255 characters');
    elsif length(correlation_id) not between 1 and 255 then
        perform outbox.refuse('correlation_id', correlation_id, '1 to 255 characters');
    elsif num_nonnulls(event_version, message_id, occurred_at, deliver_at, causation_id, traceparent) > 0 then
        ignored := case
            when event_version < 1 then outbox.refuse('event_version', event_version::text, '1 or more')
            when length(message_id) > 100 or message_id collate "C" !~ '^[!-~]+$'
                then outbox.refuse('message_id', message_id, '1 to 100 visible ASCII characters')
            when occurred_at < '0001-01-01 00:00Z' or occurred_at >= '10000-01-01 00:00Z'
                then outbox.refuse('occurred_at', occurred_at::text, 'in the years 1 to 9999')
            when deliver_at < '0001-01-01 00:00Z' or deliver_at >= '10000-01-01 00:00Z'
                then outbox.refuse('deliver_at', deliver_at::text, 'in the years 1 to 9999')
            when length(causation_id) not between 1 and 255
                then outbox.refuse('causation_id', causation_id, '1 to 255 characters')
            when traceparent collate "C" !~ '^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$'
                then outbox.refuse('traceparent', traceparent, 'a W3C trace context in lower-case hex')
        end;
    end if;
    if octet_length(payload) > max_payload_bytes then
        perform outbox.refuse('payload size', octet_length(payload)::text,
            format('at most %s bytes (max_payload_bytes of queue %s)', max_payload_bytes, queue));
    end if;

    -- Nothing is written in this block, so its subtransaction never gets an id.
    begin
        ignored := payload::json is null;
    exception
        when invalid_text_representation then
            get stacked diagnostics problem = pg_exception_detail;
            perform outbox.refuse('payload', payload,
                format('JSON (%s)', regexp_replace(problem collate "C", '^(.{40}).{10,}(.{30})$', '\1...\2')));
        when statement_too_complex then
            perform outbox.refuse('payload', payload, 'nested no deeper than max_stack_depth allows');
    end;

    if headers is not null then
        headers := outbox.checked_headers(headers);
    end if;

    -- Otherwise the relay could publish a row that a crash then erases.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;

    if deliver_at > enqueued_at then
        positions := 'outbox.schedule_position';
    else
        -- The transaction id must come before the position: the relay closes a gap once all older ids have ended.
        -- A sleeping relay holds this lock. Only then is NOTIFY, which queues commits behind one lock, worth its cost.
        if pg_current_xact_id() is not null and not pg_try_advisory_xact_lock_shared(x'4a425857'::integer, queue_id)
        then
            perform pg_notify('outbox_wake', queue_id::text);
        end if;
        if pg_sequence_last_value('outbox.schedule_position') is not null then
            ignored := outbox.release_aggregate(queue_id, aggregate_type, aggregate_id);
            enqueued_at := clock_timestamp();
        end if;
    end if;

    -- A UUIDv7: 48 bits of milliseconds, the version digit, and the random tail of a UUIDv4.
    id := coalesce(message_id,
        overlay(lpad(to_hex((date_part('epoch', enqueued_at) * 1000)::bigint), 12, '0') placing '-' from 9 for 0)
        || '-7' || substr(gen_random_uuid()::text, 16));

    loop
        drawn := nextval(positions);
        insert into outbox.message (position, enqueued_at, occurred_at, queue_id, event_version, message_id, event_type,
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers)
        values (drawn, enqueued_at, coalesce(occurred_at, now()), queue_id, coalesce(event_version, 1), id, event_type,
            aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers)
        on conflict on constraint message_message_id_queue_id_key do nothing;
        exit when found;
        if outbox.is_repeat(queue_id, id, event_type, coalesce(event_version, 1), aggregate_type, aggregate_id, payload)
        then
            return id;
        end if;
    end loop;
    if drawn < 0 then
        insert into outbox.schedule values (drawn, deliver_at, null, queue_id, aggregate_type, aggregate_id);
    end if;
    return id;
end
$_$;


ALTER FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) OWNER TO jetbox;

--
-- Name: erase(integer, bigint[], bigint[], text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.erase(queue_id integer, positions bigint[], fingerprints bigint[], actor text, reason text) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    erased integer;
begin
    perform outbox.hold_relay($1);
    with emptied as (
        update outbox.message m
        set payload = null, headers = null, traceparent = null, erased_at = clock_timestamp(),
            fingerprint = e.fingerprint
        from unnest($2, $3) e (position, fingerprint)
        where m.ctid = (select k.ctid from outbox.message k where k.queue_id = $1 and k.position = e.position)
            and m.erased_at is null
        returning m.position, m.aggregate_type, m.aggregate_id
    ), waiting as (
        delete from outbox.taken_back t where t.queue_id = $1 and t.position = any(positions) returning t.*
    ), receipts as (
        -- With no tag, a receipt's copy is never missed.
        insert into outbox.receipt (queue_id, position, stream_sequence, recorded_at, tag)
        select $1, e.position, w.stream_sequence, coalesce(w.recorded_at, now()), 0
        from emptied e left join waiting w on w.position = e.position where e.position > 0
        on conflict on constraint receipt_pkey do update set tag = 0
    ), recorded as (
        insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
        select $1, 'erase', $4, $5, clock_timestamp(),
            json_build_object('aggregate', e.aggregate_type || ':' || e.aggregate_id, 'messages', count(*))
        from emptied e group by e.aggregate_type, e.aggregate_id
    )
    select count(*) into erased from emptied;
    delete from outbox.replay r where r.queue_id = $1 and r.position = any(positions);
    update outbox.failure f set released = true where f.queue_id = $1 and f.position = any(positions);
    perform outbox.lower_anchor($1) from outbox.relay_state s
    where s.queue_id = $1 and s.anchor_sequence in (
        select r.stream_sequence from outbox.receipt r where r.queue_id = $1 and r.position = any(positions));
    return erased;
end
$_$;


ALTER FUNCTION outbox.erase(queue_id integer, positions bigint[], fingerprints bigint[], actor text, reason text) OWNER TO jetbox;

--
-- Name: expect_holes(integer, bigint[], text[], text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.expect_holes(queue_id integer, sequences bigint[], aggregates text[], actor text, reason text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    if (select s.anchor_sequence = any(sequences) from outbox.relay_state s where s.queue_id = $1) then
        perform outbox.hold_relay($1);
        perform outbox.lower_anchor($1) from outbox.relay_state s
        where s.queue_id = $1 and s.anchor_sequence = any(sequences);
    end if;
    insert into outbox.hole (queue_id, sequence) select $1, unnest(sequences) on conflict do nothing;
    perform outbox.note_gone($1, array(
        select l.number from outbox.log l
        where l.queue_id = $1 and l.last_sequence >= (select min(one) from unnest($2) one) and l.sequences && $2),
        $2, null, null);
    insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
    select $1, 'erase', $4, $5, clock_timestamp(), json_build_object('aggregate', name, 'streamCopies', count(*))
    from unnest(aggregates) name group by name;
end
$_$;


ALTER FUNCTION outbox.expect_holes(queue_id integer, sequences bigint[], aggregates text[], actor text, reason text) OWNER TO jetbox;

--
-- Name: find_header(integer, text, text, bigint); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.find_header(queue_id integer, name text, value text, before bigint, OUT positions bigint[], OUT examined bigint, OUT next bigint) RETURNS record
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    select coalesce(array_agg(m.position) filter (where m.has_it), '{}'), count(*), min(m.position)
    from (select m.position,
              case when strpos(m.headers, to_json($3)::text) > 0 or strpos(m.headers, chr(92)) > 0 then exists (
                  select from json_each_text(m.headers::json) h
                  where lower(h.key collate "C") = lower($2 collate "C") and h.value = $3) end as has_it
          from outbox.message m where m.queue_id = $1 and m.position < $4 order by m.position desc limit 50000) m
$_$;


ALTER FUNCTION outbox.find_header(queue_id integer, name text, value text, before bigint, OUT positions bigint[], OUT examined bigint, OUT next bigint) OWNER TO jetbox;

--
-- Name: find_messages(text[], text[], integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.find_messages(ids text[], causes text[], most integer) RETURNS TABLE(source_id uuid, "position" bigint, message_id text)
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $_$
begin
    return query
    select q.source_id, m.position, m.message_id
    from (select m.queue_id, m.position, m.message_id, m.enqueued_at from outbox.message m
          where m.message_id = any($1 collate "C") or m.aggregate_id = any($1 collate "C")
              or m.correlation_id = any($1 collate "C") or m.causation_id = any($2 collate "C")
          offset 0) m
    join outbox.queue q on q.id = m.queue_id
    left join outbox.failure f on (f.queue_id, f.position) = (m.queue_id, m.position)
    order by f.id is null, m.enqueued_at desc, m.position desc limit $3;
end
$_$;


ALTER FUNCTION outbox.find_messages(ids text[], causes text[], most integer) OWNER TO jetbox;

--
-- Name: forget_consumer(integer, text, uuid[], text, text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.forget_consumer(queue_id integer, name text, identities uuid[], inbox text, actor text, reason text) RETURNS void
    LANGUAGE sql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    delete from outbox.consumer c where c.queue_id = $1 and c.name = $2 collate "C" and c.identity = any($3);
    insert into outbox.action (queue_id, consumer, action, actor, reason, new_value)
    values ($1, $2, 'forget ' || $2, $5, $6, json_build_object('inbox', $4))
$_$;


ALTER FUNCTION outbox.forget_consumer(queue_id integer, name text, identities uuid[], inbox text, actor text, reason text) OWNER TO jetbox;

--
-- Name: forget_pruned(integer, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.forget_pruned(queue_id integer, young_since timestamp with time zone, OUT forgotten bigint, OUT young bigint) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
declare
    state outbox.relay_state := (select s from outbox.relay_state s where s.queue_id = $1);
    partitions integer := (select q.partitions from outbox.queue q where q.id = $1);
    highest bigint[];
    newest timestamptz;
begin
    with gone as (
        delete from outbox.log where ctid = any(array(
            select l.ctid from outbox.log l where l.queue_id = $1 and l.last_sequence <= state.accounted_through
            order by l.last_sequence limit 100))
        returning recorded_at, numbers, hashes, sequences
    ), by_partition as materialized (
        select e.hash % partitions as partition, max(e.number) as number, max(g.recorded_at) as recorded_at,
            count(*) filter (where e.sequence > 0 and g.recorded_at > young_since) as young
        from gone g, unnest(g.numbers, g.hashes, g.sequences) e (number, hash, sequence)
        where e.sequence is not null group by 1
    )
    select (select count(*) from gone), coalesce(sum(b.young), 0), max(b.recorded_at), array(
        select greatest(state.forgotten_numbers[p % cardinality(state.forgotten_numbers) + 1],
            (select max(o.number) from by_partition o where o.partition = p or o.partition is null))
        from generate_series(0, partitions - 1) p)
    into forgotten, young, newest, highest from by_partition b;
    update outbox.relay_state s set forgotten_numbers = highest, forgotten_at = greatest(s.forgotten_at, newest)
    where s.queue_id = $1 and newest is not null;
end
$_$;


ALTER FUNCTION outbox.forget_pruned(queue_id integer, young_since timestamp with time zone, OUT forgotten bigint, OUT young bigint) OWNER TO jetbox;

--
-- Name: grant_access(text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.grant_access(role text, job text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'producer' then array(
            select format('execute on function %s', p.oid::regprocedure) from pg_proc p
            where p.pronamespace = 'outbox'::regnamespace
                and p.proname in ('enqueue', 'append', 'append_all', 'cancel', 'pressure'))
        when 'relay' then array[
            'select on all tables in schema outbox',
            'update on outbox.relay_state',
            'insert, update, delete on outbox.receipt, outbox.failure, outbox.trouble, outbox.replay',
            'insert, delete on outbox.taken_back, outbox.hole',
            'insert on outbox.log, outbox.action',
            'execute on function outbox.realign_positions, outbox.release_due, outbox.unsent, outbox.seal, '
                'outbox.survey, outbox.report_place, outbox.measure_consumers, outbox.prune, outbox.prune_unsent, '
                'outbox.note_gone, outbox.forget_pruned, outbox.count_lost']
        when 'reader' then array['select on all tables in schema outbox', 'execute on function outbox.pressure']
        when 'operator' then array[
            'select on all tables in schema outbox',
            'insert on outbox.receipt, outbox.action, outbox.replay',
            'update (released) on outbox.failure',
            'update (paused) on outbox.queue',
            'delete on outbox.consumer',
            'execute on function outbox.create_queue, outbox.move_queue, outbox.pressure, '
                'outbox.cancel(text, text), outbox.cancel(text, anycompatible), outbox.settings, outbox.grow_queue, '
                'outbox.delete_queue, outbox.sweep_queue, outbox.begin_erasure, outbox.erase, outbox.expect_holes, '
                'outbox.adopt_queue']
    end;
begin
    perform outbox.refuse('job', job, 'producer, relay, reader or operator') where privileges is null;
    foreach privilege in array array['usage on schema outbox', 'select on outbox.schema_version'] || privileges loop
        execute format('grant %s to %I', privilege, role);
    end loop;
end
$$;


ALTER FUNCTION outbox.grant_access(role text, job text) OWNER TO jetbox;

--
-- Name: grow_queue(text, integer, text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.grow_queue(queue text, partitions integer, actor text, reason text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    grown integer := outbox.queue_id($1);
    former integer := (select q.partitions from outbox.queue q where q.id = grown for no key update);
begin
    if $2 = former then
        return false;
    end if;
    perform outbox.refuse('partitions', $2::text, format('a multiple of %s, up to 256', former))
    where ($2 between former and 256 and $2 % former = 0) is not true;
    update outbox.queue q set partitions = $2, former_partitions = q.former_partitions || former where q.id = grown;
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    values (grown, 'grow', $3, $4, json_build_object('partitions', former), json_build_object('partitions', $2));
    return true;
end
$_$;


ALTER FUNCTION outbox.grow_queue(queue text, partitions integer, actor text, reason text) OWNER TO jetbox;

--
-- Name: hold_relay(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.hold_relay(queue_id integer) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '15s'
    AS $_$
begin
    -- A relay looks for the first of these every second, and then lets go of the second.
    perform pg_advisory_xact_lock(x'4a425841'::integer, $1);
    perform pg_advisory_xact_lock(x'4a425852'::integer, $1);
end
$_$;


ALTER FUNCTION outbox.hold_relay(queue_id integer) OWNER TO jetbox;

--
-- Name: home(); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.home() RETURNS text
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    select system_identifier || '/' || current_database() from pg_control_system()
$$;


ALTER FUNCTION outbox.home() OWNER TO jetbox;

--
-- Name: id_text(text, anyelement); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.id_text(name text, id anyelement) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    value jsonb := to_jsonb(id);
begin
    if jsonb_typeof(value) not in ('string', 'number') then
        perform outbox.refuse(name, value::text, 'text, a number or a UUID');
    end if;
    return value #>> '{}';
end
$$;


ALTER FUNCTION outbox.id_text(name text, id anyelement) OWNER TO jetbox;

--
-- Name: is_behind(integer, text, timestamp with time zone, timestamp with time zone, interval); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.is_behind(queue_id integer, message_id text, enqueued_at timestamp with time zone, stored_at timestamp with time zone, lacking interval) RETURNS boolean
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
begin
    return not exists (select from outbox.message m where m.message_id = $2 collate "C" and m.queue_id + 0 = $1)
        and (select $3 <= s.pruned_through or $4 <= s.adopted_at
                 -- A replica that has taken over may lack the old primary's last commits.
                 or (s.home = outbox.home() and lacking <= '1 minute')
             from outbox.relay_state s where s.queue_id = $1) is not true;
end
$_$;


ALTER FUNCTION outbox.is_behind(queue_id integer, message_id text, enqueued_at timestamp with time zone, stored_at timestamp with time zone, lacking interval) OWNER TO jetbox;

--
-- Name: is_repeat(integer, text, text, integer, text, text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.is_repeat(queue_id integer, message_id text, event_type text, event_version integer, aggregate_type text, aggregate_id text, payload text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    kept outbox.message;
    is_same boolean;
begin
    -- The sum keeps the planner on the index of ids.
    select * into kept from outbox.message m where m.message_id = $2 collate "C" and m.queue_id + 0 = $1;
    if not found then
        return false;
    end if;
    if kept.erased_at is not null and (kept.aggregate_type, kept.aggregate_id) = ($5 collate "C", $6 collate "C") then
        return true;
    end if;
    -- A cancelled message gives up its id.
    delete from outbox.schedule d where d.position = kept.position and d.cancelled_at is not null;
    if found then
        delete from outbox.message m where m.message_id = kept.message_id and m.queue_id + 0 = $1;
        return false;
    elsif kept.position < 0
        and not exists (select from outbox.message m where m.message_id = kept.message_id and m.position + 0 = kept.position)
    then
        -- While the delete waited, it was released, moved or forgotten.
        return false;
    end if;

    begin
        -- jsonb cannot hold a NUL, so other control characters stand in for it.
        is_same := (kept.event_type, kept.event_version, kept.aggregate_type, kept.aggregate_id)
                = ($3 collate "C", $4, $5 collate "C", $6 collate "C")
            and case when kept.payload = $7 collate "C" then true
                else replace(kept.payload, '\u0000', '\u0001\u001f\u0002')::jsonb
                    is not distinct from replace($7 collate "C", '\u0000', '\u0001\u001f\u0002')::jsonb end;
    exception when data_exception or feature_not_supported or statement_too_complex then
        is_same := false;
    end;
    if not is_same then
        raise unique_violation using column = 'message_id', message = format(
            'message_id %s is already used in queue %s, with another type, version, aggregate or payload',
            to_json($2), (select q.name from outbox.queue q where q.id = $1));
    end if;
    return true;
end
$_$;


ALTER FUNCTION outbox.is_repeat(queue_id integer, message_id text, event_type text, event_version integer, aggregate_type text, aggregate_id text, payload text) OWNER TO jetbox;

--
-- Name: legible(text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.legible(value text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    if getdatabaseencoding() = 'UTF8' then
        return value;
    end if;
    begin
        perform convert_to(value, 'UTF8');
        return value;
    exception when character_not_in_repertoire or untranslatable_character then
        return encode(convert_to(value, 'SQL_ASCII'), 'escape');
    end;
end
$$;


ALTER FUNCTION outbox.legible(value text) OWNER TO jetbox;

--
-- Name: lower_anchor(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.lower_anchor(queue_id integer) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
begin
    update outbox.relay_state s set (anchor_sequence, anchor_id) = (
        select r.stream_sequence, lpad(to_hex(r.tag), 8, '0') || ':' || m.message_id
        from (select * from outbox.receipt r where r.queue_id = $1 and r.tag > 0 and r.stream_sequence < s.anchor_sequence
              order by r.stream_sequence desc limit 1) r
        join outbox.message m on m.queue_id = $1 and m.position = r.position)
    where s.queue_id = $1;
end
$_$;


ALTER FUNCTION outbox.lower_anchor(queue_id integer) OWNER TO jetbox;

--
-- Name: may_append(text[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.may_append(aggregate_ids text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    due_by timestamptz := clock_timestamp();
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    return getdatabaseencoding() = 'UTF8'
        and not exists (select from unnest(aggregate_ids) id where (
            select true from outbox.schedule d
            where d.aggregate_id = id collate "C" and d.deliver_at <= due_by and d.cancelled_at is null limit 1));
end
$$;


ALTER FUNCTION outbox.may_append(aggregate_ids text[]) OWNER TO jetbox;

--
-- Name: may_resend(integer, bigint, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.may_resend(queue_id integer, "position" bigint, recorded_at timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    return (select $3 >= now() - q.outbox_retention and ($3 >= s.sealed_before or $2 > s.sealed_position)
            from outbox.queue q join outbox.relay_state s on s.queue_id = q.id where q.id = $1);
end
$_$;


ALTER FUNCTION outbox.may_resend(queue_id integer, "position" bigint, recorded_at timestamp with time zone) OWNER TO jetbox;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: consumer; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.consumer (
    queue_id integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    backlog bigint DEFAULT 0 NOT NULL,
    oldest_age interval,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    identity uuid DEFAULT '00000000-0000-0000-0000-000000000000'::uuid NOT NULL,
    numbers bigint[] DEFAULT '{0}'::bigint[] NOT NULL,
    is_shared boolean DEFAULT false NOT NULL,
    kept bigint DEFAULT 0 NOT NULL
);


ALTER TABLE outbox.consumer OWNER TO jetbox;

--
-- Name: measure_consumers(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.measure_consumers(queue_id integer) RETURNS SETOF outbox.consumer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    kept_before timestamptz := (select now() - greatest(q.outbox_retention, '3s') from outbox.queue q where q.id = $1);
begin
    update outbox.consumer c
    set backlog = m.messages, oldest_age = now() - m.first_enqueued_at,
        kept = case when m.first_published_at < kept_before
            then (outbox.backlog($1, c.numbers, kept_before)).messages else 0 end
    from (select k.name, k.identity, b.* from outbox.consumer k, outbox.backlog($1, k.numbers, now() - interval '3s') b
          where k.queue_id = $1 and k.identity <> '00000000-0000-0000-0000-000000000000') m
    where (c.queue_id, c.name, c.identity) = ($1, m.name, m.identity) and (c.backlog > 0 or m.messages > 0);
    return query select * from outbox.consumer c where c.queue_id = $1;
end
$_$;


ALTER FUNCTION outbox.measure_consumers(queue_id integer) OWNER TO jetbox;

--
-- Name: mend(); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.mend() RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
declare
    queue_id integer;
    has_realigned boolean := false;
begin
    perform outbox.admit_relay();
    if current_setting('transaction_read_only')::boolean then
        return false;
    end if;
    if not exists (select from outbox.schema_version) then
        lock outbox.schema_version in share row exclusive mode;
        insert into outbox.schema_version (works_from) select 1 where not exists (select from outbox.schema_version);
    end if;
    perform setval(ids, highest)
    from (values ('outbox.queue', greatest((select max(id) from outbox.queue), (select max(id) from outbox.deleted_queue))),
        ('outbox.failure', (select max(id) from outbox.failure)),
        ('outbox.action', (select max(id) from outbox.action))) used (name, highest),
        pg_get_serial_sequence(name, 'id') ids
    where highest > coalesce(pg_sequence_last_value(ids), 0);
    for queue_id in select s.queue_id from outbox.relay_state s order by 1 loop
        -- A queue that is being deleted loses its sequence. The lock also keeps a deletion out until the commit.
        continue when not pg_try_advisory_xact_lock_shared(x'4a425844'::integer, queue_id);
        continue when not exists (select from outbox.queue q where q.id = queue_id);
        if to_regclass('outbox.position_' || queue_id) is null then
            perform pg_advisory_xact_lock(x'4a425853'::integer, queue_id);
            perform outbox.add_positions(queue_id);
        end if;
        has_realigned := outbox.realign_positions(queue_id) or has_realigned;
    end loop;
    return has_realigned;
end
$$;


ALTER FUNCTION outbox.mend() OWNER TO jetbox;

--
-- Name: messages_at(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.messages_at(queue_id integer, positions bigint[]) RETURNS TABLE("position" bigint, message_id text, event_type text, aggregate_type text, aggregate_id text, enqueued_at timestamp with time zone, status text, stream_sequence bigint, published_at timestamp with time zone, erased_at timestamp with time zone, deliver_at timestamp with time zone)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    select s.* from unnest($2) one cross join lateral (
        select m.position, m.message_id, m.event_type,
            case when m.stream_sequence is null then outbox.legible(m.aggregate_type) else m.aggregate_type end,
            case when m.stream_sequence is null then outbox.legible(m.aggregate_id) else m.aggregate_id end,
            m.enqueued_at, m.status, m.stream_sequence, m.published_at, m.erased_at, m.deliver_at
        from outbox.message_status m where m.queue_id = $1 and m.position = one offset 0) s
$_$;


ALTER FUNCTION outbox.messages_at(queue_id integer, positions bigint[]) OWNER TO jetbox;

--
-- Name: messages_of(integer, text[], text[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.messages_of(queue_id integer, aggregate_types text[], aggregate_ids text[]) RETURNS TABLE("position" bigint, message_id text, event_type text, aggregate_type text, aggregate_id text, enqueued_at timestamp with time zone, fingerprint bigint, is_erased boolean, is_scheduled boolean)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    select m.position, m.message_id, m.event_type, m.aggregate_type, m.aggregate_id, m.enqueued_at, m.fingerprint,
        m.erased_at is not null,
        m.position < 0 and (select d.cancelled_at from outbox.schedule d where d.position = m.position) is null
    from unnest($2, $3) a (type, id) cross join lateral (
        select * from outbox.message m
        where (m.aggregate_id, m.aggregate_type) = (a.id collate "C", a.type collate "C") and m.queue_id + 0 = $1 offset 0) m
$_$;


ALTER FUNCTION outbox.messages_of(queue_id integer, aggregate_types text[], aggregate_ids text[]) OWNER TO jetbox;

--
-- Name: move_queue(text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.move_queue(queue text, namespace text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    moved integer := outbox.queue_id(queue);
begin
    perform outbox.refuse('namespace', namespace, '1 to 32 of a-z 0-9 -')
    where namespace is null or length(namespace) > 32 or namespace collate "C" !~ '^[a-z0-9-]+$';
    -- For an erasure, which must name the stream that is left behind.
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    select moved, 'move', session_user, 'outbox.move_queue', json_build_object('namespace', s.namespace),
        json_build_object('namespace', move_queue.namespace)
    from outbox.relay_state s where s.queue_id = moved and s.namespace <> move_queue.namespace collate "C";
    -- Nobody else feeds the new stream, so a copy of the database may.
    update outbox.relay_state s set namespace = move_queue.namespace, is_copy = false, rival = null, rival_seen_at = null
    where s.queue_id = moved and s.namespace is distinct from move_queue.namespace collate "C";
end
$_$;


ALTER FUNCTION outbox.move_queue(queue text, namespace text) OWNER TO jetbox;

--
-- Name: note_gone(integer, bigint[], bigint[], bigint, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.note_gone(queue_id integer, numbers bigint[], sequences bigint[], after bigint, young_since timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    part record;
    young bigint := 0;
begin
    for part in
        select l.number, l.recorded_at, count(*) filter (where is_gone) as gone,
            array_agg(case when is_gone is not true then e.sequence when $5 is not null then 0 end order by e.n) as sequences,
            coalesce(max(e.sequence) filter (where is_gone is not true), 0) as last_sequence
        from (select * from outbox.log l where l.queue_id = $1 and l.number = any($2) for no key update) l,
            unnest(l.sequences) with ordinality e (sequence, n),
            coalesce(e.sequence > $4, e.sequence in (select unnest($3))) is_gone
        group by l.number, l.recorded_at
    loop
        update outbox.log l set sequences = part.sequences, last_sequence = part.last_sequence
        where l.queue_id = $1 and l.number = part.number;
        young := young + case when part.recorded_at > $5 then part.gone else 0 end;
    end loop;
    return young;
end
$_$;


ALTER FUNCTION outbox.note_gone(queue_id integer, numbers bigint[], sequences bigint[], after bigint, young_since timestamp with time zone) OWNER TO jetbox;

--
-- Name: number_before(integer, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.number_before(queue_id integer, moment timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
begin
    return greatest((select l.number from outbox.log l
                     where l.queue_id = $1 and l.recorded_at < $2 and l.recorded_at > '-infinity'
                     order by l.recorded_at desc, l.number desc limit 1), 0);
end
$_$;


ALTER FUNCTION outbox.number_before(queue_id integer, moment timestamp with time zone) OWNER TO jetbox;

--
-- Name: page(integer, bigint, bigint, text[], integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.page(queue_id integer, after bigint, through bigint, ids text[], most integer) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $_$
begin
    return array(
        select m.position from outbox.message m
        where m.queue_id = $1 and m.position > $2 and m.position <= $3
            and ($4 = '{}' or m.message_id = any($4 collate "C") or m.aggregate_id = any($4 collate "C"))
        order by 1 limit $5);
end
$_$;


ALTER FUNCTION outbox.page(queue_id integer, after bigint, through bigint, ids text[], most integer) OWNER TO jetbox;

--
-- Name: position_before(integer, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.position_before(queue_id integer, moment timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql STABLE STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    low bigint := 0;
    high bigint := coalesce(outbox.position_from_end($1, 0), 0) + 1;
begin
    while high - low > 1 loop
        if (select m.enqueued_at < $2 from outbox.message m
            where m.queue_id = $1 and m.position >= (low + high) / 2 order by m.position limit 1)
        then
            low := (low + high) / 2;
        else
            high := (low + high) / 2;
        end if;
    end loop;
    return low;
end
$_$;


ALTER FUNCTION outbox.position_before(queue_id integer, moment timestamp with time zone) OWNER TO jetbox;

--
-- Name: position_from_end(integer, integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.position_from_end(queue_id integer, skipped integer) RETURNS bigint
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
    select coalesce(
        (select m.position from outbox.message m where m.queue_id = $1 and m.position > 0 order by 1 desc offset $2 limit 1),
        (select min(m.position) - 1 from outbox.message m where m.queue_id = $1 and m.position > 0))
$_$;


ALTER FUNCTION outbox.position_from_end(queue_id integer, skipped integer) OWNER TO jetbox;

--
-- Name: positions(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.positions(queue_id integer) RETURNS regclass
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select ('outbox.position_' || $1)::regclass
$_$;


ALTER FUNCTION outbox.positions(queue_id integer) OWNER TO jetbox;

--
-- Name: pressure(text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.pressure(queue text, OUT slow_down boolean, OUT reason text, OUT retry_after_seconds integer) RETURNS record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
declare
    limits outbox.queue;
begin
    select * into limits from outbox.queue q where q.name = queue collate "C";
    if not found then
        perform outbox.refuse_queue(queue);
    end if;
    select format('%s has %s messages waiting, the oldest for %s s', stage, backlog, floor(extract(epoch from age))),
        least(ceil(5 * (overload - 1)) + 1, 60)
    into reason, retry_after_seconds
    from (
        select 'the relay' as stage, u.age, u.backlog from outbox.unsent(limits.id) u
        union all
        select 'consumer ' || c.name, c.oldest_age, c.backlog from outbox.consumer c where c.queue_id = limits.id
    ) stages,
    greatest(backlog::numeric / nullif(limits.max_backlog, 0),
        extract(epoch from age) / nullif(extract(epoch from limits.max_age), 0)) as overload
    where overload > 1 order by overload desc limit 1;
    slow_down := found;
end
$$;


ALTER FUNCTION outbox.pressure(queue text, OUT slow_down boolean, OUT reason text, OUT retry_after_seconds integer) OWNER TO jetbox;

--
-- Name: prune(integer, bigint); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.prune(queue_id integer, through bigint) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $_$
declare
    state outbox.relay_state := (select s from outbox.relay_state s where s.queue_id = $1);
    deleted bigint;
    newest timestamptz;
begin
    with entries as materialized (
        select l.number, e.position, e.n from outbox.log l, unnest(l.positions) with ordinality e (position, n)
        where l.queue_id = $1 and l.number > state.pruned_number and l.number <= through
    ), messages as (
        delete from outbox.message m where m.queue_id = $1 and m.position = any(array(select position from entries))
        returning m.position, m.message_id, m.enqueued_at, m.erased_at
    ), receipts as (
        delete from outbox.receipt r where r.queue_id = $1 and r.position = any(array(select position from entries))
        returning r.position, r.stream_sequence, r.tag
    ), kept as (
        -- Grouped and not joined, because the planner takes all three for a handful of rows.
        select max(u.number) as number, max(u.n) as n, max(u.message_id) as message_id,
            case when bool_or(u.is_void) then null else coalesce(max(u.sequence), 0) end as sequence
        from (select position, number, n, null as message_id, false as is_void, null::bigint as sequence from entries
              union all
              select position, null, null, message_id, erased_at is not null, null from messages
              union all
              select position, null, null, null, stream_sequence is null,
                  case when tag > 0 and stream_sequence > state.accounted_through then stream_sequence end
              from receipts) u
        group by u.position
    ), noted as (
        update outbox.log l set message_ids = k.message_ids, sequences = k.sequences, last_sequence = k.last_sequence
        from (select number, array_agg(message_id order by n) as message_ids, array_agg(sequence order by n) as sequences,
                  coalesce(max(sequence), 0) as last_sequence
              from kept group by number) k
        where l.ctid = (select ctid from outbox.log where log.queue_id = $1 and log.number = k.number)
    )
    select count(*), max(enqueued_at) into deleted, newest from messages;
    update outbox.relay_state s set pruned_number = through, pruned_through = greatest(s.pruned_through, newest)
    where s.queue_id = $1;
    return deleted;
end
$_$;


ALTER FUNCTION outbox.prune(queue_id integer, through bigint) OWNER TO jetbox;

--
-- Name: prune_unsent(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.prune_unsent(queue_id integer) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    expired bigint[] := array(
        select r.position from outbox.receipt r
        where r.queue_id = $1 and r.stream_sequence is null
            and r.recorded_at < (select now() - q.outbox_retention from outbox.queue q where q.id = $1)
            and r.position + 0 <= (select s.floor_position from outbox.relay_state s where s.queue_id = $1)
        limit 1000);
begin
    if expired <> '{}' then
        delete from outbox.receipt r where r.queue_id = $1 and r.position = any(expired);
        with gone as (
            delete from outbox.message m where m.queue_id = $1 and m.position = any(expired) returning m.enqueued_at
        )
        update outbox.relay_state s
        set pruned_through = greatest(s.pruned_through, (select max(g.enqueued_at) from gone g)) where s.queue_id = $1;
    end if;
    return cardinality(expired);
end
$_$;


ALTER FUNCTION outbox.prune_unsent(queue_id integer) OWNER TO jetbox;

--
-- Name: published_before(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.published_before(queue_id integer, numbers bigint[]) RETURNS timestamp with time zone[]
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
    select array(select (
        select least(l.recorded_at + '1us', (
            select n.recorded_at from outbox.log n where n.queue_id = $1 and n.number > one order by n.number limit 1))
        from outbox.log l where l.queue_id = $1 and l.number <= one order by l.number desc limit 1) from unnest($2) one)
$_$;


ALTER FUNCTION outbox.published_before(queue_id integer, numbers bigint[]) OWNER TO jetbox;

--
-- Name: queue_id(text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.queue_id(name text) RETURNS integer
    LANGUAGE sql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select coalesce((select q.id from outbox.queue q where q.name = $1 collate "C"), outbox.refuse_queue($1))
$_$;


ALTER FUNCTION outbox.queue_id(name text) OWNER TO jetbox;

--
-- Name: realign_positions(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.realign_positions(queue_id integer) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
#variable_conflict use_variable
declare
    positions regclass := outbox.positions(queue_id);
    base bigint;
    drawn bigint;
    last_sound timestamptz;
begin
    perform setval('outbox.schedule_position', min(d.position)) from outbox.schedule d
    having min(d.position) < coalesce(pg_sequence_last_value('outbox.schedule_position'), 0);
    for is_locked in 0..1 loop
        select s.floor_position into strict base from outbox.relay_state s where s.queue_id = queue_id;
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


ALTER FUNCTION outbox.realign_positions(queue_id integer) OWNER TO jetbox;

--
-- Name: record_change(text, text, text, text, json, json); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.record_change(queue text, action text, actor text, reason text, old_value json, new_value json) RETURNS void
    LANGUAGE sql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    values (outbox.queue_id($1), $2, $3, $4, $5, $6)
$_$;


ALTER FUNCTION outbox.record_change(queue text, action text, actor text, reason text, old_value json, new_value json) OWNER TO jetbox;

--
-- Name: refuse(text, text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.refuse(name text, value text, rule text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    raise invalid_parameter_value using column = name, message = format(
        '%s must be %s, but is %s', name, rule,
        case
            when value is null then 'null'
            when length(value) > 130 then format('%s... (%s characters)', to_json(left(value, 40)), length(value))
            else to_json(value)::text
        end);
end
$$;


ALTER FUNCTION outbox.refuse(name text, value text, rule text) OWNER TO jetbox;

--
-- Name: refuse_other_encodings(text[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.refuse_other_encodings(VARIADIC names_and_values text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    for name in 1..cardinality($1) by 2 loop
        if outbox.legible($1[name + 1]) <> $1[name + 1] collate "C" then
            perform outbox.refuse($1[name], outbox.legible($1[name + 1]),
                format('text that this %s database can give as UTF-8', getdatabaseencoding()));
        end if;
    end loop;
    return false;
end
$_$;


ALTER FUNCTION outbox.refuse_other_encodings(VARIADIC names_and_values text[]) OWNER TO jetbox;

--
-- Name: refuse_queue(text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.refuse_queue(name text) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    perform outbox.refuse('queue name', name, '1 to 64 of a-z 0-9 _ -')
    where name is null or length(name) > 64 or name collate "C" !~ '^[a-z0-9_-]+$';
    raise undefined_object using message = format(
        'queue %s does not exist; create it with: select outbox.create_queue(%L)', to_json(name), name);
end
$_$;


ALTER FUNCTION outbox.refuse_queue(name text) OWNER TO jetbox;

--
-- Name: release(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.release(queue_id integer, delayed bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    positions regclass := outbox.positions($1);
    one bigint;
begin
    -- As in enqueue, and for the same reasons.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    if pg_current_xact_id() is not null and not pg_try_advisory_xact_lock_shared(x'4a425857'::integer, $1) then
        perform pg_notify('outbox_wake', $1::text);
    end if;
    delete from outbox.schedule d where d.position = any(delayed);
    foreach one in array delayed loop
        update outbox.message m set position = nextval(positions), enqueued_at = clock_timestamp()
        where m.queue_id = $1 and m.position = one;
    end loop;
end
$_$;


ALTER FUNCTION outbox.release(queue_id integer, delayed bigint[]) OWNER TO jetbox;

--
-- Name: release_aggregate(integer, text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.release_aggregate(queue_id integer, aggregate_type text, aggregate_id text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    due_by timestamptz := clock_timestamp();
    due bigint[] := array(
        select d.position from outbox.schedule d
        where d.aggregate_id = $3 collate "C" and d.deliver_at <= due_by
            -- The sum keeps the planner on the aggregate's index.
            and d.aggregate_type = $2 collate "C" and d.queue_id + 0 = $1 and d.cancelled_at is null
        order by d.deliver_at, d.position desc for update);
begin
    if due <> '{}' then
        perform outbox.release($1, due);
    end if;
    return due <> '{}';
end
$_$;


ALTER FUNCTION outbox.release_aggregate(queue_id integer, aggregate_type text, aggregate_id text) OWNER TO jetbox;

--
-- Name: release_due(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.release_due(queue_id integer) RETURNS interval
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    due bigint[] := array(
        select d.position from outbox.schedule d
        where d.queue_id = $1 and d.deliver_at <= now() and d.cancelled_at is null
        order by d.deliver_at, -d.position limit 1000 for update skip locked);
    kept_since timestamptz := (select now() - q.outbox_retention from outbox.queue q where q.id = $1);
    forgotten bigint[] := array(
        select d.position from outbox.schedule d where d.queue_id = $1 and d.cancelled_at < kept_since
        limit 1000 for update skip locked);
    last outbox.schedule;
    skipped text[];
begin
    if due <> '{}' then
        -- One that an open transaction has locked may yet go out, so the rest of its aggregate waits.
        select * into last from outbox.schedule d where d.position = due[cardinality(due)];
        skipped := array(
            select distinct d.aggregate_id from outbox.schedule d
            where d.queue_id = $1 and (d.deliver_at, -d.position) < (last.deliver_at, -last.position)
                and d.cancelled_at is null and d.position <> all(due));
        perform outbox.release($1, array(
            select one from unnest(due) with ordinality u (one, n)
            where (select d.aggregate_id from outbox.schedule d where d.position = one) <> all(skipped) order by n));
    end if;
    if forgotten <> '{}' then
        delete from outbox.schedule d where d.position = any(forgotten);
        with gone as (
            delete from outbox.message m where m.queue_id = $1 and m.position = any(forgotten) returning m.enqueued_at
        )
        update outbox.relay_state s
        set pruned_through = greatest(s.pruned_through, (select max(g.enqueued_at) from gone g)) where s.queue_id = $1;
    end if;
    return (select min(d.deliver_at) - clock_timestamp() from outbox.schedule d
            where d.queue_id = $1 and d.cancelled_at is null);
end
$_$;


ALTER FUNCTION outbox.release_due(queue_id integer) OWNER TO jetbox;

--
-- Name: report_place(integer, text, uuid, bigint[], timestamp with time zone, boolean); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.report_place(queue_id integer, name text, identity uuid, numbers bigint[], since timestamp with time zone, is_shared boolean) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
declare
    lowest bigint := outbox.number_before($1, $5);
begin
    delete from outbox.consumer c
    where c.queue_id = $1 and c.name = $2 collate "C" and c.identity = '00000000-0000-0000-0000-000000000000';
    insert into outbox.consumer (queue_id, name, identity, numbers, is_shared)
    values ($1, $2, $3, array(select greatest(one, lowest) from unnest($4) one), $6)
    on conflict on constraint consumer_pkey
    do update set numbers = excluded.numbers, is_shared = excluded.is_shared, seen_at = now();
end
$_$;


ALTER FUNCTION outbox.report_place(queue_id integer, name text, identity uuid, numbers bigint[], since timestamp with time zone, is_shared boolean) OWNER TO jetbox;

--
-- Name: request_replay(integer, bigint[], integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.request_replay(queue_id integer, positions bigint[], tag integer) RETURNS void
    LANGUAGE sql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    insert into outbox.replay (queue_id, position, tag) select $1, unnest(outbox.resendable($1, $2)), $3
    on conflict do nothing
$_$;


ALTER FUNCTION outbox.request_replay(queue_id integer, positions bigint[], tag integer) OWNER TO jetbox;

--
-- Name: resendable(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.resendable(queue_id integer, positions bigint[]) RETURNS bigint[]
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
    select array(select r.position from outbox.receipt r
                 where r.queue_id = $1 and r.position = any($2) and r.stream_sequence is not null
                     and outbox.may_resend($1, r.position, r.recorded_at)
                 order by 1)
$_$;


ALTER FUNCTION outbox.resendable(queue_id integer, positions bigint[]) OWNER TO jetbox;

--
-- Name: resolve_failure(text, text, text, text, text); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.resolve_failure(action text, queue text, message_id text, actor text, reason text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
begin
    with released as (
        update outbox.failure f set released = true
        from outbox.message m
        where m.message_id = $3 collate "C" and m.queue_id = (select outbox.queue_id($2))
            and f.queue_id = m.queue_id and f.position = m.position and not f.released
        returning f.queue_id, f.position
    ), discarded as (
        insert into outbox.receipt (queue_id, position) select * from released where $1 = 'discard'
    )
    insert into outbox.action (queue_id, message_id, action, actor, reason)
    select r.queue_id, $3, $1, $4, $5 from released r;
    return found;
end
$_$;


ALTER FUNCTION outbox.resolve_failure(action text, queue text, message_id text, actor text, reason text) OWNER TO jetbox;

--
-- Name: seal(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.seal(queue_id integer) RETURNS void
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    -- Pruning goes in order, so a row from a time when the clock was ahead would hold up all the later ones.
    update outbox.log l set recorded_at = now()
    where l.queue_id = $1 and l.recorded_at > now() and l.recorded_at > '-infinity'
        and (select f.recorded_at > now() + '1 hour' from outbox.log f
             where f.queue_id = $1 and f.number > (select s.pruned_number from outbox.relay_state s where s.queue_id = $1)
             order by f.number limit 1);
    update outbox.relay_state s
    set sealed_before = now() - q.outbox_retention,
        sealed_position = greatest(s.sealed_position, pg_sequence_last_value(outbox.positions(q.id)))
    from outbox.queue q where q.id = $1 and s.queue_id = $1 and s.sealed_before < now() - q.outbox_retention
$_$;


ALTER FUNCTION outbox.seal(queue_id integer) OWNER TO jetbox;

--
-- Name: set_paused(text, boolean); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.set_paused(queue text, paused boolean) RETURNS void
    LANGUAGE sql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    update outbox.queue q set paused = $2 where q.name = $1 collate "C"
$_$;


ALTER FUNCTION outbox.set_paused(queue text, paused boolean) OWNER TO jetbox;

--
-- Name: settings(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.settings(queue_id integer) RETURNS jsonb
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "IntervalStyle" TO 'postgres'
    AS $_$
begin
    return (select to_jsonb(q) - '{id, name, source_id, created_at, former_partitions}'::text[]
            from outbox.queue q where q.id = $1);
end
$_$;


ALTER FUNCTION outbox.settings(queue_id integer) OWNER TO jetbox;

--
-- Name: survey(integer[]); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.survey(queue_ids integer[]) RETURNS TABLE(queue_id integer, sign bigint)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return query
    select q.id,
        case when pg_try_advisory_xact_lock_shared(x'4a425841'::integer, q.id)
            and (select true from outbox.message m where m.queue_id = q.id and m.position > s.floor_position
                 order by m.position limit 1) is null
            and (select true from outbox.failure f where f.queue_id = q.id and f.released limit 1) is null
            and (select true from outbox.replay r where r.queue_id = q.id limit 1) is null
            and (select true from outbox.schedule d
                 where d.queue_id = q.id and d.cancelled_at is null and d.deliver_at < now() + '2 s' limit 1) is null
            and (select true from outbox.schedule d
                 where d.queue_id = q.id and d.cancelled_at < now() - q.outbox_retention limit 1) is null
            and (select true from outbox.receipt r where r.queue_id = q.id and r.stream_sequence is null
                     and r.recorded_at < now() - q.outbox_retention limit 1) is null
            and (select l.recorded_at < now() - q.outbox_retention
                     and not exists (select from outbox.consumer c where c.queue_id = q.id and l.number > any(c.numbers))
                 from outbox.log l where l.queue_id = q.id and l.number > s.pruned_number
                 order by l.number limit 1) is not true
        then hashtextextended(concat_ws(' ', q.xmin, (select v.xmin from outbox.schema_version v),
            pg_sequence_last_value(to_regclass('outbox.position_' || q.id)), s.floor_position, s.namespace,
            s.generation, s.repairing, s.anchor_sequence, s.accounted_through, s.holes, s.is_adopting), 0) end
    from outbox.queue q join outbox.relay_state s on s.queue_id = q.id where q.id = any(queue_ids);
end
$$;


ALTER FUNCTION outbox.survey(queue_ids integer[]) OWNER TO jetbox;

--
-- Name: sweep_queue(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.sweep_queue(queue_id integer) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    through bigint;
    swept integer;
begin
    if not exists (select from outbox.deleted_queue q where q.id = $1) then
        return 0;
    end if;
    select count(*), coalesce(max(b.position), 9223372036854775807) into swept, through
    from (select m.position from outbox.message m where m.queue_id = $1 order by m.position limit 20000) b;
    delete from outbox.message m where m.queue_id = $1 and m.position <= through;
    delete from outbox.receipt r where r.queue_id = $1 and r.position <= through;
    delete from outbox.taken_back t where t.queue_id = $1 and t.position <= through;
    if swept = 0 then
        with gone as (
            delete from outbox.log where ctid = any(array(select l.ctid from outbox.log l where l.queue_id = $1 limit 5000))
            returning true)
        select count(*) into swept from gone;
    end if;
    if swept = 0 then
        delete from outbox.schedule d where d.queue_id = $1;
        delete from outbox.hole h where h.queue_id = $1;
        delete from outbox.deleted_queue q where q.id = $1;
    end if;
    return swept;
end
$_$;


ALTER FUNCTION outbox.sweep_queue(queue_id integer) OWNER TO jetbox;

--
-- Name: take_publishers_row(); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.take_publishers_row() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    if tg_table_name = 'schema_version' then
        with own as (delete from outbox.schema_version returning version)
        select greatest(new.version, max(own.version)) into new.version from own;
    else
        delete from outbox._sqlx_migrations m where m.version = new.version;
    end if;
    return new;
end
$$;


ALTER FUNCTION outbox.take_publishers_row() OWNER TO jetbox;

--
-- Name: traffic(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.traffic(queue_id integer) RETURNS TABLE(sampled bigint, peak_per_second bigint, hottest_aggregate text, hot_share double precision)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
    with latest as (
        select m.enqueued_at, m.aggregate_type, m.aggregate_id from outbox.message m
        where m.queue_id = $1 and m.position > 0 order by m.position desc limit 100000
    )
    select (select count(*) from latest),
        (select count(*) from latest group by date_trunc('second', enqueued_at) order by 1 desc limit 1),
        outbox.legible(aggregate_type || ':' || aggregate_id), count(*)::float8 / (select count(*) from latest)
    from latest group by aggregate_type, aggregate_id order by count(*) desc limit 1
$_$;


ALTER FUNCTION outbox.traffic(queue_id integer) OWNER TO jetbox;

--
-- Name: unpublished(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.unpublished(queue_id integer) RETURNS TABLE(pending bigint, pending_is_estimate boolean, oldest_pending_seconds double precision, failed bigint, held bigint, held_is_at_least boolean, last_position bigint)
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $_$
#variable_conflict use_column
declare
    most constant integer := 100000;
    settled bigint := (select s.floor_position from outbox.relay_state s where s.queue_id = $1);
    top bigint := (select greatest(max(position), 0) from outbox.message where queue_id = $1);
begin
    return query
    with overdue as (
        select deliver_at from outbox.schedule
        where queue_id = $1 and deliver_at <= now() and cancelled_at is null order by 1 limit most
    -- What a retry or a discard has let go is pending again, though it lies under the floor.
    ), behind as (
        select f.released, m.* from outbox.failure f cross join lateral (
            select enqueued_at, position = f.position as is_failed from outbox.message m
            where (m.aggregate_id, m.aggregate_type) = (f.aggregate_id, f.aggregate_type)
                and m.queue_id + 0 = $1 and m.position >= f.position
                and not exists (select from outbox.receipt r where r.queue_id = $1 and r.position = m.position)
            offset 0) m
        where f.queue_id = $1 limit most
    )
    select count(*) + case when count(*) = most then top - max(position) else 0 end
            + (select count(*) from overdue) + (select count(*) from behind where released),
        most in (count(*), (select count(*) from overdue), (select count(*) from behind where released)),
        extract(epoch from now() - least(min(enqueued_at), (select min(deliver_at) from overdue),
            (select min(enqueued_at) from behind where released)))::float8,
        (select count(*) from outbox.failure where queue_id = $1 and not released),
        (select count(*) from behind where not released and not is_failed),
        (select count(*) = most from behind), greatest(top, settled)
    from (select position, enqueued_at from outbox.message m
          where queue_id = $1 and position > settled
              and not exists (select from outbox.receipt r
                              where r.queue_id = $1 and r.position > settled and r.position = m.position)
              and not exists (select from outbox.failure f where f.queue_id = $1 and f.position <= m.position
                              and (f.aggregate_id, f.aggregate_type) = (m.aggregate_id, m.aggregate_type))
          order by position limit most) m;
end
$_$;


ALTER FUNCTION outbox.unpublished(queue_id integer) OWNER TO jetbox;

--
-- Name: unsent(integer); Type: FUNCTION; Schema: outbox; Owner: jetbox
--

CREATE FUNCTION outbox.unsent(queue_id integer, OUT backlog bigint, OUT age interval) RETURNS record
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $_$
declare
    sent bigint;
begin
    -- An erasure leaves receipts for messages that the relay has not reached.
    select greatest(s.floor_position, (
        select r.position from outbox.receipt r
        where r.queue_id = $1 and r.position > s.floor_position and r.tag is distinct from 0
        order by r.position desc limit 1))
    into sent from outbox.relay_state s where s.queue_id = $1;
    select (select max(l.position) from outbox.message l where l.queue_id = $1) - m.position + 1,
        clock_timestamp() - m.enqueued_at
    into backlog, age
    from outbox.message m where m.queue_id = $1 and m.position > sent order by m.position limit 1;
    -- A delayed message is late from its due time.
    age := greatest(age, (select now() - min(d.deliver_at) from outbox.schedule d
                          where d.queue_id = $1 and d.deliver_at <= now() and d.cancelled_at is null));
    backlog := coalesce(backlog, case when age is not null then 1 end);
end
$_$;


ALTER FUNCTION outbox.unsent(queue_id integer, OUT backlog bigint, OUT age interval) OWNER TO jetbox;

--
-- Name: _sqlx_migrations; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);


ALTER TABLE outbox._sqlx_migrations OWNER TO jetbox;

--
-- Name: action; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.action (
    id bigint NOT NULL,
    queue_id integer,
    message_id text COLLATE pg_catalog."C",
    action text NOT NULL,
    actor text NOT NULL,
    reason text NOT NULL,
    acted_at timestamp with time zone DEFAULT now() NOT NULL,
    queue text COLLATE pg_catalog."C",
    consumer text COLLATE pg_catalog."C",
    old_value json,
    new_value json
);


ALTER TABLE outbox.action OWNER TO jetbox;

--
-- Name: action_id_seq; Type: SEQUENCE; Schema: outbox; Owner: jetbox
--

ALTER TABLE outbox.action ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME outbox.action_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: deleted_queue; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.deleted_queue (
    id integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    source_id uuid NOT NULL,
    namespace text
);


ALTER TABLE outbox.deleted_queue OWNER TO jetbox;

--
-- Name: deleted_queue_report; Type: VIEW; Schema: outbox; Owner: jetbox
--

CREATE VIEW outbox.deleted_queue_report AS
 SELECT deleted_queue.id,
    deleted_queue.name,
    deleted_queue.source_id,
    deleted_queue.namespace
   FROM outbox.deleted_queue;


ALTER TABLE outbox.deleted_queue_report OWNER TO jetbox;

--
-- Name: failure; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.failure (
    id bigint NOT NULL,
    queue_id integer NOT NULL,
    aggregate_type text NOT NULL COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    error text NOT NULL,
    failed_at timestamp with time zone DEFAULT now() NOT NULL,
    released boolean DEFAULT false NOT NULL
);


ALTER TABLE outbox.failure OWNER TO jetbox;

--
-- Name: message; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.message (
    "position" bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    occurred_at timestamp with time zone NOT NULL,
    queue_id integer NOT NULL,
    event_version integer NOT NULL,
    message_id text NOT NULL COLLATE pg_catalog."C",
    event_type text NOT NULL COLLATE pg_catalog."C",
    aggregate_type text NOT NULL COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    correlation_id text COLLATE pg_catalog."C",
    causation_id text COLLATE pg_catalog."C",
    traceparent text,
    payload text,
    headers text,
    erased_at timestamp with time zone,
    fingerprint bigint
);
ALTER TABLE ONLY outbox.message ALTER COLUMN traceparent SET STATISTICS 0;
ALTER TABLE ONLY outbox.message ALTER COLUMN payload SET STATISTICS 0;
ALTER TABLE ONLY outbox.message ALTER COLUMN headers SET STATISTICS 0;


ALTER TABLE outbox.message OWNER TO jetbox;

--
-- Name: queue; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.queue (
    id integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    source_id uuid DEFAULT gen_random_uuid() NOT NULL,
    partitions integer NOT NULL,
    replicas integer DEFAULT 1 NOT NULL,
    owner text,
    max_payload_bytes integer DEFAULT 524288 NOT NULL,
    outbox_retention interval DEFAULT '3 days'::interval NOT NULL,
    stream_retention interval DEFAULT '7 days'::interval NOT NULL,
    stream_max_bytes bigint DEFAULT 0 NOT NULL,
    max_backlog bigint DEFAULT 100000 NOT NULL,
    max_age interval DEFAULT '00:10:00'::interval NOT NULL,
    paused boolean DEFAULT false NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    former_partitions integer[] DEFAULT '{}'::integer[] NOT NULL,
    max_retention interval DEFAULT '00:00:00'::interval NOT NULL
);


ALTER TABLE outbox.queue OWNER TO jetbox;

--
-- Name: receipt; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.receipt (
    "position" bigint NOT NULL,
    stream_sequence bigint,
    recorded_at timestamp with time zone DEFAULT now() NOT NULL,
    queue_id integer NOT NULL,
    tag integer
);


ALTER TABLE outbox.receipt OWNER TO jetbox;

--
-- Name: relay_state; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.relay_state (
    queue_id integer NOT NULL,
    floor_position bigint DEFAULT 0 NOT NULL,
    namespace text,
    generation integer,
    repairing boolean DEFAULT false NOT NULL,
    repairs integer DEFAULT 0 NOT NULL,
    repaired_at timestamp with time zone,
    anchor_sequence bigint,
    anchor_id text,
    pruned_through timestamp with time zone,
    leader text,
    heartbeat_at timestamp with time zone,
    last_error text,
    sealed_position bigint DEFAULT 0 NOT NULL,
    sealed_before timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    accounted_through bigint DEFAULT 0 NOT NULL,
    forgotten_through bigint DEFAULT 0 NOT NULL,
    forgotten_at timestamp with time zone,
    holes bigint DEFAULT 0 NOT NULL,
    lost bigint DEFAULT 0 NOT NULL,
    lost_at timestamp with time zone,
    reserved_number bigint DEFAULT 0 NOT NULL,
    last_numbers bigint[] DEFAULT '{0}'::bigint[] NOT NULL,
    forgotten_numbers bigint[] DEFAULT '{0}'::bigint[] NOT NULL,
    pruned_number bigint DEFAULT '-9223372036854775807'::bigint NOT NULL,
    logged bigint DEFAULT 0 NOT NULL,
    home text,
    is_copy boolean DEFAULT false NOT NULL,
    is_adopting boolean DEFAULT false NOT NULL,
    adopted_at timestamp with time zone,
    adopted_numbers int8range DEFAULT 'empty'::int8range NOT NULL,
    rival text,
    rival_seen_at timestamp with time zone
)
WITH (fillfactor='50');


ALTER TABLE outbox.relay_state OWNER TO jetbox;

--
-- Name: schedule; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.schedule (
    "position" bigint NOT NULL,
    deliver_at timestamp with time zone NOT NULL,
    cancelled_at timestamp with time zone,
    queue_id integer NOT NULL,
    aggregate_type text NOT NULL COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C"
);


ALTER TABLE outbox.schedule OWNER TO jetbox;

--
-- Name: message_status; Type: VIEW; Schema: outbox; Owner: jetbox
--

CREATE VIEW outbox.message_status AS
 SELECT q.name AS queue,
    m.message_id,
    m.event_type,
    m.aggregate_type,
    m.aggregate_id,
    m.correlation_id,
    m.enqueued_at,
        CASE
            WHEN (r.stream_sequence IS NOT NULL) THEN 'published'::text
            WHEN (m.erased_at IS NOT NULL) THEN 'erased'::text
            WHEN ((r."position" IS NOT NULL) OR (d.cancelled_at IS NOT NULL)) THEN 'discarded'::text
            WHEN (m."position" < 0) THEN 'scheduled'::text
            WHEN (f."position" = m."position") THEN 'failed'::text
            WHEN (f."position" IS NOT NULL) THEN 'held'::text
            ELSE 'pending'::text
        END AS status,
        CASE
            WHEN (r.stream_sequence IS NOT NULL) THEN r.recorded_at
            ELSE NULL::timestamp with time zone
        END AS published_at,
    r.stream_sequence,
        CASE
            WHEN ((r."position" IS NOT NULL) OR (m."position" < 0)) THEN NULL::text
            WHEN (f."position" = m."position") THEN f.error
            WHEN (f."position" IS NULL) THEN s.last_error
            ELSE NULL::text
        END AS last_error,
    d.deliver_at,
    d.cancelled_at,
    m.queue_id,
    m."position",
    m.erased_at
   FROM (((((outbox.message m
     JOIN outbox.queue q ON ((q.id = m.queue_id)))
     LEFT JOIN outbox.relay_state s ON ((s.queue_id = m.queue_id)))
     LEFT JOIN outbox.receipt r ON (((r.queue_id = m.queue_id) AND (r."position" = m."position"))))
     LEFT JOIN outbox.schedule d ON ((d."position" = m."position")))
     LEFT JOIN outbox.failure f ON (((f.queue_id = m.queue_id) AND (f.aggregate_id = m.aggregate_id) AND (f.aggregate_type = m.aggregate_type) AND (f."position" <= m."position") AND (NOT f.released))));


ALTER TABLE outbox.message_status OWNER TO jetbox;

--
-- Name: failed_message; Type: VIEW; Schema: outbox; Owner: jetbox
--

CREATE VIEW outbox.failed_message AS
 SELECT f.id AS cursor,
    'failedPublish'::text AS kind,
    q.name AS queue,
    NULL::text AS consumer,
    m.message_id,
    m.event_type,
    outbox.legible(m.aggregate_type) AS aggregate_type,
    outbox.legible(m.aggregate_id) AS aggregate_id,
    f.error,
    f.failed_at,
    ( SELECT count(*) AS count
           FROM outbox.message h
          WHERE (((h.aggregate_id = f.aggregate_id) AND (h.aggregate_type = f.aggregate_type) AND (h.queue_id = f.queue_id)) AND (h."position" > f."position") AND (NOT (EXISTS ( SELECT
                   FROM outbox.receipt r
                  WHERE ((r.queue_id = h.queue_id) AND (r."position" = h."position"))))))) AS held,
    ARRAY( SELECT h.message_id
           FROM outbox.message_status h
          WHERE (((h.aggregate_id = f.aggregate_id) AND (h.aggregate_type = f.aggregate_type) AND (h.queue_id = f.queue_id)) AND (h.status = 'held'::text))
          ORDER BY (h."position" + 0)
         LIMIT 20) AS followers,
    convert_to(COALESCE(outbox.legible(m.payload), ''::text), 'UTF8'::name) AS body,
    ( SELECT COALESCE(max((a.id + 0)), (0)::bigint) AS "coalesce"
           FROM outbox.action a
          WHERE (a.message_id = m.message_id)) AS last_action
   FROM ((outbox.failure f
     JOIN outbox.queue q ON ((q.id = f.queue_id)))
     JOIN outbox.message m ON (((m.queue_id = f.queue_id) AND (m."position" = f."position"))))
  WHERE (NOT f.released);


ALTER TABLE outbox.failed_message OWNER TO jetbox;

--
-- Name: failure_id_seq; Type: SEQUENCE; Schema: outbox; Owner: jetbox
--

ALTER TABLE outbox.failure ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME outbox.failure_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: history; Type: VIEW; Schema: outbox; Owner: jetbox
--

CREATE VIEW outbox.history AS
 SELECT a.id,
    a.queue_id AS owner_id,
    a.acted_at,
    a.actor,
    a.action,
    COALESCE(q.name, a.queue) AS queue,
    a.consumer,
    a.message_id,
    a.reason,
    a.old_value,
    a.new_value,
    false AS is_part_of_correction
   FROM (outbox.action a
     LEFT JOIN outbox.queue q ON ((q.id = a.queue_id)));


ALTER TABLE outbox.history OWNER TO jetbox;

--
-- Name: hole; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.hole (
    sequence bigint NOT NULL,
    queue_id integer NOT NULL
);


ALTER TABLE outbox.hole OWNER TO jetbox;

--
-- Name: log; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.log (
    number bigint NOT NULL,
    total bigint NOT NULL,
    recorded_at timestamp with time zone DEFAULT now() NOT NULL,
    last_sequence bigint,
    queue_id integer NOT NULL,
    numbers bigint[] NOT NULL,
    positions bigint[] NOT NULL,
    hashes bigint[],
    message_ids text[],
    sequences bigint[]
);
ALTER TABLE ONLY outbox.log ALTER COLUMN numbers SET STORAGE EXTERNAL;
ALTER TABLE ONLY outbox.log ALTER COLUMN positions SET STORAGE EXTERNAL;
ALTER TABLE ONLY outbox.log ALTER COLUMN hashes SET STORAGE EXTERNAL;


ALTER TABLE outbox.log OWNER TO jetbox;

--
-- Name: message_report; Type: VIEW; Schema: outbox; Owner: jetbox
--

CREATE VIEW outbox.message_report AS
 SELECT s.queue_id,
    s."position",
    s.message_id,
    s.event_type,
    s.enqueued_at,
    s.status,
    s.stream_sequence,
    s.published_at,
    s.deliver_at,
    s.cancelled_at,
    s.erased_at,
    s.last_error,
    outbox.legible(s.aggregate_type) AS aggregate_type,
    outbox.legible(s.aggregate_id) AS aggregate_id,
    outbox.legible(s.correlation_id) AS correlation_id,
    ( SELECT outbox.legible(m.causation_id) AS legible
           FROM outbox.message m
          WHERE ((m.queue_id = s.queue_id) AND (m."position" = s."position"))) AS causation_id,
    ( SELECT outbox.legible(m.headers) AS legible
           FROM outbox.message m
          WHERE ((m.queue_id = s.queue_id) AND (m."position" = s."position"))) AS headers,
    ( SELECT m.message_id
           FROM (outbox.failure f
             JOIN outbox.message m USING (queue_id, "position"))
          WHERE ((f.queue_id = s.queue_id) AND (f.aggregate_id = s.aggregate_id) AND (f.aggregate_type = s.aggregate_type))) AS blocker
   FROM outbox.message_status s;


ALTER TABLE outbox.message_report OWNER TO jetbox;

--
-- Name: position_1; Type: SEQUENCE; Schema: outbox; Owner: jetbox
--

CREATE SEQUENCE outbox.position_1
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER TABLE outbox.position_1 OWNER TO jetbox;

--
-- Name: queue_id_seq; Type: SEQUENCE; Schema: outbox; Owner: jetbox
--

ALTER TABLE outbox.queue ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME outbox.queue_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: queue_report; Type: VIEW; Schema: outbox; Owner: jetbox
--

CREATE VIEW outbox.queue_report AS
 SELECT q.id,
    q.source_id,
    q.name,
    q.owner,
    q.partitions,
    q.replicas,
    q.paused,
    q.max_payload_bytes,
    q.stream_max_bytes,
    q.max_backlog,
    (EXTRACT(epoch FROM q.max_age))::double precision AS max_age_seconds,
    (EXTRACT(epoch FROM q.outbox_retention))::double precision AS outbox_retention_seconds,
    (EXTRACT(epoch FROM q.stream_retention))::double precision AS stream_retention_seconds,
    (EXTRACT(epoch FROM q.max_retention))::double precision AS max_retention_seconds,
    s.namespace,
    s.last_error,
    s.is_copy,
    s.forgotten_at,
    s.repairs,
    s.repaired_at,
    s.pruned_through,
    s.pruned_number,
    s.generation,
    s.floor_position,
    s.anchor_sequence,
    s.anchor_id,
    (s.repairing AND (s.anchor_sequence IS NOT NULL)) AS is_repairing,
    (EXTRACT(epoch FROM (now() - s.repaired_at)))::double precision AS seconds_since_repair,
        CASE
            WHEN (s.rival_seen_at > (now() - '00:00:20'::interval)) THEN s.rival
            ELSE NULL::text
        END AS rival,
        CASE
            WHEN (s.lost_at > (now() - '1 day'::interval)) THEN s.lost
            ELSE (0)::bigint
        END AS lost,
        CASE
            WHEN ((q.id)::oid IN ( SELECT pg_locks.objid
               FROM pg_locks
              WHERE ((pg_locks.locktype = 'advisory'::text) AND (pg_locks.classid = (('01001010010000100101100001001100'::"bit")::integer)::oid) AND pg_locks.granted AND (pg_locks.database = ( SELECT pg_database.oid
                       FROM pg_database
                      WHERE (pg_database.datname = current_database())))))) THEN s.leader
            ELSE NULL::text
        END AS leader,
    ARRAY( SELECT DISTINCT c.name
           FROM outbox.consumer c
          WHERE (c.queue_id = q.id)
          ORDER BY c.name) AS seen_consumers,
    ( SELECT COALESCE(json_agg(c.*), '[]'::json) AS "coalesce"
           FROM ( SELECT consumer.name,
                    consumer.identity,
                    consumer.is_shared,
                    consumer.kept,
                    consumer.numbers
                   FROM outbox.consumer
                  WHERE (consumer.queue_id = q.id)) c) AS known
   FROM (outbox.queue q
     JOIN outbox.relay_state s ON ((s.queue_id = q.id)));


ALTER TABLE outbox.queue_report OWNER TO jetbox;

--
-- Name: replay; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.replay (
    queue_id integer NOT NULL,
    "position" bigint NOT NULL,
    tag integer NOT NULL,
    restores boolean DEFAULT false NOT NULL
);


ALTER TABLE outbox.replay OWNER TO jetbox;

--
-- Name: schedule_position; Type: SEQUENCE; Schema: outbox; Owner: jetbox
--

CREATE SEQUENCE outbox.schedule_position
    START WITH -1
    INCREMENT BY -1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER TABLE outbox.schedule_position OWNER TO jetbox;

--
-- Name: schema_version; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.schema_version (
    version bigint DEFAULT 5 NOT NULL,
    works_from bigint NOT NULL
);

ALTER TABLE ONLY outbox.schema_version REPLICA IDENTITY FULL;


ALTER TABLE outbox.schema_version OWNER TO jetbox;

--
-- Name: taken_back; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.taken_back (
    "position" bigint NOT NULL,
    stream_sequence bigint NOT NULL,
    recorded_at timestamp with time zone NOT NULL,
    queue_id integer NOT NULL
);


ALTER TABLE outbox.taken_back OWNER TO jetbox;

--
-- Name: trouble; Type: TABLE; Schema: outbox; Owner: jetbox
--

CREATE TABLE outbox.trouble (
    id uuid NOT NULL,
    reported_at timestamp with time zone NOT NULL,
    report json NOT NULL
);


ALTER TABLE outbox.trouble OWNER TO jetbox;

--
-- Name: trouble_report; Type: VIEW; Schema: outbox; Owner: jetbox
--

CREATE VIEW outbox.trouble_report AS
 SELECT (trouble.report)::text AS report,
    (abs(EXTRACT(epoch FROM (now() - trouble.reported_at))))::double precision AS age
   FROM outbox.trouble;


ALTER TABLE outbox.trouble_report OWNER TO jetbox;

--
-- Data for Name: _sqlx_migrations; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	outbox	2026-12-31 11:39:01.448953+00	t	\\x57f3394070bc3d1ff3bb42742e6d68ed2d8d456f490b5213778fa958910c6f64af4905667a39dd4cb24b942eca436676	23315246
2	upgrades	2026-12-31 11:39:01.478287+00	t	\\xd0514b877ab14b64e2376e969586f78cca6ad8622aac6ab2f54199759238bf0baf078a43af04af740a85369a83ccf1d0	3851795
3	repairs and copies	2026-12-31 11:39:01.485391+00	t	\\x8c1583e5733bfd655e5af3eeeb6603f639bf550598b7521514efd7d5b99791ea9b31e819e5d68fc764e81e7dad504fee	15641751
4	headers and operations	2026-12-31 11:39:01.51369+00	t	\\x6f80c2d73d5daf849ad8a08c96d0e6c6f8d5c206d81eb71989c4057c9b28a8d3f4f39d2099fbdac56a242d70b7647120	22317534
5	log	2026-12-31 11:39:01.538352+00	t	\\x4ec3127c41fe1602e1ed1809edfe42839e4e4bb800a13e97ece4f6da3478730f99635de2b84ea351f1a84f1d9b266648	30445191
\.


--
-- Data for Name: action; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.action (id, queue_id, message_id, action, actor, reason, acted_at, queue, consumer, old_value, new_value) FROM stdin;
1	1	dropped	discard	sam	too large	2026-12-31 11:39:02.989285+00	\N	\N	\N	\N
\.


--
-- Data for Name: consumer; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.consumer (queue_id, name, backlog, oldest_age, seen_at, identity, numbers, is_shared, kept) FROM stdin;
1	points	0	\N	2026-12-31 11:39:02.71988+00	bbda5abc-b27b-400a-b7cc-1037bd9894c4	{0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}	f	0
\.


--
-- Data for Name: deleted_queue; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.deleted_queue (id, name, source_id, namespace) FROM stdin;
\.


--
-- Data for Name: failure; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.failure (id, queue_id, aggregate_type, aggregate_id, "position", error, failed_at, released) FROM stdin;
1	1	Order	ord-failed	8	its 9251 bytes and its headers are over the broker's max_payload of 8192; raise that, then retry	2026-12-31 11:39:02.524972+00	f
\.


--
-- Data for Name: hole; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.hole (sequence, queue_id) FROM stdin;
\.


--
-- Data for Name: log; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.log (number, total, recorded_at, last_sequence, queue_id, numbers, positions, hashes, message_ids, sequences) FROM stdin;
1798717142489612893	7	2026-12-31 11:39:02.519008+00	\N	1	{1798717142489612887,1798717142489612888,1798717142489612889,1798717142489612890,1798717142489612891,1798717142489612892,1798717142489612893}	{1,2,3,5,6,7,4}	{4131646463,4155763148,1260634687,2617942233,997654129,3533002517,1260634687}	\N	\N
\.


--
-- Data for Name: message; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.message ("position", enqueued_at, occurred_at, queue_id, event_version, message_id, event_type, aggregate_type, aggregate_id, correlation_id, causation_id, traceparent, payload, headers, erased_at, fingerprint) FROM stdin;
1	2026-12-31 11:39:02.249384+00	2026-12-31 11:39:02.248997+00	1	1	processed	OrderPaid	Order	ord-processed	req-processed	\N	\N	{}	\N	\N	\N
2	2026-12-31 11:39:02.270256+00	2026-12-31 11:39:02.269687+00	1	1	ignored	OrderSeen	Order	ord-ignored	req-ignored	\N	\N	{}	\N	\N	\N
3	2026-12-31 11:39:02.273945+00	2026-12-31 11:39:02.273847+00	1	1	dead	OrderPaid	Order	ord-dead	req-dead	\N	\N	{"reject": "account 17 is closed"}	\N	\N	\N
4	2026-12-31 11:39:02.30667+00	2026-12-31 11:39:02.305121+00	1	1	dead.held	OrderPaid	Order	ord-dead	req-dead.held	\N	\N	{}	\N	\N	\N
5	2026-12-31 11:39:02.313741+00	2026-12-31 11:39:02.313664+00	1	1	also	OrderPaid	Order	ord-also	req-also	\N	\N	{"reject": "account 4711 is closed"}	\N	\N	\N
6	2026-12-31 11:39:02.315658+00	2026-12-31 11:39:02.315575+00	1	1	retrying	OrderPaid	Order	ord-retrying	req-retrying	\N	\N	{"postpone": "ledger is busy"}	\N	\N	\N
7	2026-12-31 11:39:02.341488+00	2026-12-31 11:39:02.339895+00	1	1	discarded	OrderPaid	Order	ord-discarded	req-discarded	\N	\N	{"reject": "a test order"}	\N	\N	\N
8	2026-12-31 11:39:02.363623+00	2026-12-31 11:39:02.363527+00	1	1	failed	OrderPaid	Order	ord-failed	req-failed	\N	\N	{"pad": "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"}	\N	\N	\N
9	2026-12-31 11:39:02.364453+00	2026-12-31 11:39:02.364373+00	1	1	failed.held	OrderPaid	Order	ord-failed	req-failed.held	\N	\N	{}	\N	\N	\N
10	2026-12-31 11:39:02.924376+00	2026-12-31 11:39:02.924111+00	1	1	dropped	OrderPaid	Order	ord-dropped	req-dropped	\N	\N	{"pad": "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"}	\N	\N	\N
11	2026-12-31 11:39:04.060479+00	2026-12-31 11:39:04.060377+00	1	1	pending	OrderPaid	Order	ord-pending	req-pending	\N	\N	{}	\N	\N	\N
-1	2026-12-31 11:39:04.06136+00	2026-12-31 11:39:04.061114+00	1	1	due	OrderPaid	Order	due	\N	\N	\N	\N	\N	\N	\N
-2	2026-12-31 11:39:04.062164+00	2026-12-31 11:39:04.061114+00	1	1	later	OrderPaid	Order	later	\N	\N	\N	\N	\N	\N	\N
-3	2026-12-31 11:39:04.062392+00	2026-12-31 11:39:04.061114+00	1	1	cancelled	OrderPaid	Order	cancelled	\N	\N	\N	\N	\N	\N	\N
\.


--
-- Data for Name: queue; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.queue (id, name, source_id, partitions, replicas, owner, max_payload_bytes, outbox_retention, stream_retention, stream_max_bytes, max_backlog, max_age, paused, created_at, former_partitions, max_retention) FROM stdin;
1	orders	036bdfe9-bf20-4b23-8ef3-706b5f62212d	16	1	team-orders	524288	50 years	7 days	0	100000	00:10:00	f	2026-12-31 11:39:01.96017+00	{}	00:00:00
\.


--
-- Data for Name: receipt; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.receipt ("position", stream_sequence, recorded_at, queue_id, tag) FROM stdin;
1	1	2026-12-31 11:39:02.519008+00	1	670703367
2	2	2026-12-31 11:39:02.519008+00	1	670703368
3	3	2026-12-31 11:39:02.519008+00	1	670703369
5	4	2026-12-31 11:39:02.519008+00	1	670703371
6	5	2026-12-31 11:39:02.519008+00	1	670703372
7	6	2026-12-31 11:39:02.519008+00	1	670703373
4	7	2026-12-31 11:39:02.519008+00	1	670703370
10	\N	2026-12-31 11:39:02.989285+00	1	\N
\.


--
-- Data for Name: relay_state; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.relay_state (queue_id, floor_position, namespace, generation, repairing, repairs, repaired_at, anchor_sequence, anchor_id, pruned_through, leader, heartbeat_at, last_error, sealed_position, sealed_before, accounted_through, forgotten_through, forgotten_at, holes, lost, lost_at, reserved_number, last_numbers, forgotten_numbers, pruned_number, logged, home, is_copy, is_adopting, adopted_at, adopted_numbers, rival, rival_seen_at) FROM stdin;
1	10	outbox	670703365	f	0	\N	7	27fa1f0a:dead.held	\N	\N	2026-12-31 11:39:03.956495+00	\N	11	2026-12-28 11:39:04.061114+00	0	0	\N	0	0	\N	1798717143985439986	{0,1798717142489612891,0,0,0,1798717142489612892,0,0,0,1798717142489612890,0,0,1798717142489612888,0,0,1798717142489612893}	{0}	-9223372036854775807	7	7725431293930262680/shop	f	f	\N	empty	\N	\N
\.


--
-- Data for Name: replay; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.replay (queue_id, "position", tag, restores) FROM stdin;
\.


--
-- Data for Name: schedule; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.schedule ("position", deliver_at, cancelled_at, queue_id, aggregate_type, aggregate_id) FROM stdin;
-2	2999-01-01 00:00:00+00	\N	1	Order	later
-3	2999-01-01 00:00:00+00	2026-12-31 11:39:04.063162+00	1	Order	cancelled
-1	2026-12-31 11:39:04.061114+00	\N	1	Order	due
\.


--
-- Data for Name: schema_version; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.schema_version (version, works_from) FROM stdin;
5	1
\.


--
-- Data for Name: taken_back; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.taken_back ("position", stream_sequence, recorded_at, queue_id) FROM stdin;
\.


--
-- Data for Name: trouble; Type: TABLE DATA; Schema: outbox; Owner: jetbox
--

COPY outbox.trouble (id, reported_at, report) FROM stdin;
\.


--
-- Name: action_id_seq; Type: SEQUENCE SET; Schema: outbox; Owner: jetbox
--

SELECT pg_catalog.setval('outbox.action_id_seq', 1, true);


--
-- Name: failure_id_seq; Type: SEQUENCE SET; Schema: outbox; Owner: jetbox
--

SELECT pg_catalog.setval('outbox.failure_id_seq', 2, true);


--
-- Name: position_1; Type: SEQUENCE SET; Schema: outbox; Owner: jetbox
--

SELECT pg_catalog.setval('outbox.position_1', 11, true);


--
-- Name: queue_id_seq; Type: SEQUENCE SET; Schema: outbox; Owner: jetbox
--

SELECT pg_catalog.setval('outbox.queue_id_seq', 1, true);


--
-- Name: schedule_position; Type: SEQUENCE SET; Schema: outbox; Owner: jetbox
--

SELECT pg_catalog.setval('outbox.schedule_position', -3, true);


--
-- Name: _sqlx_migrations _sqlx_migrations_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);


--
-- Name: action action_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.action
    ADD CONSTRAINT action_pkey PRIMARY KEY (id);


--
-- Name: consumer consumer_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.consumer
    ADD CONSTRAINT consumer_pkey PRIMARY KEY (queue_id, name, identity);


--
-- Name: deleted_queue deleted_queue_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.deleted_queue
    ADD CONSTRAINT deleted_queue_pkey PRIMARY KEY (id);


--
-- Name: failure failure_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.failure
    ADD CONSTRAINT failure_pkey PRIMARY KEY (id);


--
-- Name: failure failure_queue_id_aggregate_id_aggregate_type_key; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.failure
    ADD CONSTRAINT failure_queue_id_aggregate_id_aggregate_type_key UNIQUE (queue_id, aggregate_id, aggregate_type);


--
-- Name: hole hole_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.hole
    ADD CONSTRAINT hole_pkey PRIMARY KEY (queue_id, sequence);


--
-- Name: log log_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (queue_id, number);


--
-- Name: message message_message_id_queue_id_key; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.message
    ADD CONSTRAINT message_message_id_queue_id_key UNIQUE (message_id, queue_id);


--
-- Name: message message_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.message
    ADD CONSTRAINT message_pkey PRIMARY KEY (queue_id, "position");


--
-- Name: queue queue_name_key; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.queue
    ADD CONSTRAINT queue_name_key UNIQUE (name);


--
-- Name: queue queue_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.queue
    ADD CONSTRAINT queue_pkey PRIMARY KEY (id);


--
-- Name: receipt receipt_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.receipt
    ADD CONSTRAINT receipt_pkey PRIMARY KEY (queue_id, "position");


--
-- Name: relay_state relay_state_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.relay_state
    ADD CONSTRAINT relay_state_pkey PRIMARY KEY (queue_id);


--
-- Name: replay replay_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.replay
    ADD CONSTRAINT replay_pkey PRIMARY KEY (queue_id, "position");


--
-- Name: schedule schedule_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.schedule
    ADD CONSTRAINT schedule_pkey PRIMARY KEY ("position");


--
-- Name: taken_back taken_back_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.taken_back
    ADD CONSTRAINT taken_back_pkey PRIMARY KEY (queue_id, "position");


--
-- Name: trouble trouble_pkey; Type: CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.trouble
    ADD CONSTRAINT trouble_pkey PRIMARY KEY (id);


--
-- Name: action_message; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX action_message ON outbox.action USING btree (message_id);


--
-- Name: log_age; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX log_age ON outbox.log USING btree (queue_id, recorded_at, number) WHERE (recorded_at > '-infinity'::timestamp with time zone);


--
-- Name: log_pruned; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX log_pruned ON outbox.log USING btree (queue_id, last_sequence) WHERE (last_sequence IS NOT NULL);


--
-- Name: message_aggregate; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX message_aggregate ON outbox.message USING btree (aggregate_id);


--
-- Name: message_causation; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX message_causation ON outbox.message USING btree (causation_id) WHERE (causation_id IS NOT NULL);


--
-- Name: message_correlation; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX message_correlation ON outbox.message USING btree (correlation_id) WHERE (correlation_id IS NOT NULL);


--
-- Name: receipt_sequence; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX receipt_sequence ON outbox.receipt USING btree (queue_id, stream_sequence) WHERE (tag > 0);


--
-- Name: receipt_unsent; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX receipt_unsent ON outbox.receipt USING btree (queue_id, recorded_at) WHERE (stream_sequence IS NULL);


--
-- Name: schedule_aggregate; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX schedule_aggregate ON outbox.schedule USING btree (aggregate_id, deliver_at) WHERE (cancelled_at IS NULL);


--
-- Name: schedule_cancelled; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX schedule_cancelled ON outbox.schedule USING btree (queue_id, cancelled_at) WHERE (cancelled_at IS NOT NULL);


--
-- Name: schedule_due; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX schedule_due ON outbox.schedule USING btree (queue_id, deliver_at, ((- "position"))) WHERE (cancelled_at IS NULL);


--
-- Name: taken_back_age; Type: INDEX; Schema: outbox; Owner: jetbox
--

CREATE INDEX taken_back_age ON outbox.taken_back USING btree (queue_id, recorded_at) WHERE (recorded_at > '-infinity'::timestamp with time zone);


--
-- Name: relay_state admit_program; Type: TRIGGER; Schema: outbox; Owner: jetbox
--

CREATE TRIGGER admit_program BEFORE UPDATE ON outbox.relay_state FOR EACH ROW EXECUTE FUNCTION outbox.admit_program();


--
-- Name: _sqlx_migrations take_publishers_row; Type: TRIGGER; Schema: outbox; Owner: jetbox
--

CREATE TRIGGER take_publishers_row BEFORE INSERT ON outbox._sqlx_migrations FOR EACH ROW EXECUTE FUNCTION outbox.take_publishers_row();

ALTER TABLE outbox._sqlx_migrations ENABLE REPLICA TRIGGER take_publishers_row;


--
-- Name: schema_version take_publishers_row; Type: TRIGGER; Schema: outbox; Owner: jetbox
--

CREATE TRIGGER take_publishers_row BEFORE INSERT ON outbox.schema_version FOR EACH ROW EXECUTE FUNCTION outbox.take_publishers_row();

ALTER TABLE outbox.schema_version ENABLE REPLICA TRIGGER take_publishers_row;


--
-- Name: action action_queue_id_fkey; Type: FK CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.action
    ADD CONSTRAINT action_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES outbox.queue(id) ON DELETE CASCADE;


--
-- Name: consumer consumer_queue_id_fkey; Type: FK CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.consumer
    ADD CONSTRAINT consumer_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES outbox.queue(id) ON DELETE CASCADE;


--
-- Name: failure failure_queue_id_fkey; Type: FK CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.failure
    ADD CONSTRAINT failure_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES outbox.queue(id) ON DELETE CASCADE;


--
-- Name: relay_state relay_state_queue_id_fkey; Type: FK CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.relay_state
    ADD CONSTRAINT relay_state_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES outbox.queue(id) ON DELETE CASCADE;


--
-- Name: replay replay_queue_id_fkey; Type: FK CONSTRAINT; Schema: outbox; Owner: jetbox
--

ALTER TABLE ONLY outbox.replay
    ADD CONSTRAINT replay_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES outbox.queue(id) ON DELETE CASCADE;


--
-- Name: SCHEMA outbox; Type: ACL; Schema: -; Owner: jetbox
--

GRANT USAGE ON SCHEMA outbox TO on_call;


--
-- Name: FUNCTION add_positions(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.add_positions(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION admit_program(); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.admit_program() FROM PUBLIC;


--
-- Name: FUNCTION admit_relay(); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.admit_relay() FROM PUBLIC;


--
-- Name: FUNCTION adopt_queue(queue text, actor text, reason text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.adopt_queue(queue text, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION append(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, headers text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.append(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, headers text) FROM PUBLIC;


--
-- Name: FUNCTION append_all(queue text, event_types text[], aggregate_types text[], aggregate_ids text[], payloads text[], event_versions integer[], message_ids text[], occurred_at timestamp with time zone[], correlation_ids text[], causation_ids text[], traceparents text[], headers text[]); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.append_all(queue text, event_types text[], aggregate_types text[], aggregate_ids text[], payloads text[], event_versions integer[], message_ids text[], occurred_at timestamp with time zone[], correlation_ids text[], causation_ids text[], traceparents text[], headers text[]) FROM PUBLIC;


--
-- Name: FUNCTION begin_erasure(queue_id integer, aggregate_types text[], aggregate_ids text[]); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.begin_erasure(queue_id integer, aggregate_types text[], aggregate_ids text[]) FROM PUBLIC;


--
-- Name: FUNCTION cancel(queue text, message_id anycompatible); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.cancel(queue text, message_id anycompatible) FROM PUBLIC;


--
-- Name: FUNCTION cancel(queue text, message_id text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.cancel(queue text, message_id text) FROM PUBLIC;


--
-- Name: FUNCTION checked_headers(headers text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.checked_headers(headers text) FROM PUBLIC;


--
-- Name: FUNCTION count_lost(queue_id integer, messages bigint); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.count_lost(queue_id integer, messages bigint) FROM PUBLIC;


--
-- Name: FUNCTION create_queue(name text, partitions integer, replicas integer, owner text, max_payload_bytes integer, outbox_retention interval, stream_retention interval, stream_max_bytes bigint, max_backlog bigint, max_age interval, max_retention interval); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.create_queue(name text, partitions integer, replicas integer, owner text, max_payload_bytes integer, outbox_retention interval, stream_retention interval, stream_max_bytes bigint, max_backlog bigint, max_age interval, max_retention interval) FROM PUBLIC;


--
-- Name: FUNCTION delete_queue(queue text, checked_through bigint, actor text, reason text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.delete_queue(queue text, checked_through bigint, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload json, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload json, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload jsonb, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload jsonb, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type text, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue outbox.queue_name, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id anyelement, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload json, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload jsonb, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers json) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers jsonb) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload text, event_version bigint, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) FROM PUBLIC;


--
-- Name: FUNCTION enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.enqueue(queue text, event_type outbox.event_type_name, aggregate_type text, aggregate_id text, payload text, event_version integer, message_id text, occurred_at timestamp with time zone, correlation_id text, causation_id text, traceparent text, deliver_at timestamp with time zone, headers text) FROM PUBLIC;


--
-- Name: FUNCTION erase(queue_id integer, positions bigint[], fingerprints bigint[], actor text, reason text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.erase(queue_id integer, positions bigint[], fingerprints bigint[], actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION expect_holes(queue_id integer, sequences bigint[], aggregates text[], actor text, reason text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.expect_holes(queue_id integer, sequences bigint[], aggregates text[], actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION forget_pruned(queue_id integer, young_since timestamp with time zone, OUT forgotten bigint, OUT young bigint); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.forget_pruned(queue_id integer, young_since timestamp with time zone, OUT forgotten bigint, OUT young bigint) FROM PUBLIC;


--
-- Name: FUNCTION grant_access(role text, job text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.grant_access(role text, job text) FROM PUBLIC;


--
-- Name: FUNCTION grow_queue(queue text, partitions integer, actor text, reason text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.grow_queue(queue text, partitions integer, actor text, reason text) FROM PUBLIC;


--
-- Name: FUNCTION hold_relay(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.hold_relay(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION is_repeat(queue_id integer, message_id text, event_type text, event_version integer, aggregate_type text, aggregate_id text, payload text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.is_repeat(queue_id integer, message_id text, event_type text, event_version integer, aggregate_type text, aggregate_id text, payload text) FROM PUBLIC;


--
-- Name: FUNCTION lower_anchor(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.lower_anchor(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION may_append(aggregate_ids text[]); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.may_append(aggregate_ids text[]) FROM PUBLIC;


--
-- Name: TABLE consumer; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.consumer TO on_call;


--
-- Name: FUNCTION measure_consumers(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.measure_consumers(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION move_queue(queue text, namespace text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.move_queue(queue text, namespace text) FROM PUBLIC;


--
-- Name: FUNCTION note_gone(queue_id integer, numbers bigint[], sequences bigint[], after bigint, young_since timestamp with time zone); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.note_gone(queue_id integer, numbers bigint[], sequences bigint[], after bigint, young_since timestamp with time zone) FROM PUBLIC;


--
-- Name: FUNCTION positions(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.positions(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION pressure(queue text, OUT slow_down boolean, OUT reason text, OUT retry_after_seconds integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.pressure(queue text, OUT slow_down boolean, OUT reason text, OUT retry_after_seconds integer) FROM PUBLIC;
GRANT ALL ON FUNCTION outbox.pressure(queue text, OUT slow_down boolean, OUT reason text, OUT retry_after_seconds integer) TO on_call;


--
-- Name: FUNCTION prune(queue_id integer, through bigint); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.prune(queue_id integer, through bigint) FROM PUBLIC;


--
-- Name: FUNCTION prune_unsent(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.prune_unsent(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION realign_positions(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.realign_positions(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION refuse_other_encodings(VARIADIC names_and_values text[]); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.refuse_other_encodings(VARIADIC names_and_values text[]) FROM PUBLIC;


--
-- Name: FUNCTION release(queue_id integer, delayed bigint[]); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.release(queue_id integer, delayed bigint[]) FROM PUBLIC;


--
-- Name: FUNCTION release_aggregate(queue_id integer, aggregate_type text, aggregate_id text); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.release_aggregate(queue_id integer, aggregate_type text, aggregate_id text) FROM PUBLIC;


--
-- Name: FUNCTION release_due(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.release_due(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION report_place(queue_id integer, name text, identity uuid, numbers bigint[], since timestamp with time zone, is_shared boolean); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.report_place(queue_id integer, name text, identity uuid, numbers bigint[], since timestamp with time zone, is_shared boolean) FROM PUBLIC;


--
-- Name: FUNCTION seal(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.seal(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION settings(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.settings(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION survey(queue_ids integer[]); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.survey(queue_ids integer[]) FROM PUBLIC;


--
-- Name: FUNCTION sweep_queue(queue_id integer); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.sweep_queue(queue_id integer) FROM PUBLIC;


--
-- Name: FUNCTION take_publishers_row(); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.take_publishers_row() FROM PUBLIC;


--
-- Name: FUNCTION unsent(queue_id integer, OUT backlog bigint, OUT age interval); Type: ACL; Schema: outbox; Owner: jetbox
--

REVOKE ALL ON FUNCTION outbox.unsent(queue_id integer, OUT backlog bigint, OUT age interval) FROM PUBLIC;


--
-- Name: TABLE _sqlx_migrations; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox._sqlx_migrations TO on_call;


--
-- Name: TABLE action; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.action TO on_call;


--
-- Name: TABLE deleted_queue; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.deleted_queue TO on_call;


--
-- Name: TABLE deleted_queue_report; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.deleted_queue_report TO on_call;


--
-- Name: TABLE failure; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.failure TO on_call;


--
-- Name: TABLE message; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.message TO on_call;


--
-- Name: TABLE queue; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.queue TO on_call;


--
-- Name: TABLE receipt; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.receipt TO on_call;


--
-- Name: TABLE relay_state; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.relay_state TO on_call;


--
-- Name: TABLE schedule; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.schedule TO on_call;


--
-- Name: TABLE message_status; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.message_status TO on_call;


--
-- Name: TABLE failed_message; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.failed_message TO on_call;


--
-- Name: TABLE history; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.history TO on_call;


--
-- Name: TABLE hole; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.hole TO on_call;


--
-- Name: TABLE log; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.log TO on_call;


--
-- Name: TABLE message_report; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.message_report TO on_call;


--
-- Name: TABLE queue_report; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.queue_report TO on_call;


--
-- Name: TABLE replay; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.replay TO on_call;


--
-- Name: TABLE schema_version; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.schema_version TO on_call;


--
-- Name: TABLE taken_back; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.taken_back TO on_call;


--
-- Name: TABLE trouble; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.trouble TO on_call;


--
-- Name: TABLE trouble_report; Type: ACL; Schema: outbox; Owner: jetbox
--

GRANT SELECT ON TABLE outbox.trouble_report TO on_call;


--
-- PostgreSQL database dump complete
--


