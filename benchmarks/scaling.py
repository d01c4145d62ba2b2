"""Ten times QM9 against QM9, with 60 columns on two ranks: MOLMILL_DATA=... python benchmarks/scaling.py"""

import shutil
import tempfile
from pathlib import Path

from measure import MOLMILL, qm9, run, usage

from molmill.inputs.reading import frames

STUDY = """
data: {path: input}
models:
  m: {kind: forest, targets: [mulliken], select: paper, trees: 4, max_rows: 500000}
"""

with tempfile.TemporaryDirectory() as scratch:
    home, used = Path(scratch), {}
    (home / "input").mkdir()
    (home / "study.yaml").write_text(STUDY)
    with (home / "qm9.xyz").open("w") as file:
        file.writelines(f"{frame.atoms}\n{frame.text}" for _, frame in frames(qm9()))
    for copies in 1, 10:
        for copy in range(len(list((home / "input").iterdir())), copies):
            (home / f"input/{copy}.xyz").hardlink_to(home / "qm9.xyz")
        run([*MOLMILL, "run", home / "study.yaml", "--out", home / "out", "--ranks", 2])
        used[copies] = usage(home / "out")
        shutil.rmtree(home / "out")
    for name, small in used[1].items():
        large = used[10][name]
        times = f"{small.seconds:6.1f} s ->{large.seconds:6.1f} s ({large.seconds / small.seconds:4.1f}x)"
        memory = f"{small.memory / 1e6:5.0f} MB ->{large.memory / 1e6:5.0f} MB a rank"
        print(f"{name:22}{times};{memory}; {large['bytes'] / 1e9:.2f} GB on disk")
