"""One data block of a small crystal's CIF, as plain texts and numbers."""

import re
from types import ModuleType
from typing import Any, NamedTuple

from molmill.elements import NUMBERS

_WANTED_LOOPS = ("_atom_site_", "_symmetry_", "_space_group_")


class Block(NamedTuple):
    """What a data block says, by tags in lower case and with an underscore for the dot of newer dictionaries."""

    items: dict[str, str]  # its single values, with their quotes
    loops: dict[str, list[str]]  # the columns of its sites and its symmetry
    syntax: ModuleType  # gemmi.cif, which is imported only once a CIF is read

    @classmethod
    def parse(cls, text: str) -> "Block":
        """Let gemmi parse the text of one block."""
        from gemmi import cif

        items: dict[str, str] = {}
        loops: dict[str, list[str]] = {}
        item: Any
        for item in cif.read_string(text, 0)[0]:
            if pair := item.pair:
                items[pair[0].lower().replace(".", "_")] = pair[1]
            elif loop := item.loop:
                tags = [tag.lower().replace(".", "_") for tag in loop.tags]
                if tags and tags[0].startswith(_WANTED_LOOPS) and "_aniso_" not in tags[0]:
                    values = loop.values
                    loops |= {tag: values[place :: len(tags)] for place, tag in enumerate(tags)}
        return cls(items, loops, cif)

    def texts(self, tag: str) -> list[str]:
        """Return a tag's values without their quotes. A missing value is empty, and a missing tag has none."""
        return list(map(self.syntax.as_string, self._values(tag)))

    def text(self, *tags: str) -> str:
        """Return the first single value that any of these tags has, or an empty text."""
        for tag in tags:
            values = self._values(tag)
            if len(values) == 1 and (text := self.syntax.as_string(values[0]).strip()) not in ("", "?"):
                return text
        return ""

    def numbers(self, tag: str) -> list[float]:
        """Return a tag's values without their standard uncertainties, and with NaN for a missing one."""
        return [self.syntax.as_number(value.strip("'\" ")) for value in self._values(tag)]

    def _values(self, tag: str) -> list[str]:
        return self.loops.get(tag) or ([self.items[tag]] if tag in self.items else [])

    def site_name(self, site: int) -> str:
        """Name a 0-based site for a message."""
        labels = self.texts("_atom_site_label")[site : site + 1]
        return f"site {site + 1}" + "".join(f" ({label[:20]})" for label in labels)

    def formula(self) -> dict[int, float]:
        """Return the atoms in a formula unit by atomic number, which is empty if the block states no formula."""
        terms = re.findall(r"([A-Z][a-z]?)(\d+\.?\d*)?", self.text("_chemical_formula_sum"))
        return {NUMBERS[symbol]: float(amount or 1) for symbol, amount in terms if symbol in NUMBERS}
