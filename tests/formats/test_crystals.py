"""CIF, mmCIF, PDB and VASP's files of positions. ASE is the independent reader."""

import io

import ase.io
import gemmi
import numpy as np
import pytest
from ase.build import bulk
from ase.geometry import get_distances
from ase.spacegroup import crystal
from inputs import parsed, saved

import molmill
from molmill import MolmillError

MONOCLINIC = (5, 6, 7, 90, 105, 90)
GLIDE = ["x,y,z", "1/2-x,1/2+y,1/2-z", "-x,-y,-z", "1/2+x,1/2-y,1/2+z"]  # P 1 21/n 1


def cif(sites, cell=(5.4, 5.4, 5.4, 90, 90, 90), group="", operations=(), columns="label type_symbol", more=""):
    tags = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]
    lines = ["data_test", *(f"_cell_{tag} {value}" for tag, value in zip(tags, cell, strict=True)), more]
    lines += [f"_symmetry_space_group_name_H-M '{group}'"] * bool(group)
    lines += ["loop_", "_space_group_symop_operation_xyz", *operations] * bool(operations)
    lines += ["loop_", *(f"_atom_site_{column}" for column in f"{columns} fract_x fract_y fract_z".split())]
    return "\n".join([*lines, *sites, ""])


def read(folder, text, name="a.cif", **options):
    [atoms] = molmill.read(saved(folder, name, text), **options).to_ase()
    return atoms


def assert_same_crystal(ours, theirs):
    assert len(ours) == len(theirs)
    np.testing.assert_allclose(ours.cell, theirs.cell, atol=1e-6)
    distances = get_distances(ours.positions, theirs.positions, ours.cell, True)[1]
    assert distances.min(axis=1).max() < 1e-3 and list(ours.numbers) == list(theirs.numbers[distances.argmin(axis=1)])


@pytest.mark.parametrize("symbols", [("NA", "CL"), ("Na1+", "Cl1-"), ("na", "cl"), ("Na+", "Cl-1")])
def test_a_symbol_is_read_in_any_case_and_with_its_charge(tmp_path, symbols):
    text = cif([f"A {symbols[0]} 0 0 0", f"B {symbols[1]} .5 .5 .5"], group="F m -3 m")
    assert_same_crystal(read(tmp_path, text), bulk("NaCl", "rocksalt", 5.4, cubic=True))


def test_a_label_alone_gives_an_element_only_if_it_has_one_reading(tmp_path):
    copper = cif(["CU1 0 0 0"], (3.6, 3.6, 3.6, 90, 90, 90), "Fm-3m", columns="label")
    assert_same_crystal(read(tmp_path, copper), bulk("Cu", a=3.6, cubic=True))
    salt = {"sites": ["NA1 0 0 0", "CL1 .5 .5 .5"], "group": "Fm-3m", "columns": "label"}
    with pytest.raises(MolmillError, match=r"'NA1' at site 1.*data\.types"):
        read(tmp_path, cif(**salt))
    assert str(read(tmp_path, cif(**salt), types={"NA1": "Na"}).symbols) == "Na4Cl4"
    assert str(read(tmp_path, cif(**salt, more="_chemical_formula_sum 'Cl Na'")).symbols) == "Na4Cl4"


@pytest.mark.parametrize(
    "symmetry",
    [
        {"operations": GLIDE},
        {"operations": GLIDE, "group": "P 1 21/n 1"},
        {"operations": GLIDE, "group": "P 21/c"},
        {"operations": GLIDE, "group": "unknown"},
        {"operations": ["x,y,z"], "group": "P 21/n"},
        {"group": "P2_1/n"},
        {"group": "P2(1)/n"},
        {"more": "_space_group_name_Hall '-P 2yn'", "group": "P 21/c"},
    ],
)
def test_a_setting_is_taken_from_the_operations_the_hall_symbol_or_the_name(tmp_path, symmetry):
    ours = read(tmp_path, cif(["K1 K .15 .1 .3"], MONOCLINIC, **symmetry))
    fractions = [[0.15, 0.1, 0.3], [0.35, 0.6, 0.2], [0.85, 0.9, 0.7], [0.65, 0.4, 0.8]]
    assert_same_crystal(ours, ase.Atoms("K4", scaled_positions=fractions, cell=MONOCLINIC, pbc=True))


