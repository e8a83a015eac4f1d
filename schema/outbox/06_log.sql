-- Reading outbox.log, the record of first publications, and how far each consumer has come in it.

-- The highest number that was recorded before a time, or 0. A bitmap scan would fetch every deleted row before it too.
create function outbox.number_before(queue_id integer, moment timestamptz) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off as $$
begin
    return greatest((select l.number from outbox.log l
                     where l.queue_id = $1 and l.recorded_at < $2 and l.recorded_at > '-infinity'
                     order by l.recorded_at desc, l.number desc limit 1), 0);
end
$$;

-- Called by the relay to store a consumer's progress. A consumer needs no message from before its start time, `since`,
-- so each of its numbers is raised to at least the number of that time.
create function outbox.report_place(
    queue_id integer, name text, identity uuid, numbers bigint[], since timestamptz, is_shared boolean,
    parked bigint, first_parked_enqueued_at timestamptz
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    lowest bigint := outbox.number_before($1, $5);
begin
    delete from outbox.consumer c
    where c.queue_id = $1 and c.name = $2 collate "C" and c.identity = '00000000-0000-0000-0000-000000000000';
    insert into outbox.consumer (queue_id, name, identity, numbers, is_shared, parked, first_parked_enqueued_at)
    values ($1, $2, $3, array(select greatest(one, lowest) from unnest($4) one), $6, $7, $8)
    on conflict on constraint consumer_pkey
    do update set numbers = excluded.numbers, is_shared = excluded.is_shared, seen_at = now(), parked = excluded.parked,
        first_parked_enqueued_at = excluded.first_parked_enqueued_at;
end
$$;

-- The backlog of a consumer that has settled its partitions up to `numbers`, among the messages first published before
-- a time.
--
-- Entries between the lowest of `numbers` and the highest are examined one by one, up to about 20,000. All later ones
-- count as waiting. `first_positions` has the positions of the first 2,000 or so that wait.
create function outbox.backlog(
    queue_id integer, numbers bigint[], published_before timestamptz,
    out messages bigint, out first_published_at timestamptz, out first_enqueued_at timestamptz, out first_positions bigint[]
)
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off
    set jit = off as $$
declare
    lowest bigint := (select min(one) from unnest($2) one);
    highest bigint := (select max(one) from unnest($2) one);
    top bigint;
    part record;
    waiting bigint[];
    examined integer := 0;
begin
    messages := 0;
    first_positions := '{}';
    -- Otherwise there may be no row that old, and the search for one would step over all that have been deleted.
    if (select true from outbox.log l where l.queue_id = $1 and l.number > lowest and l.recorded_at < $3 limit 1) then
        top := outbox.number_before($1, $3);
    end if;
    for part in
        select l.* from outbox.log l where l.queue_id = $1 and l.number > lowest and l.number <= top order by l.number
    loop
        waiting := array(
            select e.position from unnest(part.numbers, part.positions, part.hashes) e (number, position, hash)
            where e.number > coalesce($2[e.hash % cardinality($2) + 1], highest));
        messages := messages + cardinality(waiting);
        if cardinality(first_positions) < 2000 then
            first_positions := first_positions || waiting;
        end if;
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
$$;

-- Called by the relay. Stores each consumer's backlog, for outbox.pressure, and returns the rows. A running consumer's
-- report is always a moment old, so the messages of the last 3 seconds do not count.
create function outbox.measure_consumers(queue_id integer) returns setof outbox.consumer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    kept_before timestamptz := (select now() - greatest(q.outbox_retention, '3s') from outbox.queue q where q.id = $1);
begin
    update outbox.consumer c
    set backlog = m.messages + c.parked, oldest_age = now() - least(m.first_enqueued_at, c.first_parked_enqueued_at),
        kept = case when m.first_published_at < kept_before
            then (outbox.backlog($1, c.numbers, kept_before)).messages else 0 end
    from (select k.name, k.identity, b.* from outbox.consumer k, outbox.backlog($1, k.numbers, now() - interval '3s') b
          where k.queue_id = $1 and k.identity <> '00000000-0000-0000-0000-000000000000') m
    where (c.queue_id, c.name, c.identity) = ($1, m.name, m.identity) and (c.backlog > 0 or m.messages + c.parked > 0);
    return query select * from outbox.consumer c where c.queue_id = $1;
end
$$;
