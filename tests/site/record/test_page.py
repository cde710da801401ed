import re

import lxml.html
import pytest

from fedicd.server.aggregator import SiteRefusal
from fedicd.site.budget.statement import statement
from fedicd.site.events import OptOutsChanged, RequestChanged
from fedicd.site.gate import Gate
from fedicd.site.record.fields import flat
from fedicd.site.record.jobs import content_of
from fedicd.site.tally import KINDS
from tests.browser import chromium
from tests.released.frozen import unpack
from tests.scenes import MARKER, REPOSITORY, fedicd, succeed

JOB = {"labels": {"level": "letter"}}
HOSTILE = "<script>document.title='x'</script><img src=x>\x1b[2J\u202e"


def words(element):
    return " ".join(element.text_content().split())


class Record:
    def __init__(self, kit, *flags, status=0):
        self.path = kit.parent / "record.html"
        self.ended = fedicd("site", "record", kit, "--out", self.path, *flags or ["--language=en"])
        assert self.ended.status == status, self.ended.err
        self.page = lxml.html.parse(self.path).getroot()

    def facts(self, name):
        rows = self.page.get_element_by_id(name).iter("tr")
        return {words(row[0]): words(row[1]) for row in rows}

    def rows(self, name):
        return [
            [words(cell) for cell in row] for row in self.page.xpath(f"//*[@id='{name}']/tbody/tr")
        ]

    @property
    def warnings(self):
        return " ".join(map(words, self.page.find_class("warning")))


@pytest.fixture
def state(federation):
    return federation.site_state("a")


@pytest.fixture
def kit(kit_for, state):
    return kit_for(state.folder)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_each_job_has_its_own_facts_though_the_server_repeats_an_id(federation, kit, state):
    federation.run(**JOB, rounds=2, batch_size=4)
    edit(state.policy_file, "job_epsilon: 16", "job_epsilon: 12")
    federation.restart()
    federation.run(**JOB, name="noised", dp={"epsilon": 8})
    federation.restart()
    with pytest.raises(SiteRefusal):
        federation.run(dataset="other")
    record = Record(kit)

    exact, noised = record.facts("job-1"), record.facts("job-2")
    assert (exact["Outcome"], exact["Dataset"], exact["Hospitals"]) == (
        "Finished",
        "default",
        "a, b, c",
    )
    assert exact["Patients used"] == "16 for training, 3 for validation and 3 for testing"
    assert ("batch_size=4" in exact["Settings"], "seed" in exact["Settings"]) == (True, False)
    assert (exact["Policy in force"], noised["Policy in force"]) == ("Policy 1", "Policy 2")
    assert "changes to the model, masked (2 messages" in exact["What left"]
    assert "changes to the model, masked (1 message," in noised["What left"]
    assert ("Refusals" in noised, record.facts("job-3")["Outcome"]) == (False, "Refused")
    assert "Kept here as: noised-" in noised["Result"]
    assert "no bound" in exact["Privacy spent"]
    epsilon = statement(state.ledger(), state.policy().dp).jobs[1].epsilon
    assert f"ε = {epsilon:g} for a patient" in noised["Privacy spent"]
    assert record.facts("summary")["Patients ever used"] == "22"
    assert ["job_started" in succeed("site", "audit", kit, *f) for f in ([], ["--job=j"])] == [
        True,
        False,
    ]
    assert MARKER not in record.path.read_text() + state.audit.path.read_text()


@pytest.mark.slow
def test_a_held_job_is_listed_and_then_has_its_approver_and_purpose(
    federation, scene, few_notes, kit_for
):
    strict = scene(notes=few_notes, approves=False)
    kit = kit_for(strict.site_state("a").folder)
    with pytest.raises(SiteRefusal):
        strict.run(**JOB)
    held = Record(kit).facts("job-1")
    assert (held["Outcome"], held["Submitted by"]) == ("Held for approval", "not verified")
    succeed("site", "approve", kit, held["Request"], "--by=Luis", "--purpose=A <b>new</b> year")
    strict.approve_waiting("bc")
    strict.restart()
    strict.run(**JOB)
    succeed("site", "decline", kit, held["Request"], "--by=Ana")
    record = Record(kit)
    assert record.rows("jobs")[0][3:6] == ["A <b>new</b> year", "Luis", "Finished"]
    assert [row[1] for row in record.rows("changes")[-3:]] == [
        "Approval requested",
        "Job approved",
        "Approval withdrawn",
    ]


def test_every_field_of_a_policy_and_kind_of_reply_has_plain_words(state):
    source = (REPOSITORY / "custom/fedicd/site/record/templates/words.html").read_text()
    names = {*flat(state.policy().model_dump()), *map(content_of, KINDS, KINDS)} - {"format"}
    assert [name for name in names if f'"{name}": _(' not in source] == []


