"""A shop that enqueues OrderPaid, and grants points when jetbox-push brings it. Run it with `uvicorn app:app`."""

import os
from typing import Annotated, Any

from fastapi import FastAPI, Header, HTTPException
from psycopg.types.json import Json
from psycopg_pool import ConnectionPool
from pydantic import BaseModel

app = FastAPI()
pool = ConnectionPool(os.environ["DATABASE_URL"], max_size=10, open=True)


class Payment(BaseModel):
    customerId: str
    amount: int


class Envelope(BaseModel):
    messageId: str
    eventVersion: int
    aggregateId: str
    payload: Any = None


@app.post("/orders/{order}/pay", status_code=204)
def pay(order: str, payment: Payment) -> None:
    with pool.connection() as db:  # One transaction, which commits at the end of the block.
        db.execute("insert into payments values (%s, %s, %s)", (order, payment.customerId, payment.amount))
        db.execute("select outbox.enqueue('orders', 'OrderPaid', 'Order', %s, %s)", (order, Json(payment.model_dump())))


@app.post("/events", status_code=204)
def grant(event: Envelope, jetbox_delivery: Annotated[str, Header()]) -> None:
    if event.eventVersion != 1:
        raise HTTPException(501, "that version is not known yet")  # It waits
    paid = Payment.model_validate(event.payload)
    if paid.amount <= 0:
        raise HTTPException(422, "the amount must be positive")  # A dead letter
    with pool.connection() as db:
        [(is_claimed,)] = db.execute("select inbox.claim_delivery(%s, %s)", (jetbox_delivery, event.messageId))
        if is_claimed:  # What is written here commits once, however often the message comes.
            row = (event.aggregateId, paid.customerId, paid.amount // 100)
            db.execute("insert into points values (%s, %s, %s)", row)
