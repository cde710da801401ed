import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from fedicd.flare import workflow


@pytest.fixture
def room(monkeypatch):
    monkeypatch.setattr(workflow, "_HOLD_SECONDS", 60)
    monkeypatch.setattr(workflow, "_MOST_HELD", 2)
    return workflow.WaitingRoom()


def test_a_request_is_held_until_its_own_site_has_work(room):
    room.call("ab")
    room.dismiss("ab")
    with ThreadPoolExecutor() as pool:
        a, b = (pool.submit(room.wait, site) for site in "ab")
        room.call("a")
        a.result(30)
        assert not wait([b], 0.2).done
        room.call("b")
        b.result(30)


def test_requests_past_the_limit_are_not_held(room):
    with ThreadPoolExecutor(3) as pool:
        requests = [pool.submit(room.wait, site) for site in "abc"]
        assert len(wait(requests, 30, "FIRST_COMPLETED").done) == 1
        room.call("abc")


def test_a_site_without_work_is_let_go_while_it_still_counts_as_idle():
    began = time.monotonic()
    workflow.WaitingRoom().wait("a")
    assert time.monotonic() - began < workflow._IDLE_SECONDS
