"""Let a model search on Countdown problems."""

from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from sos_lightning.errors import require
from sos_lightning.models import Policy
from sos_lightning.rollout import Sampling, sample
from sos_lightning.rollout.episodes import continuations, spell
from sos_lightning.tasks import Row
from sos_lightning.tasks.countdown import CountdownTask
from sos_lightning.tasks.countdown.problem import BUDGET
from sos_lightning.tasks.countdown.step_values import step_values


def countdown_task(policy: Policy, dialect: str | None, budget: int | None) -> CountdownTask:
    """The task that the model records, with any changes."""
    card = policy.card.get("task", {})
    require(
        dialect or "dialect" in card,
        "the model does not record that it was trained on Countdown: give its --dialect",
    )
    task = CountdownTask(dialect or card["dialect"], budget or card.get("budget", BUDGET))
    task.card([], card)  # refuses another dialect than the model's
    return task


def search(
    policy: Policy,
    task: CountdownTask,
    rows: Sequence[Row],
    sampling: Sampling,
    seed: int,
    samples: int = 1,
) -> list[dict[str, Any]]:
    """`samples` traces a problem, one after the other. The model writes every token of them."""
    lines = []
    tokenizer = policy.tokenizer
    prompts = [task.prompt(row, tokenizer) for row in rows]
    draws = [(place, number) for place in range(len(rows)) for number in range(samples)]
    with tqdm(total=len(draws), unit=" searches", leave=False, disable=None) as bar:
        for start in range(0, len(draws), sampling.chunk_size):
            chunk = draws[start : start + sampling.chunk_size]
            asked, seeds = [prompts[place] for place, _ in chunk], [(seed, *draw) for draw in chunk]
            drawn = sample(policy, asked, sampling, seeds, task.stop_strings)
            texts = continuations(tokenizer, asked, drawn.responses)
            spelled = spell(tokenizer, drawn.responses)
            for (place, number), response, text, tokens, values in zip(
                chunk, drawn.responses, texts, spelled, drawn.values.tolist(), strict=True
            ):
                row, verdict = rows[place], task.verdict(rows[place], text)
                line = {
                    "nums": list(row["nums"]),
                    "target": row["target"],
                    "prompt": tokenizer.decode(prompts[place]),
                    "trace": tokenizer.decode([*prompts[place], *response]),
                    **vars(verdict),
                    "tokens": len(response),
                }
                if samples > 1:
                    line["sample"] = number
                if policy.critic is not None:
                    values = step_values(text, tokens, values, task.dialect)
                    line["values"] = [round(value, 3) for value in values[: verdict.explored]]
                lines.append(line)
            bar.update(len(chunk))
    return lines
