-- Pruning, which only the relay does. It deletes old messages first, and their entries in the log later, once the
-- stream has dropped them too.

-- Deletes the messages of the log's rows up to a number, and returns how many. Each entry keeps its message's id and
-- the sequence of its copy, so that a consumer can still get it from the stream.
create function outbox.prune(queue_id integer, through bigint) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set plan_cache_mode = force_generic_plan set jit = off as $$
declare
    state outbox.relay_state := (select s from outbox.state_of($1) s);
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
        select * from outbox.take_receipts($1, array(select position from entries))
    ), kept as (
        -- A union and a group, not a join: the planner expects a handful of rows from each input, and would pick nested
        -- loops.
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
    where s.queue_id = $1 and s.revision >= outbox.revision($1);
    return deleted;
end
$$;

-- Deletes messages that were never published, and so have no entry in the log. It records the latest enqueue time among
-- them, so that reports know how far back the outbox is complete.
create function outbox.delete_unsent(queue_id integer, positions bigint[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    with gone as (delete from outbox.message m where m.queue_id = $1 and m.position = any($2) returning m.enqueued_at)
    update outbox.relay_state s
    set pruned_through = greatest(s.pruned_through, (select max(g.enqueued_at) from gone g))
    where s.queue_id = $1 and s.revision >= outbox.revision($1);
end
$$;

-- Deletes a batch of the old messages that were discarded or erased before they were published, and returns how many.
create function outbox.prune_unsent(queue_id integer) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    expired bigint[] := array(
        select r.position from outbox.receipt r
        where r.queue_id = $1 and r.sequence_block is null
            and r.recorded_at < (select now() - q.outbox_retention from outbox.queue q where q.id = $1)
            and r.position + 0 <= (select s.floor_position from outbox.state_of($1) s)
        limit 1000);
begin
    if expired <> '{}' then
        perform outbox.take_receipts($1, expired);
        perform outbox.delete_unsent($1, expired);
    end if;
    return cardinality(expired);
end
$$;

-- Updates the pruned log rows with these numbers, to say that the stream no longer has the copies at `sequences`, or
-- else all copies after the sequence `after`. Returns how many of those were published after `young_since`, and so are
-- lost rather than expired. If `young_since` is null, the copies are marked as erased.
create function outbox.note_gone(
    queue_id integer, numbers bigint[], sequences bigint[], after bigint, young_since timestamptz
) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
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
$$;

-- Deletes a batch of the pruned log rows whose copies the stream has dropped. It records each partition's highest
-- number among them, so that a consumer which is further behind learns of its gap. Returns whether the batch was full,
-- and how many of its copies were published after `young_since`, and so are lost rather than expired.
create function outbox.forget_pruned(queue_id integer, young_since timestamptz, out is_full boolean, out young bigint)
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    state outbox.relay_state := (select s from outbox.state_of($1) s);
    partitions integer := (select q.partitions from outbox.queue q where q.id = $1);
    batch constant integer := 100;
    highest bigint[];
    newest timestamptz;
begin
    with gone as (
        delete from outbox.log where ctid = any(array(
            select l.ctid from outbox.log l where l.queue_id = $1 and l.last_sequence <= state.accounted_through
            order by l.last_sequence limit batch))
        returning recorded_at, numbers, hashes, sequences
    ), by_partition as materialized (
        select e.hash % partitions as partition, max(e.number) as number, max(g.recorded_at) as recorded_at,
            count(*) filter (where e.sequence > 0 and g.recorded_at > young_since) as young
        from gone g, unnest(g.numbers, g.hashes, g.sequences) e (number, hash, sequence)
        where e.sequence is not null group by 1
    )
    select (select count(*) = batch from gone), coalesce(sum(b.young), 0), max(b.recorded_at), array(
        select greatest(state.forgotten_numbers[p % cardinality(state.forgotten_numbers) + 1],
            (select max(o.number) from by_partition o where o.partition = p or o.partition is null))
        from generate_series(0, partitions - 1) p)
    into is_full, young, newest, highest from by_partition b;
    update outbox.relay_state s set forgotten_numbers = highest, forgotten_at = greatest(s.forgotten_at, newest)
    where s.queue_id = $1 and s.revision >= outbox.revision($1) and newest is not null;
end
$$;

-- Adds to the count of messages that the stream has lost and that cannot be sent again.
create function outbox.count_lost(queue_id integer, messages bigint) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    update outbox.relay_state s
    set lost = messages + case when s.lost_at > now() - interval '1 day' then s.lost else 0 end, lost_at = now()
    where s.queue_id = $1 and s.revision >= outbox.revision($1) and messages > 0;
    return messages;
end
$$;
