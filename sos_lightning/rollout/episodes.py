"""Let a policy answer a task's rows, and let the task score the answers."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from transformers import PreTrainedTokenizerBase

from sos_lightning.errors import require
from sos_lightning.models.packing import Tokens
from sos_lightning.models.policy import Policy
from sos_lightning.rollout.protocol import Sampler, sample_with
from sos_lightning.rollout.sampler import Samples, Sampling, Seed
from sos_lightning.tasks import Row, Scores, Task


@dataclass(frozen=True)
class Episodes:
    prompts: list[list[int]]
    samples: Samples
    texts: list[str]  # for scoring and showing only: training uses the sampled ids
    scores: Scores

    def measures(self) -> dict[str, Sequence[float]]:
        """One value an episode that it applies to, under the names that are logged."""
        return {
            "reward": self.scores.values,
            **{name: _present(values) for name, values in self.scores.metrics.items()},
            "length": [len(response) for response in self.samples.responses],
            "truncated": [not ended for ended in self.samples.ended],
        }


def play(
    policy: Policy,
    task: Task,
    rows: Sequence[Row],
    sampling: Sampling,
    seeds: Sequence[Seed],
    sampler: Sampler | None = None,
) -> Episodes:
    add_end_tokens(policy, task)
    prompts = [task.prompt(row, policy.tokenizer) for row in rows]
    samples = sample_with(sampler, policy, prompts, sampling, seeds, task.stop_strings)
    texts = continuations(policy.tokenizer, prompts, samples.responses, policy.end_tokens)
    scores = checked_scores(task, rows, texts, samples.ended, samples.responses)
    return Episodes(prompts, samples, texts, scores)


def add_end_tokens(policy: Policy, task: Task) -> None:
    """Have the model stop at the task's end tokens too, here and in its exports."""
    tokens = policy.end_tokens.union(task.end_tokens(policy.tokenizer))
    if tokens != policy.end_tokens:
        policy.model.generation_config.eos_token_id = sorted(tokens)


def checked_scores(
    task: Task,
    rows: Sequence[Row],
    texts: Sequence[str],
    ended: Sequence[bool],
    token_ids: Sequence[Tokens] | None = None,
) -> Scores:
    if token_ids is None:
        scores = task.score(rows, texts, ended)
    else:
        scores = task.score_sampled(rows, texts, ended, token_ids)
    name = type(task).__name__
    require(
        set(scores.metrics) == set(task.metrics),
        f"{name} declares the metrics {list(task.metrics)} but returned {list(scores.metrics)}",
    )
    for key, values in {"score": scores.values, **scores.metrics}.items():
        require(len(values) == len(rows), f"{name} gave {len(values)} {key}s for {len(rows)} rows")
        finite = all(map(math.isfinite, _present(values)))
        require(finite, f"{name} gave a {key} that is not finite")
    require(all(value is not None for value in scores.values), f"{name} gave None as a score")
    require(
        len(scores.step_rewards) in (0, len(rows)),
        f"{name} gave step rewards for {len(scores.step_rewards)} of {len(rows)} rows",
    )
    finite = all(math.isfinite(each) for steps in scores.step_rewards for each in steps.values())
    require(finite, f"{name} gave a step reward that is not finite")
    return scores


def _present(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def continuations(
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[Tokens],
    responses: Sequence[Tokens],
    end_tokens: Collection[int] = (),
) -> list[str]:
    """Each response's text as it reads after its prompt: alone, it can lose its first space."""
    hidden = _textless(tokenizer).union(end_tokens)

    def decode(tokens: Tokens) -> str:
        return tokenizer.decode([token for token in tokens if token not in hidden])

    texts = []
    for prompt, response in zip(prompts, responses, strict=True):
        start, whole = decode(prompt), decode([*prompt, *response])
        texts.append(whole[len(start) :] if whole.startswith(start) else decode(response))
    return texts


def spell(tokenizer: PreTrainedTokenizerBase, responses: Sequence[Tokens]) -> list[list[str]]:
    """Each token's own text."""
    hidden = _textless(tokenizer)
    text = cache(lambda token: "" if token in hidden else str(tokenizer.decode([token])))
    return [list(map(text, response)) for response in responses]


def _textless(tokenizer: PreTrainedTokenizerBase) -> set[int]:
    """Not every special token: a reward has to see tags such as `<think>`."""
    names = ("bos", "eos", "pad", "unk", "sep", "cls", "mask")
    return {getattr(tokenizer, f"{name}_token_id") for name in names} - {None}
