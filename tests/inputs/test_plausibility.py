import io

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene, molecule
from ase.cluster import Icosahedron
from ase.collections import g2
from ase.data import covalent_radii
from ase.units import Bohr
from inputs import embedded, parsed, saved, sdf_text
from openbabel import pybel
from rdkit import Chem
from rdkit.Chem import AllChem

import molmill
from molmill import MolmillError, Structures
from molmill.chemistry.calculations import gasteiger_charges
from molmill.elements import RADII


def as_xyz(images):
    ase.io.write(text := io.StringIO(), images, "extxyz")
    return text.getvalue()


def drawn(smiles, hydrogens=True):
    mol = Chem.MolFromSmiles(smiles)
    mol = Chem.AddHs(mol) if hydrogens else mol
    AllChem.Compute2DCoords(mol)
    return mol


def test_the_radii_are_ases():
    np.testing.assert_array_equal(RADII, covalent_radii)


def test_real_structures_are_plausible(tmp_path):
    images = [
        *g2,
        molecule("C60"),
        molecule("biphenyl"),
        Icosahedron("Cu", 2),
        Icosahedron("Ar", 2),
        graphene(vacuum=6),
    ]
    images += [bulk(symbol) for symbol in ("C", "Si", "Ar", "Fe", "Cs")] + [bulk("NaCl", "rocksalt", 5.64).repeat(2)]
    images += [Atoms("NaClNa", [[0, 0, 0], [2.5, 0, 0], [5, 0, 0]]), Atoms("H2", [[0, 0, 0], [1.4, 0, 0]])]
    for seed in range(20):
        images.append(molecule("C60"))
        images[-1].rattle(0.04, seed)
    structures, rejected = parsed(tmp_path, "a.xyz", as_xyz(images))
    assert not rejected and len(structures) == len(images)
    bare = [
        "O=C=O",
        "FC(F)(F)F",
        "N#CC#N",
        "[C-]#[O+]",
        "Clc1c(Cl)c(Cl)c(Cl)c(Cl)c1Cl",
        "[O-]C([O-])=O",
        "O=[N+]([O-])[O-]",
    ]
    assert not parsed(tmp_path, "a.sdf", sdf_text(*map(embedded, bare)))[1]


@pytest.mark.parametrize("smiles", ["c1ccccc1", "CCO", "C", "O", "C=O"])
def test_a_drawing_is_caught(tmp_path, smiles):
    babel = pybel.readstring("smi", smiles)
    babel.addh()
    babel.make2D()
    texts = [("a.sdf", sdf_text(drawn(smiles))), ("a.sdf", babel.write("sdf"))]
    if smiles != "O":  # which, without its header, is a water with long bonds
        texts += [("a.sdf", sdf_text(drawn(smiles)).replace("2D", "3D")), ("a.xyz", Chem.MolToXYZBlock(drawn(smiles)))]
    for name, text in texts:
        _, [rejection] = parsed(tmp_path, name, text)
        assert "are 2D" in rejection.cause and ("data.rebuild" in rejection.cause) == (name == "a.sdf")


def test_a_drawing_is_rebuilt_with_its_wedges(tmp_path):
    path = saved(
        tmp_path, "a.sdf", sdf_text(*(drawn(s, hydrogens=False) for s in ("N[C@@H](C)C(=O)O", "N[C@H](C)C(=O)O")))
    )
    with pytest.raises(MolmillError, match="are 2D"):
        molmill.read(path, add_hydrogens=True)
    built = molmill.read(path, rebuild=True)
    hands = [np.linalg.det(s.positions[[0, 2, 3]] - s.positions[1]) for s in built]
    assert list(built.sizes) == [13, 13] and hands[0] * hands[1] < -4 and set(built.tags["geometry"]) == {"smiles"}


