"""Verify Countdown traces from anywhere, in either dialect. Writes a line for each, in order."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sos_lightning.cli.parsing import Parser
from sos_lightning.errors import require
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.tasks.countdown.reading import read_traces
from sos_lightning.tasks.countdown.verifier import ERROR_KINDS, judge


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("score", __doc__)
    parser.add_argument("file", type=Path, help="a file of traces")
    parser.add_argument("--out", type=Path, help="a .jsonl file for the verdicts")
    parser.add_argument("--target", type=int, help="the target, if the file gives none")
    parsed = parser.parse_args(arguments)
    require(
        parsed.out is None or parsed.out.resolve() != parsed.file.resolve(),
        "--out would replace the file of traces",
    )
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    rows = read_traces(parsed.file, parsed.target)
    lines = [judge(row) for row in tqdm(rows, unit=" traces", leave=False, disable=None)]
    require(lines, f"{parsed.file} holds no traces")
    if parsed.out:
        write_jsonl(parsed.out, lines)

    def mean(field: str) -> float:
        return sum(line[field] for line in lines) / len(lines)

    errors = {kind: sum(line["errors"][kind] for line in lines) for kind in ERROR_KINDS}
    print(
        f"{len(lines):,} traces: {mean('solved'):.1%} solved, "
        f"{mean('solved_published'):.1%} by the paper's check, "
        f"{mean('explored'):.1f} explored steps a trace"
    )
    print("errors: " + ", ".join(f"{count:,} {kind}" for kind, count in errors.items()))
    if unstated := sum(line["nums"] is None for line in lines):
        print(f"{unstated:,} state no problem, and count as unsolved")
    return {
        "traces": len(lines),
        "accuracy": mean("solved"),
        "accuracy_published": mean("solved_published"),
        "score": mean("score"),
        "explored": mean("explored"),
        "errors": errors,
    }
