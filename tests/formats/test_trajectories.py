"""gro, xtc, trr, dcd, gsd, LAMMPS data and npz. chemfiles is the independent reader and writer."""

import gzip
import sys
import tracemalloc

import ase.io
import chemfiles
import gsd.hoomd
import numpy as np
import pytest
from ase.build import bulk
from ase.units import kcal, kJ, mol
from inputs import GRO, LAMMPS_DATA, WATER, parsed, saved

import molmill
from molmill import MolmillError
from molmill.formats.options import ReadOptions
from molmill.inputs.frames import frames

pytestmark = pytest.mark.filterwarnings("ignore::chemfiles.misc.ChemfilesWarning")
SITES = np.array([[1, 1, 1], [1.96, 1, 1], [0.76, 1.93, 1], [1.09, 1.12, 1], [6, 6, 6]])  # those of GRO, in Å


def written(path, count=5):
    with chemfiles.Trajectory(str(path), "w") as trajectory:
        for step in range(count):
            frame = chemfiles.Frame()
            frame.resize(len(SITES))
            frame.positions[:] = SITES + step % 10
            frame.cell = chemfiles.UnitCell([20, 21, 22], [90, 80, 70])
            trajectory.write(frame)
    return path


def assert_agrees_with_chemfiles(structures, path, sites=slice(None), kind=""):
    with chemfiles.Trajectory(str(path), "r", kind) as trajectory:
        for position, ours in zip(structures.ids, structures, strict=True):
            theirs = trajectory.read_step(int(position))
            np.testing.assert_allclose(ours.positions, theirs.positions[sites], atol=1e-4)
            np.testing.assert_allclose(ours.cells[0], theirs.cell.matrix.T, atol=1e-3)


@pytest.mark.parametrize("suffix", ["xtc", "trr", "dcd"])
def test_a_binary_trajectory_takes_its_atoms_from_the_topology(tmp_path, suffix):
    path, topology = written(tmp_path / f"run.{suffix}"), saved(tmp_path, "system.gro", GRO)
    s = molmill.read(tmp_path, topology=topology, stride=2)
    assert list(s.ids) == [0, 2, 4] and list(s.numbers) == [8, 1, 1, 11] * 3 and s.tags["massless_sites"][2] == "1 (MW)"
    assert_agrees_with_chemfiles(s, path, [0, 1, 2, 4])
    assert len(list(tmp_path.iterdir())) == 2  # no index is left beside it
    packed = saved(tmp_path, f"run.{suffix}.gz", gzip.compress(path.read_bytes()))
    assert molmill.read(packed, topology=topology, stride=2).to_ase() == s.to_ase()
    with pytest.raises(MolmillError, match=r"data\.topology=system\.gro"):
        molmill.read(path)
    with pytest.raises(MolmillError, match=r"it has 5 atoms, and data\.topology has 3"):
        molmill.read(path, topology=saved(tmp_path, "water.xyz", WATER))


@pytest.mark.parametrize("suffix", ["xtc", "trr", "dcd"])
@pytest.mark.parametrize("lost", [5, 105])
def test_a_trajectory_that_was_cut_off_keeps_its_whole_frames_and_names_the_last(tmp_path, suffix, lost):
    content = written(tmp_path / f"run.{suffix}").read_bytes()[:-lost]
    structures, [rejection] = parsed(tmp_path, f"cut.{suffix}", content, topology=str(saved(tmp_path, "a.gro", GRO)))
    assert list(structures.ids) == [0, 1, 2, 3] and rejection.position == 4 and "cut off" in rejection.cause


def test_a_trr_has_forces_and_velocities_in_molmills_units(tmp_path):
    from MDAnalysis.lib.formats.libmdaxdr import TRRFile

    with TRRFile(str(tmp_path / "a.trr"), "w") as file:
        file.write(SITES / 10, SITES, 100 * SITES, np.eye(3) * 2, 7, 0.5, 0, 5)
    s = molmill.read(tmp_path / "a.trr", topology=saved(tmp_path, "a.gro", GRO))
    np.testing.assert_allclose(s.atom_vector_fields["forces"], 10 * SITES[[0, 1, 2, 4]] * kJ / mol, rtol=1e-6)
    np.testing.assert_allclose(s.atom_vector_fields["velocities"], 10 * SITES[[0, 1, 2, 4]], rtol=1e-6)
    assert s.units == {"time": "ps", "forces": "eV/Å", "velocities": "Å/ps"} and s.fields["step"] == 7


