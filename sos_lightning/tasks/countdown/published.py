"""The paper's looser check, which published figures rest on. Report it; never train on it.

It never removes a used number, never asks that all be used, and takes any arithmetic as a step.
The paper runs that arithmetic as code. Here it is parsed, and only small sums are worked out.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from sos_lightning.tasks.countdown.steps import Numbers, Step

_EQUATION = re.compile(r"([-+*/%() .0-9]{1,200})= ?(-?[0-9]{1,40})")
_MAX_POWER_BITS = 1024


def passes_published_check(nums: Numbers, target: int, chain: Sequence[Step | str]) -> bool:
    """Whether each step holds, uses only inputs and earlier results, and the last is the target."""
    known, result = set(nums), None
    for step in chain:
        if isinstance(step, str):
            match = _EQUATION.fullmatch(step)
            if not match or _work_out(match[1]) != int(match[2]):
                return False
            operands, result = set(map(int, re.findall("[0-9]+", match[1]))), int(match[2])
        elif step.is_correct():
            operands, result = {step.left, step.right}, step.result
        else:
            return False
        if not operands <= known:
            return False
        known.add(result)
    return result == target


def _work_out(expression: str) -> float | None:
    try:
        return _value(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ArithmeticError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.UnaryOp(op=sign, operand=operand):
            return -_value(operand) if isinstance(sign, ast.USub) else _value(operand)
        case ast.BinOp(left=left, op=operation, right=right):
            return _OPERATIONS[type(operation)](_value(left), _value(right))
    raise ValueError("not arithmetic")


def _power(base: float, exponent: float) -> float:
    if abs(base) > 1 and int(abs(base)).bit_length() * abs(exponent) > _MAX_POWER_BITS:
        raise OverflowError
    return base**exponent


_OPERATIONS: dict[type[ast.operator], Callable[[Any, Any], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
