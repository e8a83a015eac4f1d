-- What the examples need in their database, after `jetbox migrate`.

select outbox.create_queue('orders');

create table payments (
    order_id text primary key,
    customer_id text not null,
    amount bigint not null check (amount >= 0)
);

create table points (
    order_id text not null,
    customer_id text not null,
    points bigint not null
);
