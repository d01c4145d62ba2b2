"""Potentials, from a study to dynamics. ASE's effective medium theory is the independent answer."""

import warnings
from dataclasses import replace

import ase.io
import numpy as np
import pandas as pd
import pytest
import yaml
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.constraints import FixAtoms
from ase.md.verlet import VelocityVerlet
from ase.stress import voigt_6_to_full_3x3_stress
from runs import ROOT, molmill_here, molmill_ok, run_here, write_study
from scipy.spatial.transform import Rotation

import molmill
from molmill.models.description import Description
from molmill.models.graph.potential import consistency
from molmill.models.graph.potential.references import fit_references
from molmill.targets import Target
from molmill.training.examples import InMemory

ALLOY = ROOT / "workflow/studies/data/copper-gold.extxyz.xz"
pytestmark = pytest.mark.filterwarnings("ignore:this structure is unlike")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_here("potential", tmp_path_factory.mktemp("potential") / "out", "models.potential.epochs=8")


@pytest.fixture(scope="module")
def model_file(results):
    return results / "models/potential/model.h5"


@pytest.fixture(scope="module")
def model(model_file):
    return molmill.load_model(model_file)


def alloy(model=None, seed=0):
    """A rattled cell that is smaller than the cutoff, and has no right angle."""
    atoms = bulk("Cu", a=3.75).repeat((2, 2, 1))
    atoms.numbers[0] = 79
    atoms.rattle(0.08, seed=seed)
    atoms.calc = model and molmill.Calculator(model)
    return atoms


def energy(model, atoms):
    return model.predict(atoms)["energy"].item()


def test_it_learns_the_forces_and_reports_them_by_element_and_the_energy_for_each_atom(results, model):
    metrics = pd.read_csv(results / "models/potential/metrics.csv").set_index(["target", "group"])
    rows = pd.read_parquet(results / "models/potential/predictions.parquet")
    frames = ase.io.read(ALLOY, ":")
    tested = [frames[index] for index in rows.structure.unique()]
    predicted = model.predict(tested)

    errors = 1000 * (predicted["forces"] - np.vstack([frame.get_forces() for frame in tested]))
    is_gold = np.concatenate([frame.numbers for frame in tested]) == 79
    assert metrics.rmse["forces", "Au"] == pytest.approx(np.sqrt(np.square(errors[is_gold]).mean()), rel=1e-3)
    assert metrics.rmse["forces", "all"] < 0.06 * metrics.baseline_rmse["forces", "all"]
    assert 0.8 < metrics.coverage["forces", "all"] < 0.98
    errors = predicted["energy"] - [frame.get_potential_energy() for frame in tested]
    errors *= 1000 / np.array([len(frame) for frame in tested])
    assert metrics.mae["energy_per_atom", "all"] == pytest.approx(np.abs(errors).mean(), rel=1e-2)
    assert metrics.rmse["stress", "all"] < 0.3 * metrics.baseline_rmse["stress", "all"]

    page = (results / "report.html").read_text()
    assert "<td>energy_per_atom</td>" in page and "dipole" not in page

    of_first = rows[(rows.structure == rows.structure[0]) & (rows.target == "stress")]
    assert of_first.component.tolist() == ["xx", "yy", "zz", "yz", "xz", "xy"]
    np.testing.assert_allclose(of_first.reference, tested[0].get_stress() / units.GPa, rtol=1e-5)


def test_forces_and_stress_agree_with_finite_differences(model):
    atoms = alloy(model)
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 3e-3), atol=2e-3)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-3), atol=1e-4)


def test_forces_and_stress_turn_with_the_structure_also_in_a_mirror(model):
    atoms, turn = alloy(model), -Rotation.random(rng=0).as_matrix()
    turned = Atoms(atoms.numbers, atoms.positions @ turn.T + 7, cell=atoms.cell @ turn.T, pbc=True)[::-1]
    found = model.predict(turned)
    assert found["energy"] == pytest.approx(atoms.get_potential_energy(), abs=1e-4)
    np.testing.assert_allclose(found["forces"][::-1], atoms.get_forces() @ turn.T, atol=1e-4)
    expected = turn @ atoms.get_stress(voigt=False) @ turn.T
    np.testing.assert_allclose(voigt_6_to_full_3x3_stress(found["stress"][0]), expected, atol=1e-5)


