"""Let a model search on Countdown problems, and report its strict accuracy."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sos_lightning.cli import model_options
from sos_lightning.cli.parsing import Parser, positive
from sos_lightning.cli.printing import show_accuracy, show_ranges
from sos_lightning.errors import require
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.runs.results import write_results
from sos_lightning.tasks import Row
from sos_lightning.tasks.countdown.analysis import first_samples, read_outcomes
from sos_lightning.tasks.countdown.dataset import SPLITS, open_split
from sos_lightning.tasks.countdown.reading import read_problems
from sos_lightning.tasks.countdown.statistics import paired_test


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("evaluate", __doc__)
    add = parser.add_argument
    add("--problems", type=Path, required=True, help="a file of problems, or a data set folder")
    add("--split", choices=SPLITS, help="of a data set (default: test_inputs)")
    add("--target", type=int, help="the target, if the file gives none")
    add("--limit", type=positive, help="use only the first problems")
    add("--out", type=Path, help="a .jsonl file for the traces and their verdicts")
    add("--summary", type=Path, help="a .json file for the analyses")
    add("--samples", type=positive, default=1, help="traces a problem, for pass@k")
    add("--against", type=Path, help="another model's --out file, for a paired test")
    model_options.add_countdown_options(parser)
    model_options.add_model_options(parser, temperature=0.0, max_new_tokens=None)
    parsed = parser.parse_args(arguments)
    taken = {parsed.problems.resolve(): "the problems"}
    if parsed.against:
        taken[parsed.against.resolve()] = "the --against file"
    for option, path in (("--out", parsed.out), ("--summary", parsed.summary)):
        if path is not None:
            place = path.resolve()
            require(place not in taken, f"{option} would replace {taken.get(place)}")
            require(not path.is_dir(), f"{option} {path} is a folder")
            taken[place] = f"the {option} file"
    require(
        parsed.samples == 1 or parsed.temperature > 0,
        "--samples needs a --temperature above 0: greedy traces are all the same",
    )
    parsed.sampling = model_options.chosen_sampling(parsed)
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    from sos_lightning.runs.analysis import analyze
    from sos_lightning.runs.evaluation import countdown_task, search

    rows = _problems(parsed)
    theirs = read_outcomes(parsed.against, rows) if parsed.against else None
    policy = model_options.chosen_policy(parsed, with_critic=parsed.out is not None)
    task = countdown_task(policy, parsed.dialect, parsed.budget)
    lines = search(policy, task, rows, parsed.sampling, parsed.seed, parsed.samples)
    summary, marked = analyze(policy, task, rows, lines)
    if parsed.out:
        write_jsonl(parsed.out, marked)
    print(
        f"accuracy {show_accuracy(summary)} on {len(rows):,} problems, "
        f"{summary['explored']:.1f} explored steps a trace"
    )
    if rates := summary.get("pass_at"):
        print(", ".join(f"pass@{k} {rate:.1%}" for k, rate in rates.items()))
    if theirs is not None:
        ours = [line["solved"] for line in first_samples(lines)]
        summary["against"] = test = paired_test(theirs, ours)
        print(
            f"against {parsed.against}: {test['gained']:,} gained and {test['lost']:,} lost, "
            f"p = {test['p_value']:.2g} by McNemar's exact test"
        )
    if count := summary["unsolvable"]:
        print(f"{count:,} of them are unsolvable, and count as failures")
    if count := summary["outside_training_range"]:
        print(f"{count:,} lie outside what the model was trained on: {show_ranges(policy.card)}")
    if parsed.summary:
        write_results(parsed.summary, summary)
    return summary


def _problems(parsed: argparse.Namespace) -> list[Row]:
    if parsed.problems.is_dir():
        require(parsed.target is None, "--target is for files: a data set has its own targets")
        split = open_split(parsed.problems, parsed.split or "test_inputs")
        return list(split.take(min(parsed.limit or len(split), len(split))))
    require(parsed.split is None, f"--split is for data set folders, and {parsed.problems} is none")
    rows = read_problems(parsed.problems, parsed.target)
    require(rows, f"{parsed.problems} holds no problems")
    return list(rows[: parsed.limit])
