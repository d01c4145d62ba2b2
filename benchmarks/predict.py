"""A million molecules into shards, killed halfway and resumed: python benchmarks/predict.py MODEL"""

import lzma
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
from measure import MOLMILL, SAMPLE, run, usage

from molmill.parallel.machine import cpus

COPIES = 500

with tempfile.TemporaryDirectory() as scratch:
    source, out, text = Path(scratch, "million.xyz"), Path(scratch, "out"), lzma.decompress(SAMPLE.read_bytes())
    with source.open("wb") as file:
        file.writelines([text] * COPIES)
    command, started = [*MOLMILL, "predict", sys.argv[1], source, "--out", out], time.perf_counter()
    first, peaks = psutil.Popen(command, stdout=subprocess.DEVNULL), {}
    while (parts := len(list(out.glob("*")))) < 140 and first.poll() is None:
        time.sleep(1)
        peaks[parts] = max((process.memory_info().rss for process in first.children(recursive=True)), default=0)
    for process in [*first.children(recursive=True), first]:
        process.send_signal(signal.SIGKILL)
    first.wait()
    kept = {file: file.stat().st_mtime_ns for file in out.iterdir()}
    run(command)
    seconds, rows = time.perf_counter() - started, pq.read_table(out, columns=["structure"])["structure"].unique()
    assert rows.to_pylist() == list(range(2000 * COPIES))
    assert all(file.stat().st_mtime_ns == time for file, time in kept.items())
    early = max(peak for parts, peak in peaks.items() if parts < 30)
    late = usage(out.with_suffix(".molmill"))["predict/shards"].memory
    print(f"{seconds:.0f} s with the kill: {len(rows) / seconds / cpus():,.0f} molecules a second a core")
    print(f"{len(kept)} of {len(list(out.iterdir()))} parts were kept")
    print(f"a rank's peak: {early / 1e6:.0f} MB in the first tenth, and {late / 1e6:.0f} MB in the second half")
