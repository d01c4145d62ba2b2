"""Studies of data that is not like QM9, with default settings: the result is right, or the run says why it stops."""

import html
import json
import re

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from inputs import WATER, embedded, saved, sdf_text
from rdkit import Chem
from rdkit.Chem import AllChem
from runs import molmill_ok, run_here, write_study

import molmill
from molmill import MolmillError
from molmill.cli.predicting import Prediction
from molmill.formats.options import DEFAULTS

pytestmark = pytest.mark.xdist_group("graph")
DRUGS = ["c1cnc[nH]1", "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "Fc1c[nH]c(=O)[nH]c1=O", "CC(=O)Nc1ccc(O)cc1", "NCCc1c[nH]cn1"]


def study_of(folder, path, targets, steps=5, data=(), **changes):
    model = {"kind": "graph", "targets": targets, "effort": "quick", "steps": steps} | changes.pop("model", {})
    return write_study(folder, {"data": {"path": str(path), **dict(data)}, "models": {"m": model}, **changes})


def written(folder, name, images):
    ase.io.write(folder / name, images)
    return folder / name


def labelled(sample, *names):
    images = sample.to_ase()
    for atoms in images:
        atoms.info, atoms.arrays = {key: atoms.info[key] for key in ("name", *names)}, dict(atoms.arrays)
    return images


def predicted(model, source, out):
    request = Prediction(model, source, out, DEFAULTS)
    request.run_here(request.small_input())
    return out


def test_a_supercell_has_a_multiple_of_its_cells_energy_though_all_training_cells_have_one_size(tmp_path):
    images = [bulk("Cu", cubic=True) for _ in range(60)]
    for seed, atoms in enumerate(images):
        atoms.rattle(0.1, seed)
        atoms.info["energy"] = EMT().get_potential_energy(atoms)
    out = run_here(study_of(tmp_path, written(tmp_path, "cu.xyz", images), ["energy"], 60), tmp_path / "out")
    found = molmill.load_model(out / "models/m/model.h5").assess([images[0], images[0].repeat(2)])
    for part in found.values, found.upper:
        assert part["energy"][1] == pytest.approx(8 * part["energy"][0], rel=1e-3)
    assert found.values["energy"][1] == pytest.approx(EMT().get_potential_energy(images[0].repeat(2)), rel=0.3)
    assert "32 atoms" in found.flags[1] and "atoms" not in found.flags[0]


def test_every_command_shows_the_decisions_and_a_failed_calculation_changes_nothing(sample, tmp_path, capsys):
    images = labelled(sample[::10], "U0")
    clean = run_here(study_of(tmp_path, written(tmp_path, "clean.xyz", images), ["U0"], 40), tmp_path / "clean")
    folds = pd.read_parquet(clean / "splits/study.parquet")["fold"]
    bad = [folds.index[folds == fold][30] for fold in (-1, 0)]
    table = pd.DataFrame({"job": [f"{atoms.info['name']}.log" for atoms in images], "U0": sample[::10].fields["U0"]})
    table.loc[bad, "U0"] = 0
    table[::-1].to_csv(tmp_path / "clean.csv", index=False)
    capsys.readouterr()

    shown = {"init": molmill_ok("init", "clean.xyz", "--force", cwd=tmp_path)}
    shown["inspect"] = molmill_ok("inspect", "clean.xyz", "--labels", "clean.csv", cwd=tmp_path)
    shown["dry run"] = molmill_ok("run", "study.yaml", "--dry-run", cwd=tmp_path)
    out = run_here(tmp_path / "study.yaml", tmp_path / "out", "models.graph.effort=quick", "models.graph.steps=40")
    shown["summary"], shown["report"] = capsys.readouterr().out, html.unescape((out / "report.html").read_text())
    shown["file"] = " ".join(pd.read_csv(out / "decisions.csv").to_numpy().ravel())
    for place, text in shown.items():
        text = re.sub(r"\s+", " ", text)
        for expected in ('column "job"', "data.join", "unit of U0", "a sum over the atoms", ".pooling", "split.group"):
            assert expected in text, (place, expected)
        assert "failed calculations" in text and images[min(bad)].info["name"] in text, place
    found = json.loads(molmill_ok("inspect", "clean.xyz", "--json", cwd=tmp_path))["decisions"]
    assert all(list(decision) == ["topic", "choice", "evidence", "key"] for decision in found) and len(found) > 3

    assert sorted(pd.read_csv(out / "rejected.csv")["structure"]) == sorted(bad)
    before, after = (
        pd.read_csv(file).iloc[0] for file in (clean / "models/m/metrics.csv", out / "models/graph/metrics.csv")
    )
    assert after["n"] == before["n"] - 1 and after["mae"] < 1.5 * before["mae"] < 2
    assert after["baseline"] == "per-element sums" and after["baseline_mae"] == pytest.approx(
        before["baseline_mae"], rel=0.2
    )


def test_the_summary_says_when_a_model_does_not_beat_the_median(sample, tmp_path, capsys):
    images = labelled(sample[::10])
    noise = np.random.default_rng(0).normal(size=len(images))
    for atoms, value in zip(images, noise, strict=True):
        atoms.info["y"] = value
    out = run_here(study_of(tmp_path, written(tmp_path, "in.xyz", images), ["y"], 100), tmp_path / "out")
    verdict = "m does not beat the trivial baseline for y"
    assert verdict in capsys.readouterr().out and verdict in (out / "report.html").read_text()
    roles = pd.read_parquet(out / ".molmill/fits/m/roles.parquet")["fold0"]
    expected = np.abs(noise[roles == 0] - np.median(noise[roles == 1])).mean()
    assert pd.read_csv(out / "models/m/metrics.csv")["baseline_mae"][0] == pytest.approx(expected)


def test_a_test_file_is_only_tested_even_inside_the_training_folder(sample, tmp_path):
    (tmp_path / "data").mkdir()
    written(tmp_path, "data/a_test.xyz", labelled(sample[[5, 100, 101, 102]], "homo"))
    written(tmp_path, "data/train.xyz", labelled(sample[:60], "homo"))
    study = study_of(tmp_path, "data", ["homo"], data={"test": ["data/a_test.xyz"], "limit": 50})
    out = run_here(study, tmp_path / "out")
    assert list(pd.read_parquet(out / "splits/study.parquet")["fold"]) == [-1] * 50 + [0] * 4
    assert list(pd.read_parquet(out / "models/m/predictions.parquet")["structure"]) == [60, 61, 62, 63]
    with pytest.raises(MolmillError, match=r"data\.test says what is tested"):
        run_here(study, out, "split.folds=5")


def test_an_unclear_split_field_or_unit_stops_before_any_work(sample, tmp_path):
    images = labelled(sample[:30], "homo")
    for number, atoms in enumerate(images):
        atoms.info["is_test"] = int(number < 6)
    study = study_of(tmp_path, written(tmp_path, "in.xyz", images), ["homo"], split={"field": "is_test"})
    with pytest.raises(MolmillError, match="tested: VALUE"):
        run_here(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    out = run_here(study, tmp_path / "out", "split.tested=1")
    assert list(pd.read_parquet(out / ".molmill/fits/m/roles.parquet")["fold0"] == 0) == [True] * 6 + [False] * 24

    saved(tmp_path, "e1.xyz", WATER.replace("water", "Coordinates from ORCA-job a E -76.4"))
    saved(tmp_path, "e2.xyz", WATER.replace("water", "energy=-76.3"))
    with pytest.raises(MolmillError, match=r"data\.units=\{energy"):
        run_here(study_of(tmp_path, "e?.xyz", ["energy"]), tmp_path / "mixed")


def test_few_ordinary_crystals_of_many_elements_are_flagged_and_a_squeezed_one_is(tmp_path):
    random, images = np.random.default_rng(0), []
    metals = [z for z in range(11, 57) if z not in (17, 18, 35, 36, 53, 54)]
    places = [[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]
    for _ in range(700):
        numbers = [*random.choice(metals, 2), *random.choice([7, 8, 9], 3)]
        side = 3.3 + 0.4 * ase.data.covalent_radii[numbers[1]] + random.uniform(0, 0.2)
        images.append(Atoms(numbers, scaled_positions=places, cell=[side] * 3, pbc=True, info={"y": side}))
    out = run_here(study_of(tmp_path, written(tmp_path, "in.xyz", images), ["y"]), tmp_path / "out")
    assert (pd.read_parquet(out / "models/m/predictions.parquet")["flag"] != "").mean() <= 0.05
    images[0].set_cell(0.8 * images[0].cell, scale_atoms=True)
    assert "in training" in molmill.load_model(out / "models/m/model.h5").assess(images[0]).flags[0]


def test_a_model_of_smiles_gives_one_value_and_a_sound_geometry_however_a_drug_is_given(sample, tmp_path):
    known = [*DRUGS, *sample[::100].tags["smiles"]]
    saved(tmp_path, "in.csv", "smiles,y\n" + "".join(f"{smiles},{len(smiles)}.5\n" for smiles in known))
    study = study_of(tmp_path, "in.csv", ["y"], 20, data={"max_rejected": 0.2}, split={"folds": 2})
    model = run_here(study, tmp_path / "out") / "models/m/model.h5"

    histamine = Chem.MolFromSmiles(DRUGS[-1])
    spellings = [*Chem.MolToRandomSmilesVect(histamine, 3, randomSeed=1), "[Cl-].[NH3+]CCc1c[nH]cn1"]
    table = pd.read_csv(predicted(model, saved(tmp_path, "new.smi", "\n".join(spellings)), tmp_path / "a.csv"))
    assert set(table["geometry"]) == {"MMFF94"} and list(table["removed_parts"].fillna("")) == ["", "", "", "[Cl-]"]
    rough = saved(tmp_path, "new.sdf", sdf_text(embedded(DRUGS[-1], seed=5)))
    [shown] = Chem.SDMolSupplier(str(predicted(model, rough, tmp_path / "b.sdf")), removeHs=False)
    np.testing.assert_allclose([*table["y"], shown.GetDoubleProp("y")], table["y"][0], atol=1e-3)
    field = AllChem.MMFFGetMoleculeForceField(shown, AllChem.MMFFGetMoleculeProperties(shown))
    energy = field.CalcEnergy()
    field.Minimize()
    assert energy - field.CalcEnergy() < 0.1 and shown.GetProp("force_field") == "MMFF94"


def test_outside_the_papers_study_a_geometry_that_gaff_distorts_is_rejected_and_mmff_has_none(tmp_path):
    smiles = [*DRUGS[:2], *("C" * length + "O" for length in range(1, 9)), "C[NH3+].[Cl-]"]
    mols = [embedded(one, one, y=len(one)) for one in smiles]
    mols[-1].GetConformer().SetAtomPosition(2, [6.0, 0, 0])
    saved(tmp_path, "in.sdf", sdf_text(*mols))
    study = study_of(tmp_path, "in.sdf", ["y"], model={"geometry": "gaff"}, split={"folds": 2})
    with pytest.raises(MolmillError, match="geometry: mmff"):
        run_here(study, tmp_path / "out")
    assert set(DRUGS[:2]) <= set(pd.read_csv(tmp_path / "out/rejected.csv")["name"])
    out = run_here(study, tmp_path / "out", "models.m.geometry=both")
    assert list(molmill.read(out / "geometries/mmff").sizes) == [mol.GetNumAtoms() for mol in mols[:-1]] + [7]
    assert "1 give their parent" in " ".join(pd.read_csv(out / "decisions.csv")["choice"])
