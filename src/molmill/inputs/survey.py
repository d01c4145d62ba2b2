"""Summarise an input without training on it: what it holds, and what reading it would leave out.

Commands such as `inspect` and `init` show the summary. The input is streamed, so the memory is that of one batch.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from molmill.chemistry.building import are_built, without_embedding
from molmill.decisions import Decision
from molmill.formats.components import vector_lengths
from molmill.formats.options import PLAUSIBILITY_CHECKS, ReadOptions
from molmill.formats.records import NOTES
from molmill.inputs.files import passed_over
from molmill.inputs.findings import reading_counts, words_among_numbers
from molmill.inputs.frames import frames, in_batches
from molmill.inputs.labels import LINE, Labels, leftover_notes, lines_used
from molmill.inputs.reading import BATCH_ATOMS, check_stated_units, parse_frames
from molmill.record import READ_AS, READ_FROM
from molmill.rejections import Rejection
from molmill.structures import Structures
from molmill.units import common_units

MAX_PROBLEMS = 20  # kinds; further ones are counted with the last


@dataclass
class Property:
    """A numeric field of the input: whether structures or atoms have it, its unit, and its values' count and range."""

    per: str  # structure or atom
    unit: str | None = None
    count: int = 0
    minimum: float = np.inf
    maximum: float = -np.inf


@dataclass
class Problem:
    """One kind of cause for leaving records out: its first example, and how many records have it."""

    source: str
    cause: str
    records: int = 0


@dataclass
class Survey:
    """The running totals of what an input holds.

    All counts but `usable` include the structures that fail only a plausibility check, so that they describe the file.
    """

    records: int = 0
    structures: int = 0
    usable: int = 0
    atoms: int = 0
    largest: int = 0  # atoms in the largest structure
    periodic: int = 0
    charged: int = 0
    from_smiles: int = 0
    elements: Counter[int] = field(default_factory=Counter)
    properties: dict[str, Property] = field(default_factory=dict)
    tags: set[str] = field(default_factory=set)
    vectors: dict[str, int] = field(default_factory=dict)  # the most components that each has
    atom_vectors: set[str] = field(default_factory=set)  # those of them that each atom has
    words: dict[str, str] = field(default_factory=dict)  # by field, the first text in place of one of its numbers
    files: list[Decision] = field(default_factory=list)  # that some are passed over
    problems: dict[str, Problem] = field(default_factory=dict)  # by their cause without its particulars
    notes: list[str] = field(default_factory=list)
    join: Decision | None = None  # how the labels are joined
    key: str | None = None  # that as a value of data.join
    units: dict[str, str] = field(default_factory=dict)
    preparations: Counter[str] = field(default_factory=Counter)
    sample: Structures = field(default_factory=lambda: Structures.concatenate([]))  # the first usable structures
    whole: bool = True  # whether the input was read to its end

    def add(self, structures: Structures) -> None:
        """Add a batch's sizes, elements, fields and tags to the totals."""
        self.structures += len(structures)
        self.atoms += len(structures.numbers)
        self.largest = max(self.largest, int(structures.sizes.max(initial=0)))
        self.periodic += int(structures.periodic.sum())
        self.charged += int(np.count_nonzero(structures.charges))
        self.from_smiles += int(are_built(structures).sum())
        self.preparations += reading_counts(structures)
        self.units = common_units(
            [(self.units, [*self.properties, *self.vectors]), (structures.units, structures.valued_fields)]
        )
        self.elements += Counter(dict(enumerate(np.bincount(structures.numbers).tolist())))
        self.tags |= {*structures.tags, *structures.atom_tags} - {READ_FROM, READ_AS, LINE, *NOTES}
        self.vectors |= {
            name: max(size, self.vectors.get(name, 0)) for name, size in vector_lengths([structures]).items()
        }
        self.atom_vectors |= set(structures.atom_vector_fields)
        self.words = words_among_numbers(structures) | self.words
        for per, columns in ("structure", structures.fields), ("atom", structures.atom_fields):
            for name, column in columns.items():
                values = column[~np.isnan(column)]
                if len(values):
                    seen = self.properties.setdefault(name, Property(per))
                    seen.unit = self.units.get(name)
                    if seen.per == per:
                        seen.count += len(values)
                        seen.minimum = min(seen.minimum, values.min())
                        seen.maximum = max(seen.maximum, values.max())

    def reject(self, rejection: Rejection) -> None:
        """Count a rejected record with those whose causes differ only in numbers, quoted names and elements."""
        kind = re.sub(r"""[-+]?\d[\d.,]*|'[^']*'|"[^"]*"|\([^)]*\)|\b[A-Z][a-z]?\b""", "", rejection.cause)
        if kind not in self.problems and len(self.problems) == MAX_PROBLEMS:
            kind = next(reversed(self.problems))
        self.problems.setdefault(kind, Problem(rejection.source, rejection.cause)).records += 1

    @property
    def commonest_problems(self) -> list[Problem]:
        """The kinds of problem, starting with the one that affects the most records."""
        return sorted(self.problems.values(), key=lambda problem: -problem.records)


def survey(path: Path, options: ReadOptions, enough_atoms: float = np.inf) -> Survey:
    """Read the input, or about its first `enough_atoms` atoms, and return the summary.

    Geometries are not built, so a SMILES that cannot be embedded goes unnoticed.
    """
    found = Survey(files=passed_over(path, options))
    labels = Labels.load(path, options)
    lines: list[int] = []  # those of the table that structures took their labels from
    check_stated_units(path, options, labels)
    declared = 0  # atoms, as the frames state them
    lenient = replace(options, accept=list(PLAUSIBILITY_CHECKS), add_hydrogens=False)
    for batch in in_batches(frames(path, options), lambda _: int(min(4 * BATCH_ATOMS, enough_atoms))):
        if declared >= enough_atoms:
            found.whole = False
            break
        declared += sum(max(1, frame.atoms) for _, frame in batch)
        usable, rejected = parse_frames(batch, options, labels, without_embedding)
        positions = {rejection.position for rejection in rejected}
        rejected_frames = [(position, frame) for position, frame in batch if position in positions]
        implausible, _ = parse_frames(rejected_frames, lenient, labels, without_embedding)
        found.records += len(batch)
        found.usable += len(usable)
        if not len(found.sample):
            found.sample = usable
        for structures in usable, implausible:
            found.add(structures)
            if labels:
                lines += lines_used(structures)
        for rejection in rejected:
            found.reject(rejection)
    if labels:
        found.join, found.key = labels.decision, labels.join
        leftovers = labels.leftovers(lines, whole=found.whole and options.stride == 1)
        found.notes = leftover_notes(labels.file, leftovers)
    found.notes += [f"{word}, so {name} cannot be a target" for name, word in found.words.items()]
    return found
