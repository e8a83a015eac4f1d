-- Who may do what. Functions in the earlier files are private, unless they are granted below. Those in the later files
-- run with the caller's rights, so anybody may call them.

-- Grants an existing role the privileges that one job needs, and no more. Run it as the schema's owner.
create function inbox.grant_access(role text, job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    privilege text;
    privileges text[] := case lower(trim(job))
        when 'consumer' then array[
            'insert, update on inbox.consumer, inbox.partition, inbox.checkpoint',
            'insert, update, delete on inbox.instance, inbox.parked, inbox.trouble',
            'insert, delete on inbox.outcome, inbox.attempt',
            'insert on inbox.packed_outcome',
            'update (answer) on inbox.attempt',
            'update (message_id) on inbox.failed_claim',
            'execute on function ' || (
                select string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
                where p.pronamespace = 'inbox'::regnamespace and p.proname in (
                    'fence', 'first_holder', 'wake', 'claim', 'claim_all', 'claim_parked', 'park', 'unpark', 'unpark_all',
                    'take', 'due', 'begin_attempt', 'fail', 'known', 'prune', 'alias', 'has_alias', 'is_shared',
                    'make_way', 'exchange_tokens', 'revoke_tokens', 'split_partitions', 'claim_next', 'revive',
                    'is_overtaken', 'note_failed_claim', 'pause_for_target', 'park_all', 'due_of_tenants',
                    'add_kind', 'holders', 'note_cleared'))]
        when 'application' then array[
            'execute on function inbox.claim_delivery, inbox.claim_deliveries']
        when 'reader' then array[]::text[]
        when 'operator' then array[
            'update (retired) on inbox.consumer',
            'execute on function inbox.retry, inbox.discard, inbox.rewind, inbox.correct, inbox.set_paused, '
                'inbox.begin_reset, inbox.continue_reset, inbox.delete_consumer, inbox.sweep_consumers, '
                'inbox.begin_import, inbox.continue_import, inbox.accept_gap, inbox.erase_messages, inbox.erase_texts, '
                'inbox.stop_work, inbox.rerun, inbox.accept_failed_claims, inbox.retry_all, inbox.discard_all']
    end;
begin
    if privileges is null then
        raise invalid_parameter_value using
            message = format('job must be consumer, application, reader or operator, but is %s', to_json(job));
    end if;
    if lower(trim(job)) <> 'application' then
        privileges := privileges || 'select on all tables in schema inbox'::text;
    end if;
    foreach privilege in array 'usage on schema inbox'::text || privileges loop
        execute format('grant %s to %I', privilege, role);
    end loop;
end
$$;

revoke execute on all functions in schema inbox from public;
grant execute on function inbox.mend, inbox.is_working, inbox.tally, inbox.refuse_commit, inbox.home,
    inbox.revision to public;
