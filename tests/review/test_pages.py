"""Coders at work, in real Chromium."""

import contextlib
import csv
import re
import subprocess

import pytest
from playwright.sync_api import expect

from fedicd.review.store.database import Database
from tests.browser import chromium, serious_findings
from tests.review.serving import SCRIPT, Served, fresh
from tests.scenes import BIN

REPORT = (
    "😀 ANTECEDENTES: HTA. Sin datos de epilepsia.\r\n"
    "EVOLUCIÓN: Mujer de 80 años. Presenta fiebre. Se realiza apendicectomía laparoscópica. "
    "Tiene la pierna tonta.\n"
    "JUICIO CLÍNICO: Neumonía. Anemia. HTA. Fractura de cuello de fémur."
)
DRAFTED = ["J18.9", "D64.9", "S72.009A", "I10"]
WORDS = {
    "en": {
        "signed": "Signed by",
        "saved": "Saved.",
        "taken": "not among them",
        "added": "added",
    },
    "es": {
        "signed": "Firmado por",
        "saved": "Guardada.",
        "taken": "no figura entre ellos",
        "added": "añadió",
    },
}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def sign_in(browser):
    faults = []

    def opened(service, name=None, language="en", role="coder"):
        context = contexts.enter_context(
            browser.new_context(locale=language, permissions=["clipboard-read", "clipboard-write"])
        )
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        page.on("request", lambda own: own.url.startswith(service.url) or faults.append(own.url))
        page.goto(service.link(name or fresh("coder"), role))
        return page

    with contextlib.ExitStack() as contexts:
        yield opened
    assert faults == []


def codes(page, group):
    return page.locator(f"#{group} .row > b")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def go_to(page, code, group="diagnoses"):
    """With the arrow keys."""
    press(page, *["ArrowUp"] * 12)
    for _ in range(12):
        if page.locator(f"#{group} .row:focus > b").all_inner_texts() == [code]:
            return
        press(page, "ArrowDown")
    pytest.fail(f"{code} is not among {codes(page, group).all_inner_texts()}")


def pick(page, typed, code):
    page.keyboard.type(typed)
    expect(page.locator("#picker-list b", has_text=code).first).to_be_visible()
    while page.locator("#picker-list [aria-selected=true] b").inner_text() != code:
        press(page, "ArrowDown")
    press(page, "Enter")


def filed(service, identifier):
    return service.program().get(f"/v1/notes/{identifier}/review").json()


def code_by_keyboard(page, language):
    words = WORDS[language]
    press(page, "n")
    expect(codes(page, "diagnoses")).to_have_text(DRAFTED)
    assert page.evaluate("document.documentElement.lang") == language

    press(page, "a", "r")
    pick(page, "", "D64.89")
    expect(codes(page, "rejected")).to_have_text(["D64.9"])
    go_to(page, "I10")
    assert page.locator("#text mark").all_inner_texts() == ["HTA", "HTA"]
    before = page.locator("mark.current").bounding_box()
    press(page, "ArrowRight")
    assert page.locator("mark.current").bounding_box() != before
    press(page, "x")
    expect(codes(page, "rejected")).to_have_text(["D64.9", "I10"])
    press(page, "u", "o")

    go_to(page, "S72.009A", "questions")
    press(page, "a")
    pick(page, "", "S72.002A")
    expect(codes(page, "questions")).to_have_count(0)
    press(page, "p", "o", "o")

    press(page, "f")
    page.keyboard.type("PIERNA ton")
    press(page, "Enter", "d")
    pick(page, "migraña", "G43.909")
    press(page, "f")
    page.keyboard.type("apendicectomia lap")
    press(page, "Enter", "q")
    pick(page, "", "0DTJ4ZZ")

    press(page, "d")
    pick(page, "i509", "I50.9")
    expect(page.locator("#diagnoses .doubt")).to_contain_text("I11.0")
    assert serious_findings(page) == []
    press(page, "Control+z", "t")
    expect(page.locator("#taken")).to_contain_text(words["taken"])
    expect(page.locator("#diagnoses .doubt")).to_have_count(0)

    press(page, "c")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.split() == ["S72.002A", "J18.9", "D64.89", "I10", "G43.909", "0DTJ4ZZ"]
    press(page, "s")
    expect(page.locator("#remarks")).to_contain_text("I10")
    assert serious_findings(page) == []
    press(page, "Enter")
    expect(page.locator("#state")).to_contain_text(words["signed"])
    press(page, "h")
    expect(page.locator("#history")).to_contain_text(f"{words['added']} G43.909")


