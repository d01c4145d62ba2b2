"""All of QM9 to fingerprint shards: MOLMILL_DATA=... python benchmarks/featurize.py"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
from measure import MOLMILL, qm9, run, timed, usage

from molmill.runtime.jobs import Plan
from molmill.runtime.status import Status

JOB = "featurize/steinhardt"

with tempfile.TemporaryDirectory() as scratch:
    out, cache = Path(scratch, "out"), {"NUMBA_CACHE_DIR": f"{scratch}/numba"}
    command = [*MOLMILL, "featurize", qm9(), "--out", out, "--ranks", 2]
    print(f"molmill featurize, with nothing compiled: {run(command, cache):.1f} s")
    print(*(f"  {name}: {used.seconds:.1f} s" for name, used in usage(out).items()), sep="\n")
    print(f"again, with nothing to do: {run(command, cache):.2f} s")

    whole, tasks = {1: [], 2: []}, {1: [], 2: []}
    for ranks in (1, 2) * 2:
        shutil.rmtree(out / "descriptors")
        environment = cache | {"MOLMILL_RANKS": str(ranks)}
        whole[ranks].append(run([sys.executable, "-m", "molmill.stages", JOB], environment, cwd=out))
        status = Status.load(out, Plan.load(out).jobs[JOB])
        tasks[ranks].append(status.updated - status.started)

    tables = map(pq.read_table, sorted(out.glob("descriptors/steinhardt/*")))
    options = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    writing = sum(timed(partial(pq.write_table, t, f"{scratch}/{n}", **options))[0] for n, t in enumerate(tables))
    print(f"only writing the table with pyarrow, at its fastest settings: {writing:.1f} s on one core")
    print(f"structure shards to fingerprint shards, best of 2; peak {usage(out)[JOB].memory / 1e6:.0f} MB a rank")
    for name, seconds in ("with start-up", whole), ("first shard to last", tasks):
        one, two = min(seconds[1]), min(seconds[2])
        print(f"  {name}: {one:.1f} s on one rank ({one / writing:.2f} times the writing)", end=", ")
        print(f"{two:.1f} s on two ({one / two:.2f} times as fast)")
