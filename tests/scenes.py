"""Notes, encoders and in-process federations for tests."""

import contextlib
import functools
import gc
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from unittest import mock

from fedicd.assets import asset_folder
from fedicd.corpus.reading import read_notes
from fedicd.corpus.splits import stated_splits
from fedicd.documents import read_mapping
from fedicd.icd.catalogue import Catalogue, builtin_terms
from fedicd.icd.code_tables import read_titles
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.job import Job
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import EncoderStore
from fedicd.models.training.assembly import Assembly
from fedicd.protocol.replies import REPLIES
from fedicd.protocol.tasks import TASKS
from fedicd.protocol.wire import unpack
from fedicd.secagg.fixed_point import DEFAULT_RANGE, decode
from fedicd.secagg.identity import ThrowawayAuthority
from fedicd.server.stages import Server
from fedicd.settings import Settings, SplitShares
from fedicd.simulation.demo import TITLES_FILE, write_synthetic_notes
from fedicd.simulation.scratch_sites import ScratchSites
from fedicd.site.approval.desk import Desk
from fedicd.site.policy import find_policy
from fedicd.text.words import Readers

REPOSITORY = asset_folder("jobs").parent
BIN = Path(sys.executable).parent
MARKER = "zqxmarcador"
SHARES = SplitShares(validation=0.2, test=0.2)
_RULES = Catalogue({}, {})
READERS = Readers(_RULES.languages, _RULES.note_languages)


def read_rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return path


def write_marked_notes(folder):
    files = write_synthetic_notes(folder, patients=(70, 55, 45))
    for path in files.values():
        rows = read_rows(path)
        for row in rows:
            row["text"] += f" Firma {MARKER}."
            row["id"] += MARKER
            row["patient"] += MARKER
        write_rows(path, rows)
    return dict(zip("abc", files.values(), strict=True))


def titles_of(notes):
    return read_titles(notes["a"].with_name(TITLES_FILE))


def trained_tokenizer(blank, texts):
    train = functools.partial(blank.train_new_from_iterator, texts, 700, show_progress=False)
    if type(blank.backend_tokenizer.model).__name__ != "WordPiece":
        return train()
    # WordPiece numbers its ## letters at random, and breaks ties by those numbers. Naming them
    # first gives the same vocabulary, and so the same encoder, in every run.
    letters = sorted(set(blank.backend_tokenizer.normalizer.normalize_str("".join(texts))))
    inner = [f"##{letter}" for letter in letters if letter.isalnum()]
    return type(blank)(vocab=train(new_special_tokens=inner).get_vocab())


def write_encoder(folder, family, notes, *, positions=66, seed=0, **options):
    """A small random checkpoint with the family's own kind of tokenizer."""
    import torch
    import transformers

    texts = [row["text"] for path in notes.values() for row in read_rows(path)]
    texts = [text.replace(MARKER, "") for text in texts]
    blank = {
        "bert": transformers.BertTokenizer,
        "distilbert": transformers.DistilBertTokenizer,
        "roberta": transformers.RobertaTokenizer,
        "xlm-roberta": transformers.XLMRobertaTokenizer,
        "modernbert": transformers.RobertaTokenizer,
        "deberta": transformers.DebertaTokenizer,
        "deberta-v2": transformers.DebertaV2Tokenizer,
    }[family]()
    tokenizer = trained_tokenizer(blank, texts)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 64}
    if "deberta" in family:
        sizes |= {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
    if family == "modernbert":
        sizes |= {f"{name}_token_id": None for name in ("bos", "eos", "cls", "sep")}
        sizes |= {"num_hidden_layers": 2, "local_attention": 16}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=positions,
        **sizes | options,
    )
    torch.manual_seed(seed)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    return EncoderFiles(folder)


@functools.cache
def small_terms():
    used = read_mapping(
        Path(sys.modules["fedicd.simulation.demo"].__file__).with_name("synthetic.yaml")
    )
    categories = {code[:3] for code in used["conditions"]} | {"A00", "S72"}
    return {c: terms for c, terms in builtin_terms().items() if c[:3] in categories or len(c) == 1}


@contextlib.contextmanager
def small_catalogue():
    with mock.patch("fedicd.icd.catalogue.builtin_terms", small_terms):
        yield


