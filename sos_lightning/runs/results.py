"""`results.json`, which a run writes last."""

from pathlib import Path
from typing import Any

from sos_lightning.errors import require
from sos_lightning.files.atomic import read_json, write_json
from sos_lightning.files.versions import FORMAT_VERSIONS, check_version

RESULTS = "results.json"


def write_results(path: Path, results: dict[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSIONS["results"], **results})


def read_results(path: Path) -> dict[str, Any]:
    results = read_json(path)
    require(isinstance(results, dict), f"{path} holds no results")
    check_version("results", results.pop("format_version", None), path)
    return results


def require_unused(folder: Path, marker: str) -> None:
    """Refuse a folder that holds other things than one of our runs, which has a `marker` file."""
    visible = folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir())
    require(
        not visible or (folder / marker).is_file(),
        f"{folder} is not empty and holds no run of this kind: choose another folder",
    )
