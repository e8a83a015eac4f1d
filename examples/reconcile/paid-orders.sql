-- On order-api's database: the points that each paid order should have left. A refunded order leaves none.
select id, customer_id, case status when 'paid' then amount / 100 else 0 end
from orders
where status <> 'created'
