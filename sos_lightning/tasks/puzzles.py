"""The one place that names the shipped puzzles. Any other is given by its class path."""

from collections.abc import Callable
from typing import Any

SHIPPED = {
    "countdown": "sos_lightning.tasks.countdown.Countdown",
    "maze": "sos_lightning.tasks.maze.Mazes",
    "queens": "sos_lightning.tasks.queens.Queens",
    "sliding": "sos_lightning.tasks.sliding.Sliding",
    "sokoban": "sos_lightning.tasks.sokoban.Sokoban",
}
DEFAULT = "countdown"
"""What a command line, a model, a data set or a result means if it names no puzzle."""

MODELS: dict[str, Callable[[Any], str]] = {
    "maze": lambda _: "maze/model",
    # APA's model is the quicker at every size, but on six numbers it solves fewer.
    "countdown": lambda one: (
        "long-search/pretrained" if len(one.nums) == 6 else "long-search/model"
    ),
}
"""For `solve` with no model: the best for a problem, of those in `experiments/` that ship."""
