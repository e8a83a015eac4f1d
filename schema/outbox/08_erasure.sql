-- Removing an aggregate's content. Ids stay, so that a repeat is still absorbed and an audit still adds up.

-- The relay proves by its anchor that the stream has lost nothing, so that cannot be a message about to be deleted.
-- The caller holds the relay.
create function outbox.lower_anchor(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    update outbox.relay_state s set (anchor_sequence, anchor_id) = (
        select r.stream_sequence, lpad(to_hex(r.tag), 8, '0') || ':' || m.message_id
        from (select * from outbox.receipt r where r.queue_id = $1 and r.tag > 0 and r.stream_sequence < s.anchor_sequence
              order by r.stream_sequence desc limit 1) r
        join outbox.message m on m.queue_id = $1 and m.position = r.position)
    where s.queue_id = $1;
end
$$;

-- Erases one batch of the aggregates' messages, up to a position. Begin with null, and then pass on the position that
-- it returns, until it has erased nothing.
create function outbox.erase(
    queue_id integer, aggregate_types text[], aggregate_ids text[], actor text, reason text, inout through bigint,
    out erased integer
)
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    positions bigint[];
begin
    perform outbox.require_version(4, 'erasure');
    if through is null then
        -- First, or one that fell due in between would get a position past the end.
        update outbox.schedule d set cancelled_at = clock_timestamp() from unnest($2, $3) a (type, id)
        where (d.aggregate_id, d.aggregate_type) = (a.id collate "C", a.type collate "C")
            and d.queue_id + 0 = $1 and d.cancelled_at is null;
        select greatest(max(m.position), 0) into through from outbox.message m where m.queue_id = $1;
    end if;
    positions := array(
        select m.position from unnest($2, $3) a (type, id) cross join lateral (
            select m.position from outbox.message m
            where (m.aggregate_id, m.aggregate_type) = (a.id collate "C", a.type collate "C")
                and m.queue_id + 0 = $1 and m.position + 0 <= through and m.erased_at is null
                and (m.position > 0
                    or (select d.cancelled_at is not null from outbox.schedule d where d.position = m.position))
            offset 0) m
        limit 10000);
    erased := cardinality(positions);
    if erased = 0 then
        return;
    end if;

    perform outbox.hold_relay($1);
    with emptied as (
        update outbox.message m set payload = null, headers = null, traceparent = null, erased_at = clock_timestamp()
        where m.queue_id = $1 and m.position = any(positions) returning m.position, m.aggregate_type, m.aggregate_id
    ), waiting as (
        delete from outbox.taken_back t where t.queue_id = $1 and t.position = any(positions) returning t.*
    ), receipts as (
        -- With no tag, a receipt's copy is never missed.
        insert into outbox.receipt (queue_id, position, stream_sequence, recorded_at, tag)
        select $1, e.position, w.stream_sequence, coalesce(w.recorded_at, now()), 0
        from emptied e left join waiting w on w.position = e.position where e.position > 0
        on conflict on constraint receipt_pkey do update set tag = 0
    )
    insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
    select $1, 'erase', $4, $5, clock_timestamp(),
        json_build_object('aggregate', e.aggregate_type || ':' || e.aggregate_id, 'messages', count(*))
    from emptied e group by e.aggregate_type, e.aggregate_id;
    delete from outbox.replay r where r.queue_id = $1 and r.position = any(positions);
    update outbox.failure f set released = true where f.queue_id = $1 and f.position = any(positions);
    perform outbox.lower_anchor($1) from outbox.relay_state s
    where s.queue_id = $1 and s.anchor_sequence in (
        select r.stream_sequence from outbox.receipt r where r.queue_id = $1 and r.position = any(positions));
end
$$;

-- Comes before these copies are deleted from the stream, so that the relay does not take that for a loss.
create function outbox.expect_holes(queue_id integer, sequences bigint[], aggregates text[], actor text, reason text)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform outbox.require_version(4, 'erasure');
    if (select s.anchor_sequence = any(sequences) from outbox.relay_state s where s.queue_id = $1) then
        perform outbox.hold_relay($1);
        perform outbox.lower_anchor($1) from outbox.relay_state s
        where s.queue_id = $1 and s.anchor_sequence = any(sequences);
    end if;
    insert into outbox.hole (queue_id, sequence) select $1, unnest(sequences) on conflict do nothing;
    insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
    select $1, 'erase', $4, $5, clock_timestamp(), json_build_object('aggregate', name, 'streamCopies', count(*))
    from unnest(aggregates) name group by name;
end
$$;
