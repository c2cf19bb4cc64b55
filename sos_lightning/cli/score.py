"""Verify traces from anywhere, in any of a puzzle's dialects. Writes a line for each, in order."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sos_lightning.cli.parsing import Parser
from sos_lightning.cli.puzzle_options import add_puzzle_options, puzzle_options
from sos_lightning.errors import require
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.tasks.puzzles import DEFAULT
from sos_lightning.tasks.search import load_puzzle
from sos_lightning.tasks.search.problem_files import read_traces
from sos_lightning.tasks.search.verifier import judge

# By metric: the field of a line, and the words for its share.
_SHARES = {
    "accuracy": ("solved", "solved"),
    "accuracy_published": ("solved_published", "by the paper's check"),
    "optimal": ("optimal", "at the least cost"),
}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("score", __doc__)
    parser.add_argument("file", type=Path, help="a file of traces")
    parser.add_argument("--out", type=Path, help="a .jsonl file for the verdicts")
    add_puzzle_options(parser, DEFAULT)
    parsed = parser.parse_args(arguments)
    require(
        parsed.out is None or parsed.out.resolve() != parsed.file.resolve(),
        "--out would replace the file of traces",
    )
    parsed.puzzle = load_puzzle(parsed.puzzle, puzzle_options(parsed))
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    puzzle, grading = parsed.puzzle, parsed.puzzle.grading
    rows = read_traces(puzzle, parsed.file)
    lines = [judge(puzzle, row) for row in tqdm(rows, unit=" traces", leave=False, disable=None)]
    require(lines, f"{parsed.file} holds no traces")
    if parsed.out:
        write_jsonl(parsed.out, lines)

    def mean(field: str) -> float:
        return sum(line[field] for line in lines) / len(lines)

    shares = {name: mean(_SHARES[name][0]) for name in grading.metrics if name in _SHARES}
    errors = {kind: sum(line["errors"][kind] for line in lines) for kind in grading.error_kinds}
    shown = ", ".join(f"{share:.1%} {_SHARES[name][1]}" for name, share in shares.items())
    print(f"{len(lines):,} traces: {shown}, {mean('explored'):.1f} explored steps a trace")
    print("errors: " + ", ".join(f"{count:,} {kind}" for kind, count in errors.items()))
    if unstated := sum(line[puzzle.field] is None for line in lines):
        name = puzzle.identity()["puzzle"]
        print(f"{unstated:,} state no problem of the puzzle {name}, and count as unsolved")
    return {
        "traces": len(lines),
        **shares,
        "score": mean("score"),
        "explored": mean("explored"),
        "errors": errors,
    }
