"""Where users' own modules are found."""

import os
import sys


def search_working_folder() -> None:
    """`python -m` does, but an installed command does not. It goes last, so it shadows nothing."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
