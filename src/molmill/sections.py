"""What every section of a study file shares: an unknown key is an error, and some checked types of value."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from molmill.errors import suggestion


def without_repeats(values: list[Any]) -> list[Any]:
    """Check that a list holds each value once, and return it."""
    if len(set(values)) < len(values):
        raise ValueError("it lists a value twice")
    return values


def _share_or_count(value: float) -> float:
    if value >= 1 and not value.is_integer():
        raise ValueError("give a share below 1 or a whole number of structures")
    return value if value < 1 else int(value)


Count = Annotated[int, Field(gt=0, strict=True)]
Share = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True), AfterValidator(_share_or_count)]


class Section(BaseModel):
    """A mapping in a study file. It cannot be changed once it is checked."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f'unknown key "{key}"{suggestion(str(key), cls.model_fields)}')
        return given
