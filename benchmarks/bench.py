"""`make bench`: every feature through every interface, beside its peer, as Markdown tables.

    [MOLMILL_DATA=FOLDER] python benchmarks/bench.py [python] [commands]

A peer that would take minutes gets the first part of an input, and its time is scaled by the atoms (marked *).
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import workloads
import yaml
from measure import MOLMILL, PEERS, ROOT, run

MOLECULES = ("one molecule", "1,000 molecules", "all of QM9", "500 drug conformers")
NOT_FILES = (*MOLECULES, "50 cells of 375 atoms of water", "one cell of 98,304 atoms")
# The peer, the most atoms that it is given, and the inputs.
FEATURES = {
    "read": ("ASE", 200_000, (*NOT_FILES, "2,000 files")),
    "steinhardt": ("freud", 1500, NOT_FILES),
    "coulomb": ("DScribe", 10**9, MOLECULES),  # all of it, as fresh memory for the result is most of the time
    "forest": ("scikit-learn", 10**9, MOLECULES[:2]),
    "graph epoch": ("SchNetPack", 3000, ("one molecule", "1,000 molecules", *NOT_FILES[3:5])),
    "graph predict": ("SchNetPack", 3000, NOT_FILES),
}
ONE_CORE = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL")}
# sbatch --wait looks only after 2, 10 and 42 s. $0 is a manifest, which only a job that succeeds writes.
UNTIL_DONE = '"$@" && while [ "$(squeue --me -h)" ]; do sleep 0.1; done; test -s "$0"'


def timings(program, feature, paths):
    output = subprocess.check_output([*program, feature, *paths], env=os.environ | ONE_CORE)
    return [json.loads(line) for line in output.splitlines()]


def row(*cells, ours, theirs=None, scaled=False):
    peer = f"{theirs:.3g}{'*' * scaled} | {theirs / ours['seconds']:.1f}" if theirs else " | "
    print(
        "|",
        *(f"{cell} |" for cell in cells),
        f"{ours['seconds']:.3g} | {peer} | {ours['memory'] / 1e6:,.0f} |",
        flush=True,
    )


def python_rows(home, inputs):
    """Returns each peer's seconds, by feature and input, and what it needs to start."""
    print("| Python, one core | Input | Peer | Seconds | Peer's | Ratio | MB |\n|" + " --- |" * 7)
    found = {}
    for feature, (peer, most, names) in FEATURES.items():
        names, paths, scales = [name for name in names if name in inputs], [], []
        for name in names:
            structures, path = inputs[name]
            part = workloads.head(structures, most)
            scales.append(len(structures.numbers) / len(part.numbers))
            paths.append(path if part is structures else workloads.write(part, home / f"head{len(paths)}.extxyz"))
        ours = timings([sys.executable, ROOT / "benchmarks/features.py"], feature, [inputs[name][1] for name in names])
        theirs = timings([PEERS, ROOT / "benchmarks/peers/features.py"], feature, paths)
        found[feature] = run([PEERS, ROOT / "benchmarks/peers/features.py", feature])
        for name, mine, other, scale in zip(names, ours, theirs, scales, strict=True):
            found[feature, name] = other["seconds"] * scale
            row(feature, name, peer, ours=mine, theirs=found[feature, name], scaled=scale != 1)
    return found


def watched(command, cwd):
    """A command's seconds, and the peak of its largest process."""
    started, memory = time.perf_counter(), 0
    with psutil.Popen(
        list(map(str, command)), cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while True:
            try:
                code = process.wait(0.1)
                break
            except psutil.TimeoutExpired:
                try:
                    memory = max(memory, *(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
                except psutil.Error:
                    continue
    if code:
        sys.exit(f"{command} failed")
    return {"seconds": time.perf_counter() - started, "memory": memory}


def command_rows(home, inputs, peers):
    """A peer's time is that of a script on one core: its start, ASE's reading and the feature. It writes nothing."""
    print("\n| Command, all cores | Input | Seconds | Peer's script | Ratio | MB |\n|" + " --- |" * 6)
    out, study = home / "out", home / "study.yaml"
    for name, (_, path) in inputs.items():
        study.write_text(yaml.safe_dump({"data": {"path": str(path)}, "descriptors": ["steinhardt"]}))
        commands = {
            "inspect": ([*MOLMILL, "inspect", path], None),
            "featurize": ([*MOLMILL, "featurize", path, "--out", out], "steinhardt"),
            "predict": (
                [*MOLMILL, "predict", os.environ["BENCH_MODEL"], path, "--out", out / "p.parquet"],
                "graph predict",
            ),
        }
        if name in MOLECULES[:3]:
            snakemake = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--configfile", study]
            commands["snakemake"] = [*snakemake, "--config", f"out={out}"], "steinhardt"
            if shutil.which("sbatch"):
                submit = [*MOLMILL, "submit", study, "--out", out, "--ranks", 2]
                manifest = out / ".molmill/manifests/featurize/steinhardt.json"
                commands["sbatch"] = ["sh", "-c", UNTIL_DONE, manifest, *submit], "steinhardt"
        for title, (command, feature) in commands.items():
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            same = "1,000 molecules" if name == "2,000 files" else name
            work = peers.get((feature, same), 0) * (1 + (same != name))
            theirs = peers and peers[feature or "read"] + peers["read", name] + work
            row(title, name, ours=watched(command, ROOT if title == "snakemake" else home), theirs=theirs)


def main(parts):
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        brief = ["--set", "models.graph.steps=20", "--set", "models.graph.targets=[homo, lumo, U0]"]
        run([*MOLMILL, "run", "demo", "--only", "graph", "--out", home / "demo", *brief])
        os.environ["BENCH_MODEL"] = str(home / "demo/models/graph/model.h5")
        inputs = {
            name: (structures, workloads.write(structures, home / f"input{index}.extxyz", apart=name == "2,000 files"))
            for index, (name, structures) in enumerate(workloads.workloads(home))
        }
        peers = python_rows(home, inputs) if "python" in parts else {}
        if "commands" in parts:
            command_rows(home, inputs, peers)


if __name__ == "__main__":
    main(sys.argv[1:] or ["python", "commands"])
