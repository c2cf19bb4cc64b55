import runpy
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


def start_script(name, *arguments):
    """In a process of its own."""
    program = "bash" if name.endswith(".sh") else sys.executable
    line = [program, EXPERIMENTS / name, *arguments]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_script(name, *arguments):
    """As `python experiments/NAME ARGUMENTS`, but in this process."""
    path = EXPERIMENTS / name
    with (
        patch.object(sys, "argv", [str(path), *map(str, arguments)]),
        patch.object(sys, "path", [str(path.parent), *sys.path]),
    ):
        runpy.run_path(str(path), run_name="__main__")
