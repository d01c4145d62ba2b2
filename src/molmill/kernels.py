"""How hot loops are compiled: cached on disk, and without the GIL, so that a rank's heartbeat goes on beside them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event

kernel: Any = numba.njit(cache=True, nogil=True, error_model="numpy")


class _NotCachedError(Exception):
    pass


class _Refusal(event.Listener):
    def on_start(self, _: Any) -> None:
        raise _NotCachedError

    def on_end(self, _: Any) -> None:
        pass


def load_if_cached(call_kernels: Callable[[], Any]) -> None:
    """Call a function until it would have to compile something."""
    with suppress(_NotCachedError), event.install_listener("numba:compile", _Refusal()):
        call_kernels()
