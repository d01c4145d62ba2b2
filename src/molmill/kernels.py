"""How hot loops are compiled: cached on disk, and without the GIL, so that a rank's heartbeat goes on beside them."""

from typing import Any

import numba

kernel: Any = numba.njit(cache=True, nogil=True, error_model="numpy")
