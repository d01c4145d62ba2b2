"""An element is read from a name or a type only where the evidence proves it."""

import numpy as np
import pytest
from inputs import embedded, parsed, saved
from openbabel import pybel
from rdkit import Chem

import molmill
from molmill import MolmillError

WATER = [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]
METHANOL = [[0, 0, 0], [1.42, 0, 0], [-0.36, 1.03, 0], [-0.36, -0.5, 0.89], [-0.36, -0.5, -0.89], [1.73, -0.9, 0]]
METHANOL_BONDS = [(1, 2, 1), (1, 3, 1), (1, 4, 1), (1, 5, 1), (2, 6, 1)]


def pdb(*residues, start="ATOM  "):
    """A file without a column of elements. A residue is its name, its atoms' names in four columns, and positions."""
    lines = []
    for number, (residue, names, positions) in enumerate(residues, 1):
        for name, (x, y, z) in zip(names, positions, strict=True):
            lines.append(f"{start}{len(lines) + 1:5} {name:4} {residue:4}A{number:4}    {x:8.3f}{y:8.3f}{z:8.3f}\n")
    return "".join(lines)


def mol2(types, positions, bonds, names=None):
    names = names or [f"X{number}" for number in range(len(types))]
    atoms = [f"{n + 1} {names[n]} {x} {y} {z} {types[n]}\n" for n, (x, y, z) in enumerate(positions)]
    rows = [f"{n} {first} {second} {order}\n" for n, (first, second, order) in enumerate(bonds, 1)]
    head = f"@<TRIPOS>MOLECULE\nm\n{len(atoms)} {len(rows)}\nSMALL\nNO_CHARGES\n"
    return "".join([head, "@<TRIPOS>ATOM\n", *atoms, "@<TRIPOS>BOND\n", *rows])


def symbols(folder, name, text, **options):
    [atoms] = molmill.read(saved(folder, name, text), **options).to_ase()
    return " ".join(atoms.symbols)


@pytest.mark.parametrize(
    ("residue", "name", "element"),
    [
        *[("NA", " NA", "Na"), ("CL", " CL", "Cl"), ("CA", " CA", "Ca"), ("NA+", " NA", "Na"), ("Na+", "Na+", "Na")],
        *[
            ("SOD", " SOD", "Na"),
            ("CLA", " CLA", "Cl"),
            ("POT", " POT", "K"),
            ("CAL", " CAL", "Ca"),
            ("ZN2", "ZN", "Zn"),
        ],
        *[("ALA", "CA", "C"), ("HSD", "HG", "H"), ("NGLY", "CA", "C"), ("MSE", "SE", "Se"), ("DA5", "HO5'", "H")],
    ],
)
def test_the_residue_tells_an_ion_from_an_atom_of_a_chain(tmp_path, residue, name, element):
    text = pdb(("SOL", [" OW", " HW1", " HW2"], WATER), (residue, [name], [[5, 5, 5]]))
    assert symbols(tmp_path, "a.pdb", text, accept=["no_hydrogens"]) == f"O H H {element}"


@pytest.mark.parametrize("name", [" Cl1", " CL1", "CL1", " CL"])
def test_a_chlorine_is_no_carbon_in_whichever_column_its_name_starts(tmp_path, name):
    positions = [[0, 0, 0], [1.78, 0, 0], *METHANOL[2:5]]
    for residue in "MOL", "UNK", "ALA":
        text = pdb((residue, [" C1", name, " H1", " H2", " H3"], positions))
        assert symbols(tmp_path, "a.pdb", text) == "C Cl H H H"


