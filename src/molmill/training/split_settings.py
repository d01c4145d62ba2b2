"""The `split` section of a study."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, model_validator

from molmill.sections import Section, Share

GROUPINGS = ("skeleton", "bonds", "none")  # any other `group` is a field


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class Split(Section):
    """Which structures are tested, and which ones must stay on one side together."""

    test: Share | None = None
    train: Share | None = None
    folds: int | None = Field(default=None, ge=2, le=100)
    field: str | None = None
    tested: Annotated[list[StrictBool | StrictFloat | str], BeforeValidator(_listed)] | None = None  # values of `field`
    latest: str | None = None  # a field of dates
    group: str | None = None  # one of GROUPINGS, or a field

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.tested is not None and (not self.field or self.folds):
            raise ValueError("tested lists the values of field that are tested, so it needs field, and no folds")
        if self.latest and (self.train or self.folds or self.field):
            raise ValueError("latest goes only with test, the share of the latest structures to test")
        if (self.test or self.train) and (self.folds or self.field):
            raise ValueError("give one of: test and/or train, folds, field")
        return self

    @property
    def is_stated(self) -> bool:
        """Whether it says what is tested."""
        return any((self.test, self.train, self.folds, self.field, self.latest))

    @property
    def fields(self) -> dict[str, str]:
        """The data's fields that it reads, by the key that names each."""
        named = {"field": self.field, "latest": self.latest, "group": None if self.group in GROUPINGS else self.group}
        return {key: name for key, name in named.items() if name}
