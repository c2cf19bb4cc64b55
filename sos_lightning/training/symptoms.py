"""Name what is wrong with an RL run, once, with what to change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

ROUNDS = 5  # A symptom has to show in the mean of so many: one round can be chance.
Round = Mapping[str, float]  # its `rollout/` metrics, without that prefix

NO_GAIN = (
    "No trained model did better in validation than the starting one. If the curve falls, lower "
    "the learning rate. If it is level, raise that, train for longer, or validate on more rows."
)
_NOTHING_TO_LEARN = {
    0.0: "The starting model solves no validation problem, so RL may never see a reward. Imitate "
    "for longer first, allow more steps, or add easier problems.",
    1.0: "The starting model solves every validation problem, so RL has no failure to remove. "
    "Allow fewer steps, or add harder problems.",
}


def symptoms(first: Round, latest: Sequence[Round], needs_end: bool) -> Iterator[tuple[str, str]]:
    """A name and a message for each. `latest` holds up to twice `ROUNDS`, in order."""
    if len(latest) < ROUNDS:
        return
    now, before = _means(latest[-ROUNDS:]), _means(latest[:-ROUNDS])

    # In a search most tokens are bookkeeping, and only the choices show exploration.
    entropy = "choice_entropy" if "choice_entropy" in first.keys() & now else "entropy"
    if now[entropy] < 0.05 * first[entropy]:
        message = (
            f"Entropy has collapsed: rollout/{entropy} fell from {first[entropy]:.3g} to "
            f"{now[entropy]:.3g}, so the model tries nothing new. Unless it has mastered the task, "
            "lower the learning rate, or raise model.kl.coefficient or APA's lambda_"
        )
        yield "entropy", message

    if now.get("reward_deviation", 1) < 1e-6:
        message = (
            f"Every reward is {now['reward']:.3g}, so no response is better than another. Check "
            "the reward. If none succeeds, imitate for longer first, or add easier problems; if "
            "all do, add harder ones"
        )
        yield "ties", message
    elif now.get("tied_groups", 0) > 0.95:
        message = (
            f"In {now['tied_groups']:.0%} of groups every reward is the same, and they teach "
            "nothing. Raise data.group_size, set data.dynamic_sampling, or change the difficulty"
        )
        yield "ties", message

    if needs_end and now["truncated"] > 0.5:
        message = (
            f"{now['truncated']:.0%} of responses are cut off before they end. Raise "
            "model.sampling.max_new_tokens, the context or the task's limits"
        )
        yield "cut off", message

    kl, gains = now.get("kl", 0), now.get("reward", 0) > before.get("reward", 0)
    if kl > now["length"] or (kl > max(5, 2 * before.get("kl", kl)) and not gains):
        message = (
            f"The KL to the reference is running away: {kl:.3g} nats in {now['length']:.0f} "
            "tokens. Lower the learning rate, or raise model.kl.coefficient or APA's lambda_"
        )
        yield "kl", message


def _means(rounds: Sequence[Round]) -> dict[str, float]:
    names = {name for one in rounds for name in one}
    return {name: fmean(one[name] for one in rounds if name in one) for name in names}


@dataclass
class Diagnosis:
    """What a run has shown so far. A checkpoint holds it."""

    first: Round = field(default_factory=dict)
    latest: list[Round] = field(default_factory=list)
    found: dict[str, str] = field(default_factory=dict)

    def at_start(self, accuracy: float) -> Iterator[str]:
        """Take the starting model's accuracy in validation."""
        if accuracy in _NOTHING_TO_LEARN:
            self.found["start"] = _NOTHING_TO_LEARN[accuracy]
            yield self.found["start"]

    def news(self, number: int, metrics: Round, needs_end: bool) -> Iterator[str]:
        """Take round `number`, and give the messages that are new."""
        own = {k.removeprefix("rollout/"): v for k, v in metrics.items() if "rollout/" in k}
        self.first, self.latest = self.first or own, [*self.latest, own][-2 * ROUNDS :]
        for name, message in symptoms(self.first, self.latest, needs_end):
            if name not in self.found:
                self.found[name] = f"Round {number}: {message}."
                yield self.found[name]
