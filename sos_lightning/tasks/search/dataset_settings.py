"""Everything that decides a data set's rows."""

from __future__ import annotations

import hashlib
import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import require, require_whole
from sos_lightning.tasks.search.problem_files import read_problems
from sos_lightning.tasks.search.records import Recorder

if TYPE_CHECKING:
    from sos_lightning.tasks.search.puzzle import Puzzle
    from sos_lightning.tasks.search.source import Source


@dataclass(frozen=True)
class Settings:
    puzzle: Puzzle
    source: Source
    count: int
    """Training rows. A problem may come more than once."""
    dialect: str
    strategy: str
    seed: int = 0
    held_out_count: int = 1000
    """Distinct problems in each of the other splits."""
    teacher_options: Mapping[str, Any] = field(default_factory=dict)
    exclude: str | None = None
    """A file of problems that no split may hold."""

    @classmethod
    def from_options(cls, puzzle: Puzzle, **options: Any) -> Settings:
        """The options are these fields, and those of the puzzle's source."""
        names = [field.name for field in fields(cls)][2:]
        own = {name: options.pop(name) for name in names if name in options}
        source = puzzle.source.from_options(options, names)
        require("count" in own, "generating data needs 'count'")
        own.setdefault("dialect", puzzle.dialects.default)
        own.setdefault("strategy", puzzle.default_teacher)
        return cls(puzzle, source, **own)

    def __post_init__(self) -> None:
        for name, least in (("count", 1), ("seed", 0), ("held_out_count", 1)):
            require_whole(name, getattr(self, name), least)
        self.recorder()

    def recorder(self) -> Recorder:
        return Recorder(self.puzzle, self.strategy, self.dialect, self.teacher_options)

    @cached_property
    def excluded(self) -> frozenset[str]:
        puzzle = self.puzzle
        rows = read_problems(puzzle, self.exclude) if self.exclude else []
        return frozenset(puzzle.key(puzzle.problem(row)) for row in rows)

    def stored(self) -> dict[str, Any]:
        """For the manifest. What is unused is left out, as in the data sets that predate it."""
        stored = self.source.settings()
        for name in ("count", "seed", "dialect", "strategy", "held_out_count"):
            stored[name] = getattr(self, name)
        if self.teacher_options:
            stored["teacher_options"] = dict(self.teacher_options)
        if self.exclude:
            stored["excluded"] = digest(repr(sorted(self.excluded)).encode())
        return stored

    def own_code(self) -> dict[str, str]:
        """A digest of each module outside this package that defines the puzzle or the teacher."""
        modules = {kind.__module__ for kind in type(self.puzzle).__mro__}
        for name, teacher in self.recorder().teachers.items():
            modules.add(getattr(getattr(teacher, "func", teacher), "__module__", ""))
            modules.add(name.partition(":")[0] if ":" in name else name.rpartition(".")[0])
        ours = {"sos_lightning", *sys.stdlib_module_names}
        return {
            name: digest(Path(inspect.getfile(sys.modules[name])).read_bytes())
            for name in sorted(modules)
            if name.partition(".")[0] not in ours and hasattr(sys.modules.get(name), "__file__")
        }


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
