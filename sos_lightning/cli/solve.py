"""Show a model's search on one problem as a tree, and the verdict."""

import argparse
from collections.abc import Sequence
from typing import Any

from sos_lightning.cli import model_options
from sos_lightning.cli.parsing import Parser, whole
from sos_lightning.cli.printing import printable, show_ranges
from sos_lightning.tasks.countdown import check_problem, dialects, solve
from sos_lightning.tasks.countdown.tree import show_tree


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("solve", __doc__)
    parser.add_argument("numbers", type=whole, nargs="+")
    parser.add_argument("--target", type=whole, required=True)
    parser.add_argument("--paper", action="store_true", help="show the paper's text, not a tree")
    model_options.add_countdown_options(parser)
    model_options.add_model_options(parser, temperature=0.0, max_new_tokens=None)
    parsed = parser.parse_args(arguments)
    parsed.problem = check_problem(parsed.numbers, parsed.target)
    parsed.sampling = model_options.chosen_sampling(parsed)
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    from sos_lightning.runs.analysis import is_unfamiliar
    from sos_lightning.runs.evaluation import countdown_task, search

    policy = model_options.chosen_policy(parsed)
    task = countdown_task(policy, parsed.dialect, parsed.budget)
    rows = [{"nums": parsed.numbers, "target": parsed.target}]
    (line,) = search(policy, task, rows, parsed.sampling, parsed.seed)
    if parsed.paper:
        print(printable(dialects.convert(line["trace"], parsed.problem, "paper")))
    else:
        print(show_tree(parsed.problem, line["trace"]))

    if line["solved"]:
        print(f"Solved in {line['explored']} explored steps: {', '.join(line['solution'])}")
    else:
        exists = "No solution exists" if solve(parsed.problem) is None else "A solution exists"
        print(f"Not solved after {line['explored']} explored steps. {exists}.")
    if is_unfamiliar(policy, line):
        print(f"This lies outside what the model was trained on: {show_ranges(policy.card)}.")
    return line
