"""What shows whether a round's rollouts can teach anything."""

from torch import Tensor

from sos_lightning.errors import require
from sos_lightning.models import Policy
from sos_lightning.models.packing import length_mask
from sos_lightning.rollout import Episodes
from sos_lightning.rollout.episodes import spell
from sos_lightning.tasks import Scores, Task

CHOICE_ROWS = 64  # rollouts of each rank in which the task finds its choice points


def entropies(policy: Policy, task: Task, episodes: Episodes) -> dict[str, Tensor]:
    """At every token, and at those where a move is chosen."""
    responses, entropy = episodes.samples.responses, episodes.samples.entropy
    rows: list[int] = []
    tokens: list[int] = []
    if type(task).choice_points is not Task.choice_points:
        for row, spelled in enumerate(spell(policy, responses[:CHOICE_ROWS])):
            choices = task.choice_points(episodes.texts[row], spelled) or ()
            rows += [row] * len(choices)
            tokens += choices
    return {
        "entropy": entropy[length_mask(responses, entropy.device)],
        "choice_entropy": entropy[rows, tokens],
    }


def tied_groups(scores: Scores, size: int, metric: str | None) -> list[bool]:
    """Whether each group's known outcomes are all the same: `metric`, or the unshaped score."""
    named = {"reward": scores.values, **scores.metrics}
    outcomes = named[metric] if metric else scores.unshaped or scores.values
    known = [
        None if score is None else one for one, score in zip(outcomes, scores.values, strict=True)
    ]
    return [len(set(known[at : at + size]) - {None}) < 2 for at in range(0, len(known), size)]


def tie_metric(task: Task, name: str | None) -> str | None:
    """The task's own name for it. A text task puts `reward_` before those of its reward."""
    found = [one for one in (name, f"reward_{name}") if one in (*task.metrics, "reward")]
    require(
        name is None or found,
        f"data.tie_metric is {name!r}, but the task's metrics are {list(task.metrics)}. A reward "
        "function's keys count once they are listed in its `metrics`",
    )
    return found[0] if found else None
