"""Write one self-contained HTML page about runs, or their learning curves as an SVG figure."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sos_lightning.cli.parsing import Parser
from sos_lightning.errors import require
from sos_lightning.report import keep_records, write_report
from sos_lightning.report.writing import check_suffix


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("report", __doc__)
    add = parser.add_argument
    add(
        "folders",
        type=Path,
        nargs="+",
        metavar="DIR",
        help="a run, a stage, an `evaluate --out` file, or a folder of them",
    )
    add("--out", type=Path, help="a .html file for the page, or .svg for the figure")
    add("--by-budget", action="store_true", help="the figure shows accuracy against steps")
    add("--keep", type=Path, metavar="DIR", help="copy what a report and a rerun need to here")
    parsed = parser.parse_args(arguments)
    require(parsed.out or parsed.keep, "give --out for a report, or --keep for the records")
    if parsed.out:
        check_suffix(parsed.out)
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    if parsed.out:
        write_report(parsed.folders, parsed.out, parsed.by_budget)
        print(f"The report is in {parsed.out}")
    if parsed.keep:
        keep_records(parsed.folders, parsed.keep)
        print(f"The records are in {parsed.keep}")
    return {}
