"""Where users' own modules are found."""

import os
import pkgutil
import re
import sys
from collections.abc import Callable
from typing import Any

from sos_lightning.errors import UserError, require


def search_working_folder() -> None:
    """`python -m` does, but an installed command does not. It goes last, so it shadows nothing."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def is_import_path(text: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*[.:]\w+(\.\w+)*", text))


def import_function(path: str, kind: str) -> Callable[..., Any]:
    """`path` is `package.module.name`, and `kind` says what it is for."""
    search_working_folder()
    try:
        # With a colon, a module that fails to import is not reported as a missing attribute.
        function = pkgutil.resolve_name(path if ":" in path else ":".join(path.rsplit(".", 1)))
    except Exception as error:
        raise UserError(
            f"cannot import the {kind} {path}: {type(error).__name__}: {error}"
        ) from error
    require(callable(function), f"{kind} {path} is not a function")
    return function
