"""What is asked and how it is scored."""

from sos_lightning.tasks.task import Row, Rows, Scores, Split, Task

__all__ = ["Row", "Rows", "Scores", "Split", "Task"]
