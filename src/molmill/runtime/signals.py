"""How a rank ends when its run is asked to stop."""

import os
import signal
import time
from pathlib import Path

from molmill.parallel.world import unlink_shared_memory
from molmill.runtime import folder

TERMINATION_GRACE = 8.0  # seconds for a network to write its checkpoint after SIGTERM
WARNING_GRACE = 60.0  # and after the time limit's warning
POLL_SECONDS = 0.4  # between looks for a request that another process of the run has received


class StopRequest:
    """Watches for a signal, to this rank or to any other process of the run.

    Most stages lose nothing by ending at once, and the process then exits. One that can save its work first sets
    `graceful`, and asks `is_pending` between its steps.
    """

    def __init__(self) -> None:
        self.graceful = False
        self.signal = 0  # the first that came
        self._received = 0.0
        self._polled = 0.0
        for number in folder.STOP_SIGNALS:
            signal.signal(number, self._handle)

    def is_pending(self) -> bool:
        """Tell whether the work should be saved and stopped. If its time for that is up, exit."""
        if time.monotonic() > self._polled + POLL_SECONDS:
            self._polled = time.monotonic()
            self._receive(folder.stop_signal(Path()))
        return bool(self.signal)

    def _handle(self, number: int, frame: object) -> None:
        if number != signal.SIGTERM:  # which is also how srun ends this rank after another has failed
            folder.ask_to_stop(Path(), number)
        self._receive(number)

    def _receive(self, number: int) -> None:
        if number and not self.signal:
            self.signal, self._received = number, time.monotonic()
        if self.signal and time.monotonic() >= self._received + self._grace():
            unlink_shared_memory()  # for a signal that came while MPI started
            os._exit(128 + self.signal)

    def _grace(self) -> float:
        if not self.graceful:
            return 0.0
        return WARNING_GRACE if self.signal == signal.SIGUSR1 else TERMINATION_GRACE
