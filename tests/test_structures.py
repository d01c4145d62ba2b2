import numpy as np
import pandas as pd
from ase.build import bulk, molecule
from ase.data import chemical_symbols

from molmill import Structures
from molmill.elements import SYMBOLS
from molmill.storage.shards import read_structures, write_structures


def test_the_symbols_are_ases():
    assert list(SYMBOLS) == chemical_symbols


def test_selections_agree_with_a_list_of_atoms(sample):
    some = sample[:20]
    atoms = some.to_ase()
    assert some[-1].to_ase() == atoms[-1:] and some[3:9].to_ase() == atoms[3:9] and some[::-3].to_ase() == atoms[::-3]
    assert some[[5, 2, 5]].to_ase() == [atoms[5], atoms[2], atoms[5]] and len(some[9:3]) == 0
    np.testing.assert_array_equal(some[4].atom_fields["mulliken"], atoms[4].arrays["mulliken"])
    np.testing.assert_array_equal(Structures.from_ase(atoms).fields["homo"], some.fields["homo"])


def test_a_shard_keeps_everything_even_fields_named_like_its_columns(tmp_path):
    images = [molecule("H2O"), bulk("Cu")]
    images[0].info |= {"atoms": 7.5, "name": "=é", "charge": -1}
    images[0].arrays["charge"] = np.array([-1.0, 0.25, np.nan])
    write_structures(tmp_path / "shard.parquet", Structures.from_ase(images))
    again = read_structures((tmp_path / "shard.parquet").read_bytes())
    assert again.to_ase() == images and list(again.names) == ["=é", ""] and list(again.charges) == [-1, 0]
    np.testing.assert_array_equal(again.fields["atoms"], [7.5, np.nan])
    np.testing.assert_array_equal(again.atom_fields["charge"], [-1, 0.25, np.nan, np.nan])
    assert list(pd.read_parquet(tmp_path / "shard.parquet")["atoms"]) == [3, 1]
