"""The API and its guard, over HTTP to a real service."""

import contextlib
import json
import os
import re
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx2
import psutil
import pytest

from fedicd.review.store.database import Database
from fedicd.review.web import accounts, api, editing, limits, metrics, supervising, worklist
from tests.consortium import until
from tests.review.serving import Served, bytes_under, fresh
from tests.scenes import BIN, MARKER, fedicd, read_rows, succeed, write_rows
from tests.telemetry.prometheus import Monitor, needs_prometheus

NOTE = "Varón de 70 años con HTA. Sin datos de epilepsia. Juicio clínico: neumonía."
PASSWORD = "una contraseña larga"
ROUTES = sorted(
    (method, re.sub("{.*}", "1", route.path))
    for router in (
        api.health,
        *(m.router for m in (api, accounts, editing, metrics, supervising, worklist)),
    )
    for route in router.routes
    for method in route.methods
)


def review(identifier):
    return f"/v1/notes/{identifier}/review"


def test_suggest_gives_what_predict_does_and_stores_nothing(served, model, tmp_path):
    notes = [{"id": "a", "text": f"{NOTE} Firma solo{MARKER}."}, {"id": "ñ", "text": ""}]
    succeed(
        "predict", model, write_rows(tmp_path / "n.jsonl", notes), f"--out={tmp_path / 'p.jsonl'}"
    )

    answer = served.program().post("/v1/suggest", json={"notes": notes})

    assert answer.json() == {"notes": read_rows(tmp_path / "p.jsonl")}
    assert answer.json()["notes"][0]["sheet"]["principal"] == "J18.9"
    assert f"solo{MARKER}".encode() not in bytes_under(served.state)


def test_a_sheet_is_signed_once_for_each_version_and_keeps_its_evidence(served):
    program, (identifier, _) = served.program("historia"), served.add(NOTE, id="2027/ab 1")
    sheet = {
        "version": 0,
        "codes": ["i10", "J189"],
        "principal": "j18.9",
        "procedures": ["0qs636z"],
    }

    assert program.put(review(identifier), json=sheet | {"version": 1}).status_code == 409
    assert program.put(review(identifier), json=sheet).json()["version"] == 1
    assert program.put(review(identifier), json=sheet | {"codes": ["J18.9"]}).status_code == 409

    stored = program.get(review(identifier)).json()
    assert (stored["state"], stored["changed_by"]) == ("signed", "historia")
    assert (stored["codes"], stored["procedures"]) == (["J18.9", "I10"], ["0QS636Z"])
    assert [NOTE[own["start"] : own["end"]] for own in stored["evidence"]["I10"]] == ["HTA"]


def test_of_many_who_sign_one_version_at_once_exactly_one_succeeds(served):
    (identifier, _), programs = served.add(NOTE), [served.program() for _ in range(8)]

    def sign(program):
        return program.put(review(identifier), json={"version": 0, "codes": ["I10"]})

    with ThreadPoolExecutor(8) as pool:
        assert (
            sorted(answer.status_code for answer in pool.map(sign, programs)) == [200] + [409] * 7
        )


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ({"codes": ["250.00"]}, "250.00 is not a diagnosis code"),
        ({"codes": ["E11.999"]}, "This edition has no code E11.999"),
        ({"codes": ["I10"], "principal": "J18.9"}, "must be among the codes"),
        ({"codes": [], "procedures": ["88.72"]}, "88.72 is not a procedure code"),
        ({"codes": ["I10"], "evidence": {"I10": [{"start": 0, "end": 999}]}}, "not within"),
        ({"codes": ["I10"], "present_on_admission": {"J18.9": "yes"}}, "not on the sheet"),
        ({"codes": ["I10"], "principle": "I10"}, "principle"),
    ],
)
def test_a_sheet_that_could_not_be_filed_is_refused_with_the_cause(served, sheet, cause):
    program, (identifier, _) = served.program(), served.add(NOTE)

    answer = program.put(review(identifier), json={"version": 0, **sheet})

    assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text
    assert program.get(review(identifier)).json()["version"] == 0


