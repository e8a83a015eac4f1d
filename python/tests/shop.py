"""The events that the tests share."""

import dataclasses

import jetbox


@jetbox.event(aggregate="Order")
@dataclasses.dataclass
class OrderPaid:
    amount: int


@jetbox.event(aggregate="Order")
@dataclasses.dataclass
class PointsGranted:
    points: int
