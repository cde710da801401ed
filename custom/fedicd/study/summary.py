"""A cell's runs as means and deviations over its seeds."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from fedicd.evaluation.frequency import BANDS, f1_by_frequency
from fedicd.evaluation.gain import paired_gain
from fedicd.evaluation.scores import CodeRow
from fedicd.job import catalogue_for
from fedicd.reports.translation import SOURCE, translations
from fedicd.study.division import ONE_CORPUS, coded, together
from fedicd.study.runs import Result, Run

Done = Sequence[tuple[Run, Result]]
Estimate = dict[str, float | None]

BEST_ALONE = "best_alone"
_UNLISTED = ("codes", "format", "by_patient")
_SINGLE_VIEWS = ("per_row", "per_text")
_NAMED_VIEWS = ("levels", "sites", "services", "periods")


def views_of(result: Mapping[str, Any]) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    """The kind, name and scores of each."""
    yield from ((kind, "", result[kind]) for kind in _SINGLE_VIEWS if kind in result)
    for kind in _NAMED_VIEWS:
        yield from ((kind, name, scores) for name, scores in result.get(kind, {}).items())


def estimate(values: Iterable[float]) -> Estimate:
    """The deviation is the sample's, so one seed has none."""
    found = list(values)
    deviation = round(statistics.stdev(found), 4) if len(found) > 1 else None
    return {"mean": round(statistics.fmean(found), 4), "sd": deviation}


