-- What the command line reads, so that it need not know the tables.
--
-- These functions run with the caller's rights, so anybody may call them. `offset 0` and `+ 0` keep the planner on the
-- index that fits, whatever the statistics say.

-- Each consumer's settings and progress. `checkpoints`, `generations` and `numbers` have an element for each partition.
create view inbox.consumer_report as
select c.id, c.name, c.queue, c.namespace, c.identity, inbox.home(), c.owner, c.start_at, c.pruned_before, c.history_from,
    c.retired as is_retired, c.unfinished, c.imports, c.paused_at,
    extract(epoch from c.latency_objective)::float8 as latency_objective,
    extract(epoch from c.dead_letter_objective)::float8 as dead_letter_objective,
    extract(epoch from c.retention)::float8 as retention, extract(epoch from now() - c.created_at)::float8 as age_seconds,
    (select count(*) from inbox.instance i where i.consumer_id = c.id and i.expires_at > now()) as instances,
    exists (
        select from inbox.instance i
        where i.consumer_id = c.id and i.expires_at > now() and i.joined_at > now() - interval '30 s'
    ) as has_new_instance,
    (select format('%s: %s', a.actor, left(a.reason, 500)) from inbox.action a
     where c.paused_at is not null and a.message_id is null and a.consumer_id = c.id and a.action = 'pause'
     order by a.id + 0 desc limit 1) as paused_by,
    p.*, f.*, c.subject, c.key_header, c.tenant_header
from inbox.consumer c,
lateral (
    select coalesce(array_agg(coalesce(p.sequence, 0) order by p.partition), '{}') as checkpoints,
        coalesce(array_agg(p.generation order by p.partition), '{}') as generations,
        coalesce(array_agg(greatest(p.number, p.reached, 0) order by p.partition), '{}') as numbers,
        coalesce(array_agg(p.partition order by p.partition) filter (where p.gap_at is not null), '{}') as gaps,
        extract(epoch from now() - min(p.gap_at))::float8 as seconds_at_gap,
        coalesce(array_agg(distinct i.name), '{}') as owners, coalesce(bool_or(p.epoch > 0), false) as has_read
    from inbox.place p left join inbox.instance i on i.id = p.owner and i.expires_at > now()
    where p.consumer_id = c.id) p,
lateral (
    select count(*) as failed_claims, max(f.noted_at) as last_failed_claim
    from inbox.failed_claim f where f.consumer_id = c.id) f;

-- The contract of each running instance or, if none runs, the one that the consumer last declared.
create view inbox.contract_report as
select distinct on (c.queue, c.name, said::text) said as contract
from inbox.consumer c
left join inbox.instance i on i.consumer_id = c.id and i.expires_at > now()
cross join coalesce(i.contract, c.contract) said
where not c.retired;

-- Each program's report of recurring errors. The age is an absolute value, since the clock may have been set back.
create view inbox.trouble_report as
select report::text, abs(extract(epoch from now() - reported_at))::float8 as age from inbox.trouble;

-- The record of changes. `owner_id` is the consumer's id, or null once the consumer is deleted.
create view inbox.history as
select a.id, a.consumer_id as owner_id, a.acted_at, a.actor, a.action, coalesce(c.queue, a.queue) as queue,
    coalesce(c.name, a.consumer) as consumer, a.message_id, a.reason, a.old_value, a.new_value,
    a.action = 'retry' and (select true from inbox.action b
                            where b.message_id = a.message_id and b.acted_at = a.acted_at and b.action = 'correct'
                            limit 1) is not null as is_part_of_correction,
    a.aggregate_id is not null as has_payloads
from inbox.action a left join inbox.consumer c on c.id = a.consumer_id;

