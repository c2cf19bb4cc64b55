"""Sample responses, and let the task put failed ones back on track."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from sos_lightning.models.policy import Policy
from sos_lightning.rollout.episodes import checked_scores, own_texts, unroll
from sos_lightning.rollout.protocol import Sampler
from sos_lightning.rollout.sampler import Sampling
from sos_lightning.tasks import Example, Row, Task


@dataclass(frozen=True)
class Success:
    sequences: list[Example]  # any hints included
    repairs: int


def find_successes(
    policy: Policy,
    task: Task,
    rows: Sequence[Row],
    sampling: Sampling,
    seeds: Sequence[Sequence[int]],
    threshold: float,
    repairs: int,
    sampler: Sampler | None = None,
    version: int = 0,
) -> list[Success | None]:
    """For each row, a response that scores above `threshold`, after at most so many `repairs`."""
    tokenizer = policy.tokenizer
    prompts = [task.prompt(row, tokenizer) for row in rows]
    found: list[Success | None] = [None] * len(rows)
    starts: dict[int, list[int]] = {index: [] for index in range(len(rows))}

    def succeeding(texts: dict[int, str], ended: Sequence[bool], ids: list[list[int]]) -> set[int]:
        if not texts:
            return set()
        scores = checked_scores(task, [rows[i] for i in texts], [*texts.values()], ended, ids)
        scored = zip(texts, scores.values, strict=True)
        return {index for index, score in scored if score is not None and score > threshold}

    for attempt in range(repairs + 1):
        if not starts:
            break
        given = [prompts[index] + start for index, start in starts.items()]
        streams = [[*seeds[index], attempt] for index in starts]
        asked = [rows[index] for index in starts]
        played = unroll(policy, task, asked, given, sampling, streams, sampler, version)
        episodes = dict(zip(starts, played, strict=True))
        for index, episode in episodes.items():  # a hint is learned as if the model had written it
            first = episode.segments[0]
            response = starts[index] + first.response
            episode.segments[0] = replace(first, context=prompts[index], response=response)
        texts = dict(zip(episodes, own_texts(policy, played), strict=True))
        ended = [not episode.cut_off for episode in played]
        for index in succeeding(texts, ended, [episode.response for episode in played]):
            found[index] = Success(episodes[index].sequences(), attempt)
            del texts[index]
        if attempt == repairs:
            break

        hints, starts = {}, {}
        for index, text in texts.items():
            hint = task.repair(rows[index], text, Random(f"{seeds[index]}{attempt}")) or ""
            start = tokenizer.encode(hint, add_special_tokens=False, verbose=False)
            if 0 < len(start) < policy.context - len(prompts[index]):
                hints[index], starts[index] = hint, start
        # The hint may have been the last step.
        for index in succeeding(hints, [True] * len(hints), [*starts.values()]):
            response = [*starts.pop(index), tokenizer.eos_token_id]
            found[index] = Success([Example(prompts[index], response)], attempt + 1)
    return found