def test_stripped_hydrogens_are_caught_and_added_where_they_were(tmp_path, sample):
    skeletons = [atoms[atoms.numbers > 1] for atoms in sample[:300].to_ase()]
    passed = parsed(tmp_path, "a.xyz", as_xyz(skeletons))[0].tags["smiles"]  # only carbons tell, in coordinates alone
    assert not any(Chem.MolFromSmiles(smiles).HasSubstructMatch(Chem.MolFromSmarts("[#6;!H0]")) for smiles in passed)
    mol = embedded("OCc1ccccc1")
    AllChem.MMFFOptimizeMolecule(mol)
    polar = Chem.RWMol(mol)
    for atom in range(mol.GetNumAtoms() - 1, 8, -1):
        polar.RemoveAtom(atom)
    bare = Chem.RemoveHs(mol)
    for name, text in {
        "a.sdf": sdf_text(bare),
        "a.xyz": Chem.MolToXYZBlock(bare),
        "b.xyz": Chem.MolToXYZBlock(polar),
    }.items():
        with pytest.raises(MolmillError, match=r"data\.add_hydrogens"):
            molmill.read(saved(tmp_path, name, text))
    whole = molmill.read(tmp_path / "[ab].*", add_hydrogens=True)
    assert list(whole.sizes) == [16] * 3
    for structure in whole:
        moved = np.linalg.norm(structure.positions[:, None] - mol.GetConformer().GetPositions(), axis=2).min(axis=0)
        assert moved[:8].max() < 1e-3 and moved[9:].max() < 0.1  # the hydroxyl's can turn


def test_bohr_is_caught_and_converted(tmp_path, sample):
    images = [*sample[:200].to_ase(), molecule("H2O"), molecule("CO2"), molecule("C6H6"), bulk("Si", cubic=True)]
    images += [bulk("Cu", cubic=True), Icosahedron("Pt", 2)]
    in_bohr = [Atoms(a.numbers, a.positions / Bohr, cell=a.cell / Bohr, pbc=a.pbc) for a in images]
    structures, rejected = parsed(tmp_path, "a.xyz", as_xyz(in_bohr))
    assert not len(structures) and all("data.length_unit=bohr" in rejection.cause for rejection in rejected)
    converted, expected = molmill.read(tmp_path / "a.xyz", length_unit="bohr"), Structures.from_ase(images)
    np.testing.assert_allclose(converted.positions, expected.positions, atol=1e-6)
    np.testing.assert_allclose(converted.cells, expected.cells, atol=1e-6)
    assert len(molmill.read(tmp_path / "a.xyz", accept=["bond_lengths"])) == len(images)
    with pytest.raises(MolmillError, match="times their usual length"):
        molmill.read(saved(tmp_path, "b.xyz", as_xyz(images[:1])), length_unit="bohr")


def test_a_bare_carbon_passes_if_the_mulliken_charges_show_that_no_atom_is_missing(tmp_path):
    """As in a molecule of QM9 that fell apart."""
    text = "3\nProperties=species:S:1:pos:R:3:mulliken:R:1\nC 0 0 0 {}\nN 0 .01 1.3 .2\nN .01 0 2.43 -.1\n"
    assert len(molmill.read(saved(tmp_path, "whole.xyz", text.format(-0.1)))) == 1
    with pytest.raises(MolmillError, match="hydrogens seem to be missing"):
        molmill.read(saved(tmp_path, "stripped.xyz", text.format(-0.4)))


def dump(atoms, units=""):
    rows = "".join(f"{atom.index + 1} 1 {atom.x} {atom.y} {atom.z}\n" for atom in atoms)
    box = "".join(f"0 {length}\n" for length in atoms.cell.lengths())
    head = f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n{len(atoms)}\nITEM: BOX BOUNDS pp pp pp\n{box}"
    return f"ITEM: UNITS\n{units}\n" * bool(units) + f"{head}ITEM: ATOMS id type x y z\n{rows}" * 2


