"""A FastAPI application with SQLAlchemy that makes the mistake which its path names."""

import os
import time
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Header, Response
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

engine = create_engine(os.environ["DATABASE_URL"].replace("postgres:", "postgresql+psycopg:", 1))
app = FastAPI()
shared: dict[str, str] = {}


def handle(session: Session, mistake: str, token: str, message_id: str, number: int) -> int:
    def claim() -> bool:
        query = text("select inbox.claim_delivery(:token, :id)")
        return bool(session.scalar(query, {"token": token, "id": message_id}))

    def write(value: object) -> None:
        session.execute(text("insert into effect (aggregate, number) values (:a, :n)"), {"a": mistake, "n": value})

    if mistake == "autocommit":
        session.connection(execution_options={"isolation_level": "AUTOCOMMIT"})
        if claim():
            write("not a number")
    elif mistake == "error-commits":
        claim()
        return 422
    elif mistake == "halfway":
        claim()
        session.commit()
        write("not a number")
    elif mistake == "forgotten":
        write(number)
    elif mistake == "rolled-back":
        claim()
        session.rollback()
        write(number)
    elif claim():
        write(number)
    return 200


@app.post("/{mistake}")
def take(mistake: str, event: dict[str, Any], jetbox_delivery: Annotated[str, Header()]) -> Response:
    if mistake == "swapped":
        shared["token"] = jetbox_delivery
        time.sleep(0.3)
        jetbox_delivery = shared["token"]
    try:
        with Session(engine) as session:
            status = handle(session, mistake, jetbox_delivery, event["messageId"], event["payload"])
            session.commit()
    except DBAPIError as error:
        return Response(str(error), 500)
    return Response(status_code=status)


uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]))
