"""SHA-256 over several values, framed so that no two lists of values share an input."""

from collections.abc import Iterable

from cryptography.hazmat.primitives import hashes


def digest(*parts: bytes | memoryview | str) -> bytes:
    return digest_all(parts)


def digest_all(parts: Iterable[bytes | memoryview | str]) -> bytes:
    state = hashes.Hash(hashes.SHA256())
    for part in parts:
        view = memoryview(part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part)
        state.update(view.nbytes.to_bytes(8, "big"))
        if view.nbytes:
            state.update(view.cast("B"))
    return state.finalize()
