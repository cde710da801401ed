"""A whole federation on one machine, from files of notes to a run's folder."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from fedicd.corpus.reading import read_texts
from fedicd.corpus.source import Source
from fedicd.deploy.jobs import find_job
from fedicd.deploy.languages import language_warning, reads_titles
from fedicd.documents import write_document
from fedicd.errors import FedicdError
from fedicd.files import atomic_folder, require_vacant
from fedicd.flare.kit import Kit
from fedicd.models.encoders.files import EncoderFiles
from fedicd.public_cache import cache_home
from fedicd.settings import NO_ENCODER
from fedicd.simulation.engines import ENGINES, provisioned
from fedicd.simulation.following import following_sites
from fedicd.simulation.local_job import LocalJob, split_and_others
from fedicd.simulation.pace import Announce
from fedicd.simulation.scratch_sites import ScratchSites
from fedicd.site.budget.statement import statement
from fedicd.site.history.kept import OWN_MODEL
from fedicd.site.policy import find_policy

_LOGS = ("console.log", "log.txt", "site.log", "audit.jsonl", "outcome.json")


def default_cache() -> Path:
    return cache_home() / "states"


def simulate(
    job: str,
    notes: Mapping[str, Source | Path],
    out: Path,
    *,
    policy: str = "standard",
    overrides: Sequence[str] = (),
    engine: str = "provisioned",
    cache: Path | None = None,
    announce: Announce = lambda line: None,
    watch: Callable[[Sequence[Kit]], None] | None = None,
    keep_scratch: contextlib.ExitStack | None = None,
) -> None:
    """`watch` gets the provisioned kits, which last until `keep_scratch` closes if it is given."""
    require_vacant(out)
    split, others = split_and_others(overrides)
    with contextlib.ExitStack() as stack:
        temporary = tempfile.TemporaryDirectory(prefix="fedicd-")
        scratch = Path((keep_scratch or stack).enter_context(temporary)).resolve()
        local = LocalJob.write(find_job(job), others, scratch / "job")
        settings, labels = local.job.settings, local.job.labels()
        encoders: dict[str, EncoderFiles] = {}
        scratch_sites = ScratchSites(
            {site: Source.of(given).declaring(labels.system) for site, given in notes.items()},
            find_policy(policy),
            scratch / "state",
            split,
            settings.seed,
            sorted({stage.dataset for stage in settings.stages()}),
            encoders,
            (cache or default_cache()).resolve(),
        )
        findings = scratch_sites.check(None if settings.stage == "pretrain" else labels)
        for finding in (*local.left_out, *findings):
            announce(finding)
        if local.encoder != NO_ENCODER and not settings.bundle_name:
            announce(f"Fetching the encoder {local.encoder}")
        encoders |= local.encoders()
        if reads_titles(settings):
            texts = (note.text for note in read_texts(next(iter(scratch_sites.notes.values()))))
            if warning := language_warning(texts, local.job.titles, encoders.get(settings.encoder)):
                announce(f"Warning: {warning}")
        cached = any(not encoder_files.is_static for encoder_files in encoders.values())
        if cached and settings.stage != "pretrain" and settings.tune == "none":
            announce(f"Encoder states derived from the notes are cached in {scratch_sites.cache}")
        with (
            atomic_folder(out) as draft,
            _keeping_logs(scratch),
            following_sites(
                {site: scratch_sites.site_state(site).folder for site in notes}, announce
            ),
        ):
            arguments = scratch / "job", scratch_sites, scratch, draft, announce
            if watch and engine == "provisioned":
                provisioned(*arguments, lambda made: watch([made.server, *made.sites.values()]))
            else:
                ENGINES[engine](*arguments)
            for site in notes:
                _copy_site_files(scratch_sites, site, draft / "sites" / site)


def _copy_site_files(scratch_sites: ScratchSites, site: str, folder: Path) -> None:
    site_state = scratch_sites.site_state(site)
    folder.mkdir(mode=0o700, parents=True)
    for path in (
        site_state.audit.path,
        *sorted(site_state.results.glob("*/*/*.*"), key=lambda p: p.parent.name),
    ):
        shutil.copyfile(path, folder / path.name)
    for own in site_state.results.glob(f"*/[0-9]*/{OWN_MODEL}"):
        shutil.copytree(own, folder / "model", dirs_exist_ok=True)
    write_document(folder / "budget.json", statement(site_state.ledger(), site_state.policy().dp))


@contextlib.contextmanager
def _keeping_logs(scratch: Path) -> Iterator[None]:
    """A refusal explains itself. After any other failure the logs outlive the scratch folder."""
    try:
        yield
    except FedicdError as error:
        if error.exit_status == 2:
            raise
        kept = Path(tempfile.mkdtemp(prefix="fedicd-logs-"))
        for path in (path for name in _LOGS for path in scratch.rglob(name)):
            copy = kept / path.relative_to(scratch)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        raise FedicdError(f"{error}\nThe server's and the sites' logs are in {kept}") from error