@pytest.mark.parametrize(
    ("codes", "doubts"),
    [
        (["J18.9", "I10"], []),
        (["E11"], [("not_billable", "E11", None)]),
        (["B96.20", "N39.0"], [("never_first", "B96.20", None)]),
        (["E11.9", "E10.9"], [("excludes1", "E10.9", "E11.9")]),
        (["I50.9", "I10"], [("combination", "I10", "I11.0")]),
        (["N18.4", "I12.9"], [("order", "N18.4", "I12.9")]),
        (["J18.9", "F02.80"], [("code_first", "F02.80", None)]),
        (["O80"], [("sex_or_age", "O80", None)]),
    ],
)
def test_the_rules_warn_and_let_the_coder_decide(served, codes, doubts):
    identifier, _ = served.add(NOTE)
    sheet = {"version": 0, "codes": codes, "principal": codes[0]}

    warnings = served.program().put(review(identifier), json=sheet).json()["warnings"]

    assert [(own["rule"], own["code"], own["other"]) for own in warnings] == doubts


def test_an_id_never_gets_another_text_or_patient_and_a_refused_batch_adds_nothing(served):
    program, note = served.program(), {"id": fresh("n"), "patient": "p", "text": NOTE}
    other = note | {"id": fresh("n")}
    assert program.post("/v1/notes", json={"notes": [note]}).json()["added"] == 1
    assert program.post("/v1/notes", json={"notes": [note]}).json()["unchanged"] == 1

    for changed in ({"text": "Otro."}, {"patient": "q"}):
        assert program.post("/v1/notes", json={"notes": [other, note | changed]}).status_code == 409
    assert program.get(review(other["id"])).status_code == 404


@pytest.mark.parametrize(
    ("note", "cause"),
    [({"text": r"{\rtf1 HTA}"}, "plain text"), ({"text": "HTA", "patient_id": "7"}, "`patient`")],
)
def test_a_note_that_would_be_misread_is_refused(served, note, cause):
    answer = served.program().post("/v1/notes", json={"notes": [{"id": fresh("n"), **note}]})

    assert (answer.status_code, cause in answer.text) == (422, True)


def test_a_draft_that_the_coder_never_saw_is_not_counted_as_rejected(served):
    (_, page), coder = served.add(NOTE), served.person()
    assert coder.get(f"{page}/sheet").json()["sheet"]["diagnoses"]
    edit = {"version": 0, "action": "signed", "sheet": {"diagnoses": [{"code": "E66.9"}]}}

    answer = coder.put(f"{page}/sheet", json=edit | {"drafted": False})

    assert answer.json()["history"][0]["changes"] == [["added", "E66.9", None]]


def test_the_list_is_filtered_by_state_service_date_and_code(served):
    program, service = served.program(), fresh("Unidad ")
    dates = ["2026-03-01", "2026-04", "2026-05-20"]
    ids = [served.add(NOTE, service=service, date=date)[0] for date in dates]
    program.put(review(ids[0]), json={"version": 0, "codes": ["E11.9"]})

    def listed(**chosen):
        found = program.get("/v1/notes", params={"service": service, **chosen}).json()["notes"]
        return [own["id"] for own in found]

    assert (listed(), listed(state="signed"), listed(state="open")) == (ids, ids[:1], ids[1:])
    assert listed(since="2026-04-15", until="2026-05-19") == ids[1:2]
    assert (listed(until="2026-03"), listed(until="2026")) == (ids[:1], ids)
    assert listed(code="e119") == listed(code="E11") == ids[:1]


def test_a_search_opens_only_the_note_of_exactly_that_id(served):
    coder, (_, page) = served.person(), served.add(NOTE, id="H-0012", patient="777")
    served.add(NOTE, id="777", patient="another")
    served.program().put(review("H-0012"), json={"version": 0, "codes": ["K74.60"]})

    def find(wanted):
        return coder.post("/find", data={"wanted": wanted})

    assert find(" H-0012 ").headers["location"] == page
    assert {find(near).status_code for near in ("H-001", "H-12", "h-0012", "H-00123", "0012")} == {
        404
    }
    both = find("777")
    assert (both.status_code, "H-0012" in both.text, "another" in both.text) == (200, True, True)
    for spelling in ("K7460", "k74.60", "K74,60", "K74 60", "K74"):
        assert "H-0012" in coder.get(find(spelling).headers["location"]).text


