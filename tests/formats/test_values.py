"""What a value is read as: a number, an identifier, a word or a vector, in a structure file or in a table."""

import datetime

import ase.io
import numpy as np
import openpyxl
import pandas as pd
import pytest
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import Bohr, Hartree
from inputs import WATER, embedded, saved, sdf_text
from rdkit import Chem

import molmill
from molmill import MolmillError, Structures
from molmill.formats.options import ReadOptions
from molmill.formats.table import WRITERS
from molmill.inputs.frames import frames, parse_frame
from molmill.storage.shards import read_structures, write_structures

MOLFILE = Chem.MolToMolBlock(embedded("O", "water"))
TABLE = [["name", "smiles", "Tm (°C)"], ["Zoë’s", "CCO", -114.1], ["µ-Å", "O", 0], ["café", "CO", 1234.5]]


def rows_of(path, **options):
    """The records of a table or their causes, without building their geometries."""
    reading = ReadOptions(**options)
    return [cause or record for record, cause in (parse_frame(frame, reading) for _, frame in frames(path, reading))]


@pytest.mark.parametrize(
    "text",
    [
        "0000456E00000789",
        "0000456E00000001",
        "00004560000D0001",
        "007",
        "12345678901234567",
        "1E999",
        "0,1",
        "2,4,6",
        "1.5(2)",
    ],
)
def test_an_identifier_or_a_list_of_locants_is_text(tmp_path, text):
    for name, content in {"a.sdf": f"{MOLFILE}> <id>\n{text}\n", "a.xyz": WATER.replace("water", f"id={text}")}.items():
        s = molmill.read(saved(tmp_path, name, content))
        assert list(s.tags["id"]) == [text] and not s.fields and not s.vectors


def test_every_item_of_an_sdf_is_read(tmp_path):
    items = "> <a>\n1e-3\n> <b> (7)\n2E5\n> <limit>\n>100\n\n> <note>\none\n\ntwo\n\n> <note>\nthree\n\n> DT4\n5\n\n"
    items += "> <Charge>\nuncharged\n\n> <atom.dprop.q>\n[-] -0.5 - 0.25\n\n$$$$\n"
    [record] = molmill.read(saved(tmp_path, "a.sdf", MOLFILE + items)).records()
    assert record.fields == {"a": 0.001, "b": 200_000, "DT4": 5} and record.charge == 0
    assert [record.tags[key] for key in ("limit", "note", "note_2", "Charge")] == [
        ">100",
        "one\n\ntwo",
        "three",
        "uncharged",
    ]
    np.testing.assert_array_equal(record.atom_fields["q"], [-0.5, np.nan, 0.25])


def test_a_fractional_charge_item_is_a_field_and_not_the_total_charge(tmp_path):
    text = sdf_text(embedded("CCO")).replace("$$$$", "> <Charge>\n0.35\n\n$$$$")
    ethanol = molmill.read(saved(tmp_path, "a.sdf", text))
    assert ethanol.charges[0] == 0 and ethanol.fields["Charge"][0] == 0.35


def test_an_xyz_file_has_the_pairs_of_its_comment_and_keeps_remarks_after_its_atoms(tmp_path):
    text = WATER.replace("water", " energy: -5.25 gnorm: 0.002 xtb: 6.6.1 (8d0f1dd)") + "\nMade on Monday\n"
    s = molmill.read(saved(tmp_path, "a.xyz", text))
    assert [*s.fields["energy"], *s.fields["gnorm"]] == pytest.approx([-5.25 * Hartree, 0.002 * Hartree / Bohr])
    assert s.units == {"energy": "eV", "gnorm": "eV/Å"} and list(s.tags["trailing_text"]) == ["Made on Monday"]
    other = molmill.read(saved(tmp_path, "b.xyz", WATER.replace("water", "caf\xe9 Energy: -3.5").encode("latin-1")))
    assert other.fields["Energy"] == -3.5 and not other.units and other.names[0].startswith("caf\\xe9")


