"""Real runs of the installed commands, and what they leave behind."""

import io
import lzma
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import psutil
import yaml

from molmill.cli.main import app
from molmill.cli.running import StudyRun
from molmill.runtime.folder import STOP_SIGNALS

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
SAMPLE = ROOT / "workflow/studies/data/qm9-sample.xyz.xz"
FEW = {"degrees": [4, 6], "cutoffs": [1.75, 2.5]}
SMALL_STUDY = {
    "data": {"path": str(SAMPLE), "limit": 400, "shard_atoms": 1000},
    "steinhardt": FEW,
    "screen": {"trees": 4},
    "models": {
        "charges": {"kind": "forest", "targets": ["gasteiger"], "trees": 12, "select": 20},
        "net": {"kind": "coulomb", "targets": ["homo", "U0"], "steps": 12},
    },
}


def environment(extra=None):
    return {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **(extra or {})}


def start(*words, env=None, program="molmill", **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([program, *map(str, words)], env=environment(env), **pipes, **options)


def finish(process, seconds=300):
    """The exit code and the output."""
    try:
        output = process.communicate(timeout=seconds)[0]
    finally:
        process.kill()
    return process.returncode, output


def molmill_ok(*words, **options):
    code, output = finish(start(*words, **options))
    assert code == 0, output
    return output


def molmill_fails(*words, **options):
    code, output = finish(start(*words, **options))
    assert code != 0 and "Traceback" not in output, output
    return output


def molmill_here(*words):
    """Run a command with its jobs in this process, which spares the start of Snakemake and of each job.

    This is for tests of what the stages do. Return what it printed.
    """
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        with mock.patch.object(StudyRun, "needs_ranks", return_value=False), redirect_stdout(io.StringIO()) as output:
            app(list(map(str, words)), "molmill", standalone_mode=False)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return output.getvalue()


def run_here(study, out, *settings):
    print(molmill_here("run", study, "--out", out, *(f"--set={setting}" for setting in settings)))
    return out


def write_study(folder, content, name="study.yaml"):
    (folder / name).write_text(yaml.safe_dump(content, sort_keys=False))
    return folder / name


def qm9_records(count=2000):
    """The text of the sample's first molecules."""
    return re.split(r"(?m)^(?=\d+\ngdb)", lzma.decompress(SAMPLE.read_bytes()).decode())[1 : count + 1]


def results(folder, *patterns):
    """The bytes of the results, by path."""
    patterns = patterns or ("*/**/*.parquet", "models/*/*", "screen/*", "training/**/*.h5", "rejected.csv")
    files = {file.relative_to(folder) for pattern in patterns for file in folder.glob(pattern)}
    return {str(file): (folder / file).read_bytes() for file in sorted(files) if file.parts[0] != ".molmill"}


def differences(first, second):
    assert first, "there is nothing to compare"
    return [name for name in {*first, *second} if first.get(name) != second.get(name)]


def made(folder):
    """(rank, path) for every task that the logs say was computed, in any run."""
    text = "".join(log.read_text() for log in sorted(folder.glob("logs/**/*.log")))
    return [(int(rank), path) for rank, path in re.findall(r"rank (\d+): made (\S+)", text)]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def processes(folder, word=""):
    """The living processes that work in a results folder, with `word` as one of their arguments."""
    found = psutil.process_iter(["cwd", "cmdline", "status"])
    here = [p for p in found if p.info["cwd"] == str(folder.resolve()) and p.info["status"] != psutil.STATUS_ZOMBIE]
    return [process for process in here if not word or word in (process.info["cmdline"] or ())[:4]]


def with_hook(folder, code):
    """An environment in which every rank runs `code` at its start. RANK is its rank and JOB its job."""
    folder.mkdir(exist_ok=True)
    head = "import os, sys\nif 'molmill.runtime.rank' in sys.orig_argv:\n"
    head += "    RANK, JOB = int(os.environ.get('PMI_RANK', 0)), sys.orig_argv[-2]\n"
    (folder / "sitecustomize.py").write_text(head + "".join(f"    {line}\n" for line in code.strip().splitlines()))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def holding(folder, job, after):
    """An environment in which each rank of `job` makes so many results and then hangs in the next, half written."""
    return with_hook(
        folder,
        f"""
import time, itertools
from molmill.storage.receipts import Receipt
calls, describe = itertools.count(), Receipt.of
def hang(*arguments):
    if next(calls) >= {after}:
        open({str(folder)!r} + f"/held{{RANK}}", "w").close()
        time.sleep(600)
    return describe(*arguments)
if JOB == {job!r}:
    Receipt.of = hang
""",
    )
