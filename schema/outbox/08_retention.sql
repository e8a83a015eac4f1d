-- Which messages may be sent again. An inbox prunes its record of what it has processed, so a copy that came after that
-- would take effect twice.

-- Whether a message is within the outbox's retention and not sealed. An old message that pruning has not yet deleted is
-- refused too.
create function outbox.may_resend(queue_id integer, "position" bigint, recorded_at timestamptz) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return (select $3 >= now() - q.outbox_retention and ($3 >= s.sealed_before or $2 > s.sealed_position)
            from outbox.queue q, outbox.state_of($1) s where q.id = $1);
end
$$;

-- Seals the messages that are past the retention now, so that they are never sent again even if the retention is
-- lengthened or the clock is set back. The seal also has a position, so that one made while the clock was ahead does
-- not cover messages that are published later.
create function outbox.seal(queue_id integer) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    -- Correct the times of log rows that were written while the clock was ahead. Pruning goes in order, so one such row
    -- would hold up all later ones.
    update outbox.log l set recorded_at = now()
    where l.queue_id = $1 and l.recorded_at > now() and l.recorded_at > '-infinity'
        and (select f.recorded_at > now() + '1 hour' from outbox.log f
             where f.queue_id = $1 and f.number > (select s.pruned_number from outbox.state_of($1) s)
             order by f.number limit 1);
    update outbox.relay_state s
    set sealed_before = now() - q.outbox_retention,
        sealed_position = greatest(s.sealed_position, pg_sequence_last_value(outbox.positions(q.id)))
    from outbox.queue q where q.id = $1 and s.queue_id = $1 and s.revision >= outbox.revision($1)
        and s.sealed_before < now() - q.outbox_retention
$$;

-- A message that was first published after this time cannot have expired from the stream, so it is lost if it is gone.
--
-- A longer retention counts only once the stream has it, and does not bring back what the shorter one had dropped. The
-- margin is for clocks that differ, and for the time that a receipt takes.
create function outbox.young_since(queue_id integer) returns timestamptz
language sql stable set search_path = pg_catalog, pg_temp as $$
    select greatest(s.expired_before, now() - greatest(retention - greatest(retention / 20, '10s'), '0'))
    from outbox.queue q, outbox.state_of($1) s, least(q.stream_retention, s.applied_retention) retention
    where q.id = $1
$$;
