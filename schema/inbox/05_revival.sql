-- Giving the dead letters of an outage, such as a bad deploy, another try once their handler works again.

-- Whether the consumer goes on past dead letters, and has processed a later message of this one's aggregate. Such a dead
-- letter must not come back by itself, or it would undo what the later one did.
create function inbox.is_overtaken(letter inbox.parked, except_ids text[]) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    return (select c.ordering = 'past_dead_letters' from inbox.consumer c where c.id = letter.consumer_id)
        and exists (select from inbox.outcome o
                    where (o.aggregate_id, o.aggregate_type) = (letter.aggregate_id, letter.aggregate_type)
                        and o.consumer_id + 0 = letter.consumer_id and o.status = 'processed'
                        and o.enqueued_at > letter.enqueued_at and o.message_id <> all(except_ids));
end
$$;

-- Does one bounded pass over a handler's dead letters, in the partitions of `leases`. Returns whether any still wait
-- for the handler to work again.
--
--   suspect_for   given during or just after an outage: dead letters younger than this are attributed to the outage
--   worked_ago    how long ago the handler's latest success began: the outage's earlier dead letters get one more try
--   outage_limit  how long a dead letter waits for such a success
--
-- If no new message shows whether the handler works, one dead letter at a time is made due as a probe. It stays dead
-- unless it succeeds.
create function inbox.revive(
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
