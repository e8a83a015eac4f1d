-- What the command line reads, so that it need not know the tables.
--
-- These functions run with the caller's rights, so anybody may call them. `offset 0` and `+ 0` keep the planner on the
-- index that fits, whatever the statistics say.

create view outbox.queue_report as
select q.id, q.source_id, q.name, q.owner, q.partitions, q.replicas, q.paused, q.max_payload_bytes, q.stream_max_bytes,
    q.max_backlog, extract(epoch from q.max_age)::float8 as max_age_seconds,
    extract(epoch from q.outbox_retention)::float8 as outbox_retention_seconds,
    extract(epoch from q.stream_retention)::float8 as stream_retention_seconds,
    extract(epoch from q.max_retention)::float8 as max_retention_seconds,
    s.namespace, s.last_error, s.is_copy, s.forgotten_at, s.repairs, s.repaired_at, s.pruned_through, s.pruned_number,
    s.generation, s.floor_position, s.anchor_sequence, s.anchor_id,
    s.repairing and s.anchor_sequence is not null as is_repairing,
    extract(epoch from now() - s.repaired_at)::float8 as seconds_since_repair,
    case when s.rival_seen_at > now() - interval '20s' then s.rival end as rival,
    case when s.lost_at > now() - interval '1 day' then s.lost else 0 end as lost,
    -- The column keeps the name of a relay that has died, so the name is shown only while a relay holds the leader's
    -- lock.
    case when q.id::oid in (
        select objid from pg_locks
        where locktype = 'advisory' and classid = x'4a42584c'::integer::oid and granted
            and database = (select oid from pg_database where datname = current_database())
    ) then s.leader end as leader,
    array(select distinct c.name from outbox.consumer c where c.queue_id = q.id order by 1) as seen_consumers,
    (select coalesce(json_agg(c), '[]')
     from (select name, identity, is_shared, kept, numbers from outbox.consumer where queue_id = q.id) c) as known
from outbox.queue q
cross join lateral (select * from outbox.relay_state s where s.queue_id = q.id order by s.revision desc limit 1) s;

create view outbox.deleted_queue_report as
select id, name, source_id, namespace from outbox.deleted_queue;

-- Each program's report of recurring errors. The age is an absolute value, since the clock may have been set back.
create view outbox.trouble_report as
select report::text, abs(extract(epoch from now() - reported_at))::float8 as age from outbox.trouble;

-- The record of changes, with the columns of inbox.history so that one query reads either. `owner_id` is the queue's
-- id, or null once the queue is deleted.
create view outbox.history as
select a.id, a.queue_id as owner_id, a.acted_at, a.actor, a.action, coalesce(q.name, a.queue) as queue, a.consumer,
    a.message_id, a.reason, a.old_value, a.new_value, false as is_part_of_correction
from outbox.action a left join outbox.queue q on q.id = a.queue_id;

-- The messages that the broker has refused. It has the columns of inbox.failed_message.
create view outbox.failed_message as
select f.id as cursor, 'failedPublish' as kind, q.name as queue, null::text as consumer, m.message_id, m.event_type,
    outbox.legible(m.aggregate_type) as aggregate_type, outbox.legible(m.aggregate_id) as aggregate_id, f.error, f.failed_at,
    (select count(*) from outbox.message_status h
     where (h.aggregate_id, h.aggregate_type, h.queue_id) = (f.aggregate_id, f.aggregate_type, f.queue_id)
         and h.status = 'held') as held,
    array(select h.message_id from outbox.message_status h
          where (h.aggregate_id, h.aggregate_type, h.queue_id) = (f.aggregate_id, f.aggregate_type, f.queue_id)
              and h.status = 'held'
          order by h.position + 0 limit 20) as followers,
    convert_to(coalesce(outbox.legible(m.payload), ''), 'UTF8') as body,
    (select coalesce(max(a.id + 0), 0) from outbox.action a where a.message_id = m.message_id) as last_action,
    outbox.legible(m.content_type) as content_type
from outbox.failure f
join outbox.queue q on q.id = f.queue_id
join outbox.message m on m.queue_id = f.queue_id and m.position = f.position
where not f.released;

-- All that a trace shows of a message.
create view outbox.message_report as
select s.queue_id, s.position, s.message_id, s.event_type, s.enqueued_at, s.status, s.stream_sequence, s.published_at,
    s.deliver_at, s.cancelled_at, s.erased_at, s.last_error, outbox.legible(s.aggregate_type) as aggregate_type,
    outbox.legible(s.aggregate_id) as aggregate_id, outbox.legible(s.correlation_id) as correlation_id,
    (select outbox.legible(m.causation_id) from outbox.message m
     where (m.queue_id, m.position) = (s.queue_id, s.position)) as causation_id,
    (select outbox.legible(m.headers) from outbox.message m
     where (m.queue_id, m.position) = (s.queue_id, s.position)) as headers,
    (select m.message_id from outbox.failure f join outbox.message m using (queue_id, position)
     where (f.queue_id, f.aggregate_id, f.aggregate_type) = (s.queue_id, s.aggregate_id, s.aggregate_type)) as blocker,
    (select outbox.legible(m.content_type) from outbox.message m
     where (m.queue_id, m.position) = (s.queue_id, s.position)) as content_type
