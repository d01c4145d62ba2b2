"""Gather: join a model's inputs and labels into one training set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from molmill.chemistry.computed_labels import computed_units
from molmill.descriptors.featurizer import Featurizer, as_matrix, model_inputs
from molmill.errors import MolmillError
from molmill.inputs.findings import unit_decisions
from molmill.models.target_checks import find_target, refuse_mixed_units, refuse_vector, refuse_word
from molmill.quantities import potential_fields, predicted_unit
from molmill.runtime.context import Context
from molmill.runtime.facts import GatherFacts, IngestFacts, ShardFacts
from molmill.runtime.settings import GatherSettings
from molmill.runtime.sharded import Shards, check_rejections
from molmill.stages.featurize import featurizer_for
from molmill.storage.shards import read_columns, row_keys
from molmill.storage.typed_json import as_json
from molmill.structures import Structures
from molmill.training.examples import Rows
from molmill.training.gathered import Contents, PartFacts, write_part, write_whole
from molmill.training.index import Index
from molmill.training.label_table import with_lengths
from molmill.units import standard

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Source:
    """Where the rows of a training set come from. Each function takes a shard's number."""

    load: Callable[[int], Structures]  # gives the structures to use, with their labels
    key: Callable[[int], Any]  # stands for whatever the rows depend on, apart from the shard itself
    # Gives each descriptor's columns for those structures. Without it, the training set holds the structures.
    describe: Callable[[int, Structures], list[Columns]] | None = None
    featurizers: Sequence[Featurizer] = ()
    columns: Sequence[str] = ()  # the names of the inputs


def run(context: Context) -> GatherFacts:
    """Write a part for each shard into training/NAME, and their index as training/NAME.h5."""
    settings, shards = context.settings(GatherSettings), Shards(context)
    if settings.descriptors:
        source = _stored_descriptors(context, settings, shards)
    else:
        both = settings.both_geometries
        source = Source(load=lambda index: shards.load(index, both), key=lambda index: both)
    return gather(context, shards, f"training/{context.job.name}", settings, source)


def gather(context: Context, shards: Shards, folder: str, settings: GatherSettings, source: Source) -> GatherFacts:
    """Write a part in `folder` for each shard, and then `folder`.h5 over them."""
    check_rejections(context, settings.max_rejected)
    data = context.data
    contents = _contents(data, settings, source)
    targets, atom_targets = contents.targets, contents.atom_targets

    def key(index: int) -> list[Any]:
        return [targets, atom_targets, shards.key(index, targets), source.key(index)]

    def work(index: int, path: Path) -> PartFacts:
        structures = _with_only_labels(source.load(index), contents)
        if not source.describe:
            return write_part(path, structures)
        inputs = model_inputs(source.describe(index, structures), structures.numbers if atom_targets else None)
        labels = [*structures.fields.values(), *structures.atom_fields.values()]
        ids = row_keys(structures, per_atom=bool(atom_targets))["structure"]
        return write_part(path, Rows(inputs=as_matrix(inputs), targets=np.column_stack(labels), structures=ids))

    suffix, other_suffix = ("h5", "parquet") if source.describe else ("parquet", "h5")
    context.remove_others(folder, f"part-*.{other_suffix}")
    parts = shards.map(folder, key, work, suffix)

    elements = sorted({1, *data.elements})  # a salt's parent may be given a hydrogen

    def index_shard(index: int) -> Index:
        structures = _with_only_labels(source.load(index), contents)
        _, firsts, copies = np.unique(structures.ids, return_index=True, return_counts=True)
        if len(firsts) < len(structures):
            structures = structures[firsts]
        rows = structures.sizes if source.describe and atom_targets else copies
        return Index.of(with_lengths(structures, contents.vectors), rows, targets, atom_targets, elements)

    whole = context.task(f"{folder}.h5", as_json(contents), elements, [key(index) for index in range(len(shards))])
    indices = context.ranks.map(index_shard, [] if context.root_finds(whole) else range(len(shards)))

    def write(path: Path) -> GatherFacts:
        index = Index.concatenate(indices)
        indices.clear()
        write_whole(path, whole.path, parts, index, contents)
        return GatherFacts(unlabelled=dict(zip(targets, (~index.labelled).sum(axis=0).tolist(), strict=True)))

    facts = context.run_on_root("whole", whole, write).read_facts(GatherFacts)
    return replace(facts, decisions=unit_decisions(targets, contents.units, data.stated_units))


