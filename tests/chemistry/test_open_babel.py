import os
import tarfile
from itertools import islice

import numpy as np
import psutil
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from openbabel import pybel
from runs import until

import molmill
from molmill import Structures
from molmill.chemistry.calculations import gaff_geometries, gasteiger_charges
from molmill.chemistry.worker import Failure, isolated


def from_smiles(smiles):
    mol = pybel.readstring("smi", smiles)
    mol.make3D()
    return Atoms([a.atomicnum for a in mol], [a.coords for a in mol], info={"charge": mol.charge})


def as_pybel(atoms):
    rows = [f"{atom.symbol} {atom.x:.10f} {atom.y:.10f} {atom.z:.10f}" for atom in atoms]
    return pybel.readstring("xyz", "\n".join([str(len(atoms)), "", *rows]))


def test_charges_are_open_babels_and_add_up_to_zero(sample):
    charges, causes = gasteiger_charges(sample)
    assert not causes and np.abs(sample.sum_by_structure(charges)).max() < 1e-12
    expected = [q for atoms in sample[:50].to_ase() for q in as_pybel(atoms).calccharges("gasteiger")]
    np.testing.assert_allclose(charges[: len(expected)], expected, atol=1e-12)


def test_each_molecule_is_charged_once():
    charges, _ = gasteiger_charges(Structures.from_ase([molecule("H2O")] * 2))
    np.testing.assert_allclose(charges[[0, 3]], -0.4105, atol=1e-4)


def test_a_molecule_that_ph_seeds_would_charge_is_neutral(data, tmp_path):
    with tarfile.open(data / "qm9/dsgdb9nsd.xyz.tar.bz2", "r|bz2") as archive:
        (tmp_path / "1108.xyz").write_bytes(archive.extractfile(next(islice(archive, 1107, None))).read())
    structure = molmill.read(tmp_path / "1108.xyz")
    mol = as_pybel(structure.to_ase()[0])
    assert abs(sum(atom.partialcharge for atom in mol)) > 0.9
    assert abs(gasteiger_charges(structure)[0].sum()) < 1e-12


def test_an_ions_charges_add_up_to_its_charge():
    ions = Structures.from_ase(map(from_smiles, ["CC(=O)[O-]", "C[NH3+]", "C[O-]", "C[N+](C)(C)C", "[NH4+]"]))
    charges, causes = gasteiger_charges(ions)
    assert not causes
    np.testing.assert_allclose(ions.sum_by_structure(charges), [-1, 1, -1, 1, 1], atol=1e-12)
    assert charges[2] == pytest.approx(charges[3]) and charges[2] < -0.5


def test_what_cannot_be_labelled_has_a_cause_and_no_values():
    cation = molecule("CH4")
    cation.info["charge"] = 1
    batch = Structures.from_ase([molecule("SiH4"), bulk("C"), cation, molecule("CH4")])
    charges, causes = gasteiger_charges(batch)
    assert "no parameters" in causes[0] and "periodic" in causes[1] and "stated +1" in causes[2]
    assert list(np.isnan(batch.sum_by_structure(charges))) == [True, True, True, False]


def test_relaxing_reaches_a_minimum_of_gaff():
    ethanol = molecule("CH3CH2OH")
    ethanol.rattle(0.04)
    relaxed, _ = gaff_geometries(Structures.from_ase(ethanol))
    assert relaxed.fields["gaff_converged"][0] and not relaxed.fields["gaff_default_parameters"][0]
    assert relaxed.to_ase()[0].get_distance(0, 1) == pytest.approx(1.535, abs=0.02)  # GAFF's c3-c3
    theirs = as_pybel(relaxed.to_ase()[0])
    theirs.localopt("gaff", 500)
    np.testing.assert_allclose([atom.coords for atom in theirs], relaxed.positions, atol=0.02)


def test_a_missing_parameter_is_recorded():
    relaxed, _ = gaff_geometries(Structures.from_ase([molecule("CH3CHO"), molecule("C2H6")]))
    assert list(relaxed.fields["gaff_default_parameters"]) == [1, 0]


def test_a_geometry_does_not_depend_on_the_molecule_before_it():
    # The same elements in the same order with other bonds: Open Babel alone would keep the first topology.
    first, second = map(from_smiles, ["C(C)(C)CCO", "C(C)(CC)CO"])
    together, _ = gaff_geometries(Structures.from_ase([first, second, first]))
    for index, atoms in enumerate([first, second, first]):
        np.testing.assert_array_equal(
            together[index].positions, gaff_geometries(Structures.from_ase(atoms))[0].positions
        )


@pytest.fixture
def crashing(tmp_path, monkeypatch):
    """A function for the worker that sends itself each positive item as a signal."""
    (tmp_path / "crashing.py").write_text(
        "import os\ndef run(n):\n    print('noise')\n    return n > 0 and os.kill(os.getpid(), n) or n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return "crashing:run"


def test_a_crash_costs_one_molecule(crashing):
    crash = Failure("the chemistry library crashed (SIGSEGV)")
    assert isolated(crashing, [-1, 11, 11, -2, 11]) == [-1, crash, crash, -2, crash]


def test_a_worker_serves_the_next_batch_too_unless_it_died_meanwhile():
    [first], [second] = (isolated("os:readlink", ["/proc/self"]) for _ in range(2))
    worker = psutil.Process(int(first))
    worker.kill()
    until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    assert first == second != isolated("os:readlink", ["/proc/self"])[0]


def test_a_crash_at_the_start_is_not_blamed_on_the_molecules(crashing, tmp_path):
    (tmp_path / "unloadable.py").write_text("import os\nos.kill(os.getpid(), 4)")
    with pytest.raises(RuntimeError, match="could not start"):
        isolated("unloadable:run", [1])


def test_a_kill_from_outside_is_not_blamed_on_the_molecule(crashing):
    with pytest.raises(RuntimeError, match="code -9"):
        isolated(crashing, [-1, 9])
