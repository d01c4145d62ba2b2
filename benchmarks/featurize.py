"""All of QM9 to fingerprint shards: MOLMILL_DATA=... python benchmarks/featurize.py"""

import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from measure import MOLMILL, qm9, run, timed, usage

JOB = "featurize/steinhardt"

with tempfile.TemporaryDirectory() as scratch:
    out, cache = Path(scratch, "out"), {"NUMBA_CACHE_DIR": f"{scratch}/numba"}
    command = [*MOLMILL, "featurize", qm9(), "--out", out, "--ranks", 2]
    print(f"molmill featurize, with nothing compiled: {run(command, cache):.1f} s")
    print(*(f"  {name}: {used['seconds']:.1f} s" for name, used in usage(out).items()), sep="\n")
    print(f"again, with nothing to do: {run(command, cache):.2f} s")

    seconds = {1: [], 2: []}
    for ranks in (1, 2) * 3:
        shutil.rmtree(out / "descriptors")
        seconds[ranks].append(
            run([sys.executable, "-m", "molmill.stages", JOB], cache | {"MOLMILL_RANKS": str(ranks)}, cwd=out)
        )
    one, two = min(seconds[1]), min(seconds[2])
    print(
        f"structure shards to fingerprint shards, start-up included, best of 3: {one:.1f} s on one rank, {two:.1f} s on two"
    )
    print(f"  speed-up {one / two:.2f}; peak memory of a rank {usage(out)[JOB]['memory'] / 1e6:.0f} MB")

    writing = 0.0
    for shard in sorted(out.glob("descriptors/steinhardt/*")):
        table = pq.read_table(shard)
        shard.unlink()
        options = {
            "use_dictionary": False,
            "compression": "none",
            "write_statistics": False,
            "write_page_checksum": True,
        }
        writing += timed(lambda table=table, shard=shard, options=options: pq.write_table(table, shard, **options))[0]
    print(f"only writing that table with pyarrow, at its fastest settings: {writing:.1f} s on one core")
    print(f"  one rank costs {one / writing:.2f} times that")
