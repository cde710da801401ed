"""Messages as they travel: a version, a JSON header, and flat arrays of at most 4 MiB."""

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
PACKET_KEYS = ("version", "header", "arrays")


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

    def pack(self) -> Packet:
        return {"version": WIRE_VERSION, "header": self.model_dump_json(), "arrays": [*self.arrays]}

    def digest(self) -> bytes:
        parts = (part for array in self.arrays for part in (array.dtype.str, array.data))
        return digest(WIRE_VERSION, self.model_dump_json(), *parts)

    def size_in_bytes(self) -> int:
        return len(self.model_dump_json().encode()) + sum(array.nbytes for array in self.arrays)


M = TypeVar("M", bound=Message)


def unpack(kinds: TypeAdapter[M], packet: Mapping[str, Any]) -> M:
    """Raises ValueError for anything but a well-formed message of one of `kinds`."""
    header, arrays = packet.get("header"), packet.get("arrays")
    if not isinstance(header, str) or not isinstance(arrays, list):
        raise ValueError("not a message")
    if not all(type(a) is np.ndarray and a.ndim == 1 and a.dtype.kind in "uf" for a in arrays):
        raise ValueError("not flat arrays of numbers")
    return kinds.validate_json(header).model_copy(update={"arrays": list(arrays)})


def cut(array: NDArray[Any]) -> list[NDArray[Any]]:
    """NVFlare streams many small arrays well, while one large value can swamp the server."""
    flat, step = array.reshape(-1), CHUNK_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]


def join(arrays: Sequence[NDArray[Any]], dtype: DTypeLike) -> NDArray[Any]:
    return np.concatenate([np.zeros(0, dtype), *arrays]).astype(dtype, copy=False)
