"""Messages as they travel: a version, a JSON header, flat arrays of at most 4 MiB, a digest."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from fedicd.digest import digest
from fedicd.secagg.masks import CHUNK_BYTES
from fedicd.version import PROTOCOL, VERSION

Packet = dict[str, Any]

WIRE_VERSION = f"fedicd {VERSION} protocol {PROTOCOL}"
PACKET_KEYS = ("version", "header", "arrays", "digest")
# 20 Mbit/s, a hospital's link.
LINK_BYTES_PER_SECOND = 2.5e6


class Damaged(ValueError):
    """A packet is not as it was sent. The digest detects accidents, and is no authentication."""


class Message(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        hide_input_in_errors=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )

    arrays: list[NDArray[Any]] = Field(default=[], exclude=True, repr=False)
    serial: int | None = Field(None, ge=1, lt=2**53)
    """The server counts its tasks and a reply repeats the count, so a late or second copy shows."""

    def pack(self, known_digest: bytes | None = None) -> Packet:
        return {
            "version": WIRE_VERSION,
            "header": self.model_dump_json(),
            "arrays": [*self.arrays],
            "digest": (known_digest or self.digest()).hex(),
        }

    def digest(self) -> bytes:
        return _digest(self.model_dump_json(), self.arrays)

    def size_in_bytes(self) -> int:
        return len(self.model_dump_json().encode()) + sum(array.nbytes for array in self.arrays)


M = TypeVar("M", bound=Message)


def _digest(header: str, arrays: Sequence[NDArray[Any]]) -> bytes:
    return digest(header, *(part for array in arrays for part in (array.dtype.str, array.data)))


def unpack(kinds: TypeAdapter[M], packet: Mapping[str, Any]) -> M:
    """Raises ValueError for anything but a well-formed message of one of `kinds`."""
    header, arrays = packet.get("header"), packet.get("arrays")
    if not isinstance(header, str) or not isinstance(arrays, list):
        raise Damaged("not a message")
    if not all(type(a) is np.ndarray and a.ndim == 1 and a.dtype.kind in "uf" for a in arrays):
        raise Damaged("not flat arrays of numbers")
    if packet.get("digest") != _digest(header, arrays).hex():
        raise Damaged("not the content that its digest states")
    return kinds.validate_json(header).model_copy(update={"arrays": list(arrays)})


def cut(array: NDArray[Any]) -> list[NDArray[Any]]:
    """NVFlare streams many small arrays well, while one large value can swamp the server."""
    flat, step = array.reshape(-1), CHUNK_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]


def join(arrays: Sequence[NDArray[Any]], dtype: DTypeLike) -> NDArray[Any]:
    return np.concatenate([np.zeros(0, dtype), *arrays]).astype(dtype, copy=False)