def test_a_note_is_coded_and_signed_by_keyboard_and_is_unchanged_after_a_restart(
    model, tmp_path, sign_in
):
    signed = {}
    with Served(model, tmp_path / "state") as service:
        for language in WORDS:
            identifier, _ = service.add(REPORT)
            code_by_keyboard(page := sign_in(service, language=language), language)
            signed[identifier] = page, filed(service, identifier)

    with Served(model, service.state, port=service.port) as service:
        for identifier, (page, sheet) in signed.items():
            page.reload()
            expect(codes(page, "diagnoses")).to_have_text(sheet["codes"])
            expect(page.locator("#state")).to_have_class("tag signed")
            assert filed(service, identifier) == sheet
            assert (sheet["principal"], sheet["procedures"]) == ("S72.002A", ["0DTJ4ZZ"])
            assert sheet["present_on_admission"] == {"I10": "yes", "S72.002A": "no"}
            quoted = {
                c: REPORT[own[0]["start"] : own[0]["end"]] for c, own in sheet["evidence"].items()
            }
            assert (quoted["G43.909"], quoted["D64.89"]) == ("pierna tonta", "Anemia")
            press(page, "x", "s")
            expect(page.locator("#state")).to_have_class("tag draft")
            assert filed(service, identifier)["codes"] == sheet["codes"]


@pytest.mark.parametrize("language", WORDS)
def test_two_coders_on_one_note_never_overwrite_each_other(served, sign_in, language):
    identifier, address = served.add(REPORT)
    first, second = (sign_in(served, name, language) for name in ("ana", "luis"))
    for page in (first, second):
        page.goto(served.url + address)
    expect(second.locator("#holder")).to_contain_text("ana")

    go_to(first, "I10")
    press(first, "x")
    expect(first.locator("#status")).to_have_text(WORDS[language]["saved"])
    go_to(second, "D64.9")
    press(second, "x")

    expect(second.locator("#alert")).to_contain_text(re.compile("ana .* J18.9 S72.009A I10"))
    expect(codes(second, "diagnoses")).to_have_text(["J18.9", "D64.9", "S72.009A"])
    assert filed(served, identifier)["codes"] == ["J18.9", "D64.9", "S72.009A"]
    go_to(second, "D64.9")
    press(second, "x")
    expect(second.locator("#status")).to_have_text(WORDS[language]["saved"])
    assert filed(served, identifier)["codes"] == ["J18.9", "S72.009A"]


@pytest.mark.parametrize("language", WORDS)
def test_a_script_in_a_note_or_a_title_stays_text_and_no_page_has_a_serious_finding(
    served, sign_in, language
):
    text, name = f"</script>{SCRIPT}<img src=x> Juicio clínico: obesidad.", f"{language}{SCRIPT}"
    _, address = served.add(text, id=name, patient=SCRIPT, service=SCRIPT)
    page = sign_in(served, language=language, role="supervisor")

    def look(*shown):
        for own in shown:
            expect(page.locator(own).first).to_contain_text(SCRIPT)
        assert (page.evaluate("window.ran"), page.locator("img").count()) == (None, 0)
        assert serious_findings(page) == []

    press(page, "f")
    page.keyboard.type(f"{SCRIPT}?\n")
    look(".problem")
    page.select_option("[name=service]", SCRIPT)
    page.locator("form[action='/'] button").click()
    look("tbody")
    page.goto(served.url + address)
    look("#text", "h1", "#diagnoses")
    press(page, "d")
    page.keyboard.type("E66.9")
    look("#picker-list")
    press(page, "Escape", "?")
    look()
    press(page, "Escape", "x", "s")
    page.locator("#confirm").click()
    expect(page.locator("#state")).to_have_class("tag signed")
    page.goto(f"{served.url}/statistics")
    look("#corrected")
    for path in ("models", "imports", "users", "account", "nowhere", "sign-in"):
        page.goto(f"{served.url}/{path}")
        look()


