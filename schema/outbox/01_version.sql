-- The producer's side of Jetbox, and which programs may use it.

create schema if not exists outbox;

-- Programs read this rather than a migration history, so that any migration tool can apply the schema.
create table outbox.schema_version (
    -- The default is for a copy of the schema without its rows.
    version bigint not null default 5,
    -- The oldest version whose programs may start. Producers check it too, so old relays are stopped in another way:
    -- see outbox.admit_relay.
    works_from bigint not null
);
alter table outbox.schema_version replica identity full;
insert into outbox.schema_version values (5, 1);
