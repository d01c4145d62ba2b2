"""From a YAML file and the command line's changes to a checked study."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from molmill.errors import MolmillError
from molmill.study.data import Data, changed_paths, is_path
from molmill.study.schema import Study

WORKFLOW = (Path(__file__).parents[1] / "workflow").resolve()
BUNDLED = {path.stem: path for path in sorted((WORKFLOW / "studies").glob("*.yaml"))}
_GOES_WITH = {
    "test": ("train", "latest"),
    "train": ("test",),
    "latest": ("test",),
    "folds": (),
    "field": ("tested",),
    "tested": ("field",),
}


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
                place, text = f"{place}.kind", "must be graph, forest or coulomb"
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
        _set(content, key, value if key in ("data.path", "data.labels") else _parse(value, f"--set {setting}"))
    if data is not None:
        _set(content, "data.path", str(data))
    study = _validate(content, name)
    return study.model_copy(update={"data": study.data.anchored(folder)})


def data_section(source: Path, settings: Sequence[str]) -> Data:
    """For a command that only reads: its input, with the keys that `--set data.KEY=VALUE` gives."""
    for setting in settings:
        if not setting.startswith("data."):
            raise MolmillError(f"--set {setting}: here only the keys of data apply, as in data.stride=10")
    return build_study({"descriptors": ["steinhardt"]}, "--set", Path(), settings, source).data


def _set(content: dict[str, Any], key: str, value: Any) -> None:
    if key.startswith("data.") and is_path(key.removeprefix("data."), value):
        # It was typed at the prompt, so it is relative to that.
        value = changed_paths(value, lambda path: str(Path(path).expanduser().absolute()))
    if key == "data.test" and isinstance(content.get("split"), dict):  # it too replaces the study's way to split
        content["split"] = {name: kept for name, kept in content["split"].items() if name == "group"}
    *sections, last = key.split(".")
    for section in sections:
        if not isinstance(content.get(section) or {}, dict):
            raise MolmillError(f'--set {key}: "{section}" has no keys below it')
        content[section] = content = dict(content.get(section) or {})  # a copy, as YAML anchors share their nodes
    if sections[-1:] == ["split"] and last in _GOES_WITH:  # another way to split replaces the study's
        for other in set(content) - {"group", *_GOES_WITH[last]}:
            del content[other]
    content[last] = value
