"""From a YAML file and the command line's changes to a checked study."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from molmill.errors import MolmillError
from molmill.models.kinds import KINDS
from molmill.study.data import Data
from molmill.study.overrides import with_value
from molmill.study.schema import Study

WORKFLOW = (Path(__file__).parents[1] / "workflow").resolve()
SNAKEMAKE_MODULE = str(WORKFLOW / "module.smk")  # the rules, for a user's own workflow
BUNDLED = {path.stem: path for path in sorted((WORKFLOW / "studies").glob("*.yaml"))}


def load_study(name: str, settings: Iterable[str] = (), data: Path | None = None) -> Study:
    """Read a study file or a bundled study. `settings` are KEY=VALUE, and `data` replaces the data's path."""
    path = Path(name) if Path(name).is_file() else BUNDLED.get(name)
    if path is None:
        raise MolmillError(f"{name}: no such study file; the bundled studies are {', '.join(BUNDLED)}")
    content = _parse_yaml(path.read_bytes(), name)
    if not isinstance(content, dict):
        raise MolmillError(f"{name}: a study is a YAML mapping with the keys data and models")
    return build_study({"title": path.stem, **content}, name, path.parent, settings, data)


def build_study(
    content: dict[str, Any], name: str, folder: Path, settings: Iterable[str] = (), data: Path | None = None
) -> Study:
    """Apply the command line's changes to a study's content, whose paths are relative to `folder`, and check it."""
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise MolmillError(f"--set {setting}: write KEY=VALUE, as in data.limit=5000")
        is_verbatim = key in ("data.path", "data.labels")  # a file's name need not be valid YAML
        content = with_value(content, key, text if is_verbatim else _parse_yaml(text, f"--set {setting}"))
    if data is not None:
        content = with_value(content, "data.path", str(data))
    try:
        study = Study.model_validate(content)
    except ValidationError as error:
        raise MolmillError(f"{name}: " + "\n  ".join(map(_fault_in_words, error.errors()))) from None
    return study.model_copy(update={"data": study.data.anchored(folder)})


def data_section(source: Path, settings: Sequence[str]) -> Data:
    """For a command that only reads, return its input with the keys that `--set data.KEY=VALUE` gives."""
    for setting in settings:
        if not setting.startswith("data."):
            raise MolmillError(f"--set {setting}: here only the keys of data apply, as in data.stride=10")
    return build_study({"descriptors": ["steinhardt"]}, "--set", Path(), settings, source).data


def _fault_in_words(fault: ErrorDetails) -> str:
    """Name one of pydantic's findings by its dotted key."""
    keys = [str(part) for part in fault["loc"]]
    if keys[:1] == ["models"]:
        del keys[2:3]  # pydantic puts the kind after the model's name

    text = fault["msg"].removeprefix("Value error, ")
    if fault["type"].startswith("union_tag"):
        *others, last = KINDS
        keys.append("kind")
        text = f"must be {', '.join(others)} or {last}"
    elif fault["type"] != "value_error" and not isinstance(fault["input"], dict):
        text += f", not {str(fault['input'])[:60]!r}"
    return f"{'.'.join(keys)}: {text}" if keys else text


class _LoaderOfUniqueKeys(yaml.SafeLoader):
    """YAML would silently let the second of two equal keys win."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        repeated = [key for key in keys if keys.count(key) > 1]
        if repeated:
            raise yaml.MarkedYAMLError(problem=f'the key "{repeated[0]}" is given twice', problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _LoaderOfUniqueKeys)
    except yaml.YAMLError as error:
        raise MolmillError(f"{where} is not valid YAML: {error}") from None
