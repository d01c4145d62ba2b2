import gzip
import io
import tarfile
import zipfile

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import qm9_records

import molmill
from molmill.inputs.reading import frames, parse_frames

WATER = "3\nwater\nO 0.0 0.0 0.1173\nH 0.0 0.7572 -0.4692\nH 0.0 -0.7572 -0.4692\n"
HCL = "2\nhydrogen chloride\nCl 0.0 0.0 0.0\nH 0.0 0.0 1.275e+00\n"
EXTENDED = (
    '2\nLattice="5 0 0 0 5 0 0 0 5" Properties=species:S:1:pos:R:3:q:R:1 e=-1.5 pbc="T T F"\nH 0 0 0 .1\nF 1 0 0 -.1\n'
)


def parse(folder, content, name="input.xyz"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_frames(list(frames(folder / name)))


def pack_tar(path, members, mode):
    with tarfile.open(path, mode) as archive:
        for name, text in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))


def test_extended_xyz_agrees_with_ase(tmp_path):
    images = [molecule("CH3CH2OH"), bulk("Si").repeat(2), molecule("H2O")]
    for number, atoms in enumerate(images):
        atoms.info |= {"gap": number + 0.5, "set": 'my "best" set', "vector": np.ones(3), "name": f"n {number}"}
        atoms.arrays |= {"force": np.ones((len(atoms), 3)), "q": np.linspace(-1, 1, len(atoms))}
    images[2].info["charge"] = -1
    ase.io.write(tmp_path / "set.extxyz", images)
    structures = molmill.read(tmp_path / "set.extxyz")
    assert list(structures.charges) == [0, 0, -1] and list(structures.names) == ["n 0", "n 1", "n 2"]
    assert structures.units == {}
    for ours, theirs in zip(structures.to_ase(), ase.io.read(tmp_path / "set.extxyz", ":"), strict=True):
        assert ours == theirs
        assert (ours.info["gap"], ours.info["set"]) == (theirs.info["gap"], theirs.info["set"])
        np.testing.assert_array_equal(ours.arrays["q"], theirs.arrays["q"])


def test_qm9_fields_are_converted_and_its_exponents_read(tmp_path):
    lines = qm9_records(1)[0].split("\n")
    words, atom = lines[1].split(), lines[2].split()
    lines[2] = "\t".join([*atom[:4], "2.1997*^-6"])
    structures, _ = parse(tmp_path, "\n".join(lines))
    assert structures.fields["homo"][0] == pytest.approx(float(words[7]) * ase.units.Hartree)
    assert structures.fields["alpha"][0] == pytest.approx(float(words[6]) * ase.units.Bohr**3)
    assert structures.fields["mu"][0] == float(words[5]) and structures.atom_fields["mulliken"][0] == 2.1997e-6
    assert [structures.units[name] for name in ("U0", "mu", "mulliken")] == ["eV", "D", "e"]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: "\n" + text.replace("\n2\n", "\n\n \n2\n") + "\n\n",
        lambda text: text.replace("Cl ", "17 ").replace("O ", "8 "),
        lambda text: text.replace("Cl ", "CL "),
        lambda text: text.replace("e+00", "D+00"),
        lambda text: text.replace("e+00", "*^0"),
        lambda text: text.replace("water", "7").replace("hydrogen chloride", ""),
        lambda text: text.replace("water", "it's E = -76.4 \"or so"),
        lambda text: text.replace("water", "caf\xe9").encode("latin-1"),
        str.rstrip,
    ],
)
def test_a_file_as_users_save_it_gives_the_same_structures(tmp_path, change):
    clean, _ = parse(tmp_path, WATER + HCL)
    changed, rejected = parse(tmp_path, change(WATER + HCL))
    assert not rejected and list(changed.numbers) == [8, 1, 1, 17, 1]
    np.testing.assert_array_equal(changed.positions, clean.positions)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("2\n\nH 0 0 0\nH 0 0 0\n", "coincident atoms: 1 and 2"),
        ("2\n\nH 0 0 0\nH 0 nan 1\n", "atom 2 is NaN"),
        ("2\n\nH 0 0 0\nXx 0 0 1\n", "unknown element 'Xx'"),
        ("5\n\nH 0 0 0\nH 0 0 1\n", "truncated: it declares 5 atoms and has 2"),
        ("2\n\nH 0 0 0\nH 0 0\n", "truncated: atom 2"),
        ("1\n\nH 0 0 0\nH 0 0 1\n", "more lines follow"),
        ("1\n\nH 0,5 0 0\n", "decimal point"),
        ("999999999999\n\nH 0 0 0\n", "from 1 to 5,000,000"),
        ("1\ngap=inf\nH 0 0 0\n", '"gap" is infinite'),
        ('1\nLattice="0 0 0 0 0 0 0 0 0"\nH 0 0 0\n', "cell vectors are missing"),
    ],
)
def test_a_bad_record_costs_only_itself(tmp_path, record, cause):
    structures, [rejection] = parse(tmp_path, WATER + record + HCL)
    assert list(structures.ids) == [0, 2]
    assert (rejection.position, rejection.source) == (1, "input.xyz, record 2") and cause in rejection.cause
    with pytest.raises(molmill.MolmillError, match="record 2"):
        molmill.read(tmp_path / "input.xyz")
    assert len(molmill.read(tmp_path / "input.xyz", skip_bad=True)) == 2


