"""Run by Django's own test runner, in its test database."""

from collections.abc import Callable

from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase
from shop import OrderPaid

import jetbox
from jetbox.testing import Delivered, deliver, deliver_twice, enqueued, message
from store.consumers import points
from store.models import Grant


def deliver_to(work: Callable[[], object]) -> Delivered:
    consumer = jetbox.Consumer("other", "store", database=connection)
    consumer.on(OrderPaid)(lambda *_: (Grant.objects.create(order="ord-1"), work()))
    return deliver(consumer, message("ord-1", OrderPaid(500)))


class InOneTransaction(TestCase):
    databases = "__all__"

    def test_what_was_enqueued_takes_effect_once(self) -> None:
        jetbox.enqueue(connection, "store", "ord-1", OrderPaid(500))
        jetbox.enqueue(connection, "store", "ord-2", OrderPaid(700))
        messages = enqueued(connection, OrderPaid)
        assert [paid.event for paid in messages] == [OrderPaid(500), OrderPaid(700)]
        for paid in messages:
            deliver_twice(points, paid)
        assert sorted(grant.order for grant in Grant.objects.all()) == ["ord-1", "ord-2"]

    def test_a_handler_that_asks_for_a_rollback_has_failed(self) -> None:
        assert deliver_to(lambda: transaction.set_rollback(True)).status == "failed"
        assert not Grant.objects.exists()

    def test_another_database_can_be_read_and_not_written(self) -> None:
        assert deliver_to(Grant.objects.using("other").count) == Delivered("processed")
        delivered = deliver_to(lambda: Grant.objects.using("other").create(order="ord-2"))
        assert "outside the handler's transaction" in str(delivered.error)


class WithCommits(TransactionTestCase):
    def test_a_failure_after_the_commit_does_not_repeat_the_message(self) -> None:
        def write_and_fail() -> None:
            Grant.objects.create(order="after")
            raise RuntimeError

        with self.assertLogs("jetbox", "ERROR"):
            assert deliver_to(lambda: transaction.on_commit(write_and_fail)) == Delivered("processed")
        assert Grant.objects.count() == 2
