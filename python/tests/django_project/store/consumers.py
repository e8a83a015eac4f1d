from django.db import connection
from shop import OrderPaid

import jetbox
from store.models import Grant

points = jetbox.Consumer("points", "store", database=connection)


@points.on(OrderPaid)
def grant(_: object, paid: jetbox.Message[OrderPaid]) -> None:
    Grant.objects.create(order=paid.aggregate_id)
