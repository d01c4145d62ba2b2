"""Small inputs for the readers' tests, made by other programs' writers.

pytest loads this module before any test, because importing RDKit after Open Babel crashes the process.
"""

from pathlib import Path

from rdkit import Chem
from rdkit.Chem import AllChem

from molmill.formats.options import ReadOptions
from molmill.inputs.reading import frames, parse_frames

WATER = "3\nwater\nO 0.0 0.0 0.1173\nH 0.0 0.7572 -0.4692\nH 0.0 -0.7572 -0.4692\n"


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