def workbook(path, sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("form", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "xlsx"])
def test_a_table_as_excel_saves_it_gives_the_same_rows_and_labels(tmp_path, form):
    if form == "xlsx":
        path = workbook(tmp_path / "a.xlsx", {"data": [["Melting points"], [], *TABLE]})
    else:
        name, separator = ("a.txt", "\t") if form == "utf-16" else ("a.csv", ",")
        text = "".join(separator.join(map(str, row)) + "\r\n" for row in TABLE).replace("1234.5", '"1,234.5"')
        path = saved(tmp_path, name, text.encode(form))
    assert [[row.name, row.notation, row.fields["Tm (°C)"]] for row in rows_of(path)] == TABLE[1:]
    structures = saved(tmp_path, "a.xyz", "".join(WATER.replace("water", row[0]) for row in TABLE[:0:-1]))
    assert list(molmill.read(structures, labels=path).fields["Tm (°C)"]) == [1234.5, 0, -114.1]


def test_text_that_is_valid_utf8_is_never_taken_for_another_encoding(tmp_path):
    for name in "ÅÅ", "±", "µ€", "αé水":
        assert rows_of(saved(tmp_path, "a.csv", f"smiles,name\nC,{name}\n"))[0].name == name


def test_the_header_row_separator_encoding_and_sheet_can_be_stated(tmp_path):
    path = saved(tmp_path, "a.csv", "smiles:x:y\nsmiles:name:1990\nO:вода:1.5\n".encode("cp1251"))
    [row] = rows_of(path, header_row=2, separator=":", encoding="cp1251")
    assert (row.name, row.fields) == ("вода", {"1990": 1.5})
    assert "data.encoding" in rows_of(path, encoding="utf-8")[0]
    other = [["smiles", "y", "made"], ["N", "#DIV/0!", datetime.date(2024, 3, 31)]]
    book = workbook(tmp_path / "a.xlsx", {"first": TABLE, "second": other})
    assert rows_of(book) == ["it has several sheets; set data.sheet to one of: first, second"]
    assert rows_of(book, sheet="second")[0].tags.items() >= {"y": "#DIV/0!", "made": "2024-03-31"}.items()


def test_a_column_is_numeric_only_if_it_is(tmp_path):
    text = 'smiles,well,lot,locants,y\nC,1E10,007,"2,4",1.5\nN,1A10,123,3,"2,345.5"\nO,2B11,124,"3,5",>9\n'
    rows = rows_of(saved(tmp_path, "a.csv", text))
    assert [row.tags["well"] for row in rows] == ["1E10", "1A10", "2B11"] and rows[0].tags["locants"] == "2,4"
    assert [row.tags["lot"] for row in rows] == ["007", "123", "124"]
    assert [row.fields.get("y") for row in rows] == [1.5, 2345.5, None]
    with pytest.warns(match='a.csv, record 3: its y is ">9", not a number'):
        molmill.read(tmp_path / "a.csv")
    german = rows_of(saved(tmp_path, "b.csv", "smiles;y\nC;1,5\nN;1.234,5\nO;12 345,5\n"))
    assert [row.fields["y"] for row in german] == [1.5, 1234.5, 12345.5]


def test_molecules_that_gaff_lacks_parameters_for_are_built(tmp_path):
    built = molmill.read(saved(tmp_path, "a.smi", "Brc1cccs1 bromothiophene\n[HH] dihydrogen\n"))
    assert [atoms.get_chemical_formula() for atoms in built.to_ase()] == ["C4H3BrS", "H2"]


def test_a_bad_row_is_named_and_costs_only_itself(tmp_path):
    first, cause, last = rows_of(saved(tmp_path, "a.csv", "id,smiles\nx,CO\ny,C[C@H](F)Cl |o1:1,r|\nz,CN\n"))
    assert (first.name, last.name) == ("x", "z") and cause.startswith("line 3 has 3 cells") and "extra comma" in cause
    assert "line 3 opens a quote" in rows_of(saved(tmp_path, "b.csv", 'smiles,note\nC,a\nN,"b\nO,c\n'))[-1]


@pytest.fixture
def with_vectors(tmp_path):
    images = [bulk("Si"), molecule("H2O"), molecule("NH3")]
    images[0].calc = SinglePointCalculator(images[0], forces=np.arange(6.0).reshape(2, 3), stress=np.arange(6) / 7)
    images[0].arrays["phase"] = np.array(["diamond", "liquid"])
    for atoms in images[1:]:
        atoms.info["modes"] = np.arange(len(atoms)) + 0.5
        atoms.arrays["is_heavy"] = atoms.numbers > 1
    ase.io.write(tmp_path / "in.extxyz", images)
    return tmp_path / "in.extxyz"


