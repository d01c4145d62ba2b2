"""`init`: a commented study for an input."""

import os
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from molmill.chemistry.computed_labels import COMPUTED_LABELS
from molmill.cli.inspecting import show_problems
from molmill.cli.previewing import learnable_fields, potential_targets, study_decisions
from molmill.cli.summaries import show_decisions
from molmill.display import counted
from molmill.errors import MolmillError, suggestion
from molmill.formats.components import refuse_whole_vector
from molmill.formats.streams import is_wanted
from molmill.formats.table import KNOWN
from molmill.formats.text import stem
from molmill.inputs.files import input_files
from molmill.inputs.labels import Labels
from molmill.inputs.own_output import RESULTS, is_prediction
from molmill.inputs.survey import Survey, survey
from molmill.models.target_checks import refuse_mixed_units
from molmill.planning.source import respelt
from molmill.quantities import quantity_of
from molmill.storage.atomic import write_text
from molmill.study import Study, build_study
from molmill.study.data import Data
from molmill.study.loading import data_section

ENOUGH_ATOMS = 500_000  # to look at
FEWEST_STRUCTURES = 50  # for a model that is worth having


def write_study(source: Path, settings: list[str], targets: list[str], out: Path, force: bool) -> None:
    """Write a study that learns these targets from an input, or every field that looks like a property."""
    if out.exists() and not _is_study(out):
        raise MolmillError(f"{out} exists and is no study; choose another --out")
    if out.exists() and not force:
        raise MolmillError(f"{out} exists; choose another --out, or replace it with --force")
    data = data_section(source, settings)
    table, unjoined = (None, None) if data.reading.labels else _table_beside(source, data)
    data = data.model_copy(update={"labels": str(table.absolute())}) if table else data
    found = survey(source, respelt(source, data.reading, targets), ENOUGH_ATOMS)
    if not found.records:
        raise MolmillError(f"{source}: no structures there; {KNOWN}")
    if found.records - found.usable > data.max_rejected * found.records:
        first = found.commonest_problems[0]
        raise MolmillError(
            f"{found.records - found.usable:,} of {found.records:,} records would be left out, such as {first.source}: "
            f"{first.cause}. init takes such keys as --set data.KEY=VALUE"
        )
    if unjoined and not (targets and set(targets) <= {*found.properties, *found.vectors, *COMPUTED_LABELS}):
        raise MolmillError(f"{unjoined}. init takes --labels TABLE, and such keys as --set data.KEY=VALUE")
    targets = _chosen_targets(list(dict.fromkeys(targets)), found)
    results = _results_folder(source, out)
    text = "\n".join(_lines(data, found, targets, out, results)) + "\n"
    decisions = study_decisions(build_study(yaml.safe_load(text), str(out), out.parent), ["graph"], found)
    write_text(out, text)
    print(f"Wrote {out}, which learns {', '.join(targets)} from {_extent(found)}.")
    show_decisions(decisions)
    show_problems(found, sys.stdout)
    if found.usable < FEWEST_STRUCTURES:
        print(f"\nSo few structures make a poor model: {FEWEST_STRUCTURES} is about the least; thousands are usual.")
    print(f"\nNext: molmill run {shlex.quote(str(out))} --out {shlex.quote(str(results))}")


def _is_study(path: Path) -> bool:
    with suppress(yaml.YAMLError):
        content = yaml.safe_load(path.read_bytes()) if path.is_file() and path.stat().st_size < 1e6 else None
        return isinstance(content, dict) and "data" in content and content.keys() <= Study.model_fields.keys()
    return False


def _results_folder(source: Path, out: Path) -> Path:
    """A folder that no other study has used, called after this study, or after its input if it is just "study"."""
    name = stem(source.absolute().name).removesuffix(".tar") if out.stem == "study" else out.stem
    name = re.sub(r"[^\w.-]+", "-", name).strip("-.") or "study"
    candidates = (Path("results", f"{name}-{number}" if number > 1 else name) for number in count(1))
    return next(folder for folder in candidates if not folder.exists())


