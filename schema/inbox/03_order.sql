-- Finding the parked messages that hold back the later ones of their aggregate.
--
-- While an old transaction is open, the index keeps the entries of deleted rows. A search from the aggregate's start would
-- step over those of all the messages that have been worked off. So once that search has become long, a place to
-- start from is noted.

-- No message of the aggregate before this place holds. A row may be deleted at any time, so the table is unlogged.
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

-- The aggregate's parked messages that hold. It has no settings, so that the planner can inline it. Callers turn
-- bitmap scans off, which would read a whole line to find its first message.
create function inbox.holders(consumer_id integer, aggregate_type text, aggregate_id text) returns setof inbox.parked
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

-- The earliest of them. Null if there is none.
create function inbox.first_holder(
    consumer_id integer, aggregate_type text, aggregate_id text, out rank bigint, out arrival bigint
)
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off as $$
begin
    select p.rank, p.arrival into rank, arrival from inbox.holders($1, $2, $3) p order by p.rank, p.arrival limit 1;
end
$$;

-- Notes that the aggregate is clear up to a place, if it is, and if it takes many pages to find that out. The caller has
-- locked the partition's row.
create function inbox.note_cleared(consumer_id integer, aggregate_type text, aggregate_id text, rank bigint, arrival bigint)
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

-- A message can begin to hold before such a place, as a dead letter does when it is retried.
create function inbox.forget_cleared() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    delete from inbox.cleared c
    where (c.aggregate_id, c.aggregate_type, c.consumer_id) = (new.aggregate_id, new.aggregate_type, new.consumer_id)
        and (c.rank, c.arrival) > (new.rank, new.arrival);
    return null;
end
$$;

-- One that is neither due nor dead is behind another that holds.
create trigger forget_cleared after insert or update of holds on inbox.parked
for each row when (new.holds and (new.due_at is not null or new.dead)) execute function inbox.forget_cleared();
