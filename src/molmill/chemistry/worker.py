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
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Failure(NamedTuple):
    cause: str


def isolated(function: str, items: Sequence[Any]) -> list[Any]:
    """Call `function`, given as "module:name", on each item. An item that kills two workers gets a `Failure`."""
    results: list[Any] = []
    suspect = -1
    while len(results) < len(items):
        code, log = _work(function, items[len(results) :], results)
        if len(results) == len(items):
            break
        if code >= 0 or -code in _FROM_OUTSIDE:  # not the molecule's doing, so it must not be recorded against it
            raise RuntimeError(f"the chemistry worker ended with code {code}\n{log}")
        if suspect == len(results):
            slow = -code == signal.SIGPROF
            what = f"took more than {CPU_SECONDS} s" if slow else f"crashed ({signal.Signals(-code).name})"
            results.append(Failure(f"the chemistry library {what}"))
        else:
            suspect = len(results)
    return results


def each(
    function: str, requests: Mapping[int, Any], compute: Callable[[str, Sequence[Any]], list[Any]] = isolated
) -> tuple[dict[int, Any], dict[int, str]]:
    """The results and the causes of failures, by the requests' keys. A request may be a `Failure` already."""
    sound = {key: request for key, request in requests.items() if not isinstance(request, Failure)}
    outcomes = {**requests, **dict(zip(sound, compute(function, list(sound.values())) if sound else (), strict=True))}
    causes = {key: outcome.cause for key, outcome in outcomes.items() if isinstance(outcome, Failure)}
    return {key: outcome for key, outcome in outcomes.items() if key not in causes}, causes


def _work(function: str, items: Sequence[Any], results: list[Any]) -> tuple[int, str]:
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
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Slurm's time-limit warning is for the rank
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the answers
    function, items = pickle.load(sys.stdin.buffer)
    module, name = function.split(":")
    compute = getattr(import_module(module), name)
    for item in items:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        pickle.dump(compute(item), answers)
        answers.flush()
