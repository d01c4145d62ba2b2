import gzip
import io
import sqlite3
import subprocess
import sys
import tarfile
import zipfile

import ase.db
import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from code_outputs import OUTPUTS
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import GRO, LAMMPS_DATA, WATER, embedded, parsed, saved, sdf_text
from openbabel import pybel
from rdkit import Chem

import molmill
from molmill import MolmillError, Structures
from molmill.formats import streams
from molmill.formats.options import DEFAULTS
from molmill.inputs.frames import frames, parse_frame
from molmill.storage.shards import write_structures

MOLS = [embedded("CC(=O)[O-]", "acetate", gap=1.5, dipole="0.1 0.2 0.3"), embedded("[CH3]", "methyl", note="a b")]
SDF, V3000 = sdf_text(*MOLS), sdf_text(*MOLS, force_v3000=True)
MOL2 = """\
########## Grid Score: -12.5
@<TRIPOS>MOLECULE
formate
 4 3 0 0 0
SMALL
USER_CHARGES

@<TRIPOS>ATOM
 11 C1  0.000  0.000 0.1 C.2   1 FOR  0.6
 12 O1  1.130 -0.540 0.1 O.co2 1 FOR -0.8
 13 O2 -1.130 -0.540 0.1 O.co2 1 FOR -0.8
 14 H1  0.000  1.120 0.1 H     1 FOR  0.0
@<TRIPOS>BOND
 1 11 12 ar
 2 11 13 ar
 3 11 14 1
"""
PDB = """\
COMPND    hydroxide and calcium
CRYST1   20.000   21.000   22.000  90.00  90.00  90.00 P 21 21 21    4
MODEL        1
HETATM    1  O  AOH  A   1       0.000   0.000   0.000  0.60 11.00           O1-
HETATM    2  O  BOH  A   1       0.100   0.000   0.000  0.40 12.00           O1-
HETATM    3  H   OH  A   1       0.500   0.600   0.550  1.00 13.00
HETATM    4 CA    CA A   2    -100.000-100.000-100.000  1.00 14.00            2+
ENDMDL
MODEL        2
HETATM    1 CL    CL A   1       1.000   0.000   0.000
ENDMDL
END
"""
DUMP = """\
ITEM: UNITS
metal
ITEM: TIMESTEP
{step}
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS xy xz yz pp pp ff
-1.0 6.0 1.0
0.0 6.0 -2.0
1.0 8.0 0.0
ITEM: ATOMS id type xs ys zs q fx fy fz
2 1 0.5 0.5 0.5 0.25 0 0 0
1 2 0.0 0.0 0.0 -0.25 0 0 0
"""
CIF = """\
data_paper
_journal_year 2001
data_salt
_cell_length_a 5.64(1)
_cell_length_b 5.64
_cell_length_c 5.64
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 90
_symmetry_space_group_name_H-M 'F m -3 m'
loop_
_atom_site_label
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
Na1 0 0 0 1.0
Cl1 0.5 0.5 0.5 1
"""
XDATCAR = "salt\n2.0\n2 0 0\n0 2 0\n0.5 0 2\nNa_pv Cl\n1 1\n" + "".join(
    f"Direct configuration= {step}\n0 0 0\n0.5 0.5 0.{step}\n" for step in (4, 5, 6)
)
TEXTS = {
    "a.sdf": SDF,
    "b.sdf": V3000,
    "a.mol2": MOL2 * 2,
    "a.pdb": PDB,
    "a.lammpstrj": DUMP.format(step=0) * 2,
    "XDATCAR": XDATCAR,
    "a.cif": CIF,
    "a.gro": GRO * 2,
    "a.lammps-data": LAMMPS_DATA,
}
# The parsers that are ours in whole or in part, each with a sound file and the name of its format.
MUTATED = {name: (text, None) for name, text in TEXTS.items()} | {
    name: (output(), format)
    for (name, output), format in zip(
        OUTPUTS.items(), ["outcar", "vasprun", "espresso", "gaussian", "orca"], strict=True
    )
}
MUTATED["names.xyz"] = (
    "4\nenergy: -5.0 gnorm: 0.1 xtb: 6\nOW 0 0 0\nHO1 .96 0 0\nH2 0 .96 0\nLP 0 0 .5\nThe end\n" * 2,
    None,
)
MUTATED["amber.mol2"] = (
    MOL2.replace("O.co2", "OS").replace("USER_", "NO_") + "@<TRIPOS>CRYSIN\n9 9 9 90 90 90 1 1\n",
    None,
)


