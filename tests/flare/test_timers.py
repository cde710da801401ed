import threading
from unittest import mock

from nvflare.fuel.f3.streaming.byte_receiver import RxTask

from fedicd.flare.timers import forget_replies_without_threads


def test_a_reply_is_remembered_for_the_retry_window_and_no_longer(monkeypatch):
    forget_replies_without_threads()
    threads, remembered = threading.active_count(), []
    monkeypatch.setattr(RxTask, "rx_task_map", {})
    with mock.patch("fedicd.flare.timers.time") as clock:
        for second in (0, 60, 100):
            clock.monotonic.return_value = 1e12 + second
            task = RxTask.rx_task_map["server", second] = RxTask(second, "server", None, True)
            task.completed_task_ttl = 65
            task.stop()
            remembered.append([sid for _, sid in RxTask.rx_task_map])
    assert remembered == [[0], [0, 60], [60, 100]]
    assert threading.active_count() <= threads
