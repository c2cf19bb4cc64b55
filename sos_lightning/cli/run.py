"""Run a recipe's stages in order. The same line again skips what is finished and resumes the rest.

Further options change the recipe: --VARIABLE VALUE, or --STAGE.OPTION VALUE for an option of one
stage's command, such as --pretrain.trainer.max_steps 500.
"""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sos_lightning.cli.main import importing, prepare
from sos_lightning.cli.parsing import Parser, positive
from sos_lightning.cli.printing import printable, show_accuracy
from sos_lightning.errors import require
from sos_lightning.files.atomic import read_json
from sos_lightning.files.lock import locked, require_unused
from sos_lightning.files.shipped import find_recipe
from sos_lightning.runs.recipe import CHOSEN, Stage, read_arms, read_recipe, with_overrides
from sos_lightning.runs.sweep import ARM, SWEEP, combinations, record_sweep

Overrides = dict[str, str]
_NO_GAIN = "kept its starting model, which no trained one reached in validation"


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("run", __doc__)
    parser.add_argument("recipe", help="a file, or the name of a shipped recipe such as demo")
    parser.add_argument("--out", type=Path, help="the run's folder (default: logs/RECIPE)")
    parser.add_argument(
        "--sweep",
        action="append",
        metavar="KEY=A,B",
        help="run once for each value, such as seed=0,1,2; given twice, for each combination",
    )
    parser.add_argument(
        "--arm",
        metavar="NAME [KEY=VALUE ...]",
        help="run a variant with overrides of its own, or one of the recipe's arms; can be "
        "repeated, and each is compared with the first",
    )
    parser.add_argument(
        "--jobs", type=positive, help="the most runs at once (default: one for each core)"
    )
    own, overrides, given_arms = _split(arguments)
    parsed = parser.parse_args(own)
    require(
        "TORCHELASTIC_RUN_ID" not in os.environ and int(os.environ.get("SLURM_PROCID", 0)) == 0,
        "`run` is one process: start `fit` under torchrun or srun, or set STAGE.trainer.devices",
    )
    path = find_recipe(parsed.recipe)
    parsed.out = parsed.out or Path("logs", path.stem)
    arms = read_arms(path)
    names = list(given_arms or arms)
    for name in names[0 if arms else 1 :]:  # the first can be the recipe as it is
        require(
            name in arms or given_arms[name],
            f"--arm {name} changes nothing: give it KEY=VALUE overrides"
            + f", or choose from {', '.join(arms)}" * bool(arms),
        )
    parsed.swept = combinations(parsed.sweep or [], names) if parsed.sweep or names else {}
    parsed.runs, parsed.chosen = {}, {}
    for name, swept in (parsed.swept or {"": {}}).items():
        values = dict(swept)
        arm = values.pop(ARM) if names else ""
        changes = arms.get(arm, {}) | overrides | given_arms.get(arm, {}) | values
        if CHOSEN in with_overrides(path, changes)[0].values():
            with importing():
                from sos_lightning.cli.process import prepare_process
                from sos_lightning.runs.choosing import Choices

            prepare_process()
            parsed.chosen[name] = Choices(
                path, changes, parsed.out / name, [*parsed.chosen.values()]
            )
            changes |= parsed.chosen[name].overrides
        parsed.runs[name] = read_recipe(path, changes)
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    with importing():
        from sos_lightning.cli.process import prepare_process
        from sos_lightning.report import compare_arms, write_report
        from sos_lightning.runs.runner import RecipeRun, check_recipe
        from sos_lightning.runs.scheduling import Schedule

    prepare_process()
    out, recipes = parsed.out, parsed.runs
    if parsed.swept:
        require_unused(out, SWEEP)
    jobs = {
        out / name: check_recipe(stages, out / name, prepare) for name, stages in recipes.items()
    }
    if parsed.swept:
        with locked(out):
            record_sweep(out, parsed.swept)
    with ExitStack() as locks:
        for folder in jobs:
            locks.enter_context(locked(folder))
        runs = [RecipeRun(stages, out / name, name) for name, stages in recipes.items()]
        for choices in parsed.chosen.values():
            print(f"Wrote {choices.write()}, with these choices:", *choices.lines, "", sep="\n")
        Schedule(runs, jobs, prepare, parsed.jobs).run()
        results = [run.close() for run in runs]
    if any("paused" in result for result in results):
        return {"runs": results}
    write_report([out], out / "report.html")

    if parsed.swept:
        for run in runs:
            for stage in run.stages:
                if run.records[stage.name]["summary"].get("best_is_start"):
                    run.say(stage, _NO_GAIN)
        print(f"\nReport:  {out / 'report.html'}\n", *map(printable, compare_arms(out)), sep="\n")
    else:
        print("", *_headlines(results[0]["stages"]), sep="\n")
        print(f"\nReport:  {out / 'report.html'}")
        print(f"Results: {out / 'results.json'}")
        _suggest(recipes[""], out)
    return {"runs": results}


