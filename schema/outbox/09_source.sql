-- Telling the database that feeds a stream from a copy of it.

-- Identifies this database. A physical replica gives the same value. A dump that is restored on another server, or
-- under another name, does not.
create function outbox.home() returns text
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select system_identifier || '/' || current_database() from pg_control_system()
$$;

-- Whether the stream has messages that this outbox never had, as it does if this database is a copy or a restored
-- backup. The arguments describe the stream's last message. `lacking` is how long before it the first message after the
-- relay's anchor was stored.
create function outbox.is_behind(
    queue_id integer, message_id text, enqueued_at timestamptz, stored_at timestamptz, lacking interval
) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    return not exists (select from outbox.message m where m.message_id = $2 collate "C" and m.queue_id + 0 = $1)
        and (select $3 <= s.pruned_through or $4 <= s.adopted_at
                 -- A replica that has taken over may lack the old primary's last commits.
                 or (s.home = outbox.home() and lacking <= '1 minute')
             from outbox.relay_state s where s.queue_id = $1) is not true;
end
$$;

-- Declares that this database feeds the queue's stream from now on. Its relay then shuts out the relay of any other
-- database.
create function outbox.adopt_queue(queue text, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    adopted integer := outbox.queue_id($1);
begin
    update outbox.relay_state s set is_copy = false, is_adopting = true where s.queue_id = adopted;
    insert into outbox.action (queue_id, action, actor, reason) values (adopted, 'adopt', $2, $3);
end
$$;
