"""A job as a site's staff see it. The site writes all of it from what it was sent."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from fedicd.documents import Document
from fedicd.models.bundle import Bundle
from fedicd.printable import printable
from fedicd.protocol.schedule import Schedule
from fedicd.settings import Settings
from fedicd.site.admission import Proposal
from fedicd.site.approval.content import Content
from fedicd.site.approval.decisions import now
from fedicd.site.approval.harmless import Difference, nearest_shipped
from fedicd.site.approval.submitter import Submitter
from fedicd.site.policy import Policy

_FIRST_LINES = 3
_LONGEST_PREVIEW = 70

# By the name of a sum in the schedule.
_LEAVES = {
    "patients": "how many patients there are",
    "notes": "how many notes and patients there are",
    "counted_labels": "the codes and procedures that enough patients have, and how many have each",
    "listed_labels": "",
    "shared_words": "how many words enough patients have at two hospitals",
    "phrases": "counts of the phrases and codes that enough patients have",
    "update": "the trained {trained}, after every round",
    "validation": "scores on the validation patients",
    "same_model": "",
    "encoder": "",
    "final_scores": "the final scores on the test patients",
}


class CarriedFile(Document):
    name: str
    holds: str
    first_lines: list[str]


class Request(Document):
    format: Literal[1] = 1
    digest: str
    asked: datetime
    after: str | None = None
    """The token of the decision that no longer allowed the job when it asked, if any."""
    name: str
    submitter: Submitter
    datasets: dict[str, list[str]]
    """Each with the files that are bound to it here."""
    shipped_job: str
    differences: list[Difference]
    files: list[CarriedFile]
    encoder_digest: str | None
    leaves: list[str]
    protection: str
    private: bool
    settings: dict[str, JsonValue]


def is_changed(proposal: Proposal) -> bool:
    """Whether it is more than a shipped job with harmless settings."""
    _, differences = nearest_shipped(proposal.whole)
    changed = proposal.carries_files or not all(d.harmless for d in differences)
    return changed or (proposal.bundle is not None and _was_shaped_by_its_job(proposal.bundle))


def _was_shaped_by_its_job(model: Bundle) -> bool:
    """Scoring a kept model asks again what its job's words, codes or weights asked.

    That job may have run under DP, or on an approval that has ended.
    """
    words = model.catalogue
    tables = words.titles or words.synonyms or words.edition or words.procedure_titles
    return bool(tables or model.labels.closed or model.settings.init_from)


def describe(
    proposal: Proposal, policy: Policy, submitter: Submitter, spent: float | None = None
) -> tuple[Request, dict[str, str]]:
    """The request, and the text of each file that the job carries.

    `spent` is given if the job waits only because earlier ones have cost a patient that ε.
    """
    whole, content = proposal.whole.model_copy(update={"preflight": False}), Content.of(proposal)
    shipped_job, differences = nearest_shipped(whole)
    carried = {name: (holds, lines) for name, holds, lines in _carried(proposal)}
    files = [
        CarriedFile(name=name, holds=holds, first_lines=[_short(x) for x in lines[:_FIRST_LINES]])
        for name, (holds, lines) in carried.items()
    ]
    request = Request(
        digest=content.digest,
        asked=now().replace(microsecond=0),
        name=whole.name,
        submitter=submitter,
        datasets={
            stage.dataset: [str(path) for path in proposal.datasets[stage.dataset].paths]
            for stage in whole.stages()
        },
        shipped_job=shipped_job,
        differences=differences,
        files=files,
        encoder_digest=content.encoder or None,
        leaves=list(dict.fromkeys(what for stage in whole.stages() for what in _leaves(stage))),
        protection=_protection(whole, policy, spent),
        private=whole.private,
        settings=whole.model_dump(mode="json"),
    )
    return request, {name: "\n".join([*lines, ""]) for name, (_, lines) in carried.items()}


def _carried(proposal: Proposal) -> Iterator[tuple[str, str, list[str]]]:
    start, bundle = proposal.start, proposal.bundle
    if start.label_list is not None:
        lines = [printable(code) for code in start.label_list]
        holds = "a list of the codes to learn. A short list can single out a rare diagnosis"
        yield "codes.txt", f"{holds}. Codes: {len(lines):,}", lines
    lookup = "The model looks for their words in the notes, so read them for names"
    if lines := _lines({code: [title] for code, title in start.titles.items()}):
        yield "titles.txt", f"titles of codes. {lookup}. Lines: {len(lines):,}", lines
    if lines := _lines(start.synonyms):
        yield "synonyms.txt", f"synonyms of codes. {lookup}. Lines: {len(lines):,}", lines
    if lines := _lines({code: [title] for code, title in start.procedure_titles.items()}):
        yield "procedures.txt", f"titles of procedures. {lookup}. Lines: {len(lines):,}", lines
    if edition := start.edition or (bundle.catalogue.edition if bundle else None):
        holds = "the only codes that a sheet may have. A short list can single out a rare diagnosis"
        yield "edition.txt", f"{holds}. Codes: {len(edition):,}", list(map(printable, edition))
    if bundle and (proposal.carries_model or _was_shaped_by_its_job(bundle)):
        words = bundle.catalogue
        lines = _lines({code: [title] for code, title in words.titles.items()})
        lines += _lines(words.synonyms)
        lines += _lines({code: [title] for code, title in words.procedure_titles.items()})
        holds = (
            f"a trained model, `{bundle.settings.name}`. Nobody can read its weights, and they "
            f"could be made to test for one patient. Its titles and synonyms: {len(lines):,}"
        )
        yield "model.txt", holds, lines
        if bundle.labels.closed:
            codes = list(bundle.settings.labels.classes or bundle.labels.codes)
            holds = "the model's only codes or classes. A short list can single out a rare one"
            yield "model-codes.txt", f"{holds}. Lines: {len(codes):,}", list(map(printable, codes))


def _lines(words: Mapping[str, list[str]]) -> list[str]:
    """Whoever wrote the job chose these words, so each is held to one line of plain text."""
    return [
        printable(" ".join(f"{code} {text}".split())) for code, own in words.items() for text in own
    ]


def _short(line: str) -> str:
    return line if len(line) <= _LONGEST_PREVIEW else f"{line[:_LONGEST_PREVIEW]}…"


def _leaves(stage: Settings) -> Iterator[str]:
    trained = "encoder" if stage.pretrains else "coding model"
    if stage.tune != "none" and not stage.pretrains:
        trained += " with its encoder"
    for row in Schedule(stage).planned:
        if what := _LEAVES.get(row.sum, f"counts of {row.sum}"):
            yield what.format(trained=trained)
    if stage.stage != "pretrain" and not stage.private:
        yield "scores for each code, service and year that has enough patients"
    if stage.compare_alone:
        yield "scores of the model that each hospital would train alone"


def _protection(settings: Settings, policy: Policy, spent: float | None) -> str:
    if (asked := settings.dp.epsilon) is None:
        return (
            "No differential privacy, so the model can memorise. "
            f'"Enough patients" is at least {policy.min_support}.'
        )
    most = min(asked + settings.dp.spare_epsilon, policy.dp.job_epsilon or float("inf"))
    limit = f"ε = {policy.dp.epsilon:g}" if policy.dp.epsilon else "none"
    why = f" It waits because earlier runs add up to ε = {spent:.1f} already." if spent else ""
    return (
        f"Differential privacy: all but the number of patients has noise, and costs each patient "
        f"at most ε = {most:g}. This site's lifetime limit: {limit}. An approval serves one run."
        f"{why}"
    )
