"""Make a Countdown data set with its splits, or write traces for the problems in a file."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

from tqdm import tqdm

from sos_lightning.cli.parsing import Parser, positive
from sos_lightning.errors import require
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.tasks.countdown.dataset import DatasetSettings, generate_dataset
from sos_lightning.tasks.countdown.dialects import DIALECTS
from sos_lightning.tasks.countdown.problem import check_problem
from sos_lightning.tasks.countdown.reading import read_problems
from sos_lightning.tasks.countdown.records import make_record
from sos_lightning.tasks.countdown.strategies import STRATEGIES, check_strategy

_DATASET_OPTIONS = ("numbers", "count", "held_out_count", "held_out_targets")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("generate", __doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="a folder, or with --problems a .jsonl file")
    add(
        "--strategy",
        default="mix",
        help=f"mix (the default), {', '.join(STRATEGIES)}, or a function's import path",
    )
    add("--dialect", choices=DIALECTS, default="compact", help="default: compact")
    add("--seed", type=int, default=0, help="default: 0")
    add = parser.add_argument_group("a data set").add_argument
    add("--numbers", type=positive, help="numbers a problem, from 2 to 6")
    add("--count", type=positive, help="training traces")
    add("--held-out-count", type=positive, help="problems in each other split (default: 1000)")
    add("--held-out-targets", type=_targets, nargs="+", help="default: the public test set's nine")
    add("--workers", type=positive, help="processes (default: one a core)")
    add = parser.add_argument_group("traces for given problems").add_argument
    add("--problems", type=Path, help="a file of problems")
    add("--target", type=int, help="the target, if the file gives none")
    parsed = parser.parse_args(arguments)

    if parsed.held_out_targets:
        parsed.held_out_targets = [target for part in parsed.held_out_targets for target in part]
    options = {name: vars(parsed)[name] for name in _DATASET_OPTIONS if vars(parsed)[name]}
    if parsed.problems:
        for name in (*_DATASET_OPTIONS, "workers"):
            flag = "--" + name.replace("_", "-")
            require(vars(parsed)[name] is None, f"{flag} does not go with --problems")
        check_strategy(parsed.strategy)
        require(parsed.out.resolve() != parsed.problems.resolve(), "--out would replace --problems")
    else:
        require(parsed.numbers and parsed.count, "give --numbers and --count, or --problems")
        require(parsed.target is None, "--target goes with --problems")
        parsed.settings = DatasetSettings(
            seed=parsed.seed, dialect=parsed.dialect, strategy=parsed.strategy, **options
        )
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    return _write_traces(parsed) if parsed.problems else _write_dataset(parsed)


def _write_dataset(parsed: argparse.Namespace) -> dict[str, Any]:
    summary = generate_dataset(parsed.out, parsed.settings, parsed.workers)
    for split, counts in summary["splits"].items():
        rows = counts["rows"]
        line = f"{split:<13}{rows:>10,} traces, {counts['solved'] / max(rows, 1):6.1%} solved"
        short = split != "train" and rows < parsed.settings.held_out_count
        print(line + (" (no more distinct problems were found)" if short else ""))
    return summary


def _write_traces(parsed: argparse.Namespace) -> dict[str, Any]:
    rows = read_problems(parsed.problems, parsed.target)
    counts = Counter(problems=len(rows), solved=0, unsolvable=0)

    def records() -> Iterator[dict[str, Any]]:
        rng = Random(parsed.seed)
        for row in tqdm(rows, desc="generate", unit=" traces", disable=None):
            problem = check_problem(row["nums"], row["target"])
            record = make_record(problem, parsed.strategy, parsed.dialect, rng)
            counts.update(solved=record["solved"], unsolvable=record["solution"] is None)
            yield record

    write_jsonl(parsed.out, records())
    print(
        f"{counts['problems']:,} problems: {counts['solved']:,} solved by {parsed.strategy}, "
        f"{counts['unsolvable']:,} unsolvable"
    )
    return dict(counts)


def _targets(text: str) -> list[int]:
    return [positive(part.strip()) for part in text.strip("[],").split(",")]
