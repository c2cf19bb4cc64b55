"""Search in any puzzle: write a `Puzzle`, and get teachers, data, a verifier and a task."""

from sos_lightning.tasks.search import events, teachers
from sos_lightning.tasks.search.coverage import Coverage
from sos_lightning.tasks.search.dialect import Dialect, Dialects
from sos_lightning.tasks.search.grading import Grading
from sos_lightning.tasks.search.loading import load_puzzle, puzzle_of
from sos_lightning.tasks.search.problem_files import Layout
from sos_lightning.tasks.search.puzzle import Puzzle
from sos_lightning.tasks.search.source import Source
from sos_lightning.tasks.search.task import SearchTask
from sos_lightning.tasks.search.tree import view
from sos_lightning.tasks.search.verifier import Verdict, verify

__all__ = [
    "Coverage",
    "Dialect",
    "Dialects",
    "Grading",
    "Layout",
    "Puzzle",
    "SearchTask",
    "Source",
    "Verdict",
    "events",
    "load_puzzle",
    "puzzle_of",
    "teachers",
    "verify",
    "view",
]