def test_vectors_and_the_atoms_texts_come_back_from_shards_and_extended_xyz(tmp_path, with_vectors):
    write_structures(tmp_path / "shard.parquet", molmill.read(with_vectors))
    stored = read_structures((tmp_path / "shard.parquet").read_bytes())
    assert [len(modes) for modes in pd.read_parquet(tmp_path / "shard.parquet")["modes"][1:]] == [3, 4]
    parts = Structures.concatenate([stored[0], Structures.from_records(list(stored[1:].records()))])
    written = saved(tmp_path, "out.extxyz", WRITERS[".extxyz"](parts, None))
    for ours, theirs in zip(ase.io.read(written, ":"), ase.io.read(with_vectors, ":"), strict=True):
        np.testing.assert_equal(ours.arrays, theirs.arrays)
        np.testing.assert_equal(ours.info.get("modes"), theirs.info.get("modes"))
        np.testing.assert_equal(getattr(ours.calc, "results", None), getattr(theirs.calc, "results", None))


def test_vectors_come_back_from_sdf_and_mol2(tmp_path, with_vectors):
    s = molmill.read(with_vectors)
    for suffix in ".sdf", ".mol2":
        again = molmill.read(saved(tmp_path, f"a{suffix}", WRITERS[suffix](s, None)), accept=["bond_lengths"])
        np.testing.assert_equal(again.vector_fields, s.vector_fields)
    assert again.to_ase()[0].get_volume() == pytest.approx(bulk("Si").get_volume(), rel=1e-5)
    assert list(molmill.read(tmp_path / "a.sdf")[0].atom_fields["forces_y"]) == [1, 4]


def test_a_component_becomes_a_field_with_its_vectors_unit(with_vectors):
    s = molmill.read(with_vectors, components=["forces_z", "stress_xz", "modes_4"], units={"forces": "hartree/bohr"})
    np.testing.assert_allclose(s[0].atom_fields["forces_z"], np.array([2, 5]) * Hartree / Bohr)
    np.testing.assert_equal(
        [s.fields["stress_xz"], s.fields["modes_4"]], [[4 / 7, np.nan, np.nan], [np.nan, np.nan, 3.5]]
    )
    assert s.units == {"forces": "eV/Å", "forces_z": "eV/Å"}


def test_an_infinite_force_is_rejected(tmp_path):
    with pytest.raises(MolmillError, match='"forces" is infinite'):
        molmill.read(saved(tmp_path, "a.xyz", "1\nProperties=species:S:1:pos:R:3:forces:R:3\nH 0 0 0 0 inf 0\n"))


def test_a_radical_is_marked_in_an_sdf_that_is_written_anew(tmp_path):
    s = molmill.read(saved(tmp_path, "a.sdf", sdf_text(embedded("C[CH2]"))))
    mol = Chem.MolFromMolBlock(WRITERS[".sdf"](s, None))
    assert Chem.MolToSmiles(mol) == "[CH2]C"


def test_a_point_beside_decimal_commas_is_not_taken_for_a_decimal_point(tmp_path):
    cause, row = rows_of(saved(tmp_path, "a.csv", "Canonical SMILES;ic50;logp\nC;12.500;0,5\nN;980;1,25\n"))
    assert '"12.500" could have' in cause and row.fields == {"ic50": 980, "logp": 1.25}


def test_a_stray_quote_swallows_no_rows(tmp_path):
    sound = 'id,smiles\n"two\nlines",C\n'
    assert rows_of(saved(tmp_path, "a.csv", sound))[0].name == "two\nlines"
    assert "line 4 opens a quote" in rows_of(saved(tmp_path, "a.csv", sound + '"b,N\nc,O\n"d",CO\n'))[-1]


def test_a_label_finds_a_name_whose_accent_is_a_character_of_its_own(tmp_path):
    source = saved(tmp_path, "a.xyz", WATER.replace("water", "e\u0301ther") + WATER)
    labels = saved(tmp_path, "labels.csv", "name,y\nwater,1.5\n\u00e9ther,2.5\n")
    assert list(molmill.read(source, labels=labels).fields["y"]) == [2.5, 1.5]
