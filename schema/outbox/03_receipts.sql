-- Finding and changing receipts, which are packed many to a row. These functions run with the caller's rights.

-- The message's receipt, if it has one. This has no settings, so that the planner can inline it.
create function outbox.receipt_at(queue_id integer, "position" bigint) returns setof outbox.receipt
language sql stable rows 1 as $$
    select $2, r.sequence_block + r.sequences[array_position(r.positions, ($2 & 63)::smallint)], r.recorded_at, r.queue_id,
        case when r.tag_offset > 0 then ((r.tag_offset - 1 + $2) % 2147483647 + 1)::integer else r.tag_offset end,
        r.first_position, r.sequence_block, r.tag_offset
    from outbox.packed_receipt r
    where r.queue_id = $1 and r.first_position between $2 & ~63 and $2 and ($2 & 63)::smallint = any(r.positions)
    order by r.first_position desc limit 1
$$;

-- Up to `most` receipts of copies whose sequences are in a range. They are the lowest, in rising order, or else the
-- highest, in falling order.
create function outbox.receipts_between(
    queue_id integer, lowest bigint, highest bigint, most integer, is_falling boolean default false
) returns setof outbox.receipt
language plpgsql stable rows 1 set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off
    set plan_cache_mode = force_generic_plan as $$
declare
    block bigint;
    taken integer;
begin
    while most > 0 loop
        block := case when is_falling
            then (select r.sequence_block from outbox.packed_receipt r
                  where r.queue_id = $1 and r.tag_offset > 0 and r.sequence_block between lowest & ~255 and highest
                  order by 1 desc limit 1)
            else (select r.sequence_block from outbox.packed_receipt r
                  where r.queue_id = $1 and r.tag_offset > 0 and r.sequence_block between lowest & ~255 and highest
                  order by 1 limit 1) end;
        exit when block is null;
        return query
        select * from outbox.receipt r
        where r.queue_id = $1 and r.tag_offset > 0 and r.sequence_block = block and r.stream_sequence between lowest and highest
        order by case when is_falling then -r.stream_sequence else r.stream_sequence end limit most;
        get diagnostics taken = row_count;
        most := most - taken;
        if is_falling then
            highest := block - 1;
        else
            lowest := block + 256;
        end if;
    end loop;
end
$$;

-- The highest position above `after` that has a receipt, perhaps only of a message that was published. Null if none has.
create function outbox.last_receipt(queue_id integer, after bigint, only_published boolean) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    return (
        select max(r.position) from outbox.receipt r
        where r.queue_id = $1 and r.position > $2 and (r.sequence_block is not null or not $3) and r.first_position >= (
            select l.first_position & ~63 from outbox.packed_receipt l
            where l.queue_id = $1 and l.first_position >= $2 & ~63 and (l.sequence_block is not null or not $3)
            order by l.first_position desc limit 1));
end
$$;

-- Adds receipts for messages that have none, and returns how many. A missing time means now.
create function outbox.add_receipts(queue_id integer, positions bigint[], sequences bigint[], tags integer[], times timestamptz[])
returns integer
language plpgsql set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
begin
    -- In a select list, `unnest` streams its rows. In a `from` clause it would first copy each array to a buffer.
    insert into outbox.packed_receipt
    select min(e.position), e.sequence & ~255, coalesce(e.time, now()), $1,
        case when e.tag > 0 then (e.tag + 2147483646::bigint - e.position % 2147483647) % 2147483647 + 1 else e.tag end,
        array_agg((e.position & 63)::smallint), array_agg((e.sequence & 255)::smallint)
    from (select unnest($2), unnest($3), unnest($4), unnest($5)) e (position, sequence, tag, time)
    group by e.position >> 6, 2, 3, 5;
    return coalesce(cardinality($2), 0);
end
$$;

-- Deletes the receipts at these positions, and returns them.
create function outbox.take_receipts(queue_id integer, positions bigint[]) returns setof outbox.receipt
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off
    set plan_cache_mode = force_generic_plan as $$
begin
    -- The rest of a row is written anew, where another transaction that waited for the row would not find it.
    perform pg_advisory_xact_lock(x'4a425854'::integer, $1);
    return query
    with wanted as materialized (
        select r.first_position, w.offsets
        from (select one & ~63 as block, array_agg((one & 63)::smallint) as offsets from unnest($2) one group by 1) w
        cross join lateral (
            select r.first_position from outbox.packed_receipt r
            where r.queue_id = $1 and r.first_position between w.block and w.block + 63 and r.positions && w.offsets
            offset 0) r
    ), deleted as (
        delete from outbox.packed_receipt r using wanted w
        where r.ctid = (select ctid from outbox.packed_receipt k where (k.queue_id, k.first_position) = ($1, w.first_position))
        returning true
    ), entries as materialized (
        select r.*, (r.position & 63)::smallint = any(w.offsets) as is_taken
        from wanted w cross join lateral (
            select * from outbox.receipt r where (r.queue_id, r.first_position) = ($1, w.first_position) offset 0) r
    )
    select e.position, e.stream_sequence, e.recorded_at, $1, e.tag, e.first_position, e.sequence_block, e.tag_offset
    from entries e
    where e.is_taken and (
        -- The others go back in, once their rows have been deleted.
        select outbox.add_receipts($1, array_agg(k.position), array_agg(k.stream_sequence), array_agg(k.tag),
            array_agg(k.recorded_at))
        from entries k where not k.is_taken having (select count(*) from deleted) > 0) >= 0;
end
$$;

-- Points the receipts at these positions to new copies, and returns how many there were. Without `sequences` and `tags`,
-- it notes that the copies are gone for good.
create function outbox.move_receipts(queue_id integer, positions bigint[], sequences bigint[] default null, tags integer[] default null)
returns integer
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if coalesce(cardinality($2), 0) = 0 then
        return 0;
    end if;
    -- A union and a group, not a join: the planner would pick nested loops.
    return (
        select outbox.add_receipts($1, array_agg(m.position), array_agg(m.sequence), array_agg(m.tag), array_agg(m.time))
        from (select u.position, coalesce(max(u.sequence), max(u.former)) as sequence,
                  coalesce((array_agg(u.tag order by u.sequence desc nulls last))[1], 0) as tag, max(u.time) as time
              from (select t.position, t.stream_sequence as former, t.recorded_at as time, null::bigint as sequence,
                        null::integer as tag
                    from outbox.take_receipts($1, $2) t
                    union all
                    select c.position, null, null, c.sequence, c.tag from unnest($2, $3, $4) c (position, sequence, tag)) u
              group by u.position having max(u.time) is not null) m);
end
$$;
