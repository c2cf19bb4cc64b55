"""What Countdown's dialects share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown.problem import Problem, check_problem
from sos_lightning.tasks.search import Dialect
from sos_lightning.tasks.search.events import Generate, Outcome, Visit

if TYPE_CHECKING:
    import numpy as np
    from transformers import PreTrainedTokenizerBase


class CountdownDialect(Dialect):
    def prompt(self, problem: Problem) -> str:
        return self.write(problem, [Visit(problem.nums, ())])

    def token_features(self, tokenizer: PreTrainedTokenizerBase) -> np.ndarray:
        from sos_lightning.tasks.countdown.dialects.features import number_features

        return number_features(tokenizer, divisors=True)


def within_limits(stated: Problem) -> Problem | None:
    try:
        return check_problem(stated.nums, stated.target)
    except UserError:
        return None


def misstated(target: int, problem: Problem) -> int | None:
    """An event's `misstated`, from the target that its text repeats."""
    return None if target == problem.target else target


def stated_target(event: Visit | Generate | Outcome, problem: Problem) -> int:
    return problem.target if event.misstated is None else event.misstated