def test_a_supercell_gives_a_multiple_and_distant_fragments_add_up(model):
    cell = alloy()
    assert energy(model, cell.repeat((2, 1, 3))) == pytest.approx(6 * energy(model, cell), abs=1e-3)
    near, far = Atoms(cell.numbers, cell.positions), Atoms("Cu3", [[20, 0, 0], [22.4, 0, 0], [21, 2, 0]])
    assert energy(model, near + far) == pytest.approx(energy(model, near) + energy(model, far), abs=1e-4)


@pytest.mark.parametrize("symbol", ["Cu", "Au"])
def test_a_free_atom_has_the_energy_that_the_data_gives(model, symbol):
    assert energy(model, Atoms(symbol)) == pytest.approx(
        Atoms(symbol, calculator=EMT()).get_potential_energy(), abs=1e-4
    )


def test_an_empty_batch_gives_empty_arrays(model):
    assessed = model.assess(molmill.Structures.concatenate([]))
    assert [assessed.upper[name].shape for name in ("energy", "forces", "stress")] == [(0,), (0, 3), (0, 6)]


def test_a_force_and_its_slope_reach_zero_at_the_cutoff(model):
    cutoff, depths = model.predictor.references.cutoff, np.array([-0.01, 0.005, 0.01, 0.02])
    chains = [Atoms("CuAuCuAu", [[-2.5, 0, 0], [0, 0, 0], [gap, 0, 0], [gap + 2.5, 0, 0]]) for gap in cutoff - depths]
    pulls = np.abs(model.predict(chains)["forces"].reshape(-1, 4, 3)[:, :2, 0].sum(axis=1))
    assert pulls[0] < 1e-6 and pulls[3] > 1e-5
    np.testing.assert_allclose(pulls[2:] / pulls[1:3], 4, rtol=0.3)  # as the square of the depth


@pytest.mark.parametrize("pair", ["CuCu", "CuAu", "AuAu"])
def test_atoms_repel_at_distances_shorter_than_any_in_training_and_are_flagged(model, pair):
    dimers = [Atoms(pair, [[0, 0, 0], [distance, 0, 0]]) for distance in np.linspace(0.3, 1.7, 30)]
    assessed = model.assess(dimers)
    assert (np.diff(assessed.values["energy"]) < 0).all() and (assessed.values["forces"][1::2, 0] > 0).all()
    assert all("closer than any such pair in training" in flag for flag in assessed.flags)
    dimers[-1].calc = molmill.Calculator(model)
    np.testing.assert_allclose(
        dimers[-1].get_forces(), calculate_numerical_forces(dimers[-1], 1e-3), rtol=2e-3, atol=0.02
    )


def test_dynamics_keeps_its_energy_reuses_its_neighbours_and_warns_once(model):
    atoms = alloy(model)
    dynamics, totals = VelocityVerlet(atoms, 2 * units.fs), []
    dynamics.attach(lambda: totals.append(atoms.get_total_energy()))
    with warnings.catch_warnings(record=True, action="always") as caught:
        dynamics.run(100)
        assert np.ptp(totals) < 2e-3 and not caught
        assert atoms.calc._moving.predictor.pairs_of.searches < 5
        usual = atoms.calc.results["forces_uncertainty"]
        for _ in range(3):
            atoms.set_cell(0.8 * atoms.cell, scale_atoms=True)
            atoms.get_forces()
    assert len(caught) == 1 and atoms.calc.results["flag"]
    assert usual.shape == (4,) and (atoms.calc.results["forces_uncertainty"] > 3 * usual).all()


