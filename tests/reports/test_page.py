import io

import pytest
from pypdf import PdfReader

from fedicd.corpus.notes import Note
from fedicd.filing.sheet import REASONS, Change, Entry, Question, Sheet
from fedicd.models.suggestion import Evidence, Prediction, Suggestion
from fedicd.reports.suggestions.destination import Destination
from tests.browser import serious_findings

MARKUP = "</script><script>window.ran=1</script><img src=x onerror='window.ran=1'><!--<script>"
TEXT = f"\n🙂👩‍⚕️\r\n\0\x1b[2J\u202e{MARKUP} diabetes tipo 2" + "\nControl." * 200 + " HTA"
CHOSEN = '[aria-pressed="true"] .code'


def found(code, score, suggested, *quotes, title="Title"):
    spans = [Evidence(TEXT.index(quote), TEXT.index(quote) + len(quote)) for quote in quotes]
    return Suggestion(code, score, suggested, title, spans)


CODES = [
    found("E11", 0.9, False, "diabetes"),
    found("E11.9", 0.8, True, "diabetes tipo 2", title=MARKUP),
    found("I10", 0.7, True, "HTA", "tipo"),
    found("R69", 0.1, False),
]
SHEET = Sheet(
    "S72.009A",
    ["S72.009A", "I10"],
    ["0QS636Z"],
    [
        Change("E11.9", "denied", "removed", None, REASONS["denied"], []),
        Change("S72.009A", "stated", "added", None, REASONS["stated"], []),
    ],
    [Question("S72.009A", "side", "Which side?", ["S72.001A", "S72.002A"], [])],
    [Entry(code, MARKUP, CODES[2].evidence[:1]) for code in ("S72.009A", "I10", "0QS636Z")],
)


def written(folder, predictions):
    with Destination(folder / "page.html").writing() as write:
        write(predictions, 0.4)
    return folder / "page.html"


def plain(name, *codes):
    return Note(name, "Sin hallazgos."), Prediction([found(code, 0.9, True) for code in codes])


@pytest.fixture(scope="module")
def thousands(tmp_path_factory):
    others = [plain(f"n{number}") for number in range(2, 3001)]
    first = Note(MARKUP, TEXT), Prediction(CODES)
    last = [plain("ab-17", "N30.01", "E11.9"), plain("AB-17"), plain("2024-0017")]
    return written(tmp_path_factory.mktemp("thousands"), [first, *others, *last])


@pytest.fixture
def page(visit, thousands):
    return visit(thousands)


@pytest.fixture
def with_sheet(tmp_path):
    return written(tmp_path, [(Note("episode-4711", TEXT), Prediction(CODES, [], SHEET))])


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def search(page, query):
    page.fill("#find", query)
    page.keyboard.press("Enter")
    return page.text_content("#id")


def in_sight(page):
    pane = page.locator("#note").bounding_box()
    return [
        mark.text_content()
        for mark in page.locator("mark").all()
        if 0 < mark.bounding_box()["y"] - pane["y"] < pane["height"]
    ]


def test_choosing_a_code_marks_its_evidence_and_scrolls_to_it(page):
    assert texts(page, "#suggested .code") == ["E11.9", "I10"]
    assert texts(page, "#others .code") == ["E11", "R69"]
    assert "The more specific E11.9 is suggested" in texts(page, "#others .words")[0]
    assert texts(page, "mark") == []
    page.click('button[data-row="1"]')
    assert "".join(texts(page, "mark")) == "diabetes tipo 2"
    page.click('button[data-row="0"]')
    assert texts(page, "mark") == ["diabetes"]
    page.click("#text mark + span")
    assert texts(page, CHOSEN) == ["E11.9"]
    page.click('button[data-row="2"]')
    assert (texts(page, "mark"), in_sight(page)) == (["tipo", "HTA"], ["HTA"])
    page.click('button[data-row="3"]')
    assert texts(page, "mark") == []


def test_markup_and_control_characters_stay_text_and_no_other_script_would_run(page):
    page.click('button[data-row="1"]')
    assert texts(page, "#id") + texts(page, "#suggested .title")[:1] == [MARKUP, MARKUP]
    (shown,) = texts(page, "#text")
    assert shown.startswith(f"\n🙂👩‍⚕️\n<U+0000><U+001B>[2J<U+202E>{MARKUP} diabetes")
    assert page.console_messages() == []
    page.evaluate(
        "document.body.append(Object.assign("
        "document.createElement('script'), {textContent: 'window.ran = 1'}))"
    )
    assert page.evaluate("[window.ran ?? 0, document.images.length]") == [0, 0]


def test_the_keyboard_reaches_every_code_and_any_of_thousands_of_notes(page):
    chosen = []
    for key in ["ArrowDown"] * 5 + ["ArrowUp"]:
        page.keyboard.press(key)
        chosen += texts(page, '[aria-pressed="true"]:focus .code')
    assert chosen == ["E11.9", "I10", "E11", "R69", "R69", "E11"]
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert texts(page, CHOSEN) == ["R69"]
    page.keyboard.press("ArrowRight")
    page.click("#next")
    assert texts(page, "#id, #text, .code") == ["n3", "Sin hallazgos."]
    assert page.is_visible("#none")
    assert [search(page, query) for query in ("N2999", "n29")] == ["n2999", "n29"]


