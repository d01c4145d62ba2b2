"""A record that is left out, with the cause. Any stage may reject one, and rejected.csv lists them all."""

from typing import NamedTuple


class Rejection(NamedTuple):
    """A record that is left out of the data, with where it came from and why."""

    position: int  # 0-based, within the whole input
    source: str
    cause: str
    wanted: bool = False  # the study asked for it to be left out
    name: str = ""
    qm9_index: int | None = None

    @property
    def number(self) -> int:
        """The number by which rejected.csv and data.exclude know the record: its QM9 index, or its position from 1."""
        return self.qm9_index or self.position + 1