def test_predict_writes_forces_and_stress_that_ase_reads_and_a_table_of_their_components(model, model_file, tmp_path):
    frames = [alloy(), Atoms("CuAu", [[0, 0, 0], [2.4, 0, 0]]), bulk("Al"), alloy(seed=1)]
    ase.io.write(tmp_path / "new.extxyz", frames)
    for out in "out.extxyz", "out.csv", "out.csv", "out.parquet":  # an earlier prediction may be replaced
        molmill_here("predict", model_file, tmp_path / "new.extxyz", "--out", tmp_path / out)
    *_, refused, last = ase.io.read(tmp_path / "out.extxyz", ":")
    expected = model.assess(frames[-1])
    assert "it has Al" in refused.info["rejected"]
    np.testing.assert_allclose(last.get_forces(), expected.values["forces"], atol=1e-4)
    np.testing.assert_allclose(last.get_stress(), expected.values["stress"][0], atol=1e-5)
    np.testing.assert_allclose(last.arrays["forces_uncertainty"], expected.half_widths("forces"), rtol=1e-2)
    table = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(table[["forces_x", "forces_y", "forces_z"]][-4:], last.get_forces(), atol=1e-8)
    assert table.stress_xy.isna().tolist() == [False] * 4 + [True] * 3 + [False] * 4


def test_relaxing_holds_fixed_atoms_and_finds_the_lattice_of_the_labels(model_file, tmp_path):
    atoms = bulk("Cu", a=3.7, cubic=True)
    atoms.rattle(0.05, seed=0)
    atoms.set_constraint(FixAtoms([0, 1]))
    ase.io.write(tmp_path / "POSCAR", atoms)
    molmill_here("predict", model_file, tmp_path / "POSCAR", "--relax", "--out", tmp_path / "held.extxyz")
    held = ase.io.read(tmp_path / "held.extxyz")
    np.testing.assert_allclose(held.positions[:2], atoms.positions[:2], atol=1e-7)
    assert np.abs(held.get_forces(apply_constraint=False)[2:]).max() < 0.01 and (held.cell == atoms.cell).all()

    free = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True, info={"REF_energy": 1.5})
    ase.io.write(tmp_path / "free.extxyz", free)
    molmill_here("predict", model_file, tmp_path / "free.extxyz", "--relax", "--out", tmp_path / "moved.extxyz")
    assert [key for key in ase.io.read(tmp_path / "moved.extxyz").info if "REF" in key] == ["REF_energy_input"]
    molmill_here("predict", model_file, tmp_path / "free.extxyz", "--relax-cell", "--out", tmp_path / "cell.csv")
    assert pd.read_csv(tmp_path / "cell.csv").cell_ax[0] == pytest.approx(3.59, abs=0.03)  # EMT's lattice constant


def test_many_relaxations_are_sharded_and_a_rerun_repeats_none(model_file, tmp_path):
    ase.io.write(tmp_path / "many.extxyz", [alloy(seed=seed).repeat((2, 2, 4)) for seed in range(10)])
    words = "predict", model_file, tmp_path / "many.extxyz", "--relax", "--fmax=0.1", "--out", tmp_path / "out"
    molmill_ok(*words, "--ranks=2")
    table = pd.read_parquet(tmp_path / "out")
    assert len(list((tmp_path / "out").iterdir())) == 2 and table.structure.nunique() == 10
    assert np.linalg.norm(table[["forces_x", "forces_y", "forces_z"]], axis=1).max() < 0.1
    assert "up to date" in molmill_ok(*words)


