"""Countdown's teachers, as the tests call them."""

from random import Random

from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.search.records import Recorder


def record(problem, strategy, dialect="compact", rng=None):
    return Recorder(COUNTDOWN, strategy, dialect)(problem, rng or Random(0))
