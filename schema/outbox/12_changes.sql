-- An operator's small changes. These functions run with the caller's rights, so they need the job `operator`.

create function outbox.record_change(queue text, action text, actor text, reason text, old_value json, new_value json)
returns void
language sql set search_path = pg_catalog, pg_temp as $$
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    values (outbox.queue_id($1), $2, $3, $4, $5, $6)
$$;

create function outbox.set_paused(queue text, paused boolean) returns void
language sql set search_path = pg_catalog, pg_temp as $$
    update outbox.queue q set paused = $2 where q.name = $1 collate "C"
$$;

-- Retries or discards a message that the broker has refused. Returns false if there is no such message.
create function outbox.resolve_failure(action text, queue text, message_id text, actor text, reason text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    failed record;
begin
    update outbox.failure f set released = true
    from outbox.message m
    where m.message_id = $3 collate "C" and m.queue_id = (select outbox.queue_id($2))
        and f.queue_id = m.queue_id and f.position = m.position and not f.released
    returning f.queue_id, f.position into failed;
    if not found then
        return false;
    elsif $1 = 'discard' then
        perform outbox.add_receipts(failed.queue_id, array[failed.position], null, null, null);
    end if;
    insert into outbox.action (queue_id, message_id, action, actor, reason) values (failed.queue_id, $3, $1, $4, $5);
    return true;
end
$$;

-- Asks the relay to send these messages again. Each replay needs a new tag, which is part of the Nats-Msg-Id, or the
-- broker would drop the copies as duplicates.
create function outbox.request_replay(queue_id integer, positions bigint[], tag integer) returns void
language sql set search_path = pg_catalog, pg_temp as $$
    insert into outbox.replay (queue_id, position, tag) select $1, unnest(outbox.resendable($1, $2)), $3
    on conflict do nothing
$$;

-- Removes a consumer's row, so that pruning no longer waits for it. `inbox` says whether the consumer's inbox is `kept`
-- or `deleted`, which a later erasure needs to know.
create function outbox.forget_consumer(queue_id integer, name text, identities uuid[], inbox text, actor text, reason text)
returns void
language sql set search_path = pg_catalog, pg_temp as $$
    delete from outbox.consumer c where c.queue_id = $1 and c.name = $2 collate "C" and c.identity = any($3);
    insert into outbox.action (queue_id, consumer, action, actor, reason, new_value)
    values ($1, $2, 'forget ' || $2, $5, $6, json_build_object('inbox', $4))
$$;