-- The dead letters, and the messages that have failed and are still being retried.
create view inbox.failed_message as
select p.arrival as cursor, case when p.dead then 'deadLetter' else 'retrying' end as kind, c.queue, c.name as consumer,
    p.message_id, p.event_type, p.aggregate_type, p.aggregate_id, p.last_error as error, p.updated_at as failed_at,
    (select count(*) from inbox.parked h
     where (h.aggregate_id, h.aggregate_type, h.consumer_id) = (p.aggregate_id, p.aggregate_type, p.consumer_id)
         and p.holds and not h.dead and (h.rank, h.arrival) > (p.rank, p.arrival)) as held,
    array(select h.message_id from inbox.parked h
          where (h.aggregate_id, h.aggregate_type, h.consumer_id) = (p.aggregate_id, p.aggregate_type, p.consumer_id)
              and p.holds and not h.dead and (h.rank, h.arrival) > (p.rank, p.arrival)
          order by h.rank, h.arrival limit 20) as followers,
    p.body, (select coalesce(max(a.id + 0), 0) from inbox.action a where a.message_id = p.message_id) as last_action,
    p.correlation_id, p.attempts, p.enqueued_at, p.tenant
from inbox.parked p join inbox.consumer c on c.id = p.consumer_id
where p.last_error is not null;

create view inbox.attempt_report as
select a.consumer_id, c.name as consumer, c.queue, a.message_id, a.number, a.started_at, a.finished_at, a.instance, a.error,
    a.answer
from inbox.attempt a join inbox.consumer c on c.id = a.consumer_id;

-- All that a trace shows of a message. `failed_claim` is the error that the application answered after its claim.
create view inbox.message_report as
select s.*, b.message_id as blocker, b.last_error is not null as blocker_has_failed,
    (select f.answer from inbox.failed_claim f where (f.consumer_id, f.message_id) = (s.consumer_id, s.message_id))
        as failed_claim
from inbox.message_status s
left join lateral (
    select p.message_id, p.last_error from inbox.parked p
    where s.status = 'held' and p.holds
        and (p.aggregate_id, p.aggregate_type, p.consumer_id) = (s.aggregate_id, s.aggregate_type, s.consumer_id)
    order by p.rank, p.arrival limit 1) b on true;

-- The tenants' backlog: the messages that are parked only until their turn comes. They have not failed, and no message that
-- has failed holds them. `held` counts those that wait for an earlier one of their aggregate.
create function inbox.parked_backlog(consumer_id integer)
returns table (tenant text, partition integer, due bigint, held bigint, first_enqueued timestamptz)
language sql stable set search_path = pg_catalog, pg_temp set enable_nestloop = off set enable_seqscan = on set jit = off as $$
    select p.tenant, p.partition, count(p.due_at), count(*) - count(p.due_at), min(p.enqueued_at) from inbox.parked p
    where p.consumer_id = $1 and p.tenant is not null and p.last_error is null and not p.dead
        and not exists (select from inbox.parked f
                        where (f.aggregate_id, f.aggregate_type) = (p.aggregate_id, p.aggregate_type)
                            and f.consumer_id = $1 and f.last_error is not null and f.holds)
    group by p.tenant, p.partition
$$;

