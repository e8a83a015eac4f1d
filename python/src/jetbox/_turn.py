"""One turn: some messages for one handler, from their claim to the answer that the engine gets."""

import inspect
import logging
import time
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from . import _scope, _tracing
from ._adapters.base import SHORTEN_LOCK_WAITS, Status, Transaction, sqlstate, status
from ._errors import Reject, RetryAfter, TransactionError
from ._handlers import Handler
from ._message import Message

log = logging.getLogger("jetbox")

Answer = dict[str, Any]

_LONGEST_ERROR = 4000
_IN_FAILED_TRANSACTION = "25P02"
_NO_SUCH_CURSOR = "34000"
# Errors of a claim that trying again cannot fix.
_REMEDIES = {
    "3F000": "the consumer's database has no inbox schema; it must be the database of DATABASE_URL",
    "42883": "the consumer's database has an old inbox schema; run `jetbox migrate --inbox`",
    "22023": "the consumer's database is not that of DATABASE_URL; give the consumer a `database_url`",
    "42501": "the consumer's role may not claim; run `select inbox.grant_access('ROLE', 'application')`",
}


class Turn:
    def __init__(
        self,
        consumer: str,
        queue: str,
        handler: Handler,
        deliveries: Sequence[Mapping[str, Any]],
        transaction: Transaction | None,
    ) -> None:
        self.consumer = consumer
        self.queue = queue
        self.handler = handler
        self.deliveries = deliveries
        self.transaction = transaction
        self.started = time.monotonic()
        self.is_cancelled = False
        # Until it has claimed its messages, a delay is not their fault.
        self.is_claiming = transaction is not None
        # Set if the consumer cannot go on.
        self.fatal: str | None = None
        # What the handler or the commit has raised.
        self.error: BaseException | None = None
        # The index of the message that is being worked on, if it is only one.
        self._at: int | None = None

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.transaction:
            self.transaction.cancel()

    async def take(self) -> Answer:
        try:
            messages = [self._read(index) for index in range(len(self.deliveries))]
            self._at = None
            if self.transaction is None:
                await self._call(messages, messages[0])
                return {"result": "done"}
            return await self._in_transaction(self.transaction, messages)
        except KeyboardInterrupt:
            raise
        # Also SystemExit, and the CancelledError of a task that the handler has awaited.
        except BaseException as error:
            return self._failure(error)
        finally:
            await self._close()

    def _read(self, index: int) -> Message[Any]:
        self._at = index
        return self.handler.read(self.deliveries[index])

    async def _in_transaction(self, transaction: Transaction, messages: list[Message[Any]]) -> Answer:
        try:
            await transaction.begin()
            if not await self.claim(transaction):
                return {"result": "unclaimed"}
        except Exception as error:
            self.error = error
            self.fatal = _REMEDIES.get(sqlstate(error) or "")
            return {"result": "unavailable", "error": describe(error)}
        self.is_claiming = False
        transaction.start_guarding()
        if self.handler.batch:
            await self._call_in(transaction, messages, messages)
        else:
            for self._at, message in enumerate(messages):
                # Groups that update shared rows would deadlock, so all handlers but the first give up on a lock soon.
                if self._at == 1:
                    await transaction.connection.value(SHORTEN_LOCK_WAITS)
                await self._call_in(transaction, [message], message)
            self._at = None
        await self.commit(transaction)
        return {"result": "done"}

    async def claim(self, transaction: Transaction) -> bool:
        return await transaction.claim("{" + ",".join(delivery["token"] for delivery in self.deliveries) + "}")

    async def commit(self, transaction: Transaction) -> None:
        try:
            await transaction.commit()
        except Exception as error:
            # asyncpg does not show that a transaction is aborted until the next statement.
            if sqlstate(error) == _IN_FAILED_TRANSACTION:
                raise _swallowed() from None
            if sqlstate(error) == _NO_SUCH_CURSOR:
                raise TransactionError("the handler has ended its transaction, and begun another") from None
            raise

    async def _call_in(self, transaction: Transaction, messages: list[Message[Any]], argument: object) -> None:
        transaction.guard()
        await self._call(messages, transaction.handle, argument)
        transaction.guard()
        if status(transaction.driver) == Status.ABORTED:
            raise _swallowed()

    async def _call(self, messages: list[Message[Any]], *arguments: object) -> None:
        token = _scope.current.set(_scope.Scope(None if self.handler.batch else messages[0], self.transaction))
        try:
            with _tracing.span(self.queue, self.consumer, messages):
                result = self.handler.function(*arguments)
                if self.handler.is_async:
                    await result
                elif inspect.iscoroutine(result):
                    result.close()
                    raise TypeError("the handler has returned a coroutine that nothing would run; make it `async def`")
                if self.transaction:
                    await self.transaction.flush()
        finally:
            _scope.current.reset(token)

    def _failure(self, error: BaseException) -> Answer:
        self.error = error
        answer: Answer = {"result": "retry", "error": describe(error)}
        if isinstance(error, Reject):
            answer["result"] = "reject"
        elif isinstance(error, RetryAfter):
            answer["afterSeconds"] = error.seconds
        elif self.transaction and self.transaction.driver and status(self.transaction.driver) == Status.LOST:
            return answer | {"result": "unknown"}
        elif len(self.deliveries) == 1 and not self.is_cancelled:
            # The engine logs each failure too, and has no traceback. One among several messages is repeated alone.
            message_id = self.deliveries[0]["envelope"]["messageId"]
            log.warning("%s: the handler has failed for message %r", self.consumer, message_id, exc_info=error)
        return answer if self._at is None else answer | {"at": self._at}

    async def _close(self) -> None:
        try:
            if self.transaction:
                await self.transaction.close()
        except Exception:
            # The connection is lost, which rolls back too.
            log.debug("%s: cannot roll back", self.consumer, exc_info=True)


def _swallowed() -> TransactionError:
    return TransactionError("the handler has swallowed the error of a statement; use a savepoint around what may fail")


def describe(error: BaseException) -> str:
    is_chosen = isinstance(error, Reject | RetryAfter)
    text = (is_chosen and str(error)) or "".join(traceback.format_exception_only(error)).strip()
    # A lone surrogate has no form in JSON that the engine would take.
    return text[:_LONGEST_ERROR].encode(errors="replace").decode()
