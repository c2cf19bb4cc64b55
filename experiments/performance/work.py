"""The work that both sides do, and how a measuring process reports."""

import gc
import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class Round:
    """An RL round. Rounds before the last `timed` are a warm-up."""

    rollouts: int
    batch_size: int
    new_tokens: int | None  # None is all that the context has room for
    rounds: int
    timed: int
    top_blocks: int | None = None  # with these, the embeddings are frozen too
    group_size: int = 1
    passes: int = 1


@dataclass(frozen=True)
class Sizes:
    countdown: Round
    text: Round
    chat: Round
    pretraining_batch: int
    pretraining_warmup: int  # updates
    pretraining_steps: int  # updates after those, and a multiple of them
    traces: int
    long_searches: int
    budgets: tuple[int, int]  # of those, in steps
    shapes: list[tuple[int, int, int]]  # of the products that give the multiply rate: m, k, n
    spell_seconds: float  # that each is timed for


FULL = Sizes(
    countdown=Round(rollouts=256, batch_size=64, new_tokens=None, rounds=3, timed=2),
    # The published sentiment round's size, training what our sentiment recipe does.
    text=Round(rollouts=128, batch_size=64, new_tokens=60, rounds=1, timed=1, top_blocks=2),
    chat=Round(rollouts=32, batch_size=32, new_tokens=64, rounds=2, timed=1, group_size=8),
    pretraining_batch=40,
    pretraining_warmup=10,
    pretraining_steps=40,
    traces=5000,
    long_searches=4,
    budgets=(300, 3000),
    shapes=[
        (384, 256, 256),
        (768, 512, 512),
        (2048, 128, 384),
        (1024, 768, 3072),
        (2048, 2048, 2048),
    ],
    spell_seconds=0.05,
)
TOY = Sizes(
    countdown=Round(rollouts=16, batch_size=8, new_tokens=4, rounds=2, timed=1),
    text=Round(rollouts=16, batch_size=8, new_tokens=2, rounds=1, timed=1, top_blocks=2),
    chat=Round(rollouts=8, batch_size=8, new_tokens=2, rounds=1, timed=1, group_size=4),
    pretraining_batch=8,
    pretraining_warmup=1,
    pretraining_steps=1,
    traces=5,
    long_searches=2,
    budgets=(3, 30),
    shapes=[(32, 32, 32)],
    spell_seconds=0.0,
)
LEARNING_RATE = 1e-6  # small, so that both sides keep sampling responses of the same lengths
KL_COEFFICIENT = 0.05
SAMPLINGS = 3  # after one to warm up


def now() -> float:
    """Once a GPU has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def device_of(given: dict[str, Any]) -> str:
    return given.get("device", "cpu")


def asked(inputs: dict[str, Any]) -> list[list[int]]:
    """A prompt for each response of a round."""
    return [prompt for prompt in inputs["prompts"] for _ in range(inputs["round"]["group_size"])]


def time_sampling(given: dict[str, Any], tokens: Callable[[int], int]) -> dict[str, float]:
    """`tokens(seed)` samples every prompt once, and counts up to each response's end token."""
    begun = now()
    tokens(SAMPLINGS)
    started = now()
    count = sum(map(tokens, range(given.get("samplings", SAMPLINGS))))
    return {"tokens_per_second": count / (now() - started), "warm_up_seconds": started - begun}


def peak_megabytes() -> float:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # Linux's `ru_maxrss` starts at the parent's peak.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10


def serve(*measurements: Callable[..., dict[str, float]]) -> None:
    """`python FILE NAME INPUTS OPTIONS` prints one measurement as its last line."""
    name, inputs, options = sys.argv[1:]
    measure = {function.__name__: function for function in measurements}[name]
    given: dict[str, Any] = json.loads(Path(inputs).read_text())
    gc.freeze()  # as our command line does
    result = measure(given, **json.loads(options)) | {"peak_mb": peak_megabytes()}
    if torch.cuda.is_initialized():
        result["peak_gpu_mb"] = torch.cuda.max_memory_allocated() / 2**20
    print(json.dumps(result), flush=True)
