import queue

import pytest

from fedicd.simulation.following import following_sites
from fedicd.telemetry.status import Board, SiteStatus


def test_each_step_of_a_site_at_work_is_announced_once(tmp_path):
    activities = {"a": "training", "b": "reading", "idle": "waiting", "dead": "training"}
    boards = {
        site: Board(tmp_path / site, SiteStatus(run="job-1", activity=activity, step=3, steps=40))
        for site, activity in activities.items()
    }
    for board in boards.values():
        board.publish()
    boards["dead"].close()
    lines = queue.Queue()
    folders = {site: tmp_path / site for site in (*activities, "not-started")}
    with following_sites(folders, lines.put, seconds=0.01):
        assert lines.get(timeout=30) == "  a: training, 3 of 40; b: reading, 3 of 40"
        with pytest.raises(queue.Empty):
            lines.get(timeout=0.2)
        boards["a"].status.step = 4
        boards["a"].publish()
        assert lines.get(timeout=30) == "  a: training, 4 of 40"
