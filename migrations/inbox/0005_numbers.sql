-- A partition keeps the number up to which it has settled everything, and stops at a gap. A claim needs a transaction,
-- and the dead letters of an outage come back. Outcomes are packed. Older consumers are shut out.

do $$
declare
    own_timeout text := current_setting('lock_timeout');
begin
    -- Consumers wait behind this, so it is tried in short turns.
    for attempt in 1..150 loop
        begin
            perform set_config('lock_timeout', '200ms', true);
            lock inbox.schema_version, inbox.consumer, inbox.partition, inbox.instance, inbox.delivery, inbox.outcome,
                inbox.parked, inbox.attempt, inbox.message_status, inbox.processed_message;
            perform set_config('lock_timeout', own_timeout, true);
            return;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.2);
        end;
    end loop;
    raise lock_not_available using
        message = 'a long transaction is using inbox.instance or a table beside it; stop the consumers, and migrate';
end
$$;

-- Every claim checks its instance's row, so a running consumer stops here. It cannot join again.
delete from inbox.instance;

insert into inbox.action (consumer_id, action, actor, reason, acted_at, old_value)
select consumer_id, 'expired-unread', 'jetbox', 'the stream dropped messages before the consumer had read up to them',
    max(expired_at), json_build_object('firstSequence', min(expired_from), 'lastSequence', max(expired_through))
from inbox.partition where expired_at is not null group by consumer_id;

alter table inbox.schema_version drop column oldest_program, alter version set default 5;
alter table inbox.consumer
    add column identity uuid,
    add column accepted_through bigint not null default 0,
    add column imports text[] not null default '{}',
    add column subject text,
    add column key_header text,
    add column tenant_header text;
update inbox.consumer set identity = gen_random_uuid();
alter table inbox.consumer alter identity set not null, alter identity set default gen_random_uuid();

-- Each start of a consumer used up an id, so some may not fit in two bytes. Those consumers get the lowest free ones.
alter table inbox.consumer alter id drop identity;
create table inbox.renumbered as
select high.id as former, free.id
from (select id, row_number() over (order by id) as n from inbox.consumer where id > 32767) high
join (select id, row_number() over (order by id) as n from generate_series(1, 32767) id
      where id not in (select id from inbox.consumer)) free using (n);
with partitions as (update inbox.partition set consumer_id = r.id from inbox.renumbered r where consumer_id = r.former),
    parked as (update inbox.parked set consumer_id = r.id from inbox.renumbered r where consumer_id = r.former),
    attempts as (update inbox.attempt set consumer_id = r.id from inbox.renumbered r where consumer_id = r.former),
    tokens as (update inbox.delivery set consumer_id = r.id from inbox.renumbered r where consumer_id = r.former),
    actions as (update inbox.action set consumer_id = r.id from inbox.renumbered r where consumer_id = r.former)
update inbox.consumer c set id = r.id from inbox.renumbered r where c.id = r.former;
alter table inbox.consumer alter id add generated always as identity (maxvalue 32767 cycle);
select setval(pg_get_serial_sequence('inbox.consumer', 'id'), max(id)) from inbox.consumer;

alter table inbox.instance drop constraint instance_pkey, add primary key (id, beat), reset (fillfactor);
create index instance_live on inbox.instance (consumer_id, expires_at);
create table inbox.checkpoint (
    consumer_id integer not null,
    partition integer not null,
    writes bigint not null default 0,
    revision bigint not null default 0,
    generation integer,
    sequence bigint,
    stored_at_nanos bigint,
    rewound_to timestamptz,
    number bigint default 0,
    reached bigint,
    primary key (consumer_id, partition, revision),
    foreign key (consumer_id, partition) references inbox.partition on delete cascade
) with (fillfactor = 50);
insert into inbox.checkpoint (consumer_id, partition, generation, sequence, stored_at_nanos, rewound_to, number, reached)
select consumer_id, partition, generation, sequence, stored_at_nanos, rewound_to, case when generation is null then 0 end,
    sequence
from inbox.partition;
alter table inbox.partition
    drop column expired_from,
    drop column expired_through,
    drop column expired_at,
    drop column generation,
    drop column sequence,
    drop column stored_at_nanos,
    drop column rewound_to,
    add column gap_through bigint,
    add column gap_at timestamptz;

-- The outcomes are copied over below, once the view that packs them is there.
alter table inbox.outcome rename to former_outcome;
drop index inbox.outcome_age, inbox.outcome_aggregate, inbox.outcome_correlation;
create table inbox.kind (
    code text collate "C" primary key,
    facts text[] collate "C" not null unique
);
create table inbox.packed_outcome (
    enqueued_at timestamptz not null,
    delivered_at timestamptz not null,
    resolved_at timestamptz not null,
    stream_sequence bigint not null,
    fingerprint bigint,
    consumer_id smallint not null,
    status "char" not null,
    kind text collate "C" not null,
    message_id text collate "C" not null,
    aggregate_id text collate "C",
    correlation_id text collate "C"
);
create unlogged table inbox.cleared (
    consumer_id integer not null,
    rank bigint not null,
    arrival bigint not null,
    noted_at timestamptz not null default now(),
    aggregate_type text collate "C" not null,
    aggregate_id text collate "C" not null,
    primary key (aggregate_id, aggregate_type, consumer_id, rank, arrival)
);
create index cleared_age on inbox.cleared (noted_at);

alter table inbox.parked
    add column is_reused boolean not null default false,
    add column failed_handler text collate "C",
    add column awaited_since timestamptz,
    add column is_revived boolean not null default false,
    add column tenant text collate "C";
