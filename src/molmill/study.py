"""The study file, validated. An unknown key is an error."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from molmill.descriptors import fingerprints
from molmill.errors import MolmillError, suggestion

WORKFLOW = (Path(__file__).parent / "workflow").resolve()
BUNDLED = {path.stem: path for path in sorted((WORKFLOW / "studies").glob("*.yaml"))}


def _model_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError("a model's name becomes a folder, so use up to 64 letters, digits, '.', '_' and '-'")
    return name


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("it lists a value twice")
    return values


def _share(value: float) -> float:
    if value >= 1 and not value.is_integer():
        raise ValueError("give a share below 1 or a whole number of structures")
    return value if value < 1 else int(value)


Count = Annotated[int, Field(gt=0, strict=True)]
Share = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True), AfterValidator(_share)]
Geometry = Literal["input", "gaff"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f'unknown key "{key}"{suggestion(str(key), cls.model_fields)}')
        return given


class Data(Section):
    path: str | None = None
    dataset: Literal["qm9", "qm7b"] | None = None
    limit: Count | None = None
    exclude: str | list[Count] | None = None
    units: dict[str, str] = {}
    max_rejected: float = Field(0.05, ge=0, le=1)
    shard_atoms: Count = 32768

    @model_validator(mode="after")
    def _has_source(self) -> Self:
        if not self.path and not self.dataset:
            raise ValueError("give the path of the structures")
        return self


class Split(Section):
    test: Share | None = None
    train: Share | None = None
    folds: int | None = Field(default=None, ge=2, le=100)
    field: str | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(map(bool, (self.test or self.train, self.folds, self.field))) != 1:
            raise ValueError("give one of: test and/or train, folds, field")
        return self


class Steinhardt(Section):
    degrees: list[int] = list(fingerprints.DEGREES)
    cutoffs: list[float] = list(fingerprints.CUTOFFS)
    weights: list[int] = list(fingerprints.WEIGHTS)

    @property
    def names(self) -> list[str]:
        return fingerprints.steinhardt_names(self.degrees, self.cutoffs, self.weights)

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if len(self.names) > fingerprints.MAX_COLUMNS:
            raise ValueError(f"that is {len(self.names)} columns, and the limit is {fingerprints.MAX_COLUMNS}")
        return self


class Coulomb(Section):
    form: Literal["plain", "sorted", "eigenvalues", "random"] = "sorted"
    size: Count | None = None


class Screen(Section):
    structures: Count = 10_000
    trees: Count = 16
    target: str | None = None
    geometry: Geometry | None = None


class LearningCurve(Section):
    sizes: Annotated[list[Count], Field(min_length=1), AfterValidator(_distinct)]
    repeats: Count = 3


class Reference(Section):
    source: str
    values: dict[str, dict[str, dict[Literal["mae", "rmse", "mse", "r2"], float]]]  # by target, then by group


class ModelSection(Section):
    targets: Annotated[list[str], Field(min_length=1), AfterValidator(_distinct)]
    split: Split | None = None
    geometry: Geometry = "input"
    test_geometry: Geometry | None = None
    learning_curve: LearningCurve | None = None
    reference: Reference | None = None
    optional: bool = False


class Forest(ModelSection):
    kind: Literal["forest"]
    select: Any = None
    trees: Count = 32
    inputs_per_node: float = Field(1 / 3, gt=0, le=1)
    leaf_rows: Count = 2
    max_rows: Count = 4_000_000
    sum_to_charge: bool | None = None

    @model_validator(mode="after")
    def _selection(self) -> Self:
        if isinstance(self.select, list) and self.select:
            _distinct([fingerprints.Fingerprint.parse(str(name)) for name in self.select])
        elif self.select not in (None, "paper") and not (type(self.select) is int and self.select > 0):
            raise ValueError('select is a number of fingerprints, "paper", or a list of their names')
        return self


class CoulombNetwork(ModelSection):
    kind: Literal["coulomb"]
    recipe: Literal["fast", "paper"] = "fast"
    epochs: Count | None = None
    steps: Count | None = None
    distribute: bool | None = None
    checkpoint_seconds: float = Field(60, gt=0)


ModelSettings = Annotated[Forest | CoulombNetwork, Field(discriminator="kind")]


class Study(Section):
    title: str | None = None
    data: Data
    seed: int = Field(0, ge=0, strict=True)
    split: Split = Split(test=0.2)
    descriptors: list[Literal["steinhardt", "coulomb"]] = []
    steinhardt: Steinhardt = Steinhardt()
    coulomb: Coulomb = Coulomb()
    screen: Screen = Screen()
    models: dict[Annotated[str, AfterValidator(_model_name)], ModelSettings] = {}

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not self.models and not self.descriptors:
            raise ValueError("it names no models and no descriptors")
        _distinct([name.lower() for name in self.models])
        for name, model in self.models.items():
            if (
                isinstance(model, Forest)
                and isinstance(model.select, int)
                and model.select > len(self.steinhardt.names)
            ):
                raise ValueError(f"models.{name}.select: there are only {len(self.steinhardt.names)} fingerprints")
        return self


def _validate(given: Any, where: str) -> Study:
    """Check a study's content, and list every fault by its dotted key."""
    try:
        return Study.model_validate(given)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            parts = [str(part) for part in fault["loc"]]
            place = ".".join(part for i, part in enumerate(parts) if not (i == 2 and parts[0] == "models"))
            text = fault["msg"].removeprefix("Value error, ")
            if fault["type"].startswith("union_tag"):
                place, text = f"{place}.kind", "must be forest or coulomb"
            elif fault["type"] != "value_error" and not isinstance(fault["input"], dict):
                text += f", not {str(fault['input'])[:60]!r}"
            faults.append(f"{place}: {text}" if place else text)
        raise MolmillError(f"{where}: " + "\n  ".join(faults)) from None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if twice := [key for key in keys if keys.count(key) > 1]:  # YAML would let the second win silently
            raise yaml.MarkedYAMLError(problem=f'the key "{twice[0]}" is given twice', problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise MolmillError(f"{where} is not valid YAML: {error}") from None


def _anchored(study: Study, folder: Path) -> Study:
    """Make the study's paths absolute."""
    paths = {key: getattr(study.data, key) for key in ("path", "exclude")}
    update = {
        key: str((folder / Path(value).expanduser()).absolute())
        for key, value in paths.items()
        if isinstance(value, str) and (key, value) != ("exclude", "uncharacterized")
    }
    return study.model_copy(update={"data": study.data.model_copy(update=update)})


def load_study(name: str, settings: Iterable[str] = (), data: Path | None = None) -> Study:
    """Read a study file or a bundled study. `settings` are KEY=VALUE, and `data` replaces the data's path."""
    path = Path(name) if Path(name).is_file() else BUNDLED.get(name)
    if path is None:
        raise MolmillError(f"{name}: no such study file; the bundled studies are {', '.join(BUNDLED)}")
    content = _parse(path.read_bytes(), name)
    if not isinstance(content, dict):
        raise MolmillError(f"{name}: a study is a YAML mapping with the keys data and models")
    return build_study({"title": path.stem, **content}, name, path.parent, settings, data)


def build_study(
    content: dict[str, Any], name: str, folder: Path, settings: Iterable[str] = (), data: Path | None = None
) -> Study:
    """Apply the command line's changes to a study's content, whose paths are relative to `folder`, and check it."""
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise MolmillError(f"--set {setting}: write KEY=VALUE, as in data.limit=5000")
        _set(content, key, value if key == "data.path" else _parse(value, f"--set {setting}"))
    if data is not None:
        _set(content, "data.path", str(data))
    return _anchored(_validate(content, name), folder)


def _set(content: dict[str, Any], key: str, value: Any) -> None:
    if key in ("data.path", "data.exclude") and isinstance(value, str) and value != "uncharacterized":
        value = str(Path(value).expanduser().absolute())  # typed at the prompt, so relative to it
    *sections, last = key.split(".")
    for section in sections:
        if not isinstance(content.get(section) or {}, dict):
            raise MolmillError(f'--set {key}: "{section}" has no keys below it')
        content[section] = content = dict(content.get(section) or {})  # a copy, as YAML anchors share their nodes
    if sections[-1:] == ["split"]:  # another way to split replaces the study's
        for other in set(content) - ({"test", "train"} if last in ("test", "train") else set()):
            del content[other]
    content[last] = value
