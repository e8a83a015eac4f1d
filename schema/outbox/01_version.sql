-- The producer's side of Jetbox, and which programs may use it.

create schema if not exists outbox;

-- Programs read this rather than a migration history, so that any migration tool can apply the schema.
create table outbox.schema_version (
    -- `mend` uses the default to restore this row in a copy of the schema that was made without its rows.
    version bigint not null default 5,
    -- The oldest schema version whose programs may start. Producers check it too, and must always pass, so older relays
    -- are stopped in another way: see outbox.admit_relay.
    works_from bigint not null
);
alter table outbox.schema_version replica identity full;
insert into outbox.schema_version values (5, 1);