-- What each tenant has parked. It lists up to `most` tenants with the oldest backlog, and as many with the most failed
-- messages. The last four columns are totals over all tenants.
create function inbox.summarize_tenants(consumer_id integer, most integer) returns table (
    name text, backlog bigint, first_enqueued timestamptz, failing bigint, dead bigint, latest_error text,
    tenants_behind bigint, tenants_failing bigint, all_due bigint, all_held bigint
)
language sql stable set search_path = pg_catalog, pg_temp set enable_nestloop = off set jit = off as $$
    with waiting as (
        select b.tenant collate "C" as tenant, sum(b.due) as due, sum(b.held) as held, min(b.first_enqueued) as first_enqueued
        from inbox.parked_backlog($1) b group by 1
    ), failed as (
        select p.tenant, count(*) filter (where not p.dead) as failing, count(*) filter (where p.dead) as dead,
            -- The time is in front only for the comparison, and has a fixed length.
            substr(max(to_char(p.updated_at at time zone 'UTC', 'YYYYMMDDHH24MISSUS') || left(p.last_error, 300) collate "C"), 21)
                as latest_error
        from inbox.parked p where p.consumer_id = $1 and p.tenant is not null and p.last_error is not null group by p.tenant
    ), ranked as (
        select tenant, coalesce(w.due + w.held, 0) as backlog, w.first_enqueued, coalesce(f.failing, 0) as failing,
            coalesce(f.dead, 0) as dead, f.latest_error,
            count(w.due) over () as tenants_behind, count(f.dead) over () as tenants_failing,
            coalesce(sum(w.due) over (), 0) as all_due, coalesce(sum(w.held) over (), 0) as all_held,
            case when w.due is not null then row_number() over (order by w.first_enqueued, tenant) end as by_age,
            case when f.dead is not null then row_number() over (order by f.failing + f.dead desc nulls last, tenant) end
                as by_failures
        from waiting w full join failed f using (tenant)
    )
    select tenant, backlog::bigint, first_enqueued, failing, dead, latest_error, tenants_behind, tenants_failing,
        all_due::bigint, all_held::bigint
    from ranked where least(by_age, by_failures) <= $2 order by by_failures, by_age
$$;

-- Counts a consumer's parked messages, and measures how fast it resolves messages. `first_message_id` is the id of the
-- oldest parked message that is not dead.
create function inbox.summarize(consumer_id integer) returns table (
    retrying bigint, held bigint, dead bigint, dead_of_outage bigint, first_enqueued timestamptz, first_delivered timestamptz,
    first_message_id text, oldest_dead_seconds float8, top_error text, latest_error text, failed_claim_answer text,
    resolved_per_second float8
)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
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
         where o.consumer_id = $1 and o.resolved_tenth between now() - interval '11s' and now()
             and o.resolved_at between now() - interval '10s' and now() and o.resolved_at > '-infinity')
    from inbox.parked p where p.consumer_id = $1;
end
$$;

-- For a consumer that ignores the event types it has no handler for: the types that its contract names, and those that
-- it has lately handled and ignored. For any other consumer, all three arrays are empty.
create function inbox.event_types(consumer_id integer, out named text[], out taken text[], out ignored text[])
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    with said as materialized (
        select c.contract from inbox.consumer c where c.id = $1 and c.contract ->> 'ignoresOtherTypes' = 'true'
    ), latest as materialized (
        (select o.event_type, o.status from inbox.outcome o
         where o.consumer_id = $1 and o.resolved_at > '-infinity' and exists (table said)
         order by o.resolved_tenth desc limit 1000)
        union
        select p.event_type, 'parked' from inbox.parked p where p.consumer_id = $1 and exists (table said)
    )
    select array(select json_array_elements_text(contract -> 'takes') from said
                 union select json_array_elements(contract -> 'events') ->> 'eventType' from said),
        array(select distinct event_type from latest where status <> 'ignored' and event_type is not null),
        array(select event_type from latest where status = 'ignored' and event_type is not null)
$$;

-- Finds the messages whose own id, aggregate id or correlation id is in `ids`, the most worrying first. `concern` is 4
-- for a message that has failed for good, 3 for one that waits, 1 for one that has ended without being processed, and
-- otherwise 0.
create function inbox.find_messages(ids text[], most integer)
returns table (queue text, message_id text, enqueued_at timestamptz, concern integer)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
begin
    return query
    select c.queue, m.message_id, m.enqueued_at, m.concern from (
        select o.consumer_id, o.message_id, o.enqueued_at,
            case when exists (select from inbox.failed_claim f where (f.consumer_id, f.message_id) = (o.consumer_id, o.message_id))
                then 4 when o.status <> 'processed' then 1 else 0 end as concern
        from inbox.outcome o
        where o.message_id = any($1 collate "C") or o.aggregate_id = any($1 collate "C")
            or o.correlation_id = any($1 collate "C")
                and o.correlation_hash = any(array(select hashtext(id collate "C") & 65535 from unnest($1) id))
        union all
        select p.consumer_id, p.message_id, p.enqueued_at, case when p.dead then 4 else 3 end from inbox.parked p
        where p.message_id = any($1 collate "C") or p.aggregate_id = any($1 collate "C") or p.correlation_id = any($1 collate "C")
        offset 0
    ) m join inbox.consumer c on c.id = m.consumer_id
    order by m.concern desc, m.enqueued_at desc limit $2;