def test_an_origin_that_is_not_named_must_be_proved(tmp_path):
    site, diamond = (
        ["Ge1 Ge .125 .125 .125"],
        crystal("Ge", [[0.125] * 3], spacegroup=227, setting=2, cellpar=[5.4] * 3 + [90] * 3),
    )
    for about in (
        {"group": "F d -3 m :2"},
        {"group": "F d -3 m Z"},
        {"group": "F d -3 m", "more": "_space_group_IT_coordinate_system_code 2"},
        {"group": "F d -3 m", "more": "_chemical_formula_sum Ge\n_cell_formula_units_Z 8"},
    ):
        assert_same_crystal(read(tmp_path, cif(site, **about)), diamond)
    for about in {"group": "F d -3 m"}, {"more": "_space_group_IT_number 227"}:
        with pytest.raises(MolmillError, match=r"m:1 \(16 atoms\) or F d -3 m:2 \(8 atoms\).*data\.origin_choice"):
            read(tmp_path, cif(site, **about))
        assert_same_crystal(read(tmp_path, cif(site, **about), origin_choice=2), diamond)


@pytest.mark.parametrize("cell", [(4.7, 4.7, 4.7, 57, 57, 57), (4.5, 4.5, 11.8, 90, 90, 120)])
def test_the_cell_tells_rhombohedral_axes_from_hexagonal_ones(tmp_path, cell):
    site, setting = ([0.23] * 3, 2) if cell[5] == 57 else ([0, 0, 0.23], 1)
    ours = read(tmp_path, cif([f"Bi1 Bi {site[0]} {site[1]} {site[2]}"], cell, "R -3 m"))
    assert_same_crystal(ours, crystal("Bi", [site], spacegroup=166, setting=setting, cellpar=cell))


@pytest.mark.parametrize(
    ("sites", "columns", "cause"),
    [
        (["M '0.7Fe + 0.3Ni' 0 0 0"], "", r"disordered: site 1 \(M\) is a mixture"),
        (["M Fe/Ni 0 0 0"], "", r"disordered: site 1 \(M\) is a mixture"),
        (["Fe1 Fe 0 0 0", "Ni1 Ni 0 0 1"], "", r"disordered: site 1 \(Fe1\) and site 2 \(Ni1\) share"),
        (["Fe1 Fe 1 0 0 0", "O1 O 0.75(2) .5 0 0"], "occupancy", r"disordered: site 2 \(O1\) has an occupancy of 0.75"),
        (["O1 O 2 0 0 0"], "attached_hydrogens", r"hydrogens are implicit: site 1 \(O1\)"),
        (["W1 Wat 0 0 0"], "", r"unknown element 'Wat'.*data\.types"),
        (["Fe1 Fe 0 ? 0"], "", r"site 1 \(Fe1\) lacks a coordinate"),
    ],
)
def test_a_site_that_is_not_one_atom_is_refused_by_name(tmp_path, sites, columns, cause):
    with pytest.raises(MolmillError, match=cause):
        read(tmp_path, cif(sites, group="P 1", columns=f"label type_symbol {columns}"))


def test_other_ways_to_write_a_cif_give_the_same_crystal(tmp_path):
    sites, theirs = ["Cs1 Cs 0 0 0", "I1 I .5 .5 .5"], bulk("CsI", "cesiumchloride", 5.4)
    plain = cif(sites, group="P m -3 m")
    for text in (
        cif(sites, more="_publ_section_comment\n;\ndata_ were collected\n;"),
        cif([*sites, "Cs2 Cs 1 0 1"]),
        cif([site[3:] for site in sites], columns="type_symbol"),
        cif(["Cs1 Cs 0 0 0", "I1 I 2.7 2.7 2.7"]).replace("fract", "Cartn"),
        cif(["Cs1 Cs d 0 0 0", "I1 I d .5 .5 .5", "Cg ? dum . . ."], columns="label type_symbol calc_flag"),
        plain.replace("_cell_", "_cell.").replace("_atom_site_", "_atom_site."),
    ):
        assert_same_crystal(read(tmp_path, text), theirs)
    structures, [rejection] = parsed(tmp_path, "b.cif", plain + plain.partition("loop_")[0] + plain)
    assert list(structures.ids) == [0, 2] and "lists no atoms" in rejection.cause


