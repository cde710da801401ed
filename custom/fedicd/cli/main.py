"""The entry point: the list of commands, and how errors and signals end one."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

from fedicd.cli import (
    coding,
    data,
    deploying,
    jobs,
    monitoring,
    provisioning,
    review,
    review_models,
    review_patients,
    review_users,
    running,
    serving,
    site,
    site_models,
    site_patient,
    site_record,
    site_requests,
    study,
    training,
    verifying,
)
from fedicd.cli.terminal import new_app, say, warn
from fedicd.errors import FedicdError
from fedicd.garbage import skip_the_last_collections, space_out_full_collections
from fedicd.version import VERSION

_TRACEBACK = "FEDICD_TRACEBACK"

app = new_app("Hospitals train an ICD-10 coder together, and the server sees only sums.")
for command in (
    running.demo,
    running.simulate,
    study.study,
    training.train,
    coding.predict,
    coding.evaluate,
    serving.serve,
    verifying.verify,
    deploying.start,
    monitoring.metrics,
    monitoring.monitor,
    deploying.offline,
):
    app.command()(command)

for command in (
    site_requests.requests,
    site_requests.approve,
    site_requests.decline,
    site_models.models,
    site_patient.patient,
    site_record.record,
):
    site.app.command()(command)

for command in (
    review_users.token,
    review_users.link,
    review_users.revoke,
    review_users.users,
    review_models.refit,
    review_models.models,
    review_patients.opt_outs,
    review_patients.delete_patient,
    review_patients.log,
):
    review.app.command()(command)

groups = {
    "data": data.app,
    "job": jobs.app,
    "encoder": deploying.encoder,
    "site": site.app,
    "review": review.app,
    "provision": provisioning.app,
}
for name, group in groups.items():
    app.add_typer(group, name=name)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"fedicd {VERSION}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    traceback: Annotated[
        bool, typer.Option("--traceback", help="Show an error's traceback.")
    ] = False,
) -> None:
    if traceback:
        os.environ[_TRACEBACK] = "1"


def main() -> None:
    space_out_full_collections()
    skip_the_last_collections()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A title with an accent must not end the command on a terminal that lacks it.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Ending as Ctrl-C does runs the clean-up that stops NVFlare's processes.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="fedicd")
    except Exception as error:
        if os.environ.get(_TRACEBACK):
            raise
        warn(f"Error: {_explain(error)}")
        sys.exit(error.exit_status if isinstance(error, FedicdError) else 1)


def _explain(error: Exception) -> str:
    if isinstance(error, FedicdError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror}. Check the path, its permissions and the free space."
    return f"unexpected {type(error).__name__}: {error}. `fedicd --traceback ...` shows where."
