"""What the benchmarks share: where the data is, and how a command is timed."""

import os
import subprocess
import sys
import time
from pathlib import Path

from molmill.runtime.jobs import Plan

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "workflow/studies/data/qm9-sample.xyz.xz"
MOLMILL = [sys.executable, "-m", "molmill"]
PEERS = ROOT / ".venv-peers/bin/python"


def data(name):
    if "MOLMILL_DATA" not in os.environ:
        sys.exit(f"set MOLMILL_DATA to the folder that holds {name}")
    return Path(os.environ["MOLMILL_DATA"], name)


def qm9():
    return data("qm9/dsgdb9nsd.xyz.tar.bz2")


def timed(function, repeats=1):
    """The best time in seconds, and the result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return min(times), result


def run(command, env=None, **options):
    """Seconds that a command takes."""
    words, environment = list(map(str, command)), {**os.environ, **(env or {})}
    return timed(lambda: subprocess.run(words, env=environment, check=True, stdout=subprocess.DEVNULL, **options))[0]


def usage(folder):
    """Each job's seconds and peak bytes on a rank."""
    return {name: manifest.usage for name, manifest in Plan.load(folder).manifests(folder).items()}