def test_words_selected_with_the_mouse_become_evidence(served, sign_in):
    (identifier, address), page = served.add(REPORT), sign_in(served)
    page.goto(served.url + address)
    page.locator("#diagnoses .row", has_text="I10").click()
    box = page.locator("#text [data-key]", has_text="Anemia").bounding_box()
    start, middle = REPORT.index("Anemia"), box["y"] + box["height"] / 2

    page.mouse.move(box["x"] + 1, middle)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 1, middle)
    page.mouse.up()
    page.locator("#as-evidence").click()

    expect(page.locator("#status")).to_have_text("Saved.")
    assert filed(served, identifier)["evidence"]["I10"][0] == {"start": start, "end": start + 6}


def test_edits_wait_through_a_lost_answer_and_an_ended_session(served, sign_in):
    (identifier, address), page = served.add(REPORT), sign_in(served, name := fresh("coder"))
    page.goto(served.url + address)
    # Until the alert has been seen, since it goes as soon as another try succeeds.
    losing = [True]
    page.route(
        "**/sheet", lambda route: (route.fetch(), route.abort()) if losing else route.continue_()
    )
    press(page, "x")
    expect(page.locator("#alert")).to_contain_text("does not answer")
    losing.clear()
    expect(page.locator("#status")).to_contain_text("Saved.")

    with contextlib.closing(Database(served.state)) as database, database.writing() as connection:
        connection.execute("DELETE FROM credentials WHERE user = ?", [name])
    press(page, "x")
    expect(page.locator("#alert")).to_contain_text("session has ended")
    other_tab = page.context.new_page()
    with page.expect_response(lambda answer: answer.status == 403):
        other_tab.goto(served.link(fresh("somebody-else")))
    with page.expect_response("**/sheet"):
        pass
    assert filed(served, identifier)["version"] == 1
    other_tab.goto(served.link(name))

    expect(page.locator("#status")).to_contain_text("Saved.")
    sheet = filed(served, identifier)
    assert (sheet["version"], sheet["codes"]) == (2, ["S72.009A", "I10"])


def test_the_printed_link_starts_a_supervisor_who_adds_a_coder_and_downloads_the_table(
    served, browser
):
    identifier, _ = served.add(REPORT)
    served.program().put(
        f"/v1/notes/{identifier}/review", json={"version": 0, "codes": ["I10"], "principal": "I10"}
    )
    with browser.new_context(locale="en") as context:
        page = context.new_page()
        page.goto(served.printed.strip())
        page.get_by_role("link", name="Choose a password").click()
        for label in ("New password, of", "The new password again"):
            page.get_by_label(label).fill("una contraseña larga")
        press(page, "Enter")
        expect(page.get_by_role("status")).to_contain_text("sign in as admin")
        page.get_by_role("button", name="Sign out").click()
        page.goto(f"{served.url}/statistics")
        page.get_by_label("Name").fill("admin")
        page.get_by_label("Password").fill("una contraseña larga")
        press(page, "Enter")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download as CMBD").click()
        with download.value.path().open(encoding="utf-8-sig") as file:
            assert {r["EPISODIO"]: r["D1"] for r in csv.DictReader(file, delimiter=";")}[
                identifier
            ] == "I10"
        page.get_by_role("link", name="Users").click()
        page.get_by_label("Name").fill("maría.josé")
        press(page, "Enter")
        invitation = page.locator(".secret").inner_text()
        assert served.client().get(invitation).status_code == 200
        page.goto(invitation)
        page.get_by_role("button", name="Sign in with this link").click()
        expect(page.locator("header")).to_contain_text("maría.josé")
        expect(page.get_by_role("link", name="Users")).to_have_count(0)


@pytest.mark.long
@pytest.mark.federation
def test_the_demo_ends_in_a_worklist_of_synthetic_reports(tmp_path, browser):
    command = [BIN / "fedicd", "demo", "--serve"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            page = browser.new_page()
            page.goto(next(line for line in demo.stdout if "/sign-in?" in line).strip())
            expect(page.locator("tbody tr")).to_have_count(8)
            press(page, "n")
            expect(codes(page, "diagnoses").first).to_have_text("S72.141A")
        finally:
            demo.terminate()
