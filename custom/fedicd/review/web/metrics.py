"""For Prometheus. They are gauges, since reopening or deleting a sheet takes its counts away."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from fedicd.review.service import Service
from fedicd.review.store.statistics import Statistics
from fedicd.review.web.visit import Visiting
from fedicd.telemetry.scrape import Scrape

router = APIRouter()

METRICS = {
    "fedicd_review_notes": "Notes in the worklist, by state: new, draft or signed.",
    "fedicd_review_notes_waiting": "Notes that the model has yet to code.",
    "fedicd_review_sheets_signed": "Sheets that were signed in this service.",
    "fedicd_review_codes": "Codes of signed sheets, by what the coder did with the model's draft.",
    "fedicd_review_code_corrections": "How often the most corrected codes were added or rejected.",
    "fedicd_review_model_running": "1 while a model is running, with its name.",
    "fedicd_review_imports_failed": "Exports in the watched folder that could not be read.",
}
_MOST_CODES = 20
# Those who watch Prometheus need not be allowed to know a patient's rare diagnosis.
_FEWEST_PATIENTS = 5


class _Collector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        scrape, counted = Scrape(METRICS), Statistics(self._service.database)
        for state, count in counted.notes_by_state().items():
            scrape.add("fedicd_review_notes", count, state=state)
        scrape.add("fedicd_review_notes_waiting", counted.waiting())
        totals = counted.totals()
        scrape.add("fedicd_review_sheets_signed", totals["notes"])
        for outcome in ("accepted", "added", "rejected"):
            scrape.add("fedicd_review_codes", totals[outcome], outcome=outcome)
        for row in counted.most_corrected(_MOST_CODES, fewest_patients=_FEWEST_PATIENTS):
            for outcome in ("added", "rejected"):
                name = "fedicd_review_code_corrections"
                scrape.add(name, row[outcome], code=row["code"], outcome=outcome)
        model = self._service.dispatcher.model
        scrape.add("fedicd_review_model_running", bool(model), model=model.name if model else "")
        scrape.add("fedicd_review_imports_failed", counted.failed_imports())
        yield from scrape.families()


@router.get("/metrics")
def metrics(visit: Visiting) -> Response:
    registry = CollectorRegistry()
    registry.register(_Collector(visit.service))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
