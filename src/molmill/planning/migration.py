"""A study that molmill 0.1 began in a results folder goes on there with the choices that it was begun with.

Those are a split by bond graphs alone, GAFF geometries kept however distorted, and GAFF as the second geometry of
`both`. Its fits and checkpoints then stay valid. Everything else is checked again, and redone only where it differs.
"""

from pathlib import Path

from molmill.runtime.jobs import Plan
from molmill.runtime.records import REJECTED
from molmill.storage.receipts import was_made
from molmill.study.schema import Gaff, Study

DEFAULTS = 2  # raise it when a default changes in a way that would discard users' fits


def data_name(study: Study) -> str:
    """Return the name by which a folder's plan knows the study's data."""
    return study.data.dataset or Path(study.data.path or "").name


def begun_with(study: Study, earlier: Plan | None) -> int:
    """Return the defaults that the folder's study was begun with. One that is used for other data starts afresh."""
    return earlier.begun_with if earlier and earlier.data_name == data_name(study) else DEFAULTS


def as_begun(study: Study, folder: Path) -> Study:
    """Return the study with those choices filled in, unless it states its own."""
    if begun_with(study, Plan.find(folder)) == DEFAULTS:
        return study
    models = {
        name: model.model_copy(update={"geometry": ["input", "gaff"]}) if model.geometry == "both" else model
        for name, model in study.models.items()
    }
    gaff = study.gaff if "gaff" in study.model_fields_set else Gaff(keep_distorted=True)
    split = study.split.model_copy(update={"group": study.split.group or "bonds"})
    return study.model_copy(update={"models": models, "gaff": gaff, "split": split})


def remove_untracked_records(folder: Path) -> None:
    """An unfinished run of molmill 0.1 left its rejected.csv without a receipt, which would now pass for a user's."""
    if (folder / REJECTED).is_file() and not was_made(REJECTED, folder):
        with (folder / REJECTED).open("rb") as file:
            is_ours = file.readline() == b"source,position,cause\n"
        if is_ours:
            (folder / REJECTED).unlink()
