"""`inspect`: what an input holds, and what would be left out."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from molmill.cli.previewing import grouping_decision, label_decisions, learnable_fields, reading_decisions
from molmill.cli.summaries import print_table, show_decisions
from molmill.display import counted
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.formats.components import component_names
from molmill.formats.options import ReadOptions
from molmill.formats.table import KNOWN
from molmill.inputs.survey import Survey, survey

_COUNTS = ("records", "structures", "usable", "atoms", "largest", "periodic", "charged", "from_smiles")


def inspect_input(source: Path, options: ReadOptions, as_json: bool) -> None:
    """Read a whole input, and show what it holds as text or as one JSON object."""
    found = survey(source, options)
    if found.structures:
        fields = [name for name in found.properties if name not in found.vectors]
        decisions = [*reading_decisions(found, options, fields), grouping_decision(found)]
        try:
            decisions += label_decisions(found, learnable_fields(found), "NAME", pooling={})
        except MolmillError as error:  # the input is still worth showing, as no one has asked for these targets yet
            found.notes.append(f"A study of all these properties would stop: {error}")
        if as_json:
            print(json.dumps(_as_json(found) | {"decisions": [row._asdict() for row in decisions]}, indent=2))
        else:
            _show(found)
            show_decisions(decisions)
    if not found.usable:
        first = next(iter(found.commonest_problems), None)
        raise MolmillError(f"{first.source}: {first.cause}" if first else f"{source}: no structures there; {KNOWN}")
    show_problems(found, sys.stderr if as_json else sys.stdout)


def show_problems(found: Survey, file: Any) -> None:
    """Print each kind of cause for which records would be left out, with its first example."""
    for problem in found.commonest_problems:
        share = f"{problem.records:,} of {found.records:,} records"
        print(f"\n{share} would be left out, such as {problem.source}: {problem.cause}", file=file)
    for note in found.notes:
        print(f"\n{note}", file=file)


def _as_json(found: Survey) -> dict[str, Any]:
    return {name: getattr(found, name) for name in _COUNTS} | {
        "elements": {SYMBOLS[number]: count for number, count in sorted(found.elements.items())},
        "properties": {name: asdict(about) for name, about in found.properties.items()},
        "tags": sorted(found.tags),
        "vectors": sorted(found.vectors),
        "join": found.key,
        "problems": [asdict(problem) for problem in found.commonest_problems],
        "notes": found.notes,
    }


def _show(found: Survey) -> None:
    kinds = {"periodic": found.periodic, "charged": found.charged, "built from SMILES or bonds": found.from_smiles}
    extras = "".join(f"; {count:,} {kind}" for kind, count in kinds.items() if count)
    extent = f"{counted(found.structures, 'structure')} with {counted(found.atoms, 'atom')}"
    print(f"{extent}, at most {found.largest:,} in one{extras}")
    print("Elements:", ", ".join(f"{SYMBOLS[number]} {count:,}" for number, count in sorted(found.elements.items())))
    rows = [
        (name, about.per, f"{about.count:,}", f"{about.minimum:.6g}", f"{about.maximum:.6g}", about.unit or "unknown")
        for name, about in found.properties.items()
    ]
    print()
    if rows:
        print_table(["property", "per", "values", "minimum", "maximum", "unit"], rows, right=[2, 3, 4])
    else:
        print("No numeric properties. --labels TABLE joins a table of them.")
    vectors = [
        (
            name,
            "atom" if name in found.atom_vectors else "structure",
            _components(name, length),
            found.units.get(name, "unknown"),
        )
        for name, length in found.vectors.items()
    ]
    if vectors:
        print()
        print_table(["vector", "per", "components", "unit"], vectors, right=[])
    if found.tags:
        print(f"Text: {', '.join(sorted(found.tags))}")


def _components(name: str, length: int) -> str:
    names = component_names(name, length)
    return ", ".join(names) if length <= 3 else f"{length}, from {names[0]} to {names[-1]}"
