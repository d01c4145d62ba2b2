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
