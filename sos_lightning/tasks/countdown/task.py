"""Countdown as the training loop sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.countdown import dialects
from sos_lightning.tasks.countdown.coverage import ranges_of, widened
from sos_lightning.tasks.countdown.guidance import guide
from sos_lightning.tasks.countdown.problem import BUDGET, Problem, check_problem
from sos_lightning.tasks.countdown.step_values import step_ends
from sos_lightning.tasks.countdown.verifier import Verdict, paper_score, verify
from sos_lightning.tasks.task import Row, Rows, Scores, Split, Task

if TYPE_CHECKING:
    import numpy as np
    from transformers import PreTrainedTokenizerBase

# The methods import numpy, datasets and transformers themselves: verifying needs none of them.


class CountdownTask(Task):
    """Search for a way to combine the numbers into the target, writing down every step.

    Args:
        dialect: How traces are spelled: `compact` or `paper`.
        budget: A solution found after more explored steps than this does not count.
        step_cost: A solved trace scores `max(0, 1 - step_cost * (explored + 1))`. Without it,
            the paper's score is used.
        target: The target, for problem files that give none.
        divisor_features: A new model's token features also say what divides each number.
    """

    metrics = ("accuracy", "accuracy_published", "explored", "errors")

    def __init__(
        self,
        dialect: str = "compact",
        budget: int | None = BUDGET,
        step_cost: float | None = None,
        target: int | None = None,
        divisor_features: bool = False,
    ) -> None:
        dialects.check_dialect(dialect)
        require(budget is None or budget > 0, f"budget must be above 0, not {budget}")
        require(
            step_cost is None or 0 <= step_cost < 1,
            f"step_cost must be at least 0 and below 1, not {step_cost}",
        )
        self.dialect = dialect
        self.budget = budget
        self.step_cost = step_cost
        self.target = target
        self.divisor_features = divisor_features
        self.stop_strings = (dialects.paper.GOAL,) if dialect == "paper" else ()

    def rows(self, source: str, split: Split) -> Rows:
        """From a generated data set, or from a file, whose problems decide their own splits."""
        path = Path(source)
        if path.is_dir():
            from sos_lightning.tasks.countdown.dataset import open_split

            return open_split(path, "test_inputs" if split == "test" else split)

        from sos_lightning.tasks.countdown.reading import read_problems

        everything = read_problems(path, self.target)
        rows = [row for row in everything if _problem(row).split == split]
        require(
            rows,
            f"none of the {len(everything):,} problems in {source} falls in the {split} split: "
            "about one in 50 is for validation, one in 50 for testing and the rest for training",
        )
        return rows

    def prompt(self, row: Row, tokenizer: PreTrainedTokenizerBase) -> list[int]:
        start = tokenizer.bos_token_id
        if start is None:
            start = tokenizer.eos_token_id
        text = dialects.prompt_text(_problem(row), self.dialect)
        return [start, *tokenizer.encode(text, add_special_tokens=False)]

    def longest_prompts(self, rows: Rows) -> Rows:
        ranges = ranges_of(rows)
        return [
            {"nums": ranges["numbers"][1:] * ranges["count"][1], "target": ranges["targets"][1]}
        ]

    def card(self, rows: Rows, earlier: Mapping[str, Any]) -> dict[str, Any]:
        learned = earlier.get("dialect", self.dialect)
        require(
            learned == self.dialect,
            f"the model writes the {learned} dialect, but the task's is {self.dialect}",
        )
        trained_on = widened(ranges_of(rows), earlier.get("trained_on", {}))
        own = {"dialect": self.dialect, "budget": self.budget, "trained_on": trained_on}
        return super().card(rows, earlier) | own

    def verdict(self, row: Row, response: str) -> Verdict:
        """The verdict on a response, without its prompt, within the budget."""
        problem = _problem(row)
        verdict = verify(problem, self._trace(problem, response), self.dialect)
        if self.budget is not None and verdict.explored > self.budget:
            return replace(verdict, solved=False, solved_published=False, solution=None)
        return verdict

    def score(self, rows: Sequence[Row], responses: Sequence[str], ended: Sequence[bool]) -> Scores:
        verdicts = [self.verdict(row, text) for row, text in zip(rows, responses, strict=True)]
        return Scores(
            [self._score(row, verdict) for row, verdict in zip(rows, verdicts, strict=True)],
            {
                "accuracy": [float(verdict.solved) for verdict in verdicts],
                "accuracy_published": [float(verdict.solved_published) for verdict in verdicts],
                "explored": [float(verdict.explored) for verdict in verdicts],
                "errors": [float(sum(verdict.errors.values())) for verdict in verdicts],
            },
        )

    def demonstration(self, row: Row) -> str:
        problem = _problem(row)
        if not row.get("search_path"):
            raise UserError(
                f"problem {problem.key} has no trace to train on: "
                "make traces with `sos-lightning generate --problems`"
            )
        return dialects.after_prompt(row["search_path"], problem, self.dialect)

    def step_ends(self, response: str, tokens: Sequence[str]) -> list[int]:
        return step_ends(response, tokens, self.dialect)

    def repair(self, row: Row, response: str, rng: Random) -> str | None:
        problem = _problem(row)
        trace = dialects.read(self._trace(problem, response), problem, self.dialect)
        events = guide(problem, trace, self.budget, rng)
        if events is None:
            return None
        return dialects.after_prompt(dialects.write(events, self.dialect), problem, self.dialect)

    def tokenizer(self) -> PreTrainedTokenizerBase:
        from sos_lightning.tasks.countdown.tokenizer import build_tokenizer

        return build_tokenizer(self.dialect)

    def token_features(self, tokenizer: PreTrainedTokenizerBase) -> np.ndarray:
        import numpy as np

        from sos_lightning.tasks.countdown.tokenizer import divisor_features, token_features

        features = token_features(tokenizer)
        if self.divisor_features:
            return np.hstack([features, divisor_features(tokenizer)])
        return features

    def generate(self, folder: Path, **options: Any) -> dict[str, Any]:
        """The options are `workers` and the fields of `DatasetSettings`."""
        from sos_lightning.tasks.countdown.dataset import DatasetSettings, generate_dataset

        workers = options.pop("workers", None)
        required = {field.name: field.default is MISSING for field in fields(DatasetSettings)}
        for name in options:
            require(name in required, f"unknown option {name!r}: choose from {', '.join(required)}")
        for name in required:
            require(name in options or not required[name], f"generating data needs {name!r}")
        settings = DatasetSettings(**{"dialect": self.dialect, **options})
        return generate_dataset(Path(folder), settings, workers)

    def _trace(self, problem: Problem, response: str) -> str:
        # Decoding drops the space before a response's first word.
        return f"{dialects.prompt_text(problem, self.dialect)} {response}"

    def _score(self, row: Row, verdict: Verdict) -> float:
        if self.step_cost is None:
            return paper_score(_problem(row), verdict)
        return max(0.0, 1 - self.step_cost * (verdict.explored + 1)) if verdict.solved else 0.0


def _problem(row: Row) -> Problem:
    return check_problem(row["nums"], row["target"])
