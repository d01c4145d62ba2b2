"""The components of vector fields, such as forces_x and stress_xy, which a study can name like any other field."""

import re
from collections.abc import Collection, Iterable

from molmill.errors import MolmillError
from molmill.quantities import quantity_of
from molmill.record import Record

_AXES = {
    3: ("x", "y", "z"),
    6: ("xx", "yy", "zz", "yz", "xz", "xy"),  # Voigt's order, which is proved only for the tensors below
    9: ("xx", "xy", "xz", "yx", "yy", "yz", "zx", "zy", "zz"),
}
_IN_VOIGT_ORDER = ("stress", "stresses")
_COMPONENT = re.compile(r"(.+)_([xyz]{1,2}|[1-9]\d*)")


def component_names(name: str, length: int) -> list[str]:
    """Name each component of a vector of this length by its axes, or else by its place from 1."""
    has_axes = length in _AXES and (length != 6 or name in _IN_VOIGT_ORDER)
    return [f"{name}_{ending}" for ending in (_AXES[length] if has_axes else range(1, length + 1))]


def possible_components(names: Iterable[str]) -> list[str]:
    """Return those of a study's field names that have the form of a component."""
    return sorted({name for name in names if _COMPONENT.fullmatch(name)})


def add_components(record: Record, names: Iterable[str]) -> None:
    """Give a record a scalar field for each of these components that it has. A field of that very name is kept."""
    for name in names:
        match = _COMPONENT.fullmatch(name)
        if not match or name in record.numeric_names:
            continue
        vector, ending = match.groups()
        values = record.vector_fields.get(vector, record.atom_vector_fields.get(vector))
        if values is None:
            continue
        by_axes = component_names(vector, values.shape[-1])
        place = by_axes.index(name) if name in by_axes else int(ending) - 1 if ending.isdecimal() else len(by_axes)
        if place >= len(by_axes):
            continue
        if values.ndim == 1:
            record.fields[name] = float(values[place])
        else:
            record.atom_fields[name] = values[:, place]
        if vector in record.units:
            record.units[name] = record.units[vector]


def refuse_whole_vector(target: str, lengths: dict[str, int]) -> None:
    """Raise if a target is a component that its vector lacks, or a whole vector other than forces or a stress.

    `lengths` are those of the input's vectors.
    """
    if target in lengths and quantity_of(target):
        return
    match = _COMPONENT.fullmatch(target)
    vector = match[1] if match and target not in lengths else target
    if vector in lengths:
        names = component_names(vector, lengths[vector])
        choices = ", ".join(names) if len(names) <= 9 else f"{names[0]} to {names[-1]}"
        raise MolmillError(
            f"{vector} is a vector, and a target has one number for each structure or each atom; "
            f"name one of its components: {choices}. If it holds forces, say so with data.rename={{{vector}: forces}}"
        )


def vector_lengths(holders: Collection) -> dict[str, int]:
    """Return the most components that each vector field has in these records or batches."""
    lengths: dict[str, int] = {}
    for holder in holders:
        for name, values in (holder.vector_fields | holder.atom_vector_fields).items():
            lengths[name] = max(lengths.get(name, 0), values.shape[-1])
    return lengths
