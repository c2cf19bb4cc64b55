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


class Layout:
    """Finds a puzzle's problems in what people write. Each file gets one of its own."""

    def __init__(self, puzzle: Puzzle) -> None:
        self.puzzle = puzzle

    @property
    def columns(self) -> Sequence[str]:
        """Any one of these holds a problem."""
        return (self.puzzle.field,)

    other_columns: Sequence[str] = ()
    """What else `fields` reads."""

    def fields(self, values: Mapping[str, Any], trace: str) -> dict[str, Any]:
        """A row's problem: from its columns, or else from its trace. What is unknown is None."""
        puzzle = self.puzzle
        if not is_blank(values.get(puzzle.field)):
            return puzzle.row(puzzle.problem(values))
        stated = puzzle.dialects.stated_problem(trace)
        return {puzzle.field: None} if stated is None else puzzle.row(stated)

    def require_known(self, fields: Mapping[str, Any]) -> None:
        name = self.puzzle.field
        require(fields[name] is not None, f"no {name}, and no trace that states a problem")

    def parse(self, words: Sequence[str]) -> Any:
        puzzle = self.puzzle
        return puzzle.problem({puzzle.field: ("\n" if puzzle.multiline else " ").join(words)})


def parse_problem(puzzle: Puzzle, words: Sequence[str]) -> Any:
    """The problem on a command line."""
    return puzzle.layout(puzzle).parse(words)


def read_problems(puzzle: Puzzle, path: str | Path) -> list[dict[str, Any]]:
    """A file's rows, with `search_path` where it has a trace."""
    layout, stated_problem, rows = puzzle.layout(puzzle), puzzle.dialects.stated_problem, []
    for record in read_records(
        path,
        (*layout.columns, *TRACES),
        optional=layout.other_columns,
        multiline=puzzle.multiline,
        skip_headers=True,
    ):
        with located(record):
            values = record.values
            if BARE in values:
                is_trace = stated_problem(str(values[BARE])) is not None
                values = {"search_path" if is_trace else puzzle.field: values[BARE]}
            text = first(values, TRACES)
            for trace in [""] if is_blank(text) else traces_in(text, stated_problem):
                layout.require_known(row := layout.fields(values, trace))
                rows.append({**row, "search_path": trace} if trace else row)
    return rows


def read_traces(puzzle: Puzzle, path: str | Path) -> list[dict[str, Any]]:
    """A file's traces, under `search_path`. The problem's fields are None if it is unknown."""
    layout, rows = puzzle.layout(puzzle), []
    optional = (*layout.columns, *layout.other_columns)
    for record in read_records(path, TRACES, optional=optional, multiline=True, skip_headers=True):
        with located(record):
            text = first(record.values, (*TRACES, BARE))
            for trace in traces_in(text, puzzle.dialects.stated_problem):
                rows.append({**layout.fields(record.values, trace), "search_path": trace})
    return rows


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
