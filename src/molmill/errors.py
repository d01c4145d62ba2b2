"""The errors that users see as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class MolmillError(ValueError):
    """Something that the user can put right. The message names the place, the cause and the cure."""


class InterruptionError(Exception):
    """A signal asked the work to stop. Whatever can be resumed has been saved."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Write the end of an error message about an unknown word: the closest known one, or else all the choices."""
    spellings = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower(), spellings, 1, 0.7):
        return f'; did you mean "{spellings[close[0]]}"?'
    return f"; the choices are: {', '.join(spellings.values())}" if spellings else ""
