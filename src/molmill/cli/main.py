"""The commands and their options. Each imports what it needs when it runs, so that --help is quick."""

import io
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from molmill.errors import MolmillError
from molmill.gpus import DeviceChoice
from molmill.parallel.wishes import Wishes

if TYPE_CHECKING:
    from molmill.formats.options import ReadOptions

app = typer.Typer(
    help="Molecular structures to descriptors, trained property models and a report.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Input = Annotated[Path, Argument(metavar="INPUT", help="A file of structures or SMILES, or a folder, glob or archive.")]
Reading = Annotated[
    list[str] | None,
    Option("--set", metavar="data.KEY=VALUE", help="How to read it, as data.stride=10 or data.types=[O,H]."),
]
LabelTable = Annotated[Path | None, Option("--labels", metavar="TABLE", help="A table of labels, such as a CSV file.")]
Ranks = Annotated[int | None, Option(min=1, help="MPI ranks. The default fills this machine, or the Slurm job.")]
Device = Annotated[DeviceChoice, Option(help="Where networks run. auto takes the GPUs if torch can use them.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check everything and list what would run. Writes nothing.")]
Verify = Annotated[bool, Option("--verify", help="Check every stored checksum, and redo what is damaged.")]
Numbers = Annotated[list[str] | None, Option(metavar="N ...", help="For steinhardt. The default is the paper's.")]
# The options that take several values, and what a further value looks like.
_LIST_ITEMS = {"--cutoffs": r"[\d.]+", "--degrees": r"[\d.]+", "--weights": r"[\d.]+", "--targets": r"[^-].*"}


@app.command()
def run(
    context: typer.Context,
    study: Annotated[str, Argument(help="A YAML file, or demo, potential, qm9-charges, qm9-properties or qm7b.")],
    data: Annotated[Path | None, Option(help="Read this instead of the study's data.path.")] = None,
    out: Annotated[Path | None, Option(help="The results folder. The default is results/STUDY.")] = None,
    ranks: Ranks = None,
    device: Device = "auto",
    only: Annotated[list[str] | None, Option(metavar="MODEL", help="Run just this model. May be repeated.")] = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a dotted key.")] = None,
    dry_run: DryRun = False,
    verify: Verify = False,
) -> None:
    """Run a study, or resume it."""
    from molmill.cli.running import StudyRun
    from molmill.planning.migration import as_begun
    from molmill.study import load_study

    folder = out or Path("results", Path(study).stem)
    loaded = as_begun(load_study(study, settings or (), data), folder)
    _start(context, StudyRun(loaded, folder, Wishes(ranks, device), only or [], verify), dry_run)


@app.command()
def featurize(
    context: typer.Context,
    source: Input,
    out: Annotated[Path, Option(help="The results folder.")],
    descriptor: Annotated[str, Option(help="steinhardt or coulomb.")] = "steinhardt",
    cutoffs: Numbers = None,
    degrees: Numbers = None,
    weights: Numbers = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="As data.stride=10.")] = None,
    ranks: Ranks = None,
    dry_run: DryRun = False,
    verify: Verify = False,
) -> None:
    """Write descriptors as Parquet shards. Cutoffs are in Å."""
    from molmill.cli.running import StudyRun
    from molmill.study import build_study

    lists = {"cutoffs": cutoffs, "degrees": degrees, "weights": weights}
    steinhardt = {key: " ".join(values).replace(",", " ").split() for key, values in lists.items() if values}
    if steinhardt and descriptor != "steinhardt":
        raise MolmillError(f"--{next(iter(steinhardt))} belongs to --descriptor steinhardt")
    content = {"data": {"path": str(source)}, "descriptors": [descriptor], "steinhardt": steinhardt}
    study = build_study(content, "featurize", Path(), settings or ())
    _start(context, StudyRun(study, out, Wishes(ranks), [], verify), dry_run)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def submit(
    context: typer.Context,
    nodes: Annotated[int, Option(min=1)] = 1,
    gpus: Annotated[int | None, Option(min=0, help="GPUs on each node.")] = None,
    mem: Annotated[str | None, Option(help="Memory on each node, as 64G.")] = None,
    time: Annotated[str | None, Option(help="The time limit, as 4:00:00. The job requeues itself near it.")] = None,
    partition: str | None = None,
    account: str | None = None,
    wait: Annotated[bool, Option("--wait", help="Return when the job has ended, with its exit code.")] = False,
) -> None:
    """Submit to Slurm: `submit STUDY ...` takes the options of run, and `submit featurize|predict ...` their own."""
    from molmill.cli.submitting import Submission

    words = context.args if context.args[:1] in (["featurize"], ["predict"], ["run"]) else ["run", *context.args]
    slurm = {
        "nodes": nodes,
        "gpus-per-node": gpus or None,
        "mem": mem,
        "time": time,
        "partition": partition,
        "account": account,
    }
    app(words, "molmill", obj=Submission(words, slurm, wait))


