"""Configs and recipes that come with the package."""

import os
from pathlib import Path

from sos_lightning.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries `configs/` as `shipped/`.
CONFIGS = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent / "configs"


def find_config(name: str) -> Path:
    names = {
        path.relative_to(CONFIGS).with_suffix("").as_posix(): path
        for path in CONFIGS.glob("*/*.yaml")
        if path.parent.name != "recipes"
    }
    return _find("config", name, names)


def find_config_from(file: Path, name: str) -> Path:
    """The config that another file names: one beside it, or else a shipped one.

    In a copy of `configs/`, `countdown3/apa` is the copy, with its edits.
    """
    copy = Path(os.path.normpath(file.parent / ".." / f"{name}.yaml"))
    for path in (file.parent / name, file.parent / f"{name}.yaml", *[copy] * ("/" in name)):
        if path.is_file() and not path.samefile(file):
            return path
    return find_config(name)


def find_recipe(name: str) -> Path:
    return _find("recipe", name, {path.stem: path for path in CONFIGS.glob("recipes/*.yaml")})


def _find(kind: str, name: str, shipped: dict[str, Path]) -> Path:
    if Path(name).is_file():
        return Path(name)
    if name not in shipped:
        near = Path(name).parent  # its folder's files are named, and of the others the folders
        paths = map(Path, shipped)
        listed = sorted(
            {str(one) if one.parent in (near, Path()) else f"{one.parent}/*" for one in paths}
        )
        raise UserError(f"there is no {kind} file {name}; the shipped ones are {', '.join(listed)}")
    return shipped[name]


def locate(source: str) -> str:
    """`shipped:NAME` is a file among the configs, wherever the package is installed."""
    name = source.removeprefix("shipped:")
    return source if name == source else str(CONFIGS / name)
