"""Two ways to spell one stream of events: the paper's text, and a compact one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.countdown.dialects import compact, paper
from sos_lightning.tasks.countdown.events import Event, State
from sos_lightning.tasks.countdown.problem import Problem, check_problem

DIALECTS = ("compact", "paper")
END_OF_TEXT = "<|endoftext|>"

_PAPER_WORDS = re.compile("Current State|Exploring Operation|Goal Reached")
_LEADING_MARKERS = re.compile(rf"(?:\s|{re.escape(END_OF_TEXT)})*+")
_TRAILING_MARKERS = re.compile(rf"(?:\s*+{re.escape(END_OF_TEXT[::-1])})*+")


def check_dialect(dialect: str) -> None:
    if dialect not in DIALECTS:
        raise UserError(f"unknown dialect {dialect!r}: choose from {', '.join(DIALECTS)}")


def detect_dialect(text: str) -> str:
    """The dialect that a trace is written in. Text that is neither counts as compact."""
    is_paper = not compact.first_state(_strip_start(text)) and _PAPER_WORDS.search(text)
    return "paper" if is_paper else "compact"


def write(events: Iterable[Event], dialect: str) -> str:
    check_dialect(dialect)
    return paper.write(events) if dialect == "paper" else compact.write(events)


def read(text: str, problem: Problem, dialect: str | None = None) -> Iterator[Event]:
    """The events in any text. What cannot be read becomes a `Garbled` event."""
    dialect = dialect or detect_dialect(text)
    check_dialect(dialect)
    text = _strip_end(_strip_start(text))
    return paper.read(text, problem) if dialect == "paper" else compact.read(text, problem)


def convert(trace: str, problem: Problem, dialect: str) -> str:
    """A trace of either dialect, in `dialect`."""
    if detect_dialect(trace) == dialect:
        return _strip_end(_strip_start(trace))
    events = read(trace, problem)
    return write(compact.settle_order(events) if dialect == "paper" else events, dialect)


def prompt_text(problem: Problem, dialect: str) -> str:
    """The start of every trace of `problem`."""
    return write([State(problem.target, problem.nums, ())], dialect)


def after_prompt(trace: str, problem: Problem, dialect: str) -> str:
    """What follows `prompt_text` in a trace of either dialect, in `dialect`."""
    prompt = prompt_text(problem, dialect)
    if not trace.startswith(prompt):
        trace = convert(trace.replace("\r\n", "\n"), problem, dialect)
        require(
            trace.startswith(prompt),
            f"the trace of {problem.key} does not start with its problem, {prompt.strip()!r}",
        )
    return _strip_end(trace[len(prompt) :])


def stated_problem(text: str) -> Problem | None:
    """The problem that a trace starts with, if it starts with one that is within the limits."""
    text = _strip_start(text)
    found = compact.first_state(" ".join(text[:1000].split()))
    state = found[0] if found else paper.first_state(text)
    try:
        return check_problem(state.nums, state.target) if state else None
    except UserError:
        return None


def _strip_start(text: str) -> str:
    return _LEADING_MARKERS.sub("", text, count=1)


def _strip_end(text: str) -> str:
    if END_OF_TEXT not in text:
        return text
    # Matched backwards: a search for a run that ends the text would take quadratic time.
    return _TRAILING_MARKERS.sub("", text[::-1], count=1)[::-1]