def test_every_container_gives_the_same_structures_in_natural_order(tmp_path):
    members = {f"m{number}.xyz": text for number, text in enumerate(qm9_records(12))}
    extras = {"readme.txt": "not a molecule", "._m1.xyz": "\0\5\26"}
    (tmp_path / "folder [1]").mkdir()
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, text in (extras | members).items():
            (tmp_path / "folder [1]" / name).write_text(text)
            archive.writestr(name, text)
    pack_tar(tmp_path / "all.xyz.tar.bz2", extras | members, "w:bz2")
    pack_tar(tmp_path / "all.tgz", members, "w:gz")
    (tmp_path / "all.xyz.gz").write_bytes(gzip.compress("".join(members.values()).encode()))
    expected = [float(text.split()[2]) for text in members.values()]
    for source in "folder [1]", "folder [1]/m*.xyz", "all.zip", "all.xyz.tar.bz2", "all.tgz", "all.xyz.gz":
        assert list(molmill.read(tmp_path / source).fields["index"]) == expected, source


@pytest.mark.parametrize(("name", "mode", "keep"), [("a.tar.bz2", "w:bz2", 2000), ("a.tar", "w", 2100)])
def test_a_cut_archive_is_an_error_and_not_a_smaller_data_set(tmp_path, name, mode, keep):
    pack_tar(tmp_path / name, {f"{number}.xyz": WATER + "\n" * number for number in range(400)}, mode)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:keep])
    with pytest.raises(molmill.MolmillError, match="cannot be read to its end"):
        molmill.read(tmp_path / name)


def test_a_large_compressed_file_is_read_whole_or_refused(tmp_path):
    content = gzip.compress(((WATER + " " * 50_000 + "\n") * 100).encode(), compresslevel=0)
    (tmp_path / "large.xyz.gz").write_bytes(content)
    assert len(content) > 5e6 and len(molmill.read(tmp_path / "large.xyz.gz")) == 100
    (tmp_path / "large.xyz.gz").write_bytes(content[:-200_000])
    with pytest.raises(molmill.MolmillError, match="cannot be read to its end"):
        molmill.read(tmp_path / "large.xyz.gz")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", b"", "empty"),
        ("a.xyz", WATER.encode("utf-16"), "UTF-8"),
        ("a.xyz", b"1\n" + b"x" * 2_000_000, "longer than"),
        ("a.docx", b"", "cannot read this file.*reads XYZ.*data.format to one of: xyz, sdf"),
    ],
    ids=["empty", "utf-16", "long line", "other format"],
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(molmill.MolmillError, match=cause):
        molmill.read(tmp_path / name)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 9), st.text('0123456789 \n=":.-eHxT*^\0', max_size=4))))
def test_a_mutated_file_gives_structures_or_causes(tmp_path_factory, edits):
    text = WATER + EXTENDED + "1\ngdb 1" + " 1.5" * 15 + "\nH 0 0 0 0\n1.0\n[H]\nInChI\n" + EXTENDED
    for place, length, insert in edits[:4]:
        place %= len(text)
        text = text[:place] + insert + text[place + length :]
    structures, rejected = parse(tmp_path_factory.getbasetemp(), text)
    positions = sorted([*structures.ids, *(rejection.position for rejection in rejected)])
    assert positions and positions == list(range(len(positions))) and all(rejection.cause for rejection in rejected)
    assert np.isfinite(molmill.steinhardt(structures, weights=[2])).all()


def test_qm7b_as_distributed_and_zipped(data, tmp_path):
    with zipfile.ZipFile(tmp_path / "gdb7-13.zip", "w") as archive:
        archive.write(data / "qm7b/dsgdb7njp.xyz", "renamed.xyz")
        archive.write(data / "qm7b/readme.txt", "readme.txt")
    for source in data / "qm7b/dsgdb7njp.xyz", tmp_path / "gdb7-13.zip":
        structures = molmill.read(source)
        assert (len(structures), len(structures.numbers), len(structures.fields)) == (7211, 111_180, 14)
        assert structures.fields["ae_pbe0"].mean() == pytest.approx(-67.79, abs=0.01)  # Table 1 of the paper
