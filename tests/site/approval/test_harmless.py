import pytest

from fedicd.assets import asset_folder
from fedicd.deploy.jobs import CONFIG, find_job
from fedicd.documents import read_mapping
from fedicd.settings import Settings, job_settings, with_overrides
from fedicd.site.approval.harmless import HARMLESS, nearest_shipped

SHIPPED = sorted(folder.name for folder in asset_folder("jobs").iterdir())


def variant(job, overrides):
    content = read_mapping(find_job(job) / CONFIG / "settings.yaml")
    return job_settings(with_overrides(content, overrides.split()), job)


def not_harmless(settings):
    return [d.setting for d in nearest_shipped(settings)[1] if not d.harmless]


@pytest.mark.parametrize("job", SHIPPED)
def test_a_shipped_job_is_its_own_nearest(job):
    name, differences = nearest_shipped(variant(job, ""))
    changed = {"name", "preflight"} if job == "preflight" else set()
    assert (name, {d.setting for d in differences}) == (
        job.replace("preflight", "icd-head"),
        changed,
    )


@pytest.mark.parametrize(
    ("job", "overrides"),
    [
        ("icd-head", "encoder=none rounds=1 name=trial dataset=2026 select_by=map"),
        ("icd-head", "retries=9 resume=false site_wait_minutes=1 task_deadline_minutes=5"),
        ("icd-head-dp", "dp.epsilon=1 dp.spare_epsilon=4 dp.only_with_budget=true"),
        ("pipeline", "pretrain.rounds=3 pretrain.dataset=uncoded"),
        ("pipeline", "pretrain=null"),
        ("evaluate", "model=trial"),
    ],
)
def test_harmless_settings(job, overrides):
    assert not_harmless(variant(job, overrides)) == []


@pytest.mark.parametrize(
    ("job", "override"),
    [
        ("icd-head", "rounds=16"),
        ("icd-head", "local_steps=1"),
        ("icd-head", "batch_size=1"),
        ("icd-head", "head=linear encoder=tiny"),
        ("icd-head", "seed=1"),
        ("icd-head", "value_range=1"),
        ("icd-head", "select_by=macro_f1"),
        ("icd-head", "init_from=coder"),
        ("icd-head", "labels.at_every_site=true"),
        ("icd-head", "labels.classes=a,b"),
        ("icd-head", "dp.epsilon=1"),
        ("icd-head-dp", "dp.epsilon=4.5"),
        ("icd-head-dp", "dp.spare_epsilon=5"),
        ("pipeline", "pretrain.rounds=16"),
        ("pipeline", "pretrain.local_steps=1"),
    ],
)
def test_any_other_setting_or_value_is_not(job, override):
    assert not_harmless(variant(job, override)) == [override.partition("=")[0]]


def test_the_dp_jobs_settings_do_not_pass_without_its_noise():
    assert not_harmless(variant("icd-head-dp", "dp.epsilon=null")) != []


def test_a_setting_that_is_not_listed_fails_closed(monkeypatch):
    monkeypatch.delitem(HARMLESS, "name")
    assert not_harmless(Settings(name="trial")) == ["name"]