def test_init_finds_maces_names_and_a_virial_and_any_label_may_be_missing(tmp_path, monkeypatch):
    frames = []
    for index, frame in enumerate(ase.io.read(ALLOY, ":50")):
        frames.append(Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=frame.pbc, info={"weight": index}))
        if index % 5 != 4:
            frames[-1].info["REF_energy"] = frame.get_potential_energy()
        if index % 5 != 3 and len(frame) > 1:
            frames[-1].arrays["REF_forces"] = frame.get_forces()
        if index % 2 and len(frame) > 1:
            frames[-1].info["REF_virials"] = -frame.get_stress(voigt=False) * frame.get_volume()
    monkeypatch.chdir(tmp_path)
    ase.io.write("train.xyz", frames)
    assert "energies of free atoms: Cu 3.5100, Au 3.8000" in molmill_here("init", "train.xyz")
    [written] = yaml.safe_load((tmp_path / "study.yaml").read_text())["models"].values()
    assert written["targets"] == ["REF_energy", "REF_forces", "REF_virials"]

    monkeypatch.setattr(consistency, "PROBE_STEPS", [1])
    monkeypatch.setattr(consistency, "FEWEST_DIFFERENCES", 10**6)
    run_here("study.yaml", "out", "models.graph.steps=100", "models.graph.members=1")
    rows = pd.read_parquet("out/models/graph/predictions.parquet").query("target == 'stress'")
    expected = [ase.io.read(ALLOY, index).get_stress() for index in rows.structure.unique()]
    np.testing.assert_allclose(rows.reference, np.ravel(expected), atol=1e-9)
    assert np.corrcoef(rows.reference, rows.predicted)[0, 1] > 0.7


def test_labels_with_the_wrong_sign_unit_or_order_are_caught(monkeypatch):
    structures = molmill.read(ALLOY)
    targets = [Target(name, per, task="potential") for name, per in [("energy", "structure"), ("forces", "atom")]]
    description = Description("graph", [*targets, Target("stress", task="potential")], [29, 79])
    references = fit_references(InMemory(structures), structures, description, None)
    probe = consistency._probe(
        structures, targets[1], references, 200
    )  # which sees only the forces, so one serves for all
    monkeypatch.setattr(consistency, "_probe", lambda *_: probe)
    assert not consistency.check_labels(structures, description, references).any()
    swapped = replace(structures, vector_fields={"stress": structures.vector_fields["stress"][:, [0, 1, 2, 4, 3, 5]]})
    misplaced = consistency.check_labels(swapped, description, references)
    [decision] = replace(probe, references=replace(references, misplaced_stress=misplaced)).decisions()
    assert "the labels of yz and xz are not learned" in decision.choice
    faults = [("energy", -1, "Gradients"), ("energy", units.Bohr, "Give their units"), ("energy", 23.06, "their units")]
    for name, factor, cure in [*faults, ("stress", -1602, "opposite sign"), ("stress", 160.2, "GPa")]:
        wrong = structures[np.arange(len(structures))]
        (wrong.fields | wrong.vector_fields)[name] *= factor
        with pytest.raises(molmill.MolmillError, match=f'"{name}" changes by about .*{cure}'):
            consistency.check_labels(wrong, description, references)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"kind": "forest", "targets": ["forces"]}, "learn it with kind: graph"),
        ({"kind": "graph", "targets": ["energy", "forces", "forces_x"]}, "a model of its own"),
        ({"kind": "graph", "targets": ["forces"], "geometry": "mmff"}, "the input's own geometries"),
    ],
)
def test_a_study_that_cannot_be_a_potential_stops_before_any_work(model, message, tmp_path):
    study = write_study(tmp_path, {"data": {"path": str(ALLOY)}, "models": {"one": model}})
    with pytest.raises(molmill.MolmillError, match=message):
        molmill_here("run", study, "--dry-run")


def test_a_stress_with_vasps_sign_and_unit_is_converted_and_a_modulus_is_not(tmp_path):
    atoms = bulk("Cu")
    atoms.info |= {"vasp_stress": np.full(6, 10.0), "modulus": 140.0}
    ase.io.write(tmp_path / "one.xyz", atoms)
    read = molmill.read(tmp_path / "one.xyz", units={"vasp_stress": "-kbar", "modulus": "GPa"})
    np.testing.assert_allclose(read.vector_fields["vasp_stress"], -units.GPa, rtol=1e-6)
    assert read.fields["modulus"] == 140 and read.units == {"vasp_stress": "eV/Å³", "modulus": "GPa"}


def test_the_manuals_example_runs(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ase.io.write("start.xyz", alloy())
    code = (ROOT / "docs/potentials.md").read_text().split("```python")[1].split("```")[0]
    names = {}
    exec(code.replace("results/mine/models/graph/model.h5", str(model_file)).replace("1000", "5"), names)
    assert names["atoms"].get_kinetic_energy() > 0