@pytest.mark.parametrize("text", [SDF, V3000], ids=["V2000", "V3000"])
def test_an_sdf_agrees_with_rdkit(tmp_path, text):
    s = molmill.read(saved(tmp_path, "a.sdf", text))
    assert list(s.names) == ["acetate", "methyl"] and list(s.charges) == [-1, 0] and list(s.multiplicities) == [0, 2]
    assert s.fields["gap"][0] == 1.5 and s.tags["note"][1] == "a b" and s.vectors == {"dipole"} and not s.units
    for ours, mol in zip(s.records(), MOLS, strict=True):
        np.testing.assert_allclose(ours.positions, mol.GetConformer().GetPositions(), atol=1e-4)
        assert list(ours.formal_charges) == [atom.GetFormalCharge() for atom in mol.GetAtoms()]
        bonds = {(frozenset((b.GetBeginAtomIdx(), b.GetEndAtomIdx())), b.GetBondTypeAsDouble()) for b in mol.GetBonds()}
        assert {(frozenset(bond[:2]), bond[2]) for bond in ours.bonds.tolist()} == bonds


@pytest.mark.parametrize("name", TEXTS)
def test_a_file_as_users_save_it_gives_the_same_structures(tmp_path, name):
    text = TEXTS[name]
    types = ["Cu", "Au"] if name == "a.lammpstrj" else []
    clean, rejected = parsed(tmp_path, name, text, types=types)
    assert len(clean) and not rejected
    spaced = (
        text.replace("$$$$\n", "$$$$\n\n")
        .replace("\nITEM: TIME", "\n\nITEM: TIME")
        .replace("\nDirect c", "\n\nDirect c", 2)
    )
    spaced = spaced.replace("1 1\n\n", "1 1\n")
    for changed in text.replace("\n", "\r\n"), "\ufeff" + text, text.removesuffix("$$$$\n").rstrip(), spaced:
        again, rejected = parsed(tmp_path, name, changed, types=types)
        assert not rejected and again.to_ase() == clean.to_ase() and list(again.names) == list(clean.names)


def test_a_mol2_has_its_charges_and_agrees_with_open_babel(tmp_path):
    s = molmill.read(saved(tmp_path, "a.mol2", MOL2 * 2))
    assert list(s.charges) == [-1, -1] and list(s.fields["Grid Score"]) == [-12.5] * 2
    assert list(s.atom_fields["partial_charge"][:4]) == [0.6, -0.8, -0.8, 0] and s.units == {"partial_charge": "e"}
    theirs = pybel.readstring("mol", Chem.MolToMolBlock(embedded("Clc1ccncc1C(=O)N")))
    s = molmill.read(saved(tmp_path, "b.mol2", theirs.write("mol2")))
    assert list(s.numbers) == [atom.atomicnum for atom in theirs] and len(s.bonds[0]) == theirs.OBMol.NumBonds()


def test_a_pdb_has_one_location_of_each_atom_and_a_cell_only_if_that_is_whole(tmp_path):
    s = molmill.read(saved(tmp_path, "a.pdb", PDB))
    assert list(s.numbers) == [8, 1, 20, 17] and list(s.charges) == [1, 0] and not s.pbc.any()
    assert list(s.positions[2]) == [-100] * 3 and list(s.atom_fields["bfactor"][:3]) == [11, 13, 14]
    crystal = bulk("Si").repeat(2)
    crystal.write(tmp_path / "b.pdb")
    [ours] = molmill.read(tmp_path / "b.pdb").to_ase()
    assert ours.pbc.all() and ours.get_volume() == pytest.approx(crystal.get_volume(), rel=1e-3)


