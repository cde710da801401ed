from unittest import mock

import pytest

from fedicd.protocol.replies import Offered
from fedicd.server.aggregator import SiteRefusal
from fedicd.site import room


def test_the_limit_is_the_lowest_of_the_machines_and_of_the_groups_above_the_process(
    tmp_path, monkeypatch
):
    unit = tmp_path / "system.slice" / "fedicd-site.service"
    unit.mkdir(parents=True)
    (tmp_path / "own").write_text("0::/system.slice/fedicd-site.service\n")
    (unit / "memory.max").write_text("max\n")
    monkeypatch.setattr(room, "_OWN_GROUP", tmp_path / "own")
    monkeypatch.setattr(room, "_GROUPS", tmp_path)
    with mock.patch("psutil.virtual_memory", return_value=mock.Mock(total=900)):
        assert room.memory_limit() == 900
        (unit.parent / "memory.max").write_text("500\n")
        assert room.memory_limit() == 500


def test_a_site_refuses_at_the_start_a_job_whose_notes_cannot_fit(scene, few_notes, monkeypatch):
    federation = scene(notes=few_notes)
    monkeypatch.setattr(room, "memory_limit", lambda: room._LIBRARY_BYTES + 1)
    with pytest.raises(SiteRefusal) as stopped:
        federation.run()
    assert set(stopped.value.rules.values()) == {"too_large"}
    state = federation.site_state("a")
    assert "GB of memory" in state.log_file.read_text()
    assert [entry.kind for _, entry, _ in state.audit.read()][-1] == "refusal"
    assert not federation.replies(Offered)
