"""The ledger and the audit log vouch for each other, so that an older copy of either shows.

Each entry of the log has a mark of how far the ledger had got, and each addition to the ledger has
the size in the log's last mark. Either names only what is on the disk already, so a crash between
the two writes leaves them in agreement. A charge that the log has not marked has released nothing,
since the gate logs a reply before it leaves.
"""

from collections import Counter, defaultdict

from fedicd.errors import InputError
from fedicd.site.audit import AuditLog, Mark
from fedicd.site.budget.ledger_file import Charge, Contents, Logged


def require_tied(ledger: Contents, audit: AuditLog, mark: Mark | None) -> None:
    """`mark` is the log's last."""
    logged = max((line.size for line in ledger.lines if isinstance(line, Logged)), default=0)
    if logged > (mark.size if mark else 0):
        raise _untied(
            f"The audit log {audit.path} is missing, or older than the ledger, so it cannot show "
            "that the ledger is the latest",
            audit.path.name,
        )
    if not (ledger.begins_with(mark) if mark else _has_every_round(ledger, audit)):
        raise _untied(
            f"The ledger {ledger.path} lacks spending that the audit log shows, as when an older "
            "copy is put back",
            "it and its seal",
        )


def _untied(problem: str, files: str) -> InputError:
    return InputError(
        f"{problem}. No job runs until you restore {files} from a backup made after the last job. "
        "If there is none, `fedicd site budget KIT --write-off` counts the budget of all present "
        "patients as spent, and lets the site go on."
    )


def _has_every_round(ledger: Contents, audit: AuditLog) -> bool:
    """For a log from before there were marks, whose entries have only a job's id and a step.

    An uploaded round was charged by its name under DP, and with its stage's census otherwise.
    Other uploads prove nothing, since under DP some are free. Jobs can share an id, so this counts.
    """
    uploaded: Counter[tuple[str, str]] = Counter()
    in_stage: dict[str, set[str]] = defaultdict(set)
    for _, entry, _ in audit.read() if audit.path.exists() else ():
        if entry is None:
            continue
        if (entry.kind, entry.step) == ("accepted", "start"):
            in_stage[entry.job].clear()
        elif entry.kind == "masked_vector" and entry.step.startswith("update "):
            uploaded[entry.job, entry.step] += entry.step not in in_stage[entry.job]
            in_stage[entry.job].add(entry.step)
    charged = Counter(
        (line.job, line.step)
        for line in ledger.lines
        if isinstance(line, Charge) and line.split == "train"
    )
    return all(
        count <= charged[job, step] + charged[job, "census 0"]
        for (job, step), count in uploaded.items()
    )
