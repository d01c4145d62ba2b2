"""HOOMD-blue's gsd trajectories. They state no units, and name their particles' types rather than elements."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import IO, Any

import numpy as np

from molmill.elements import SYMBOLS
from molmill.formats.atom_types import elements_of_types, leave_out_massless
from molmill.formats.options import ReadOptions
from molmill.formats.records import COORDINATES, DECODED, Frame, library_errors
from molmill.formats.streams import on_disk
from molmill.formats.trajectories import optional_library
from molmill.record import Record


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each step. Its elements are those of data.topology if there is one, or else of its types."""
    hoomd = optional_library("gsd.hoomd")
    layout = COORDINATES if options.topology else DECODED
    with on_disk(stream) as path, library_errors("a gsd file"), hoomd.open(str(path)) as trajectory:
        if not len(trajectory):
            return
        first = trajectory[0].particles
        # Most trajectories keep their types, so the elements of the first frame are worked out only once.
        first_elements = cache(partial(_elements, first, options))
        for index in range(len(trajectory)):
            decode = partial(_record, trajectory, index, options, first, first_elements)
            yield Frame(source, index + 1, layout, int(first.N), "", decode=decode)


def _record(
    trajectory: Any, index: int, options: ReadOptions, first: Any, first_elements: Callable[[], Record]
) -> Record:
    with library_errors("a gsd file"):
        step = trajectory[index]
    particles = step.particles
    x, y, z, xy, xz, yz = step.configuration.box.tolist()
    record = Record(
        positions=particles.position.astype(np.float64),
        cell=np.array([x, 0, 0, xy * y, y, 0, xz * z, yz * z, z]),
        pbc=(True, True, step.configuration.dimensions == 3),
        fields={"step": float(step.configuration.step)},
        length_unit="unknown",
    )
    for name, values in ("charges", particles.charge), ("velocities", particles.velocity):
        if np.count_nonzero(values):  # they are zero where the file has none
            record.state_atom_array(name, values)
    for key, values in step.log.items():
        name = key.replace("/", "_")
        if key.startswith("particles/") and len(values) == particles.N:
            record.state_atom_array(name.removeprefix("particles_"), np.asarray(values))
        elif np.asarray(values).dtype.kind in "fiu":
            record.state_array(name, values)
    if not options.topology:
        has_first_types = particles.types == first.types and particles.typeid.tobytes() == first.typeid.tobytes()
        typed = first_elements() if has_first_types else _elements(particles, options)
        record.numbers = typed.numbers
        record.tags |= typed.tags
        leave_out_massless(record, typed.atom_tags["type"])
    return record


def _elements(particles: Any, options: ReadOptions) -> Record:
    """Return a record with just the particles' elements and the names of their types.

    The elements come from data.types, by name or in the types' order, or else from the types' names or masses.
    """
    record = Record()
    kinds, first_sites, places = np.unique(particles.typeid, return_index=True, return_inverse=True)
    with library_errors("a gsd file"):
        names = [particles.types[kind] for kind in kinds.tolist()]
    # HOOMD's types are A, B and C unless they are given names, and its masses are 1 unless they are given.
    are_symbols = set(particles.types) <= set(SYMBOLS[1:]) and not set(particles.types) <= {"B", "C"}
    numbers = {name: SYMBOLS.index(name) for name in names} if are_symbols else {}
    stated = options.type_numbers
    numbers |= {name: stated[str(place)] for place, name in enumerate(particles.types, 1) if str(place) in stated}
    masses = particles.mass[first_sites].astype(np.float64).round(4)
    by_name = dict(zip(names, masses.tolist(), strict=True)) if (masses != 1).any() else None
    record.numbers = elements_of_types(record, names, numbers | stated, by_name)[places]
    record.atom_tags["type"] = np.array(names, object)[places]
    return record
