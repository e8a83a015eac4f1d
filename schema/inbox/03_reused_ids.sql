-- Two events can have one message id: a producer may use an id again once the outbox has pruned it, while the inbox
-- still knows it.
--
-- The newer event is then stored under the plain id, and the older under an alias made of the id and its fingerprint.
-- If the older is still parked, it keeps the plain id and the newer gets the alias.

create function inbox.alias(message_id text, fingerprint bigint) returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select $1 || ' #' || to_hex($2)
$$;

-- Whether the event has an outcome or is parked under its alias.
create function inbox.has_alias(consumer_id integer, message_id text, fingerprint bigint) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    other_id text := inbox.alias($2, $3);
begin
    return exists (select from inbox.outcome o where o.message_id = other_id and o.consumer_id = $1)
        or exists (select from inbox.parked p where p.message_id = other_id and p.consumer_id = $1);
end
$$;

-- Whether any event is stored under an alias of this id. If so, the plain id's outcome must be kept, because a claim
-- looks for an alias only after a conflict on the plain id.
create function inbox.is_shared(consumer_id integer, message_id text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off
    set plan_cache_mode = force_generic_plan as $$
begin
    return exists (select from inbox.outcome o
                   where o.message_id > $2 || ' #' and o.message_id < $2 || ' $' and o.consumer_id + 0 = $1)
        or exists (select from inbox.parked p
                   where p.message_id > $2 || ' #' and p.message_id < $2 || ' $' and p.consumer_id + 0 = $1);
end
$$;

-- If the outcome under this id belongs to another event, moves that outcome to its alias and returns true.
create function inbox.make_way(consumer_id integer, message_id text, fingerprint bigint) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    other inbox.outcome;
begin
    delete from inbox.outcome o where o.message_id = $2 and o.consumer_id = $1 and o.fingerprint <> $3
    returning o.* into other;
    if not found then
        return false;
    end if;
    other.message_id := inbox.alias($2, other.fingerprint);
    insert into inbox.outcome values (other.*);
    with moved as (delete from inbox.attempt a where a.message_id = $2 and a.consumer_id = $1 returning a.*)
    insert into inbox.attempt
    select $1, other.message_id, m.number, m.started_at, m.finished_at, m.instance, m.error, m.answer
    from moved m on conflict do nothing;
    update inbox.failed_claim f set message_id = other.message_id where f.message_id = $2 and f.consumer_id = $1;
    return true;
end
$$;