def test_two_coders_who_ask_for_the_next_note_get_different_ones(served):
    service = fresh("Unidad ")
    pages = [served.add(NOTE, service=service)[1] for _ in range(2)]

    given = [served.person().post("/next", params={"service": service}) for _ in range(3)]

    assert [own.headers["location"].partition("?")[0] for own in given] == [*pages, "/"]


@pytest.mark.parametrize("accept", ["text/html", "*/*"])
def test_no_route_but_health_and_sign_in_answers_without_credentials(served, accept):
    served.add(f"{NOTE} {MARKER}")
    others = [
        ("GET", path) for path in ("/openapi.json", "/docs", "/redoc", "/healthz/", "//", "/x")
    ]
    for stranger in (served.client(accept=accept), served.client(authorization="Bearer wrong")):
        answers = {(m, path): stranger.request(m, served.url + path) for m, path in ROUTES + others}
        assert len(answers) > 30
        assert {route for route, own in answers.items() if own.status_code != 401} == {
            ("GET", "/healthz"),
            ("GET", "/sign-in"),
        }
        assert not any(MARKER in own.text for own in answers.values())


def test_each_role_reaches_only_its_own_routes(served):
    def reached(client):
        paths = [path for method, path in ROUTES if method == "GET"]
        allowed = (p for p in paths if client.get(p).status_code not in (401, 403))
        return {path.split("/")[1] for path in allowed} - {"healthz", "sign-in"}

    pages = {"", "notes", "account", "statistics"}
    assert reached(served.person(role="coder")) == pages
    assert reached(served.person(role="supervisor")) == pages | {
        "users",
        "models",
        "imports",
        "metrics",
    }
    assert reached(served.program(role="system")) == {"v1", "metrics"}
    assert reached(served.program(role="monitor")) == {"metrics"}
    coder = served.person()
    assert {
        coder.post(path).status_code for path in ("/users", "/users/revoke", "/models", "/export")
    } == {403}


def test_only_its_signer_or_a_supervisor_reopens_a_sheet(served):
    (_, page), signer = served.add(NOTE), served.person()
    sheet = signer.get(f"{page}/sheet").json()["sheet"]

    def send(client, version, action):
        edit = {"version": version, "action": action, "sheet": sheet}
        return client.put(f"{page}/sheet", json=edit).status_code

    assert (send(signer, 0, "signed"), send(signer, 1, "saved")) == (200, 409)
    assert [send(served.person(), 1, action) for action in ("reopened", "signed")] == [403, 403]
    assert send(served.person(role="supervisor"), 1, "reopened") == 200


