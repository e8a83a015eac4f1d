-- An operator's small changes. These functions run with the caller's rights.

-- Retries or discards a message that an operator has been shown. `last_action` is the id of its latest action at that
-- time, and the call fails if somebody has corrected the message since. Returns false if it is no longer parked.
create function inbox.resolve_shown(
    action text, consumer text, queue text, message_id text, last_action bigint, actor text, reason text
) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    -- Act first and check afterwards, because the action waits for a correction that is in progress. The error rolls it
    -- back.
    is_done boolean := case $1
        when 'retry' then inbox.retry($2, $3, $4, $6, $7)
        when 'discard' then inbox.discard($2, $3, $4, $6, $7) end;
    corrector text := (
        select h.actor from inbox.history h
        where h.message_id = $4 collate "C" and (h.consumer, h.queue) = ($2 collate "C", $3 collate "C")
            and h.action = 'correct' and h.id + 0 > $5
        limit 1);
begin
    if corrector is not null then
        raise using errcode = 'JB002', message = format('%s has corrected message %s since it was shown', corrector, $4);
    end if;
    return is_done;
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
