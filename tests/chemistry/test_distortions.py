from dataclasses import replace

import numpy as np
from ase.build import molecule
from inputs import embedded, saved, sdf_text

import molmill
from molmill import Structures
from molmill.chemistry.calculations import gaff_distortions, gaff_geometries


def test_what_gaff_distorts_is_named_and_a_rattled_input_is_not_blamed(tmp_path):
    smiles = ["CCO", "Cc1ccccc1", "CC(=O)NC", "c1cnc[nH]1", "C[Si](C)(C)C", "OB(O)C"]
    before = molmill.read(saved(tmp_path, "a.sdf", sdf_text(*map(embedded, smiles))))
    before = replace(
        before, positions=before.positions + np.random.default_rng(0).normal(0, 0.1, before.positions.shape)
    )
    after, failures = gaff_geometries(before)
    causes = gaff_distortions(before, after)
    assert not failures and list(causes) == [3, 4, 5] and all("geometry: mmff" in cause for cause in causes.values())
    assert "Si2" in causes[4] and after.to_ase()[4].get_distance(0, 1) < 1.3
    assert list(gaff_distortions(after, after)) == [3, 4, 5]  # nor does an input that is distorted already excuse it


def test_straight_and_collapsed_angles_and_collapsed_atoms_are_named():
    water = molecule("H2O")
    straight, collapsed = water.copy(), water.copy()
    straight.set_angle(1, 0, 2, 179)
    collapsed.set_angle(1, 0, 2, 35)
    pair = water + water
    pair.positions[3:] += [3, 0, 0]
    merged = pair.copy()
    merged.positions[3:] += pair.positions[1] - pair.positions[3] + [0.3, 0, 0]
    causes = gaff_distortions(
        Structures.from_ase([water, water, pair]), Structures.from_ase([straight, collapsed, merged])
    )
    assert "H2–O1–H3 179°" in causes[0].replace("H3–O1–H2", "H2–O1–H3") and "35°" in causes[1]
    assert "not bonded" in causes[2]
