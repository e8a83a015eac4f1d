-- Enqueueing with a content type, which a binary payload needs.

-- Validates the content type, and adds the message. At most one of the two payloads is given. `content_type::is_valid`
-- in Rust must have the same rules. The overloads below call this with a producer's rights, and it is not a public
-- interface.
create function outbox.add_typed(
    queue text, event_type text, aggregate_type text, aggregate_id text, text_payload text, bytes bytea,
    event_version integer, message_id text, occurred_at timestamptz, correlation_id text, causation_id text,
    traceparent text, deliver_at timestamptz, headers text, content_type text
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    given text collate "C" := content_type;
begin
    if given is null and bytes is not null then
        perform outbox.refuse('content_type', null, 'given with a bytea payload, such as application/protobuf');
    elsif octet_length(given) > 255 or given !~ (
        '^[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*/[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*'
        '( *; *([A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*=([!#-:<-~]+|"[ !#-~]*"))?)*$')
    then
        perform outbox.refuse('content_type', outbox.legible(given),
            'like type/subtype or type/subtype; name=value, in at most 255 ASCII characters with no control character');
    elsif bytes is null then
        if given is null or given ~* '^application/json *(;|$)' then
            return outbox.add_message($1, $2, $3, $4, $5, $7, $8, $9, $10, $11, $12, $13, $14, null);
        elsif text_payload is null then
            perform outbox.refuse('payload', null, format('a bytea, which may be empty, for content_type %s', given));
        elsif given !~* '^[^;]*[+]json *(;|$)' then
            perform outbox.refuse('content_type', given,
                'a JSON type for a payload that is text, json or jsonb (cast a binary payload to bytea)');
        end if;
        -- Only a binary payload keeps its content type, so JSON of a more specific type travels as bytes.
        bytes := convert_to(text_payload::json::text, 'UTF8');
    end if;
    -- `encode` breaks its result into lines.
    return outbox.add_message($1, $2, $3, $4, replace(encode(bytes, 'base64'), chr(10), ''), $7, $8, $9, $10, $11, $12,
        $13, $14, given);
end
$$;

-- These domains decide which overload a call gets, by the rules in 05_enqueue_overloads.sql. The first makes the
-- overloads below lose to those, so a call that has neither bytes nor a content type never comes here. The other two
-- make text headers win when a call has no headers.
create domain outbox.aggregate_type_name as text;
create domain outbox.content_type_name as text;
create domain outbox.bytes as bytea;

-- A content type, with each type of payload, message id and headers. An untyped payload is taken for text, because
-- reading it as bytea would change its backslashes. migrations/copy_functions.py does not copy a `do` block, so a change
-- to this one must be written into the migration by hand.
do $$
declare
    overload record;
begin
    for overload in
        select queue, message_id, headers, arguments,
            case when headers = 'text' then payload else replace(payload, 'bytea', 'outbox.bytes') end as payload,
            case when headers = 'text' then 'text' else 'outbox.content_type_name' end as content_type
        from (values ('text', 'text'), ('outbox.queue_name', 'anyelement')) ids (queue, message_id),
            (values ('bytea', 'null, $5'), ('text default null', '$5, null'), ('json', '$5::text, null'),
                ('jsonb', '$5::text, null')) payloads (payload, arguments),
            unnest('{text, json, jsonb}'::text[]) headers
    loop
        execute format($function$
create function outbox.enqueue(
    queue %s, event_type outbox.event_type_name, aggregate_type outbox.aggregate_type_name, aggregate_id anycompatible,
    payload %s, event_version bigint default null, message_id %s default null::text,
    occurred_at timestamptz default null, correlation_id text default null, causation_id text default null,
    traceparent text default null, deliver_at timestamptz default null, headers %s default null,
    content_type %s default null
) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $body$
begin
    return outbox.add_typed($1, $2, $3, outbox.id_text('aggregate_id', $4), %s, $6::integer,
        outbox.id_text('message_id', $7), $8, $9, $10, $11, $12, $13::text, $14);
end
$body$
        $function$, overload.queue, overload.payload, overload.message_id, overload.headers, overload.content_type,
            overload.arguments);
    end loop;
end
$$;
