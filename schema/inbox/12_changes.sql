-- An operator's small changes. These functions run with the caller's rights.

-- Retries or discards messages that an operator has been shown, and returns the ids of those that were still parked.
-- `last_actions` has the id of each one's latest action at that time. The call fails if somebody has corrected one since.
--
-- The lock timeout is shorter than the server's deadlock timeout, so that this call fails rather than a handler.
create function inbox.resolve_shown(
    action text, consumer text, queue text, message_ids text[], last_actions bigint[], actor text, reason text
) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '500ms' as $$
declare
    -- Act first and check afterwards, because the action waits for a correction that is in progress. The error rolls it
    -- back.
    done text[] := case $1
        when 'retry' then inbox.retry_all($2, $3, $4, $6, $7)
        when 'discard' then inbox.discard_all($2, $3, $4, $6, $7) end;
    corrected record;
begin
    select h.actor, m.id into corrected from unnest($4, $5) m (id, last_action) cross join lateral (
        select h.actor from inbox.history h
        where h.message_id = m.id collate "C" and (h.consumer, h.queue) = ($2 collate "C", $3 collate "C")
            and h.action = 'correct' and h.id + 0 > m.last_action
        limit 1) h;
    if found then
        raise using errcode = 'JB002',
            message = format('%s has corrected message %s since it was shown', corrected.actor, corrected.id);
    end if;
    return done;
end
$$;

-- Leaves the consumer out of reports, until it runs again.
create function inbox.retire(consumer_id integer) returns void
language sql set search_path = pg_catalog, pg_temp as $$
    update inbox.consumer c set retired = true where c.id = $1
$$;

-- For a copy of a database: makes its consumers different ones from the original's.
create function inbox.renew_identities() returns void
language sql set search_path = pg_catalog, pg_temp as $$
    update inbox.consumer set identity = default
$$;