def test_a_cif_fills_its_cell_and_a_disordered_one_is_refused(tmp_path):
    s = molmill.read(saved(tmp_path, "a.cif", CIF))
    assert list(s.names) == ["salt"] and s.to_ase()[0].get_chemical_formula() == "Cl4Na4" and s.pbc.all()
    with pytest.raises(MolmillError, match="disordered: site 1"):
        molmill.read(saved(tmp_path, "a.cif", CIF.replace("0 0 0 1.0", "0 0 0 0.5")))


def test_a_dump_needs_its_types_and_has_its_tilted_cell(tmp_path):
    path = saved(tmp_path, "dump.melt", "".join(DUMP.format(step=step) for step in range(0, 50, 10)))
    with pytest.raises(MolmillError, match=r"which element type 1 is.*data\.types"):
        molmill.read(path)
    s = molmill.read(path, types={1: "Cu", 2: "Au"}, stride=2)
    assert list(s.ids) == [0, 2, 4] and list(s.fields["timestep"]) == [0, 20, 40] and s.vectors == {"forces"}
    assert list(s.numbers[:2]) == [79, 29] and list(s.atom_fields["q"][:2]) == [-0.25, 0.25]
    theirs = ase.io.read(path, format="lammps-dump-text")
    np.testing.assert_allclose(s.cells[0], theirs.cell)
    np.testing.assert_allclose(s.positions[:2], theirs.positions + theirs.get_celldisp().ravel())
    assert list(s.pbc[0]) == [True, True, False]


def test_a_large_dump_with_elements_needs_no_types(tmp_path):
    atoms = bulk("NaCl", "rocksalt", 5.64, cubic=True).repeat(2)
    rows = [f"{atom.index + 1} {atom.symbol} {atom.x} {atom.y} {atom.z}\n" for atom in atoms][::-1]
    head = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n64\nITEM: BOX BOUNDS pp pp pp\n" + "0 11.28\n" * 3
    path = saved(tmp_path, "out.txt", head + "ITEM: ATOMS id element x y z\n" + "".join(rows))
    assert molmill.read(path, format="lammps").to_ase() == [atoms]


def test_vasp_files_agree_with_ase(tmp_path):
    images = [bulk("NaCl", "rocksalt", a).repeat(2)[np.argsort([0, 1] * 8, kind="stable")] for a in (5.6, 5.7, 5.8)]
    ase.io.write(tmp_path / "XDATCAR_npt", images, "vasp-xdatcar")
    saved(tmp_path, "XDATCAR", XDATCAR.replace("Na_pv", "Na"))
    images[0].set_constraint(ase.constraints.FixAtoms([0]))
    images[0].set_velocities(np.ones((16, 3)))
    images[0].write(tmp_path / "CONTCAR")
    for name, kind in ("XDATCAR", "vasp-xdatcar"), ("XDATCAR_npt", "vasp-xdatcar"), ("CONTCAR", "vasp"):
        theirs = ase.io.read(tmp_path / name, ":", kind)
        for ours, atoms in zip(molmill.read(tmp_path / name).to_ase(), theirs, strict=True):
            assert list(ours.numbers) == list(atoms.numbers)
            np.testing.assert_allclose([*ours.positions, *ours.cell], [*atoms.positions, *atoms.cell], atol=1e-12)


def calculated():
    images = [molecule("H2O"), molecule("CH4"), molecule("OH")]
    for number, atoms in enumerate(images):
        results = {"energy": -number, "forces": np.ones((len(atoms), 3)), "charges": np.zeros(len(atoms))}
        atoms.calc = SinglePointCalculator(atoms, **results)
    return images


