-- No unique key on order_id: the inbox alone keeps an order from counting twice, and a duplicate would show here.
create table point_ledger (
    id bigserial primary key,
    order_id text not null,
    customer_id text not null,
    points bigint not null
);
create index on point_ledger (order_id);
create index on point_ledger (customer_id);
