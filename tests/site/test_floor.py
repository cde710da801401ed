from typing import Literal

from fedicd.protocol.replies import Done
from fedicd.protocol.wire import Message
from fedicd.site.floor import respects_floor


class Histogram(Message):
    kind: Literal["histogram"] = "histogram"
    patients: list[int]


def test_a_reply_of_a_type_that_the_floor_does_not_know_never_respects_it():
    assert respects_floor(Done(), 5)
    assert not respects_floor(Histogram(patients=[1]), 5)
