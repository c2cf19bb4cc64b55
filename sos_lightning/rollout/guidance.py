"""Sample responses, and let the task put failed ones back on track."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from sos_lightning.models.policy import Policy
from sos_lightning.rollout.episodes import checked_scores, own_texts, present, unroll
from sos_lightning.rollout.protocol import Sampler
from sos_lightning.rollout.sampler import Sampling
from sos_lightning.tasks import Episode, Example, Row, Segment, Task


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
    note: Callable[[Mapping[str, Sequence[float]]], None] = lambda metrics: None,
) -> list[Success | None]:
    """For each row, a response that scores above `threshold`, after at most so many `repairs`.

    `note` is told the task's metrics of the first attempts.
    """
    tokenizer = policy.tokenizer
    found: list[Success | None] = [None] * len(rows)
    hinted: dict[int, list[Segment]] = {
        index: [] for index in range(len(rows))
    }  # with an end token

    def keep_successes(episodes: dict[int, Episode], repaired: int) -> dict[int, str]:
        """The texts of the others."""
        if not episodes:
            return {}
        texts = dict(zip(episodes, own_texts(policy, [*episodes.values()]), strict=True))
        scores = checked_scores(task, [*episodes.values()], [*texts.values()])
        if not repaired:
            note({name: present(values) for name, values in scores.metrics.items()})
        for index, score in zip(episodes, scores.values, strict=True):
            if score is not None and score > threshold:
                found[index] = Success(episodes[index].sequences(), repaired)
        return {index: text for index, text in texts.items() if found[index] is None}

    for attempt in range(repairs + 1):
        if not hinted:
            break
        asked, streams = [rows[i] for i in hinted], [[*seeds[i], attempt] for i in hinted]
        starts = [h[-1].context + h[-1].response[:-1] if h else [] for h in hinted.values()]
        played = unroll(policy, task, asked, sampling, streams, sampler, version, starts)
        for hint, episode in zip(hinted.values(), played, strict=True):
            if hint:  # it is learned as if the model had written it
                response = hint[-1].response[:-1] + episode.segments[0].response
                episode.segments[:1] = [*hint[:-1], replace(hint[-1], response=response)]
        episodes = dict(zip(hinted, played, strict=True))
        failed = keep_successes(episodes, attempt)
        if attempt == repairs:
            break

        hinted = {}
        for index, text in failed.items():
            better = task.repair(rows[index], text, Random(f"{seeds[index]}{attempt}")) or ""
            start = tokenizer.encode(better, add_special_tokens=False, verbose=False)
            first = episodes[index].segments[0]
            whole = Example(first.context, [*start, tokenizer.eos_token_id])
            *_, last = parts = task.in_windows(whole, tokenizer)
            if start and len(last.prompt + last.response) <= (task.window or policy.context):
                hinted[index] = [
                    replace(first, context=p.prompt, response=p.response) for p in parts
                ]
        # The hint may have been the last step.
        wholes = {index: Episode(rows[index], segments) for index, segments in hinted.items()}
        hinted = {index: hinted[index] for index in keep_successes(wholes, attempt + 1)}
    return found
