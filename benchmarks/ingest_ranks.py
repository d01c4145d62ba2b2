"""Rank 0's own share of ingest, on one file of a million molecules and on 200 files: python benchmarks/ingest_ranks.py

The share is the CPU time of rank 0's main thread over that of all the ranks, so it does not depend on having a core for
each. Any shards that rank 0 makes, like every other rank, are made in another thread.
"""

import lzma
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from measure import SAMPLE, run

from molmill.parallel.ranks import Ranks
from molmill.planning.planner import make_plan
from molmill.planning.previous import begin
from molmill.runtime import folder, rank
from molmill.runtime.signals import StopRequest
from molmill.storage.receipts import checksum
from molmill.study import build_study

MPIEXEC = Path(sys.executable).with_name("mpiexec")


def ingest_as_a_rank(size):
    import molmill.stages.ingest  # noqa: F401, so that the import is not counted

    ranks = Ranks.start(size)
    own, whole = time.thread_time(), time.process_time()
    rank._run_job(ranks, "ingest/structures", StopRequest())
    own, total = time.thread_time() - own, sum(ranks.allgather(time.process_time() - whole))
    if ranks.is_root:
        print(f"  {size} ranks: {own:.2f} s of {total:.1f} s, or {own / total:.1%}", file=sys.stderr)


def shards_on(size, source, out):
    """Ingest on so many ranks, and return the shards' checksums."""
    study = build_study({"data": {"path": str(source)}, "descriptors": ["coulomb"]}, "study", Path())
    with folder.claimed(out):
        begin(make_plan(study, out), out)
        run([MPIEXEC, "-n", size, sys.executable, Path(__file__).absolute(), size], cwd=out)
    checksums = [checksum(file) for file in sorted(out.glob("structures/*"))]
    shutil.rmtree(out)
    return checksums


def main():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    text = lzma.decompress(SAMPLE.read_bytes())  # 2,000 molecules
    with tempfile.TemporaryDirectory() as scratch:
        one, many = Path(scratch, "million.xyz"), Path(scratch, "many")
        one.write_bytes(500 * text)
        many.mkdir()
        for number in range(200):
            (many / f"{number}.xyz").write_bytes(text)
        for source in one, many:
            print(source.name, file=sys.stderr)
            first, second = (shards_on(size, source, Path(scratch, "out")) for size in (3, 4))
            print(f"  {len(first)} shards, {'identical' if first == second else 'DIFFERENT'}", file=sys.stderr)


if __name__ == "__main__":
    ingest_as_a_rank(int(sys.argv[1])) if sys.argv[1:] else main()
