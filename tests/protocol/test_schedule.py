"""The order of a job's steps, written out. The server and the sites would share a mistake in it."""

import itertools

import pytest

from fedicd.models.bundle import read_bundle_files
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import Done
from fedicd.protocol.schedule import Schedule, Turn
from fedicd.protocol.tasks import Contribute, Start
from fedicd.settings import Settings
from tests.protocol import arithmetic

DP = {"dp": {"epsilon": 4}}
LINEAR = {"head": "linear", "encoder": "tiny", "labels": {"level": "letter", "list": "list"}}
PRETRAIN = {"stage": "pretrain", "encoder": "tiny", "tune": "lora", "local_steps": 1}
EVALUATE = {"stage": "evaluate", "model": "coder"}
PIPELINE = LINEAR | {"stage": "pipeline", "pretrain": {"rounds": 1, "local_steps": 1}}
ROUNDS = "update 1, validation 1, update 2, validation 2"
# The length of the lists, one sum for each of the three sites, and the tags with their sketch.
WORDS = "words 0, words 1, words 2, words 3, words 4, words 5"

# As they are sent. `final` carries the best round, which is written as N.
SEQUENCES = {
    "mention": (
        {},
        "start, census 0, labels 0, labels 1, labels 2, labels 3, labels 4, "
        f"{WORDS}, phrase_sizes 0, phrases 0, {ROUNDS}, final N, codes 0, codes 1",
    ),
    "linear": (LINEAR, f"start, census 0, labels 0, {WORDS}, {ROUNDS}, final N, codes 0, codes 1"),
    "compare": (
        LINEAR | {"compare_alone": True},
        f"start, census 0, labels 0, {WORDS}, {ROUNDS}, final N, codes 0, codes 1",
    ),
    "mention with DP": (DP, f"start, census 0, labels 0, {ROUNDS}, final N"),
    "pretrain": (PRETRAIN, f"start, census 0, {WORDS}, validation 0, {ROUNDS}, final N"),
    "pretrain with DP": (PRETRAIN | DP, f"start, census 0, validation 0, {ROUNDS}, final N"),
    "pipeline": (
        PIPELINE,
        f"start, census 0, {WORDS}, validation 0, update 1, validation 1, final N, "
        f"start, census 0, labels 0, {WORDS}, {ROUNDS}, final N, codes 0, codes 1",
    ),
    "pipeline with DP": (
        PIPELINE | DP,
        "start, census 0, validation 0, update 1, validation 1, final N, "
        f"start, census 0, labels 0, {ROUNDS}, final N",
    ),
    "evaluate": (EVALUATE, "start, census 0, final 0, codes 0, codes 1"),
    "evaluate with DP": (EVALUATE | DP, "start, census 0, final 0"),
    "preflight": ({"preflight": True}, "start, census 0"),
    "preflight with DP": ({"preflight": True} | DP, "start, census 0, labels 0"),
    "preflight of an evaluation": (EVALUATE | {"preflight": True}, "start, census 0"),
    "preflight of a pipeline": (PIPELINE | {"preflight": True}, "start, census 0, start, census 0"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SEQUENCES)
def test_a_job_takes_just_these_steps(scene, few_notes, trained, kind):
    settings, expected = SEQUENCES[kind]
    federation, files = scene(notes=few_notes), {}
    if "model" in settings:
        files["model_files"] = read_bundle_files(trained.result / "model")
    if "list" in settings.get("labels", ()):
        files["label_list"] = ["E", "I", "R"]
    federation.run(rounds=2, **settings, **files)

    def name(task):
        if isinstance(task, Start):
            return "start"
        best = task.purpose == "final" and task.round
        return f"{task.purpose} {'N' if best else task.round}"

    for site in "abc":
        tasks = (t for to, t in federation.sent if to == site and isinstance(t, Start | Contribute))
        assert ", ".join(map(name, tasks)) == expected


def test_under_dp_only_the_evaluated_rounds_are_scored_charged_or_chosen():
    schedule = Schedule(Settings(rounds=4, dp={"epsilon": 4, "evaluations": 2}))
    assert [(row.purpose, row.rounds, row.sum, row.split) for row in schedule.rows] == [
        ("census", (0,), "patients", None),
        ("labels", (0,), "listed_labels", None),
        ("update", (1,), "update", "train"),
        ("validation", (1,), "same_model", None),
        ("update", (2,), "update", "train"),
        ("validation", (2,), "validation", "validation"),
        ("update", (3,), "update", "train"),
        ("validation", (3,), "same_model", None),
        ("update", (4,), "update", "train"),
        ("validation", (4,), "validation", "validation"),
        ("final", (2, 4), "final_scores", "test"),
    ]
    assert [schedule.releases(split) for split in schedule.splits] == [4, 2, 1]
    place = schedule.resuming_at("update", 3).place
    assert [schedule.releases(split, place) for split in schedule.splits] == [2, 1, 0]


PURPOSES = (
    "words",
    "census",
    "labels",
    "phrase_sizes",
    "phrases",
    "update",
    "validation",
    "final",
    "codes",
)
STEPS = list(itertools.product(PURPOSES, range(4)))


def allowed(make_turn):
    found = []
    for step in STEPS:
        try:
            make_turn().take(*step)
        except Refused:
            continue
        found.append(step)
    return found


@pytest.mark.parametrize("kind", SEQUENCES)
def test_at_each_place_a_site_takes_the_next_step_and_no_other(kind):
    for stage in Settings(rounds=2, **SEQUENCES[kind][0]).stages():
        schedule = Schedule(stage)

        def after(rows, schedule=schedule):
            turn = Turn(schedule, resumed=False)
            for row in rows:
                turn.complete(turn.take(row.purpose, row.rounds[0]))
            return turn

        for done, row in enumerate([*schedule.rows, None]):
            expected = [(row.purpose, number) for number in row.rounds] if row else []
            assert allowed(lambda rows=schedule.rows[:done]: after(rows)) == expected


def test_a_step_that_is_begun_allows_nothing_until_it_is_complete():
    def begun():
        turn = Turn(Schedule(Settings()), resumed=False)
        turn.take("census", 0)
        return turn

    assert allowed(begun) == allowed(lambda: Turn(Schedule(Settings()), resumed=True)) == []


def test_a_row_repeats_only_while_the_site_itself_answers_done():
    def counted():
        turn = Turn(Schedule(Settings()), resumed=False)
        turn.complete(turn.take("census", 0))
        turn.complete(turn.take("labels", 0), Done())
        return turn

    assert allowed(counted) == [("labels", 1)]


def test_after_regrouping_come_the_census_and_then_just_the_named_step():
    schedule = Schedule(Settings(rounds=2))

    def regrouped(*, counted):
        turn = Turn(schedule, resumed=True)
        turn.regroup(schedule.resuming_at("final", 1))
        if counted:
            turn.complete(turn.take("census", 0))
        return turn

    assert allowed(lambda: regrouped(counted=False)) == [("census", 0)]
    assert allowed(lambda: regrouped(counted=True)) == [("final", 1)]


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, "update 1, update 2, validation 1, validation 2, final 1, final 2"),
        (DP, "update 1, update 2, validation 1, validation 2, final 2"),
        (PRETRAIN | DP, "update 1, update 2, validation 0, validation 1, validation 2, final 2"),
        (EVALUATE, ""),
        ({"preflight": True}, ""),
    ],
)
def test_a_stage_resumes_only_in_its_rounds(settings, steps):
    schedule, found = Schedule(Settings(rounds=2, **settings)), []
    for purpose, number in STEPS:
        try:
            schedule.resuming_at(purpose, number)
        except Refused:
            continue
        found.append(f"{purpose} {number}")
    assert ", ".join(found) == steps


def test_a_purpose_that_no_job_has_never_reaches_the_audit_log(arithmetic_scene):
    federation = arithmetic_scene()
    federation.ask("a", federation.job(**arithmetic.JOB).start(federation.sites))
    task = Contribute.model_construct(purpose="anything")
    assert federation.ask("a", task).rule == "bad_task"
    assert "anything" not in federation.site_state("a").audit.path.read_text()
