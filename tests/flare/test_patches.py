"""Each patch, on an NVFlare that has changed under it."""

import inspect
import pkgutil
import re
import subprocess
import threading

import pytest
from nvflare.fuel.f3.cellnet.defs import CellChannel
from nvflare.fuel.f3.streaming.byte_receiver import RxTask
from nvflare.private.fed.app.deployer.base_client_deployer import BaseClientDeployer
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

from fedicd.deploy.processes import environment
from fedicd.flare import patches
from fedicd.flare.launcher import ScreeningLauncher
from tests import consortium as c
from tests.scenes import BIN, REPOSITORY, succeed

TARGETS = [target for targets in patches.TARGETS.values() for target in targets]
# Written out, so that a row which is dropped from the table is missed.
PATCHED = {
    "restrict_server_commands": "ClientRequestProcessors.request_processors",
    "deploy_only_configuration": "JobRunner._make_deploy_message",
    "forget_streams_without_threads": "RxTask._schedule_remove_task",
    "report_signs_of_life": "WFCommServer.client_is_active",
    "hold_requests_for_work": "ServerRunner.process_task_request",
    "skip_tensor_cleanup": "WFCommServer._cleanup_inflight_tensor_downloads",
}


def short(target):
    return target.path.partition(":")[2]


def place_of(target):
    owner, _, name = target.path.replace(":", ":.").rpartition(".")
    return pkgutil.resolve_name(owner.replace(":.", ":")), name


def complaint(capsys, start=patches.require_targets):
    with pytest.raises(SystemExit) as ended:
        start()
    assert ended.value.code == 1
    return capsys.readouterr().err


def test_the_installed_nvflare_has_every_target():
    assert [(target.path, target.problem()) for target in TARGETS if target.problem()] == []
    assert patches.TESTED_WITH in (REPOSITORY / "constraints.txt").read_text().split()


@pytest.mark.parametrize("target", TARGETS, ids=short)
def test_a_target_that_is_gone_is_named_and_ends_the_process(target, monkeypatch, capsys):
    owner, name = place_of(target)
    # A base class may still have a method of that name.
    for holder in getattr(owner, "__mro__", [owner, None])[:-1]:
        if name in vars(holder):
            monkeypatch.delattr(holder, name)
    said = complaint(capsys)
    assert re.search(f"{target.path} is (missing|no longer a function)", said)
    assert "pip install" in said


@pytest.mark.parametrize("patch", PATCHED)
def test_no_patch_is_applied_to_a_name_that_is_gone(patch, monkeypatch, capsys):
    owner, name = place_of(next(target for target in TARGETS if short(target) == PATCHED[patch]))
    for holder in (holder for holder in owner.__mro__ if name in vars(holder)):
        monkeypatch.delattr(holder, name)
    apply = getattr(patches, patch)
    arguments = [None] * len(inspect.signature(apply).parameters)
    assert f"{PATCHED[patch]} is missing" in complaint(capsys, lambda: apply(*arguments))
    assert not hasattr(owner, name)


@pytest.mark.parametrize(
    ("target", "name"),
    [(target, name) for target in TARGETS for name in target.uses.split()],
    ids=lambda value: value if isinstance(value, str) else short(value),
)
def test_a_name_that_nvflare_keeps_but_no_longer_uses_is_noticed(target, name, monkeypatch, capsys):
    function = pkgutil.resolve_name(target.path)
    renamed = {
        field: tuple("other" if old == name else old for old in getattr(function.__code__, field))
        for field in ("co_names", "co_consts")
    }
    monkeypatch.setattr(function, "__code__", function.__code__.replace(**renamed))
    assert f"{target.path} no longer uses {name}." in complaint(capsys)


@pytest.mark.parametrize("target", [t for t in TARGETS if t.takes or t.equals], ids=short)
def test_other_parameters_or_another_value_are_noticed(target, monkeypatch, capsys):
    monkeypatch.setattr(*place_of(target), lambda other: None)
    expected = "takes other parameters" if target.takes else f"is no longer {target.equals!r}"
    assert f"{target.path} {expected}" in complaint(capsys)


def test_a_site_does_not_start_if_it_would_take_its_commands_from_a_copy(monkeypatch, capsys):
    def copying(self):
        self.req_processors = list(ClientRequestProcessors.request_processors)

    monkeypatch.setattr(BaseClientDeployer, "__init__", copying)
    assert "no longer the list of the commands" in complaint(capsys, ScreeningLauncher)


@pytest.mark.federation
@pytest.mark.parametrize("name", ["a", "localhost"])
def test_a_real_kit_ends_with_the_reason_before_it_connects_or_listens(name, tmp_path, notes):
    succeed("provision", "central", c.write_federation(tmp_path, notes), "--out", tmp_path / "out")
    kits = tmp_path / "out/kits"
    c.init_site(kits / "a", notes["a"])
    # A later NVFlare, which works as well as ever, and has renamed the list of a site's commands.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if any(word.endswith('_train') for word in sys.orig_argv):\n"
        "    from nvflare.private.fed.app.deployer import base_client_deployer as d\n"
        "    commands = d.ClientRequestProcessors.request_processors\n"
        "    del d.ClientRequestProcessors.request_processors\n"
        "    d.BaseClientDeployer.__init__ = lambda it: setattr(it, 'req_processors', commands)\n"
    )
    ended = subprocess.run(
        [BIN / "fedicd", "start", "--no-metrics", kits / name],
        env=environment({"PYTHONPATH": str(tmp_path)}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ended.returncode == 1
    assert "request_processors is missing. fedicd needs it to keep the server from" in ended.stderr
    # NVFlare opens its log before it opens any connection.
    assert not (kits / name / "log.txt").exists()


def test_no_other_file_names_nvflares_private_package():
    sources = (REPOSITORY / "custom").rglob("*.py")
    assert [p.name for p in sources if "nvflare.private" in p.read_text("utf-8")] == ["patches.py"]


def test_only_a_long_reply_is_remembered_for_its_retry_window_and_with_no_thread(monkeypatch):
    monkeypatch.setattr(RxTask, "_schedule_remove_task", RxTask._schedule_remove_task)
    monkeypatch.setattr(RxTask, "rx_task_map", {})
    forget_expired = patches.forget_streams_without_threads(lambda: None)
    threads = set(threading.enumerate())
    for chunks, window in ((1, 60), (2, 0), (3, 60)):
        task = RxTask.rx_task_map["server", chunks] = RxTask(chunks, "server", None, True)
        task.channel, task.completed_task_ttl = CellChannel.RETURN_ONLY, window
        task.seq = task.seq_ack = chunks - 1
        task.stop()
    assert set(threading.enumerate()) <= threads
    forget_expired()
    assert list(RxTask.rx_task_map) == [("server", 3)]
