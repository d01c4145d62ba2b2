"""Run a function over molecules in a process of its own, so that a crash in it costs one molecule.

A worker is kept for the next batch, as Open Babel takes half a second to start. It ends when this process does.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

CPU_SECONDS = 1800  # for one molecule
_READY = b"ready"
_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Failure(NamedTuple):
    """The result for a molecule that could not be treated. Its `cause` completes a message about that molecule."""

    cause: str


def isolated(function: str, items: Sequence[Any]) -> list[Any]:
    """Call `function`, given as "module:name", on each item in a worker process, and return the results in order.

    If the worker crashes or runs out of time, a new one tries that item again. An item that kills two workers gets a
    `Failure`.
    """
    results: list[Any] = []
    crashed_once = -1  # the index of the item on which the last worker died
    while len(results) < len(items):
        worker = _idle_worker(function) or _Worker(function)
        try:
            worker.compute(items[len(results) :], results)
        except BaseException:
            worker.process.kill()
            worker.end()
            raise
        if len(results) == len(items):
            _idle[os.getpid(), function].append(worker)
            break
        code, log = worker.end()
        if code >= 0 or -code in _EXTERNAL_SIGNALS:  # not the molecule's doing, so it must not be recorded against it
            raise RuntimeError(f"the chemistry worker ended with code {code}\n{log}")
        if crashed_once == len(results):
            slow = -code == signal.SIGPROF
            what = f"took more than {CPU_SECONDS} s" if slow else f"crashed ({signal.Signals(-code).name})"
            results.append(Failure(f"the chemistry library {what}"))
        else:
            crashed_once = len(results)
    return results


def each(
    function: str, requests: Mapping[int, Any], compute: Callable[[str, Sequence[Any]], list[Any]] = isolated
) -> tuple[dict[int, Any], dict[int, str]]:
    """Run `function` on each request, and return the results and the causes of failures, by the requests' keys.

    A request that is a `Failure` already is not sent to the worker.
    """
    pending = {key: request for key, request in requests.items() if not isinstance(request, Failure)}
    outcomes = dict(requests)
    if pending:
        outcomes.update(zip(pending, compute(function, list(pending.values())), strict=True))
    causes = {key: outcome.cause for key, outcome in outcomes.items() if isinstance(outcome, Failure)}
    results = {key: outcome for key, outcome in outcomes.items() if key not in causes}
    return results, causes


class _Worker:
    """A process that calls one function on the items that it is sent."""

    def __init__(self, function: str) -> None:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({function!r})"]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115, `end` closes it
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        assert self.process.stdout
        if self.process.stdout.read(len(_READY)) != _READY:  # a crash before any molecule is no molecule's fault
            code, log = self.end()
            raise RuntimeError(f"the chemistry worker could not start, and ended with code {code}\n{log}")

    def compute(self, items: Sequence[Any], results: list[Any]) -> None:
        """Append the result of each item to `results`, until all are there or the process has died."""
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
            pickle.dump(items, self.process.stdin)
            self.process.stdin.flush()
            for _ in items:
                results.append(pickle.load(self.process.stdout))

    def end(self) -> tuple[int, str]:
        """Close its pipes, wait for it to end, and return its exit code and the tail of its stderr."""
        with suppress(BrokenPipeError), self.process:
            pass
        with self._log:
            self._log.seek(0)
            return self.process.wait(), self._log.read()[-2000:].decode(errors="replace")


# By the process that started them, as a forked child must not use its parent's, and by their function.
_idle: dict[tuple[int, str], list[_Worker]] = defaultdict(list)


def _idle_worker(function: str) -> _Worker | None:
    """Take a waiting worker that is still alive. Ctrl-C ends them too."""
    with suppress(IndexError):
        worker = _idle[os.getpid(), function].pop()
        if worker.process.poll() is None:
            return worker
        worker.end()
    return None


@atexit.register
def _end_idle_workers() -> None:
    for (owner, _), workers in _idle.items():
        while owner == os.getpid() and workers:
            worker = workers.pop()
            worker.process.kill()  # a forked child may still hold its pipe open
            worker.end()


def serve(function: str) -> None:
    """Be the worker: read batches of items from stdin until it is closed, and pickle each result to stdout.

    Each result is sent at once, so that the parent can tell on which item a crash happened.
    """
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Slurm's time-limit warning is for the rank
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the answers
    module, name = function.split(":")
    compute = getattr(import_module(module), name)
    answers.write(_READY)
    answers.flush()
    for item in _requested_items():
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            result = compute(item)
        except RuntimeError as error:  # which is how RDKit reports that a molecule broke one of its own assumptions
            result = Failure(f"the chemistry library failed on it ({' '.join(str(error).split()[:12])})")
        pickle.dump(result, answers)
        answers.flush()


def _requested_items() -> Iterator[Any]:
    with suppress(EOFError):
        while True:
            yield from pickle.load(sys.stdin.buffer)
