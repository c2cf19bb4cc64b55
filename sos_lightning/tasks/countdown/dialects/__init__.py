"""Ways to spell one stream of events. A new one is a file here, and a line in `BY_NAME`."""

from sos_lightning.tasks.countdown.dialects.compact import Compact
from sos_lightning.tasks.countdown.dialects.pairs import Pairs
from sos_lightning.tasks.countdown.dialects.paper import Paper
from sos_lightning.tasks.countdown.dialects.stack import Stack
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.search.dialect import Dialects

BY_NAME = Dialects(stack=Stack(), paper=Paper(), pairs=Pairs(), compact=Compact())


def convert(trace: str, problem: Problem, dialect: str) -> str:
    """A trace of any dialect, in the named one."""
    return BY_NAME.convert(problem, trace, dialect)
