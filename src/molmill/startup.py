"""What molmill's own programs do first. The Python interface leaves its caller's process as it is."""

import atexit
import gc
import sys


def spare_the_collector() -> None:
    """Importing torch and numba makes a million lasting objects, which the collector would keep going through."""
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)


def import_vesin_without_torch() -> None:
    """vesin imports torch if it can, which takes longer than the neighbours of 100,000 atoms."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            import vesin  # noqa: F401
        finally:
            del sys.modules["torch"]
