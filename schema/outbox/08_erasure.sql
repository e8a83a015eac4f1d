-- Erasure: removing the content of an aggregate's messages. Their ids stay, so that a repeated enqueue is still
-- recognised and an audit can still account for each message.

-- Moves the anchor back to the previous message. The relay looks for its anchor on the stream to check that nothing is
-- lost, so the anchor must not be a message that is about to be deleted. The caller has called outbox.hold_relay.
create function outbox.lower_anchor(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    update outbox.relay_state s set (anchor_sequence, anchor_id) = (
        select r.stream_sequence, lpad(to_hex(r.tag), 8, '0') || ':' || m.message_id
        from outbox.receipts_between($1, 0, s.anchor_sequence - 1, 1, is_falling => true) r
        join outbox.message m on m.queue_id = $1 and m.position = r.position)
    where s.queue_id = $1;
end
$$;

-- Cancels the aggregates' delayed messages, and returns the queue's last position. outbox.erase comes next.
create function outbox.begin_erasure(queue_id integer, aggregate_types text[], aggregate_ids text[]) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    -- Cancel first. Otherwise a message that fell due in between would get a position after the one returned.
    update outbox.schedule d set cancelled_at = clock_timestamp() from unnest($2, $3) a (type, id)
    where (d.aggregate_id, d.aggregate_type) = (a.id collate "C", a.type collate "C")
        and d.queue_id + 0 = $1 and d.cancelled_at is null;
    return (select greatest(max(m.position), 0) from outbox.message m where m.queue_id = $1);
end
$$;

-- Erases the messages at these positions, and returns how many were not erased before. Each keeps its event's
-- fingerprint, so that an inbox can tell a copy that it has already fetched from a later event with the same id.
create function outbox.erase(queue_id integer, positions bigint[], fingerprints bigint[], actor text, reason text)
returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    erased integer;
    recorded integer;
begin
    perform outbox.hold_relay($1);
    with emptied as (
        update outbox.message m
        set payload = null, content_type = null, headers = null, traceparent = null, erased_at = clock_timestamp(),
            fingerprint = e.fingerprint
        from unnest($2, $3) e (position, fingerprint)
        where m.ctid = (select k.ctid from outbox.message k where k.queue_id = $1 and k.position = e.position)
            and m.erased_at is null
        returning m.position, m.aggregate_type, m.aggregate_id
    ), waiting as (
        delete from outbox.taken_back t where t.queue_id = $1 and t.position = any(positions) returning t.*
    ), former as materialized (
        select w.position, w.stream_sequence, w.recorded_at from waiting w
        union all
        select t.position, t.stream_sequence, t.recorded_at
        from outbox.take_receipts($1, array(select e.position from emptied e)) t
        union all
        select e.position, null, null from emptied e where e.position > 0
    ), receipts as (
        -- The tag 0 tells the relay not to treat the missing copy as a loss.
        select outbox.add_receipts($1, array_agg(f.position), array_agg(f.sequence), array_agg(0), array_agg(f.time))
        from (select f.position, max(f.stream_sequence) as sequence, max(f.recorded_at) as time from former f group by 1) f
    ), noted as (
        insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
        select $1, 'erase', $4, $5, clock_timestamp(),
            json_build_object('aggregate', e.aggregate_type || ':' || e.aggregate_id, 'messages', count(*))
        from emptied e group by e.aggregate_type, e.aggregate_id
    )
    select count(*), (table receipts) into erased, recorded from emptied;
    delete from outbox.replay r where r.queue_id = $1 and r.position = any(positions);
    update outbox.failure f set released = true where f.queue_id = $1 and f.position = any(positions);
    perform outbox.lower_anchor($1) from outbox.relay_state s
    where s.queue_id = $1 and s.anchor_sequence in (
        select r.stream_sequence from unnest(positions) one, outbox.receipt_at($1, one) r);
    return erased;
end
$$;

-- Records that the messages at these sequences are about to be deleted from the stream, so that neither the relay nor a
-- consumer takes the holes for a loss.
create function outbox.expect_holes(queue_id integer, sequences bigint[], aggregates text[], actor text, reason text)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if (select s.anchor_sequence = any(sequences) from outbox.relay_state s where s.queue_id = $1) then
        perform outbox.hold_relay($1);
        perform outbox.lower_anchor($1) from outbox.relay_state s
        where s.queue_id = $1 and s.anchor_sequence = any(sequences);
    end if;
    insert into outbox.hole (queue_id, sequence) select $1, unnest(sequences) on conflict do nothing;
    perform outbox.note_gone($1, array(
        select l.number from outbox.log l
        where l.queue_id = $1 and l.last_sequence >= (select min(one) from unnest($2) one) and l.sequences && $2),
        $2, null, null);
    insert into outbox.action (queue_id, action, actor, reason, acted_at, old_value)
    select $1, 'erase', $4, $5, clock_timestamp(), json_build_object('aggregate', name, 'streamCopies', count(*))
    from unnest(aggregates) name group by name;
end
$$;