def _stored_descriptors(context: Context, settings: GatherSettings, shards: Shards) -> Source:
    """The columns that featurize wrote, for the structures that none of the descriptors refused."""
    featurizers = [featurizer_for(context, request) for request in settings.descriptors]
    stored = [manifest.receipts["shards"] for manifest in context.inputs("descriptors")]
    wanted = [featurizer.settings.column_names for featurizer in featurizers]

    def load(index: int) -> Structures:
        refused = [position for own in stored for position, _ in own[index].read_facts(ShardFacts).failures]
        structures = shards.load(index)
        return structures[~np.isin(structures.ids, refused)]

    def describe(index: int, structures: Structures) -> list[Columns]:
        descriptors = []
        for receipts, names in zip(stored, wanted, strict=True):
            columns = read_columns(receipts[index].read(), ["structure", *names] if names else None)
            is_used = np.isin(columns.pop("structure"), structures.ids)
            columns.pop("atom", None)
            descriptors.append(
                columns if is_used.all() else {name: values[is_used] for name, values in columns.items()}
            )
        return descriptors

    def key(index: int) -> list[Any]:
        return [item for names, own in zip(wanted, stored, strict=True) for item in (names, own[index].checksum)]

    def column_names() -> list[str]:
        names = [name for columns in describe(0, load(0)) for name in columns if name != "Z"]
        return ["Z", *names] if featurizers[0].descriptor.per_atom else names

    return Source(load, key, describe, featurizers, columns=context.ranks.from_root(column_names))


def _contents(data: IngestFacts, settings: GatherSettings, source: Source) -> Contents:
    """Check the targets against the whole input, and say what the training set will hold."""
    atom_targets, names = [], data.names
    fields, atom_fields = names.fields + names.vector_fields, names.atom_fields + names.atom_vector_fields
    for name in settings.targets:
        refuse_vector(name, data.vectors, learns_forces=not source.describe)
        if find_target(name, settings.learns, fields, atom_fields) == "atom":
            atom_targets.append(name)
        refuse_mixed_units(name, data.units)

    units = {name: unit for name, unit in (data.units | computed_units()).items() if name in settings.targets}
    for name, unit in settings.report_units.items():
        found = predicted_unit(name, units.get(name), data.vectors) or "no stated unit"
        if standard(unit, of_tensor=name in data.vectors)[0] != found:
            raise MolmillError(f'report_units: "{name}" is in {found}, which is not like {unit}')
    return Contents(
        targets=settings.targets,
        atom_targets=atom_targets,
        units=units,
        descriptors=[featurizer.stored for featurizer in source.featurizers],
        columns=list(source.columns),
        from_smiles=2 * data.from_smiles > data.structures,
        quantities=potential_fields(settings.targets, data.vectors, atom_targets),
    )


def _with_only_labels(structures: Structures, contents: Contents) -> Structures:
    """Keep only what training reads, so that an edit to anything else leaves the part's bytes as they are."""

    def chosen(fields: Columns, per_atom: bool, vectors: bool) -> Columns:
        names = [name for name in contents.targets if (name in contents.atom_targets) == per_atom]
        return {name: fields[name] for name in names if (name in contents.vectors) == vectors}

    fields = chosen(structures.fields, per_atom=False, vectors=False)
    for name in sorted(fields.keys() & structures.tags.keys()):
        is_word = np.isnan(fields[name]) & (structures.tags[name] != "")
        if is_word.any():
            refuse_word(name, {tag: texts[is_word.argmax()] for tag, texts in structures.tags.items()})
    return replace(
        structures.without_values(),
        fields=fields,
        atom_fields=chosen(structures.atom_fields, per_atom=True, vectors=False),
        vector_fields=chosen(structures.vector_fields, per_atom=False, vectors=True),
        atom_vector_fields=chosen(structures.atom_vector_fields, per_atom=True, vectors=True),
        names=np.full(len(structures), "", object),
        bonds=np.full(len(structures), None),
    )