def test_a_bond_length_rules_out_the_metals_that_a_name_could_be(tmp_path):
    names = ["CA", "OS", "HE", "HF", "HG", "HO"]
    xyz = "6\n\n" + "".join(f"{name}1 {x} {y} {z}\n" for name, (x, y, z) in zip(names, METHANOL, strict=True))
    texts = {"a.pdb": pdb(("LIG", names, METHANOL)), "a.xyz": xyz, "a.mol2": mol2(names, METHANOL, METHANOL_BONDS)}
    texts["amber.mol2"] = mol2(["CT", "OH", "H1", "H1", "H1", "HO"], METHANOL, METHANOL_BONDS)
    texts["gaff.mol2"] = mol2(["c3", "os", "h1", "h1", "h1", "ho"], METHANOL, METHANOL_BONDS)
    for name, text in texts.items():
        assert symbols(tmp_path, name, text) == "C O H H H H", name


def test_labels_with_numbers_or_an_old_prefix_give_their_elements(tmp_path):
    assert symbols(tmp_path, "a.xyz", "3\n\nO1 0 0 0\nH1 .96 0 0\nH_2 -.24 .93 0\n") == "O H H"
    assert symbols(tmp_path, "a.xyz", "2\n\nNa1 0 0 0\nCl1 2.4 0 0\n") == "Na Cl"
    assert symbols(tmp_path, "a.pdb", pdb(("NAD", ["AO2*", "AH2*", "AH3*"], WATER))) == "O H H"


@pytest.mark.parametrize(
    ("residue", "name", "doubt"),
    [("LIG", "SE", "could be S or Se"), ("ALA", "BB", "shows no element"), ("LIG", "Q1", "shows no element")],
)
def test_a_name_that_nothing_settles_stops_and_types_settles_it(tmp_path, residue, name, doubt):
    text = pdb((residue, ["C1", name], [[0, 0, 0], [1.9, 0, 0]]))
    with pytest.raises(MolmillError, match=rf"'{name}' at atom 2: the name {doubt}.*data\.types"):
        molmill.read(saved(tmp_path, "a.pdb", text))
    for key in name, f"{residue}/{name}":
        assert symbols(tmp_path, "a.pdb", text, types={key: "Se"}, accept=["no_hydrogens"]) == "C Se"


def test_a_bond_across_the_cells_face_still_counts(tmp_path):
    positions = (np.array(METHANOL) + np.array([-1.6, 5, 5])) % 12
    text = "CRYST1   12.000   12.000   12.000  90.00  90.00  90.00 P 1\n"
    text += pdb(("LIG", ["C1", "O1", "H1", "H2", "H3", "HO"], positions))
    assert symbols(tmp_path, "a.pdb", text) == "C O H H H H"


def test_numbered_types_in_an_xyz_file_are_not_atomic_numbers(tmp_path):
    text = "4\nAtoms. Timestep: 100\n1 0 0 0\n1 1.8 1.8 0\n1 1.8 0 1.8\n1 0 1.8 1.8\n"
    for changed in text, text.replace("Atoms. Timestep: 100", ""):
        assert symbols(tmp_path, "a.xyz", changed, types=["Au"]) == "Au Au Au Au"
        with pytest.raises(MolmillError, match=r"which element type 1 is.*data\.types"):
            molmill.read(tmp_path / "a.xyz")


def test_massless_sites_are_left_out_and_recorded(tmp_path):
    sites = [[0.09, 0.12, 0], *WATER]
    texts = {
        "a.pdb": pdb(("SOL", [" MW", " OW", " HW1", " HW2"], sites)),
        "b.pdb": pdb(("WAT", [" EPW", " O", " H1", " H2"], sites)),
        "a.mol2": mol2(["LP", "O.3", "H", "H"], sites, [(1, 2, "du"), (2, 3, 1), (2, 4, 1)]),
        "a.xyz": "4\n\nBq 3 3 3\nO 0 0 0\nH .96 0 0\nH -.24 .93 0\n",
    }
    for name, text in texts.items():
        s = molmill.read(saved(tmp_path, name, text))
        assert list(s.numbers) == [8, 1, 1] and s.tags["massless_sites"][0].startswith("1 ("), name
        np.testing.assert_allclose(s.positions, WATER)
    assert molmill.read(tmp_path / "a.mol2").bonds[0].tolist() == [[0, 1, 1], [0, 2, 1]]
    s = molmill.read(saved(tmp_path, "a.sdf", Chem.MolToMolBlock(embedded("FO")).replace(" F  ", " LP ")))
    assert list(s.numbers) == [8, 1] and s.bonds[0].tolist() == [[0, 1, 1]]


