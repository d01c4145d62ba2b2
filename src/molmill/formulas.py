"""Arithmetic that is written once, in plain Python, and then differentiated and compiled.

A formula takes some lists of values and returns some lists of values, using only +, -, * and `inverse_root`. Called
with torch tensors, it is its own reference. Called with `Term`s, it records what it does as a program, and
`lanes.run_program` turns that into straight-line vector code. So no derivative of a formula is written by hand.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xxhash

Values = list[Any]  # terms or tensors, which stand for the rows of one array
Formula = Callable[..., Sequence[Values]]


class Place(NamedTuple):
    """A row of one of the arrays that a program is given."""

    array: int
    row: int


@dataclass(frozen=True, eq=False)
class Term:
    """A value that a formula has computed. The operands of "read" are a `Place`, and otherwise terms and numbers."""

    operation: str  # "read", "add", "multiply" or "inverse_root"
    operands: tuple[Any, ...]

    def __add__(self, other: "Term | float") -> "Term":
        return self if other == 0 else Term("add", (self, other))

    def __mul__(self, other: "Term | float") -> "Term":
        return self if other == 1 else Term("multiply", (self, other))

    def __neg__(self) -> "Term":
        return self * -1

    def __sub__(self, other: "Term | float") -> "Term":
        return self + -other

    def __rsub__(self, other: float) -> "Term":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Program = list[tuple[Place, Term]]  # each term is added to what is in its place
PROGRAMS: dict[str, Program] = {}  # all that were recorded, by a digest of what they do


def inverse_root(value: Any) -> Any:
    """Return one over the square root of a term or a tensor."""
    return Term("inverse_root", (value,)) if isinstance(value, Term) else value**-0.5


def result_rows(formula: Formula, rows: Sequence[int]) -> list[int]:
    """Return how many rows each result of a formula has, if its inputs have so many."""
    return [len(result) for result in formula(*_inputs(rows))]


def record_values(formula: Formula, rows: Sequence[int]) -> str:
    """Record a formula whose inputs have so many rows, and return the program's name.

    The program's arrays are the inputs, and then the results.
    """
    return _named(_placed(formula(*_inputs(rows)), first_array=len(rows)))


def record_gradients(formula: Formula, rows: Sequence[int], wanted: Sequence[bool]) -> str:
    """Differentiate a formula in reverse mode, and return the program's name.

    The program's arrays are the inputs, the gradients by the results, and then the gradients by the inputs. It writes
    only the `wanted` ones of those.
    """
    inputs = _inputs(rows)
    results = formula(*inputs)
    gradients: dict[Term, Any] = {}
    for place, result in _placed(results, first_array=len(rows)):
        gradients[result] = gradients.get(result, 0) + Term("read", place)
    for term in reversed(in_order(list(gradients))):
        for operand, slope in _slopes(term):
            gradients[operand] = gradients.get(operand, 0) + gradients[term] * slope

    asked = [terms if is_wanted else [] for terms, is_wanted in zip(inputs, wanted, strict=True)]
    places = _placed(asked, first_array=len(rows) + len(results))
    return _named([(place, gradients[term]) for place, term in places if term in gradients])


def in_order(results: Sequence[Term]) -> list[Term]:
    """List every term that the results depend on, each after its operands."""
    listed: dict[Term, None] = {}
    pending = list(reversed(results))
    while pending:
        missing = [operand for operand in pending[-1].operands if isinstance(operand, Term) and operand not in listed]
        if missing:
            pending += reversed(missing)
        else:
            listed[pending.pop()] = None
    return list(listed)


def _inputs(rows: Sequence[int]) -> list[Values]:
    return [[Term("read", Place(array, row)) for row in range(count)] for array, count in enumerate(rows)]


def _placed(arrays: Sequence[Values], first_array: int) -> Program:
    return [
        (Place(array, row), term) for array, terms in enumerate(arrays, first_array) for row, term in enumerate(terms)
    ]


def _slopes(term: Term) -> list[tuple[Term, Any]]:
    """Pair each operand that is a term with the derivative by it."""
    if term.operation == "read":
        return []
    if term.operation == "add":
        slopes: Sequence[Any] = (1, 1)
    elif term.operation == "multiply":
        slopes = term.operands[::-1]
    else:
        slopes = (-0.5 * term * term * term,)
    return [(operand, slope) for operand, slope in zip(term.operands, slopes, strict=True) if isinstance(operand, Term)]


def _named(program: Program) -> str:
    """The name follows from the content, so numba's cache never gives a kernel of an edited formula."""
    labels: dict[Term, str] = {}
    lines = []
    for term in in_order([term for _, term in program]):
        labels[term] = f"#{len(labels)}"
        lines.append((term.operation, [labels.get(operand, operand) for operand in term.operands]))
    name = xxhash.xxh3_64_hexdigest(repr((lines, [(place, labels[term]) for place, term in program])).encode())
    PROGRAMS[name] = program
    return name
