"""The parent of a salt or solvate. This module runs only inside a worker process.

The parent is the one part that is not a known counter-ion or solvent. Size does not decide it, because a counter-ion
such as pamoate is larger than many drugs. RDKit's own lists lack common ones, such as succinate and besylate.
"""

from functools import cache

from rdkit import Chem
from rdkit.Chem.MolStandardize import rdMolStandardize

from molmill.chemistry.conversion import Mol
from molmill.chemistry.worker import Failure

# Each part is written in its neutral form, and stands for all of its protonation states and stereoisomers.
SOLVENTS = {
    "water": "O",
    "methanol": "CO",
    "ethanol": "CCO",
    "propan-1-ol": "CCCO",
    "propan-2-ol": "CC(C)O",
    "butan-1-ol": "CCCCO",
    "tert-butanol": "CC(C)(C)O",
    "ethylene glycol": "OCCO",
    "propylene glycol": "CC(O)CO",
    "acetone": "CC(C)=O",
    "acetonitrile": "CC#N",
    "ethyl acetate": "CCOC(C)=O",
    "diethyl ether": "CCOCC",
    "tetrahydrofuran": "C1CCOC1",
    "dioxane": "C1COCCO1",
    "dimethyl sulfoxide": "CS(C)=O",
    "dimethylformamide": "CN(C)C=O",
    "dimethylacetamide": "CN(C)C(C)=O",
    "dichloromethane": "ClCCl",
    "chloroform": "ClC(Cl)Cl",
    "hexane": "CCCCCC",
    "benzene": "c1ccccc1",
    "toluene": "Cc1ccccc1",
}
ORGANIC_COUNTER_IONS = {
    "formate": "OC=O",
    "acetate": "CC(O)=O",
    "trifluoroacetate": "OC(=O)C(F)(F)F",
    "propionate": "CCC(O)=O",
    "glycolate": "OCC(O)=O",
    "lactate": "CC(O)C(O)=O",
    "oxalate": "OC(=O)C(O)=O",
    "malonate": "OC(=O)CC(O)=O",
    "succinate": "OC(=O)CCC(O)=O",
    "glutarate": "OC(=O)CCCC(O)=O",
    "adipate": "OC(=O)CCCCC(O)=O",
    "maleate and fumarate": "OC(=O)C=CC(O)=O",
    "malate": "OC(=O)CC(O)C(O)=O",
    "tartrate": "OC(=O)C(O)C(O)C(O)=O",
    "citrate": "OC(=O)CC(O)(CC(O)=O)C(O)=O",
    "aspartate": "OC(=O)CC(N)C(O)=O",
    "glutamate": "OC(=O)CCC(N)C(O)=O",
    "gluconate": "OCC(O)C(O)C(O)C(O)C(O)=O",
    "gluceptate": "OCC(O)C(O)C(O)C(O)C(O)C(O)=O",
    "mucate": "OC(=O)C(O)C(O)C(O)C(O)C(O)=O",
    "lactobionate": "OCC(O)C(OC1OC(CO)C(O)C(O)C1O)C(O)C(O)C(O)=O",
    "palmitate": "CCCCCCCCCCCCCCCC(O)=O",
    "stearate": "CCCCCCCCCCCCCCCCCC(O)=O",
    "benzoate": "OC(=O)c1ccccc1",
    "mandelate": "OC(=O)C(O)c1ccccc1",
    "hippurate": "OC(=O)CNC(=O)c1ccccc1",
    "xinafoate": "OC(=O)c1ccc2ccccc2c1O",
    "pamoate": "OC(=O)c1cc2ccccc2c(Cc2c(O)c(C(O)=O)cc3ccccc23)c1O",
    "picrate": "Oc1c(cc(cc1[N+](=O)[O-])[N+](=O)[O-])[N+](=O)[O-]",
    "mesylate": "CS(O)(=O)=O",
    "triflate": "OS(=O)(=O)C(F)(F)F",
    "esylate": "CCS(O)(=O)=O",
    "isethionate": "OCCS(O)(=O)=O",
    "edisylate": "OS(=O)(=O)CCS(O)(=O)=O",
    "besylate": "OS(=O)(=O)c1ccccc1",
    "tosylate": "Cc1ccc(cc1)S(O)(=O)=O",
    "napsylate": "OS(=O)(=O)c1ccc2ccccc2c1",
    "napadisylate": "OS(=O)(=O)c1cccc2c(cccc12)S(O)(=O)=O",
    "camsylate": "CC1(C)C2CCC1(CS(O)(=O)=O)C(=O)C2",
    "methyl sulfate": "COS(O)(=O)=O",
    "ethyl sulfate": "CCOS(O)(=O)=O",
    "lauryl sulfate": "CCCCCCCCCCCCOS(O)(=O)=O",
    "diethylamine": "CCNCC",
    "triethylamine": "CCN(CC)CC",
    "tert-butylamine": "CC(C)(C)N",
    "cyclohexylamine": "NC1CCCCC1",
    "dicyclohexylamine": "C1CCC(CC1)NC1CCCCC1",
    "ethylenediamine": "NCCN",
    "piperazine": "C1CNCCN1",
    "pyridine": "c1ccncc1",
    "benzathine": "c1ccccc1CNCCNCc1ccccc1",
    "ethanolamine": "NCCO",
    "diethanolamine": "OCCNCCO",
    "triethanolamine": "OCCN(CCO)CCO",
    "epolamine": "OCCN1CCCC1",
    "tromethamine": "NC(CO)(CO)CO",
    "meglumine": "CNCC(O)C(O)C(O)C(O)CO",
    "lysine": "NCCCCC(N)C(O)=O",
    "arginine": "NC(=N)NCCCC(N)C(O)=O",
    "arginine, as its other tautomer": "NC(N)=NCCCC(N)C(O)=O",
    "choline": "C[N+](C)(C)CCO",
    "tetramethylammonium": "C[N+](C)(C)C",
    "tetraethylammonium": "CC[N+](CC)(CC)CC",
    "tetrabutylammonium": "CCCC[N+](CCCC)(CCCC)CCCC",
}
_INORGANIC_WITH_CARBON = ("OC(O)=O", "C#N", "SC#N", "N=C=S")
# Any other element in a part without carbon, such as platinum or gadolinium, is more than a counter-ion.
_COUNTER_ION_ELEMENTS = {"H", "B", "N", "O", "F", "P", "S", "Cl", "Br", "I"}
_COUNTER_ION_METALS = {"Li", "Na", "K", "Rb", "Cs", "Mg", "Ca", "Sr", "Ba", "Al", "Zn", "Ag"}
_IONIC_BOND = Chem.MolFromSmarts("[$([Li,Na,K]-[#7,#8,#16,F,Cl,Br,I]),$([Mg,Ca]-[#8])]-[#7,#8,#16,F,Cl,Br,I]")
_UNCHARGER = rdMolStandardize.Uncharger()