def test_ases_files_bring_their_calculators_results_in_known_units(tmp_path):
    images = calculated()
    images[2].info["multiplicity"] = 2
    ase.io.write(tmp_path / "a.traj", images)
    database = ase.db.connect(tmp_path / "a.db")
    for atoms in images:
        data = {"homo": np.array([-0.5]), "spins": np.ones(len(atoms)), "dipole_vector": np.ones(3)}
        database.write(atoms, name=str(atoms.symbols) + "_", gap=2.0, data=data, **atoms.info)
    for name in "a.traj", "a.db":
        s = molmill.read(tmp_path / name)
        assert s.to_ase() == images and list(s.fields["energy"]) == [0, -1, -2] and list(s.multiplicities) == [0, 0, 2]
        assert s.units == {"energy": "eV", "charges": "e", "forces": "eV/Å"}
        np.testing.assert_array_equal(s.atom_vector_fields["forces"], np.ones((10, 3)))
    assert list(s.names) == ["OH2_", "CH4_", "OH_"] and {"gap", "homo"} < set(s.fields) and "dipole_vector" in s.vectors
    assert list(s.atom_fields["spins"]) == [1] * 10
    assert list(Structures.from_ase(s.to_ase()).multiplicities) == [0, 0, 2]


def test_another_programs_database_is_refused_and_left_alone(tmp_path):
    with sqlite3.connect(tmp_path / "other.db") as database:
        database.execute("CREATE TABLE notes (text)")
    before = (tmp_path / "other.db").read_bytes()
    with pytest.raises(MolmillError, match="as an ASE database"):
        molmill.read(tmp_path / "other.db")
    assert (tmp_path / "other.db").read_bytes() == before


def test_shards_are_an_input_and_keep_bonds(tmp_path):
    first = Structures.concatenate(
        [molmill.read(saved(tmp_path, n, t)) for n, t in {"a.sdf": SDF, "a.xyz": WATER}.items()]
    )
    (tmp_path / "structures").mkdir()
    for name in "structures/part-000000.parquet", "renamed.parquet":
        write_structures(tmp_path / name, first)
    for name in "structures", "renamed.parquet":
        again = molmill.read(tmp_path / name)
        assert again.to_ase() == first.to_ase() and again.vectors == {"dipole"} and again.bonds[2] is None
        assert again.bonds[1].tolist() == first.bonds[1].tolist() and list(again.multiplicities) == [0, 2, 0]


def test_results_inside_the_inputs_folder_are_not_input(tmp_path):
    for folder in ".molmill", "structures":
        (tmp_path / "results" / folder).mkdir(parents=True)
    write_structures(tmp_path / "results/structures/part-000000.parquet", molmill.read(saved(tmp_path, "a.xyz", WATER)))
    assert list(molmill.read(tmp_path).tags["read_from"]) == ["a.xyz, record 1"]


def test_an_archive_of_mixed_formats_is_read_and_writes_nothing(tmp_path, monkeypatch):
    ase.io.write(tmp_path / "a.traj", calculated())
    members = {"../a.sdf.gz": gzip.compress(SDF.encode()), "/b.traj": (tmp_path / "a.traj").read_bytes()}
    members |= {"c/d.mol2": MOL2.encode(), "c/labels.csv": b"name,gap\n"}
    (home := tmp_path / "in" / "here").mkdir(parents=True)
    monkeypatch.chdir(home)
    with zipfile.ZipFile("all.zip", "w") as packed, tarfile.open("all.tar.xz", "w:xz") as tar:
        for name, content in members.items():
            packed.writestr(zipfile.ZipInfo(name), content)
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    before = set(tmp_path.rglob("*"))
    for name in "all.zip", "all.tar.xz":
        assert list(molmill.read(name).sizes) == [7, 4, 3, 5, 2, 4]
    assert set(tmp_path.rglob("*")) == before


def test_what_expands_or_runs_on_without_end_is_refused(tmp_path, monkeypatch):
    with pytest.raises(MolmillError, match="a record is longer than"):
        molmill.read(saved(tmp_path, "a.xyz.gz", gzip.compress(b"1\n\n" + b"H 0 0 0\n" * 1_000_000, 1)))
    with pytest.raises(MolmillError, match="in a row are blank"):
        molmill.read(saved(tmp_path, "a.smi.gz", gzip.compress(b"\n" * 2_000_000, 1)))
    monkeypatch.setattr(streams, "FREE_EXPANSION", 100_000)
    with tarfile.open(tmp_path / "a.tar.bz2", "w:bz2") as tar:
        tar.add(saved(tmp_path, "notes.txt", bytes(2_000_000)), "notes.txt")
    with pytest.raises(MolmillError, match="expands to more than 1,000 times"):
        molmill.read(tmp_path / "a.tar.bz2")


