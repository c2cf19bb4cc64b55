"""Countdown's problems, in the layouts that people publish them in."""

import re
import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.countdown.dialects import BY_NAME
from sos_lightning.tasks.countdown.problem import Problem, check_problem
from sos_lightning.tasks.search.problem_files import (
    Layout,
    is_blank,
)

_MAX_CELL_CHARACTERS = 1000

_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,\s]\d{3})+")


class CountdownLayout(Layout):
    """Holds a file to one meaning of `input` and `output`.

    The puzzle's own target is for a file that gives none. It must agree with any that the file
    does give.
    """

    columns = ("nums", "numbers", "puzzles", "puzzle", "input")
    other_columns = ("target", "output")

    def __init__(self, puzzle: Any) -> None:
        super().__init__(puzzle)
        self.given: int | None = puzzle.target
        self.output_is_target: bool | None = None

    def parse(self, words: Sequence[str]) -> Problem:
        require(self.given is not None, "a Countdown problem needs a --target")
        nums = [int(word) if word.isdecimal() else word for word in " ".join(words).split()]
        return check_problem(nums, self.given)

    def require_known(self, fields: Mapping[str, Any]) -> None:
        require(fields["nums"] is not None, "no numbers, and no trace that states a problem")
        require(fields["target"] is not None, "no target: add that column, or give --target")

    def fields(self, values: Mapping[str, Any], trace: str) -> dict[str, Any]:
        nums, target = self._from_columns(values)
        if (nums is None or target is None) and (stated := BY_NAME.stated_problem(trace)):
            nums = list(stated.nums) if nums is None else nums
            target = stated.target if target is None else target
        if target is None:
            target = self.given
        elif self.given not in (None, target):
            raise UserError(f"the file's target is {target}, but {self.given} was given")
        if nums is not None and target is not None:
            check_problem(nums, target)
        return {"nums": nums, "target": target}

    def _from_columns(self, values: Mapping[str, Any]) -> tuple[list[int] | None, int | None]:
        target = None if is_blank(values.get("target")) else _whole(values["target"], "target")
        column = next((name for name in self.columns if not is_blank(values.get(name))), None)
        if column is None:
            return None, target
        nums = _numbers(values[column], column)
        if column != "input" or "target" in values:
            return nums, target
        if "output" not in values and self.given is not None:
            require(
                nums[-1] != self.given,
                f"the last input, {self.given}, may be a number or the target: "
                "name the column nums, or leave out --target",
            )
            return nums, None
        output = values.get("output")
        numeric = isinstance(output, int | float | Decimal) or (
            isinstance(output, str) and _is_numeric(output)
        )
        if self.output_is_target is None:
            self.output_is_target = numeric
        require(
            numeric == self.output_is_target,
            f"output is {reprlib.repr(output)}, but the first row's is "
            f"{'not ' * numeric}a number: it cannot be the target in some rows only",
        )
        return (nums, _whole(output, "output")) if numeric else (nums[:-1], nums[-1])


def _is_numeric(text: str) -> bool:
    text = text.strip().strip("'\"")
    return bool(_NUMBER.fullmatch(text) or _THOUSANDS.fullmatch(text))


def _numbers(value: Any, column: str) -> list[int]:
    if isinstance(value, str) and len(value) <= _MAX_CELL_CHARACTERS:
        text = value.strip().strip("'\"").strip()
        if text[:1] + text[-1:] in ("[]", "()", "{}"):
            text = text[1:-1].strip()
        text = text.removesuffix(",")
        # In "1,000 25 4" and "1,000,25,4", a comma may not be what parts the numbers.
        spaced = re.search(r"\s", text) and re.search(r"\d,\d{3}\b", text)
        if spaced or re.search(r"\d[,\s]0\d\d\b", text):
            raise UserError(f"{column} {value!r} is ambiguous: leave out thousands separators")
        value = re.split(r"\s*[,;|]\s*|\s+", text)
    if not isinstance(value, list) or not 0 < len(value) <= _MAX_CELL_CHARACTERS:
        raise UserError(f"{column} must be a short list of numbers, not {reprlib.repr(value)}")
    return [_whole(item, f"each of {column}") for item in value]


def _whole(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    text = unicodedata.normalize("NFKC", str(value)[:_MAX_CELL_CHARACTERS]).strip().strip("'\"")
    if isinstance(value, str) and _THOUSANDS.fullmatch(text):
        raise UserError(f"{name} is ambiguous as {value!r}: leave out thousands separators")
    if len(text) > 100 or not _NUMBER.fullmatch(text) or Decimal(text) != int(Decimal(text)):
        raise UserError(f"{name} must be a whole number, not {reprlib.repr(value)}")
    return int(Decimal(text))
