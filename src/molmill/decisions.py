"""What molmill decided for its user.

A decision is made only if the data proves it, or if one choice is safe whatever the truth. Anything else stops with an
error that names the key which settles it. Every command and the report show decisions in this one form.
"""

from collections.abc import Iterable
from typing import NamedTuple


class Decision(NamedTuple):
    """One choice that molmill made for its user, with the evidence and the study's key that overrides it."""

    topic: str  # what was decided, such as "labels" or "pooling of U0"
    choice: str
    evidence: str
    key: str  # the study's key that changes it

    def __str__(self) -> str:
        return f"{self.topic}: {self.choice}. Evidence: {self.evidence}. Key: {self.key}"


def distinct(rows: Iterable[Iterable[str]]) -> list[Decision]:
    """Read decisions from their stored rows, in order and each once, as several models often decide the same."""
    return list(dict.fromkeys(Decision(*row) for row in rows))