def test_a_refused_job_is_listed_with_its_reason_and_no_patients(federation, kit):
    with pytest.raises(SiteRefusal):
        federation.run(dataset="other")
    record = Record(kit)
    assert record.rows("jobs")[0][-3:] == ["Refused", "0", "0"]
    assert "does not offer this dataset" in record.facts("job-1")["Refusals"]


def test_every_change_is_listed_once_with_what_it_replaced(federation, kit, state):
    edit(state.policy_file, "min_support: 5", "min_support: 2")
    federation.restart()
    edit(state.policy_file, "min_support: 2", "min_support: 5  # as before")
    edit(state.peers_file, "  c: ", "  d: ")
    federation.restart()
    state.audit.record(OptOutsChanged(added=2, removed=1, total=7))
    succeed("site", "purge", kit, "--yes")
    Gate(1, state.audit, "").refuse("server_command")
    edit(state.policy_file, "required: false", "required: no")
    edit(state.policy_file, "allow_absent_sites: false", "allow_absent_sites: true")
    record = Record(kit)
    assert [row[1:] for row in record.rows("changes") if row[1] == "Policy"] == [
        ["Policy", "First recorded: Policy 1"],
        ["Policy", "Changed to: Policy 2 Fewest patients behind a count: 5 → 2"],
        ["Policy", "Changed to: Policy 1 Fewest patients behind a count: 2 → 5"],
        ["Policy", "Changed to: Policy 3 A job may run with a hospital missing: No → Yes"],
    ]
    peers, opt_outs, purge, command = record.rows("changes")[-5:-1]
    assert peers[2] == "d was added. c was removed."
    assert (opt_outs[1], purge[1], command[1]) == ("Objections", "Purge", "Command refused")
    assert record.facts("summary")["Patients who object"] == "7"
    assert record.rows("jobs") == []


def test_jobs_of_the_first_release_are_listed_and_what_it_left_out_is_said(kit_for, tmp_path):
    kit = kit_for(unpack(tmp_path / "released") / "federations/dp/sites/a")
    before = succeed("site", "budget", kit, "--json")
    record = Record(kit)
    assert [row[5] for row in record.rows("jobs")] == ["Finished", "No end recorded"]
    job = record.facts("job-1")
    unknown = ["Submitted by", "Purpose", "Approved by", "Dataset", "Settings", "Policy in force"]
    assert [name for name, fact in job.items() if fact == "not recorded"] == unknown
    assert re.match(r"[1-9]\d* for training", job["Patients used"])
    assert job["Privacy spent"].startswith("At most ε = ")
    # The old log now ends in events, and must still verify and vouch for the ledger.
    assert "policy" in succeed("site", "audit", kit)
    assert succeed("site", "budget", kit, "--json") == before


@pytest.mark.parametrize(
    ("file", "content", "warning"),
    [
        ("audit.jsonl", "edited\n", "damaged or edited at line 1"),
        ("audit.jsonl", None, "audit log cannot be read"),
        ("ledger.jsonl", "", "cannot give ε"),
    ],
)
def test_damage_is_a_warning_on_the_page_and_a_failure(kit, state, file, content, warning):
    assert not Record(kit).warnings
    path = state.folder / file
    path.unlink() if content is None else path.write_text(content)
    record = Record(kit, status=1)
    assert warning in record.warnings
    assert "may be incomplete" in record.ended.err


def test_the_page_replaces_only_an_earlier_record(kit, tmp_path):
    (tmp_path / "report.html").write_text("<p>A report</p>")
    for flags, cause in [
        (["--out", tmp_path / "report.html"], "not an earlier record"),
        (["--out", tmp_path / "record.pdf"], "End the name in .html"),
        (["--out", kit / "record.html"], "inside the kit"),
        (["--out", tmp_path / "r.html", "--language=fr"], "one of en, es"),
    ]:
        ended = fedicd("site", "record", kit, *flags)
        assert (ended.status, cause in ended.err) == (2, True)


def test_the_page_is_in_the_accounts_language_unless_another_is_asked(kit, monkeypatch):
    monkeypatch.setenv("LC_MESSAGES", "es_ES.UTF-8")
    record = Record(kit, "--out", kit.parent / "record.html")
    assert (record.page.get("lang"), record.facts("summary")["Política actual"]) == (
        "es",
        "Política 1",
    )
    assert "0,9" in record.facts("policy-1").values()
    assert Record(kit).page.get("lang") == "en"


@pytest.mark.slow
def test_a_submitters_text_stays_text_in_the_browser_and_the_terminal(kit, state):
    texts = dict.fromkeys(("request", "name", "submitter", "by", "purpose"), HOSTILE)
    state.audit.record(RequestChanged(kind="approved", **texts), HOSTILE)
    shown = succeed("site", "audit", kit)
    assert ("<script>" in shown, "\x1b" in shown, "\u202e" in shown) == (True, False, False)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 420, "height": 700})
        page.goto(Record(kit).path.as_uri())
        assert page.locator("script, img").count() == 0
        assert page.text_content("#changes").count("<img src=x>\\x1b[2J\\u202e") == 4
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
