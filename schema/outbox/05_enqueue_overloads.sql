-- outbox.enqueue, with an overload for each type that drivers and triggers pass. Each only converts its arguments. If
-- a call fits several, PostgreSQL picks one by these rules:
--
-- * Text, or an untyped value, prefers a text parameter to a polymorphic one.
-- * It also prefers text to a domain over text. So overloads that differ only in a parameter which the call leaves out
--   must differ in such a domain too. `queue` does that for a message id of any type, and `event_type` for headers.

create domain outbox.event_type_name as text;

create function outbox.enqueue(
    queue text,
    event_type outbox.event_type_name,
    aggregate_type text,
    aggregate_id text,
    payload text default null,
    event_version integer default null,
    message_id text default null,
    occurred_at timestamptz default null,
    correlation_id text default null,
    causation_id text default null,
    traceparent text default null,
    deliver_at timestamptz default null,
    headers text default null
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.add_message($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, null);
end
$$;

create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id text, payload text default null,
    event_version integer default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.add_message($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, null, null);
end
$$;

-- A json payload, and then a jsonb one. With only one of these two overloads, a quoted literal would be ambiguous. With
-- both, it resolves to text.
create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id text, payload json,
    event_version integer default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1, $2, $3, $4, $5::text, $6, $7, $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id text, payload jsonb,
    event_version integer default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1, $2, $3, $4, $5::text, $6, $7, $8, $9, $10, $11, $12);
end
$$;

-- An aggregate id of any type, and a bigint version.
create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload text default null,
    event_version bigint default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        $7, $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload json,
    event_version bigint default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        $7, $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue text, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb,
    event_version bigint default null, message_id text default null, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        $7, $8, $9, $10, $11, $12);
end
$$;

-- A message id of any type, too.
create domain outbox.queue_name as text;

create function outbox.enqueue(
    queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload text default null,
    event_version bigint default null, message_id anyelement default null::text, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload json,
    event_version bigint default null, message_id anyelement default null::text, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12);
end
$$;

create function outbox.enqueue(
    queue outbox.queue_name, event_type text, aggregate_type text, aggregate_id anycompatible, payload jsonb,
    event_version bigint default null, message_id anyelement default null::text, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12);
end
$$;

-- Headers, as text, json or jsonb, with each of the types above for the other parameters. migrations/copy_functions.py
-- does not copy a `do` block, so a change to this one must be written into the migration by hand.
do $$
declare
    overload record;
begin
    for overload in
        select * from (values ('text', 'text'), ('outbox.queue_name', 'anyelement')) ids (queue, message_id),
            unnest('{text default null, json, jsonb}'::text[]) payload, unnest('{text, json, jsonb}'::text[]) headers
    loop
        execute format($function$
create function outbox.enqueue(
    queue %s, event_type outbox.event_type_name, aggregate_type text, aggregate_id anycompatible, payload %s,
    event_version bigint default null, message_id %s default null::text, occurred_at timestamptz default null,
    correlation_id text default null, causation_id text default null, traceparent text default null,
    deliver_at timestamptz default null, headers %s default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $body$
begin
    return outbox.enqueue($1::text, $2, $3, outbox.id_text('aggregate_id', $4), $5::text, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text);
end
$body$
        $function$, overload.queue, overload.payload, overload.message_id, overload.headers);
    end loop;
end
$$;
