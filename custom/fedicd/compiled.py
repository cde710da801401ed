"""Loops that run for each word, title or phrase of every note, as machine code.

numba compiles each on its first use, and keeps the result beside the source, or else in
`~/.cache/numba`. It sees a change only in the loop's own file, so a loop may use no constant or
function from another of ours but `lanes.py`. Array expressions and sorting take seconds to compile,
so they stay with numpy, and `:=` defeats its inference of types.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Loop = TypeVar("Loop", bound=Callable[..., Any])


def _compile(loop: Loop, *, checked: bool) -> Loop:
    # Dividing by zero gives infinity, as in numpy. An error on just some notes would tell a job
    # about them.
    options = {"boundscheck": checked, "error_model": "numpy", "nogil": True}
    try:
        return numba.njit(loop, cache=True, **options)
    except RuntimeError:
        # This account can write to neither folder.
        return numba.njit(loop, **options)


def compiled(loop: Loop) -> Loop:
    """A job or a bundle supplies many of the positions, so each is checked."""
    return _compile(loop, checked=True)


def compiled_unchecked(loop: Loop) -> Loop:
    """With no checks, the processor can do several numbers at once.

    Only for a loop whose positions follow from its arrays' shapes, which it asserts.
    """
    return _compile(loop, checked=False)
