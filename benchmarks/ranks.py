"""The same results on 1, 2 and 3 ranks, with over 200,000 training rows: MOLMILL_DATA=... python benchmarks/ranks.py"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

from measure import MOLMILL, ROOT, qm9, run

from molmill.inputs.reading import frames

sys.path.append(str(ROOT / "tests"))
from runs import differences, made, results, write_study

with tempfile.TemporaryDirectory() as scratch:
    home = Path(scratch)
    (home / "in.xyz").write_text("".join(f"{frame.atoms}\n{frame.text}" for _, frame in islice(frames(qm9()), 20_000)))
    forest = {"kind": "forest", "targets": ["gasteiger"], "select": "paper", "trees": 12}
    study = write_study(
        home, {"data": {"path": "in.xyz"}, "models": {"m": forest, "capped": forest | {"max_rows": 210_000}}}
    )
    for ranks in 1, 2, 3:
        run([*MOLMILL, "run", study, "--out", home / str(ranks), "--ranks", ranks])
        found = results(home / str(ranks))
        working = {rank for rank, path in made(home / str(ranks)) if path.startswith(".molmill/fits")}
        assert not differences(results(home / "1"), found) and len(working) == ranks
        print(f"{ranks} ranks, all working: {len(found)} files, identical byte for byte")
