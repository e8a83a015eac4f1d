-- How much waits, and whether producers should slow down.

-- Estimates the relay's backlog by the number of positions after the last receipt, and gives the age of the first
-- message among them. This takes a few index lookups, however large the backlog is.
create function outbox.unsent(queue_id integer, out backlog bigint, out age interval)
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    sent bigint;
begin
    -- An erasure writes receipts for messages that the relay has not reached.
    select greatest(s.floor_position, outbox.last_receipt($1, s.floor_position, only_published => true)) into sent
    from outbox.state_of($1) s;
    select (select max(l.position) from outbox.message l where l.queue_id = $1) - m.position + 1,
        clock_timestamp() - m.enqueued_at
    into backlog, age
    from outbox.message m where m.queue_id = $1 and m.position > sent order by m.position limit 1;
    -- A delayed message counts as waiting from the time when it is due.
    age := greatest(age, (select now() - min(d.deliver_at) from outbox.schedule d
                          where d.queue_id = $1 and d.deliver_at <= now() and d.cancelled_at is null));
    backlog := coalesce(backlog, case when age is not null then 1 end);
end
$$;

-- Whether producers should slow down, because the relay or a consumer is past one of the queue's thresholds.
create function outbox.pressure(queue text, out slow_down boolean, out reason text, out retry_after_seconds integer)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    limits outbox.queue;
begin
    select * into limits from outbox.queue q where q.name = queue collate "C";
    if not found then
        perform outbox.refuse_queue(queue);
    end if;
    select format('%s has %s messages waiting, the oldest for %s s', stage, backlog, floor(extract(epoch from age))),
        least(ceil(5 * (overload - 1)) + 1, 60)
    into reason, retry_after_seconds
    from (
        select 'the relay' as stage, u.age, u.backlog from outbox.unsent(limits.id) u
        union all
        select 'consumer ' || c.name, c.oldest_age, c.backlog from outbox.consumer c where c.queue_id = limits.id
    ) stages,
    greatest(backlog::numeric / nullif(limits.max_backlog, 0),
        extract(epoch from age) / nullif(extract(epoch from limits.max_age), 0)) as overload
    where overload > 1 order by overload desc limit 1;
    slow_down := found;
end
$$;
