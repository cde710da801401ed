import threading

from nvflare.fuel.f3.streaming.byte_receiver import RxTask

from fedicd.flare import housekeeping


def test_a_reply_is_remembered_for_its_retry_window_without_a_thread_of_its_own(monkeypatch):
    housekeeping.start_housekeeping()
    housekeeping._expiring.clear()
    monkeypatch.setattr(RxTask, "rx_task_map", {})
    threads = set(threading.enumerate())
    for window in (0, 60):
        task = RxTask.rx_task_map["server", window] = RxTask(window, "server", None, True)
        task.completed_task_ttl = window
        task.stop()
    assert set(threading.enumerate()) <= threads
    housekeeping.sweep()
    assert list(RxTask.rx_task_map) == [("server", 60)]
