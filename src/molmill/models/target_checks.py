"""Whether a field of the data can be a model's target."""

from collections.abc import Collection, Mapping, Sequence

from molmill.chemistry.computed_labels import COMPUTED_LABELS
from molmill.errors import MolmillError, suggestion
from molmill.models.kinds import KINDS
from molmill.quantities import quantity_of
from molmill.record import READ_FROM
from molmill.targets import Per
from molmill.units import MIXED


def find_target(name: str, learns: Sequence[Per], fields: Collection[str], atom_fields: Collection[str]) -> Per:
    """Say whether a target is given per structure or per atom, or raise if a model that `learns` these cannot."""
    known: dict[Per, list[str]] = {"structure": [*fields], "atom": [*atom_fields, *COMPUTED_LABELS]}
    for per in learns:
        if name in known[per]:
            return per
    for per, names in known.items():
        if name in names:
            able = sorted(kind for kind, package in KINDS.items() if per in package.Settings.learns)
            raise MolmillError(f'"{name}" is given per {per}; learn it with kind: {" or ".join(able)}')
    choices = suggestion(name, [field for per in learns for field in known[per]])
    raise MolmillError(f'the data has no field "{name}" with one number for each {" or ".join(learns)}{choices}')


def refuse_word(target: str, tags: Mapping[str, str]) -> None:
    """Raise if a record's label was read as text, such as ">100". To take it for missing would bias the model."""
    if word := tags.get(target):
        raise MolmillError(
            f'{tags[READ_FROM]}: its {target} is "{word[:40]}", not a number; write one, or nothing if it is not known'
        )


def refuse_mixed_units(target: str, units: Mapping[str, str]) -> None:
    """Raise if the input's files do not agree on a target's unit."""
    if units.get(target) == MIXED:
        raise MolmillError(
            f'some files state a unit for "{target}", and others state none or another. Give the unit of those '
            f"that state none, as in data.units={{{target}: hartree}}"
        )


def refuse_vector(target: str, vectors: Collection[str], learns_forces: bool) -> None:
    """Raise if a target is one of the input's vectors, unless it is forces or a stress that the model can learn."""
    if target not in vectors:
        return
    if not quantity_of(target):
        raise MolmillError(
            f"{target} is a vector; a target has one number for each structure or each atom, "
            f"so name one of its components, as {target}_x or {target}_1"
        )
    if not learns_forces:
        able = sorted(kind for kind, package in KINDS.items() if package.Settings.learns_forces)
        raise MolmillError(f'"{target}" is a derivative of the energy; learn it with kind: {" or ".join(able)}')
