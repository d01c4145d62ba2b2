"""Small inputs for the readers' tests, made by other programs' writers.

pytest loads this module before any test, because importing RDKit after Open Babel crashes the process.
"""

from pathlib import Path

from rdkit import Chem
from rdkit.Chem import AllChem

from molmill.formats.options import ReadOptions
from molmill.inputs.reading import frames, parse_frames

WATER = "3\nwater\nO 0.0 0.0 0.1173\nH 0.0 0.7572 -0.4692\nH 0.0 -0.7572 -0.4692\n"
GRO = """\
brine t= 0.5
    5
    1SOL     OW    1   0.100   0.100   0.100
    1SOL    HW1    2   0.196   0.100   0.100
    1SOL    HW2    3   0.076   0.193   0.100
    1SOL     MW    4   0.109   0.112   0.100
    2NA      NA    5   0.600   0.600   0.600
   2.00000   2.10000   2.20000   0.00000   0.00000   0.50000   0.00000   0.25000   0.75000
"""
LAMMPS_DATA = """\
A water of four sites, units = real

4 atoms
3 atom types
0 20 xlo xhi
0 21 ylo yhi
0 22 zlo zhi

Masses

1 15.9994
2 1.008
3 1e-100

Atoms # full

2 1 2 0.5 1.96 1 1
1 1 1 0.0 1 1 1
3 1 2 0.5 0.76 1.93 1
4 1 3 -1 1.09 1.12 1
"""


def embedded(smiles, name="", seed=1, **properties):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(mol, randomSeed=seed)
    for key, value in {"_Name": name, **properties}.items():
        mol.SetProp(key, str(value))
    return mol


def sdf_text(*mols, **options):
    return "".join(Chem.SDWriter.GetText(mol, **options) for mol in mols)


def saved(folder, name, content) -> Path:
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def parsed(folder, name, content, **options):
    """The structures and the rejections."""
    reading = ReadOptions(**options)
    return parse_frames(list(frames(saved(folder, name, content), reading)), reading)
