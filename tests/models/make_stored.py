"""Store tiny models, and what they predict: python tests/models/make_stored.py tests/models/format-N

Run it once for a new model format. The folders of earlier formats stay as they are. A kind of model whose own arrays
are as in the last format need not be stored again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
import yaml
from ase.build import molecule

import molmill
from molmill.study import WORKFLOW

MODELS = {
    "graph": {"kind": "graph", "targets": ["homo", "U0", "gasteiger", "fluorines"], "effort": "quick", "steps": 150},
    "forest": {"kind": "forest", "targets": ["gasteiger"], "trees": 4, "select": "paper", "geometry": "mmff"},
}

with tempfile.TemporaryDirectory() as scratch:
    home, folder, expected = Path(scratch), Path(sys.argv[1]), {}
    sample = molmill.read(WORKFLOW / "studies/data/qm9-sample.xyz.xz")
    sample.fields["fluorines"] = sample.sum_by_structure(sample.numbers == 9)  # a target that is mostly zero
    ase.io.write(home / "small.xyz", sample[np.argsort(sample.sizes, kind="stable")[:300]].to_ase())
    study = {"data": {"path": "small.xyz", "units": {"homo": "eV", "U0": "eV"}}, "models": MODELS}
    (home / "study.yaml").write_text(yaml.safe_dump(study))
    subprocess.run(
        [sys.executable, "-m", "molmill", "run", home / "study.yaml", "--out", home / "out", "--ranks", "1"], check=True
    )
    folder.mkdir()
    for kind in MODELS:
        model = molmill.load_model(shutil.copy(home / f"out/models/{kind}/model.h5", folder / f"{kind}.h5"))
        found = model.assess([molecule("H2O"), molecule("HCN")])
        expected[kind] = {name: [found.values[name].tolist(), found.upper[name].tolist()] for name in model.targets}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
