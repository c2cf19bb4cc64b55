"""A puzzle from its name or class path."""

from __future__ import annotations

import inspect
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.imports import import_function, is_import_path
from sos_lightning.tasks.puzzles import DEFAULT, SHIPPED
from sos_lightning.tasks.search.contract import check_contract
from sos_lightning.tasks.search.puzzle import Puzzle


def load_puzzle(name: str | None = None, options: Mapping[str, Any] | None = None) -> Puzzle:
    """`options` go to its constructor. A puzzle that is not shipped has its contract checked."""
    name, options = name or DEFAULT, dict(options or {})
    require(
        name in SHIPPED or is_import_path(name),
        f"unknown puzzle {name!r}: choose from {', '.join(SHIPPED)}, or a class path",
    )
    kind = import_function(SHIPPED.get(name, name), "puzzle")
    if not (isinstance(kind, type) and issubclass(kind, Puzzle)):
        raise UserError(f"{name} is no subclass of sos_lightning.tasks.search.Puzzle")
    require(
        not kind.__abstractmethods__,
        f"the puzzle {name} must implement {', '.join(sorted(kind.__abstractmethods__))}",
    )
    try:
        inspect.signature(kind).bind(**options)
    except TypeError as error:
        raise UserError(f"the options of the puzzle {name}: {error}") from error
    puzzle = kind(**options)
    shipped = kind.__module__.startswith("sos_lightning.")
    short = {path.rpartition(".")[2]: known for known, path in SHIPPED.items()}
    vars(puzzle).update(name=short.get(kind.__name__, name) if shipped else name, options=options)
    if not shipped:
        check_contract(puzzle)
    return puzzle


def puzzle_of(stored: Mapping[str, Any]) -> Puzzle:
    """The puzzle that a line, a summary, a manifest or a model's card names."""
    return _load_once(stored.get("puzzle"), json.dumps(stored.get("puzzle_options")))


def example_arguments(card: Mapping[str, Any]) -> list[str] | None:
    """What to try after `solve --model DIR`, from the model's task. None if that is no puzzle."""
    if "dialect" not in card:
        return None
    return puzzle_of(card).coverage.example(card.get("trained_on", {}))


@lru_cache(maxsize=16)
def _load_once(name: str | None, options: str) -> Puzzle:
    return load_puzzle(name, json.loads(options))
