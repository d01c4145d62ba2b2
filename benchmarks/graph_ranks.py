"""One graph network on one core, and split over two ranks: MOLMILL_DATA=... python benchmarks/graph_ranks.py

This is the fit of the model `graph` of `qm9-charges`, from its first step on. A folder as the argument keeps the run.
"""

import os
import sys
import tempfile
from pathlib import Path

from measure import MOLMILL, qm9, run

from molmill.runtime.jobs import Plan
from molmill.runtime.status import Status

with tempfile.TemporaryDirectory() as scratch:
    out, seconds, cpus = Path(sys.argv[1] if sys.argv[1:] else scratch), {}, sorted(os.sched_getaffinity(0))
    whole = {}
    for ranks in 2, 1:
        words = ["run", "qm9-charges", "--data", qm9(), "--only", "graph", "--out", out, "--ranks", ranks]
        for stale in out.glob(".molmill/fits/graph/*.h5"):
            stale.unlink()
        os.sched_setaffinity(0, cpus[:ranks])
        whole[ranks] = run([*MOLMILL, *words])
        status = Status.load(out, Plan.load(out).jobs["train/graph"])
        seconds[ranks] = status.updated - status.started
    print(f"the fit: {seconds[1]:.0f} s on one rank, {seconds[2]:.0f} s on two; ratio {seconds[1] / seconds[2]:.2f}")
    print(f"the whole study on two: {whole[2]:.0f} s")
