"""Our side of each pair, through the ordinary modules and a plain Trainer."""

import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

import torch
import work
from lightning import Callback, LightningModule, Trainer, seed_everything
from multiplying import Written, flops, rates

from sos_lightning.algorithms import APA, GRPO, PPO, KLPenalty, ValueLoss
from sos_lightning.cli.process import prepare_process
from sos_lightning.evaluation.searching import search, search_task
from sos_lightning.evaluation.solving import shipped_model
from sos_lightning.models import Policy, PolicySpec, load_policy
from sos_lightning.models.building import build_policy
from sos_lightning.models.critic import CriticKind
from sos_lightning.models.fast import path_of
from sos_lightning.models.fast.static import DECODERS
from sos_lightning.models.packing import in_micro_batches
from sos_lightning.rollout import Draws, Sampler, Sampling, sample
from sos_lightning.tasks import Row, Rows, Scores, Split, Task
from sos_lightning.tasks.countdown import CountdownTask
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.search.dataset import training_records
from sos_lightning.tasks.search.dataset_settings import Settings
from sos_lightning.training import (
    DemonstrationDataModule,
    RLModule,
    RolloutDataModule,
    SupervisedModule,
)

ADAMW = partial(torch.optim.AdamW, lr=work.LEARNING_RATE, fused=True)


class GivenCountdown(CountdownTask):
    def __init__(self, rows: Rows, **settings: Any) -> None:
        super().__init__(**settings)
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


class Generate(Sampler):
    """transformers' `generate`, on a copy in bfloat16. The prompts are equally long."""

    def update(self, policy: Policy) -> None:
        self.policy, self.model = policy, deepcopy(policy.model).bfloat16().eval()

    def sample(self, prompts: Any, sampling: Sampling, *_: Any) -> Draws:
        ids, end = (
            torch.tensor(prompts, device=self.model.device),
            self.policy.tokenizer.eos_token_id,
        )
        options = {"do_sample": True, "top_k": 0, "max_new_tokens": sampling.max_new_tokens}
        with torch.autocast(ids.device.type, enabled=False):
            whole = self.model.generate(ids, attention_mask=ids >= 0, pad_token_id=end, **options)
        rows = whole[:, ids.shape[1] :].tolist()
        responses = [row[: row.index(end) + 1] if end in row else row for row in rows]
        logprobs = in_micro_batches(
            lambda *some: self.policy.read(*some).logprobs(), prompts, responses, 16384
        )
        own = zip(logprobs.tolist(), responses, strict=True)
        return Draws(responses, [row[: len(response)] for row, response in own])


def written(prompts: list[list[int]], responses: list[list[int]]) -> list[Written]:
    return list(zip(map(tuple, prompts), map(len, responses), strict=True))


class Clock(Callback):
    """Times each round from the end of the last, so that nothing between them is left out."""

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.logged: list[dict[str, float]] = []
        self.batches: list[list[Written]] = []

    def on_train_start(self, *_: Any) -> None:
        self.ends.append(work.now())

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, *_: Any) -> None:
        self.batches.append(written(batch.prompts, batch.responses))

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.current_epoch:
            self.on_train_end(trainer, module)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.ends.append(work.now())
        self.logged.append({name: float(value) for name, value in trainer.callback_metrics.items()})


def fit(given: dict[str, Any], module: Any, data: Any, rounds: int) -> Clock:
    clock = Clock()
    Trainer(
        accelerator=work.device_of(given),
        devices=1,
        precision="bf16-mixed" if given.get("static") else "32-true",
        max_epochs=rounds,
        limit_val_batches=0,
        callbacks=[clock],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, datamodule=data)
    return clock


def policy_flops(policy: Policy, rows: list[Written], backward: bool = False) -> int:
    """With its value function."""
    heads, critic = [policy.model.get_output_embeddings()], policy.critic
    if critic:
        heads.append(critic.head)
    total = flops(policy.model.base_model, heads, rows, backward)
    return total + (flops(critic.network, [], rows, backward) if critic and critic.network else 0)