from outbox.message_status s;

-- Counts the messages that wait to be published. Beyond 100,000, pending messages are estimated from their positions,
-- and the count of held ones is a lower bound.
create function outbox.unpublished(queue_id integer) returns table (
    pending bigint, pending_is_estimate boolean, oldest_pending_seconds float8, failed bigint, held bigint,
    held_is_at_least boolean, last_position bigint
)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
#variable_conflict use_column
declare
    most constant integer := 100000;
    settled bigint := (select s.floor_position from outbox.state_of($1) s);
    top bigint := (select greatest(max(position), 0) from outbox.message where queue_id = $1);
begin
    return query
    with overdue as (
        select deliver_at from outbox.schedule
        where queue_id = $1 and deliver_at <= now() and cancelled_at is null order by 1 limit most
    -- The messages of aggregates that have a failure. Once a retry or a discard has released it, they are pending
    -- again, though they lie below the floor position.
    ), behind as (
        select f.released, m.* from outbox.failure f cross join lateral (
            select enqueued_at, position = f.position as is_failed from outbox.message m
            where (m.aggregate_id, m.aggregate_type) = (f.aggregate_id, f.aggregate_type)
                and m.queue_id + 0 = $1 and m.position >= f.position
                and not exists (select from outbox.receipt_at($1, m.position))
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
              and not exists (select from outbox.receipt_at($1, m.position))
              and not exists (select from outbox.failure f where f.queue_id = $1 and f.position <= m.position
                              and (f.aggregate_id, f.aggregate_type) = (m.aggregate_id, m.aggregate_type))
          order by position limit most) m;
end
$$;

create function outbox.count_scheduled(queue_id integer, due_before timestamptz) returns bigint
language sql stable set search_path = pg_catalog, pg_temp as $$
    select count(*) from outbox.schedule d where d.queue_id = $1 and d.deliver_at < $2 and d.cancelled_at is null
$$;

-- For each number, a time such that every message first published before it has that number or a lower one. Log rows
-- that were recorded together share one time, so the next row's time is a limit too.
create function outbox.published_before(queue_id integer, numbers bigint[]) returns timestamptz[]
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
    select array(select (
        select least(l.recorded_at + '1us', (
            select n.recorded_at from outbox.log n where n.queue_id = $1 and n.number > one order by n.number limit 1))
        from outbox.log l where l.queue_id = $1 and l.number <= one order by l.number desc limit 1) from unnest($2) one)
$$;

-- The position of the message that lies `skipped` messages before the last. If the queue has fewer, the position before
-- its first. Null if it has none.
create function outbox.position_from_end(queue_id integer, skipped integer) returns bigint
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
    select coalesce(
        (select m.position from outbox.message m where m.queue_id = $1 and m.position > 0 order by 1 desc offset $2 limit 1),
        (select min(m.position) - 1 from outbox.message m where m.queue_id = $1 and m.position > 0))
$$;

-- The last position that was enqueued before a time, or 0. It is found by binary search, because an index on the time
-- would slow every enqueue.
create function outbox.position_before(queue_id integer, moment timestamptz) returns bigint
language plpgsql stable strict set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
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
$$;

-- One page of the positions in a range. If `ids` is not empty, only those of messages whose own id or aggregate id is
-- among them.
create function outbox.page(queue_id integer, after bigint, through bigint, ids text[], most integer) returns bigint[]
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
begin
    return array(
        select m.position from outbox.message m
        where m.queue_id = $1 and m.position > $2 and m.position <= $3
            and ($4 = '{}' or m.message_id = any($4 collate "C") or m.aggregate_id = any($4 collate "C"))
        order by 1 limit $5);
end
$$;

-- The status of the messages at these positions. They are looked up one by one, because a plain join would scan the
-- receipts from the start in each call.
create function outbox.messages_at(queue_id integer, positions bigint[]) returns table (
    "position" bigint, message_id text, event_type text, aggregate_type text, aggregate_id text, enqueued_at timestamptz,
    status text, stream_sequence bigint, published_at timestamptz, erased_at timestamptz, deliver_at timestamptz
)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select s.* from unnest($2) one cross join lateral (
        select m.position, m.message_id, m.event_type,
            case when m.stream_sequence is null then outbox.legible(m.aggregate_type) else m.aggregate_type end,
            case when m.stream_sequence is null then outbox.legible(m.aggregate_id) else m.aggregate_id end,
            m.enqueued_at, m.status, m.stream_sequence, m.published_at, m.erased_at, m.deliver_at
        from outbox.message_status m where m.queue_id = $1 and m.position = one offset 0) s
$$;

-- The content of the messages at these positions, in that order, until their payloads reach 4 MiB. `fields` is the
-- envelope without its payload, or null if there is no such message. A payload with a content type is in base64.
create function outbox.contents_at(queue_id integer, positions bigint[]) returns table (
    "position" bigint, fields text, payload text, content_type text, traceparent text, is_erased boolean,
    is_cancelled boolean
)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select c.one, case when c.message_id is not null then json_build_object(
            'messageId', outbox.legible(c.message_id), 'eventType', outbox.legible(c.event_type),
            'eventVersion', c.event_version, 'aggregateType', outbox.legible(c.aggregate_type),
            'aggregateId', outbox.legible(c.aggregate_id), 'occurredAt', c.occurred_at, 'enqueuedAt', c.enqueued_at,
            'correlationId', outbox.legible(c.correlation_id), 'causationId', outbox.legible(c.causation_id),
            'headers', outbox.legible(c.headers))::text end,
        outbox.legible(c.payload), outbox.legible(c.content_type), c.traceparent, c.erased_at is not null,
        exists (select from outbox.schedule d where d.position = c.one and d.cancelled_at is not null)
    from (select m.*, asked.*, sum(octet_length(m.payload)) over (order by n rows between unbounded preceding and 1 preceding)
              as bytes_before
          from unnest($2) with ordinality asked (one, n)
          left join lateral (select * from outbox.message m where m.queue_id = $1 and m.position = one offset 0) m on true) c
    where coalesce(c.bytes_before, 0) < 4194304 order by c.n
$$;

create function outbox.messages_of(queue_id integer, aggregate_types text[], aggregate_ids text[]) returns table (
    "position" bigint, message_id text, event_type text, aggregate_type text, aggregate_id text, enqueued_at timestamptz,
    fingerprint bigint, is_erased boolean, is_scheduled boolean
)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select m.position, m.message_id, m.event_type, m.aggregate_type, m.aggregate_id, m.enqueued_at, m.fingerprint,
        m.erased_at is not null,
        m.position < 0 and (select d.cancelled_at from outbox.schedule d where d.position = m.position) is null
    from unnest($2, $3) a (type, id) cross join lateral (
        select * from outbox.message m
        where (m.aggregate_id, m.aggregate_type) = (a.id collate "C", a.type collate "C") and m.queue_id + 0 = $1 offset 0) m
$$;

-- Up to `most` messages whose copies are on the stream after a sequence, and up to `most` that wait to be sent again.
-- The latter have a null sequence.
create function outbox.copies_after(queue_id integer, sequence bigint, most integer)
returns table (positions bigint[], sequences bigint[])
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
    select coalesce(array_agg(c.position), '{}'), coalesce(array_agg(c.stream_sequence), '{}') from (
        select r.position, r.stream_sequence from outbox.receipts_between($1, $2 + 1, 9223372036854775807, $3) r
        union all
        (select r.position, null from outbox.replay r where r.queue_id = $1 order by r.position desc limit $3)) c
$$;

-- Filters positions down to the messages that may be sent again: published, and within the outbox's retention. Older
-- ones may still exist, if pruning has not reached them.
create function outbox.resendable(queue_id integer, positions bigint[]) returns bigint[]
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
    select array(select distinct r.position from unnest($2) one, outbox.receipt_at($1, one) r
                 where r.stream_sequence is not null and outbox.may_resend($1, r.position, r.recorded_at)
                 order by 1)
$$;

-- Finds the messages whose own id, aggregate id or correlation id is in `ids`, or whose causation id is in `causes`.
-- Those that the broker has refused come first, and then the latest.
create function outbox.find_messages(ids text[], causes text[], most integer)
returns table (source_id uuid, "position" bigint, message_id text)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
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
$$;

-- Scans up to 50,000 messages before a position for a header, since headers have no index. Returns the positions that
-- match, the latest first. `next` is the `before` for the next call, or null at the end.
create function outbox.find_header(
    queue_id integer, name text, value text, before bigint,
    out positions bigint[], out examined bigint, out next bigint
)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select coalesce(array_agg(m.position) filter (where m.has_it), '{}'), count(*), min(m.position)
    from (select m.position,
              case when strpos(m.headers, to_json($3)::text) > 0 or strpos(m.headers, chr(92)) > 0 then exists (
                  select from json_each_text(m.headers::json) h
                  where lower(h.key collate "C") = lower($2 collate "C") and h.value = $3) end as has_it
          from outbox.message m where m.queue_id = $1 and m.position < $4 order by m.position desc limit 50000) m
$$;

-- The peak rate, the busiest aggregate and the mean size among the queue's latest 100,000 messages. No row if it has none.
create function outbox.traffic(queue_id integer)
returns table (sampled bigint, peak_per_second bigint, hottest_aggregate text, hot_share float8, payload_bytes float8)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    with latest as (
        select m.enqueued_at, m.aggregate_type, m.aggregate_id,
            coalesce(octet_length(m.payload), 0) + coalesce(octet_length(m.headers), 0) as bytes
        from outbox.message m
        where m.queue_id = $1 and m.position > 0 order by m.position desc limit 100000
    )
    select (select count(*) from latest),
        (select count(*) from latest group by date_trunc('second', enqueued_at) order by 1 desc limit 1),
        outbox.legible(aggregate_type || ':' || aggregate_id), count(*)::float8 / (select count(*) from latest),
        (select avg(bytes)::float8 from latest)
    from latest group by aggregate_type, aggregate_id order by count(*) desc limit 1
$$;
