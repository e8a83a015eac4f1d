-- Reaching the latest version of a queue's row in outbox.relay_state, without stepping over the older ones.
--
-- The statistics count only live rows. So the planner would as soon fetch every version and sort them, and the settings
-- leave it only the index's own order.

create function outbox.state_of(queue_id integer) returns setof outbox.relay_state
language plpgsql stable rows 1 set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set enable_bitmapscan = off as $$
begin
    return query select * from outbox.relay_state s where s.queue_id = $1 order by s.revision desc limit 1;
end
$$;

create function outbox.revision(queue_id integer) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off as $$
begin
    return (select s.revision from outbox.relay_state s where s.queue_id = $1 order by s.revision desc limit 1);
end
$$;

-- The updates in between change no index, so the server cleans up after them without a vacuum.
create function outbox.revise() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    new.writes := old.writes + 1;
    new.revision := new.writes / 8;
    return new;
end
$$;

create trigger revise before update on outbox.relay_state for each row execute function outbox.revise();
