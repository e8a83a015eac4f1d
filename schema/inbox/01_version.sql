-- The consumer's side of Jetbox, and which programs may use it.

create schema if not exists inbox;

-- Programs read this rather than a migration history, so that any migration tool can apply the schema.
create table inbox.schema_version (
    -- The default is for a copy of the schema without its rows.
    version bigint not null default 4,
    -- The oldest version whose programs still work against this schema.
    works_from bigint not null,
    -- The oldest version whose programs have used it since an upgrade was last finalized.
    oldest_program bigint not null default 1
);
alter table inbox.schema_version replica identity full;
insert into inbox.schema_version values (4, 1, 4);
