-- Who may do what.

-- Gives an existing role what one job needs and no more. Run it as the schema's owner.
create function outbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'producer' then array(
            select format('execute on function %s', p.oid::regprocedure) from pg_proc p
            where p.pronamespace = 'outbox'::regnamespace
                and p.proname in ('enqueue', 'append', 'append_all', 'cancel', 'pressure'))
        when 'relay' then array[
            'select on all tables in schema outbox',
            'delete on outbox.message',
            'update on outbox.relay_state',
            'insert, update, delete on outbox.receipt, outbox.failure, outbox.consumer, outbox.trouble',
            'insert, delete on outbox.replay, outbox.taken_back, outbox.hole',
            'execute on function outbox.realign_positions, outbox.release_due, outbox.unsent, outbox.seal, '
                'outbox.survey']
        when 'reader' then array['select on all tables in schema outbox', 'execute on function outbox.pressure']
        when 'operator' then array[
            'select on all tables in schema outbox',
            'insert on outbox.receipt, outbox.action, outbox.replay',
            'update (released) on outbox.failure',
            'update (paused) on outbox.queue',
            'delete on outbox.consumer',
            'execute on function outbox.create_queue, outbox.move_queue, outbox.pressure, '
                'outbox.cancel(text, text), outbox.cancel(text, anycompatible), outbox.settings, outbox.grow_queue, '
                'outbox.delete_queue, outbox.sweep_queue, outbox.erase, outbox.expect_holes']
    end;
begin
    perform outbox.refuse('job', job, 'producer, relay, reader or operator') where privileges is null;
    foreach privilege in array array['usage on schema outbox', 'select on outbox.schema_version'] || privileges loop
        execute format('grant %s to %I', privilege, role);
    end loop;
end
$$;

revoke execute on all functions in schema outbox from public;
grant execute on function outbox.refuse, outbox.refuse_queue, outbox.queue_id, outbox.id_text, outbox.legible,
    outbox.may_resend, outbox.mend to public;
