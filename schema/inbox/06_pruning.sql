-- Pruning: deleting outcomes that are too old for a copy of their message to arrive.

-- Deletes one batch of old outcomes, and returns how many. Their age is measured back from the earliest of three times,
-- so that no single wrong clock can make them look old: this database's time, the producer's time in the latest
-- outcome, and the broker's time at the slowest checkpoint. The last also stands still while the consumer is down, when
-- a copy may be waiting on the stream.
--
-- Unless it `is_thorough`, it goes on from where pruning has reached, and does not look at the outcomes that had to stay.
create function inbox.prune(consumer_id integer, retention interval, batch integer, is_thorough boolean default true)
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