drop index inbox.parked_order, inbox.parked_next;
create index parked_order on inbox.parked (aggregate_id, aggregate_type, consumer_id, rank, arrival)
where aggregate_id is not null;
create index parked_next on inbox.parked (
    consumer_id,
    (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
        || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')),
    nullif(due_at, 'infinity')
) where nullif(due_at, 'infinity') is not null;
create index parked_revivable on inbox.parked (consumer_id, failed_handler, updated_at)
where failed_handler is not null and awaited_since is null;
create index parked_awaited on inbox.parked (consumer_id, failed_handler, updated_at) where awaited_since is not null;
create table inbox.failed_claim (
    consumer_id integer not null references inbox.consumer on delete cascade,
    message_id text collate "C" not null,
    aggregate_hash bigint not null,
    noted_at timestamptz not null default clock_timestamp(),
    answer text not null,
    traceparent text,
    body bytea not null,
    primary key (consumer_id, message_id)
);

alter table inbox.parked alter body set statistics 0, alter traceparent set statistics 0, alter last_error set statistics 0,
    alter tenant set statistics 0;
alter table inbox.attempt alter error set statistics 0, alter answer set statistics 0;
alter table inbox.failed_claim alter body set statistics 0, alter traceparent set statistics 0, alter answer set statistics 0;

-- Giving a column its own type again drops the statistics that it has, and rewrites nothing. No view may use the column
-- meanwhile, so this one selects nulls until its definition is copied in again below.
do $$
declare
    stand_in text := (
        select string_agg(format('null::%s %s', format_type(atttypid, null), 'collate ' || nullif(attcollation, 0)::regcollation)
            || ' as ' || attname, ', ' order by attnum)
        from pg_attribute where attrelid = 'inbox.message_status'::regclass and attnum > 0);
begin
    execute 'create or replace view inbox.message_status as select ' || stand_in;
    alter table inbox.parked alter body type bytea, alter traceparent type text, alter last_error type text;
    alter table inbox.attempt alter error type text, alter answer type text;
exception when feature_not_supported then
    raise warning 'pg_stats keeps samples of inbox.parked and inbox.attempt: %', sqlerrm;
end
$$;

-- Until its grants have been copied to the function that replaces it.
alter function inbox.claim_delivery rename to former_claim_delivery;
drop function inbox.fail, inbox.begin_import, inbox.continue_import, inbox.finalize,
    inbox.require_version, inbox.allow_growth, inbox.parked_alias, inbox.forget_some,
    inbox.continue_reset, inbox.due, inbox.prune, inbox.claim_next, inbox.known(integer, text[]),
    inbox.claim(integer, text, integer, text, text, text, text, text, timestamptz, timestamptz, bigint, bigint),
    inbox.claim_all(integer, text[], text[], text[], text[], text[], timestamptz[], timestamptz[], bigint[]),
    inbox.park(uuid, integer, boolean, boolean, text, text, text, text, text, timestamptz, timestamptz, bigint, bigint,
        text, bytea),
    inbox.park(uuid, integer, boolean, boolean, text, text, text, text, text, timestamptz, timestamptz, bigint, bigint,
        text, bytea, bigint);

-- BEGIN functions, generated from schema/ by migrations/copy_functions.py

create or replace function inbox.revision(consumer_id integer, partition integer) returns bigint
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set enable_bitmapscan = off as $$
begin
    return (select c.revision from inbox.checkpoint c where (c.consumer_id, c.partition) = ($1, $2)
            order by c.revision desc limit 1);
end
$$;

create or replace view inbox.place as
select p.*, c.generation, c.sequence, c.stored_at_nanos, c.rewound_to, c.number, c.reached
from inbox.partition p cross join lateral (
    select * from inbox.checkpoint c where (c.consumer_id, c.partition) = (p.consumer_id, p.partition)
        and c.revision >= (select inbox.revision(p.consumer_id, p.partition))
    limit 1) c;

create or replace function inbox.home() returns integer
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select hashtext(system_identifier || '/' || current_database()) from pg_control_system()
$$;

create or replace function inbox.split_partitions(consumer_id integer, partitions integer) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    former integer;
begin
    -- An instance takes partitions under a share lock on this row, so this lock keeps all of them from doing so.
    perform from inbox.consumer c where c.id = $1 for no key update;
    select count(*) into former from inbox.partition p where p.consumer_id = $1;
    if former = 0 or former >= $2 or $2 % former <> 0 or inbox.is_working($1) then
        return null;
    end if;
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    update inbox.partition p set lease = null where p.consumer_id = $1;
    with children as materialized (
        select child, p.* from generate_series(former, $2 - 1) child join inbox.place p on p.partition = child % former
        where p.consumer_id = $1
    ), added as (
        insert into inbox.partition (consumer_id, partition, owner) select $1, c.child, c.owner from children c
    )
    insert into inbox.checkpoint (consumer_id, partition, generation, sequence, stored_at_nanos, rewound_to, number, reached)
    select $1, c.child, c.generation, c.sequence, c.stored_at_nanos, c.rewound_to, c.number, c.reached from children c;
    update inbox.consumer c set has_grown = true where c.id = $1;
    return former;
end
$$;

create or replace function inbox.add_kind(consumer_id integer, facts text[]) returns text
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

create or replace view inbox.outcome as
select o.enqueued_at, o.delivered_at, o.resolved_at, o.stream_sequence, o.consumer_id,
    (coalesce((select k.facts from inbox.kind k where k.code = o.kind), o.kind::text[]))[3]::integer as attempts,
    o.message_id,
    case o.status when 'i' then 'ignored' when 'd' then 'discarded' when 'e' then 'erased' else 'processed' end as status,
    (coalesce((select k.facts from inbox.kind k where k.code = o.kind), o.kind::text[]))[1] as event_type,
    (coalesce((select k.facts from inbox.kind k where k.code = o.kind), o.kind::text[]))[2] as aggregate_type,
    o.aggregate_id, o.correlation_id, o.fingerprint, o.status = 'P' as is_erased,
    date_bin('100ms', o.resolved_at, '2000-01-01Z') as resolved_tenth, hashtext(o.correlation_id) & 65535 as correlation_hash
from inbox.packed_outcome o;

create or replace rule pack as on insert to inbox.outcome do instead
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

create or replace view inbox.message_status as
select c.name as consumer, c.queue, o.message_id, o.event_type, o.aggregate_type, o.aggregate_id, o.correlation_id,
    o.status, o.attempts,
    (select a.error from inbox.attempt a
     where a.message_id = o.message_id and a.consumer_id = o.consumer_id and a.error is not null
         and (o.attempts > 1 or o.status = 'discarded')
     order by a.number desc limit 1) as last_error,
    o.resolved_at as updated_at, o.enqueued_at, o.delivered_at, o.stream_sequence, null::timestamptz as due_at,
    o.consumer_id::integer
from inbox.outcome o join inbox.consumer c on c.id = o.consumer_id
union all
select c.name, c.queue, p.message_id, p.event_type, p.aggregate_type, p.aggregate_id, p.correlation_id,
    case
        when p.dead then 'dead'
        when (select true from inbox.parked e
              where (e.aggregate_id, e.aggregate_type) = (p.aggregate_id, p.aggregate_type)
                  and e.consumer_id = p.consumer_id and e.holds and (e.rank, e.arrival) < (p.rank, p.arrival)
              order by e.rank desc, e.arrival desc limit 1) then 'held'
        else 'retrying'
    end,
    p.attempts, p.last_error, p.updated_at, p.enqueued_at, p.delivered_at, p.stream_sequence,
    nullif(p.due_at, 'infinity'), p.consumer_id
from inbox.parked p join inbox.consumer c on c.id = p.consumer_id
where not exists (select from inbox.outcome o where o.message_id = p.message_id and o.consumer_id = p.consumer_id);

create or replace view inbox.processed_message as
select c.name as consumer, c.queue, o.message_id, o.resolved_at as processed_at
from inbox.packed_outcome o join inbox.consumer c on c.id = o.consumer_id
where o.status in ('p', 'P');

create or replace function inbox.holders(consumer_id integer, aggregate_type text, aggregate_id text) returns setof inbox.parked
language sql stable as $$
    select p.* from inbox.parked p
    where (p.aggregate_id, p.aggregate_type, p.consumer_id) = ($3 collate "C", $2 collate "C", $1) and p.holds
        and (p.rank, p.arrival) >= (
            (select c.rank, c.arrival from inbox.cleared c
             where (c.aggregate_id, c.aggregate_type, c.consumer_id) = ($3 collate "C", $2 collate "C", $1)
             order by c.rank desc, c.arrival desc limit 1)
            union all
            select (-9223372036854775808)::bigint, 0::bigint
            limit 1)
$$;

create or replace function inbox.first_holder(
    consumer_id integer, aggregate_type text, aggregate_id text, out rank bigint, out arrival bigint
)
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off as $$
begin
    select p.rank, p.arrival into rank, arrival from inbox.holders($1, $2, $3) p order by p.rank, p.arrival limit 1;
end
$$;

create or replace function inbox.note_cleared(consumer_id integer, aggregate_type text, aggregate_id text, rank bigint, arrival bigint)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    -- No query can count deleted rows, but this session's statistics show the pages that were read for them.
    pages_before bigint := pg_stat_get_xact_blocks_fetched('inbox.parked'::regclass);
    holder record := inbox.first_holder($1, $2, $3);
begin
    if (holder.rank, holder.arrival) < ($4, $5)
        or pg_stat_get_xact_blocks_fetched('inbox.parked'::regclass) - pages_before < 12
    then
        return;
    end if;
    insert into inbox.cleared (consumer_id, aggregate_type, aggregate_id, rank, arrival)
    values ($1, $2, $3, $4, $5) on conflict do nothing;
    delete from inbox.cleared where ctid = any(array(
        select c.ctid from inbox.cleared c where c.noted_at < now() - interval '1 day'
        order by c.noted_at desc limit 2 for update skip locked));
end
$$;

create or replace function inbox.forget_cleared() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    delete from inbox.cleared c
    where (c.aggregate_id, c.aggregate_type, c.consumer_id) = (new.aggregate_id, new.aggregate_type, new.consumer_id)
        and (c.rank, c.arrival) > (new.rank, new.arrival);
    return null;
end
$$;

create trigger forget_cleared after insert or update of holds on inbox.parked
for each row when (new.holds and (new.due_at is not null or new.dead)) execute function inbox.forget_cleared();

create or replace function inbox.make_way(consumer_id integer, message_id text, fingerprint bigint) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    other inbox.outcome;
begin
    delete from inbox.outcome o where o.message_id = $2 and o.consumer_id = $1 and o.fingerprint <> $3
    returning o.* into other;
    if not found then
        return false;
    end if;
    other.message_id := inbox.alias($2, other.fingerprint);
    insert into inbox.outcome values (other.*);
    with moved as (delete from inbox.attempt a where a.message_id = $2 and a.consumer_id = $1 returning a.*)
    insert into inbox.attempt
    select $1, other.message_id, m.number, m.started_at, m.finished_at, m.instance, m.error, m.answer
    from moved m on conflict do nothing;
    update inbox.failed_claim f set message_id = other.message_id where f.message_id = $2 and f.consumer_id = $1;
    return true;
end
$$;

create or replace function inbox.claim(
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

create or replace function inbox.claim_next(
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

create or replace function inbox.claim_all(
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

create or replace function inbox.claim_parked(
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

create or replace function inbox.refuse_commit() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    raise invalid_transaction_termination using message = 'a handler cannot commit; Jetbox commits once the handler has returned';
end
$$;

create or replace function inbox.park(
    lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text,
    aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint,
    outbox_position bigint, traceparent text, body bytea, fingerprint bigint, tenant text default null
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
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
            tenant, is_reused, due_at)
        values (consumer_id, id, owned.partition, event_type, aggregate_type, aggregate_id,
            correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds,
            tenant, is_reused or id <> message_id,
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

create or replace function inbox.park_all(
    lease uuid, consumer_id integer, holds boolean, message_ids text[], event_types text[], aggregate_types text[],
    aggregate_ids text[], correlation_ids text[], enqueued_at timestamptz[], delivered_at timestamptz[],
    stream_sequences bigint[], fingerprints bigint[], positions bigint[], traceparents text[], bodies bytea[], tenants text[]
) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off
    set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    owned inbox.partition := inbox.fence($1);
    ids text[] := '{}';
begin
    if (select count(distinct id collate "C") from unnest($4) id) = cardinality($4)
        and (array_position(positions, null) is null or not exists (
            select from unnest($4, $12, $13) m (id, fingerprint, rank)
            where m.rank is not null
                or (select o.fingerprint <> m.fingerprint from inbox.outcome o where o.message_id = m.id and o.consumer_id = $2)
                or (select o.fingerprint <> m.fingerprint from inbox.parked o where o.message_id = m.id and o.consumer_id = $2)))
    then
        with inserted as (
            insert into inbox.parked as p (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id,
                correlation_id, rank, stream_sequence, enqueued_at, delivered_at, traceparent, body, fingerprint, holds,
                tenant, due_at)
            select $2, m.id, owned.partition, m.event_type, m.aggregate_type, m.aggregate_id, m.correlation_id,
                coalesce(m.rank, (select h.rank from inbox.parked h
                                  where (h.aggregate_id, h.aggregate_type, h.consumer_id) = (m.aggregate_id, m.aggregate_type, $2)
                                  order by h.rank desc limit 1), 0),
                m.sequence, m.enqueued, m.delivered, m.traceparent, m.body, m.fingerprint, $3, m.tenant,
                case when not $3 or m.aggregate_id is null then clock_timestamp()
                     when row_number() over (partition by m.aggregate_id collate "C", m.aggregate_type collate "C"
                                             order by m.rank, m.n) > 1 then null
                     when (select true from inbox.holders($2, m.aggregate_type, m.aggregate_id) h
                           where h.rank <= coalesce(m.rank, 9223372036854775807) limit 1) then null
                     -- Spaced out, so that they become due in the order given.
                     else now() - (cardinality($4) - m.n) * interval '1 microsecond' end
            from unnest($4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16) with ordinality m (id, event_type,
                aggregate_type, aggregate_id, correlation_id, enqueued, delivered, sequence, fingerprint, rank, traceparent,
                body, tenant, n)
            where (select true from inbox.outcome o where o.message_id = m.id and o.consumer_id = $2) is null
                and (select true from inbox.parked o where o.message_id = m.id and o.consumer_id = $2) is null
            order by m.n
            on conflict do nothing
            returning p.message_id
        )
        select coalesce(array_agg(i.message_id), '{}') into ids from inserted i;
    end if;
    if cardinality(ids) < cardinality($4) then
        perform inbox.park($1, $2, false, $3, m.id, m.event_type, m.aggregate_type, m.aggregate_id, m.correlation_id,
            m.enqueued, m.delivered, m.sequence, m.rank, m.traceparent, m.body, m.fingerprint, m.tenant)
        from unnest($4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16) with ordinality m (id, event_type,
            aggregate_type, aggregate_id, correlation_id, enqueued, delivered, sequence, fingerprint, rank, traceparent,
            body, tenant, n)
        where m.id not in (select unnest(ids)) order by m.n;
    end if;
end
$$;

create or replace function inbox.due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer, since timestamptz)
returns table (kind text, message_id text, partition integer, aggregate_type text, aggregate_id text, bytes integer)
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_sort = off
    set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_column
declare
    this text collate "C" := '';
begin
    -- Usually few are due, and the kinds need not be searched one by one.
    if (select count(*) < most from (
            select from inbox.parked where consumer_id = $1 and due_at between since and now() limit most) few)
    then
        return query
        select * from (
            select case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '') collate "default" as kind,
                message_id, partition, aggregate_type, aggregate_id, octet_length(body)
            from inbox.parked
            where consumer_id = $1 and due_at between since and now() and partition = any(partitions) and tenant is null
            order by due_at limit most) few
        where few.kind <> all(skipped_kinds);
        return;
    end if;
    loop
        select (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) into this
        from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') >= since
            and (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) > this
        order by 1 limit 1;
        exit when not found or this > 'tenant';
        continue when this = any(skipped_kinds);
        return query
        select this, message_id, partition, aggregate_type, aggregate_id, octet_length(body) from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') between since and now() and partition = any(partitions)
            and (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) = this
        order by nullif(due_at, 'infinity') limit most;
    end loop;
end
$$;

create or replace function inbox.due_of_tenants(
    consumer_id integer, partitions integer[], skipped_kinds text[], after text, most_kinds integer, most integer,
    since timestamptz
) returns table (
    kind text, message_id text, partition integer, aggregate_type text, aggregate_id text, bytes integer, sharing integer
)
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_sort = off
    set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_column
declare
    start text collate "C" := greatest(after collate "C", 'tenant');
    this text collate "C" := start;
    has_wrapped boolean := false;
    kinds text[] := '{}';
begin
    while cardinality(kinds) < most_kinds loop
        select (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) into this
        from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') between since and now() and partition = any(partitions)
            and (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) > this
        order by 1 limit 1;
        exit when (has_wrapped or start = 'tenant') and this is null or has_wrapped and this > start;
        if this is null then
            has_wrapped := true;
            this := 'tenant';
        elsif this <> all(skipped_kinds) then
            kinds := kinds || this;
        end if;
    end loop;
    foreach this in array kinds loop
        return query
        select this, message_id, partition, aggregate_type, aggregate_id, octet_length(body), cardinality(kinds)
        from inbox.parked
        where consumer_id = $1 and nullif(due_at, 'infinity') between since and now() and partition = any(partitions)
            and (coalesce('tenant ' || to_hex(hashtextextended(tenant, 0)) || ' ', '')
                || case when attempts > 0 then 'retry ' else 'first ' end || coalesce(event_type, '')) = this
        order by nullif(due_at, 'infinity') limit most / cardinality(kinds);
    end loop;
end
$$;

create or replace function inbox.take(lease uuid, consumer_id integer, message_id text) returns setof inbox.parked
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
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
        -- The message that held this one may have been resolved before the lock was taken.
        perform inbox.wake(consumer_id, taken.aggregate_type, taken.aggregate_id);
    else
        return next taken;
    end if;
end
$$;

create or replace function inbox.fail(
    lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean,
    dead boolean, holds boolean, retry_in interval, handler text, is_outage boolean, tenant text
) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    owned inbox.partition := inbox.fence(lease);
    failed record;
    held_others boolean := (
        select p.holds from inbox.parked p where p.message_id = message_id and p.consumer_id = owned.consumer_id
        for no key update);
begin
    -- The message was discarded while it ran. If it became a dead letter now, it would hold its aggregate for ever.
    if exists (select from inbox.outcome o where o.message_id = message_id and o.consumer_id = owned.consumer_id) then
        perform inbox.unpark(lease, message_id, null, null);
        return;
    end if;
    update inbox.parked p
    set attempts = p.attempts + (ran_for is not null)::integer, strikes = p.strikes + strike::integer,
        crashes = p.crashes + crash::integer, dead = dead, holds = holds, last_error = error, tenant = tenant,
        due_at = case when not dead then coalesce(clock_timestamp() + retry_in, 'infinity') end,
        failed_handler = case when not p.is_revived then handler end,
        awaited_since = case when not p.is_revived and handler is not null
            then coalesce(p.awaited_since, case when is_outage then now() end) end,
        -- An instance that made no attempt must keep the trace of another instance's unfinished one.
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

create or replace function inbox.unpark(lease uuid, message_id text, ran_for interval, instance text) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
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
    -- If the handler has rolled back by itself, the claim is gone, and deleting the parked row would lose the message.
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

create or replace function inbox.unpark_all(
    consumer_id integer, leases uuid[], message_ids text[], ran_for interval, instance text
) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set lock_timeout = '5s'
    set enable_bitmapscan = off set plan_cache_mode = force_generic_plan as $$
declare
    gone record;
    follower record;
begin
    -- Lock in a fixed order. Otherwise two batches could each wait for a partition that the other has locked.
    perform inbox.fence(lease) from unnest(leases) lease order by lease;
    for gone in
        with deleted as (
            delete from inbox.parked p
            where p.message_id = any(message_ids) and p.consumer_id = $1
                -- If a handler has rolled back by itself, the claim is gone, and deleting the row would lose the
                -- message.
                and (select true from inbox.outcome o where o.message_id = p.message_id and o.consumer_id = $1)
            returning p.message_id, p.aggregate_type, p.aggregate_id, p.rank, p.arrival, p.holds, p.attempts
        ), attempts as (
            insert into inbox.attempt (consumer_id, message_id, number, started_at, instance)
            select $1, d.message_id, d.attempts + 1, clock_timestamp() - ran_for, $5 from deleted d
            where ran_for is not null and d.attempts > 0
            on conflict do nothing
        )
        select distinct on (d.aggregate_id, d.aggregate_type) d.aggregate_id, d.aggregate_type, d.rank, d.arrival,
            bool_or(hashint8(d.arrival) % 4 = 0) over (partition by d.aggregate_id, d.aggregate_type) as is_noted
        from deleted d where d.holds order by d.aggregate_id, d.aggregate_type, d.rank, d.arrival
    loop
        if gone.is_noted and gone.aggregate_id is not null then
            perform inbox.note_cleared($1, gone.aggregate_type, gone.aggregate_id, gone.rank, gone.arrival);
        end if;
        -- Search from the deleted messages' place. A search from the aggregate's start would step over the index
        -- entries of all the rows deleted so far.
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
$$;

create or replace function inbox.token_mark(message_id text) returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
    select left(encode(sha256(textsend(split_part($1 collate "C", ' #', 1))), 'hex'), 8)
$$;

create or replace function inbox.check_token(token text) returns void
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

create or replace function inbox.claim_delivery(token text, message_id text default null) returns boolean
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

create or replace function inbox.refuse_lone_claim() returns trigger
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

create or replace function inbox.claim_deliveries(tokens text[]) returns boolean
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

create or replace function inbox.exchange_tokens(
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

create or replace function inbox.note_failed_claim(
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

create or replace function inbox.pause_for_target(consumer_id integer, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform inbox.set_paused(c.name, c.queue, true, 'jetbox-push', $2) from inbox.consumer c where c.id = $1;
end
$$;

create or replace function inbox.is_overtaken(letter inbox.parked, except_ids text[]) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    return (select c.ordering = 'past_dead_letters' from inbox.consumer c where c.id = letter.consumer_id)
        and exists (select from inbox.outcome o
                    where (o.aggregate_id, o.aggregate_type) = (letter.aggregate_id, letter.aggregate_type)
                        and o.consumer_id + 0 = letter.consumer_id and o.status = 'processed'
                        and o.enqueued_at > letter.enqueued_at and o.message_id <> all(except_ids));
end
$$;

create or replace function inbox.revive(
    consumer_id integer, leases uuid[], handler text, suspect_for interval, worked_ago interval, outage_limit interval
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_sort = off as $$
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
$$;

create or replace function inbox.prune(consumer_id integer, retention interval, batch integer, is_thorough boolean default true)
returns integer
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off set jit = off
    set plan_cache_mode = force_generic_plan as $$
declare
    start timestamptz := coalesce(
        (select c.pruned_before - interval '1s' from inbox.consumer c where c.id = $1 and not is_thorough), '-infinity');
    horizon timestamptz;
    expired text[];
    newest timestamptz;
begin
    select least(now(), to_timestamp(min(t.stored_at_nanos) / 1e9), (
        select o.enqueued_at from inbox.outcome o where o.consumer_id = $1 and o.resolved_at > '-infinity'
        order by o.resolved_tenth desc, o.resolved_at desc limit 1)) - retention into horizon
    from inbox.place t where t.consumer_id = $1 having count(t.stored_at_nanos) = count(*);
    select array_agg(old.message_id), max(old.resolved_at) into expired, newest
    from (select o.message_id, o.resolved_at from inbox.outcome o
          where o.consumer_id = $1 and o.resolved_tenth between start and horizon
              and o.resolved_at < horizon and o.resolved_at > '-infinity'
              -- This database's clock may have been behind when it wrote resolved_at.
              and greatest(o.enqueued_at, o.delivered_at) < horizon
              -- A stale parked row would run again without its outcome.
              and not exists (select from inbox.parked p where p.message_id = o.message_id and p.consumer_id = $1 offset 0)
              and not exists (select from inbox.failed_claim f where f.message_id = o.message_id and f.consumer_id = $1)
              -- This repeats inbox.is_shared, because a call for each row would take most of the time. `offset 0` keeps
              -- the planner from turning it into a join.
              and not exists (select from inbox.outcome a
                              where a.message_id > o.message_id || ' #' and a.message_id < o.message_id || ' $'
                                  and a.consumer_id + 0 = $1 offset 0)
              and not exists (select from inbox.parked a
                              where a.message_id > o.message_id || ' #' and a.message_id < o.message_id || ' $'
                                  and a.consumer_id + 0 = $1 offset 0)
          order by o.resolved_tenth limit batch) old;
    if expired is null then
        return 0;
    end if;
    delete from inbox.outcome o where o.message_id = any(expired) and o.consumer_id = $1;
    delete from inbox.attempt a where a.message_id = any(expired) and a.consumer_id = $1;
    update inbox.consumer c set pruned_before = greatest(c.pruned_before, newest) where c.id = $1;
    return cardinality(expired);
end
$$;

create or replace function inbox.erase_messages(
    consumer_id integer, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[],
    enqueued_at timestamptz[], fingerprints bigint[], actor text, reason text
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set lock_timeout = '500ms' as $$
declare
    unprocessed integer;
    gone record;
begin
    -- Claim before locking the partitions, in the same order as a handler, to avoid a deadlock. A claim waits for a
    -- handler that is running the message.
    with added as (
        insert into inbox.outcome (consumer_id, status, message_id, event_type, aggregate_type, aggregate_id,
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
        returning message_id
    ), recorded as (
        insert into inbox.action (consumer_id, action, actor, reason, acted_at, old_value)
        select $1, 'erase', $8, $9, clock_timestamp(),
            json_build_object('aggregate', m.aggregate_type || ':' || m.aggregate_id, 'unprocessed', count(distinct m.id))
        from unnest($2, $4, $5) m (id, aggregate_type, aggregate_id)
        where (m.id collate "C" in (table added)) is true group by m.aggregate_type, m.aggregate_id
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
$$;

create or replace function inbox.erase_texts(
    consumer_id integer, aggregate_types text[], aggregate_ids text[], is_stream_searched boolean, actor text, reason text
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    emptied integer;
begin
    -- Do this first. Then a jetbox-push that is about to record an answer either sees the mark, or has committed before
    -- the next statement erases the answers.
    update inbox.packed_outcome p set status = 'P' from unnest($2, $3) g (type, id)
    where p.aggregate_id = g.id collate "C" and p.consumer_id + 0 = $1 and p.status = 'p'
        and (select o.aggregate_type = g.type collate "C" from inbox.outcome o
             where o.message_id = p.message_id and o.consumer_id = $1);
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
    -- An older release kept no fingerprint for what it erased. The stream has been searched and has no copy of those
    -- messages, so any event that comes with one of their ids is a new one. The fingerprint 0 lets it run.
    update inbox.outcome o set fingerprint = 0 from unnest($2, $3) g (type, id)
    where is_stream_searched and (o.aggregate_id, o.aggregate_type) = (g.id collate "C", g.type collate "C")
        and o.consumer_id + 0 = $1 and o.status = 'erased' and o.fingerprint is null;
    -- Such a report quotes a failing handler's latest error, which may be about one of these messages.
    delete from inbox.trouble t where emptied > 0 and strpos(t.report::text, '"handler-failing"') > 0;
    return emptied;
end
$$;

create or replace function inbox.retry_all(consumer text, queue text, message_ids text[], actor text, reason text) returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    ids text[] collate "C" := $3;
begin
    perform from inbox.partition t
    where t.consumer_id = known.id and t.partition in (
        select p.partition from inbox.parked p where p.message_id = any(ids) and p.consumer_id + 0 = known.id)
    order by t.lease for no key update;
    with retried as (
        update inbox.parked p
        set dead = false, holds = known.ordering <> 'none', strikes = 0, crashes = 0, due_at = clock_timestamp(),
            updated_at = clock_timestamp(), failed_handler = null, awaited_since = null, is_revived = false
        where p.message_id = any(ids) and p.consumer_id + 0 = known.id returning p.message_id
    )
    select array(table retried) into ids;
    insert into inbox.action (consumer_id, message_id, action, actor, reason)
    select known.id, unnest(ids), 'retry', actor, reason;
    return ids;
end
$$;

create or replace function inbox.retry(consumer text, queue text, message_id text, actor text, reason text) returns boolean
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select inbox.retry_all($1, $2, array[$3], $4, $5) <> '{}'
$$;

create or replace function inbox.correct(
    consumer text, queue text, message_id text, read_body bytea, body bytea, old_payload json, new_payload json,
    actor text, reason text
) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    message_id text collate "C" := $3;
    parked inbox.parked;
begin
    select * into parked from inbox.parked p where p.message_id = message_id and p.consumer_id = known.id;
    -- Claim the message and delete the claim again, to wait for a handler that is running the old body.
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
$$;

create or replace function inbox.discard_all(consumer text, queue text, message_ids text[], actor text, reason text) returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
#variable_conflict use_variable
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    -- Claim before locking the partitions, in the same order as a handler, to avoid a deadlock. A claim waits for a
    -- handler that is running the message.
    ids text[] collate "C" := array(
        select p.message_id
        from (select * from inbox.parked p where p.message_id = any($3 collate "C") and p.consumer_id + 0 = known.id offset 0) p
        where inbox.claim(known.id, 'discarded', p.attempts, p.message_id, p.event_type, p.aggregate_type, p.aggregate_id,
            p.correlation_id, p.enqueued_at, p.delivered_at, p.stream_sequence, null, p.fingerprint) = 'claimed');
    gone record;
begin
    if current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
        -- This snapshot may lack a message that has just been parked behind one, which nothing would ever make due.
        -- So the rows are left for the consumer, which removes any due row that has an outcome.
        update inbox.parked p set dead = false, last_error = null, due_at = clock_timestamp()
        where p.message_id = any(ids) and p.consumer_id + 0 = known.id;
    else
        perform from inbox.partition t
        where t.consumer_id = known.id and t.partition in (
            select p.partition from inbox.parked p where p.message_id = any(ids) and p.consumer_id + 0 = known.id)
        order by t.lease for no key update;
        for gone in
            with deleted as (
                delete from inbox.parked p where p.message_id = any(ids) and p.consumer_id + 0 = known.id
                returning p.aggregate_type, p.aggregate_id
            )
            select distinct * from deleted
        loop
            perform inbox.wake(known.id, gone.aggregate_type, gone.aggregate_id);
        end loop;
    end if;
    insert into inbox.action (consumer_id, message_id, action, actor, reason)
    select known.id, unnest(ids), 'discard', actor, reason;
    return ids;
end
$$;

create or replace function inbox.discard(consumer text, queue text, message_id text, actor text, reason text) returns boolean
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select inbox.discard_all($1, $2, array[$3], $4, $5) <> '{}'
$$;

create or replace function inbox.rewind(
    consumer text, queue text, since timestamptz, rerun_ignored boolean, actor text, reason text
) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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
    -- Clearing the lease stops the owner from writing its next checkpoint, which would undo this. The owner hands the
    -- partition over once its handlers end.
    update inbox.partition t set lease = null where t.consumer_id = known.id;
    update inbox.checkpoint t
    set generation = null, sequence = null, stored_at_nanos = null,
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

create or replace function inbox.accept_gap(consumer text, queue text, actor text, reason text) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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

create or replace function inbox.accept_failed_claims(consumer text, queue text, actor text, reason text, through timestamptz)
returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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
$$;

create or replace function inbox.rerun(
    consumer text, queue text, actor text, reason text,
    message_ids text[], bodies bytea[], traceparents text[], aggregate_hashes bigint[]
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set lock_timeout = '500ms' as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    partitions integer;
    parked integer;
begin
    -- The share lock also keeps the partitions from being split meanwhile.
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
            and o.status = 'processed' and not o.is_erased
            -- Skip a message that is still parked: its handler has only just committed, and is about to delete that
            -- row.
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
$$;

create or replace function inbox.set_paused(consumer text, queue text, paused boolean, actor text, reason text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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

create or replace function inbox.stop_work(consumer_id integer) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if not exists (select from inbox.consumer c where c.id = $1 and (c.paused_at is not null or c.unfinished is not null)) then
        return null;
    elsif inbox.is_working($1) then
        return false;
    end if;
    -- Every claim checks that its instance has a row. An expired instance may only be frozen, and can go on claiming
    -- until this delete has committed.
    delete from inbox.instance i where i.consumer_id = $1 and i.expires_at <= now();
    if found then
        return false;
    end if;
    -- The requests of a jetbox-push that has died may still be waiting in the application, so their tokens are deleted.
    -- A locked token is being claimed right now.
    delete from inbox.delivery where ctid = any(array(
        select d.ctid from inbox.delivery d where d.consumer_id = $1 for update skip locked));
    return not exists (select from inbox.delivery d where d.consumer_id = $1)
        and not exists (select from inbox.partition p, pg_stat_activity a
                        where p.consumer_id = $1 and starts_with(a.application_name, 'jetbox ' || p.owner));
end
$$;

create or replace function inbox.forget_some(consumer_id integer, kept text[], kept_through timestamptz) returns integer
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    ids text[] collate "C";
begin
    with outcomes as (
        delete from inbox.packed_outcome where ctid = any(array(
            select o.ctid from inbox.packed_outcome o
            where o.consumer_id = $1 and o.resolved_at > '-infinity' and o.status <> all(kept::"char"[]) limit 20000))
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
$$;

create or replace function inbox.begin_reset(consumer text, queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known inbox.consumer := inbox.find_consumer(consumer, queue);
    before json := inbox.tally(known.id);
begin
    -- A running consumer would start over at once, before anybody could empty the tables that its handlers write.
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

create or replace function inbox.continue_reset(consumer_id integer, gone_through timestamptz) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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
        update inbox.partition p set (lease, gap_through, gap_at) = (null, null, null) where p.consumer_id = $1;
        update inbox.checkpoint c
        set (generation, sequence, stored_at_nanos, rewound_to, number, reached) = (null, null, null, null, 0, null)
        where c.consumer_id = $1;
        update inbox.consumer c set unfinished = null, pruned_before = null, history_from = null where c.id = $1;
    end if;
    return forgotten;
end
$$;

create or replace function inbox.delete_consumer(consumer text, queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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
    -- Remove the payloads that corrections have recorded, because no erasure could find them once the consumer is gone.
    update inbox.action a set old_value = null, new_value = null, aggregate_type = null, aggregate_id = null
    where a.consumer_id is null and a.aggregate_id is not null;
    insert into inbox.action (consumer, queue, action, actor, reason, old_value)
    values (known.name, known.queue, 'delete', actor, reason, before);
end
$$;

create or replace function inbox.sweep_consumers() returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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

create or replace function inbox.begin_import(consumer text, queue text, import text, ids bigint, actor text, reason text)
returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    known integer;
begin
    -- The consumer's first start replaces these placeholder settings.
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
$$;

create or replace function inbox.continue_import(consumer_id integer, import text, message_ids text[]) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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
    select $1, unnest(message_ids), 'processed', 0, 0, now(), now();
    get diagnostics added = row_count;
    return added;
end
$$;

create or replace function inbox.admit_program() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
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

create or replace function inbox.mend() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    arrivals regclass := pg_get_serial_sequence('inbox.parked', 'arrival');
    consumers regclass := pg_get_serial_sequence('inbox.consumer', 'id');
begin
    if current_setting('transaction_read_only')::boolean then
        return;
    end if;
    if not exists (select from inbox.schema_version) then
        lock inbox.schema_version in share row exclusive mode;
        insert into inbox.schema_version (works_from) select 5 where not exists (select from inbox.schema_version);
    end if;
    perform setval(ids, highest) from pg_get_serial_sequence('inbox.action', 'id') ids, (select max(id) from inbox.action) used (highest)
    where highest > coalesce(pg_sequence_last_value(ids), 0);
    -- Consumers' ids start over after the highest, so this skips those that are in use.
    while exists (select from inbox.consumer c where c.id = coalesce(pg_sequence_last_value(consumers), 0) % 32767 + 1)
        and (select count(*) from inbox.consumer) < 32767
    loop
        perform setval(consumers, coalesce(pg_sequence_last_value(consumers), 0) % 32767 + 1);
    end loop;
    -- Only failed messages are indexed by arrival. So check those first, and scan the whole table only if the sequence
    -- is behind them or has never been used.
    if coalesce((select max(p.arrival) from inbox.parked p where p.last_error is not null), 1)
        > coalesce(pg_sequence_last_value(arrivals), 0)
    then
        perform setval(arrivals, max(p.arrival)) from inbox.parked p
        having max(p.arrival) > coalesce(pg_sequence_last_value(arrivals), 0);
    end if;
end
$$;

create or replace function inbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'consumer' then array[
            'insert, update on inbox.consumer, inbox.partition, inbox.checkpoint',
            'insert, update, delete on inbox.instance, inbox.parked, inbox.trouble',
            'insert, delete on inbox.outcome, inbox.attempt',
            'insert on inbox.packed_outcome',
            'update (answer) on inbox.attempt',
            'update (message_id) on inbox.failed_claim',
            'execute on function ' || (
                select string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
                where p.pronamespace = 'inbox'::regnamespace and p.proname in (
                    'fence', 'first_holder', 'wake', 'claim', 'claim_all', 'claim_parked', 'park', 'unpark', 'unpark_all',
                    'take', 'due', 'begin_attempt', 'fail', 'known', 'prune', 'alias', 'has_alias', 'is_shared',
                    'make_way', 'exchange_tokens', 'revoke_tokens', 'split_partitions', 'claim_next', 'revive',
                    'is_overtaken', 'note_failed_claim', 'pause_for_target', 'park_all', 'due_of_tenants',
                    'add_kind', 'holders', 'note_cleared'))]
        when 'application' then array[
            'execute on function inbox.claim_delivery, inbox.claim_deliveries']
        when 'reader' then array[]::text[]
        when 'operator' then array[
            'update (retired) on inbox.consumer',
            'execute on function inbox.retry, inbox.discard, inbox.rewind, inbox.correct, inbox.set_paused, '
                'inbox.begin_reset, inbox.continue_reset, inbox.delete_consumer, inbox.sweep_consumers, '
                'inbox.begin_import, inbox.continue_import, inbox.accept_gap, inbox.erase_messages, inbox.erase_texts, '
                'inbox.stop_work, inbox.rerun, inbox.accept_failed_claims, inbox.retry_all, inbox.discard_all']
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

create or replace view inbox.consumer_report as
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

create or replace view inbox.contract_report as
select distinct on (c.queue, c.name, said::text) said as contract
from inbox.consumer c
left join inbox.instance i on i.consumer_id = c.id and i.expires_at > now()
cross join coalesce(i.contract, c.contract) said
where not c.retired;

create or replace view inbox.trouble_report as
select report::text, abs(extract(epoch from now() - reported_at))::float8 as age from inbox.trouble;

create or replace view inbox.history as
select a.id, a.consumer_id as owner_id, a.acted_at, a.actor, a.action, coalesce(c.queue, a.queue) as queue,
    coalesce(c.name, a.consumer) as consumer, a.message_id, a.reason, a.old_value, a.new_value,
    a.action = 'retry' and (select true from inbox.action b
                            where b.message_id = a.message_id and b.acted_at = a.acted_at and b.action = 'correct'
                            limit 1) is not null as is_part_of_correction,
    a.aggregate_id is not null as has_payloads
from inbox.action a left join inbox.consumer c on c.id = a.consumer_id;

create or replace view inbox.failed_message as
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

create or replace view inbox.attempt_report as
select a.consumer_id, c.name as consumer, c.queue, a.message_id, a.number, a.started_at, a.finished_at, a.instance, a.error,
    a.answer
from inbox.attempt a join inbox.consumer c on c.id = a.consumer_id;

create or replace view inbox.message_report as
select s.*, b.message_id as blocker, b.last_error is not null as blocker_has_failed,
    (select f.answer from inbox.failed_claim f where (f.consumer_id, f.message_id) = (s.consumer_id, s.message_id))
        as failed_claim
from inbox.message_status s
left join lateral (
    select p.message_id, p.last_error from inbox.parked p
    where s.status = 'held' and p.holds
        and (p.aggregate_id, p.aggregate_type, p.consumer_id) = (s.aggregate_id, s.aggregate_type, s.consumer_id)
    order by p.rank, p.arrival limit 1) b on true;

create or replace function inbox.parked_backlog(consumer_id integer)
returns table (tenant text, partition integer, due bigint, held bigint, first_enqueued timestamptz)
language sql stable set search_path = pg_catalog, pg_temp set enable_nestloop = off set enable_seqscan = on set jit = off as $$
    select p.tenant, p.partition, count(p.due_at), count(*) - count(p.due_at), min(p.enqueued_at) from inbox.parked p
    where p.consumer_id = $1 and p.tenant is not null and p.last_error is null and not p.dead
        and not exists (select from inbox.parked f
                        where (f.aggregate_id, f.aggregate_type) = (p.aggregate_id, p.aggregate_type)
                            and f.consumer_id = $1 and f.last_error is not null and f.holds)
    group by p.tenant, p.partition
$$;

create or replace function inbox.summarize_tenants(consumer_id integer, most integer) returns table (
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

create or replace function inbox.summarize(consumer_id integer) returns table (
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

create or replace function inbox.event_types(consumer_id integer, out named text[], out taken text[], out ignored text[])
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

create or replace function inbox.find_messages(ids text[], most integer)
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

create or replace function inbox.find_processed(consumer_id integer, ids text[], most integer) returns table (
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

create or replace function inbox.parked_of(consumer_id integer, aggregate_types text[], aggregate_ids text[])
returns table (message_id text, event_type text, aggregate_type text, aggregate_id text, enqueued_at timestamptz)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select p.* from unnest($2, $3) a (type, id) cross join lateral (
        select p.message_id, p.event_type, p.aggregate_type, p.aggregate_id, p.enqueued_at from inbox.parked p
        where (p.aggregate_id, p.aggregate_type, p.consumer_id) = (a.id collate "C", a.type collate "C", $1) offset 0) p
$$;

create or replace function inbox.count_parked(consumer_id integer, enqueued_by timestamptz) returns bigint
language sql stable set search_path = pg_catalog, pg_temp as $$
    select count(*) from inbox.parked p where p.consumer_id = $1 and p.enqueued_at <= $2
$$;

create or replace function inbox.count_unprocessed(consumer_id integer, message_ids text[], enqueued_at timestamptz[]) returns integer
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select count(*)::integer from unnest($2, $3) m (id, enqueued_at) join inbox.consumer c on c.id = $1
    where m.enqueued_at >= greatest(c.start_at, c.pruned_before, '-infinity')
        and (select true from inbox.outcome o where o.message_id = m.id collate "C" and o.consumer_id = $1) is null
$$;

create or replace function inbox.count_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[]) returns integer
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

create or replace function inbox.busiest_second(consumer_id integer) returns table (messages bigint, commits bigint)
language sql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
    select count(*), count(distinct transaction) from (
        select date_bin('1s', o.resolved_at, '2000-01-01Z') as second, o.xmin::text as transaction from inbox.packed_outcome o
        where o.consumer_id = $1 and o.resolved_at > '-infinity'
        order by date_bin('100ms', o.resolved_at, '2000-01-01Z') desc limit 100000
    ) latest group by second order by 1 desc limit 1
$$;

create or replace function inbox.resolve_shown(
    action text, consumer text, queue text, message_ids text[], last_actions bigint[], actor text, reason text
) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '500ms' as $$
declare
    -- Act first and check afterwards, because the action waits for a correction that is in progress. The error rolls it
    -- back.
    done text[] := case $1
        when 'retry' then inbox.retry_all($2, $3, $4, $6, $7)
        when 'discard' then inbox.discard_all($2, $3, $4, $6, $7) end;
    corrected record;
begin
    select h.actor, m.id into corrected from unnest($4, $5) m (id, last_action) cross join lateral (
        select h.actor from inbox.history h
        where h.message_id = m.id collate "C" and (h.consumer, h.queue) = ($2 collate "C", $3 collate "C")
            and h.action = 'correct' and h.id + 0 > m.last_action
        limit 1) h;
    if found then
        raise using errcode = 'JB002',
            message = format('%s has corrected message %s since it was shown', corrected.actor, corrected.id);
    end if;
    return done;
end
$$;

create or replace function inbox.retire(consumer_id integer) returns void
language sql set search_path = pg_catalog, pg_temp as $$
    update inbox.consumer c set retired = true where c.id = $1
$$;

create or replace function inbox.renew_identities() returns void
language sql set search_path = pg_catalog, pg_temp as $$
    update inbox.consumer set identity = default
$$;

-- What is new belongs to the schema's owner, whoever applies this.
do $$
declare
    added text;
begin
    foreach added in array array[
        'table inbox.checkpoint',
        'table inbox.cleared',
        'table inbox.failed_claim',
        'table inbox.kind',
        'table inbox.packed_outcome',
        'function inbox.revision(consumer_id integer, partition integer)',
        'view inbox.place',
        'function inbox.home()',
        'function inbox.add_kind(consumer_id integer, facts text[])',
        'view inbox.outcome',
        'function inbox.holders(consumer_id integer, aggregate_type text, aggregate_id text)',
        'function inbox.note_cleared(consumer_id integer, aggregate_type text, aggregate_id text, rank bigint, arrival bigint)',
        'function inbox.forget_cleared()',
        'function inbox.claim_next(consumer_id integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint, rank bigint, fingerprint bigint, instance uuid, beat bigint, name text, statement_limit text, idle_limit text, has_cleared boolean)',
        'function inbox.park(lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint, outbox_position bigint, traceparent text, body bytea, fingerprint bigint, tenant text)',
        'function inbox.park_all(lease uuid, consumer_id integer, holds boolean, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamptz[], delivered_at timestamptz[], stream_sequences bigint[], fingerprints bigint[], positions bigint[], traceparents text[], bodies bytea[], tenants text[])',
        'function inbox.due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer, since timestamptz)',
        'function inbox.due_of_tenants(consumer_id integer, partitions integer[], skipped_kinds text[], after text, most_kinds integer, most integer, since timestamptz)',
        'function inbox.fail(lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean, dead boolean, holds boolean, retry_in interval, handler text, is_outage boolean, tenant text)',
        'function inbox.token_mark(message_id text)',
        'function inbox.check_token(token text)',
        'function inbox.claim_delivery(token text, message_id text)',
        'function inbox.refuse_lone_claim()',
        'function inbox.claim_deliveries(tokens text[])',
        'function inbox.note_failed_claim(consumer_id integer, message_id text, aggregate_hash bigint, answer text, traceparent text, body bytea, ran_for interval, instance text)',
        'function inbox.pause_for_target(consumer_id integer, reason text)',
        'function inbox.is_overtaken(letter inbox.parked, except_ids text[])',
        'function inbox.revive(consumer_id integer, leases uuid[], handler text, suspect_for interval, worked_ago interval, outage_limit interval)',
        'function inbox.prune(consumer_id integer, retention interval, batch integer, is_thorough boolean)',
        'function inbox.retry_all(consumer text, queue text, message_ids text[], actor text, reason text)',
        'function inbox.discard_all(consumer text, queue text, message_ids text[], actor text, reason text)',
        'function inbox.accept_gap(consumer text, queue text, actor text, reason text)',
        'function inbox.accept_failed_claims(consumer text, queue text, actor text, reason text, through timestamptz)',
        'function inbox.rerun(consumer text, queue text, actor text, reason text, message_ids text[], bodies bytea[], traceparents text[], aggregate_hashes bigint[])',
        'function inbox.stop_work(consumer_id integer)',
        'function inbox.forget_some(consumer_id integer, kept text[], kept_through timestamptz)',
        'function inbox.continue_reset(consumer_id integer, gone_through timestamptz)',
        'function inbox.begin_import(consumer text, queue text, import text, ids bigint, actor text, reason text)',
        'function inbox.continue_import(consumer_id integer, import text, message_ids text[])',
        'view inbox.consumer_report',
        'view inbox.contract_report',
        'view inbox.trouble_report',
        'view inbox.history',
        'view inbox.failed_message',
        'view inbox.attempt_report',
        'view inbox.message_report',
        'function inbox.parked_backlog(consumer_id integer)',
        'function inbox.summarize_tenants(consumer_id integer, most integer)',
        'function inbox.summarize(consumer_id integer)',
        'function inbox.event_types(consumer_id integer, out named text[], out taken text[], out ignored text[])',
        'function inbox.find_messages(ids text[], most integer)',
        'function inbox.find_processed(consumer_id integer, ids text[], most integer)',
        'function inbox.parked_of(consumer_id integer, aggregate_types text[], aggregate_ids text[])',
        'function inbox.count_parked(consumer_id integer, enqueued_by timestamptz)',
        'function inbox.count_unprocessed(consumer_id integer, message_ids text[], enqueued_at timestamptz[])',
        'function inbox.count_texts(consumer_id integer, aggregate_types text[], aggregate_ids text[])',
        'function inbox.busiest_second(consumer_id integer)',
        'function inbox.resolve_shown(action text, consumer text, queue text, message_ids text[], last_actions bigint[], actor text, reason text)',
        'function inbox.retire(consumer_id integer)',
        'function inbox.renew_identities()'
    ] loop
        execute format('alter %s owner to %s', added,
            (select relowner::regrole from pg_class where oid = 'inbox.schema_version'::regclass));
    end loop;
end
$$;

grant execute on function inbox.revision(consumer_id integer, partition integer) to public;
grant execute on function inbox.home() to public;
revoke execute on function inbox.add_kind(consumer_id integer, facts text[]) from public;
revoke execute on function inbox.holders(consumer_id integer, aggregate_type text, aggregate_id text) from public;
revoke execute on function inbox.note_cleared(consumer_id integer, aggregate_type text, aggregate_id text, rank bigint, arrival bigint) from public;
revoke execute on function inbox.forget_cleared() from public;
revoke execute on function inbox.claim_next(consumer_id integer, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint, rank bigint, fingerprint bigint, instance uuid, beat bigint, name text, statement_limit text, idle_limit text, has_cleared boolean) from public;
revoke execute on function inbox.park(lease uuid, consumer_id integer, wait boolean, holds boolean, message_id text, event_type text, aggregate_type text, aggregate_id text, correlation_id text, enqueued_at timestamptz, delivered_at timestamptz, stream_sequence bigint, outbox_position bigint, traceparent text, body bytea, fingerprint bigint, tenant text) from public;
revoke execute on function inbox.park_all(lease uuid, consumer_id integer, holds boolean, message_ids text[], event_types text[], aggregate_types text[], aggregate_ids text[], correlation_ids text[], enqueued_at timestamptz[], delivered_at timestamptz[], stream_sequences bigint[], fingerprints bigint[], positions bigint[], traceparents text[], bodies bytea[], tenants text[]) from public;
revoke execute on function inbox.due(consumer_id integer, partitions integer[], skipped_kinds text[], most integer, since timestamptz) from public;
revoke execute on function inbox.due_of_tenants(consumer_id integer, partitions integer[], skipped_kinds text[], after text, most_kinds integer, most integer, since timestamptz) from public;
revoke execute on function inbox.fail(lease uuid, message_id text, error text, ran_for interval, instance text, strike boolean, crash boolean, dead boolean, holds boolean, retry_in interval, handler text, is_outage boolean, tenant text) from public;
revoke execute on function inbox.token_mark(message_id text) from public;
revoke execute on function inbox.check_token(token text) from public;
revoke execute on function inbox.claim_delivery(token text, message_id text) from public;
revoke execute on function inbox.refuse_lone_claim() from public;
revoke execute on function inbox.claim_deliveries(tokens text[]) from public;
revoke execute on function inbox.note_failed_claim(consumer_id integer, message_id text, aggregate_hash bigint, answer text, traceparent text, body bytea, ran_for interval, instance text) from public;
revoke execute on function inbox.pause_for_target(consumer_id integer, reason text) from public;
revoke execute on function inbox.is_overtaken(letter inbox.parked, except_ids text[]) from public;
revoke execute on function inbox.revive(consumer_id integer, leases uuid[], handler text, suspect_for interval, worked_ago interval, outage_limit interval) from public;
revoke execute on function inbox.prune(consumer_id integer, retention interval, batch integer, is_thorough boolean) from public;
revoke execute on function inbox.retry_all(consumer text, queue text, message_ids text[], actor text, reason text) from public;
revoke execute on function inbox.discard_all(consumer text, queue text, message_ids text[], actor text, reason text) from public;
revoke execute on function inbox.accept_gap(consumer text, queue text, actor text, reason text) from public;
revoke execute on function inbox.accept_failed_claims(consumer text, queue text, actor text, reason text, through timestamptz) from public;
revoke execute on function inbox.rerun(consumer text, queue text, actor text, reason text, message_ids text[], bodies bytea[], traceparents text[], aggregate_hashes bigint[]) from public;
revoke execute on function inbox.stop_work(consumer_id integer) from public;
revoke execute on function inbox.forget_some(consumer_id integer, kept text[], kept_through timestamptz) from public;
revoke execute on function inbox.continue_reset(consumer_id integer, gone_through timestamptz) from public;
revoke execute on function inbox.begin_import(consumer text, queue text, import text, ids bigint, actor text, reason text) from public;
revoke execute on function inbox.continue_import(consumer_id integer, import text, message_ids text[]) from public;

-- END functions

-- This takes minutes for millions of outcomes, so it then says how far it is. No producer waits for it.
do $$
declare
    pages bigint := pg_relation_size('inbox.former_outcome') / current_setting('block_size')::integer;
    step bigint := greatest(pages / 20 + 1, 1000);
    statements text[] := array[
        'alter table inbox.packed_outcome add primary key (message_id, consumer_id)',
        'create index outcome_aggregate on inbox.packed_outcome (aggregate_id)',
        'create index outcome_age on inbox.packed_outcome (consumer_id, date_bin(''100ms'', resolved_at, ''2000-01-01Z''))
         where resolved_at > ''-infinity''',
        'create index outcome_correlation on inbox.packed_outcome ((hashtext(correlation_id) & 65535))
         where correlation_id is not null'];
    page bigint;
begin
    for page in select generate_series(0, pages - 1, step) loop
        if pages > step then
            raise info 'packing outcomes: % %%', 100 * page / pages;
        end if;
        insert into inbox.outcome (enqueued_at, delivered_at, resolved_at, stream_sequence, consumer_id, attempts, message_id,
            status, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint)
        select o.enqueued_at, o.delivered_at, o.resolved_at, o.stream_sequence, coalesce(r.id, o.consumer_id), o.attempts,
            o.message_id, o.status, o.event_type, o.aggregate_type, o.aggregate_id, o.correlation_id, o.fingerprint
        from inbox.former_outcome o left join inbox.renumbered r on r.former = o.consumer_id
        where o.ctid >= format('(%s,0)', page)::tid and o.ctid < format('(%s,0)', page + step)::tid
            and coalesce(r.id, o.consumer_id) <= 32767;
    end loop;
    for number in 1..cardinality(statements) loop
        if pages > step then
            raise info 'indexing outcomes: % of %', number, cardinality(statements);
        end if;
        execute statements[number];
    end loop;
end
$$;

-- Each role that has the privilege `held` on `object` has the job that needs the new `privilege`, and so gets it.
do $$
declare
    owner regrole := (select relowner from pg_class where oid = 'inbox.schema_version'::regclass);
    needed record;
begin
    for needed in
        select n.privilege, case a.grantee when 0 then 'public' else a.grantee::regrole::text end as role
        from (values
            ('inbox.parked', 'SELECT', 'select on inbox.consumer_report, inbox.contract_report, inbox.trouble_report, '
                'inbox.history, inbox.failed_message, inbox.attempt_report, inbox.message_report'),
            ('inbox.parked', 'SELECT', 'select on inbox.failed_claim, inbox.cleared'),
            ('inbox.partition', 'SELECT', 'select on inbox.checkpoint, inbox.place'),
            ('inbox.partition', 'UPDATE', 'insert, update on inbox.checkpoint'),
            ('inbox.former_outcome', 'SELECT', 'select on inbox.outcome, inbox.packed_outcome, inbox.kind'),
            ('inbox.former_outcome', 'INSERT', 'insert, delete on inbox.outcome'),
            ('inbox.former_outcome', 'INSERT', 'insert on inbox.packed_outcome'),
            ('inbox.begin_attempt', 'EXECUTE', 'execute on function inbox.due, inbox.prune, inbox.add_kind, inbox.holders, '
                'inbox.note_cleared, inbox.claim_next'),
            ('inbox.discard', 'EXECUTE', 'execute on function inbox.retry_all, inbox.discard_all'),
            ('inbox.former_claim_delivery', 'EXECUTE', 'execute on function inbox.claim_delivery, '
                'inbox.claim_deliveries'),
            ('inbox.begin_attempt', 'EXECUTE', 'update (message_id) on inbox.failed_claim'),
            ('inbox.begin_attempt', 'EXECUTE', 'execute on function inbox.fail, inbox.revive, inbox.is_overtaken, '
                'inbox.note_failed_claim, inbox.pause_for_target, inbox.park, inbox.park_all, inbox.due_of_tenants'),
            ('inbox.begin_reset', 'EXECUTE', 'execute on function inbox.continue_reset, inbox.begin_import, '
                'inbox.continue_import, inbox.stop_work'),
            ('inbox.discard', 'EXECUTE', 'execute on function inbox.accept_gap, inbox.rerun, inbox.accept_failed_claims')
        ) n (object, held, privilege),
        aclexplode(coalesce((select relacl from pg_class where oid = to_regclass(n.object)),
            (select proacl from pg_proc where oid = to_regproc(n.object)))) a
        where a.privilege_type = n.held and a.grantee <> owner
    loop
        execute format('grant %s to %s', needed.privilege, needed.role);
    end loop;
end
$$;
drop function inbox.former_claim_delivery;
drop table inbox.former_outcome, inbox.renumbered;

update inbox.schema_version set version = 5, works_from = 5;