def spec(given: dict[str, Any], kind: str, **options: Any) -> PolicySpec:
    """A GPU is left to the default, and a rehearsal on the CPU is told to take the same path."""
    rehearses = given.get("static") and work.device_of(given) == "cpu"
    return PolicySpec(
        given[kind]["model"], **{"execution": "static" if rehearses else "auto"} | options
    )


def how_it_ran(policy: Policy) -> dict[str, bool]:
    if policy.model in DECODERS:
        replay = DECODERS[policy.model][1].replay
        return {"static": True, "compiled": replay.compiled, "captured": replay.captured}
    return {"bfloat16": getattr(path_of(policy.model.base_model), "bfloat16", False)}


def rounds(given: dict[str, Any], module: RLModule, size: work.Round) -> dict[str, float]:
    data = RolloutDataModule(
        size.rollouts, size.batch_size, size.passes, size.group_size, source="given"
    )
    clock = fit(given, module, data, size.rounds)
    logged = clock.logged[-size.timed :]
    seconds = (clock.ends[-1] - clock.ends[-1 - size.timed]) / size.timed
    collect_seconds = fmean(row["time/collect_seconds"] for row in logged)
    collecting = updating = 0
    for rows in clock.batches[-size.timed * data.steps_per_round :]:
        updating += policy_flops(module.policy, rows, backward=True)
        collecting += policy_flops(module.policy, rows) // size.passes
        if module.reference is not None:
            model = module.reference.model
            collecting += (
                flops(model.base_model, [model.get_output_embeddings()], rows) // size.passes
            )
    return {
        "seconds": seconds,
        "first_round_seconds": clock.ends[1] - clock.ends[0],
        "collect_seconds": collect_seconds,
        "response_length": fmean(row["rollout/length"] for row in logged),
        "gflops": (collecting + updating) / size.timed / seconds / 1e9,
        "update_gflops": updating / size.timed / (seconds - collect_seconds) / 1e9,
        **how_it_ran(module.policy),
    }