def _headlines(summaries: dict[str, Any]) -> list[str]:
    """Each set of problems has its own teachers' line, above the models measured on it."""
    lines, shown = [], None
    for name, summary in summaries.items():
        if (teachers := summary.get("teachers")) and teachers["within_limits"] != shown:
            shown = teachers["within_limits"]
            lines.append(("teachers", show_accuracy(shown)))
        if summary.get("best_is_start"):
            lines.append((name, _NO_GAIN))
        elif "interval" in summary:
            count = summary.get("scored", summary["problems"])
            line = f"{show_accuracy(summary)} on {count:,} problems"
            if "scorer" in summary:
                line += f", scored by {summary['scorer']} and right if {summary['criterion']}"
            lines.append((name, printable(line)))
        elif "test/reward" in summary.get("metrics", {}):
            lines.append((name, f"test reward {summary['metrics']['test/reward']:.3f}"))
    width = max((len(name) for name, _ in lines), default=0)
    return [f"{name:<{width}}  {line}" for name, line in lines]


def _suggest(stages: Sequence[Stage], out: Path) -> None:
    """A line that shows the last model at work, whatever its task."""
    from sos_lightning.models.storage import CARD
    from sos_lightning.runs.folder import RunFolder
    from sos_lightning.tasks.search.loading import example_arguments

    model = out / "model"
    if not model.is_dir():
        return
    if problem := example_arguments(read_json(model / CARD).get("task", {})):
        line = ["solve", "--model", str(model), *problem]
    elif trained := [stage.output(out) or out for stage in stages if stage.command == "fit"]:
        last = RunFolder(trained[-1])
        line = ["validate", "--ckpt_path", str(last.best if last.best.is_file() else last.last)]
    else:
        return
    print(f"Try:     sos-lightning {shlex.join(line)}")


def _split(arguments: Sequence[str]) -> tuple[list[str], Overrides, dict[str, Overrides]]:
    """The command's own arguments, the overrides, and those of each arm.

    An override is `--key value` or `key=value`. Those of the second kind after `--arm` are its own.
    """
    own: list[str] = []
    overrides: Overrides = {}
    arms: dict[str, Overrides] = {}
    remaining, target = iter(arguments), overrides
    for argument in remaining:
        key, equals, value = argument.removeprefix("--").partition("=")
        is_flag = argument.startswith("--")
        target = overrides if is_flag else target
        if is_flag and key == ARM:
            name = value if equals else next(remaining, "")
            require(re.fullmatch(r"\w[\w.+-]*", name), f"--arm needs a one-word name, not {name!r}")
            require(name not in arms, f"--arm names {name} twice")
            target = arms[name] = {}
        elif argument in ("--out", "--sweep", "--jobs"):
            own += [argument, next(remaining, "--")]
        elif key in ("out", "sweep", "jobs", "help") or not (is_flag or (equals and own)):
            own.append(argument)
        else:
            target[key] = value if equals else next(remaining, "")
            require(target[key], f"--{key} needs a value")
    return own, overrides, arms
