"""SHA-256 over several values, framed so that no two lists of values share an input."""

from collections.abc import Iterable

from cryptography.hazmat.primitives import hashes

# A copy is quicker to make than a new one, and each new word of a note is hashed.
_EMPTY = hashes.Hash(hashes.SHA256())


def digest(*parts: bytes | memoryview | str) -> bytes:
    return digest_all(parts)


def digest_all(parts: Iterable[bytes | memoryview | str]) -> bytes:
    state = _EMPTY.copy()
    for part in parts:
        view = memoryview(part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part)
        state.update(view.nbytes.to_bytes(8, "big"))
        if view.nbytes:
            state.update(view.cast("B"))
    return state.finalize()
