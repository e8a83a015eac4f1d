-- Who may do what. Functions in the earlier files are private, unless they are granted below. Those in the later files
-- run with the caller's rights, so anybody may call them.

-- Grants an existing role the privileges that one job needs, and no more. Run it as the schema's owner.
create function outbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'producer' then array(
            select format('execute on function %s', p.oid::regprocedure) from pg_proc p
            where p.pronamespace = 'outbox'::regnamespace
                and p.proname in ('enqueue', 'add_typed', 'append', 'append_all', 'cancel', 'pressure'))
        when 'relay' then array[
            'select on all tables in schema outbox',
            'update on outbox.relay_state',
            'insert, update, delete on outbox.failure, outbox.trouble, outbox.replay',
            'insert, delete on outbox.packed_receipt, outbox.taken_back, outbox.hole',
            'insert on outbox.log, outbox.action',
            'execute on function outbox.realign_positions, outbox.release_due, outbox.unsent, outbox.seal, '
                'outbox.survey, outbox.report_place, outbox.measure_consumers, outbox.prune, outbox.prune_unsent, '
                'outbox.note_gone, outbox.forget_pruned, outbox.count_lost']
        when 'reader' then array['select on all tables in schema outbox', 'execute on function outbox.pressure']
        when 'operator' then array[
            'select on all tables in schema outbox',
            'insert on outbox.packed_receipt, outbox.action, outbox.replay',
            'update (released) on outbox.failure',
            'update (paused) on outbox.queue',
            'delete on outbox.consumer',
            'execute on function outbox.create_queue, outbox.move_queue, outbox.pressure, '
                'outbox.cancel(text, text), outbox.cancel(text, anycompatible), outbox.settings, outbox.grow_queue, '
                'outbox.delete_queue, outbox.sweep_queue, outbox.begin_erasure, outbox.erase, outbox.expect_holes, '
                'outbox.adopt_queue']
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
    outbox.may_resend, outbox.mend, outbox.number_before, outbox.backlog, outbox.home, outbox.is_behind,
    outbox.young_since, outbox.state_of, outbox.revision, outbox.receipt_at, outbox.receipts_between,
    outbox.last_receipt, outbox.add_receipts, outbox.take_receipts, outbox.move_receipts to public;
