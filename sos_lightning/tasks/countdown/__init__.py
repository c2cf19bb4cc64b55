"""Countdown: problems, search strategies, trace dialects and their verifier."""

from sos_lightning.tasks.countdown.problem import Problem, check_problem
from sos_lightning.tasks.countdown.solver import solve
from sos_lightning.tasks.countdown.strategies import breadth_first, depth_first
from sos_lightning.tasks.countdown.task import CountdownTask
from sos_lightning.tasks.countdown.verifier import Verdict, verify

__all__ = [
    "CountdownTask",
    "Problem",
    "Verdict",
    "breadth_first",
    "check_problem",
    "depth_first",
    "solve",
    "verify",
]
