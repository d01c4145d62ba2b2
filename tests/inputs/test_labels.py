from collections import Counter

import numpy as np
import pandas as pd
import pytest
from ase.units import Hartree
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import WATER, saved

import molmill
from molmill import MolmillError

TABLE = "name,homo,set\nc,-0.375,test\na,-0.125,train\nb,-0.25,train\n"
HOMO = [-0.125, -0.25, -0.375]


def labelled(folder, table, names="abc", **options):
    path = saved(folder, "in.xyz", "".join(WATER.replace("water", name) for name in names))
    return molmill.read(path, labels=saved(folder, "labels.csv", table), **options)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").replace("-0.25", "-0,25").replace("0.", "0,"),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Orbital energies, 2024\n\n" + TABLE,
        "Orbital energies,,\n,,\n" + TABLE.replace("\na", "\n,,\n\na") + ",,\n",
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace("name", "Molecule No."),
        TABLE.replace("train", ""),
        TABLE.replace(",", " , ").replace("-", "−"),
        'name,homo\nc,"-0,375"\na,"-0,125"\nb,"-0,25"',
        ",homo\n0,-0.125\n1,-0.25\n2,-0.375\n",
        "homo\n-0,125\n-0,25\n-0,375\n",
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_same_labels(tmp_path, table):
    assert list(labelled(tmp_path, table).fields["homo"]) == HOMO


def test_parquet_text_units_and_charges_come_along(tmp_path):
    frame = pd.DataFrame({"id": list("cab"), "homo": [-0.375, None, -0.25], "Charge": [1, 0, 0], "set": list("xyz")})
    frame.to_parquet(tmp_path / "labels.parquet")
    labelled(tmp_path, TABLE)
    s = molmill.read(tmp_path / "in.xyz", labels=tmp_path / "labels.parquet", units={"homo": "hartree"})
    np.testing.assert_allclose(s.fields["homo"], np.array([np.nan, -0.25, -0.375]) * Hartree)
    assert list(s.charges) == [0, 0, 1] and list(s.tags["set"]) == list("yzx") and s.units == {"homo": "eV"}


def test_a_source_of_the_users_own_is_kept_beside_the_records_place(tmp_path):
    path = saved(tmp_path, "in.xyz", "".join(WATER.replace("water", f"name={n} source=lab set=old") for n in "abc"))
    assert list(molmill.read(path).tags["source"]) == ["lab"] * 3
    table = saved(tmp_path, "labels.csv", "name,source,set,read_from\na,zinc,1,x\nb,zinc,2,x\nc,chembl,3,x\n")
    s = molmill.read(path, labels=table)
    assert list(s.tags["source"]) == ["zinc", "zinc", "chembl"] and s.tags["read_from"][2] == "in.xyz, record 3"
    assert list(s.fields["set"]) == [1, 2, 3] and "set" not in s.tags


def test_rows_are_found_by_file_name_or_by_a_field(tmp_path):
    (tmp_path / "files").mkdir()
    for number, name in enumerate("abc"):
        saved(tmp_path / "files", f"{name}.xyz", WATER.replace("water", f"name=same ID={7 - number}"))
    by_file = TABLE.replace("a,", "a.xyz,").replace("b,", "b.xyz,").replace("c,", "c.xyz,")
    for table in TABLE, by_file, "id,homo\n5,-0.375\n6,-0.25\n007,-0.125\n":
        labels = saved(tmp_path / "files", "labels.csv", table)
        assert list(molmill.read(tmp_path / "files", labels=labels).fields["homo"]) == HOMO


def folder_of(home, files):
    """A water in each of these files, without a name. Its O-H distance tells which one it is."""
    for number, file in enumerate(files):
        (home / "in" / file).parent.mkdir(parents=True, exist_ok=True)
        (home / "in" / file).write_text(f"3\n\nO 0 0 0\nH {0.9 + number / 1000} 0 0\nH -0.24 0.93 0.01\n")
    return home / "in"


def own_numbers(structures):
    return list(np.rint((structures.positions[1::3, 0] - 0.9) * 1000))


