-- The consumer's side of Jetbox, and which programs may use it.

create schema if not exists inbox;

-- Programs read this rather than a migration history, so that any migration tool can apply the schema.
create table inbox.schema_version (
    -- `mend` uses the default to restore this row in a copy of the schema that was made without its rows.
    version bigint not null default 5,
    -- The oldest version whose programs still work against this schema.
    works_from bigint not null
);
alter table inbox.schema_version replica identity full;
insert into inbox.schema_version values (5, 5);
