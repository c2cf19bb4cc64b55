"""Run a recipe's stages in order. The same line again skips what is finished and resumes the rest.

Further options change the recipe: --VARIABLE VALUE, or --STAGE.OPTION VALUE for an option of one
stage's command, such as --pretrain.trainer.max_steps 500.
"""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sos_lightning.cli.main import prepare
from sos_lightning.cli.parsing import Parser
from sos_lightning.cli.printing import show_accuracy
from sos_lightning.errors import require
from sos_lightning.files.shipped import find_recipe
from sos_lightning.runs.recipe import read_recipe


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("run", __doc__)
    parser.add_argument("recipe", help="a file, or the name of a shipped recipe such as demo")
    parser.add_argument("--out", type=Path, help="the run's folder (default: logs/RECIPE)")
    own, overrides = _split(arguments)
    parsed = parser.parse_args(own)
    require(
        "TORCHELASTIC_RUN_ID" not in os.environ and int(os.environ.get("SLURM_PROCID", 0)) == 0,
        "`run` is one process: start `fit` under torchrun or srun, or set STAGE.trainer.devices",
    )
    path = find_recipe(parsed.recipe)
    parsed.out = parsed.out or Path("logs", path.stem)
    parsed.stages = read_recipe(path, overrides)
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    from sos_lightning.runs.runner import run_recipe

    results = run_recipe(parsed.stages, parsed.out, prepare)
    lines = {}
    for name, summary in results["stages"].items():
        if teachers := summary.get("teachers"):
            lines["teachers"] = show_accuracy(teachers["within_limits"])
        if "interval" in summary:
            lines[name] = f"{show_accuracy(summary)} on {summary['problems']:,} problems"
        elif "test/reward" in summary.get("metrics", {}):
            lines[name] = f"test reward {summary['metrics']['test/reward']:.3f}"
    print("", *(f"{name:<10} {line}" for name, line in lines.items()), sep="\n")
    print(f"The results are in {parsed.out / 'results.json'}")
    if (parsed.out / "model").is_dir():
        print(f"The model is in {parsed.out / 'model'}")
    return results


def _split(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The command's own arguments, and the overrides, as `--key value` or `key=value`."""
    own, overrides = [], {}
    remaining = iter(arguments)
    for argument in remaining:
        key, equals, value = argument.removeprefix("--").partition("=")
        if argument == "--out":
            own += [argument, next(remaining, "--")]
        elif key in ("out", "help") or not (argument.startswith("--") or (equals and own)):
            own.append(argument)
        else:
            overrides[key] = value if equals else next(remaining, "")
            require(overrides[key], f"--{key} needs a value")
    return own, overrides
