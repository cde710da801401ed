import threading

from nvflare.fuel.f3.cellnet.defs import CellChannel
from nvflare.fuel.f3.streaming.byte_receiver import RxTask

from fedicd.flare import housekeeping


def test_only_a_long_reply_is_remembered_for_its_retry_window_and_with_no_thread(monkeypatch):
    housekeeping.start_housekeeping()
    housekeeping._expiring.clear()
    monkeypatch.setattr(RxTask, "rx_task_map", {})
    threads = set(threading.enumerate())
    for chunks, window in ((1, 60), (2, 0), (3, 60)):
        task = RxTask.rx_task_map["server", chunks] = RxTask(chunks, "server", None, True)
        task.channel, task.completed_task_ttl = CellChannel.RETURN_ONLY, window
        task.seq = task.seq_ack = chunks - 1
        task.stop()
    assert set(threading.enumerate()) <= threads
    housekeeping.sweep()
    assert list(RxTask.rx_task_map) == [("server", 3)]