@pytest.mark.parametrize(
    ("file", "cell"),
    [
        ("mol_{n}.xyz", "mol_{n}.log"),
        ("mol_{n}.xyz", "C:\\runs\\MOL_{n}.out"),
        ("job{n}/final.xyz", "job{n}"),
        ("job{n}/final.xyz", "/scratch/job{n}/OUTCAR"),
        ("{sparse}.xyz", "{sparse}"),
        ("{n}.xyz", "{n}"),
    ],
)
def test_a_column_that_identifies_the_structures_is_the_key_whatever_its_header(tmp_path, file, cell):
    names = [{"n": n + 1, "sparse": 7919 * (n + 1) % 10007} for n in range(12)]
    rows = sorted(f"{cell.format(**name)},{number}.0001" for number, name in enumerate(names))
    table = saved(tmp_path, "labels.csv", "\n".join(["output,y", *rows]))
    structures = molmill.read(folder_of(tmp_path, [file.format(**name) for name in names]), labels=table)
    assert list(np.rint(structures.fields["y"])) == own_numbers(structures)


def test_a_structures_own_identifier_is_found_under_another_header(tmp_path):
    path = saved(
        tmp_path, "in.xyz", "".join(WATER.replace("water", f"PUBCHEM_CID={cid}") for cid in (962, 24602, 1118))
    )
    table = saved(tmp_path, "labels.csv", "compound no,y\n1118,3.5\n962,1.5\n24602,2.5\n")
    assert list(molmill.read(path, labels=table).fields["y"]) == [1.5, 2.5, 3.5]


@pytest.mark.parametrize(
    ("header", "cells", "options", "message"),
    [
        ("index", range(12), {"skip_bad": True}, "numbering is ambiguous"),
        ("id", range(12), {"skip_bad": True}, "numbering is ambiguous"),
        ("id", range(1, 12), {"skip_bad": True}, "no column names the structures"),
        ("", range(1, 13), {}, "no column names the structures"),
        ("method", ["pbe"] * 12, {}, "no column names the structures"),
        ("job", [f"j{n}" for n in range(12)], {}, "could name the structures"),
        ("a,b", [f"{n}.log,{n % 12 + 1}.log" for n in range(1, 13)], {}, "different rows"),
        ("job", sorted(f"{n}.log" for n in range(1, 13)), {"join": "order"}, "in another order"),
    ],
)
def test_a_join_that_nothing_proves_stops(tmp_path, header, cells, options, message):
    table = saved(tmp_path, "labels.csv", f"{header},y\n" + "".join(f"{cell},-1.5\n" for cell in cells))
    with pytest.raises(MolmillError, match=message):
        molmill.read(folder_of(tmp_path, [f"{n}.xyz" for n in range(1, 13)]), labels=table, **options)