end
$$;

-- The processed messages whose own id or aggregate id is in `ids`, in the order of enqueueing. If `ids` is empty, the
-- messages in inbox.failed_claim.
create function inbox.find_processed(consumer_id integer, ids text[], most integer) returns table (
    message_id text, event_type text, aggregate_type text, aggregate_id text, answer text, stream_sequence bigint,
    fingerprint bigint, is_erased boolean
)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
begin
    return query
    select o.message_id, o.event_type, o.aggregate_type, o.aggregate_id, left(f.answer, 200), o.stream_sequence,
        o.fingerprint, o.is_erased
    from inbox.outcome o left join inbox.failed_claim f on (f.consumer_id, f.message_id) = (o.consumer_id, o.message_id)
    where case when $2 = '{}' then f.consumer_id = $1
        else (o.message_id = any($2 collate "C") or o.aggregate_id = any($2 collate "C")) and o.consumer_id + 0 = $1
            and o.status = 'processed' end
    order by o.enqueued_at, o.stream_sequence limit $3;
end
$$;

create function inbox.parked_of(consumer_id integer, aggregate_types text[], aggregate_ids text[])
returns table (message_id text, event_type text, aggregate_type text, aggregate_id text, enqueued_at timestamptz)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select p.* from unnest($2, $3) a (type, id) cross join lateral (
        select p.message_id, p.event_type, p.aggregate_type, p.aggregate_id, p.enqueued_at from inbox.parked p
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = (a.id collate "C", a.type collate "C", $1) offset 0) p
$$;

create function inbox.count_parked(consumer_id integer, enqueued_by timestamptz) returns bigint
language sql stable set search_path = pg_catalog, pg_temp as $$
    select count(*) from inbox.parked p where p.consumer_id = $1 and p.enqueued_at <= $2
$$;

-- How many of these messages inbox.erase_messages would give an outcome.
create function inbox.count_unprocessed(consumer_id integer, message_ids text[], enqueued_at timestamptz[]) returns integer
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select count(*)::integer from unnest($2, $3) m (id, enqueued_at) join inbox.consumer c on c.id = $1
    where m.enqueued_at >= greatest(c.start_at, c.pruned_before, '-infinity')
        and (select true from inbox.outcome o where o.message_id = m.id collate "C" and o.consumer_id = $1) is null
$$;

-- How many errors and corrected payloads inbox.erase_texts would erase.
create function inbox.count_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[]) returns integer
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select count(*)::integer from unnest($2, $3) a (type, id) cross join lateral (
        select from inbox.message_status m join inbox.attempt t using (consumer_id, message_id)
        where (m.aggregate_id, m.aggregate_type) = (a.id collate "C", a.type collate "C") and m.consumer_id + 0 = $1
            and coalesce(t.error, t.answer) <> '(erased)'
        union all
        select from inbox.action c
        where (c.aggregate_id, c.aggregate_type, c.consumer_id) = (a.id collate "C", a.type collate "C", $1)
        offset 0) texts
$$;

-- The messages and the commits in the busiest second among a consumer's latest 100,000 outcomes. No row if it has none.
create function inbox.busiest_second(consumer_id integer) returns table (messages bigint, commits bigint)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select count(*), count(distinct transaction) from (
        select date_bin('1s', o.resolved_at, '2000-01-01Z') as second, o.xmin::text as transaction from inbox.packed_outcome o
        where o.consumer_id = $1 and o.resolved_at > '-infinity'
        order by date_bin('100ms', o.resolved_at, '2000-01-01Z') desc limit 100000
    ) latest group by second order by 1 desc limit 1
$$;
