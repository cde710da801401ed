"""How fast the coders' service answers with a full database, and how fast its API codes.

    python benchmarks/coders.py MODEL NOTES [--stored 100000] [--coders 20] [--seconds 40]

NOTES has some thousands of notes. The first 200 are coded, half of them are signed, and they are
copied, with their drafts and sheets, until `--stored` are there. Each coder then takes the next
note, loads its page and its checks, saves an edit and signs, with a quarter of a second between
steps on average, which is far faster than a person. Every fifth time they load the worklist.
That is repeated while all of NOTES are imported and coded. It fails if opening or signing takes
200 ms at the 95th percentile, or if `/v1/suggest` has under 80% of `predict`'s notes a second.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from prediction import FEDICD, seconds_for

from fedicd import Coder
from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_texts
from fedicd.corpus.writing import write_notes
from fedicd.reports.suggestions.lines import as_fields
from fedicd.review.store.backlog import Backlog
from fedicd.review.store.database import Database
from fedicd.review.store.refits import Chosen
from fedicd.review.store.sheets import Sheets
from fedicd.review.store.statistics import Statistics
from fedicd.review.store.users import User, Users
from fedicd.review.store.worklist import Intake, Worklist

PATTERNS, PAUSE, SUGGESTED, BATCH = 200, 0.25, 500, 20
SLOWEST, LEAST_SHARE = 0.2, 0.8
_COPIED = ("texts", "predictions", "sheets", "note_codes", "history", "signings", "corrections")


def fill(database: Database, model: Path, notes: list[Note], stored: int) -> None:
    coder, backlog, sheets = Coder.load(model), Backlog(database), Sheets(database)
    backlog.start_with(Chosen.at("", model).digest)
    with database.writing() as connection:
        patterns = [Note(f"stored-{n}", own.text) for n, own in enumerate(notes[:PATTERNS])]
        Worklist(database).add(connection, patterns, Intake())
    for number, note in enumerate(patterns, 1):
        backlog.keep(number, "base", json.dumps(as_fields(coder.predictions([note.text])[0])))
        if number % 2:
            sheets.change(number, 0, User("earlier", "coder"), "signed", sheets.peek(number).sheet)
    for shift in range(PATTERNS, stored, PATTERNS):
        with database.writing() as connection:
            for table in ("notes", *_COPIED):
                names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
                key = "number" if table == "notes" else "note"
                own = {key: f"{key} + ?1", "id": "id || '-' || ?1", "person": "randomblob(16)"}
                connection.execute(
                    f"INSERT INTO {table} SELECT {', '.join(own.get(n, n) for n in names)}"
                    f" FROM {table} WHERE {key} <= {PATTERNS}",
                    [shift],
                )


class Client:
    def __init__(self, address: str, **headers: str) -> None:
        self._connection = http.client.HTTPConnection(address, timeout=300)
        self.headers = {"content-type": "application/json", **headers}

    def ask(self, method: str, path: str, body: Any = None) -> tuple[Any, str]:
        self._connection.request(method, path, body and json.dumps(body), self.headers)
        answer = self._connection.getresponse()
        text = answer.read().decode()
        if answer.status not in (200, 303):
            raise RuntimeError(f"{method} {path}: {answer.status} {text[:200]}")
        return answer.headers, text


def work(address: str, link: str, seconds: float, times: dict[str, list[float]]) -> None:
    client, dice, end = Client(address), random.Random(link), time.monotonic() + seconds
    headers, _ = client.ask("GET", f"/sign-in?link={link}")
    client.headers["cookie"] = headers["set-cookie"].partition(";")[0]
    client.headers["x-form-token"] = json.loads(client.ask("GET", "/account/token")[1])["token"]

    @contextlib.contextmanager
    def timed(step: str) -> Any:
        time.sleep(dice.uniform(0, 2 * PAUSE))
        start = time.monotonic()
        yield
        times[step].append(time.monotonic() - start)

    for turn in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
        with timed("open"):
            page = client.ask("POST", "/next")[0]["location"].rstrip("?")
            html = client.ask("GET", page)[1]
        with timed("check"):
            client.ask("GET", f"{page}/doubts")
        data = json.loads(re.findall('id="data">(.*?)</script>', html)[0])
        sheet = data["sheet"]
        sheet["diagnoses"] = sheet["diagnoses"][: max(len(sheet["diagnoses"]) - 1, 1)]
        for version, step, action in ((0, "save", "saved"), (1, "sign", "signed")):
            with timed(step):
                edit = {"version": data["version"] + version, "action": action, "sheet": sheet}
                client.ask("PUT", f"{page}/sheet", edit)
        if turn % 5 == 0:
            with timed("list"):
                client.ask("GET", "/")


def slowest(title: str, address: str, database: Database, args: argparse.Namespace) -> float:
    times: dict[str, list[float]] = defaultdict(list)
    links = [Users(database).issue("link", f"c{n}", "coder", "") for n in range(args.coders)]
    with ThreadPoolExecutor(args.coders) as pool:
        list(pool.map(lambda link: work(address, link, args.seconds, times), links))
    print(f"{title}: {len(times['sign']):,} sheets signed. Median and 95th percentile, in ms:")
    for step, own in times.items():
        print(f"  {step:6}{1000 * np.median(own):6.0f}{1000 * np.quantile(own, 0.95):6.0f}")
    return max(np.quantile(times[step], 0.95) for step in ("open", "sign"))


def share_of_predict(model: Path, notes: list[Note], client: Client, scratch: Path) -> float:
    """Neither counts its start-up."""
    write_notes(one := scratch / "one.jsonl", [Note("1", "fiebre")])
    write_notes(many := scratch / "many.jsonl", notes)
    start_up, whole = (seconds_for(model, own, scratch / "codes.jsonl") for own in (one, many))
    start = time.monotonic()
    for first in range(0, len(notes), BATCH):
        batch = [{"id": note.id, "text": note.text} for note in notes[first : first + BATCH]]
        client.ask("POST", "/v1/suggest", {"notes": batch})
    served, alone = len(notes) / (time.monotonic() - start), len(notes) / (whole - start_up)
    print(
        f"/v1/suggest: {served:.1f} notes a second, {served / alone:.0%} of predict's {alone:.1f}"
    )
    return served / alone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("notes", type=Path)
    for name, default in {"stored": 100_000, "coders": 20, "seconds": 40}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    notes = list(itertools.islice(read_texts(args.notes), PATTERNS + SUGGESTED))
    with tempfile.TemporaryDirectory() as scratch:
        database = Database.open_or_create(Path(scratch, "state"))
        fill(database, args.model, notes, args.stored)
        state, counted = f"--state={database.folder}", Statistics(database)
        size = sum(path.stat().st_size for path in database.folder.iterdir())
        print(f"{sum(counted.notes_by_state().values()):,} notes stored, in {size / 1e9:.2f} GB")
        command = [FEDICD, "serve", args.model, state, "--port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
            try:
                address = next(line for line in service.stdout if "://" in line).split("/")[2]
                token = Users(database).issue("token", "records", "system", "")
                client = Client(address, authorization=f"Bearer {token}")
                share = share_of_predict(args.model, notes[PATTERNS:], client, Path(scratch))
                quiet = slowest("Nothing else", address, database, args)
                importing = [FEDICD, "review", "import", args.notes, state]
                with subprocess.Popen(importing, stdout=subprocess.DEVNULL):
                    while not counted.waiting():
                        time.sleep(0.05)
                    busy = slowest("During an import", address, database, args)
                    if not counted.waiting():
                        sys.exit("the import was coded before the coders ended: give more notes")
            finally:
                service.terminate()
    if max(quiet, busy) >= SLOWEST or share < LEAST_SHARE:
        sys.exit("a target is missed")


if __name__ == "__main__":
    main()
