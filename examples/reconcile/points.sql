-- On point-consumer's database: the points that each order has left.
select order_id, customer_id, sum(points)
from point_ledger
group by order_id, customer_id
