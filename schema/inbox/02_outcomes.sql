-- The final state of each message. There is a row for every message of the last days, so the table is packed, and the
-- view inbox.outcome reads and writes it.

-- What many outcomes have in common, stored once. `facts` are the event type, the aggregate type and the attempts.
create table inbox.kind (
    code text collate "C" primary key,
    facts text[] collate "C" not null unique
);

-- Inserting the row is called claiming the message. That happens in the handler's transaction, so the primary key lets a
-- message take effect only once.
create table inbox.packed_outcome (
    enqueued_at timestamptz not null,
    delivered_at timestamptz not null,
    resolved_at timestamptz not null,
    stream_sequence bigint not null,
    -- A hash of the event, which tells a copy from another event with the same id. If it is null, every event with this
    -- id counts as a copy.
    fingerprint bigint,
    consumer_id smallint not null,
    -- The first letter of processed, ignored, discarded or erased. P is a processed message whose aggregate has been
    -- erased since, so that nothing may bring its content back.
    status "char" not null,
    -- A code of inbox.kind, or else the facts themselves.
    kind text collate "C" not null,
    message_id text collate "C" not null,
    aggregate_id text collate "C",
    correlation_id text collate "C",
    primary key (message_id, consumer_id)
);
create index outcome_aggregate on inbox.packed_outcome (aggregate_id);
-- Rows with equal keys share an index entry, and then take 6 bytes each. So these two keys are coarse: a tenth of a
-- second, and 16 bits of a hash.
--
-- The first condition is true for every row. It keeps a lookup by key from choosing this index, if it was planned while
-- the table was empty, and then scanning all of a consumer's rows for each message.
create index outcome_age on inbox.packed_outcome (consumer_id, date_bin('100ms', resolved_at, '2000-01-01Z'))
where resolved_at > '-infinity';
create index outcome_correlation on inbox.packed_outcome ((hashtext(correlation_id) & 65535))
where correlation_id is not null;

-- What to store as the kind of an outcome whose facts have no code yet. This never waits, since it runs in a handler's
-- transaction, so it returns the facts themselves while another transaction is adding a kind.
--
-- Kinds are never deleted. So there are none for retries, or for a foreign stream, whose event types are its subjects.
create function inbox.add_kind(consumer_id integer, facts text[]) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    code text;
begin
    if $2[3] in ('0', '1') and current_setting('transaction_isolation') = 'read committed'
        and not exists (select from inbox.consumer c where c.id = $1 and starts_with(c.queue, 'stream:'))
        and not exists (select from inbox.kind k where k.code = 'fff')
        and pg_try_advisory_xact_lock(x'4a42584b'::integer, 0)
    then
        code := (select k.code from inbox.kind k where k.facts = $2 collate "C");
        if code is null then
            insert into inbox.kind select to_hex(count(*)), $2 from inbox.kind returning kind.code into code;
        end if;
    end if;
    return coalesce(code, $2::text);
end
$$;

-- To use the indexes, a query goes by `resolved_tenth` and has `resolved_at > '-infinity'`, or by `correlation_hash`
-- and has a condition on `correlation_id`.
create view inbox.outcome as
select o.enqueued_at, o.delivered_at, o.resolved_at, o.stream_sequence, o.consumer_id,
    (coalesce((select k.facts from inbox.kind k where k.code = o.kind), o.kind::text[]))[3]::integer as attempts,
    o.message_id,
    case o.status when 'i' then 'ignored' when 'd' then 'discarded' when 'e' then 'erased' else 'processed' end as status,
    (coalesce((select k.facts from inbox.kind k where k.code = o.kind), o.kind::text[]))[1] as event_type,
    (coalesce((select k.facts from inbox.kind k where k.code = o.kind), o.kind::text[]))[2] as aggregate_type,
    o.aggregate_id, o.correlation_id, o.fingerprint, o.status = 'P' as is_erased,
    date_bin('100ms', o.resolved_at, '2000-01-01Z') as resolved_tenth, hashtext(o.correlation_id) & 65535 as correlation_hash
from inbox.packed_outcome o;

-- An insert into the view skips a message that has an outcome. This is a rule, because a trigger would slow every claim.
create rule pack as on insert to inbox.outcome do instead
insert into inbox.packed_outcome
values (new.enqueued_at, new.delivered_at, coalesce(new.resolved_at, clock_timestamp()), new.stream_sequence,
    new.fingerprint, new.consumer_id, case when new.is_erased then 'P' else new.status::"char" end,
    coalesce(
        (select k.code from inbox.kind k where k.facts = array[new.event_type, new.aggregate_type, new.attempts::text]),
        inbox.add_kind(new.consumer_id, array[new.event_type, new.aggregate_type, new.attempts::text])),
    new.message_id, new.aggregate_id, new.correlation_id)
on conflict do nothing
returning enqueued_at, delivered_at, resolved_at, stream_sequence, consumer_id, null::integer, message_id, null::text,
    null::text, null::text, aggregate_id, correlation_id, fingerprint, null::boolean, null::timestamptz, null::integer;
