"""Read settings, and compare those that made a folder with the ones now asked for."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

import yaml

from sos_lightning.errors import UserError, require
from sos_lightning.files.decoding import read_text

_SHOWN = 5
_UNSET = object()


class Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would keep the last alone."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise yaml.YAMLError(f"line {line} repeats the key {key.value!r}")
                seen.add(key.value)
        return node


class _Dumper(yaml.SafeDumper):
    pass


# As for LightningCLI, `1e-3` is a number, so the text "1e-3" is written in quotes. A date is text.
_EXPONENT = re.compile(r"[-+]?\d[\d_]*(\.[\d_]*)?[eE][-+]?\d+$")
Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789"))
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789"))
Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_str(str(text)))


def dump_yaml(settings: Any) -> str:
    """Text that `read_yaml` and LightningCLI both read back as `settings`."""
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False)


def as_yaml(text: str) -> Any:
    """What `text` stands for without quotes."""
    try:
        return yaml.load(str(text), Loader)
    except (yaml.YAMLError, ValueError):
        return text


def is_ambiguous(text: str) -> bool:
    """Whether `text` would be something else without its quotes."""
    try:
        float(text)  # jsonargparse takes more for a number than YAML does, such as 09
    except ValueError:
        return bool(text.strip()) and not isinstance(as_yaml(text), str)
    return True


def escaped(text: str, reference: str) -> str:
    """For OmegaConf: `${` is text, unless the pattern `reference` follows it."""
    return re.sub(rf"(\\*)\$\{{(?!{reference})", r"\1\1\\${", text)


def each_text(value: Any, change: Callable[[str], Any]) -> Any:
    if type(value) is dict:
        return {key: each_text(item, change) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(each_text(item, change) for item in value)
    return change(value) if isinstance(value, str) and not isinstance(value, Enum) else value


def read_yaml(path: Path, loader: type[Loader] = Loader) -> dict[str, Any]:
    text = io.StringIO(read_text(path))
    text.name = str(path)  # for PyYAML's errors
    try:
        settings = yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    require(isinstance(settings, dict), f"{path} holds no settings")
    return settings


def flatten(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a": {"b": [{"c": 1}]}}` becomes `{"a.b.0.c": 1}`. A list of plain values stays whole."""
    return dict(leaf for key, value in mapping.items() for leaf in _leaves(str(key), value))


def require_same(old: Mapping[str, Any], new: Mapping[str, Any], where: str | Path) -> None:
    """Raise a `UserError` that says which settings differ from those that made `where`."""
    old, new = flatten(old), flatten(new)
    changes = [
        f"{key} was {_show(before)} and is now {_show(after)}"
        for key in {**old, **new}
        # Comparing the text too lets NaN equal itself.
        if (before := old.get(key, _UNSET)) != (after := new.get(key, _UNSET))
        and repr(before) != repr(after)
    ]
    if changes:
        more = f"; and {len(changes) - _SHOWN} more" if len(changes) > _SHOWN else ""
        raise UserError(
            f"{where} was made with other settings: {'; '.join(changes[:_SHOWN])}{more}. "
            "Use the same settings, or another folder"
        )


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple):
        value = list(value)  # as it comes back from JSON or YAML
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping) and value:
        for name, item in value.items():
            yield from _leaves(f"{key}.{name}", item)
    else:
        yield key, value


def _show(value: Any) -> str:
    return "unset" if value is _UNSET else repr(value)
