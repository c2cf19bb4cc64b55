"""How fast this machine does each part of a search's training, from a few seconds of each."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from random import Random
from typing import Any

import torch

from sos_lightning.files.shipped import find_config
from sos_lightning.models import PolicySpec
from sos_lightning.models.building import build_policy
from sos_lightning.runs.layers import config_layers
from sos_lightning.runs.lightning_cli import merged_settings
from sos_lightning.runs.settings import get
from sos_lightning.tasks import Row
from sos_lightning.tasks.search import SearchTask
from sos_lightning.tasks.search.records import Recorder
from sos_lightning.tasks.search.workers import available_cores
from sos_lightning.training.optimization import Muon

BATCH_TOKENS = 3000  # in imitation
_SECONDS = 1.0


@cache
def timed_model() -> dict[str, Any]:
    """That of `search/pretrain`, before the recipe sets its sizes."""
    settings = merged_settings(config_layers(find_config("search/pretrain")))
    return dict(get(settings, "model.init_args.policy.config"))


def measure_speed(
    task: SearchTask, rows: Sequence[Row], teacher: str, options: Mapping[str, Any]
) -> dict[str, float]:
    """In a second: the `tokens` imitated, the `traces` written on all cores, and the `verdicts`."""
    puzzle, rng = task.puzzle, Random(0)
    record = Recorder(puzzle, teacher, task.dialect, options)
    responses = [task.demonstration(row) for row in rows]

    def write() -> int:
        record(puzzle.draw(rng), rng)
        return available_cores()

    def judge() -> int:
        return len(task.score(rows, responses, ()).values)

    return {
        "tokens": _rate(_imitation(task, rows)),
        "traces": _rate(write),
        "verdicts": _rate(judge),
    }


def _imitation(task: SearchTask, rows: Sequence[Row]) -> Callable[[], int]:
    """One update of a new model, which returns its count of tokens."""
    examples, tokens = [], 0
    for example in task.examples(rows, task.tokenizer()):
        if tokens < BATCH_TOKENS:
            examples.append(example)
            tokens += len(example.prompt + example.response)
    spec = PolicySpec(config=dict(timed_model()))
    policy = build_policy(spec, None, task.tokenizer, task.token_features)
    policy.to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = Muon(policy.trainable_groups(), bfloat16=True)
    read = partial(policy.read, [one.prompt for one in examples], [e.response for e in examples])

    def update() -> int:
        loss = -read().logprobs().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
        return tokens

    return update


def _rate(work: Callable[[], int]) -> float:
    """To three digits. The first call only warms up."""
    work()
    started, done = time.perf_counter(), 0
    while not done or time.perf_counter() < started + _SECONDS:
        done += work()
    return float(f"{done / (time.perf_counter() - started):.3g}")