def test_a_code_is_found_in_any_spelling(page):
    spellings = ["E119", "e11.9", " e11 9 ", "E11,9", "e11"]
    assert [search(page, each) for each in spellings] == ["ab-17", MARKUP] * 2 + ["ab-17"]
    assert texts(page, CHOSEN) == ["E11.9"]


def test_a_missing_id_opens_no_other_note(page):
    # Part of an id, of a code, an id that spells a code, and one that might be either of two.
    for query in ("2024-001", "b-17", "N", "n3001", "Ab-17"):
        assert search(page, query) == MARKUP
        assert f" {query}." in page.text_content("#status")
    assert [search(page, query) for query in ("N30.01", "AB-17")] == ["ab-17", "AB-17"]


def test_the_arrow_keys_work_after_a_search_or_a_number(page):
    for box, typed in [("#find", "n7"), ("#find", "missing"), ("#position", "9")]:
        page.fill(box, typed)
        page.keyboard.press("Enter")
        before = int(page.text_content("#id")[1:])
        for key in ("ArrowRight", "ArrowRight", "ArrowLeft"):
            page.keyboard.press(key)
        assert page.text_content("#id") == f"n{before + 1}"
    search(page, "ab-17")
    page.keyboard.press("ArrowDown")
    assert texts(page, CHOSEN) == ["N30.01"]
    # While typing, they move the caret.
    page.fill("#find", "n5")
    page.keyboard.press("ArrowLeft")
    page.keyboard.type("1\n")
    assert page.text_content("#id") == "n15"


def test_the_arrow_keys_work_after_a_click(page):
    for clicked, code in [("#text", "E11.9"), ("#find", "I10"), ("#position", "E11")]:
        page.click(clicked, position={"x": 5, "y": 5})
        page.keyboard.press("ArrowDown")
        assert texts(page, CHOSEN) == [code]


def test_evidence_out_of_sight_is_pointed_to(page):
    pointers = "#note button:visible"
    page.click('button[data-row="2"]')
    assert texts(page, pointers) == ["↑ More evidence above: 1"]
    page.click(pointers)
    assert (in_sight(page), texts(page, pointers)) == (["tipo"], ["↓ More evidence below: 1"])
    page.press('button[data-row="2"]', "Enter")
    assert in_sight(page) == ["HTA"]
    page.click('button[data-row="1"]')
    assert texts(page, pointers) == []


def test_clicking_weaker_evidence_does_not_scroll_away_from_it(visit, tmp_path):
    page = visit(written(tmp_path, [(Note("n1", TEXT), Prediction(CODES[2:3]))]))
    page.click("#text span:has-text('tipo')")
    assert (texts(page, CHOSEN), in_sight(page)) == (["I10"], ["tipo"])


def test_every_printed_sheet_has_the_id(visit, with_sheet):
    sheets = [own.extract_text() for own in PdfReader(io.BytesIO(visit(with_sheet).pdf())).pages]
    assert len(sheets) > 2
    assert [sheet.count("episode-4711") for sheet in sheets] == [1] * len(sheets)
    assert ("".join(sheets).count("Control."), "0QS636Z" in "".join(sheets)) == (200, True)


@pytest.mark.parametrize(
    ("locale", "language", "heading", "score", "remarks"),
    [
        (
            "fr-FR",
            "en",
            "Principal diagnosis",
            "0.80",
            ["Added. The note states it.", "Which side?", "The note denies it."],
        ),
        (
            "es-MX",
            "es",
            "Diagnóstico principal",
            "0,80",
            ["Añadido. Consta en el informe.", "¿Cuál es la lateralidad?", "El informe lo niega."],
        ),
    ],
)
def test_the_sheet_its_questions_and_what_the_rules_took_off_are_in_the_browsers_language(
    visit, with_sheet, locale, language, heading, score, remarks
):
    page = visit(with_sheet, locale)
    lists = ("principal", "diagnosis", "procedure", "question", "suggested", "others")
    shown = [texts(page, f"#{name} .code") for name in lists]
    assert shown == [["S72.009A"], ["I10"], ["0QS636Z"], ["S72.009A"], ["E11.9"], ["E11", "R69"]]
    assert page.get_attribute("html", "lang") == language
    assert texts(page, "#principal-heading, #suggested .score") == [heading, score]
    added, asked, removed = texts(page, ":is(#principal, #question, #suggested) .words")
    assert added.endswith(remarks[0])
    assert asked.endswith(f"{remarks[1]} S72.001A, S72.002A")
    assert removed.endswith(remarks[2])
    page.click("#principal button")
    assert texts(page, "mark") == ["HTA"]
    search(page, "missing")
    assert serious_findings(page) == []


def test_a_selection_in_the_note_is_in_the_offsets_of_evidence(page):
    page.click('button[data-row="1"]')
    for words in ("🙂👩‍⚕️\r\n\0", "\u202e</script>", "betes ti", "2\nControl", "HTA"):
        span = {"start": TEXT.index(words), "end": TEXT.index(words) + len(words)}
        assert page.evaluate("span => (view.select(span), view.selection())", span) == span
    page.dblclick("#text > :last-child")
    assert page.evaluate("view.words(view.selection())") == "HTA"
    page.click("h1")
    assert page.evaluate("view.selection()") is None
