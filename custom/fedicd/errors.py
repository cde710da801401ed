"""Errors whose text is meant for a person: each names the cause and the remedy."""


class FedicdError(Exception):
    """A failure that fedicd can explain without a traceback."""

    exit_status = 1
    resumable = False
    """Whether the same job, submitted again, may get further."""


class InputError(FedicdError):
    """A file, a setting or a request that the user has to change."""

    exit_status = 2


class JobStopped(FedicdError):
    """A job cannot go on now, through no fault of its settings."""

    resumable = True


class SecureSumError(FedicdError):
    """The secure sum cannot give a correct result, so it gives none."""
