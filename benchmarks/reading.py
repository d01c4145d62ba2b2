"""molmill.read beside ase.io.read on extended XYZ, in CPU seconds. Prints the table of docs/inputs.md."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk

import molmill
from molmill.study import WORKFLOW


def seconds(read: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        read()
        times.append(time.process_time() - start)
    return min(times)


def with_forces(atoms: Atoms) -> Atoms:
    atoms = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, info={"energy": -1234.56789})
    atoms.arrays["forces"] = np.random.default_rng(0).normal(size=(len(atoms), 3))
    return atoms


def compare(title: str, files: list[list[Atoms]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.extxyz") for number in range(len(files))]
        for path, images in zip(paths, files, strict=True):
            ase.io.write(path, images)
        ours, theirs = seconds(lambda: molmill.read(folder)), seconds(lambda: [ase.io.read(p, ":") for p in paths])
    print(f"| {title} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f} |")


if __name__ == "__main__":
    molecules = molmill.read(WORKFLOW / "studies/data/qm9-sample.xyz.xz").to_ase()
    lean = list(map(with_forces, molecules))
    print("| Extended XYZ | molmill | ASE | Ratio |\n| --- | --- | --- | --- |")
    compare("4,000 molecules with 16 properties", [molecules * 2])
    compare("4,000 molecules with forces", [lean * 2])
    compare("500 cells of 128 atoms with forces", [[with_forces(bulk("Si").repeat(4))] * 500])
    compare("5 cells of 21,952 atoms with forces", [[with_forces(bulk("Si", cubic=True).repeat(14))] * 5])
    compare("2,000 files of one molecule", [[atoms] for atoms in lean])
