"""What molmill's own programs do first. The Python interface leaves its caller's process as it is."""

import atexit
import gc


def spare_the_collector() -> None:
    """Importing torch and numba makes a million lasting objects, which the collector would keep going through."""
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
