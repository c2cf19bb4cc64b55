"""Countdown: its arithmetic, the paper's teachers and text, and the paper's looser check."""

from sos_lightning.tasks.countdown.problem import Problem, check_problem
from sos_lightning.tasks.countdown.puzzle import Countdown, verify
from sos_lightning.tasks.countdown.solver import solve
from sos_lightning.tasks.countdown.strategies import breadth_first, depth_first
from sos_lightning.tasks.countdown.task import CountdownTask
from sos_lightning.tasks.search import Verdict, events

__all__ = [
    "Countdown",
    "CountdownTask",
    "Problem",
    "Verdict",
    "breadth_first",
    "check_problem",
    "depth_first",
    "events",
    "solve",
    "verify",
]
