"""What is asked and how it is scored."""

from sos_lightning.tasks.episode import Episode, Example, Segment, Sequel
from sos_lightning.tasks.task import Row, Rows, Scores, Split, Task, TrainerState

__all__ = [
    "Episode",
    "Example",
    "Row",
    "Rows",
    "Scores",
    "Segment",
    "Sequel",
    "Split",
    "Task",
    "TrainerState",
]
