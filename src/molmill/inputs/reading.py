"""Turn frames into batches of checked structures, and read a whole input with `molmill.read`.

Each frame is parsed and given its labels and units. Geometries are then built where there are none, and the validity
and plausibility checks reject what cannot be used.
"""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from molmill.chemistry.building import Compute, add_hydrogens, build_geometries
from molmill.chemistry.worker import isolated
from molmill.errors import MolmillError
from molmill.formats.components import add_components
from molmill.formats.options import DEFAULTS, ReadOptions
from molmill.formats.records import Frame, Numbered
from molmill.formats.table import KNOWN
from molmill.formats.xyz import qm9_index
from molmill.inputs.files import input_files
from molmill.inputs.findings import words_among_numbers
from molmill.inputs.frames import frames, in_batches, parse_frame
from molmill.inputs.labels import Labels, leftover_notes, lines_used
from molmill.inputs.plausibility import FailedCheck, find_implausible
from molmill.inputs.validity import find_invalid
from molmill.record import ATOM_VALUES, STRUCTURE_VALUES, Record, RecordError
from molmill.rejections import Rejection
from molmill.structures import Structures
from molmill.units import give_units, standard

__all__ = ["frames", "in_batches", "input_files", "parse_frames", "read"]

BATCH_ATOMS = 32768
PEEK = 2000  # records that are looked through for a field before any work starts


def parse_frames(
    numbered: list[Numbered],
    options: ReadOptions = DEFAULTS,
    labels: Labels | None = None,
    compute: Compute = isolated,
    on_parsed: Callable[[Frame, Record], None] = lambda frame, record: None,
) -> tuple[Structures, list[Rejection]]:
    """Parse, label, build and check frames. Return the usable structures, and a rejection for each other frame.

    The structures' ids are their positions in the input, and they are tagged with their source. `compute` runs the
    chemistry, and a caller that keeps those results passes its own. `on_parsed` sees every record as its file has it,
    before anything is changed or rejected.
    """
    records: dict[int, Record] = {}  # these two by position in the input
    causes: dict[int, str] = {}
    for position, frame in numbered:
        record, cause = parse_frame(frame, options)
        on_parsed(frame, record)
        records[position] = record
        cause = cause or prepare(record, position, options, labels)
        if cause:
            causes[position] = cause

    def sound() -> dict[int, Record]:
        return {position: record for position, record in records.items() if position not in causes}

    to_build = {position: record for position, record in sound().items() if record.notation or options.rebuild}
    causes |= build_geometries(to_build, compute)
    structures, failures = _checked(sound(), options)
    bare = [position for position, failure in failures.items() if failure.check == "no_hydrogens"]
    if options.add_hydrogens and bare:
        causes |= add_hydrogens({position: records[position] for position in bare}, compute)
        structures, failures = _checked(sound(), options)
    causes |= {position: failure.cause for position, failure in failures.items()}
    rejected = [
        Rejection(position, frame.where, causes[position], name=records[position].name, qm9_index=qm9_index(frame))
        for position, frame in numbered
        if position in causes
    ]
    kept = structures[~np.isin(structures.ids, list(failures))] if failures else structures
    return kept, rejected


def prepare(record: Record, position: int, options: ReadOptions, labels: Labels | None) -> str:
    """Give a parsed record its labels, its fields' new names and units, its vectors' components, and lengths in Å.

    Returns the cause if its labels cannot be attached, and otherwise an empty string.
    """
    if labels:
        try:
            labels.attach(record, position)
        except RecordError as error:
            return str(error)
    for old, new in options.rename.items():
        for values in (getattr(record, kind) for kind in (*STRUCTURE_VALUES, *ATOM_VALUES, "units")):
            if old in values:
                values[new] = values.pop(old)
    give_units(record, options.units)
    if options.components:
        add_components(record, options.components)
        give_units(record, options.units)  # which may name a component alone
    if options.length_unit and record.length_unit != "certain":
        factor = standard(options.length_unit)[1]
        record.positions, record.cell = record.positions * factor, np.multiply(record.cell, factor)
        record.length_unit = "customary"
    return ""


def check_stated_units(path: Path, options: ReadOptions, labels: Labels | None) -> None:
    """Raise `MolmillError` if data.units gives a unit to a field whose values all have another one.

    That setting only applies to values without a unit, so the user would expect a conversion that does not happen.
    """
    if not options.units:
        return
    unused = dict(options.units)  # the stated units that no value has taken yet
    overruled = {}  # by field, the other unit that the format gives it
    bare = replace(options, units={})
    for position, frame in frames(path, options):
        record, cause = parse_frame(frame, options)
        if cause or prepare(record, position, bare, labels):
            continue
        for name in unused.keys() & set(record.numeric_names):
            if name in record.units and standard(unused[name], name in record.vectors) != (record.units[name], 1):
                overruled[name] = record.units[name]
            else:
                del unused[name]
        if not unused.keys() & overruled.keys() and (not unused or position > PEEK):
            return
    if ignored := unused.keys() & overruled.keys():
        name = ignored.pop()
        raise MolmillError(f'data.units: the format already gives "{name}" a unit, and it is read in {overruled[name]}')


def _checked(records: dict[int, Record], options: ReadOptions) -> tuple[Structures, dict[int, FailedCheck]]:
    """Return the records as a batch, and the check that each bad one fails, by its position in the input.

    A drawing that is also invalid is reported as a drawing, since that is the cause.
    """
    positions = list(records)
    structures = Structures.from_records(list(records.values()), positions)
    impossible = find_invalid(structures)
    accepted = set(options.accept)
    if options.add_hydrogens:  # this check finds the structures that need them
        accepted.discard("no_hydrogens")
    if options.length_unit and standard(options.length_unit)[1] == 1:  # the user says that they are Å
        accepted.add("bond_lengths")
    found = {index: FailedCheck("impossible", cause) for index, cause in impossible.items()}
    found |= find_implausible(structures, list(records.values()), impossible, accepted)
    return structures, {positions[index]: failure for index, failure in found.items()}


def read(path: str | os.PathLike[str], *, skip_bad: bool = False, **options: Any) -> Structures:
    """Read a file, folder, glob or archive into memory. A bad record is an error, unless `skip_bad` is set.

    The options are those of a study's `data` section that say how to read: see `ReadOptions`.
    """
    reading = ReadOptions.of(**options)
    labels = Labels.load(Path(path), reading)
    check_stated_units(Path(path), reading, labels)
    batches = []
    for batch in in_batches(frames(Path(path), reading), lambda _: BATCH_ATOMS):
        structures, rejected = parse_frames(batch, reading, labels)
        if rejected and not skip_bad:
            raise MolmillError(f"{rejected[0].source}: {rejected[0].cause}")
        batches.append(structures)
    if not batches:
        raise MolmillError(f"{path}: no structures there; {KNOWN}")
    structures = batches[0] if len(batches) == 1 else Structures.concatenate(batches)
    for word in words_among_numbers(structures).values():
        warnings.warn(f"{word}, so the value is missing", stacklevel=2)
    if labels:
        leftovers = labels.leftovers(lines_used(structures), whole=reading.stride == 1)
        for note in leftover_notes(labels.file, leftovers):
            warnings.warn(note, stacklevel=2)
    return structures