def without_ionic_bonds(mol: Mol) -> Mol:
    """Turn a salt that is written with a bond to its metal, as in CC(=O)O[Na], into its ions."""
    pairs = mol.GetSubstructMatches(_IONIC_BOND)
    if not pairs:
        return mol
    ions = Chem.RWMol(mol)
    for metal, partner in pairs:
        ions.RemoveBond(metal, partner)
        for index, change in (metal, 1), (partner, -1):
            atom = ions.GetAtomWithIdx(index)
            atom.SetFormalCharge(atom.GetFormalCharge() + change)
    Chem.SanitizeMol(ions)
    return ions.GetMol()


def parent_of(mol: Mol) -> tuple[Mol, str] | Failure:
    """Return the parent of a salt or solvate, and the SMILES of its other parts.

    A molecule of one part is its own parent, whatever its charge. Otherwise the parent is neutralised, unless only
    solvents were removed. The molecule's hydrogens must be implicit.
    """
    if len(Chem.GetMolFrags(mol)) == 1:
        return mol, ""
    parts = Chem.GetMolFrags(mol, asMols=True)
    organic = [part for part in parts if not _is_inorganic_ion_or_water(part)]
    unknown = [part for part in organic if _identity(part) not in _solvents() | _organic_counter_ions()]
    candidates = unknown or organic  # the parent of sodium acetate is acetic acid
    kinds = sorted({Chem.MolToSmiles(_UNCHARGER.uncharge(part)) for part in candidates})
    advice = "keep the part that you mean"
    if not any(_has_carbon(part) for part in candidates):
        return Failure(f"it has {len(parts)} separate parts, and none is an organic parent; {advice}")
    if len(kinds) > 1:
        named = " or ".join(kind[:60] for kind in kinds[:3])
        return Failure(f"it has {len(parts)} separate parts, and its parent could be {named}; {advice}")

    parent = min(candidates, key=lambda part: (abs(Chem.GetFormalCharge(part)), Chem.MolToSmiles(part)))
    others = [part for part in parts if part is not parent]
    solvents = [part for part in others if _identity(part) in _solvents() and not Chem.GetFormalCharge(part)]
    if unknown and any(part.GetNumHeavyAtoms() >= parent.GetNumHeavyAtoms() for part in solvents):
        return Failure(f"it has {len(parts)} separate parts, and is a mixture of liquids and not a solvate; {advice}")
    if len(solvents) < len(others):
        parent = _UNCHARGER.uncharge(parent)
        Chem.SanitizeMol(parent)
    return parent, ".".join(sorted(Chem.MolToSmiles(part) for part in others))


def _identity(part: Mol) -> str:
    """A SMILES that a part shares with its other protonation states and its stereoisomers."""
    return str(Chem.MolToSmiles(_UNCHARGER.uncharge(part), isomericSmiles=False))


def _has_carbon(part: Mol) -> bool:
    return any(atom.GetAtomicNum() == 6 for atom in part.GetAtoms())


def _is_inorganic_ion_or_water(part: Mol) -> bool:
    if _has_carbon(part):
        return _identity(part) in _identities(_INORGANIC_WITH_CARBON)
    return all(atom.GetSymbol() in _COUNTER_ION_ELEMENTS | _COUNTER_ION_METALS for atom in part.GetAtoms())


def _solvents() -> frozenset[str]:
    return _identities(tuple(SOLVENTS.values()))


def _organic_counter_ions() -> frozenset[str]:
    return _identities(tuple(ORGANIC_COUNTER_IONS.values()))


@cache
def _identities(smiles: tuple[str, ...]) -> frozenset[str]:
    return frozenset(_identity(Chem.MolFromSmiles(text)) for text in smiles)
