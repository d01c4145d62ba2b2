"""What a model says of itself. Its file stores this as JSON, beside its arrays."""

from dataclasses import dataclass, field
from typing import Any

from molmill.chemistry.geometries import INPUT
from molmill.descriptors.featurizer import Featurizer
from molmill.targets import Target


@dataclass(frozen=True)
class Description:
    """All that is known of one fit apart from its weights. It comes from the training structures alone."""

    kind: str
    targets: list[Target]
    numbers: list[int]  # the ascending atomic numbers that it was trained on
    descriptors: list[dict[str, Any]] = field(default_factory=list)  # each `Featurizer.stored`, in the inputs' order
    input_width: int = 0  # the columns that those give, with Z; 0 for a kind that reads structures
    geometry: str = INPUT  # that it was tested on
    keeps_distorted: bool = False  # a structure that the force field distorts is flagged, and not refused
    from_smiles: bool = False  # its input's geometries were built when they were read
    training_structures: int = 0
    calibration_structures: int = 0

    @property
    def names(self) -> list[str]:
        """The targets' names."""
        return [target.name for target in self.targets]

    @property
    def label_fields(self) -> list[str]:
        """The data's fields that the targets' labels are read from."""
        return [target.label_field for target in self.targets]

    @property
    def is_potential(self) -> bool:
        """Whether it learns one energy and its derivatives."""
        return self.targets[0].of_potential

    @property
    def units(self) -> dict[str, str]:
        """The unit of each target that has a known one."""
        return {target.name: target.unit for target in self.targets if target.unit is not None}

    def featurizers(self) -> list[Featurizer]:
        """Return what computes its inputs from structures."""
        return [Featurizer.restore(stored) for stored in self.descriptors]


def from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Bring the JSON of a model of format 1 up to date.

    Its SMILES were relaxed with GAFF, whatever that did to them, and it has no record of its training labels.
    """
    targets = [
        {
            "name": name,
            "per": "atom" if name in stored["atom_targets"] else "structure",
            "unit": stored["units"].get(name),
            "is_charge": name in stored["charges"],
        }
        for name in stored["targets"]
    ]
    columns = stored["columns"]  # Z and a forest's fingerprints, or nothing
    return stored | {
        "targets": targets,
        "descriptors": [{"descriptor": "steinhardt", "columns": columns[1:]}] if columns else [],
        "input_width": len(columns),
        "geometry": "gaff" if stored["from_smiles"] else stored["geometry"],
        "keeps_distorted": True,
    }
