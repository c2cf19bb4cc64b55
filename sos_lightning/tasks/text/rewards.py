"""What a reward is, and the two that need no model: a Python function and a weighted sum."""

from __future__ import annotations

import inspect
import math
import re
import reprlib
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.imports import import_function, is_import_path
from sos_lightning.tasks.task import Row, Scores

_LARGEST_FLOAT32 = 3.4e38  # a larger score would be infinite as a tensor


class Reward(ABC):
    """A new reward implements `score`. Calling the reward runs it and checks what it returns."""

    metrics: tuple[str, ...] = ()
    """The keys of `Scores.metrics`, if `score` returns `Scores`."""

    @property
    def name(self) -> str:
        """What error messages call it."""
        return type(self).__name__

    def check(self) -> None:
        """Load or import what `score` will need."""
        return

    @abstractmethod
    def score(
        self, prompts: Sequence[str], responses: Sequence[str], rows: Sequence[Row]
    ) -> Sequence[float] | Scores:
        """One finite number for each response. `rows` hold the data's other columns."""

    def __call__(
        self, prompts: Sequence[str], responses: Sequence[str], rows: Sequence[Row]
    ) -> Scores:
        try:
            result = self.score(prompts, responses, rows)
        except UserError as error:
            raise UserError(f"reward {self.name}: {error}") from error
        except Exception as error:
            raise UserError(f"reward {self.name} raised {_describe(error)}") from error
        scores = result if isinstance(result, Scores) else Scores(result)
        return Scores(
            _numbers(scores.values, responses, self.name),
            {
                key: _numbers(scores.metrics.get(key), responses, f"{self.name} (its {key})")
                for key in self.metrics
            },
        )


class FunctionReward(Reward):
    """Calls `function(prompts, responses, **columns)`, which returns a number a response.

    Each of the data's other columns comes as a list, if the function takes it by name or takes
    `**columns`.

    Args:
        function: An import path, as `package.module.name`. The working folder is searched too.
        options: Further keyword arguments for every call.
    """

    def __init__(self, function: str, options: dict[str, Any] | None = None) -> None:
        require(
            is_import_path(function),
            f"reward function {function!r} must be an import path, such as my_rewards.brevity",
        )
        self.function = function
        self.options = options or {}

    @property
    def name(self) -> str:
        return self.function

    def check(self) -> None:
        signature = inspect.signature(self._function)
        try:
            signature.bind_partial([], [], **self.options)
        except TypeError as error:
            raise UserError(
                f"reward {self.name} must take prompts, responses and its options: {error}"
            ) from error

    def score(
        self, prompts: Sequence[str], responses: Sequence[str], rows: Sequence[Row]
    ) -> Sequence[float]:
        parameters = inspect.signature(self._function).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        given = {"prompt", *list(parameters)[:2]}
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {
            name: [row.get(name) for row in rows]
            for name in names
            if name not in given and (takes_all or name in parameters)
        }
        return self._function(list(prompts), list(responses), **{**columns, **self.options})

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return import_function(self.function, "reward")


class WeightedSum(Reward):
    """Adds up other rewards. Each is logged before its weight, as `reward_<name>`.

    Args:
        parts: The rewards, by name.
        weights: By the same names. A part left out weighs 1; one that weighs 0 is only logged.
    """

    def __init__(self, parts: dict[str, Reward], weights: dict[str, float] | None = None) -> None:
        require(parts, "a weighted sum needs at least one part")
        for name in parts:
            require(re.fullmatch(r"[\w-]+", name), f"name the part {name!r} with one word")
        for name, weight in (weights or {}).items():
            require(name in parts, f"the weight {name!r} has no part: there are {', '.join(parts)}")
            require(math.isfinite(weight), f"the weight of {name} must be finite")
        self.parts = parts
        self.weights = dict.fromkeys(parts, 1.0) | (weights or {})
        self.metrics = tuple(
            key for name, part in parts.items() for key in _logged_as(name, part.metrics)
        )
        require(len(set(self.metrics)) == len(self.metrics), f"names clash in {self.metrics}")

    @property
    def name(self) -> str:
        return " + ".join(self.parts)

    def check(self) -> None:
        for part in self.parts.values():
            part.check()

    def score(
        self, prompts: Sequence[str], responses: Sequence[str], rows: Sequence[Row]
    ) -> Scores:
        totals = [0.0] * len(responses)
        metrics: dict[str, Sequence[float]] = {}
        for name, part in self.parts.items():
            scores = part(prompts, responses, rows)
            for index, value in enumerate(scores.values):
                totals[index] += self.weights[name] * value
            series = (scores.values, *scores.metrics.values())
            metrics.update(zip(_logged_as(name, part.metrics), series, strict=True))
        return Scores(totals, metrics)


def _logged_as(name: str, own_metrics: Sequence[str]) -> list[str]:
    # The prefix keeps a part named `length` or `kl` apart from the loop's own metrics.
    own = (f"reward_{name}_{key.removeprefix('reward_')}" for key in own_metrics)
    return [f"reward_{name}", *own]


def _numbers(result: Any, responses: Sequence[str], name: str) -> list[float]:
    result = result.tolist() if hasattr(result, "tolist") else result
    if not isinstance(result, Sequence) or isinstance(result, str | bytes):
        raise UserError(f"reward {name} returned {reprlib.repr(result)}, not a list of numbers")
    require(
        len(result) == len(responses),
        f"reward {name} returned {len(result)} scores for {len(responses)} responses",
    )
    for value, response in zip(result, responses, strict=True):
        try:
            finite = math.fabs(value) <= _LARGEST_FLOAT32
        except (TypeError, ValueError, OverflowError, RuntimeError):
            finite = False
        if not finite:
            raise UserError(
                f"reward {name} returned {reprlib.repr(value)}, not a finite number, "
                f"for the response {response[:200]!r}"
            )
    return [float(value) for value in result]


def _describe(error: Exception) -> str:
    """The command line prints no traceback, so say where the user's code failed."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
