"""Let a model search on Countdown problems, and count what it solves."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Any

from tqdm import tqdm

from sos_lightning.errors import require
from sos_lightning.models import Policy
from sos_lightning.rollout import Sampling, sample
from sos_lightning.rollout.episodes import continuations
from sos_lightning.tasks import Row
from sos_lightning.tasks.countdown import CountdownTask, Problem, solve, verify
from sos_lightning.tasks.countdown.coverage import is_outside


def countdown_task(policy: Policy, dialect: str | None, budget: int | None) -> CountdownTask:
    """The task that the model records, with any changes."""
    card = policy.card.get("task", {})
    require(
        dialect or "dialect" in card,
        "the model does not record that it was trained on Countdown: give its --dialect",
    )
    task = CountdownTask(dialect or card["dialect"], budget or card.get("budget", 62))
    task.card([], card)  # refuses another dialect than the model's
    return task


def search(
    policy: Policy, task: CountdownTask, rows: Sequence[Row], sampling: Sampling, seed: int
) -> list[dict[str, Any]]:
    """One trace a problem. The model writes every token of it."""
    lines = []
    tokenizer = policy.tokenizer
    prompts = [task.prompt(row, tokenizer) for row in rows]
    with tqdm(total=len(rows), unit=" problems", leave=False, disable=None) as bar:
        for start in range(0, len(rows), sampling.chunk_size):
            places = range(start, min(start + sampling.chunk_size, len(rows)))
            chunk, seeds = prompts[start : places.stop], [(seed, place) for place in places]
            samples = sample(policy, chunk, sampling, seeds, task.stop_strings)
            texts = continuations(tokenizer, chunk, samples.responses)
            for place, response, text in zip(places, samples.responses, texts, strict=True):
                row, verdict = rows[place], task.verdict(rows[place], text)
                lines.append(
                    {
                        "nums": list(row["nums"]),
                        "target": row["target"],
                        "prompt": tokenizer.decode(prompts[place]),
                        "trace": tokenizer.decode([*prompts[place], *response]),
                        **vars(verdict),
                        "tokens": len(response),
                    }
                )
            bar.update(len(places))
    return lines


def summarize(
    policy: Policy, task: CountdownTask, rows: Sequence[Row], lines: Sequence[Row]
) -> dict[str, Any]:
    errors: Counter[str] = Counter()
    for line in lines:
        errors.update(line["errors"])
    trained_on = policy.card.get("task", {}).get("trained_on", {})
    unsolved = [_problem(line) for line in lines if not line["solved"]]
    summary = {
        "problems": len(lines),
        **accuracy([line["solved"] for line in lines]),
        "accuracy_published": fmean(line["solved_published"] for line in lines),
        "explored": fmean(line["explored"] for line in lines),
        "errors": dict(errors),
        "unsolvable": sum(solve(problem) is None for problem in unsolved),
        "outside_training_range": sum(is_outside(row, trained_on) for row in rows),
    }
    if all(row.get("strategy") and row.get("search_path") for row in rows):
        summary["teachers"] = {
            "within_limits": accuracy([_fits_and_solves(policy, task, row) for row in rows]),
            "unlimited": accuracy([verify(_problem(r), r["search_path"]).solved for r in rows]),
        }
    return summary


def accuracy(solved: Sequence[bool]) -> dict[str, Any]:
    """With Wilson's 95% interval."""
    n, share, z = len(solved), fmean(solved), NormalDist().inv_cdf(0.975)
    centre = (share + z**2 / (2 * n)) / (1 + z**2 / n)
    radius = z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return {"accuracy": share, "interval": [max(centre - radius, 0), min(centre + radius, 1)]}


def _problem(row: Row) -> Problem:
    return Problem(tuple(row["nums"]), row["target"])


def _fits_and_solves(policy: Policy, task: CountdownTask, row: Row) -> bool:
    """The row's own trace, held to the model's context and to the search budget."""
    tokenizer = policy.tokenizer
    prompt = task.prompt(row, tokenizer)
    response = tokenizer.encode(task.demonstration(row), add_special_tokens=False, verbose=False)
    (text,) = continuations(tokenizer, [prompt], [response[: policy.context - len(prompt)]])
    return task.verdict(row, text).solved
