"""Structures as text for other programs. The texts of consecutive batches, joined, are one file."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from molmill.chemistry.calculations import lewis_structures, sybyl_types
from molmill.elements import SYMBOLS
from molmill.formats.mol2 import PROPERTY
from molmill.formats.records import Rejection
from molmill.formats.sdf import ATOM_FIELD
from molmill.record import AROMATIC, READ_FROM, Record
from molmill.structures import Structures

_V2000_MOST = 999  # atoms or bonds
_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")


def placeholders(rejections: Sequence[Rejection]) -> Structures:
    """Structures without atoms that keep the place of rejected records, with the tags `read_from` and `rejected`."""
    records = [Record(name=r.name, tags={READ_FROM: r.source, "rejected": r.cause}) for r in rejections]
    return Structures.from_records(records, [rejection.position for rejection in rejections])


def extxyz(structures: Structures, charges: str | None = None) -> str:
    """The charges are also the column `initial_charges`, which is where ASE and the programs built on it look."""
    return "".join(_extxyz_frame(record, charges) for record in structures.records())


def _extxyz_frame(record: Record, charges: str | None) -> str:
    fields = {re.sub(r"""[\s:="'\\\[\]{}]""", "_", _line(name)): values for name, values in record.atom_fields.items()}
    if (values := _charges(record, charges)) is not None:
        fields.pop("initial_charges", None)
        if not {"charge", "charges"} & {charges}:  # ASE takes those names for charges too
            fields["initial_charges"] = values
    pairs = {"Lattice": " ".join(map(repr, record.cell.tolist()))} if record.cell.any() else {}
    pairs["Properties"] = "species:S:1:pos:R:3" + "".join(f":{name}:R:1" for name in fields)
    pairs |= {"name": record.name} if record.name else {}
    pairs |= _properties(record, "charge") | {"pbc": " ".join("FT"[flag] for flag in record.pbc.tolist())}
    comment = " ".join(f"{_quoted(key)}={_quoted(value)}" for key, value in pairs.items())
    row = "%-2s" + " %15.8f" * 3 + " %.9g" * len(fields) + "\n"
    atoms = zip(_symbols(record), *record.positions.T.tolist(), *(v.tolist() for v in fields.values()), strict=True)
    return f"{len(record.numbers)}\n{comment}\n" + "".join(row % atom for atom in atoms)


def sdf(structures: Structures, charges: str | None = None) -> str:
    """The charges are also `atom.dprop.PartialCharge`. V3000 is used only for what V2000 cannot hold."""
    records = dict(enumerate(structures.records()))
    found = lewis_structures({i: r for i, r in records.items() if len(r.numbers) and not _has_lewis_structure(r)})
    texts = []
    for index, record in records.items():
        assert record.formal_charges is not None
        bonds, formal = found.get(index) or (_own_bonds(record), record.formal_charges.tolist())
        small = max(len(formal), len(bonds)) <= _V2000_MOST and np.abs(record.positions).max(initial=0) < 9999
        title = re.sub(r"^(\$\$\$\$|M  END)", r"_\1", _line(record.name))
        lines = [title, "  molmill           3D", "", *(_v2000 if small else _v3000)(record, bonds, formal), "M  END"]
        items = {
            key: re.sub(r"^(\$\$\$\$|M  END|>)", r"_\1", text)
            for key, text in _properties(record, "total_charge").items()
        }
        columns = dict(record.atom_fields)
        if (values := _charges(record, charges)) is not None:
            columns["PartialCharge"] = values
        for name, values in columns.items():
            if not np.isnan(values).all():
                words = ["n/a" if value != value else f"{value:.9g}" for value in values.tolist()]
                items[ATOM_FIELD + name] = "\n".join(" ".join(words[i : i + 10]) for i in range(0, len(words), 10))
        lines += [f"> <{re.sub('[<>]', '_', _line(key))}>\n{text}\n" for key, text in items.items()]
        texts.append("\n".join([*lines, "$$$$\n"]))
    return "".join(texts)


def _has_lewis_structure(record: Record) -> bool:
    """A mol2 file's bonds are aromatic ones without formal charges, which an SDF's reader could not make sense of."""
    if record.bonds is None or record.formal_charges is None:
        return False
    return AROMATIC not in record.bonds[:, 2] and record.formal_charges.sum() == record.charge