def test_a_psf_gives_elements_by_mass_whatever_the_names(tmp_path):
    sites = [
        ("TIP4", "Q1", 15.999),
        ("TIP4", "HE", 1.008),
        ("TIP4", "HO", 1.008),
        ("TIP4", "OM", 0),
        ("X", "SOD", 22.99),
    ]
    rows = [
        f"{n:8} SEG  {n // 5:<4} {r:4} {name:4} T    {0:14.6f}{mass:14.4f}       0\n"
        for n, (r, name, mass) in enumerate(sites, 1)
    ]
    psf = saved(tmp_path, "a.psf", "PSF\n\n       1 !NTITLE\n REMARKS\n\n       5 !NATOM\n" + "".join(rows) + "\n")
    assert list(molmill.read(written(tmp_path / "a.dcd", 1), topology=psf).numbers) == [8, 1, 1, 11]


def test_without_the_extra_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gsd.hoomd", None)
    with pytest.raises(MolmillError, match=r"pip install 'molmill\[trajectories\]'"):
        molmill.read(saved(tmp_path, "a.gsd", b""))


def test_a_gro_has_all_its_frames(tmp_path):
    path = saved(tmp_path, "a.gro", GRO + GRO.replace("t= 0.5", "t= 1.5") + GRO.replace("brine t= 0.5", ""))
    s = molmill.read(path)
    assert list(s.names) == ["brine", "brine", ""] and list(s.fields["time"][:2]) == [0.5, 1.5]
    assert_agrees_with_chemfiles(s, path, [0, 1, 2, 4])
    assert molmill.read(path, length_unit="nm").to_ase() == s.to_ase()  # which says nothing new
    structures, [rejection] = parsed(tmp_path, "b.gro", GRO + GRO[:150])
    assert len(structures) == 1 and "truncated" in rejection.cause


def test_a_gsd_needs_the_elements_of_its_types(tmp_path):
    atoms = bulk("NaCl", "rocksalt", 5.64).repeat(2)
    atoms.set_cell(atoms.cell.standard_form()[0], scale_atoms=True)
    (x, _, _), (xy, y, _), (xz, yz, z) = atoms.cell
    with gsd.hoomd.open(str(tmp_path / "a.gsd"), "w") as file:
        for step in range(3):
            frame = gsd.hoomd.Frame()
            frame.configuration.step, frame.configuration.box = step, [x, y, z, xy / y, xz / z, yz / z]
            frame.particles.N, frame.particles.position = len(atoms), atoms.positions
            frame.particles.types, frame.particles.typeid = ["A", "B"], atoms.numbers == 17
            frame.log = {"energy": [-step], "particles/forces": np.ones((len(atoms), 3))}
            file.append(frame)
    with pytest.raises(MolmillError, match=r"which element type A is.*data\.types"):
        molmill.read(tmp_path / "a.gsd")
    atoms.write(tmp_path / "top.xyz")
    for options in {"types": ["Na", "Cl"]}, {"types": {"B": "Cl", "A": "Na"}}, {"topology": tmp_path / "top.xyz"}:
        s = molmill.read(tmp_path / "a.gsd", **options)
        assert list(s[2].numbers) == list(atoms.numbers) and list(s.fields["energy"]) == [0, -1, -2]
        np.testing.assert_allclose([*s[2].positions, *s.cells[2]], [*atoms.positions, *atoms.cell], atol=1e-5)
        assert s.vectors == {"forces"}


def test_a_lammps_data_file_has_the_elements_that_its_masses_prove(tmp_path):
    path = saved(tmp_path, "data.water", LAMMPS_DATA)
    s = molmill.read(path)
    assert list(s.numbers) == [8, 1, 1] and list(s.atom_fields["partial_charge"]) == [0, 0.5, 0.5]
    assert s.tags["massless_sites"][0] == "1 (3)" and s.charges[0] == 0
    assert_agrees_with_chemfiles(s, path, slice(3), "LAMMPS Data")
    for change, cause in {
        ("15.9994", "14.027"): "mass of 14.027 is not that of one element",
        ("15.9994", "40"): "mass of 40 is not that of one element",
        ("15.9994", "15.9994 # S"): "is called S and has the mass",
    }.items():
        with pytest.raises(MolmillError, match=rf"{cause}.*data\.types"):
            molmill.read(saved(tmp_path, "b.lmp", LAMMPS_DATA.replace(*change)))
        assert list(molmill.read(tmp_path / "b.lmp", types=["O"]).numbers) == [8, 1, 1]
    crystal = bulk("Cu", cubic=True)
    ase.io.write(tmp_path / "c.data", crystal, "lammps-data")
    with pytest.raises(MolmillError, match="which element type 1 is"):
        molmill.read(tmp_path / "c.data")
    assert molmill.read(tmp_path / "c.data", types=["Cu"]).to_ase() == [crystal]


def md17(count):
    positions = SITES[:3] + np.arange(count)[:, None, None] % 10
    return {"R": positions, "z": [8, 1, 1], "E": -np.arange(count)[:, None], "F": np.asfortranarray(positions / 2)}


