"""What a field of the data says about a split. Its values must settle its meaning, or the study must."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import numpy as np

from molmill.errors import MolmillError
from molmill.training.splits import TRAIN

MAX_FOLDS = 100
MAX_FOLD_RATIO = 1.5  # the largest fold has at most this many times the structures of the smallest, and one more
_LABEL_OF_WORD = {
    **dict.fromkeys(["test", "testing"], 0),
    **dict.fromkeys(["train", "training", "val", "valid", "validation"], TRAIN),
}
_TIME_NAME = re.compile(r"(?i)(?<![a-z])(year|quarter|month|week|day|date|time)")
_DATE = re.compile(r"\d{4}[-/.]\d\d?([-/.]\d\d?.*)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}")


def as_texts(values: Iterable[str | float]) -> np.ndarray:
    """Write a field's numbers or words in one comparable form: lower-case texts, with "" for a missing value."""
    return np.array([_as_text(value) for value in values], object)


def _as_text(value: str | float | bool) -> str:
    if isinstance(value, str):
        return value.lower()
    return "" if np.isnan(value) else f"{float(value):.15g}"


def sides(name: str, texts: np.ndarray, tested: Sequence[str | float | bool] | None, folds: int | None) -> np.ndarray:
    """Read a split from a field of the data. Return (structures,) labels, each a test fold from 0 or TRAIN.

    `texts` is `as_texts` of the field `name`. The study may give the values that are `tested`, or the number of
    `folds`. Without either, the values must be words such as train and test, or plainly be fold numbers.
    """
    distinct, places, counts = np.unique(texts, return_inverse=True, return_counts=True)
    shown = ", ".join(value or "nothing" for value in distinct[:5])
    if len(distinct) > 5:
        shown += ", ..."
    if tested is not None:
        labels = np.where(np.isin(distinct, [word for value in tested for word in _spellings(value)]), 0, TRAIN)
        if not (labels == 0).any():
            raise MolmillError(f'split.tested: "{name}" never has such a value; it holds {shown}')
        return labels[places]
    if folds is None and set(distinct) <= set(_LABEL_OF_WORD):
        return np.array([_LABEL_OF_WORD[value] for value in distinct])[places]
    if "" in distinct:
        raise MolmillError(f'split.field: {counts[0]:,} structures have no "{name}"; give one, or set split.tested')
    is_numeric = all(re.fullmatch(r"-?\d+", value) for value in distinct)
    numbers = np.array([int(value) for value in distinct]) if is_numeric else np.arange(len(distinct))
    if folds is None:
        _check_fold_numbers(name, distinct, numbers if is_numeric else None, counts, shown)
    elif folds != len(distinct):
        raise MolmillError(f'split.folds is {folds}, and "{name}" has {len(distinct)} values: {shown}')
    return np.argsort(np.argsort(numbers))[places]


def _spellings(value: str | float | bool) -> list[str]:
    """List the texts that a study's value matches. YAML reads true as a truth value, which files spell variously."""
    if isinstance(value, bool):
        return ["1", "t", "true", "yes"] if value else ["0", "f", "false", "no"]
    return [_as_text(value)]


def _check_fold_numbers(
    name: str, distinct: np.ndarray, numbers: np.ndarray | None, counts: np.ndarray, shown: str
) -> None:
    """Raise unless the values are plainly folds: three or more, numbered from 0 or 1, and about equally large."""
    is_counted = numbers is not None and numbers.min() in (0, 1) and np.ptp(numbers) == len(numbers) - 1
    is_even = counts.max() <= MAX_FOLD_RATIO * counts.min() + 1
    if is_counted and is_even and 3 <= len(distinct) <= MAX_FOLDS and not _TIME_NAME.search(name):
        return
    as_flag = f"split: {{field: {name}, tested: VALUE}} tests the structures with that value"
    as_folds = f"split: {{field: {name}, folds: {len(distinct)}}} makes each value a fold"
    as_dates = f"split: {{test: 0.2, latest: {name}}} splits by date and tests the latest structures"
    if _TIME_NAME.search(name) or all(map(_DATE.fullmatch, distinct)) or (numbers is not None and numbers.min() > 1000):
        raise MolmillError(
            f'split.field: "{name}" holds {shown}, which look like dates, and folds would train on the future; '
            f"{as_dates}"
        )
    unknown = next(value for value in distinct if value not in _LABEL_OF_WORD)
    raise MolmillError(
        f'split.field: "{name}" holds "{unknown}" among {shown}, which do not tell what is tested. Write train and '
        f"test, or say what they mean: {as_flag}, {as_folds}, and {as_dates}"
    )


def date_ranks(name: str, texts: np.ndarray) -> np.ndarray:
    """Return the (structures,) rank of each date in the field `name`, where the earliest is 0.

    The dates are all numbers, such as years, or all written as in 2024-03-31.
    """
    distinct, places = np.unique(texts, return_inverse=True)
    if "" in distinct:
        raise MolmillError(f'split.latest: {(texts == "").sum():,} structures have no "{name}"; give each a date')
    is_numeric = all(re.fullmatch(r"-?[\d.]+(e[-+]\d+)?", text) and text.count(".") < 2 for text in distinct)
    moments = [float(text) if is_numeric else _timestamp(name, text) for text in distinct]
    return np.unique(moments, return_inverse=True)[1][places]


def _timestamp(name: str, text: str) -> float:
    """Convert an ISO date to seconds since 1970. No other form is read, as 01/02/2024 could be in either month."""
    iso = text.upper()
    if len(text) == len("2024-03"):  # a month stands for its first day
        iso += "-01"
    try:
        moment = datetime.fromisoformat(iso)
    except ValueError:
        raise MolmillError(f'split.latest: "{name}" holds "{text}"; write dates as 2024-03-31, or as numbers') from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
