"""The options of a Countdown data set."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, ClassVar

from sos_lightning.errors import require, require_chance
from sos_lightning.tasks.countdown.problem import (
    HELD_OUT_TARGETS,
    MAX_NUMBERS,
    MIN_NUMBERS,
    NUMBERS,
    TARGETS,
    Problem,
)
from sos_lightning.tasks.search import Puzzle
from sos_lightning.tasks.search.source import SHARES, SPLITS, Source

_CHUNK_ROWS = {2: 4000, 3: 4000, 4: 1000, 5: 200, 6: 200, 7: 200}  # by numbers a problem


@dataclass(frozen=True)
class CountdownSource(Source):
    """A training problem takes one of `numbers` and one of `largest`, each at random.

    Repeat a value to weight it. The other splits take the greatest of each, so that they hold
    the same problems as those of a data set with no mix.
    """

    splits: ClassVar[tuple[str, ...]] = SPLITS

    numbers: int | Sequence[int] = field(
        default=4,
        metadata={"help": "numbers a problem, from 2 to 7 (default: 4); several give a mix"},
    )
    largest: int | Sequence[int] = field(
        default=NUMBERS[-1],
        metadata={"help": "the largest number (default: 99); several give a mix"},
    )
    large: float = field(
        default=0.0,
        metadata={
            "help": "the share of training problems that are drawn so as to need a result of 200 "
            "or more, among those of three or four numbers up to 99 or more (default: 0)"
        },
    )
    held_out_targets: int | Sequence[int] = field(
        default=HELD_OUT_TARGETS, metadata={"help": "default: the public test set's nine"}
    )

    def __post_init__(self) -> None:
        for name, least, most in (("numbers", MIN_NUMBERS, MAX_NUMBERS), ("largest", 9, 999)):
            given = getattr(self, name)
            require(
                _listed(given)
                and all(type(n) is int and least <= n <= most for n in _listed(given)),
                f"{name} must be from {least} to {most}, not {given!r}",
            )
        require_chance("large", self.large)
        require(
            set() < set(_listed(self.held_out_targets)) < set(TARGETS),
            f"held_out_targets must be some, but not all, of {TARGETS[0]} to {TARGETS[-1]}",
        )

    @property
    def chunk_rows(self) -> int:
        return _CHUNK_ROWS[max(_listed(self.numbers))]

    def settings(self) -> dict[str, Any]:
        numbers, largest = _listed(self.numbers), _listed(self.largest)
        return {
            "numbers": numbers if len(numbers) > 1 else numbers[0],
            "held_out_targets": sorted(set(_listed(self.held_out_targets))),
            **({} if largest == [NUMBERS[-1]] else {"largest": largest}),
            **({"large": self.large} if self.large else {}),
        }

    def draw(
        self, puzzle: Puzzle, seed: int, split: str, chunk: int, count: int, excluded: Set[str]
    ) -> list[Problem]:
        import numpy as np  # Verifying needs none.

        from sos_lightning.tasks.countdown.random_problems import SCREENED, draw_problems

        rng = np.random.default_rng([seed, SPLITS.index(split), chunk])
        held_out = _listed(self.held_out_targets)
        targets = [
            target for target in TARGETS if (target in held_out) == (split == "test_targets")
        ]

        def drawn(kind: tuple[int, int], count: int) -> list[Problem]:
            (numbers, largest), share, distinct = kind, SHARES[split], split != "train"
            draw = partial(
                draw_problems,
                rng,
                numbers,
                targets=targets,
                split=share,
                distinct=distinct,
                largest=largest,
                excluded=excluded,
            )
            are_found = 2 < numbers <= SCREENED and largest >= NUMBERS[-1]  # else next to none are
            asked = self.large and split == "train" and are_found
            needing = draw(rng.binomial(count, self.large), large=True) if asked else []
            return needing + draw(count - len(needing))

        kinds: list[tuple[int, int]] = list(product(_listed(self.numbers), _listed(self.largest)))
        if split != "train" or (len(kinds) == 1 and not self.large):
            return drawn(max(kinds), count)
        counts = Counter(kinds[index] for index in rng.integers(len(kinds), size=count))
        problems = [problem for kind, share in counts.items() for problem in drawn(kind, share)]
        return [problems[index] for index in rng.permutation(len(problems))]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | range) else [value]
