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
from sos_lightning.tasks import Row
from sos_lightning.tasks.countdown.dataset import SPLITS, open_split
from sos_lightning.tasks.countdown.reading import read_problems


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("evaluate", __doc__)
    add = parser.add_argument
    add("--problems", type=Path, required=True, help="a file of problems, or a data set folder")
    add("--split", choices=SPLITS, help="of a data set (default: test_inputs)")
    add("--target", type=int, help="the target, if the file gives none")
    add("--limit", type=positive, help="use only the first problems")
    add("--out", type=Path, help="a .jsonl file for the traces and their verdicts")
    model_options.add_countdown_options(parser)
    model_options.add_model_options(parser, temperature=0.0, max_new_tokens=None)
    parsed = parser.parse_args(arguments)
    require(
        parsed.out is None or parsed.out.resolve() != parsed.problems.resolve(),
        "--out would replace the problems",
    )
    require(parsed.out is None or not parsed.out.is_dir(), f"--out {parsed.out} is a folder")
    parsed.sampling = model_options.chosen_sampling(parsed)
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    from sos_lightning.runs.evaluation import countdown_task, search, summarize

    rows = _problems(parsed)
    policy = model_options.chosen_policy(parsed)
    task = countdown_task(policy, parsed.dialect, parsed.budget)
    lines = search(policy, task, rows, parsed.sampling, parsed.seed)
    if parsed.out:
        write_jsonl(parsed.out, lines)
    summary = summarize(policy, task, rows, lines)
    print(
        f"accuracy {show_accuracy(summary)} on {len(rows):,} problems, "
        f"{summary['explored']:.1f} explored steps a trace"
    )
    if count := summary["unsolvable"]:
        print(f"{count:,} of them are unsolvable, and count as failures")
    if count := summary["outside_training_range"]:
        print(f"{count:,} lie outside what the model was trained on: {show_ranges(policy.card)}")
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