def protein(residue_numbers):
    lines = ["CRYST1   30.000   31.000   32.000  90.00  90.00  90.00 P 1           1"]
    for residue, number in enumerate(residue_numbers):
        for step, (name, element) in enumerate([(" N", "N"), (" CA", "C"), (" SG", "S")]):
            place = f"{1.5 * step:8.3f}{4.0 * residue:8.3f}{0.3 * step:8.3f}"
            lines.append(f"ATOM  {len(lines):5} {name:4} CYS A{number:4}    {place}  1.00 12.34{element:>12}")
    return "\n".join([*lines, "END\n"])


@pytest.mark.parametrize("residue_numbers", [(1, 2, 3), (9999, 0, 9999)], ids=["distinct", "wrapped"])
def test_a_pdb_keeps_its_atoms_in_the_files_order(tmp_path, residue_numbers):
    text = protein(residue_numbers)
    theirs = ase.io.read(io.StringIO(text), format="proteindatabank")
    old = "".join(f"{line[:66]:72}1ABC {n:3}\n" for n, line in enumerate(text.splitlines(), 100))
    for changed in text, old:
        ours = read(tmp_path, changed, "a.pdb")
        assert ours == theirs and list(ours.arrays["bfactor"]) == [12.34] * 9
    with pytest.raises(MolmillError, match=r"'1\.5x0' is not a number"):
        read(tmp_path, text.replace("1.500", "1.5x0"), "a.pdb")


def test_an_mmcif_has_a_structure_for_each_model(tmp_path):
    structure = gemmi.read_pdb_string(protein([1, 2]))
    structure.add_model(structure[0])
    structure.renumber_models()
    structure.setup_entities()
    ours = molmill.read(saved(tmp_path, "a.cif", structure.make_mmcif_document().as_string()))
    assert ours.to_ase() == [ase.io.read(io.StringIO(protein([1, 2])), format="proteindatabank")] * 2


HEAD = "salt\n1.0\n5 0 0\n0 5 0\n0 0 5\nK F\n1 1\n"
ROWS = [f"0.0{step} 0 0\n0.5 0 0\n" for step in range(3)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("XDATCAR", HEAD + "".join(f"\n{rows}" for rows in ROWS)),
        ("a.vasp", HEAD + "".join(f"  \n{rows}" for rows in ROWS)),
        ("XDATCAR", HEAD + "".join(f"Direct\n{rows}" for rows in ROWS)),
        ("XDATCAR", "".join(f"{HEAD[4:]}Direct configuration= 1\n{rows}" for rows in ROWS)),
        ("XDATCAR", "".join(f"{HEAD}\n{rows}" for rows in ROWS)),
        ("POSCAR", "".join(f"{HEAD}Direct\n{rows}\n1 1 1\n2 2 2\n" for rows in ROWS)),
    ],
)
def test_no_configuration_of_a_vasp_file_is_lost(tmp_path, name, text):
    np.testing.assert_allclose(molmill.read(saved(tmp_path, name, text)).positions[::2, 0], [0, 0.05, 0.1])


def test_vasps_wrapped_species_touching_numbers_and_missing_elements(tmp_path):
    alloy = bulk("Cu", cubic=True).repeat([3, 2, 1])
    alloy.symbols = "CuAu" * 12
    species = "Cu Au " * 10 + "\nCu Au Cu Au\n" + "1 " * 20 + "\n1 1 1 1\nCartesian\n"
    rows = ["".join(f"{value:12.8f}" for value in row) for row in (*alloy.cell, *(alloy.positions - 20))]
    text = "\n".join(["alloy", "1", *rows[:3], species + "\n".join(rows[3:])])
    assert "0-20" in text
    alloy.positions -= 20
    assert_same_crystal(read(tmp_path, text, "POSCAR"), alloy)
    old = HEAD.replace("K F\n", "") + "Direct\n" + ROWS[0]
    with pytest.raises(MolmillError, match=r"VASP 4.*data\.types"):
        read(tmp_path, old, "POSCAR")
    assert str(read(tmp_path, old, "POSCAR", types=["K", "F"]).symbols) == "KF"


