"""A forest's keys in a study."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from molmill.descriptors.fingerprints import PAPER_SELECTION, Fingerprint
from molmill.descriptors.table import DESCRIPTORS
from molmill.errors import suggestion
from molmill.models.settings import ModelSettings
from molmill.sections import Count, without_repeats
from molmill.targets import Per

TREE_BYTES = 3.0  # for each tree and training atom: QM9's charges take from 1.5 (Gasteiger) to 4.5 (Mulliken)


def _descriptor_of_atoms(name: str) -> str:
    suitable = [known for known, descriptor in DESCRIPTORS.items() if descriptor.per_atom]
    if name not in suitable:
        raise ValueError(f'"{name}" is not a descriptor with a row for each atom{suggestion(name, suitable)}')
    return name


Input = Annotated[str, AfterValidator(_descriptor_of_atoms)]


class Settings(ModelSettings):
    """The keys of `kind: forest`."""

    learns: ClassVar[tuple[Per, ...]] = ("atom",)

    kind: Literal["forest"]
    inputs: Annotated[list[Input], Field(min_length=1), AfterValidator(without_repeats)] = ["steinhardt"]
    select: Any = None
    trees: Count = 32
    inputs_per_node: float = Field(default=1 / 3, gt=0, le=1)
    leaf_rows: Count = 2
    max_rows: Count = 4_000_000
    sum_to_charge: bool | None = None

    @model_validator(mode="after")
    def _selects_fingerprints(self) -> Self:
        is_count = type(self.select) is int and self.select > 0
        if isinstance(self.select, list) and self.select:
            without_repeats([Fingerprint.parse(str(name)) for name in self.select])
        elif self.select not in (None, "paper") and not is_count:
            raise ValueError('select is a number of fingerprints, "paper", or a list of their names')
        if self.select is not None and "steinhardt" not in self.inputs:
            raise ValueError("select chooses among fingerprints, so inputs must list steinhardt")
        return self

    @property
    def descriptors(self) -> Sequence[str]:
        """The descriptors that it learns from."""
        return self.inputs

    @property
    def fingerprints(self) -> int | Sequence[str] | None:
        """Which columns of steinhardt it takes."""
        return PAPER_SELECTION if self.select == "paper" else self.select

    @property
    def stated_charges(self) -> bool | None:
        """Whether its targets are charges, or None to let the labels tell."""
        return self.sum_to_charge

    def estimated_bytes(self, atoms: int) -> float:
        """Estimate the size of one fit, which grows with the data as the trees are fully grown."""
        return TREE_BYTES * self.trees * atoms * len(self.targets)
