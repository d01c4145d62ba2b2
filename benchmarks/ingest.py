"""All of QM9 as extended XYZ, into shards and through `ase.io.read`: MOLMILL_DATA=... python benchmarks/ingest.py"""

import shutil
import sys
import tempfile
from pathlib import Path

import ase.io
import workloads
from measure import MOLMILL, qm9, run, timed

import molmill

with tempfile.TemporaryDirectory() as scratch:
    out, source = Path(scratch, "out"), workloads.write(molmill.read(qm9()), Path(scratch, "qm9.extxyz"))
    run([*MOLMILL, "featurize", source, "--out", out, "--degrees", 6, "--weights", 2])
    seconds = {1: [], 2: []}
    for ranks in (1, 2) * 2:
        shutil.rmtree(out / "structures")
        job = [sys.executable, "-m", "molmill.stages", "ingest/structures"]
        seconds[ranks].append(run(job, {"MOLMILL_RANKS": str(ranks)}, cwd=out))
    one, two, peer = min(seconds[1]), min(seconds[2]), timed(lambda: len(ase.io.read(source, ":")))[0]
    print(f"ase.io.read: {peer:.1f} s")
    print(f"ingest with start-up, best of 2: {one:.1f} s on one rank ({peer / one:.1f} times as fast)")
    print(f"{two:.1f} s on two ({one / two:.2f} times as fast as one)")
