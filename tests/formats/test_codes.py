"""The outputs of VASP, Quantum ESPRESSO, Gaussian and ORCA."""

import gzip
import re
import tarfile

import ase.io
import code_outputs as made
import numpy as np
import pytest
from ase.stress import full_3x3_to_voigt_6_stress
from ase.units import Bohr, GPa, Hartree
from code_outputs import OUTPUTS
from inputs import WATER, parsed, saved

import molmill
from molmill import MolmillError
from molmill.formats.options import DEFAULTS
from molmill.inputs.files import passed_over


@pytest.mark.parametrize("name", OUTPUTS)
def test_each_step_has_its_results_in_molmills_units(tmp_path, name):
    s = molmill.read(saved(tmp_path, name, OUTPUTS[name]()))
    assert list(s.numbers) == [8, 1] * 2 and list(s.charges) == [-1, -1] and list(s.fields["step"]) == [1, 2]
    np.testing.assert_allclose(s.positions, made.POSITIONS.reshape(-1, 3), atol=1e-5)
    np.testing.assert_allclose(s.fields["energy"], made.ENERGIES, atol=1e-5)
    np.testing.assert_allclose(s.atom_vector_fields["forces"], made.FORCES.reshape(-1, 3), atol=1e-6)
    assert (s.units["energy"], s.units["forces"]) == ("eV", "eV/Å")
    if name in ("g.log", "orca.out"):
        np.testing.assert_array_equal(s.atom_fields["mulliken"], [np.nan, np.nan, *made.MULLIKEN])
        assert list(s.multiplicities) == [1, 1] and not s.pbc.any()
    else:
        np.testing.assert_allclose(s.cells, [made.CELL] * 2, atol=1e-5)
        np.testing.assert_allclose(s.vector_fields["stress"], [full_3x3_to_voigt_6_stress(made.STRESS)] * 2, atol=1e-7)
        assert s.pbc.all() and s.units["stress"] == "eV/Å³"
    packed = saved(tmp_path, f"{name}.gz", gzip.compress(OUTPUTS[name]().replace("\n", "\r\n").encode()))
    last = molmill.read(packed, steps="last")
    assert list(last.fields["energy"]) == [s.fields["energy"][1]] and list(last.fields["step"]) == [2]


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_calculation_that_was_cut_off_or_gave_up_is_rejected_with_that_cause(tmp_path, name):
    text = OUTPUTS[name]()
    for share in 0.3, 0.6, 0.97:
        structures, [rejection] = parsed(tmp_path, name, text[: int(share * len(text))])
        assert not len(structures) and "was cut off" in rejection.cause
    structures, [rejection] = parsed(tmp_path, name, OUTPUTS[name](relaxed=False))
    assert not len(structures) and re.search(r"did not converge: its geometry.*accept=\[unfinished\]", rejection.cause)
    assert len(molmill.read(tmp_path / name, accept=["unfinished"])) == 2


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_step_whose_electrons_did_not_converge_is_never_read(tmp_path, name):
    is_vasp = name in ("OUTCAR", "vasprun.xml")
    text = OUTPUTS[name](iterations=(2, 5)) if is_vasp else OUTPUTS[name](converged=False)
    for accept in [], ["unfinished"]:
        structures, [rejection] = parsed(tmp_path, name, text, accept=accept)
        assert "did not converge: its self-consistent field" in rejection.cause
        assert list(structures.ids) == ([0] if is_vasp or accept else [])