def test_an_npz_is_in_kcal_per_mol_only_if_it_shows_that_it_is_md17(tmp_path):
    arrays = md17(3)
    np.savez(tmp_path / "own.npz", **arrays)
    np.savez_compressed(tmp_path / "published.npz", **arrays, theory=b"pbe", name=b"water")
    revised = dict(zip(["coords", "nuclear_charges", "energies", "forces"], arrays.values(), strict=True))
    np.savez(tmp_path / "revised.npz", **revised, old_indices=[4, 5, 6])
    own = molmill.read(tmp_path / "own.npz")
    assert not own.units and list(own.fields["energy"]) == [0, -1, -2]
    stated = molmill.read(tmp_path / "own.npz", units={"energy": "kcal/mol", "forces": "kcal/mol/angstrom"})
    for s in stated, molmill.read(tmp_path / "published.npz"), molmill.read(tmp_path / "revised.npz"):
        np.testing.assert_array_equal(s.positions, arrays["R"].reshape(-1, 3))
        np.testing.assert_allclose(s.fields["energy"], arrays["E"][:, 0] * kcal / mol, rtol=1e-7)
        np.testing.assert_allclose(s.atom_vector_fields["forces"], arrays["F"].reshape(-1, 3) * kcal / mol, rtol=1e-7)
    np.savez(tmp_path / "other.npz", weights=[1.0])
    with pytest.raises(MolmillError, match=r"lacks MD17's arrays.*it has weights"):
        molmill.read(tmp_path / "other.npz")


@pytest.mark.parametrize("suffix", ["xtc", "npz"])
def test_ten_times_the_frames_take_no_more_memory(tmp_path, suffix):
    options, peaks = ReadOptions(topology=str(saved(tmp_path, "a.gro", GRO))), []
    for count in 2, 1000, 10_000:  # the first imports the libraries
        path = tmp_path / f"{count}.{suffix}"
        if suffix == "npz":
            np.savez(path, R=np.zeros((count, 100, 3)), z=[1] * 100)
        else:
            path.write_bytes(written(path, 2).read_bytes() * (count // 2))
        tracemalloc.start()
        assert sum(1 for _ in frames(path, options)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 200_000  # an xtc's index has 8 bytes a frame


def test_real_trajectories_agree_with_chemfiles(data):
    folder = data / "trajectories"
    for name in "water.dcd", "water.trr":
        s = molmill.read(folder / name, topology=folder / "water-topology.xyz")
        assert len(s) == 100
        assert_agrees_with_chemfiles(s, folder / name)
    lysozyme = molmill.read(folder / "lysozyme.gro")
    assert [atoms.get_chemical_formula() for atoms in lysozyme.to_ase()] == ["C613H959N193O185S10"] * 3
    assert_agrees_with_chemfiles(lysozyme, folder / "lysozyme.gro")
    is_atom = [line[10:15].strip() != "MW" for line in (folder / "adk_oplsaa.gro").read_text().splitlines()[2:-1]]
    kinase = molmill.read(folder / "adk_oplsaa.xtc", topology=folder / "adk_oplsaa.gro", stride=9)
    assert np.count_nonzero(kinase[0].numbers == 11) == 4
    assert_agrees_with_chemfiles(kinase, folder / "adk_oplsaa.xtc", is_atom)
    solvated = molmill.read(folder / "solvated.lmp", types={1: "C", 4: "Cl", 8: "Li"})
    assert_agrees_with_chemfiles(solvated, folder / "solvated.lmp", kind="LAMMPS Data")


def dump(columns, *rows):
    head = f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n{len(rows)}\nITEM: BOX BOUNDS pp pp pp\n" + "0 2.87\n" * 3
    return f"{head}ITEM: ATOMS {columns}\n" + "".join(f"{row}\n" for row in rows)


def test_a_restart_that_is_appended_to_a_cut_line_loses_no_frame(tmp_path):
    frame = dump("id element x y z", "1 Fe 0 0 0", "2 Fe 1.435 1.435 1.435")
    structures, [rejection] = parsed(tmp_path, "a.dump", frame + frame[:-3] + frame + frame)
    assert list(structures.ids) == [0, 2, 3] and "truncated" in rejection.cause


def test_the_elements_and_masses_that_stand_for_none_in_lammps_prove_nothing(tmp_path):
    unnamed = dump("id type element x y z", "1 1 C 0 0 0", "2 2 C 1.435 1.435 1.435")
    unweighed = LAMMPS_DATA.replace("15.9994", "1.0").replace("1.008", "1").replace("1e-100", "1")
    for name, text in ("a.dump", unnamed), ("a.lmp", unweighed.replace("xlo xhi", "xlo  xhi")):
        structures, [rejection] = parsed(tmp_path, name, text)
        assert not len(structures) and "data.types" in rejection.cause


def test_a_gro_titles_time_can_have_an_exponent(tmp_path):
    assert molmill.read(saved(tmp_path, "a.gro", GRO.replace("t= 0.5", "t= 1e+06"))).fields["time"] == 1e6
