"""Column names, made the same however they were typed."""

import re
import reprlib
from collections.abc import Collection, Iterable
from functools import lru_cache

from sos_lightning.errors import UserError


@lru_cache(maxsize=1024)
def column_name(typed: str) -> str:
    """` Search Path ` becomes `search_path`."""
    return re.sub(r"[\s-]+", "_", typed.strip().lower())


def column_names(typed: Iterable[str], used: Collection[str], where: str) -> list[str]:
    """Distinct names for a header. Two columns may share a name only if it is not one in use."""
    names: dict[str, None] = {}
    for position, text in enumerate(typed, 1):
        name = column_name(text) or f"column_{position}"
        if name in names and name in used:
            raise UserError(f"{where}: two columns are named {name!r}")
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)


def missing_column(where: str, wanted: Iterable[str], found: Iterable[str]) -> UserError:
    shown = reprlib.Repr()
    shown.maxlist, shown.maxstring = 20, 60
    return UserError(
        f"{where}: no column is named {' or '.join(map(repr, wanted))}; "
        f"found {shown.repr(list(found))}"
    )
