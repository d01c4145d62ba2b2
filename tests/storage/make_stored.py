"""Store a tiny study with its results folder: python tests/storage/make_stored.py tests/storage/format-N.tar.xz

An archive called checkpoint-N.tar.xz gets a network that is stopped halfway instead, with its checkpoint.
Run it once for a new format. The archives of earlier formats stay as they are.
"""

import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
import yaml

import molmill
from molmill.study import WORKFLOW

FINISHED = {
    "steinhardt": {"degrees": [4], "cutoffs": [1.75]},
    "models": {"charges": {"kind": "forest", "targets": ["gasteiger"], "trees": 4, "geometry": "gaff"}},
}
NETWORK = {"kind": "graph", "targets": ["homo", "U0"], "effort": "quick", "steps": 300, "checkpoint_seconds": 0.5}
LEFT_OUT = ("logs", ".snakemake", "snakemake", "leases", "report.html")

with tempfile.TemporaryDirectory() as scratch:
    home, sample = Path(scratch), molmill.read(WORKFLOW / "studies/data/qm9-sample.xyz.xz")
    is_stopped = Path(sys.argv[1]).name.startswith("checkpoint")
    ase.io.write(home / "small.xyz", sample[np.argsort(sample.sizes, kind="stable")[:100]].to_ase())
    study = {"data": {"path": "small.xyz"}, **({"models": {"net": NETWORK}} if is_stopped else FINISHED)}
    (home / "study.yaml").write_text(yaml.safe_dump(study))
    run = subprocess.Popen([sys.executable, "-m", "molmill", "run", "study.yaml", "--out", "out"], cwd=home)
    while is_stopped and run.poll() is None and not list(home.glob("out/.molmill/checkpoints/net/fold*")):
        time.sleep(0.05)
    if is_stopped:
        run.terminate()
    assert bool(run.wait()) == is_stopped
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(home, ".", filter=lambda member: None if Path(member.name).name in LEFT_OUT else member)
