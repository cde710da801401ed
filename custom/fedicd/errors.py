"""Errors whose text is meant for a person: each names the cause and the remedy."""


class FedicdError(Exception):
    """A failure that fedicd can explain without a traceback."""

    exit_status = 1


class InputError(FedicdError):
    """A file, a setting or a request that the user has to change."""

    exit_status = 2


class SecureSumError(FedicdError):
    """The secure sum cannot give a correct result, so it gives none."""