@app.command()
def status(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Show how far each job of a results folder has come."""
    from molmill.cli.predicting import work_folder
    from molmill.cli.summaries import show_status

    beside = work_folder(folder)
    show_status(beside if beside.is_dir() else folder)


@app.command()
def predict(
    context: typer.Context,
    model: Annotated[Path, Argument(help="A model.h5.")],
    source: Input,
    out: Annotated[Path, Option(help="A .csv, .parquet, .extxyz, .sdf or .mol2 file, or a folder for Parquet shards.")],
    settings: Reading = None,
    ranks: Ranks = None,
    device: Device = "auto",
    dry_run: DryRun = False,
    verify: Verify = False,
    force: Annotated[bool, Option("--force", help="Replace a file that is not an earlier prediction.")] = False,
    relax: Annotated[bool, Option("--relax", help="With a potential, first move the atoms to a minimum.")] = False,
    relax_cell: Annotated[bool, Option("--relax-cell", help="As --relax, and relax periodic cells too.")] = False,
    fmax: Annotated[float, Option(help="The largest force that a relaxation may leave, in eV/Å.")] = 0.01,
) -> None:
    """Predict a model's targets, with intervals and flags. A rejected record keeps its place, with the cause."""
    from molmill.cli.predicting import Prediction
    from molmill.runtime.settings import Relaxation

    options = _reading(source, settings)
    if options.labels or options.test:
        raise MolmillError("--set data.labels and data.test belong to a study; predict has one input, and no labels")
    relaxation = Relaxation(fmax, cell=relax_cell) if relax or relax_cell else None
    request = Prediction(model, source, out, options, Wishes(ranks, device), verify, force, relaxation)
    request.check()
    if not context.obj and not dry_run and (batch := request.small_input()):
        return request.run_here(batch)
    return _start(context, request, dry_run)


@app.command()
def inspect(
    source: Input,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    labels: LabelTable = None,
    settings: Reading = None,
) -> None:
    """Show what an input holds, and what would be left out of it and why."""
    from molmill.cli.inspecting import inspect_input

    inspect_input(source, _reading(source, _with_labels(settings, labels)), as_json)


@app.command()
def init(
    source: Input,
    targets: Annotated[
        list[str] | None, Option(metavar="NAME ...", help="The default is a potential's, or else every numeric field.")
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The study to write.")] = Path("study.yaml"),
    labels: LabelTable = None,
    settings: Reading = None,
    force: Annotated[bool, Option("--force", help="Replace the study if it exists.")] = False,
) -> None:
    """Write a commented study for an input, ready to run."""
    from molmill.cli.initialising import write_study

    write_study(source, _with_labels(settings, labels), targets or [], out, force)


@app.command()
def fetch(dataset: Annotated[str, Argument(help="qm9 or qm7b.")]) -> None:
    """Download a public data set into the cache, and print where it is."""
    from molmill.inputs import downloads

    if dataset not in downloads.DATASETS:
        raise MolmillError(f'no data set "{dataset}"; the choices are: {", ".join(downloads.DATASETS)}')
    for download in downloads.DATASETS[dataset].files:
        print(downloads.fetch(download))


def _reading(source: Path, settings: list[str] | None) -> "ReadOptions":
    from molmill.formats.options import DEFAULTS

    if not settings:
        return DEFAULTS
    from molmill.study.loading import data_section

    data = data_section(source, settings)
    if others := sorted(data.model_fields_set - {"path", *vars(DEFAULTS)}):
        raise MolmillError(f"--set data.{others[0]} belongs to a study; only the keys that say how to read apply here")
    return data.reading


def _with_labels(settings: list[str] | None, labels: Path | None) -> list[str]:
    return [*(settings or ()), *([f"data.labels={labels}"] if labels else ())]


def _start(context: typer.Context, request: Any, dry_run: bool) -> None:
    from molmill.cli.running import execute, preview

    if context.obj:
        raise typer.Exit(context.obj.submit(request, dry_run))
    raise typer.Exit(preview(request) if dry_run else execute(request))


def _repeat_list_options(words: list[str]) -> list[str]:
    """Turn `--cutoffs 2 3` into `--cutoffs 2 --cutoffs 3`, as typer has no option with a varying number of values."""
    repeated: list[str] = []
    for word in words:
        option = repeated[-2] if len(repeated) > 1 else ""
        if option in _LIST_ITEMS and re.fullmatch(_LIST_ITEMS[option], word):
            repeated.append(option)
        repeated.append(word)
    return repeated


def main() -> None:
    """Run the command line. A fault that the user can mend is one message, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a character of a name, or Å
    try:
        app(_repeat_list_options(sys.argv[1:]), "molmill")
    except (MolmillError, OSError) as error:
        sys.exit(f"molmill: {error}")