@pytest.mark.parametrize(
    "forged",
    [
        {"x-form-token": ""},
        {"x-form-token": "0" * 32},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_a_form_from_another_site_changes_nothing(served, forged):
    supervisor, form = served.person(role="supervisor"), {"name": fresh("x"), "role": "coder"}

    assert supervisor.post("/users", data=form, headers=forged).status_code == 403
    assert form["name"] + " " not in served.review("users")
    assert supervisor.post("/users", data=form, headers={"origin": served.url}).status_code == 200


def test_a_link_works_once_and_secrets_are_stored_hashed_until_they_are_revoked(served):
    link, token = served.link("berta"), served.review("token", "berta")
    browser, program = served.client(), served.client(authorization=f"Bearer {token}")
    cookie = browser.get(link).headers["set-cookie"]
    assert {"httponly", "samesite=lax"} <= set(cookie.lower().split("; "))
    assert served.client().get(link).status_code == 401
    form = {
        "token": browser.get("/account/token").json()["token"],
        "new": PASSWORD,
        "again": PASSWORD,
    }
    assert browser.post("/account", data=form).status_code == 303

    def sign_in(password, **headers):
        form = {"name": "Berta", "password": password, "then": "//elsewhere.example"}
        return served.client(**headers).post("/sign-in", data=form)

    assert (sign_in("wrong").status_code, sign_in(PASSWORD).headers["location"]) == (401, "/")
    assert sign_in(PASSWORD, origin="http://127.0.0.1:1").status_code == 403
    assert (
        browser.post(
            "/account", data=form | {"token": browser.get("/account/token").json()["token"]}
        ).status_code
        == 403
    )
    secrets = [link.partition("=")[2], token, PASSWORD, *browser.cookies.values()]
    assert [own for own in secrets if own.encode() in bytes_under(served.state)] == []
    assert (browser.get("/").status_code, program.get("/v1/notes").status_code) == (200, 200)

    served.review("revoke", "berta")

    answers = [browser.get("/"), program.get("/v1/notes"), sign_in(PASSWORD)]
    assert [own.status_code for own in answers] == [401] * 3


@pytest.mark.parametrize(("column", "seconds"), [("used", 3601), ("created", 12 * 3600 + 1)])
def test_a_session_ends_when_idle_and_when_old(served, column, seconds):
    coder = served.person(name := fresh("coder"))
    assert coder.get("/").status_code == 200
    with contextlib.closing(Database(served.state)) as database, database.writing() as connection:
        query = f"UPDATE credentials SET {column} = {column} - ? WHERE user = ?"
        connection.execute(query, [seconds, name])
    assert coder.get("/").status_code == 401


def test_guessing_a_password_is_slowed(served):
    stranger, form = served.client(), {"name": fresh("nobody"), "password": "guess"}

    statuses = [stranger.post("/sign-in", data=form).status_code for _ in range(12)]

    assert (statuses[:10], statuses[-1]) == ([401] * 10, 429)


def test_a_caller_may_send_a_burst_and_then_keeps_to_the_rate():
    allowance = limits.Allowance(per_second=2, burst=5)
    with mock.patch("time.monotonic", return_value=100.0) as clock:
        for _ in range(5):
            allowance.spend("a")
        with pytest.raises(limits.Refusal, match="Try again in 1 s"):
            allowance.spend("a")
        allowance.spend("b")
        clock.return_value = 100.5
        allowance.spend("a")


def test_too_much_is_refused_before_it_is_read_and_no_refusal_repeats_a_note(served):
    program = served.program()
    with socket.create_connection(("127.0.0.1", served.port), 60) as connection:
        head = f"Authorization: {program.headers['authorization']}\r\nContent-Length: {10**9}"
        connection.sendall(f"POST /v1/suggest HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")

    def post(notes):
        return program.post(
            "/v1/suggest",
            content=json.dumps({"notes": notes}),
            headers={"content-type": "application/json"},
        )

    answers = [
        program.post("/v1/suggest", content=(b" " * 10**6 for _ in range(11))),
        post([{"id": "1", "text": MARKER}] * 1001),
        post([{"id": "1", "text": MARKER * 100_000}]),
        post([{"text": MARKER}]),
        post([{"id": "1", "text": f"{MARKER} \ud800"}]),
    ]
    assert [own.status_code for own in answers] == [413, 413, 413, 422, 422]
    assert not any(MARKER in own.text for own in answers)


def test_each_reading_is_logged_and_no_log_or_metric_holds_a_note(served):
    identifier, page = served.add(f"{NOTE} Firma {MARKER}.", patient="leído-1")
    assert MARKER in served.person("carla").get(page).text
    served.program("lector").get(review(identifier))

    logged = [
        line.split(",")[1:3] for line in served.review("log", "--patient=leído-1").splitlines()
    ]

    assert logged[1:] == [["carla", "read"], ["lector", "read"]]
    scraped = served.program(role="monitor").get("/metrics").text
    assert MARKER not in served.review("log") + served.log.read_text() + scraped


@needs_prometheus
def test_prometheus_gets_the_corrections_and_no_code_of_a_few_patients(served, tmp_path):
    program = served.program()
    for code in ["G43.909"] * 5 + ["F41.9"] * 4:
        program.put(review(served.add(NOTE)[0]), json={"version": 0, "codes": ["J18.9", code]})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    job = {
        "job_name": "coders",
        "scrape_interval": "1s",
        "authorization": {"credentials": served.review("token", "prometheus", "--role=monitor")},
        "static_configs": [{"targets": [served.url.removeprefix("http://")]}],
    }
    (tmp_path / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
    flags = [
        "--config.file=config.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(
        ["prometheus", *flags], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any("ready to receive" in line for line in process.stderr)
            monitor = Monitor(f"http://{address}", process)
            added = monitor.wait_for('fedicd_review_code_corrections{outcome="added"}')
            outcomes = {labels["outcome"]: n for labels, n in monitor.query("fedicd_review_codes")}
        finally:
            process.kill()
    counts = {labels["code"]: count for labels, count in added}
    assert (counts["G43.909"], "F41.9" in counts) == (5, False)
    assert min(outcomes[name] for name in ("accepted", "added", "rejected")) >= 9
    text = program.get("/metrics").text
    assert subprocess.run(["promtool", "check", "metrics"], input=text, text=True).returncode == 0


@pytest.mark.parametrize("examples", [15, pytest.param(300, marks=pytest.mark.long)])
def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_description(
    served, tmp_path, examples
):
    identifier, _ = served.add(NOTE)
    (tmp_path / "schemathesis.toml").write_text(
        f'rate-limit = "45/s"\n[parameters]\n"path.id" = "{identifier}"\n'
    )
    conformance = ("status_code", "content_type", "response_schema")
    checks = ",".join(["not_a_server_error", *(f"{own}_conformance" for own in conformance)])
    done = subprocess.run(
        [
            *(BIN / "schemathesis", "run", f"{served.url}/openapi.json", f"--checks={checks}"),
            *(
                f"--header=Authorization: Bearer {served.review('token', fresh('fuzzer'))}",
                "--seed=0",
            ),
            *(
                f"--max-examples={examples}",
                "--generation-database=none",
                "--suppress-health-check=all",
            ),
            *["--phases=examples,fuzzing"] * (examples < 100),
        ],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"Tested: 6\b", done.stdout), done.stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host=0.0.0.0"], "in the clear"),
        (["--behind-proxy=http://coding.example"], "with https"),
        (["--certificate=c.pem"], "both --certificate and --key"),
        (["--certificate=c.pem", "--key=k.pem"], "cannot be used"),
        ([], "is running on"),
    ],
)
def test_it_does_not_start_without_tls_off_loopback_nor_twice(served, model, options, cause):
    ended = fedicd("serve", model, f"--state={served.state}", "--port=0", *options)

    assert (ended.status, cause in ended.err) == (2, True), ended.err


def test_kill_9_during_a_stream_of_signings_loses_none_that_was_acknowledged(model, tmp_path):
    rows = [{"id": f"n{n}", "patient": f"p{n}", "text": NOTE} for n in range(1000)]
    options, acknowledged = [f"--notes={write_rows(tmp_path / 'notes.jsonl', rows)}"], []

    def sign(program, share):
        with contextlib.suppress(httpx2.TransportError):
            for row in share:
                answer = program.put(review(row["id"]), json={"version": 0, "codes": ["E66.9"]})
                assert answer.status_code == 200
                acknowledged.append(row["id"])

    with Served(model, tmp_path / "state", *options) as service, ThreadPoolExecutor(4) as pool:
        workers = psutil.Process(service.process.pid).children(recursive=True)
        streams = [pool.submit(sign, service.program(), rows[n::4]) for n in range(4)]
        until(lambda: len(acknowledged) >= 60, pause=0.001)
        service.process.kill()
        for stream in streams:
            stream.result()

    assert 60 <= len(acknowledged) < len(rows)
    succeed("review", "export", f"--state={service.state}", f"--out={tmp_path / 'signed.jsonl'}")
    signed = {row["id"]: row["codes"] for row in read_rows(tmp_path / "signed.jsonl")}
    assert [signed.get(identifier) for identifier in acknowledged] == [["E66.9"]] * len(
        acknowledged
    )
    assert workers
    until(lambda: not any(own.is_running() and own.status() != "zombie" for own in workers))


@pytest.mark.long
def test_over_tls_it_reads_the_watched_folder_and_holds_a_caller_to_the_rate(model, tmp_path):
    certificate, key, inbox = (tmp_path / name for name in ("c.pem", "k.pem", "inbox"))
    names = ["-subj", "/CN=coders", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", "-x509", *files, *names], check=True, capture_output=True)
    inbox.mkdir()
    options = [f"--certificate={certificate}", f"--key={key}", f"--watch={inbox}", "--rate=2"]
    with Served(model, tmp_path / "state", *options) as service:
        service.trusted = ssl.create_default_context(cafile=certificate)
        program = service.program()
        write_rows(inbox / "today.jsonl", [{"id": "n1", "patient": "p1", "text": NOTE}])

        until(lambda: program.get(review("n1")).status_code == 200, pause=1)

        assert "; Secure" in service.client().get(service.printed.strip()).headers["set-cookie"]
        answers = (program.get("/v1/notes") for _ in range(200))
        assert next(own for own in answers if own.status_code != 200).headers["retry-after"] == "1"