@pytest.mark.parametrize(
    ("name", "text", "kept", "title", "cause"),
    [
        ("a.sdf", SDF.replace("  7  6  0", " 70  6  0"), 1, "acetate", "truncated"),
        ("a.sdf", SDF.replace(" O  ", " R# ", 1), 1, "acetate", "unknown element 'R#'"),
        ("a.sdf", SDF.replace("$$$$\n", "", 1), 0, "acetate", '"$$$$" is missing'),
        ("a.mol2", MOL2.replace("11 14 1", "11 15 1") + MOL2, 1, "formate", "bond 3 does not join"),
        ("XDATCAR", XDATCAR[:-13], 2, "salt", "truncated"),
        ("a.xyz", WATER + "3\nname=ice\nO 0 0 0\n", 1, "ice", "truncated"),
    ],
)
def test_a_bad_record_keeps_its_name_and_costs_only_itself(tmp_path, name, text, kept, title, cause):
    structures, [rejection] = parsed(tmp_path, name, text)
    assert len(structures) == kept and rejection.name == title and cause in rejection.cause


PIECES = [
    *'0123456789 \n\t.-+eHC<>$,;"',
    "nan",
    "1e999",
    "999999999",
    "$$$$\n",
    "M  END\n",
    "ITEM: ",
    "@<TRIPOS>",
    "é",
    "²",
]
EDITS = st.lists(
    st.tuples(st.integers(0, 3000), st.integers(0, 12), st.lists(st.sampled_from(PIECES), max_size=3)),
    min_size=1,
    max_size=3,
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*MUTATED, "a.csv", "a.smi"])
@settings(max_examples=40)
@given(edits=EDITS)
def test_a_mutated_file_gives_structures_or_causes(tmp_path_factory, name, edits):
    table = "smiles;name;gap\nCCO;a;1,5\nC;b;2,5\n".replace(";", ";" if name == "a.csv" else " ")
    text, format = MUTATED.get(name, (table, None))
    for place, length, insert in edits:
        place %= len(text)
        text = text[:place] + "".join(insert) + text[place + length :]
    if name in MUTATED:
        types = ["Cu", "Au"] if name == "a.lammpstrj" else []
        structures, rejected = parsed(tmp_path_factory.getbasetemp(), name, text, types=types, format=format)
        positions = sorted([*structures.ids, *(rejection.position for rejection in rejected)])
        assert positions and positions == list(range(len(positions))) and np.isfinite(structures.positions).all()
    else:  # without building, which is RDKit's part
        outcomes = [
            parse_frame(frame, DEFAULTS) for _, frame in frames(saved(tmp_path_factory.getbasetemp(), name, text))
        ]
        assert outcomes and all(record.notation or cause for record, cause in outcomes)


def test_a_small_file_is_read_without_heavy_imports(tmp_path):
    saved(tmp_path, "a.sdf", SDF), saved(tmp_path, "a.xyz", WATER)
    code = "import molmill, sys; print(len(molmill.read('.')), *sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout.split()
    assert words[0] == "3" and {"molmill.formats.table", "molmill.formats.spreadsheets"} <= set(words)
    assert not {
        "ase",
        "gemmi",
        "MDAnalysis",
        "numba",
        "openbabel",
        "pyarrow",
        "pydantic",
        "rdkit",
        "scipy",
        "torch",
    } & set(words)


def test_files_from_other_programs_have_their_true_counts_or_lack_hydrogens(data):
    rows = [line.split("\t") for line in (data / "wild/SOURCES.tsv").read_text().splitlines()[1:]]
    assert len(rows) > 10
    for name, *_, notable, molecules, atoms, _ in (row for row in rows if row[6] != "n/a"):
        if bare := "hydrogens" in notable:
            with pytest.raises(MolmillError, match=r"hydrogens seem to be missing.*data\.add_hydrogens"):
                molmill.read(data / "wild" / name)
        found = molmill.read(data / "wild" / name, accept=["no_hydrogens"] * bare)
        assert (len(found), len(found.numbers)) == (int(molecules), int(atoms)), name
