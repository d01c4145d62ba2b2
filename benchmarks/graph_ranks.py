"""One graph network on one core, and split over two ranks: MOLMILL_DATA=... python benchmarks/graph_ranks.py

The batches are those of all of QM9. The time is from the first step to the last.
"""

import os
import sys
import tempfile
from pathlib import Path

from measure import MOLMILL, qm9, run

from molmill.stages.jobs import Plan
from molmill.stages.status import Status

with tempfile.TemporaryDirectory() as scratch:
    out, seconds, cpus = Path(sys.argv[1] if sys.argv[1:] else scratch), {}, sorted(os.sched_getaffinity(0))
    for ranks in 2, 1:
        words = ["run", "qm9-charges", "--data", qm9(), "--only", "graph", "--out", out, "--ranks", ranks]
        for stale in out.glob(".molmill/fits/graph/*.h5"):
            stale.unlink()
        os.sched_setaffinity(0, cpus[:ranks])
        run(
            [*MOLMILL, *words, "--set", "models.graph.steps=400", "--set", "models.graph.split={train: 0.8, test: 100}"]
        )
        status = Status.load(out, Plan.load(out).jobs["train/graph"])
        seconds[ranks] = status.updated - status.started
    print(f"400 steps: {seconds[1]:.1f} s on one rank, {seconds[2]:.1f} s on two; ratio {seconds[1] / seconds[2]:.2f}")