@pytest.mark.parametrize(
    ("element", "lattice", "unit"),
    [("Ar", 1.68, 1), ("C", 1.68, 1), ("Cu", 1.68, 1), ("Cu", 3.61, Bohr), ("Ar", 5.26, Bohr), ("Cu", 3.61, 10)],
)
def test_a_dump_that_states_no_unit_must_show_that_it_is_in_angstrom(tmp_path, element, lattice, unit):
    """A lattice constant of 1.68 is that of a Lennard-Jones crystal in its reduced units."""
    atoms = bulk(element, "fcc", lattice / unit, cubic=True).repeat(3)
    with pytest.raises(MolmillError, match=r"data\.length_unit"):
        molmill.read(saved(tmp_path, "a.lammpstrj", dump(atoms)), types=[element])
    if unit != 1:
        stated = molmill.read(tmp_path / "a.lammpstrj", types=[element], length_unit="nm" if unit == 10 else "bohr")
        in_angstrom = dump(bulk(element, "fcc", lattice, cubic=True).repeat(3))
        shown = molmill.read(saved(tmp_path, "b.lammpstrj", in_angstrom), types=[element])
        np.testing.assert_allclose(stated.positions, shown.positions, atol=1e-6)


def test_a_gas_is_read_once_its_file_or_the_study_states_the_unit(tmp_path):
    gas = bulk("Ar", "fcc", 30, cubic=True)
    assert len(molmill.read(saved(tmp_path, "a.lammpstrj", dump(gas, "metal")), types=["Ar"])) == 2
    assert len(molmill.read(saved(tmp_path, "b.lammpstrj", dump(gas)), types=["Ar"], length_unit="angstrom")) == 2


@pytest.mark.parametrize("orders", [(2, 1), (1, 1), (2, 2), ("ar", "ar")])
def test_a_nitro_group_is_whole_however_a_file_without_formal_charges_writes_it(tmp_path, orders):
    mol = embedded("FC(F)(F)[N+](=O)[O-]")
    atoms = [
        f"{a.GetIdx() + 1} X {x} {y} {z} {a.GetSymbol()}"
        for a, (x, y, z) in zip(mol.GetAtoms(), mol.GetConformer().GetPositions(), strict=True)
    ]
    pairs = zip(mol.GetBonds(), (1, 1, 1, 1, *orders), strict=True)
    bonds = [f"1 {bond.GetBeginAtomIdx() + 1} {bond.GetEndAtomIdx() + 1} {order}" for bond, order in pairs]
    text = "\n".join(["@<TRIPOS>MOLECULE", "nitro", "7 6", "@<TRIPOS>ATOM", *atoms, "@<TRIPOS>BOND", *bonds])
    assert list(molmill.read(saved(tmp_path, "a.mol2", text)).charges) == [0]


def test_an_oxime_has_the_same_charges_with_and_without_its_bonds(tmp_path):
    mol = embedded("ON=Cc1ccccc1")
    AllChem.MMFFOptimizeMolecule(mol)
    texts = {"a.sdf": sdf_text(mol), "a.xyz": Chem.MolToXYZBlock(mol)}
    own, perceived = (gasteiger_charges(molmill.read(saved(tmp_path, *item)))[0] for item in texts.items())
    np.testing.assert_allclose(perceived, own, atol=1e-9)


def test_a_bent_or_stretched_cumulene_lacks_no_hydrogens(tmp_path):
    bent = [Atoms(f"C{ends}", [[0, 0.3, 0.01], [x, 0, 0], [-x, 0, 0]]) for ends, x in (("S2", 1.64), ("O2", 1.25))]
    assert len(molmill.read(saved(tmp_path, "a.xyz", as_xyz(bent)))) == 2


def test_a_part_of_a_structure_is_not_said_to_be_in_bohr(tmp_path):
    """The oxygens of cubic ice and of a water trimer, and the anions of an oxide and of a nitride."""
    ice = bulk("O", "diamond", 6.36, cubic=True).repeat(2)
    trimer = Atoms("O3", [[0, 0, 0], [2.8, 0, 0.1], [1.4, 2.4, 0]])
    parts = [ice, trimer, bulk("O", "fcc", 4.8, cubic=True), bulk("N", "fcc", 4.24, cubic=True).repeat(2)]
    assert len(molmill.read(saved(tmp_path, "a.xyz", as_xyz(parts)))) == 4
    assert len(molmill.read(saved(tmp_path, "a.lammpstrj", dump(ice)), types=["O"])) == 2
    ozone = molecule("O3")
    with pytest.raises(MolmillError, match="look like bohr"):
        molmill.read(saved(tmp_path, "b.xyz", as_xyz(Atoms("O3", ozone.positions / Bohr))))
