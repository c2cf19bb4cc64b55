"""Sample responses, and let the task put failed ones back on track."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from sos_lightning.models.policy import Policy
from sos_lightning.rollout.episodes import checked_scores, continuations
from sos_lightning.rollout.sampler import Sampling, sample
from sos_lightning.tasks import Row, Task


@dataclass(frozen=True)
class Success:
    prompt: list[int]
    response: list[int]  # any hints included
    repairs: int


def find_successes(
    policy: Policy,
    task: Task,
    rows: Sequence[Row],
    sampling: Sampling,
    seeds: Sequence[Sequence[int]],
    threshold: float,
    repairs: int,
) -> list[Success | None]:
    """For each row, a response that scores above `threshold`, after at most so many `repairs`."""
    tokenizer = policy.tokenizer
    prompts = [task.prompt(row, tokenizer) for row in rows]
    found: list[Success | None] = [None] * len(rows)
    starts: dict[int, list[int]] = {index: [] for index in range(len(rows))}
    for attempt in range(repairs + 1):
        if not starts:
            break
        given = [prompts[index] + start for index, start in starts.items()]
        drawn = sample(
            policy,
            given,
            sampling,
            [[*seeds[index], attempt] for index in starts],
            task.stop_strings,
        )
        responses = [
            start + rest for start, rest in zip(starts.values(), drawn.responses, strict=True)
        ]
        texts = continuations(tokenizer, [prompts[index] for index in starts], responses)
        scores = checked_scores(task, [rows[index] for index in starts], texts, drawn.ended).values

        tried, starts = starts, {}
        for index, response, text, score in zip(tried, responses, texts, scores, strict=True):
            if score > threshold:
                found[index] = Success(prompts[index], response, attempt)
            elif attempt < repairs:
                row, prompt = rows[index], prompts[index]
                hint = task.repair(row, text, Random(f"{seeds[index]}{attempt}")) or ""
                start = tokenizer.encode(hint, add_special_tokens=False, verbose=False)
                if not 0 < len(start) < policy.context - len(prompt):
                    continue
                if checked_scores(task, [row], [hint], [True]).values[0] > threshold:
                    found[index] = Success(prompt, [*start, tokenizer.eos_token_id], attempt + 1)
                else:
                    starts[index] = start
    return found
