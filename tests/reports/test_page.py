import pytest

from fedicd.corpus.notes import Note
from fedicd.filing.sheet import Change, Entry, Question, Sheet
from fedicd.models.suggestion import Evidence, Prediction, Suggestion
from fedicd.reports.suggestions.destination import Destination
from tests.browser import needs_chromium, open_browser

pytestmark = needs_chromium

MARKUP = "</script><script>window.ran=1</script><img src=x onerror='window.ran=1'><!--<script>"
TEXT = f"\n🙂👩‍⚕️\r\n\0\x1b[2J\u202e{MARKUP} diabetes tipo 2" + "\nControl." * 200 + " HTA"


def found(code, score, suggested, *quotes, title="Title"):
    spans = [Evidence(TEXT.index(quote), TEXT.index(quote) + len(quote)) for quote in quotes]
    return Suggestion(code, score, suggested, title, spans)


CODES = [
    found("E11", 0.9, False, "diabetes"),
    found("E11.9", 0.8, True, "diabetes tipo 2", title=MARKUP),
    found("I10", 0.7, True, "HTA", "tipo"),
    found("R69", 0.1, False),
]


@pytest.fixture(scope="module")
def browser():
    with open_browser() as started:
        yield started


@pytest.fixture
def page(browser, tmp_path):
    others = [(Note(f"n{number}", "Sin hallazgos."), Prediction([])) for number in range(2, 3001)]
    with Destination(tmp_path / "page.html").writing() as write:
        write([(Note(MARKUP, TEXT), Prediction(CODES)), *others], 0.4)
    browser.open(tmp_path / "page.html")
    yield browser
    assert browser.heard("Runtime.exceptionThrown") == []


def test_choosing_a_code_marks_its_evidence_and_scrolls_to_it(page):
    assert page.texts("#suggested .code") == ["E11.9", "I10"]
    assert page.texts("#others .code") == ["E11", "R69"]
    assert "The more specific E11.9 is suggested" in page.texts("#others .words")[0]
    assert page.texts("mark") == []
    page.click('button[data-row="1"]')
    assert "".join(page.texts("mark")) == "diabetes tipo 2"
    page.click('button[data-row="0"]')
    assert page.texts("mark") == ["diabetes"]
    page.click("#text mark + span")
    assert page.texts('[aria-pressed="true"] .code') == ["E11.9"]
    page.click('button[data-row="2"]')
    assert page.texts("mark") == ["tipo", "HTA"]
    pane, mark = page.box("#note"), page.box("mark:last-child")
    assert pane["top"] < mark["top"] < mark["bottom"] < pane["bottom"]
    page.click('button[data-row="3"]')
    assert page.texts("mark") == []


def test_markup_and_control_characters_stay_text(page):
    page.click('button[data-row="1"]')
    assert page.texts("#id") + page.texts("#suggested .title")[:1] == [MARKUP, MARKUP]
    (shown,) = page.texts("#text")
    assert shown.startswith(f"\n🙂👩‍⚕️\n<U+0000><U+001B>[2J<U+202E>{MARKUP} diabetes")
    assert page.value("[window.ran ?? 0, document.images.length]") == [0, 0]
    assert len(page.heard("Network.requestWillBeSent")) == 1
    assert page.heard("Log.entryAdded") == []


def test_the_page_would_not_run_a_script_that_got_into_it(page):
    page.value(
        "document.body.append(Object.assign("
        "document.createElement('script'), {textContent: 'window.ran = 1'}))"
    )
    assert page.value("window.ran") is None


def test_the_keyboard_reaches_every_code_and_any_of_thousands_of_notes(page):
    chosen = []
    for key in ["ArrowDown"] * 5 + ["ArrowUp"]:
        page.press(key)
        chosen += page.texts('[aria-pressed="true"]:focus .code')
    assert chosen == ["E11.9", "I10", "E11", "R69", "R69", "E11"]
    page.press("Tab")
    page.press("Enter")
    assert page.texts('[aria-pressed="true"] .code') == ["R69"]
    page.press("ArrowRight")
    page.click("#next")
    assert page.texts("#id, #text, .code") == ["n3", "Sin hallazgos."]
    assert page.box("#none")["height"] > 0
    for query, note in [("N2999", "n2999"), ("n29", "n29"), ("e11", MARKUP)]:
        page.value("document.getElementById('find').select()")
        page.call("Input.insertText", text=query)
        page.press("Enter")
        assert page.texts("#id") == [note]


def test_the_sheet_comes_first_with_its_questions_and_what_the_rules_took_off(browser, tmp_path):
    filed = Sheet(
        "S72.009A",
        ["S72.009A", "I10"],
        ["0QS636Z"],
        [Change("E11.9", "denied", "removed", None, "The note denies it.", [])],
        [Question("S72.009A", "side", "Which side?", ["S72.001A", "S72.002A"], [])],
        [Entry(code, MARKUP, CODES[2].evidence[:1]) for code in ("S72.009A", "I10", "0QS636Z")],
    )
    with Destination(tmp_path / "sheet.html").writing() as write:
        write([(Note("n1", TEXT), Prediction(CODES, [], filed))], 0.4)
    browser.open(tmp_path / "sheet.html")
    lists = ("principal", "diagnosis", "procedure", "question", "suggested", "others")
    shown = [browser.texts(f"#{name} .code") for name in lists]
    assert shown == [["S72.009A"], ["I10"], ["0QS636Z"], ["S72.009A"], ["E11.9"], ["E11", "R69"]]
    assert "Which side? S72.001A, S72.002A" in browser.texts("#question .words")[0]
    assert "The note denies it." in browser.texts("#suggested .words")[0]
    browser.click("#principal button")
    assert browser.texts("mark") == ["HTA"]
    assert browser.heard("Runtime.exceptionThrown") == []
