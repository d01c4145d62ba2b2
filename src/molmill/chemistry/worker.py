"""Run a function over molecules in a process of its own, so that a crash in it costs one molecule."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

CPU_SECONDS = 1800  # for one molecule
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
        code, log = _run_worker(function, items[len(results) :], results)
        if len(results) == len(items):
            break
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


def _run_worker(function: str, items: Sequence[Any], results: list[Any]) -> tuple[int, str]:
    """Run one worker and append its answers to `results`. Return its exit code and the tail of its stderr."""
    command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as log:
        pickle.dump((function, items), request)
        request.seek(0)
        with subprocess.Popen(command, stdin=request, stdout=subprocess.PIPE, stderr=log) as worker:
            assert worker.stdout
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    results.append(pickle.load(worker.stdout))
        log.seek(0)
        return worker.returncode, log.read()[-2000:].decode(errors="replace")


def serve() -> None:
    """Be the worker: read a function's name and its items from stdin, and pickle each result to stdout.

    Each result is sent at once, so that the parent can tell on which item a crash happened.
    """
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Slurm's time-limit warning is for the rank
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the answers
    function, items = pickle.load(sys.stdin.buffer)
    module, name = function.split(":")
    compute = getattr(import_module(module), name)
    for item in items:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            result = compute(item)
        except RuntimeError as error:  # which is how RDKit reports that a molecule broke one of its own assumptions
            result = Failure(f"the chemistry library failed on it ({' '.join(str(error).split()[:12])})")
        pickle.dump(result, answers)
        answers.flush()
