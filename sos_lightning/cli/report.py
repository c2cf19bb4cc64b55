"""Write one self-contained HTML page about runs, or their learning curves as an SVG figure."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sos_lightning.cli.parsing import Parser
from sos_lightning.report import write_report
from sos_lightning.report.writing import check_suffix


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("report", __doc__)
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="DIR", help="a recipe run, a stage or a sweep")
    add("--out", type=Path, required=True, help="a .html file for the page, or .svg for the figure")
    parsed = parser.parse_args(arguments)
    check_suffix(parsed.out)
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    write_report(parsed.folders, parsed.out)
    print(f"The report is in {parsed.out}")
    return {}
