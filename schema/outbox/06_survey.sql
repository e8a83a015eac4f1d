-- One query that checks all of a relay's queues, so that an idle queue needs no queries of its own.

-- For each queue, a hash that changes whenever anything that its relay reads changes. It is null if the relay has work
-- there now: a request to stop, or messages to send, release or prune.
create function outbox.survey(queue_ids integer[]) returns table (queue_id integer, sign bigint)
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    return query
    select q.id,
        case when pg_try_advisory_xact_lock_shared(x'4a425841'::integer, q.id)
            and (select true from outbox.message m where m.queue_id = q.id and m.position > s.floor_position
                 order by m.position limit 1) is null
            and (select true from outbox.failure f where f.queue_id = q.id and f.released limit 1) is null
            and (select true from outbox.replay r where r.queue_id = q.id limit 1) is null
            and (select true from outbox.schedule d
                 where d.queue_id = q.id and d.cancelled_at is null and d.deliver_at < now() + '2 s' limit 1) is null
            and (select true from outbox.schedule d
                 where d.queue_id = q.id and d.cancelled_at < now() - q.outbox_retention limit 1) is null
            and (select true from outbox.packed_receipt r where r.queue_id = q.id and r.sequence_block is null
                     and r.recorded_at < now() - q.outbox_retention limit 1) is null
            and (select l.recorded_at < now() - q.outbox_retention
                     and not exists (select from outbox.consumer c where c.queue_id = q.id and l.number > any(c.numbers))
                 from outbox.log l where l.queue_id = q.id and l.number > s.pruned_number
                 order by l.number limit 1) is not true
        then hashtextextended(concat_ws(' ', q.xmin, (select v.xmin from outbox.schema_version v),
            pg_sequence_last_value(to_regclass('outbox.position_' || q.id)), s.floor_position, s.namespace,
            s.generation, s.repairing, s.anchor_sequence, s.accounted_through, s.holes, s.is_adopting), 0) end
    from outbox.queue q, outbox.state_of(q.id) s where q.id = any(queue_ids);
end
$$;
