"""The inputs of `make bench`, as extended XYZ. Apart from QM9, nothing was tuned on their like."""

import os
from dataclasses import replace

import numpy as np
from ase.build import molecule
from measure import SAMPLE, qm9
from scipy.spatial.transform import Rotation

import molmill
from molmill.formats import xyz

DRUGS = """CC(C)Cc1ccc(cc1)C(C)C(=O)O ibuprofen
CNCCC(Oc1ccc(cc1)C(F)(F)F)c1ccccc1 fluoxetine
Cc1ccc(NC(=O)c2ccc(CN3CCN(C)CC3)cc2)cc1Nc1nccc(n1)-c1cccnc1 imatinib
CC(C)c1c(C(=O)Nc2ccccc2)c(-c2ccccc2)c(-c2ccc(F)cc2)n1CCC(O)CC(O)CC(=O)O atorvastatin
COc1ccc(CCN(C)CCCC(C#N)(C(C)C)c2ccc(OC)c(OC)c2)cc1OC verapamil
"""


def water(side, seed):
    """side³ molecules at the liquid's density, on a grid and turned at random, in a periodic cube."""
    count, spacing, shape = side**3, 3.104, molecule("H2O").positions
    sites = np.indices([side] * 3).reshape(3, -1).T * spacing
    turned = np.einsum("mij,aj->mai", Rotation.random(count, random_state=seed).as_matrix(), shape)
    box = {"cells": [side * spacing * np.eye(3)], "pbc": [[True] * 3]}
    return molmill.Structures.from_arrays([3 * count], np.tile([8, 1, 1], count), sites[:, None] + turned, **box)


def workloads(folder):
    """Each one's name and its structures."""
    sample = molmill.read(SAMPLE)
    (folder / "drugs.smi").write_text(DRUGS)
    drugs = molmill.read(folder / "drugs.smi")[np.arange(500) % 5]
    yield "one molecule", sample[1000]
    yield "1,000 molecules", sample[::2]
    if "MOLMILL_DATA" in os.environ:
        yield "all of QM9", molmill.read(qm9())
    yield (
        "500 drug conformers",
        replace(drugs, positions=np.random.default_rng(0).normal(drugs.positions, 0.01), tags={}),
    )
    yield "50 cells of 375 atoms of water", molmill.Structures.concatenate([water(5, seed) for seed in range(50)])
    yield "one cell of 98,304 atoms", water(32, 0)
    yield "2,000 files", sample


def write(structures, path, apart=False):
    if not apart:
        with path.open("w") as file:
            file.writelines(xyz.to_text(batch) for batch, _ in structures.batches(50_000))
        return path
    path.mkdir()
    for index, one in enumerate(structures):
        (path / f"{index}.extxyz").write_text(xyz.to_text(one))
    return path


def head(structures, atoms):
    """About so many atoms from the start: whole structures, or a smaller cell of the one."""
    if structures.sizes[0] > atoms:
        return water(round((atoms / 3) ** (1 / 3)), 0)
    return next(structures.batches(atoms))[0]