class Scene:
    """Real sites and a real server in one process, with a hook on what the server sends."""

    DEFAULTS: ClassVar = {"encoder": "none", "rounds": 1, "local_epochs": 1}

    def __init__(
        self,
        folder,
        notes,
        encoder,
        policy="standard",
        split=SHARES,
        assembly=Assembly,
        approves=True,
    ):
        """Unless it `approves`, a job waits for the sites' staff as it does at a hospital."""
        self.folder, self.assembly = folder, assembly
        self.scratch_sites = ScratchSites(
            notes,
            find_policy(policy),
            folder / "state",
            split,
            encoders={"tiny": encoder},
            approves=approves,
        )
        self.authority = ThrowawayAuthority()
        self.identities = {name: self.authority.issue(name) for name in notes}
        self.scratch_sites.create_states(self.identities, share_cores=False)
        self.site_state = self.scratch_sites.site_state
        self.result = folder / "result"
        self.restart()

    def restart(self):
        from fedicd.site.session import Site

        self.members = {
            name: Site(self.site_state(name), identity, self.authority.root, "job", self.assembly)
            for name, identity in self.identities.items()
        }
        # A site that is gone, like a process that has ended, no longer holds its reservation.
        gc.collect()
        self.sites = list(self.members)
        self.tamper = lambda site, task: task
        self.sent, self.received, self.away, self.lines = [], [], set(), []

    def desk(self, site):
        return Desk(self.site_state(site).folder, self.site_state(site).audit)

    def approve_waiting(self, sites=None, days=30):
        for desk in map(self.desk, sites or self.sites):
            for case in desk.cases():
                if case.status == "waiting":
                    desk.approve(case.request, "the officer", days, "a trial")

    def ask(self, site, task):
        member = self.members[site]
        # With no serial number, a repeat is not told from a new task: as a dishonest server would.
        serial, task = task.serial, task.model_copy(update={"serial": None})
        reply = unpack(REPLIES, member.gate.release(member.answer(task.pack())))
        self.sent.append((site, task))
        self.received.append((site, reply))
        return reply.model_copy(update={"serial": serial})

    def idle(self):
        return [site for site in self.sites if site not in self.away]

    def last_seen(self, site):
        return None

    def pause(self, seconds):
        pass

    def send(self, task, sites, deadline_seconds, wait_seconds):
        for site in sites:
            changed = self.tamper(site, unpack(TASKS, task))
            if changed is not None and site not in self.away:
                yield site, self.ask(site, changed).pack()

    def job(self, label_list=None, titles=None, model_files=None, submission=None, **settings):
        synonyms, waits = settings.pop("synonyms", {}), settings.pop("waits", False)
        tables = settings.pop("edition", None), settings.pop("procedure_titles", {})
        settings = Settings(**self.DEFAULTS | settings)
        return Job(
            settings,
            label_list,
            titles or {},
            model_files or {},
            submission,
            synonyms,
            waits,
            *tables,
        )

    def run(self, transport=None, **settings):
        store = EncoderStore(self.scratch_sites.server_state)
        transcript = self.folder / "received.jsonl"
        job, announce = self.job(**settings), self.lines.append
        server = Server(job, transport or self, store, transcript, announce, assembly=self.assembly)
        server.run(self.result)
        return self.metrics

    @property
    def metrics(self):
        return json.loads((self.result / "metrics.json").read_text())

    def split(self, name, sites=None):
        site_states = map(self.site_state, sites or self.members)
        return [
            note
            for site_state in site_states
            for note in site_state.splitter().coded_notes(
                read_notes(site_state.config().datasets["default"]),
                self.stated(site_state),
                DIAGNOSES,
            )[name]
        ]

    def stated(self, site_state):
        return stated_splits(site_state.config().datasets.values())

    def replies(self, kind):
        return [reply for _, reply in self.received if isinstance(reply, kind)]


def averages(federation):
    """Each round's, as the server sent it to site a."""
    totals = (task.arrays for site, task in federation.sent if site == "a" and task.kind == "open")
    return [
        decode(total, sum(map(len, total)), DEFAULT_RANGE)
        for total in totals
        if total and total[0].itemsize == 4
    ]


@dataclass
class Ended:
    status: int
    out: str
    err: str


def fedicd(*arguments):
    """Run the command in this process, through its real entry point."""
    from fedicd.cli.main import main

    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["fedicd", *map(str, arguments)]),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as end:
            status = end.code or 0
    return Ended(status, out.getvalue(), err.getvalue())


def succeed(*arguments):
    ended = fedicd(*arguments)
    assert ended.status == 0, ended.out + ended.err
    return ended.out


def site_flags(notes):
    return [f"--site={name}={path}" for name, path in notes.items()]


def files_with_marker(folder):
    import zipfile

    found = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        contents = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
                contents += [archive.read(name) for name in archive.namelist()]
        if any(MARKER.encode() in content for content in contents):
            found.append(path)
    return found
