"""A recipe over arms, seeds or other values: one ordinary run folder for each combination."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from sos_lightning.errors import require
from sos_lightning.runs.results import read_index, write_results

SWEEP = "sweep.json"
ARM = "arm"


def combinations(axes: Sequence[str], arms: Sequence[str] = ()) -> dict[str, dict[str, str]]:
    """`["seed=0,1", "x=a"]` gives the values of the folders `seed=0,x=a` and `seed=1,x=a`."""
    values = {ARM: list(arms)} if arms else {}
    for axis in axes:
        key, _, listed = axis.partition("=")
        require(key and all(listed.split(",")), f"--sweep takes KEY=VALUE,VALUE,..., not {axis!r}")
        require(key not in values, f"the sweep has {key} twice")
        values[key] = listed.split(",")
    runs = [
        dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())
    ]
    return {quote(",".join(map("=".join, run.items())), safe="=,"): run for run in runs}


def record_sweep(folder: Path, runs: Mapping[str, Mapping[str, str]]) -> None:
    """Runs from an earlier line stay listed, so a sweep can grow by a seed."""
    earlier = read_index(folder / SWEEP, "runs") if (folder / SWEEP).is_file() else {}
    if earlier.keys() <= runs.keys():  # in this line's order, whose first arm is the baseline
        earlier = {}
    write_results(folder / SWEEP, {"runs": {**earlier, **runs}})