def _over_seeds(seeds: Sequence[Sequence[Result]]) -> dict[str, Any]:
    """Each seed's results are averaged first. Only `alone` has more than one."""
    values: dict[tuple[str, str, str], dict[int, list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for seed, results in enumerate(seeds):
        for kind, name, scores in (view for result in results for view in views_of(result)):
            for metric, value in scores.items():
                values[kind, name, metric][seed].append(value)
    found: dict[str, Any] = {}
    for (kind, name, metric), by_seed in values.items():
        view = found.setdefault(kind, {})
        view = view.setdefault(name, {}) if name else view
        view[metric] = estimate(map(statistics.fmean, by_seed.values()))
    return found


def _arms(done: Done, metric: str) -> dict[str, list[list[Result]]]:
    grouped: dict[str, dict[int, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for run, result in done:
        grouped[run.arm][run.seed].append(result)
    arms = {arm: list(by_seed.values()) for arm, by_seed in grouped.items()}
    if "alone" in arms:
        # Chosen on the test notes, seed by seed, which favours training alone.
        arms[BEST_ALONE] = [[max(own, key=lambda r: r["per_row"][metric])] for own in arms["alone"]]
    return {arm: arms[arm] for arm in ("alone", BEST_ALONE, "federated", "pooled") if arm in arms}


def _paired(
    arms: Mapping[str, list[list[Result]]],
    other: str,
    compare: Callable[[float, float], float | None],
) -> dict[str, dict[str, Estimate]]:
    """Federated against another arm, seed by seed, in every metric."""
    found: dict[str, dict[str, Estimate]] = {}
    pairs = list(zip(arms.get("federated", ()), arms.get(other, ()), strict=False))
    for view in _SINGLE_VIEWS if pairs else ():
        for metric in pairs[0][0][0].get(view, {}).keys() - {"notes", "patients"}:
            values = [
                compare(own[view][metric], theirs[view][metric]) for (own,), (theirs,) in pairs
            ]
            if None not in values:
                found.setdefault(view, {})[metric] = estimate(v for v in values if v is not None)
    return {view: dict(sorted(metrics.items())) for view, metrics in found.items()}


def _curve(seeds: Sequence[Sequence[Result]], metric: str) -> list[list[float]]:
    values: dict[int, list[float]] = defaultdict(list)
    for entry in (e for results in seeds for result in results for e in result["rounds"]):
        if entry["validation"] and metric in entry["validation"]:
            values[entry["round"]].append(entry["validation"][metric])
    return [[number, round(statistics.fmean(own), 4)] for number, own in sorted(values.items())]


def _by_frequency(seeds: Sequence[Sequence[Result]], counts: Counter[str]) -> dict[str, Estimate]:
    each = [f1_by_frequency((CodeRow(**row) for row in own[0]["codes"]), counts) for own in seeds]
    return {
        band: estimate(f1[band] for f1 in each) for band in BANDS if all(band in f1 for f1 in each)
    }


def _by_code(
    run: Run, arms: Mapping[str, list[list[Result]]], counts: Counter[str]
) -> list[dict[str, Any]]:
    settings, system = run.job.settings, run.job.settings.labels.label_system
    catalogue, rows = catalogue_for(settings, run.job), {}
    scores: dict[tuple[str, str], list[float]] = defaultdict(list)
    for arm, seeds in arms.items():
        for row in (CodeRow(**row) for (result,) in seeds for row in result["codes"]):
            if row.patients:
                scores[row.code, arm].append(row.f1)
                rows[row.code] = row
    return [
        {
            "code": system.shown(code),
            "title": catalogue.describe(code) if system.published else "",
            "training_notes": counts[code],
            "test_notes": row.true + row.missed,
            **{arm: round(statistics.fmean(scores[code, arm] or [0]), 4) for arm in arms},
        }
        for code, row in rows.items()
    ]


def _on_own_patients(done: Done, metric: str) -> dict[str, dict[str, Estimate]]:
    """What each hospital gains, where the test notes are the hospitals' own."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run, result in done:
        for site, scores in result.get("sites", {}).items():
            if run.site in (None, site):
                values[site][run.arm].append(scores[metric])
    return {
        site: {arm: estimate(own) for arm, own in arms.items()} for site, arms in values.items()
    }


def _hospitals(done: Done) -> dict[str, dict[str, Any]]:
    """Each one's own model against training alone. The seeds share their test notes."""
    counts: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for run, result in done:
        for site, own in result["by_patient"].items():
            counts[site][run.arm].append(own)
    return {
        site: asdict(
            paired_gain(
                np.sum(arms["federated"], axis=0),
                np.sum(arms["alone"], axis=0),
                len(done[0][0].own_test(site)),
            )
        )
        for site, arms in counts.items()
        if len(arms) == 2
    }


def headline(hospitals: Mapping[str, Mapping[str, Any]], language: str = SOURCE) -> str:
    """Whoever loses comes first."""
    _, ngettext = translations(language).gettext, translations(language).ngettext
    parts = []
    for verdict in ("loses", "gains", "too few notes to tell"):
        sites = [site for site, row in hospitals.items() if row["verdict"] == verdict]
        if not sites:
            continue
        count, names = len(sites), {"others": ", ".join(sites[:-1]), "last": sites[-1]}
        if verdict == "loses":
            every = _("Every hospital loses by joining.")
            some = ngettext(
                "Hospital %(sites)s loses by joining.",
                "Hospitals %(sites)s lose by joining.",
                count,
            )
        elif verdict == "gains":
            every = _("Every hospital gains.")
            some = ngettext("Hospital %(sites)s gains.", "Hospitals %(sites)s gain.", count)
        else:
            every = _("There are too few notes to tell for any hospital.")
            some = ngettext(
                "There are too few notes to tell for hospital %(sites)s.",
                "There are too few notes to tell for hospitals %(sites)s.",
                count,
            )
        named = _("%(others)s and %(last)s") % names if count > 1 else sites[0]
        parts.append(every if count == len(hospitals) else some % {"sites": named})
    return " ".join(parts)


def summarise(done: Done, metric: str | None) -> dict[str, Any]:
    first = done[0][0]
    settings = first.cell.local.job.settings
    system, level = settings.labels.label_system, settings.labels.level
    metric = metric or system.headline
    arms = _arms(done, metric)
    singles = {arm: seeds for arm, seeds in arms.items() if arm != "alone"}
    training = coded(together(first.division.train))
    counts = Counter(c for note in training for c in system.all_at_level(note.codes or (), level))
    widest = (arms.get("pooled") or arms.get("federated") or arms[BEST_ALONE])[0][0]
    followed = settings.selection
    sites = [] if first.division.is_partitioned or "alone" not in arms else first.division.train
    return {
        "choices": dict(first.cell.choices),
        "metric": metric,
        "design": first.cell.design.model_dump(mode="json"),
        "settings": settings.model_dump(mode="json"),
        "notes": first.division.sizes(),
        "labels": {"codes": len(first.task.labels), "reduced": first.task.is_reduced},
        "duplicates": widest["duplicates"],
        "epsilon": max((r["epsilon"] for _, r in done if r["epsilon"] is not None), default=None),
        "arms": {arm: _over_seeds(seeds) for arm, seeds in arms.items()},
        "alone": {
            site: _over_seeds([[result] for run, result in done if run.site == site])
            for site in sites
        },
        "gain": _paired(arms, BEST_ALONE, lambda own, alone: own - alone),
        "locality_cost": _paired(
            arms, "pooled", lambda own, pooled: 1 - own / pooled if pooled else None
        ),
        "hospitals": _hospitals(done),
        "tested_on_own_patients": ONE_CORPUS not in first.task.test,
        "on_own_patients": _on_own_patients(done, metric),
        "curves": {
            "metric": followed,
            "arms": {
                arm: _curve(seeds, followed) for arm, seeds in arms.items() if arm != BEST_ALONE
            },
        },
        "by_frequency": {arm: _by_frequency(seeds, counts) for arm, seeds in singles.items()},
        "codes": _by_code(first, singles, counts),
        "runs": [
            {"arm": run.arm, "site": run.site, "seed": run.seed}
            | {name: value for name, value in result.items() if name not in _UNLISTED}
            for run, result in done
        ],
    }
