"""Problems and traces from files."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.records import BARE, Record, read_records
from sos_lightning.tasks.search.tokenizer import END_OF_TEXT

if TYPE_CHECKING:
    from sos_lightning.tasks.search.puzzle import Puzzle

TRACES = ("search_path", "trace", "trajectory", "trajectories", "completion")
MAX_TRACE_CHARACTERS = 100_000_000


def read_problems(puzzle: Puzzle, path: str | Path) -> list[dict[str, Any]]:
    rows = []
    for record in read_records(
        path, (puzzle.field, *TRACES), multiline=puzzle.multiline, skip_headers=True
    ):
        with located(record):
            values = record.values
            if BARE in values:
                is_trace = puzzle.dialects.stated_problem(str(values[BARE])) is not None
                values = {"search_path" if is_trace else puzzle.field: values[BARE]}
            text = first(values, TRACES)
            for trace in (
                [""] if is_blank(text) else traces_in(text, puzzle.dialects.stated_problem)
            ):
                row = _problem(puzzle, values, trace)
                require(row, f"no {puzzle.field}, and no trace that states one")
                rows.append({**row, "search_path": trace} if trace else row)
    return rows


def read_traces(puzzle: Puzzle, path: str | Path) -> list[dict[str, Any]]:
    rows = []
    for record in read_records(
        path, TRACES, optional=[puzzle.field], multiline=True, skip_headers=True
    ):
        with located(record):
            text = first(record.values, (*TRACES, BARE))
            for trace in traces_in(text, puzzle.dialects.stated_problem):
                row = _problem(puzzle, record.values, trace) or {puzzle.field: None}
                rows.append({**row, "search_path": trace})
    return rows


def _problem(puzzle: Puzzle, values: Mapping[str, Any], trace: str) -> dict[str, Any]:
    """The problem's fields: from its column, or else from the trace, or else none."""
    if not is_blank(values.get(puzzle.field)):
        return puzzle.row(puzzle.problem(values))
    stated = puzzle.dialects.stated_problem(trace)
    return {} if stated is None else puzzle.row(stated)


@contextmanager
def located(record: Record) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{record.where}: {error}") from None


def first(values: Mapping[str, Any], names: Sequence[str]) -> Any:
    return next((values[name] for name in names if name in values), None)


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and (not value or value.isspace()))


def traces_in(text: Any, stated_problem: Callable[[str], Any]) -> list[str]:
    """The traces in one value, without the end markers that pad them or part them."""
    if not isinstance(text, str):
        raise UserError(f"a trace must be text, not {reprlib.repr(text)}")
    if len(text) > MAX_TRACE_CHARACTERS:
        raise UserError(f"a trace of over {MAX_TRACE_CHARACTERS:,} characters")
    text = text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ")
    if END_OF_TEXT not in text:
        return [text]
    traces: list[list[str]] = []
    for part in filter(str.strip, text.split(END_OF_TEXT)):
        if not traces or stated_problem(part) is not None:
            traces.append([part.lstrip()])
        else:
            traces[-1].append(part)
    return [END_OF_TEXT.join(parts) for parts in traces] or [""]