def ppo(
    given: dict[str, Any],
    kind: str,
    critic: CriticKind,
    micro_batch_tokens: int = 2048,
    **sizes: int,
) -> dict[str, float]:
    size, inputs = replace(work.Round(**given[kind]["round"]), **sizes), given[kind]
    module = RLModule(
        task=GivenText(inputs["prompts"])
        if kind == "text"
        else GivenCountdown(inputs["problems"], **inputs["task"]),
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
    return rounds(given, module, size)


def grpo(given: dict[str, Any], micro_batch_tokens: int = 1024, **options: Any) -> dict[str, float]:
    size = work.Round(**given["chat"]["round"])
    module = RLModule(
        task=GivenText(given["chat"]["prompts"]),
        policy=spec(given, "chat", **options),
        loss=PPO(clip=0.2),
        advantage=GRPO(),
        critic=None,
        whiten=False,
        sampling=Sampling(max_new_tokens=size.new_tokens),
        optimizer=ADAMW,
        micro_batch_tokens=micro_batch_tokens,
    )
    return rounds(given, module, size)


def paper(given: dict[str, Any], on_generate: bool = False) -> dict[str, float]:
    """A round as `paper/apa` has it, but with all its rollouts decoded at once."""
    size = work.Round(**given["paper"]["round"])
    plain = {"execution": "transformers"} if on_generate else {}
    module = RLModule(
        task=GivenText(given["paper"]["prompts"]),
        policy=spec(given, "paper", gradient_checkpointing=True, **plain),
        loss=APA(lambda_=2.0),
        sampling=Sampling(max_new_tokens=size.new_tokens),
        sampler=Generate() if on_generate else None,
        optimizer=ADAMW,
        micro_batch_tokens=16384,
    )
    return rounds(given, module, size)


def sampling(
    given: dict[str, Any], kind: str = "countdown", critic: CriticKind | None = None
) -> dict[str, float]:
    inputs, device, drawn = given[kind], work.device_of(given), {}
    task, prompts = GivenText([]), work.asked(inputs)
    policy = build_policy(spec(given, kind), critic, task.tokenizer, task.token_features)
    policy.to(device).eval()
    settings = Sampling(max_new_tokens=inputs["round"]["new_tokens"])

    def tokens(seed: int) -> int:
        seeds = [(seed, row) for row in range(len(prompts))]
        with torch.autocast(device, torch.bfloat16, given.get("static", False)):
            drawn[seed] = sample(policy, prompts, settings, seeds).responses
        return sum(map(len, drawn[seed]))

    result = work.time_sampling(given, tokens)
    timed = [written(prompts, drawn[seed]) for seed in drawn if seed != work.SAMPLINGS]
    seconds = sum(length for rows in timed for _, length in rows) / result["tokens_per_second"]
    total = sum(policy_flops(policy, rows) for rows in timed)
    return result | {"gflops": total / seconds / 1e9, **how_it_ran(policy)}


def pretraining(given: dict[str, Any]) -> dict[str, float]:
    """The first round is the warm-up."""
    inputs, sizes = given["countdown"], work.Sizes(**given["sizes"])
    task, policy = GivenCountdown(inputs["rows"], **inputs["task"]), PolicySpec(inputs["model"])
    module = SupervisedModule(task, policy, ADAMW, micro_batch_tokens=2048, too_long="cut")
    steps = sizes.pretraining_warmup
    data = DemonstrationDataModule(sizes.pretraining_batch, steps, source="given")
    clock = fit(given, module, data, 1 + sizes.pretraining_steps // steps)
    rows = [row for batch in clock.batches[steps:] for row in batch]
    seconds = clock.ends[-1] - clock.ends[1]
    return {
        "tokens_per_second": sum(len(prompt) + length for prompt, length in rows) / seconds,
        "gflops": policy_flops(module.policy, rows, backward=True) / seconds / 1e9,
        **how_it_ran(module.policy),
    }


def long_search(given: dict[str, Any], budget: int) -> dict[str, float]:
    """The shipped model, on problems that its teacher does not solve in the longest budget.

    It takes one at a time. A batch would shrink as its searches end, and a step cost more for that.
    Short searches are repeated, so that every budget is timed for about as long.
    """
    count, longest = given["sizes"]["long_searches"], max(given["sizes"]["budgets"])
    settings = Settings.from_options(
        COUNTDOWN,
        numbers=6,
        count=100 * count,
        strategy="systematic",
        dialect="pairs",
        teacher_options={"budget": longest},
    )
    rows = list(islice((row for row in training_records(settings) if not row["solved"]), count))
    policy = load_policy(str(shipped_model("countdown", COUNTDOWN.problem(rows[0]))))
    task, greedy = search_task(policy, budget=budget), Sampling(temperature=0.0)
    search(policy, search_task(policy, budget=1), rows, greedy, seed=0)  # to warm up
    started, rows = time.perf_counter(), rows * (longest // budget)
    lines = [line for row in rows for line in search(policy, task, [row], greedy, seed=0)]
    spent = 1000 * (time.perf_counter() - started)
    steps, tokens = (sum(line[key] for line in lines) for key in ("explored", "tokens"))
    return {"steps": steps, "ms_a_step": spent / steps, "ms_a_token": spent / tokens}


def multiplying(given: dict[str, Any], bfloat16: bool) -> dict[str, float]:
    found = rates(given["sizes"]["shapes"], given["sizes"]["spell_seconds"], bfloat16)
    return {"gflops": max(found.values()), **found}


def traces(given: dict[str, Any]) -> dict[str, float]:
    """One core, the paper's draw, mix and text."""
    count, started = given["sizes"]["traces"], time.perf_counter()
    records = training_records(
        Settings.from_options(COUNTDOWN, numbers=4, count=count, dialect="paper")
    )
    return {"per_second": sum(1 for _ in records) / (time.perf_counter() - started)}


if __name__ == "__main__":
    prepare_process()
    seed_everything(0, verbose=False)
    work.serve(ppo, grpo, paper, sampling, pretraining, long_search, multiplying, traces)
