"""Make a puzzle's data set with its splits, or write traces for the problems in a file."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from random import Random
from typing import Any

from tqdm import tqdm

from sos_lightning.cli.parsing import Parser, positive
from sos_lightning.cli.puzzle_options import (
    OPTIONS,
    add_puzzle_options,
    merged,
    puzzle_options,
    value_of,
)
from sos_lightning.errors import require
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.tasks.puzzles import DEFAULT
from sos_lightning.tasks.search import Puzzle, load_puzzle
from sos_lightning.tasks.search.dataset import generate_dataset, require_fresh, stored_settings
from sos_lightning.tasks.search.dataset_settings import Settings
from sos_lightning.tasks.search.problem_files import read_problems
from sos_lightning.tasks.search.records import Recorder


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    chooser = Parser("generate", None, add_help=False)  # The other options depend on the puzzle.
    add_puzzle_options(chooser, DEFAULT)
    chosen, _ = chooser.parse_known_args(arguments)
    puzzle = load_puzzle(chosen.puzzle, puzzle_options(chosen))
    parsed = _parser(puzzle).parse_args(arguments)
    parsed.puzzle = puzzle

    given = {field.name: vars(parsed)[field.name] for field in fields(puzzle.source)}
    options = {name: _values(words) for name, words in given.items() if words}
    for name in ("count", "held_out_count", "exclude"):
        if vars(parsed)[name] is not None:
            options[name] = vars(parsed)[name]
    teacher_options = merged(parsed.teacher_options)
    if parsed.problems:
        for name in [*options, *["workers"] * bool(parsed.workers)]:
            require(False, f"{_flag(name)} does not go with --problems")
        parsed.recorder = Recorder(puzzle, parsed.strategy, parsed.dialect, teacher_options)
        require(parsed.out.resolve() != parsed.problems.resolve(), "--out would replace --problems")
    else:
        needed = [*puzzle.source.required(), "count"]
        require(
            options.keys() >= set(needed), f"give {' and '.join(map(_flag, needed))}, or --problems"
        )
        require(parsed.target is None, "--target goes with --problems")
        stored = stored_settings(parsed.out).get("dialect")
        dialect = stored if stored in puzzle.dialects else puzzle.dialects.default
        teaching = {"strategy": parsed.strategy, "dialect": parsed.dialect or dialect}
        parsed.settings = Settings.from_options(
            puzzle, seed=parsed.seed, teacher_options=teacher_options, **teaching, **options
        )
        require_fresh(parsed.out, parsed.settings)  # now: a recipe skips a stage that has finished
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    return _write_traces(parsed) if parsed.problems else _write_dataset(parsed)


def _parser(puzzle: Puzzle) -> Parser:
    parser, dialects = Parser("generate", __doc__), puzzle.dialects
    add = parser.add_argument
    add("--out", type=Path, required=True, help="a folder, or with --problems a .jsonl file")
    add(
        "--strategy",
        default=puzzle.default_teacher,
        help=f"{', '.join([*puzzle.mixes, *puzzle.teachers()])}, or a function's import path; "
        "several, with commas between them, give a mix (default: %(default)s)",
    )
    add("--teacher-options", **OPTIONS, help="such as leave=0.25; can be repeated")
    add(
        "--dialect",
        choices=list(dialects),
        help=f"default: {dialects.default}, or that of a data set which is at --out already",
    )
    add("--seed", type=int, default=0, help="default: 0")
    add_puzzle_options(parser, DEFAULT)
    add = parser.add_argument_group("a data set").add_argument
    for field in fields(puzzle.source):
        add(_flag(field.name), nargs="+", help=field.metadata.get("help"))
    add("--count", type=positive, help="training traces")
    add("--held-out-count", type=positive, help="problems in each other split (default: 1000)")
    add("--exclude", help="a file of problems that no split may hold")
    add("--workers", type=positive, help="processes (default: one a core)")
    add = parser.add_argument_group("traces for given problems").add_argument
    add("--problems", type=Path, help="a file of problems")
    return parser


def _write_dataset(parsed: argparse.Namespace) -> dict[str, Any]:
    summary = generate_dataset(parsed.out, parsed.settings, parsed.workers)
    for split, counts in summary["splits"].items():
        rows = counts["rows"]
        line = f"{split:<13}{rows:>10,} traces, {counts['solved'] / max(rows, 1):6.1%} solved"
        short = split != "train" and rows < parsed.settings.held_out_count
        print(line + (" (no more distinct problems were found)" if short else ""))
    return summary


def _write_traces(parsed: argparse.Namespace) -> dict[str, Any]:
    rows = read_problems(parsed.puzzle, parsed.problems)
    counts = Counter(problems=len(rows), solved=0, unsolvable=0)

    def records() -> Iterator[dict[str, Any]]:
        rng = Random(parsed.seed)
        for row in tqdm(rows, desc="generate", unit=" traces", disable=None):
            record = parsed.recorder(parsed.puzzle.problem(row), rng)
            counts.update(solved=record["solved"], unsolvable=record["solution"] is None)
            yield record

    write_jsonl(parsed.out, records())
    print(
        f"{counts['problems']:,} problems: {counts['solved']:,} solved by {parsed.strategy}, "
        f"{counts['unsolvable']:,} unsolvable"
    )
    return dict(counts)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _values(words: Sequence[str]) -> Any:
    """`4` is one value. `3 4`, `3,4` and `[3, 4]` are a list."""
    values = [value_of(part) for part in " ".join(words).strip("[]").replace(",", " ").split()]
    return values[0] if len(values) == 1 else values
