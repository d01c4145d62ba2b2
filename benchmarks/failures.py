"""Kill a run at random moments in every stage, and compare its results with an undisturbed run's.

python benchmarks/failures.py [KILLS]
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
from measure import MOLMILL, ROOT, run

from molmill.runtime.jobs import Plan

sys.path.append(str(ROOT / "tests"))
from runs import SMALL_STUDY, differences, processes, results, write_study

VICTIMS = {"a rank": "molmill.runtime.rank", "Snakemake": "snakemake", "everything": ""}
kills, draw = int(sys.argv[1]) if sys.argv[1:] else 50, random.Random(0)


def finished_tasks(out):
    """Each finished task's file, with what would change if it were made again."""
    files = [*out.glob("*/**/part-*"), *out.glob(".molmill/fits/**/*.h5"), *out.glob(".molmill/predictions/*/*")]
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files if file.suffix != ".json"}


def running_job(out):
    return next((rank.info["cmdline"][-2] for rank in processes(out, "molmill.runtime.rank")), None)


with tempfile.TemporaryDirectory() as scratch:
    home = Path(scratch)
    study = {**SMALL_STUDY, "models": {name: dict(model) for name, model in SMALL_STUDY["models"].items()}}
    study["models"]["charges"] |= {"geometry": "mmff", "trees": 32}
    study["models"]["net"] |= {"steps": 200, "checkpoint_seconds": 0.2}
    command = [*MOLMILL, "run", str(write_study(home, study)), "--ranks", "2", "--out"]
    run([*command, home / "undisturbed"])
    manifests = Plan.load(home / "undisturbed").manifests(home / "undisturbed")
    out, first_made, hit, slowest, passes, repeated = home / "out", {}, Counter(), defaultdict(float), 0, set()
    share = kills / len(manifests)

    while True:
        process = subprocess.Popen([*command, out], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        job, deadline, killed = None, None, False
        while process.poll() is None and not killed:
            if (now := running_job(out)) and now != job:
                # Anywhere from the ranks' start to a little past the job's end, and about equally often in each job.
                job, moment = now, draw.uniform(0, manifests[now].usage.seconds + 0.6)
                deadline = time.monotonic() + moment if hit[job] < share and hit.total() < kills else None
            if deadline and time.monotonic() >= deadline:
                name = draw.choice(list(VICTIMS))
                found = processes(out, VICTIMS[name])
                for victim in [process, *found] if name == "everything" else draw.sample(found, min(1, len(found))):
                    with suppress(psutil.NoSuchProcess):
                        victim.kill()
                        killed = True
            time.sleep(0.05)
        started = time.monotonic()
        errors = process.communicate(timeout=60)[1]
        while processes(out) and time.monotonic() < started + 60:
            time.sleep(0.05)
        repeated |= {file for file, stamp in finished_tasks(out).items() if first_made.setdefault(file, stamp) != stamp}
        if killed:
            hit[job] += 1
            slowest[name] = max(slowest[name], time.monotonic() - started)
            print(f"{hit.total():3} killed {name} in {job}", flush=True)
            continue
        assert process.returncode == 0, errors
        assert not (different := differences(results(home / "undisturbed"), results(out))), different
        passes += 1
        if hit.total() >= kills:
            break
        shutil.rmtree(out)
        first_made.clear()

    print(f"{hit.total()} kills in {len(hit)} of {len(manifests)} jobs over {passes} passes: identical results")
    print(f"finished tasks that were computed again: {len(repeated)}", *repeated)
    print(
        "longest time until all processes had ended:",
        ", ".join(f"{name} {seconds:.1f} s" for name, seconds in slowest.items()),
    )
    sys.exit(bool(repeated))
