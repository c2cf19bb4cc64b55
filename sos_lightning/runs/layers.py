"""Config files, the chains of their `base:` files, and flags, as the layers to merge."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sos_lightning.errors import UserError, require
from sos_lightning.files.settings import read_yaml
from sos_lightning.files.shipped import find_config_from
from sos_lightning.runs.folder import RunFolder
from sos_lightning.runs.merging import Layer, Word
from sos_lightning.runs.settings import ROOT, Settings, get, relocated, with_values

SECTIONS = ("trainer", "checkpoint", "model", "data")


def config_layers(path: Path, above: tuple[Path, ...] = ()) -> list[Layer]:
    """The deepest base first. `above` are the files that rest on this one."""
    require(path.resolve() not in above, f"{path} is, through `base`, its own base")
    settings = read_yaml(path)
    if owner := RunFolder.holding(path):  # a run's own config repeats the run in a new folder
        settings = with_values(relocated(owner.settings(), owner.path), {ROOT: None})
    base = settings.pop("base", None)
    for name in SECTIONS:
        is_section = isinstance(settings.get(name), dict | str | None)
        require(is_section, f"{path}: `{name}` must hold settings, each as `key: value`")
    layer = Layer(settings, path.parent)
    if base is None:
        return [layer]
    require(isinstance(base, str), f"{path}: `base` must be one config's name or path")
    try:
        found = find_config_from(path, base)
    except UserError as error:
        raise UserError(f"{path}: base: {error}") from error
    return [*config_layers(found, (*above, path.resolve())), layer]


def flag_layers(arguments: Sequence[str]) -> Iterator[Layer]:
    """One for each `--KEY=VALUE` or `--KEY VALUE`."""
    words = iter(arguments)
    for word in words:
        require(word.startswith("--"), f"unrecognized arguments: {word}")
        key, equals, value = word[2:].partition("=")
        if not equals:
            value = next(words, "--")
            require(not value.startswith("--"), f"{word} needs a value")
        yield Layer({key: Word(value)})


def over_stored(stored: Settings, layers: list[Layer]) -> list[Layer]:
    """A checkpoint's settings, then `layers`.

    Passing through a base of another class drops the stored settings that this class does not
    take, so those come again at the end.
    """
    again, configs = {}, [layer.settings for layer in layers]
    for section in ("model", "data"):
        named = [name for one in configs if (name := get(one, f"{section}.class_path"))]
        if len(set(named)) > 1 and named[-1] == get(stored, f"{section}.class_path"):
            parts = [get(one, f"{section}.init_args") or one.get(section) or {} for one in configs]
            kept = stored[section]["init_args"].items()
            unwritten = {key: value for key, value in kept if not any(key in x for x in parts)}
            again[section] = {"init_args": unwritten}
    return [Layer(with_values(stored, {ROOT: None})), *layers, Layer(again)]
