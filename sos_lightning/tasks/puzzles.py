"""The one place that names the shipped puzzles. Any other is given by its class path."""

SHIPPED = {
    "countdown": "sos_lightning.tasks.countdown.Countdown",
    "maze": "sos_lightning.tasks.maze.Mazes",
    "queens": "sos_lightning.tasks.queens.Queens",
    "sliding": "sos_lightning.tasks.sliding.Sliding",
    "sokoban": "sos_lightning.tasks.sokoban.Sokoban",
}
DEFAULT = "countdown"
"""What a command line, a model, a data set or a result means if it names no puzzle."""

MODELS = {"maze": "maze", "countdown": "long-search"}
"""For `solve` with no model: the folder in `experiments/` whose model ships with the package."""
