"""Typed objects as plain JSON values and back, so that what one job stores is checked when another reads it."""

import json
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


def as_json(value: Any) -> Any:
    """Turn a dataclass, with all that it holds, into the dicts and lists that reading its JSON would give."""
    return json.loads(json.dumps(_adapter(value.__class__).dump_python(value)))


def from_json(expected: type[T], content: Any) -> T:
    """Rebuild an object of the expected type from what `as_json` gave. Keys that the type lacks are ignored."""
    return _adapter(expected).validate_python(content)  # type: ignore[arg-type]


@cache
def _adapter(expected: type) -> TypeAdapter[Any]:
    return TypeAdapter(expected)