def test_a_mol2_without_charges_has_the_total_that_its_types_and_bonds_imply(tmp_path):
    ions = ["[NH4+]", "CC(=O)[O-]", "C[NH2+]C", "NC(N)=[NH2+]", "c1cc[nH+]cc1", "CS(=O)(=O)[O-]", "COP(=O)([O-])[O-]"]
    ions += ["C[O-]", "[NH3+]CC(=O)[O-]", "c1c[nH+]c[nH]1", "[O-]c1ccccc1"]
    neutral = ["C[N+](=O)[O-]", "c1cc[nH]c1", "CS(C)(=O)=O", "CS(C)=O", "CN=[N+]=[N-]", "C[N+](C)(C)[O-]", "CC(=O)O"]
    neutral += ["O=c1cccc[nH]1", "O=C=O", "CP(C)(C)=O", "c1ccn2cccc2c1", "CC#N"]
    ions += ["C[S-]", "Cn1ccnc1Cc1nnn[n-]1", "CS(=O)(=O)[N-]C(C)=O", "C[S+](C)C", "C[P+](C)(C)C", "F[B-](F)(F)C"]
    neutral += ["O=c1ccn(C)cc1", "S=c1cccc[nH]1", "N=c1ccccn1C", "O=c1c(C(=O)O)cn(C)c2ccccc12", "Cn1cnnn1"]
    for smiles in ions + neutral:
        mol = embedded(smiles)
        text = pybel.readstring("mol", Chem.MolToMolBlock(mol)).write("mol2", opt={"u": None})
        assert "UNITY" not in text
        structures, rejected = parsed(tmp_path, "a.mol2", text.replace("GASTEIGER", "NO_CHARGES"))
        assert not rejected and structures.charges[0] == Chem.GetFormalCharge(mol), smiles


def test_a_mol2_has_a_cell_only_if_its_atoms_fill_it(tmp_path):
    text = mol2(["O.3", "H", "H"], WATER, [(1, 2, 1), (1, 3, 1)]) + "@<TRIPOS>CRYSIN\n3.2 3.3 3.4 90 90 90 {} 1\n"
    whole, part = (molmill.read(saved(tmp_path, "a.mol2", text.format(group))) for group in (1, 19))
    assert whole.pbc.all() and whole.cells[0].tolist() == np.diag([3.2, 3.3, 3.4]).tolist()
    assert not part.pbc.any() and "the cell" in part.tags["not_read"][0]


@pytest.mark.parametrize("names", ["C O H H H HO", "CA OS H H H HO", "c os h h h ho"])
def test_a_name_in_a_column_of_symbols_is_no_metal_at_a_bonds_length(tmp_path, names):
    atoms = list(zip(names.split(), METHANOL, strict=True))
    xyz = "6\n\n" + "".join(f"{name} {x} {y} {z}\n" for name, (x, y, z) in atoms)
    assert symbols(tmp_path, "a.xyz", xyz) == "C O H H H H"
    lines = [pdb(("LIG", [name], [place])).replace("    1 ", f"{n:5} ", 1) for n, (name, place) in enumerate(atoms, 1)]
    text = "".join(f"{line[:54]}  1.00  0.00{line[12:16].strip():>12}\n" for line in lines)
    assert symbols(tmp_path, "a.pdb", text) == "C O H H H H"


def test_a_metal_in_capitals_stays_one_at_its_own_bonds_length(tmp_path):
    assert symbols(tmp_path, "a.xyz", "3\n\nCO 0 0 0\nH 0 0 1.45\nO 0 1.62 0\n") == "Co H O"
