"""Our two sides of `turns.py`."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any
from unittest.mock import patch

import work
from lightning import seed_everything
from ours import ADAMW, GivenText, fit
from transformers import AutoTokenizer
from turns_trl import follow, prompts

from sos_lightning.algorithms import GRPO, PPO
from sos_lightning.cli.process import prepare_process
from sos_lightning.models import Policy, PolicySpec
from sos_lightning.rollout import Sampling
from sos_lightning.tasks import Episode, Row, Rows, Scores, Split, Task
from sos_lightning.tasks.text import Limits, Reward, TextTask
from sos_lightning.training import RLModule, RolloutDataModule


class Parity(Reward):
    def score(self, prompts: Any, responses: Any, rows: Sequence[Row]) -> list[float]:
        return [sum(row["completion_ids"]) % 2 for row in rows]


class Trail(TextTask):
    def __init__(self, size: work.Round, turns: int) -> None:
        super().__init__(Parity(), tools=[follow], limits=Limits(turns), score_cut_off=True)
        self.given = [{"prompt": prompt} for prompt in prompts(size)]
        self.played: list[Episode] = []

    def rows(self, source: str, split: Split) -> Rows:
        return self.given

    def score_episodes(self, episodes: Sequence[Episode], responses: Sequence[str]) -> Scores:
        self.played += episodes
        return super().score_episodes(episodes, responses)


def seconds(given: dict[str, Any], task: Task, new_tokens: int | None) -> float:
    size = work.Round(**given["round"])
    module = RLModule(
        task=task,
        policy=PolicySpec(path=given["model"]),
        loss=PPO(clip=0.2),
        advantage=GRPO(),
        critic=None,
        whiten=False,
        sampling=Sampling(max_new_tokens=new_tokens),
        optimizer=ADAMW,
        micro_batch_tokens=4096,  # one pass, as TRL makes
    )
    data = RolloutDataModule(size.rollouts, size.batch_size, 1, size.group_size, source="given")
    ends = fit(given, module, data, size.rounds).ends
    return (ends[-1] - ends[-1 - size.timed]) / size.timed


def turns(given: dict[str, Any]) -> dict[str, float]:
    task = Trail(size := work.Round(**given["round"]), given["turns"])
    return {
        "seconds": seconds(given, task, size.new_tokens),
        "tokens": fmean(len(episode.sequences()[0].response) for episode in task.played),
        "own_tokens": fmean(len(episode.response) for episode in task.played),
        "turns": fmean(len(episode.segments) for episode in task.played),
    }


def whole(given: dict[str, Any], tokens: float) -> dict[str, float]:
    """The same prompts, and no end token: the model writes the tool's part too."""
    trail, tokenizer = (
        Trail(work.Round(**given["round"]), 1),
        AutoTokenizer.from_pretrained(given["model"]),
    )
    task = GivenText([trail.prompt(row, tokenizer) for row in trail.given])
    with patch.object(Policy, "end_tokens", frozenset()):
        return {"seconds": seconds(given, task, round(tokens)), "tokens": round(tokens)}


if __name__ == "__main__":
    prepare_process()
    seed_everything(0, verbose=False)
    work.serve(turns, whole)