def test_several_files_are_joined_by_order_only_if_the_study_says_so(tmp_path):
    table = saved(tmp_path, "labels.csv", "y\n0.5\n1.5\n2.5\n")
    structures = molmill.read(folder_of(tmp_path, ["1.xyz", "2.xyz", "10.xyz"]), labels=table, join="order")
    assert list(structures.fields["y"] - 0.5) == own_numbers(structures)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_however_files_rows_and_headers_are_shuffled_and_renamed_the_labels_are_right_or_it_stops(tmp_path):
    random, outcomes = np.random.default_rng(0), Counter()
    for trial in range(400):
        count = random.integers(2, 25)
        numbers = [np.arange(count), 1 + np.arange(count), random.choice(3000, count, replace=False)][trial % 3]
        stems = [["{}", "{:04}", "mol_{}"][trial // 3 % 3].format(n) for n in random.permutation(numbers)]
        rows = random.permutation(count)[: count - random.choice([0, 0, 0, 1])]
        columns = {"y": [f"{row}.25" for row in rows]}
        headers = random.permutation(["id", "name", "file", "output", "Nr", "material_id", "x y"])
        if random.random() < 0.8:
            pattern = random.choice(["{}", "{}.xyz", "runs/{}.log"])
            columns[headers[0]] = [pattern.format(stems[row]) for row in rows]
        if random.random() < 0.5:  # a row counter, as pandas or R writes it
            columns[random.choice(["", "index", "Unnamed: 0"])] = np.arange(len(rows)) + random.integers(2)
        if random.random() < 0.5:
            columns[headers[1]] = random.integers(0, 4, len(rows))
        home = tmp_path / str(trial)
        folder = folder_of(home, [f"{stem}.xyz" for stem in stems])
        pd.DataFrame(columns)[random.permutation(list(columns))].to_csv(home / "labels.csv", index=False)
        try:
            structures = molmill.read(folder, labels=home / "labels.csv", skip_bad=True)
        except MolmillError:
            outcomes["stopped"] += 1
        else:
            outcomes["joined"] += 1
            assert list(structures.fields["y"] - 0.25) == own_numbers(structures), home
    assert outcomes["joined"] > 240 and outcomes["stopped"] > 40


def test_a_unit_that_one_file_states_is_not_lent_to_another(tmp_path):
    saved(tmp_path, "a.xyz", WATER.replace("water", "Coordinates from ORCA-job a E -76.4"))
    saved(tmp_path, "b.xyz", WATER.replace("water", "energy=-76.3"))
    assert molmill.read(tmp_path).units == {"energy": "mixed"}
    assert (
        molmill.Structures.concatenate([molmill.read(tmp_path / f"{n}.xyz") for n in "ab"]).units["energy"] == "mixed"
    )
    stated = molmill.read(tmp_path, units={"energy": "hartree"})
    np.testing.assert_allclose(stated.fields["energy"], np.array([-76.4, -76.3]) * Hartree)
    assert stated.units == {"energy": "eV"}
    with pytest.raises(MolmillError, match="already gives"):
        molmill.read(tmp_path / "a.xyz", units={"energy": "hartree"})


def test_a_stride_keeps_rows_with_their_records(tmp_path):
    assert list(labelled(tmp_path, "homo\n1\n2\n3\n", stride=2).fields["homo"]) == [1, 3]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("homo\n1\n2\n", "has 2 rows for 3 structures"),
        ("homo\n1\n2\n3\n4\n", "has 4 rows for 3 structures"),
        (TABLE.replace("b,-0.25,train\n", ""), 'record 2: labels.csv has no row whose name is "b"'),
        (TABLE + "a,7,train\n", 'duplicate rows for "a" that differ, in lines 3 and 5'),
        ("name,homo\nx,1\ny,2\nz,3\n", "set data.join=order"),
        (TABLE.replace("-0.25", "failed"), 'line 4: its homo is "failed"'),
        ("name,homo\na,#DIV/0!\nb,2\nc,3\n", 'line 2: its homo is "#DIV/0!"'),
        ("name\thomo\na\t1,234\nb\t2\nc\t3\n", 'line 2: "1,234" could have a decimal mark or a thousands'),
        ("name;homo\na;1,5\nb;1.234\nc;3\n", "decimal mark or a thousands"),
        ("name,homo\na,1,5\nb,2\nc,3\n", "line 2 has 3 cells"),
        ("1.5\n2.5\n3.5\n", "no header"),
        ("name,homo,homo\na,1,2\n", 'two columns are called "homo"'),
    ],
)
def test_a_table_that_could_mislabel_is_refused(tmp_path, table, message):
    with pytest.raises(MolmillError, match=message):
        labelled(tmp_path, table)


def test_rows_left_over_are_reported(tmp_path):
    with pytest.warns(UserWarning) as caught:
        s = labelled(tmp_path, TABLE + "a,-0.125,train\nd,1,test\n", "abcc")
    assert list(s.fields["homo"]) == [*HOMO, HOMO[2]]
    for note, parts in zip(
        caught, [("1 shared", '"c" in line 2'), ("1 duplicate", "line 5"), ("1 unmatched", '"d"')], strict=True
    ):
        assert all(part in str(note.message) for part in parts)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 5), st.text('012 \n\t",;.-ae\0', max_size=3)), max_size=3))
def test_a_mutated_table_gives_labels_or_a_cause(tmp_path_factory, edits):
    text = TABLE
    for place, length, insert in edits:
        text = text[:place] + insert + text[place + length :]
    try:
        assert len(labelled(tmp_path_factory.getbasetemp(), text)) == 3
    except MolmillError as error:
        assert "labels.csv" in str(error) or "in.xyz, record" in str(error)


def test_the_sidecar_of_gdb9_gives_qm9s_values(data):
    ours = molmill.read(
        data / "wild/gdb9_qm9_mini.sdf", labels=data / "wild/gdb9_qm9_mini.sdf.csv", units={"homo": "Ha"}
    )
    theirs = molmill.read(data / "wild/qm9_load_atoms.xyz")
    np.testing.assert_allclose(ours.fields["homo"][:5], theirs.fields["homo"], rtol=1e-6)
