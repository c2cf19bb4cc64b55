"""Countdown: problems, search strategies, trace dialects and their verifier."""

from sos_lightning.tasks.countdown.problem import Problem, check_problem
from sos_lightning.tasks.countdown.solver import solve
from sos_lightning.tasks.countdown.task import CountdownTask
from sos_lightning.tasks.countdown.verifier import Verdict, verify

__all__ = ["CountdownTask", "Problem", "Verdict", "check_problem", "solve", "verify"]