def _table_beside(source: Path, data: Data) -> tuple[Path | None, MolmillError | None]:
    """A table that is named after the input, or the only one in the input's folder; or else why it does not join."""
    read = {Path(file).absolute() for _, file in input_files(source, data.reading)}
    suffixes = (".csv", ".tsv", ".xlsx", ".parquet")
    beside = [source.parent / f"{name}{suffix}" for name in (source.name, stem(source.name)) for suffix in suffixes]
    inside = [file for file in source.iterdir() if file.suffix in suffixes] if source.is_dir() else []
    inside = [
        file for file in inside if file.name not in RESULTS and is_wanted(file.name, bool) and not is_prediction(file)
    ]
    fault = None
    for table in [*beside, *(inside if len(inside) == 1 else ())]:
        if table.is_file() and table.absolute() not in read and not is_prediction(table):
            try:
                Labels.load(source, replace(data.reading, labels=str(table.absolute())))
                return table, None
            except MolmillError as error:
                fault = fault or error
    return None, fault


def _chosen_targets(targets: list[str], found: Survey) -> list[str]:
    computed = [] if found.periodic else list(COMPUTED_LABELS)
    known = [*found.properties, *filter(quantity_of, found.vectors), *computed]
    for target in targets:
        if target not in known:
            refuse_whole_vector(target, found.vectors)
            hint = "" if found.join else " (--labels TABLE joins a table of labels)"
            raise MolmillError(f'--targets: the data has no numeric field "{target}"{suggestion(target, known)}{hint}')
    if chosen := targets or potential_targets(found) or learnable_fields(found) or computed:
        for target in chosen:
            refuse_mixed_units(target, found.units)
        return chosen
    raise MolmillError("it has no property to learn; give --labels TABLE, or use molmill featurize for descriptors")


def _extent(found: Survey) -> str:
    return f"{'' if found.whole else 'more than '}{counted(found.usable, 'structure')}"


def _lines(data: Data, found: Survey, targets: list[str], out: Path, results: Path) -> list[str]:
    given = {key: value for key, value in data if key != "path" and value != Data.model_fields[key].default}
    given |= {key: path for key, path in data.paths(lambda path: _relative(path, out)).items() if key != "path"}
    given |= {"join": found.key} if found.key else {}
    lines = [
        f"# A molmill study. Run it with: molmill run {_flow(out.name)} --out {results}",
        "data:",
        f"  path: {_flow(_relative(data.path or '', out))}  # {_extent(found)}; paths are relative to this file",
        *(f"  {key}: {_flow(value)}" for key, value in given.items()),
    ]
    if found.from_smiles:
        lines.append("  # Geometries are built from the bonds and relaxed with MMFF94. Predictions will do the same.")
    unknown = [name for name in targets if name not in COMPUTED_LABELS and name not in found.units]
    if unknown and "units" not in given:
        lines.append("  # The input states no unit for these. Energies in eV, hartree, kcal/mol or kJ/mol become eV:")
        lines.append(f"  # units: {_flow(dict.fromkeys(unknown, 'UNIT'))}")
    if "limit" not in given:
        lines.append("  # limit: 1000  # a seeded random sample, for a first try")
    lines.append("seed: 0")
    if "test" not in given:
        lines += [
            "# Copies, conformers, tautomers and neighbouring frames stay on one side.",
            "# Or: {folds: 5}, {train: 5000}, {field: NAME}, {test: 0.2, latest: DATES}, or data.test for a test file",
            "split: {test: 0.2}",
        ]
    purpose = "one network for targets of structures and of atoms"
    if found.vectors.keys() & set(targets):
        purpose = "a potential: the forces and the stress are the derivatives of one energy"
    lines += [
        "models:",
        "  graph:  # its folder in the results",
        f"    kind: graph  # {purpose}",
        f"    targets: {_flow(targets)}",
        "    effort: standard  # quick, standard or best",
    ]
    if others := [name for name in found.properties if name not in targets]:
        lines.append(f"    # Other numeric fields: {_flow(others)}")
    if vectors := [name for name in found.vectors if name not in targets]:
        lines.append(f"    # Vectors, of which a component such as NAME_x or NAME_1 can be a target: {_flow(vectors)}")
    return lines


def _relative(path: str, out: Path) -> str:
    """Relative if the data lies near the study, so that both can move together."""
    relative = os.path.relpath(Path(path).parent.resolve() / Path(path).name, out.parent.resolve())
    return path if relative.startswith("../../") else relative


def _flow(value: Any) -> str:
    """On one line of YAML, whatever the text in it."""
    style = '"' if re.search(r"\\[nrxu]", repr(value)) else None
    text = yaml.safe_dump(
        [value], default_flow_style=True, default_style=style, width=1 << 30, allow_unicode=True, sort_keys=False
    )
    return text.strip()[1:-1]
