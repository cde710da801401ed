from unittest import mock

import pytest

from fedicd.reports.job_report import JobReport
from fedicd.reports.results import write_report
from tests.browser import serious_findings
from tests.scenes import REPOSITORY

MARKUP = '"></template><img src=x><script>window.ran=1</script>'


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    made = JobReport.read(REPOSITORY / "tests/released/1/federations/standard/uninterrupted")
    made.settings = made.settings.model_copy(update={"name": MARKUP})
    made.test = made.final_scores | {"micro_recall": 0.625, "micro_precision": 0.75}
    made.warn(MARKUP)
    write_report(folder, made, mock.Mock(describe=lambda code: MARKUP))
    return folder / "report.html"


@pytest.mark.parametrize(
    ("locale", "language", "title", "row", "share"),
    [
        ("de-DE", "en", "fedicd report", "Micro 0.750 0.625", "75%"),
        ("es-ES", "es", "resultados de fedicd", "Micro 0,750 0,625", "75\xa0%"),
    ],
)
def test_a_report_is_in_the_browsers_language_and_names_stay_text(
    visit, report, locale, language, title, row, share
):
    page = visit(report, locale)
    assert (page.get_attribute("html", "lang"), page.title()) == (language, f"{MARKUP}: {title}")
    assert row in " ".join(page.inner_text("body").split())
    assert page.text_content(".verdict strong:last-child") == share
    assert page.locator("h1").text_content().startswith(MARKUP)
    assert page.locator(".warning").last.text_content() == MARKUP
    assert page.evaluate("[window.ran ?? 0, document.images.length]") == [0, 0]
    assert serious_findings(page) == []


def test_without_scripts_a_report_is_in_english(visit, report):
    page = visit(report, "es-ES", java_script_enabled=False)
    assert page.locator("h2").all_inner_texts()[-1] == "What the figures mean"
