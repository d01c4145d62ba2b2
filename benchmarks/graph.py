"""The graph network on QM7b, through the workflow: accuracy, time, intervals and flags.

    MOLMILL_DATA=FOLDER python benchmarks/graph.py EFFORT [--seeds 3]

5,000 molecules train and calibrate, and the same 2,211 test every seed. No setting was chosen on those.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import qm7b
import yaml
from ase.data import covalent_radii
from measure import MOLMILL, run, usage

import molmill


def bonds(molecule):
    radii = covalent_radii[molecule.numbers]
    lengths = np.linalg.norm(molecule.positions[:, None] - molecule.positions, axis=2)
    return (lengths < 1.2 * (radii[:, None] + radii)) & (lengths > 0)


def stretched(structures, seed=0):
    """A random bond of each molecule is 30% longer. All that hangs on its far end moves, or in a ring that atom."""
    random, moved = np.random.default_rng(seed), []
    for molecule in structures:
        linked, positions = bonds(molecule), molecule.positions.copy()
        near, far = random.choice(np.argwhere(linked))
        linked[near, far] = linked[far, near] = False
        side = np.linalg.matrix_power(linked | np.eye(len(linked), dtype=bool), len(linked))[far]
        positions[far if side[near] else side] += 0.3 * (positions[far] - positions[near])
        moved.append(positions)
    return replace(structures, positions=np.concatenate(moved))


def has_three_ring(structures):
    return np.array([np.linalg.matrix_power(bonds(molecule), 3).diagonal().any() for molecule in structures])


def trained(home, training, test, model, seed):
    """Run a study on this split, and return its model's folder and its jobs' seconds."""
    both = molmill.Structures.concatenate([training, test])
    both.tags["side"] = np.array(["train"] * len(training) + ["test"] * len(test), object)
    ase.io.write(home / "qm7b.xyz", both.to_ase())
    study = {"data": {"path": "qm7b.xyz"}, "seed": seed, "split": {"field": "side"}}
    (home / "study.yaml").write_text(yaml.safe_dump({**study, "models": {"m": {**model, "targets": list(qm7b.PAPER)}}}))
    whole = run([*MOLMILL, "run", home / "study.yaml", "--out", home / "out"])
    return home / "out/models/m", {"seconds": usage(home / "out")["train/m"].seconds, "whole run": whole}


def measure(home, model, seed):
    training, test = qm7b.split()
    folder, found = trained(home, training, test, model, seed)
    table, subsets = pd.read_csv(folder / "metrics.csv"), pd.read_csv(folder / "intervals.csv")
    restored = molmill.load_model(folder / "model.h5")
    found |= {"score": qm7b.score(table["mae"].to_numpy()), "coverage": table["coverage"].mean()}
    for third in "narrow", "middle", "wide":
        rows = subsets[subsets["group"] == third]
        found[f"coverage, {third}"] = np.average(rows["coverage"], weights=rows["n"])
        found[f"relative MAE, {third}"] = (rows.set_index("target")["mae"] / table.set_index("target")["mae"]).mean()
    found["flagged"] = (restored.assess(test).flags != "").mean()
    found["flagged, stretched"] = (restored.assess(stretched(test)).flags != "").mean()
    return found, table.set_index("target")[["mae", "coverage"]]


def three_rings(home, model):
    training, test = qm7b.split()
    folder, _ = trained(home, training[~has_three_ring(training)], test, model, 0)
    flagged, rings = molmill.load_model(folder / "model.h5").assess(test).flags != "", has_three_ring(test)
    print(f"flagged: {flagged[rings].mean():.1%} of {rings.sum()} with the ring, {flagged[~rings].mean():.1%} without")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("effort", choices=["quick", "standard", "best", "coulomb"], help="or the Coulomb network")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--three-rings", action="store_true", help="train without three-membered rings")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    model = {"kind": "coulomb"} if options.effort == "coulomb" else {"kind": "graph", "effort": options.effort}
    with tempfile.TemporaryDirectory() as scratch:
        if options.three_rings:
            return three_rings(Path(scratch), model)
        runs = []
        for seed in range(options.seeds):
            (home := Path(options.keep or scratch, str(seed))).mkdir(parents=True, exist_ok=True)
            runs.append(measure(home, model, seed))
            print(json.dumps(runs[-1][0]), flush=True)
    if not options.json:
        print(pd.DataFrame([found for found, _ in runs]).mean().round(4).to_string())
        print((sum(table for _, table in runs) / len(runs)).assign(paper=qm7b.PAPER).round(4).to_string())
    return None


if __name__ == "__main__":
    main()
