"""`results.json`, which a run writes last, and the lists of finished work in the same format."""

from pathlib import Path
from typing import Any

from sos_lightning.errors import UserError, require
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


def read_index(path: Path, key: str) -> dict[str, dict[str, Any]]:
    """The stages in `stages.json`, or the runs in `sweep.json`."""
    entries = read_results(path).get(key)
    if not isinstance(entries, dict) or not all(isinstance(e, dict) for e in entries.values()):
        raise UserError(f"{path} lists no {key}")
    return entries
