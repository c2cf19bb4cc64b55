"""Sums told as stories, for a model with a calculator. All of the wording is model-written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from random import Random
from typing import Any

from sos_lightning.errors import require, require_chance
from sos_lightning.files.records import Record
from sos_lightning.tasks.task import Row, Scores, Split
from sos_lightning.tasks.text import calculator
from sos_lightning.tasks.text.answers import find_answer
from sos_lightning.tasks.text.calculator import SIGNS
from sos_lightning.tasks.text.messages import Message, turn
from sos_lightning.tasks.text.rewards import Reward, config_of
from sos_lightning.tasks.text.task import TextTask

Step = tuple[str, int]  # an operation, and its second number

NAMES = ("Ada", "Bea", "Cleo", "Dina", "Eva", "Fay", "Gia", "Hana", "Ida", "June")
THINGS = ("shells", "stamps", "coins", "beads", "cards", "marbles", "seeds", "buttons")
PLAIN, VARIED, NEW_WORDS = 0, (1, 2, 3), (4, 5, 6, 7)  # places among an operation's sentences
SENTENCES = {
    "add": (
        *("She gets {} more.", "She collects {}.", "She buys {}.", "She finds {}."),
        *("A friend gives her {}.", "She wins {} at a fair."),
        *("She is sent {} by post.", "She picks up another {}."),
    ),
    "subtract": (
        *("She loses {}.", "Then {} go missing.", "She sells {}.", "She uses up {}."),
        *("She gives a friend {}.", "A thief takes {}."),
        *("She throws {} away.", "She leaves {} on a bus."),
    ),
    "multiply": (
        *("Her pile grows {} times as large.", "They breed until there are {} for each."),
        *("She swaps each for {} new ones.", "A spell turns every one into {}."),
        *("She ends the year with {} times as many.", "The bank pays out {} to one."),
        *("She gets {} in return for each.", "Her hoard increases {}-fold."),
    ),
    "divide": (
        *("She makes {} equal piles and keeps one.", "They shrink to 1/{}."),
        *("She keeps only one in {}.", "She spreads them over {} boxes and saves one box."),
        *("She trades them at {} for one.", "She shares them among {} people, herself included."),
        *("She cuts them into {} fair shares and takes one.", "Just one of every {} survives."),
    ),
}
_NUMBER = r"-?\d+"
_TRIES = 200  # first numbers, before other steps are drawn
_FIXED = ("reward", "answer_pattern", "chat_template")


class LastNumber(Reward):
    """1 if the last number of a response is the row's `answer`."""

    metrics = ("correct",)

    def score(
        self, prompts: Sequence[Any], responses: Sequence[str], rows: Sequence[Row]
    ) -> Scores:
        own = zip(responses, rows, strict=True)
        correct = [float(find_answer(text, _NUMBER) == str(row["answer"])) for text, row in own]
        return Scores(correct, {"correct": correct})


class WordProblemTask(TextTask):
    """A number, and one or two things that happen to it. It needs no `data.source`.

    A row's demonstration is a weak teacher's. It passes the right numbers, but knows only one plain
    sentence an operation, and guesses at the others. It calls the task's tools, or writes sums out.

    Args:
        plain: The share of sentences that the teacher knows.
        new_words: Tell the stories in other sentences, to test on.
        size: Problems to generate, for all splits together.
    """

    needs_source = False

    def __init__(
        self, new_words: bool = False, size: int = 4000, plain: float = 0.25, **kwargs: Any
    ) -> None:
        require_chance("plain", plain)
        require(size > 0, "size must be at least 1")
        super().__init__(reward=LastNumber(), answer_pattern=_NUMBER, chat_template=True, **kwargs)
        self.new_words, self.size, self.plain = new_words, size, plain

    def _open(self, source: str) -> Mapping[Split, Any]:
        return super()._open(source) if source else {"train": self._generated}

    @cached_property
    def _generated(self) -> list[Record]:
        rng, records = Random(self.new_words), []
        for index in range(self.size):
            start, steps = _draw(rng)
            wordings = [self._wording(rng) for _ in steps]
            guesses = [
                (name if wording == PLAIN else rng.choice([*SIGNS]), number)
                for (name, number), wording in zip(steps, wordings, strict=True)
            ]
            demonstrate = _calls if self.world else _written_out
            row = {
                "prompt": _story(rng, start, steps, wordings),
                "answer": _values(start, steps)[-1],
                "completion": demonstrate(guesses, _values(start, guesses)),
            }
            records.append(Record(f"word problem {index}", row))
        return records

    def _wording(self, rng: Random) -> int:
        if self.new_words:
            return rng.choice(NEW_WORDS)
        return PLAIN if rng.random() < self.plain else rng.choice(VARIED)

    def _config(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        own = {name: value for name, value in settings.items() if name not in _FIXED}
        own |= {"new_words": self.new_words, "size": self.size, "plain": self.plain}
        return config_of(self, WordProblemTask, **own)


def _draw(rng: Random) -> tuple[int, list[Step]]:
    """Every value is above 0, and divisions are exact. A number says nothing of its operation."""
    steps = [(rng.choice([*SIGNS]), rng.randint(3, 19)) for _ in range(rng.randint(1, 2))]
    for _ in range(_TRIES):
        values = _values(start := rng.randint(100, 999), steps)
        before = zip(steps, values, strict=False)
        if min(values) > 0 and not any(v % n for (name, n), v in before if name == "divide"):
            return start, steps
    return _draw(rng)


def _values(start: int, steps: Sequence[Step]) -> list[int]:
    """Before and after each step."""
    return [
        *accumulate(steps, lambda v, step: getattr(calculator, step[0])(v, step[1]), initial=start)
    ]


def _story(rng: Random, start: int, steps: Sequence[Step], wordings: Sequence[int]) -> str:
    told = zip(steps, wordings, strict=True)
    sentences = [SENTENCES[name][wording].format(number) for (name, number), wording in told]
    opening = f"{rng.choice(NAMES)} has {start} {rng.choice(THINGS)}."
    return " ".join([opening, *sentences, "How many does she have now?"])


def _calls(steps: Sequence[Step], values: Sequence[int]) -> list[Message]:
    messages = []
    for (name, number), before, after in zip(steps, values, values[1:], strict=False):
        call = {"name": name, "arguments": {"a": before, "b": number}}
        messages += [turn("assistant", "") | {"tool_calls": [call]}, turn("tool", str(after))]
    return [*messages, turn("assistant", str(values[-1]))]


def _written_out(steps: Sequence[Step], values: Sequence[int]) -> str:
    each = zip(steps, values, values[1:], strict=False)
    return "\n".join(f"{before} {SIGNS[name]} {n} = {after}" for (name, n), before, after in each)