def _v2000(record: Record, bonds: list[list[int]], formal: list[int]) -> list[str]:
    lines = [f"{len(formal):3}{len(bonds):3}  0  0  0  0  0  0  0  0999 V2000"]
    for symbol, (x, y, z) in zip(_symbols(record), record.positions.tolist(), strict=True):
        lines.append(f"{x:10.4f}{y:10.4f}{z:10.4f} {symbol:<3} 0  0  0  0  0  0  0  0  0  0  0  0")
    lines += [f"{first + 1:3}{second + 1:3}{order:3}  0" for first, second, order in bonds]
    return lines + [f"M  CHG  1{atom:4}{charge:4}" for atom, charge in enumerate(formal, 1) if charge]


def _v3000(record: Record, bonds: list[list[int]], formal: list[int]) -> list[str]:
    lines = ["BEGIN CTAB", f"COUNTS {len(formal)} {len(bonds)} 0 0 0", "BEGIN ATOM"]
    atoms = zip(_symbols(record), record.positions.tolist(), formal, strict=True)
    for atom, (symbol, (x, y, z), charge) in enumerate(atoms, 1):
        lines.append(f"{atom} {symbol} {x:.6f} {y:.6f} {z:.6f} 0" + f" CHG={charge}" * bool(charge))
    rows = [f"{bond} {order} {first + 1} {second + 1}" for bond, (first, second, order) in enumerate(bonds, 1)]
    lines += ["END ATOM", *(["BEGIN BOND", *rows, "END BOND"] if rows else ()), "END CTAB"]
    return ["  0  0  0     0  0            999 V3000", *(f"M  V30 {line}" for line in lines)]


def mol2(structures: Structures, charges: str | None = None) -> str:
    """The charges are the charge column. Other fields of atoms have no place; those of structures become comments."""
    records = dict(enumerate(structures.records()))
    found = sybyl_types({index: record for index, record in records.items() if len(record.numbers)})
    texts = []
    for index, record in records.items():
        symbols, values = _symbols(record), _charges(record, charges)
        own = [
            (first, second, "ar" if order == AROMATIC else str(order)) for first, second, order in _own_bonds(record)
        ]
        types, bonds = found.get(index) or (symbols, own)
        lines = [
            f"{PROPERTY} {_line(key).replace(':', '_')}: {text}"
            for key, text in _properties(record, "total_charge").items()
        ]
        lines = [
            line.replace("@<TRIPOS>", "@ <TRIPOS>") for line in [*lines, _line(record.name).lstrip("#") or "*****"]
        ]
        lines[-1:] = ["@<TRIPOS>MOLECULE", lines[-1], f"{len(symbols)} {len(bonds)} 1 0 0", "SMALL"]
        lines += ["NO_CHARGES" if values is None else "USER_CHARGES", "", "@<TRIPOS>ATOM"]
        column = np.zeros(len(symbols)) if values is None else values
        for atom, (symbol, (x, y, z), kind, charge) in enumerate(
            zip(symbols, record.positions, types, column, strict=True), 1
        ):
            lines.append(
                f"{atom:7} {symbol + str(atom):<8} {x:10.4f} {y:10.4f} {z:10.4f} {kind:<6} 1 UNL1 {charge:10.6f}"
            )
        lines += ["@<TRIPOS>BOND", *(f"{i:6} {a + 1:5} {b + 1:5} {kind}" for i, (a, b, kind) in enumerate(bonds, 1))]
        texts.append("\n".join([*lines, "@<TRIPOS>SUBSTRUCTURE", "     1 UNL1 1", "", ""]))
    return "".join(texts)


def _properties(record: Record, charge_key: str) -> dict[str, str]:
    """What is known of the whole structure, each on one line."""
    tags = {key: _line(text).strip() for key, text in record.tags.items() if key.lower() != "name"}
    state = {charge_key: f"{record.charge:g}"} | (
        {"multiplicity": str(record.multiplicity)} if record.multiplicity else {}
    )
    return (
        {key: text for key, text in tags.items() if text} | {key: repr(v) for key, v in record.fields.items()} | state
    )


def _charges(record: Record, name: str | None) -> np.ndarray | None:
    """A structure that lacks any of them has none, so that no program takes a missing charge for zero."""
    values = record.atom_fields.get(name or "")
    return None if values is None or not len(values) or np.isnan(values).any() else values


def _own_bonds(record: Record) -> list[list[int]]:
    return [] if record.bonds is None else record.bonds.tolist()


def _symbols(record: Record) -> list[str]:
    return [SYMBOLS[number] for number in record.numbers.tolist()]


def _line(text: str) -> str:
    return _CONTROL.sub(" ", text)


def _quoted(text: str) -> str:
    if re.fullmatch(r"[\w.:+-]+", text):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", _line(text)) + '"'


WRITERS: dict[str, Callable[[Structures, str | None], str]] = {
    ".extxyz": extxyz,
    ".xyz": extxyz,
    ".sdf": sdf,
    ".mol2": mol2,
}
