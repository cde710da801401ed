"""Hospitals train an ICD-10 coder together, and the server sees only sums."""

from typing import TYPE_CHECKING, Any

from fedicd.errors import FedicdError, InputError, SecureSumError
from fedicd.version import VERSION as __version__

if TYPE_CHECKING:
    from fedicd.models.coder import Coder

__all__ = ["Coder", "FedicdError", "InputError", "SecureSumError", "__version__"]


def __getattr__(name: str) -> Any:
    # Coder brings numba, which the server and most commands never need.
    if name == "Coder":
        from fedicd.models.coder import Coder

        return Coder
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
