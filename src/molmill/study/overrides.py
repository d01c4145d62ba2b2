"""The command line's changes to a study: `--set KEY=VALUE`."""

from pathlib import Path
from typing import Any

from molmill.errors import MolmillError
from molmill.study.data import changed_paths, is_path

# Setting a key of `split` replaces the study's way to split. Only `group` stays, and the keys that go with the new one.
_COMPANION_SPLIT_KEYS = {
    "test": ("train", "latest"),
    "train": ("test",),
    "latest": ("test",),
    "folds": (),
    "field": ("tested",),
    "tested": ("field",),
}


def with_value(content: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Return a study's content with a dotted key set. The content itself is left as it is."""
    if key.startswith("data.") and is_path(key.removeprefix("data."), value):
        # It was typed at the prompt, so it is relative to the working folder and not to the study file.
        value = changed_paths(value, lambda path: str(Path(path).expanduser().absolute()))

    changed = dict(content)
    if key == "data.test" and isinstance(changed.get("split"), dict):
        _keep_only(changed, "split", ())

    # Each section on the way down is copied, since YAML's anchors let several keys share one.
    *section_names, name = key.split(".")
    section = changed
    for depth, section_name in enumerate(section_names, 1):
        inner = section.get(section_name) or {}
        if not isinstance(inner, dict):
            raise MolmillError(f'--set {key}: "{section_name}" has no keys below it')
        section[section_name] = dict(inner)
        if depth == len(section_names) and section_name == "split" and name in _COMPANION_SPLIT_KEYS:
            _keep_only(section, "split", _COMPANION_SPLIT_KEYS[name])
        section = section[section_name]
    section[name] = value
    return changed


def _keep_only(parent: dict[str, Any], name: str, companions: tuple[str, ...]) -> None:
    parent[name] = {key: value for key, value in parent[name].items() if key == "group" or key in companions}
