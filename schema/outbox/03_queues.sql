-- Making, changing and moving queues.
--
-- A text argument inherits the collation of the caller's column, which could keep a query off an index. So each
-- comparison of one names the collation.

-- Raises the error for an invalid argument. The value is shown as JSON, so that a stray space can be seen and a control
-- character does nothing.
create function outbox.refuse(name text, value text, rule text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    raise invalid_parameter_value using column = name, message = format(
        '%s must be %s, but is %s', name, rule,
        case
            when value is null then 'null'
            when length(value) > 130 then format('%s... (%s characters)', to_json(left(value, 40)), length(value))
            else to_json(value)::text
        end);
end
$$;

-- The PostgreSQL sequence that gives a queue's messages their positions.
create function outbox.positions(queue_id integer) returns regclass
language sql stable set search_path = pg_catalog, pg_temp as $$
    select ('outbox.position_' || $1)::regclass
$$;

-- Creates the queue, or changes the options that are given. An option left out keeps its value.
create function outbox.create_queue(
    name text,
    partitions integer default null,
    replicas integer default null,
    owner text default null,
    max_payload_bytes integer default null,
    outbox_retention interval default null,
    stream_retention interval default null,
    stream_max_bytes bigint default null,
    max_backlog bigint default null,
    max_age interval default null,
    max_retention interval default null
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    name text collate "C" := $1;
    existing outbox.queue;
begin
    perform case
        when name is null or length(name) > 64 or name !~ '^[a-z0-9_-]+$'
            then outbox.refuse('queue name', name, '1 to 64 of a-z 0-9 _ -')
        when partitions not between 1 and 256 then outbox.refuse('partitions', partitions::text, '1 to 256')
        when replicas not between 1 and 5 then outbox.refuse('replicas', replicas::text, '1 to 5')
        when length(owner) not between 1 and 255 then outbox.refuse('owner', owner, '1 to 255 characters')
        when max_payload_bytes not between 1 and 67108864
            then outbox.refuse('max_payload_bytes', max_payload_bytes::text, '1 to 67108864')
        when outbox_retention not between '1 second' and '100 years'
            then outbox.refuse('outbox_retention', outbox_retention::text, '1 second to 100 years')
        when stream_retention not between '1 second' and '100 years'
            then outbox.refuse('stream_retention', stream_retention::text, '1 second to 100 years')
        when stream_max_bytes < 0
            then outbox.refuse('stream_max_bytes', stream_max_bytes::text, 'a size, or 0 for no limit')
        when max_backlog < 0 then outbox.refuse('max_backlog', max_backlog::text, 'a count, or 0 for never')
        when max_age < '0' then outbox.refuse('max_age', max_age::text, 'a time, or 0 for never')
        when max_retention not between '0' and '100 years'
            then outbox.refuse('max_retention', max_retention::text, 'up to 100 years, or 0 for no limit')
    end;

    -- The replicas of a service start together and all call this, so they take turns.
    perform pg_advisory_xact_lock(x'4a425843'::integer, hashtext(name));
    perform outbox.mend();
    select * into existing from outbox.queue q where q.name = name;
    if not found then
        insert into outbox.queue (name, partitions) values (name, coalesce(partitions, 16)) returning * into existing;
        insert into outbox.relay_state (queue_id) values (existing.id);
        perform outbox.add_positions(existing.id);
    elsif partitions <> all(existing.former_partitions || existing.partitions) then
        raise invalid_parameter_value using
            message = format('queue %s has %s partitions, which cannot change to %s',
                name, existing.partitions, partitions),
            hint = 'Add partitions with `jetbox queue grow`. They can never be taken away.';
    end if;

    if outbox_retention > existing.outbox_retention then
        perform outbox.seal(existing.id);
    end if;
    update outbox.queue q
    set replicas = coalesce(replicas, q.replicas),
        owner = coalesce(owner, q.owner),
        max_payload_bytes = coalesce(max_payload_bytes, q.max_payload_bytes),
        outbox_retention = coalesce(outbox_retention, q.outbox_retention),
        stream_retention = coalesce(stream_retention, q.stream_retention),
        stream_max_bytes = coalesce(stream_max_bytes, q.stream_max_bytes),
        max_backlog = coalesce(max_backlog, q.max_backlog),
        max_age = coalesce(max_age, q.max_age),
        max_retention = coalesce(max_retention, q.max_retention)
    where q.id = existing.id;
exception when unique_violation or serialization_failure then
    raise serialization_failure using
        message = format('another transaction has just created or changed queue %s', name),
        hint = 'Try again, or call outbox.create_queue at read committed, where such calls wait for each other.';
end
$$;

create function outbox.refuse_queue(name text) returns integer
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform outbox.refuse('queue name', name, '1 to 64 of a-z 0-9 _ -')
    where name is null or length(name) > 64 or name collate "C" !~ '^[a-z0-9_-]+$';
    raise undefined_object using message = format(
        'queue %s does not exist; create it with: select outbox.create_queue(%L)', to_json(name), name);
end
$$;

create function outbox.queue_id(name text) returns integer
language sql set search_path = pg_catalog, pg_temp as $$
    select coalesce((select q.id from outbox.queue q where q.name = $1 collate "C"), outbox.refuse_queue($1))
$$;

-- Moves a queue to another namespace. Without this, it stays in that of its first relay. The messages that the outbox
-- still keeps are published again in the new one.
create function outbox.move_queue(queue text, namespace text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    moved integer := outbox.queue_id(queue);
begin
    perform outbox.refuse('namespace', namespace, '1 to 32 of a-z 0-9 -')
    where namespace is null or length(namespace) > 32 or namespace collate "C" !~ '^[a-z0-9-]+$';
    -- Record the old namespace, so that a later erasure can tell the operator which stream was left behind.
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    select moved, 'move', session_user, 'outbox.move_queue', json_build_object('namespace', s.namespace),
        json_build_object('namespace', move_queue.namespace)
    from outbox.relay_state s where s.queue_id = moved and s.namespace <> move_queue.namespace collate "C";
    -- No other database feeds the new stream, so this one may, even if it is a copy.
    update outbox.relay_state s set namespace = move_queue.namespace, is_copy = false, rival = null, rival_seen_at = null
    where s.queue_id = moved and s.namespace is distinct from move_queue.namespace collate "C";
end
$$;

-- Raises the queue's partition count. The relay then switches to the new count, and each consumer follows. Returns
-- false if the queue already has that many.
create function outbox.grow_queue(queue text, partitions integer, actor text, reason text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    grown integer := outbox.queue_id($1);
    former integer := (select q.partitions from outbox.queue q where q.id = grown for no key update);
begin
    if $2 = former then
        return false;
    end if;
    perform outbox.refuse('partitions', $2::text, format('a multiple of %s, up to 256', former))
    where ($2 between former and 256 and $2 % former = 0) is not true;
    update outbox.queue q set partitions = $2, former_partitions = q.former_partitions || former where q.id = grown;
    insert into outbox.action (queue_id, action, actor, reason, old_value, new_value)
    values (grown, 'grow', $3, $4, json_build_object('partitions', former), json_build_object('partitions', $2));
    return true;
end
$$;

-- Waits until the queue's relay has sent and recorded all that it has read, and keeps it stopped until this transaction
-- ends.
create function outbox.hold_relay(queue_id integer) returns void
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '15s' as $$
begin
    -- The first lock is the request. A relay checks for it every second, and then releases the second, which it holds
    -- while it publishes.
    perform pg_advisory_xact_lock(x'4a425841'::integer, $1);
    perform pg_advisory_xact_lock(x'4a425852'::integer, $1);
end
$$;

-- Deletes the queue in one step. Its messages are left for outbox.sweep_queue, which deletes them in batches.
--
-- `checked_through` is the last sequence that the caller has seen. The call fails if any message is unpublished, or was
-- published after that. Null deletes the queue regardless.
create function outbox.delete_queue(queue text, checked_through bigint, actor text, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    gone integer := outbox.queue_id($1);
    state outbox.relay_state;
begin
    -- This lock keeps outbox.mend from creating the sequence again while it is being dropped.
    perform pg_advisory_xact_lock(x'4a425844'::integer, gone);
    perform outbox.hold_relay(gone);
    -- The next two statements wait for open transactions that have enqueued.
    execute format('drop sequence %s', outbox.positions(gone));
    lock outbox.schedule in share mode;
    select * into state from outbox.relay_state s where s.queue_id = gone;
    if $2 is not null and (
        coalesce(state.anchor_sequence, 0) <> $2
        or exists (select from outbox.schedule d where d.queue_id = gone and d.cancelled_at is null)
        or exists (select from outbox.failure f where f.queue_id = gone)
        or exists (select from outbox.message_status m
                   where m.queue_id = gone and m.position > state.floor_position and m.status = 'pending'))
    then
        raise object_in_use using message = format('queue %s has new messages; stop its producers first', $1);
    end if;
    insert into outbox.deleted_queue select q.id, q.name, q.source_id, state.namespace from outbox.queue q where q.id = gone;
    update outbox.action a set queue_id = null, queue = $1 where a.queue_id = gone;
    insert into outbox.action (queue, action, actor, reason, old_value, new_value)
    select q.name, 'delete', $3, $4, outbox.settings(gone), json_build_object('forced', $2 is null)
    from outbox.queue q where q.id = gone;
    delete from outbox.queue q where q.id = gone;
end
$$;

-- Deletes a batch of a deleted queue's messages or log rows, and returns how many. With none left, it removes the
-- queue's last traces.
create function outbox.sweep_queue(queue_id integer) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    through bigint;
    swept integer;
begin
    if not exists (select from outbox.deleted_queue q where q.id = $1) then
        return 0;
    end if;
    select count(*), coalesce(max(b.position), 9223372036854775807) into swept, through
    from (select m.position from outbox.message m where m.queue_id = $1 order by m.position limit 20000) b;
    delete from outbox.message m where m.queue_id = $1 and m.position <= through;
    delete from outbox.packed_receipt r where r.queue_id = $1 and r.first_position <= through;
    delete from outbox.taken_back t where t.queue_id = $1 and t.position <= through;
    if swept = 0 then
        with gone as (
            delete from outbox.log where ctid = any(array(select l.ctid from outbox.log l where l.queue_id = $1 limit 5000))
            returning true)
        select count(*) into swept from gone;
    end if;
    if swept = 0 then
        delete from outbox.schedule d where d.queue_id = $1;
        delete from outbox.hole h where h.queue_id = $1;
        delete from outbox.deleted_queue q where q.id = $1;
    end if;
    return swept;
end
$$;

-- A queue's settings as JSON, in the form that outbox.action records.
create function outbox.settings(queue_id integer) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp set intervalstyle = postgres as $$
begin
    return (select to_jsonb(q) - '{id, name, source_id, created_at, former_partitions}'::text[]
            from outbox.queue q where q.id = $1);
end
$$;
