"""Store a tiny study with its results folder: python tests/storage/make_stored.py tests/storage/format-N.tar.xz

Run it once for a new format of results. The archives of earlier formats stay as they are.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import ase.io
import numpy as np
import yaml

import molmill
from molmill.study import WORKFLOW

STUDY = {
    "data": {"path": "small.xyz"},
    "steinhardt": {"degrees": [4], "cutoffs": [1.75]},
    "models": {"charges": {"kind": "forest", "targets": ["gasteiger"], "trees": 4, "geometry": "gaff"}},
}
LEFT_OUT = ("logs", ".snakemake", "snakemake", "leases", "report.html")

with tempfile.TemporaryDirectory() as scratch:
    home, sample = Path(scratch), molmill.read(WORKFLOW / "studies/data/qm9-sample.xyz.xz")
    ase.io.write(home / "small.xyz", sample[np.argsort(sample.sizes, kind="stable")[:100]].to_ase())
    (home / "study.yaml").write_text(yaml.safe_dump(STUDY))
    subprocess.run([sys.executable, "-m", "molmill", "run", "study.yaml", "--out", "out"], cwd=home, check=True)
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(home, ".", filter=lambda member: None if Path(member.name).name in LEFT_OUT else member)
