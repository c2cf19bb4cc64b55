import runpy
import sys
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[2]
EXPERIMENTS = ROOT / "experiments"


def run_script(name, *arguments):
    """As `python experiments/NAME ARGUMENTS`, but in this process."""
    path = EXPERIMENTS / name
    with (
        patch.object(sys, "argv", [str(path), *map(str, arguments)]),
        patch.object(sys, "path", [str(path.parent), *sys.path]),
    ):
        runpy.run_path(str(path), run_name="__main__")
