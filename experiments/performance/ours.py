"""Our side of each pair, through the ordinary modules and a plain Trainer.

`apa` and `pretraining` use only what was released, so that the release can run them too.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import torch
import work
from lightning import Callback, LightningModule, Trainer, seed_everything

from sos_lightning.algorithms import APA, GAE, GRPO, PPO, KLPenalty, ValueLoss
from sos_lightning.cli.process import prepare_process
from sos_lightning.models import PolicySpec, load_policy
from sos_lightning.models.critic import CriticKind
from sos_lightning.rollout import Sampling, sample
from sos_lightning.tasks import Row, Rows, Scores, Split, Task
from sos_lightning.tasks.countdown import CountdownTask
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.search.dataset import training_records
from sos_lightning.tasks.search.dataset_settings import Settings
from sos_lightning.training import (
    DemonstrationDataModule,
    Muon,
    RLModule,
    RolloutDataModule,
    SupervisedModule,
)

ADAMW = partial(torch.optim.AdamW, lr=work.LEARNING_RATE, fused=True)


class GivenCountdown(CountdownTask):
    def __init__(self, rows: Rows) -> None:
        super().__init__()
        self.given = rows

    def rows(self, source: str, split: Split) -> Rows:
        return self.given


class GivenText(Task):
    """The score costs nothing, as on the peer's side."""

    def __init__(self, prompts: list[list[int]]) -> None:
        self.given = [{"ids": ids} for ids in prompts]

    def rows(self, source: str, split: Split) -> Rows:
        return self.given

    def prompt(self, row: Row, tokenizer: Any) -> list[int]:
        return row["ids"]

    def score(self, rows: Sequence[Row], responses: Sequence[str], ended: Sequence[bool]) -> Scores:
        return Scores([len(text) % 2 for text in responses])


class Clock(Callback):
    """Times each round from the end of the last, so that nothing between them is left out."""

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.logged: list[dict[str, float]] = []
        self.tokens: list[int] = []

    def on_train_start(self, *_: Any) -> None:
        self.ends.append(time.perf_counter())

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, *_: Any) -> None:
        self.tokens.append(sum(map(len, batch.prompts + batch.responses)))

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.current_epoch:
            self.on_train_end(trainer, module)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.ends.append(time.perf_counter())
        self.logged.append({name: float(value) for name, value in trainer.callback_metrics.items()})


def fit(module: Any, data: Any, rounds: int) -> Clock:
    clock = Clock()
    Trainer(
        accelerator="cpu",
        max_epochs=rounds,
        limit_val_batches=0,
        callbacks=[clock],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, datamodule=data)
    return clock


def training_flops(module: Any, tokens: float) -> float:
    """Six for each weight of a linear layer and real token. Attention is not counted."""
    layers = [layer for layer in module.policy.modules() if isinstance(layer, torch.nn.Linear)]
    return 6 * sum(layer.weight.numel() for layer in layers) * tokens


def rounds(module: RLModule, size: work.Round) -> dict[str, float]:
    data = RolloutDataModule(
        size.rollouts, size.batch_size, size.passes, size.group_size, source="given"
    )
    clock = fit(module, data, size.rounds)
    logged = clock.logged[-size.timed :]
    return {
        "seconds": (clock.ends[-1] - clock.ends[-1 - size.timed]) / size.timed,
        "collect_seconds": fmean(row["time/collect_seconds"] for row in logged),
        "response_length": fmean(row["rollout/length"] for row in logged),
    }


def ppo(
    given: dict[str, Any],
    kind: str,
    critic: CriticKind,
    micro_batch_tokens: int = 2048,
    **sizes: int,
) -> dict[str, float]:
    size, inputs = replace(work.ROUNDS[kind], **sizes), given[kind]
    module = RLModule(
        task=GivenText(inputs["prompts"]) if kind == "text" else GivenCountdown(inputs["problems"]),
        policy=PolicySpec(
            path=inputs["model"],
            top_blocks=size.top_blocks,
            freeze_embeddings=bool(size.top_blocks),
        ),
        critic=critic,
        loss=PPO(clip=0.2),
        value_loss=ValueLoss(clip=0.2),
        kl=KLPenalty(work.KL_COEFFICIENT),
        sampling=Sampling(max_new_tokens=size.new_tokens),
        optimizer=ADAMW,
        micro_batch_tokens=micro_batch_tokens,
    )
    return rounds(module, size)


def apa(given: dict[str, Any]) -> dict[str, float]:
    rates = dict.fromkeys(["lr", "embedding_lr", "other_lr"], work.LEARNING_RATE)
    module = RLModule(
        task=GivenCountdown(given["four"]["rows"]),
        policy=PolicySpec(path=given["four"]["model"]),
        loss=APA(0.5),
        advantage=GAE(1.0, 1.0),
        optimizer=partial(Muon, **rates),
        micro_batch_tokens=2048,
    )
    return rounds(module, work.ROUNDS["four"])


def grpo(given: dict[str, Any]) -> dict[str, float]:
    size = work.ROUNDS["chat"]
    module = RLModule(
        task=GivenText(given["chat"]["prompts"]),
        policy=PolicySpec(path=given["chat"]["model"]),
        loss=PPO(clip=0.2),
        advantage=GRPO(),
        critic=None,
        whiten=False,
        sampling=Sampling(max_new_tokens=size.new_tokens),
        optimizer=ADAMW,
        micro_batch_tokens=1024,
    )
    return rounds(module, size)


def sampling(given: dict[str, Any]) -> dict[str, float]:
    policy = load_policy(given["countdown"]["model"], execution="auto")
    prompts = given["countdown"]["prompts"]

    def tokens(seed: int) -> int:
        seeds = [(seed, row) for row in range(len(prompts))]
        return sum(map(len, sample(policy, prompts, Sampling(), seeds).responses))

    return work.time_sampling(tokens)


def pretraining(given: dict[str, Any], kind: str = "countdown") -> dict[str, float]:
    task, policy = GivenCountdown(given[kind]["rows"]), PolicySpec(path=given[kind]["model"])
    module = SupervisedModule(task, policy, ADAMW, micro_batch_tokens=2048)
    steps = 5
    warmup, timed = work.PRETRAINING_WARMUP // steps, work.PRETRAINING_STEPS // steps
    data = DemonstrationDataModule(work.PRETRAINING_BATCH, steps, source="given")
    clock = fit(module, data, warmup + timed)
    rate = sum(clock.tokens[work.PRETRAINING_WARMUP :]) / (clock.ends[-1] - clock.ends[warmup])
    return {"tokens_per_second": rate, "gflops": training_flops(module, rate) / 1e9}


def traces(given: dict[str, Any], count: int = 5000) -> dict[str, float]:
    """One core, the paper's draw, mix and text."""
    started = time.perf_counter()
    records = training_records(
        Settings.from_options(COUNTDOWN, numbers=4, count=count, dialect="paper")
    )
    return {"per_second": sum(1 for _ in records) / (time.perf_counter() - started)}


if __name__ == "__main__":
    prepare_process()
    seed_everything(0, verbose=False)
    work.serve(ppo, apa, grpo, sampling, pretraining, traces)
