"""A study's files: JSON, three tables and the report."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedicd.files import write_file
from fedicd.icd.labels import system_for
from fedicd.reports.any_language import render_report
from fedicd.reports.metric_names import METRICS
from fedicd.reports.suggestions.spreadsheet import as_cell
from fedicd.reports.translation import translatable
from fedicd.study.summary import BEST_ALONE, headline, views_of

Row = dict[str, Any]

ARMS = {
    "federated": translatable("Federated"),
    "pooled": translatable("Pooled"),
    BEST_ALONE: translatable("Best alone"),
    "alone": translatable("Mean alone"),
}
_CODES_SHOWN = 12
# With fewer test notes, a code's F1 jumps between 0 and 1 by chance.
_FEWEST_NOTES_OF_A_CODE = 3


def write_study(out: Path, study: Mapping[str, Any]) -> None:
    cells = study["cells"]
    write_file(out / "study.json", json.dumps(study, indent=1, ensure_ascii=False) + "\n")
    for name, rows_of in (
        ("runs", _run_rows),
        ("summary", _summary_rows),
        ("codes", lambda c: c["codes"]),
    ):
        rows = [
            {"cell": n, **cell["choices"], **row}
            for n, cell in enumerate(cells, 1)
            for row in rows_of(cell)
        ]
        write_file(out / f"{name}.csv", _as_csv(rows))
    page = render_report(
        __package__,
        "study.html",
        study=study,
        ARMS=ARMS,
        METRICS=METRICS,
        headline=headline,
        dots=_dots,
        apart=_furthest_apart,
        system_for=system_for,
    )
    write_file(out / "report.html", page)


def _run_rows(cell: Mapping[str, Any]) -> Iterator[Row]:
    for run in cell["runs"]:
        about = {n: run[n] for n in ("arm", "site", "seed", "best_round", "threshold", "epsilon")}
        for kind, name, scores in views_of(run):
            yield about | {"view": kind, "group": name, **scores}


def _summary_rows(cell: Mapping[str, Any]) -> Iterator[Row]:
    compared = {name: cell[name] for name in ("gain", "locality_cost")}
    alone = {f"alone {site}": views for site, views in cell["alone"].items()}
    for arm, views in (alone | cell["arms"] | compared).items():
        for kind, name, scores in views_of(views):
            for metric in (metric for metric in METRICS if metric in scores):
                yield {"arm": arm, "view": kind, "group": name, "metric": metric, **scores[metric]}


def _as_csv(rows: Sequence[Row]) -> str:
    def cell(value: Any) -> Any:
        is_text = isinstance(value, str) and not re.fullmatch(r"\d+(\.\d+)?", value)
        return as_cell(value, ";") if is_text else value

    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
    # Without the mark, Excel garbles the titles' accents.
    return f"\ufeff{buffer.getvalue()}"


def _dots(estimates: Iterable[tuple[str, str, Mapping[str, float | None]]]) -> dict[str, Any]:
    """From each row's label, series and estimate."""
    rows: dict[str, Any] = {}
    for label, series, own in estimates:
        rows.setdefault(label, {})[series] = own["mean"], own["sd"] or 0
    return rows


def _furthest_apart(codes: Sequence[Row], other: str, series: str) -> dict[str, Any]:
    """The codes whose federated F1 differs most from another arm's, either way."""
    differences = sorted(
        (
            (row["federated"] - row[other], f"{row['code']} {row['title']}".strip())
            for row in codes
            if other in row
            and "federated" in row
            and row["test_notes"] >= _FEWEST_NOTES_OF_A_CODE
            and row["federated"] != row[other]
        ),
        reverse=True,
    )
    half = _CODES_SHOWN // 2
    shown = (
        differences
        if len(differences) <= _CODES_SHOWN
        else differences[:half] + differences[-half:]
    )
    return {label: {series: (difference,)} for difference, label in shown}
