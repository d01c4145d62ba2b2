"""molmill: molecular structures to descriptors, trained property models and a report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from molmill.calculator import Calculator
    from molmill.descriptors.coulomb import coulomb_matrix
    from molmill.descriptors.fingerprints import steinhardt_names
    from molmill.descriptors.steinhardt import steinhardt
    from molmill.errors import MolmillError
    from molmill.inputs.reading import read
    from molmill.models.model import Assessment, Model, load_model
    from molmill.structures import Structures
    from molmill.study import SNAKEMAKE_MODULE

__all__ = [
    "SNAKEMAKE_MODULE",
    "Assessment",
    "Calculator",
    "Model",
    "MolmillError",
    "Structures",
    "coulomb_matrix",
    "load_model",
    "read",
    "steinhardt",
    "steinhardt_names",
]

# Loaded on first use, so that the command line and the workflow start without numba and torch.
_HOMES = {
    "SNAKEMAKE_MODULE": "study",
    "Assessment": "models.model",
    "Calculator": "calculator",
    "Model": "models.model",
    "MolmillError": "errors",
    "Structures": "structures",
    "coulomb_matrix": "descriptors.coulomb",
    "load_model": "models.model",
    "read": "inputs.reading",
    "steinhardt": "descriptors.steinhardt",
    "steinhardt_names": "descriptors.fingerprints",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'molmill' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"molmill.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