@pytest.mark.parametrize("name", OUTPUTS)
def test_wherever_an_output_is_cut_the_steps_that_are_accepted_are_right(tmp_path, name):
    text, counts = OUTPUTS[name](), set()
    for length in range(len(text) // 2, len(text), 29):
        s, _ = parsed(tmp_path, name, text[:length], accept=["unfinished"])
        counts.add(len(s))
        for step, record in zip(s.ids, s.records(), strict=True):
            assert record.fields["energy"] == pytest.approx(made.ENERGIES[step], abs=1e-5)
            forces = record.atom_vector_fields.get("forces", made.FORCES[step])
            np.testing.assert_allclose(forces, made.FORCES[step], atol=1e-6)
    assert counts >= {1, 2}


def test_gaussians_forces_are_not_given_to_a_turned_geometry(tmp_path):
    text = re.sub(r" +Input orientation:\n(?:.*\n){7}", "", made.gaussian())
    s = molmill.read(saved(tmp_path, "g.log", text))
    assert len(s) == 2 and not s.vectors and "forces" in s.tags["not_read"][0]


def test_a_hybrid_functionals_energy_is_the_one_with_exact_exchange(tmp_path):
    text = made.espresso().replace("     Forces acting", "!!   total energy              = -2.0 Ry\n     Forces acting")
    np.testing.assert_allclose(molmill.read(saved(tmp_path, "pw.out", text)).fields["energy"], -Hartree)


def test_a_folder_of_runs_gives_each_once_and_says_what_it_passes_over(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    for name, output in OUTPUTS.items():
        saved(runs, name, output())
    saved(runs, "slurm-1.out", "Job started\n"), saved(runs, "CONTCAR", ""), saved(runs, "water.xyz", WATER)
    sources = [source.partition(",")[0] for source in molmill.read(runs, steps="last").tags["read_from"]]
    assert sources == ["OUTCAR", "g.log", "orca.out", "pw.out", "water.xyz"]
    assert passed_over(runs, DEFAULTS)[0].choice == "3 passed over: CONTCAR, slurm-1.out, vasprun.xml"
    with tarfile.open(tmp_path / "runs.tgz", "w:gz") as tar:
        for name in "slurm-1.out", "g.log":
            tar.add(runs / name, name)
    assert len(molmill.read(tmp_path / "runs.tgz")) == 2
    with pytest.raises(MolmillError, match=r"cannot read this file.*Gaussian and ORCA.*one of: .*outcar"):
        molmill.read(runs / "slurm-1.out")


@pytest.mark.parametrize("name", ["gaussian_opt.log", "orca_opt.out"])
def test_real_outputs_of_molecules_agree_with_cclib(data, name):
    import cclib

    ours, theirs = molmill.read(data / "codes" / name), cclib.io.ccread(str(data / "codes" / name))
    assert len(ours) == len(theirs.scfenergies) and list(ours[0].numbers) == list(theirs.atomnos)
    np.testing.assert_allclose(ours.fields["energy"], theirs.scfenergies, rtol=1e-7)
    np.testing.assert_allclose(ours[-1].atom_fields["mulliken"], theirs.atomcharges["mulliken"])
    for step, positions, gradient in zip(ours.records(), theirs.atomcoords, theirs.grads, strict=False):
        # cclib has Gaussian's standard orientation, and calls its forces a gradient.
        moved = step.positions - step.positions.mean(axis=0)
        turn = np.linalg.lstsq(moved, positions - positions.mean(axis=0), rcond=1e-4)[0]
        np.testing.assert_allclose(moved @ turn, positions - positions.mean(axis=0), atol=1e-4)
        np.testing.assert_allclose(np.linalg.norm(moved @ turn, axis=1), np.linalg.norm(moved, axis=1), atol=1e-4)
        forces = gradient * Hartree / Bohr * (1 if "gaussian" in name else -1)
        np.testing.assert_allclose(step.atom_vector_fields["forces"] @ turn, forces, atol=1e-4)


def test_real_outputs_of_crystals_agree_with_each_other_and_with_their_whole_files(data):
    outcar, vasprun, espresso = (
        molmill.read(data / "codes" / name) for name in ("OUTCAR", "vasprun.xml", "espresso.out")
    )
    assert list(outcar.numbers) == list(vasprun.numbers) and outcar.fields["energy"] == vasprun.fields["energy"]
    np.testing.assert_allclose(outcar.positions, vasprun.positions, atol=1e-5)
    np.testing.assert_allclose(outcar.atom_vector_fields["forces"], vasprun.atom_vector_fields["forces"], atol=1e-6)
    np.testing.assert_allclose(outcar.vector_fields["stress"], vasprun.vector_fields["stress"], atol=1e-8)
    assert outcar.vector_fields["stress"][0, :3].mean() / GPa * 10 == pytest.approx(251.68, abs=0.01)  # as it prints
    for ours, name in (outcar, "OUTCAR"), (espresso, "espresso.out"):
        theirs = ase.io.read(data / "codes" / name)
        assert ours.to_ase() == [theirs] and ours.fields["energy"] == theirs.get_potential_energy()
        np.testing.assert_array_equal(ours.atom_vector_fields["forces"], theirs.get_forces())
        np.testing.assert_array_equal(ours.vector_fields["stress"][0], theirs.get_stress())


@pytest.mark.parametrize("name", ["OUTCAR", "vasprun.xml"])
def test_vasp_runs_that_were_joined_keep_their_own_elements(tmp_path, name):
    first = OUTPUTS[name]()
    second = first.replace("PBE O_h", "PBE S").replace("<c>O <", "<c>S <")
    assert list(molmill.read(saved(tmp_path, name, first + second)).numbers) == [8, 1] * 2 + [16, 1] * 2
    structures, [rejection] = parsed(tmp_path, name, first + second[:-100])
    assert not len(structures) and "was cut off" in rejection.cause


@pytest.mark.parametrize("number", ["10000", " ****"])
def test_an_outcars_step_is_found_when_its_number_fills_the_column(tmp_path, number):
    text = made.outcar().replace("Iteration      2(", f"Iteration{number}(")
    assert list(molmill.read(saved(tmp_path, "OUTCAR", text)).fields["energy"]) == list(made.ENERGIES)


def test_the_iterations_of_a_linear_response_are_not_the_ground_states(tmp_path):
    response = '<scstep>\n<energy>\n<i name="e_fr_energy"> -1.0 </i>\n</energy>\n</scstep>\n' * 9
    text = made.vasprun().replace("  <eigenvalues>", f"{response}  <eigenvalues>")
    assert list(molmill.read(saved(tmp_path, "vasprun.xml", text)).fields["energy"]) == list(made.ENERGIES)