@pytest.mark.filterwarnings("ignore:crystal system")
def test_real_cifs_agree_with_ase(data):
    path = data / "wild/cod_1544173.cif"
    assert_same_crystal(molmill.read(path).to_ase()[0], ase.io.read(path))


@pytest.mark.parametrize(
    ("name", "first", "later", "frames"),
    [
        ("md.vasp", "Direct", "Direct", 2),
        ("md.xdatcar", "Direct", "", 2),
        ("CONTCAR", "", "", 1),
        ("a.vasp", "Direct", "", 1),
    ],
)
def test_a_vasp_files_name_tells_further_frames_from_velocities(tmp_path, name, first, later, frames):
    header = "salt\n1.0 # scale\n3.3 0 0\n0 3.3 0\n0 0 3.3\nNa Cl\n1 1 # atoms\n"
    text = header + "".join(f"{mode}\n0 0 0\n.5 .5 .5\n" for mode in (first, later))
    assert len(molmill.read(saved(tmp_path, name, text))) == frames


def test_the_last_model_of_a_pdb_that_was_cut_off_is_rejected(tmp_path):
    atoms = [f"HETATM{n:5} AR    AR A{n:4}    {4.0 * n:8.3f}   0.000   0.000\n" for n in (1, 2, 3)]
    whole = f"MODEL 1\n{''.join(atoms)}ENDMDL\nMODEL 2\n"
    structures, [rejection] = parsed(tmp_path, "a.pdb", whole + "".join(atoms[:2]))
    assert len(structures) == 1 and "record 2" in rejection.source and "truncated" in rejection.cause
    for rest in "".join(atoms), "".join(atoms[:2]) + "ENDMDL\n":
        assert len(molmill.read(saved(tmp_path, "a.pdb", whole + rest))) == 2


SALT = ["Na1 Na 0 0 0", "Cl1 Cl .5 .5 .5"]


@pytest.mark.parametrize(
    "statement",
    [
        "_space_group_IT_number '225'",
        "_space_group_name_H-M_ref 'F m -3 m'",
        "_space_group.name_H-M_full 'F 4/m -3 2/m'",
        "loop_\n_symmetry_space_group_name_H-M\n'F m -3 m'",
        "_symmetry_space_group_name_H-M Fm-3m\n_symmetry_space_group_name_Hall '?'",
    ],
)
def test_a_space_group_is_found_however_it_is_stated(tmp_path, statement):
    assert_same_crystal(read(tmp_path, cif(SALT, more=statement)), bulk("NaCl", "rocksalt", 5.4, cubic=True))


@pytest.mark.parametrize(
    ("name", "short", "cell"),
    [
        ("P 21/n 21/m 21/a", "Pnma", (9, 10, 11, 90, 90, 90)),
        ("P 63/m 2/m 2/c", "P63/mmc", (12, 12, 13, 90, 90, 120)),
        ("I 4/m 2/c 2/m", "I4/mcm", (12, 12, 13, 90, 90, 90)),
        ("R -3 2/m", "R-3m", (14, 14, 19, 90, 90, 120)),
        ("Fd-3mZ", "F d -3 m :2", (30, 30, 30, 90, 90, 90)),
    ],
)
def test_a_full_symbol_gives_the_crystal_of_the_short_one(tmp_path, name, short, cell):
    ours, theirs = (read(tmp_path, cif(["A Ar .13 .32 .07"], cell, group)) for group in (name, short))
    assert_same_crystal(ours, theirs)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (cif(SALT, more="_chemical_formula_sum 'Cl Na'\n_cell_formula_units_Z 4"), "names no space group"),
        (cif(SALT, more="loop_\n_space_group_symop_magn_operation.xyz\nx,y,z,+1\n-x,-y,z,+1"), "only magnetic"),
        (cif(["Na1 Na '0.5' 0 0 0"], columns="label type_symbol occupancy"), "occupancy of 0.5"),
        (cif(["FeMg1 0 0 0"], columns="label"), "is a mixture"),
        (cif(["SN1 0 0 0"], columns="label"), "types={SN1: Sn}"),
    ],
)
def test_a_cif_that_would_give_another_crystal_is_refused(tmp_path, text, cause):
    structures, [rejection] = parsed(tmp_path, "a.cif", text)
    assert not len(structures) and cause in rejection.cause
