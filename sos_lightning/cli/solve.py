"""Show a model's search on one problem, and its answer."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sos_lightning.cli import model_options
from sos_lightning.cli.parsing import Parser, positive
from sos_lightning.cli.printing import printable
from sos_lightning.cli.puzzle_options import puzzle_options
from sos_lightning.errors import require
from sos_lightning.evaluation.solving import Solution, keep_trying, shipped_model
from sos_lightning.tasks.search import Puzzle, SearchTask, load_puzzle, view
from sos_lightning.tasks.search.problem_files import parse_problem, read_problems
from sos_lightning.tasks.search.tree import MOST_UNFOLDED, show_grid, show_tree


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("solve", __doc__)
    add = parser.add_argument
    add("problem", nargs="+", help="Countdown's numbers, a maze's rows, other text, or a file")
    add("--attempts", type=positive, default=1, help="sample again until solved, at most so often")
    add("--paper", action="store_true", help="show the paper's text, not a tree")
    model_options.add_search_options(parser)
    model_options.add_model_options(parser, temperature=0.0, max_new_tokens=None, required=False)
    parsed = parser.parse_intermixed_args(arguments)
    if parsed.puzzle or not parsed.model or parsed.target is not None:  # The puzzle is known.
        puzzle = load_puzzle(parsed.puzzle, puzzle_options(parsed))
        if not parsed.model or not puzzle.multiline:  # A model may record a larger size.
            problem = _problem(puzzle, parsed.problem)
            parsed.model = parsed.model or str(shipped_model(parsed.puzzle, problem))
    parsed.sampling = model_options.chosen_sampling(parsed)
    return parsed


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    policy = model_options.chosen_policy(parsed)
    task = model_options.chosen_search_task(parsed, policy)
    puzzle, problem = task.puzzle, _problem(task.puzzle, parsed.problem)
    solution = keep_trying(policy, task, problem, parsed.sampling, parsed.seed, parsed.attempts)
    line, tree = solution.line, view(solution.line)
    if parsed.paper:
        print(printable(puzzle.dialects.convert(problem, line["trace"], "paper")))
    else:
        if line["explored"] > MOST_UNFOLDED and not tree.grid:
            tree.fold()
        drawn = show_grid(tree) if tree.grid else show_tree(tree)
        print(printable("\n".join(filter(None, [tree.picture, drawn, tree.ending]))))
    print(printable(_verdict(task, problem, solution)))
    if solution.note:
        print(solution.note)
    return line | {"answer": solution.answer, "attempts": solution.attempts}


def _problem(puzzle: Puzzle, words: Sequence[str]) -> Any:
    if len(words) > 1 or len(words[0]) > 200 or not Path(words[0]).is_file():
        return parse_problem(puzzle, words)
    rows = read_problems(puzzle, words[0])
    require(len(rows) == 1, f"{words[0]} holds {len(rows):,} problems: `evaluate` takes many")
    return puzzle.problem(rows[0])


def _verdict(task: SearchTask, problem: Any, solution: Solution) -> str:
    line, again = solution.line, solution.attempts > 1
    steps = f"{line['explored']} explored steps"
    if solution.solved:
        attempt = f" on attempt {solution.attempts}, after {solution.tokens:,} tokens in all,"
        longer = "" if line["optimal"] else "\nA cheaper solution exists."
        return f"Solved{attempt * again} in {steps}: {solution.answer}{longer}"
    effort, more = f"after {steps}", "More --attempts"
    if line["stopped"] == "step budget":
        effort, more = f"within {task.budget} steps", "A larger --budget or more --attempts"
    if again:
        effort = f"after {solution.attempts} attempts, of which this is the first"
    if task.puzzle.solve(problem) is None:
        return f"Not solved {effort}. No solution exists."
    return f"Not solved {effort}. A solution exists. {more} may find one."
