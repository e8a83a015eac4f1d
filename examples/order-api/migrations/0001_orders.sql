create sequence order_number start 1001;

create table orders (
    id text primary key default 'ord-' || nextval('order_number'),
    customer_id text not null,
    amount bigint not null check (amount >= 0),
    status text not null default 'created' check (status in ('created', 'paid', 'refunded'))
);
