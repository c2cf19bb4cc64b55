"""Statistics of solved and unsolved problems. Intervals are at 95%."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, sqrt
from statistics import correlation, fmean, stdev
from typing import Any

import scipy  # `scipy.stats` takes a second to load, and loads on first use


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: Sequence[float] | None

    def within(self, low: float, high: float) -> "Estimate":
        """With the interval cut to the values that the quantity can take."""
        ends = self.interval and tuple(min(max(end, low), high) for end in self.interval)
        return Estimate(self.mean, ends)


def accuracy(solved: Sequence[bool]) -> dict[str, Any]:
    """With Wilson's interval."""
    ends = scipy.stats.binomtest(sum(solved), len(solved)).proportion_ci(method="wilson")
    return {"accuracy": fmean(solved), "interval": list(map(float, ends))}


def over_seeds(values: Sequence[float]) -> Estimate:
    """With Student's interval, given two values or more."""
    mean, count = fmean(values), len(values)
    if count == 1:
        return Estimate(mean, None)
    radius = float(scipy.stats.t.ppf(0.975, count - 1)) * stdev(values) / sqrt(count)
    return Estimate(mean, (mean - radius, mean + radius))


def over_problems(gained: int, lost: int, problems: int) -> Estimate:
    """The difference of two accuracies on the same problems, with Bonett and Price's interval.

    That is Wald's with one more problem gained and one more lost, so it holds for few of either.
    """
    up, down = (gained + 1) / (problems + 2), (lost + 1) / (problems + 2)
    error = sqrt((up + down - (up - down) ** 2) / (problems + 2))
    ends = tuple(map(float, scipy.stats.norm.interval(0.95, up - down, error)))
    return Estimate((gained - lost) / problems, ends).within(-1, 1)


def pass_at(k: int, solved: Sequence[bool]) -> float:
    """The chance that k of one problem's samples, drawn without replacement, hold a solution."""
    return 1 - comb(len(solved) - sum(solved), k) / comb(len(solved), k)


def paired_test(before: Sequence[bool | None], after: Sequence[bool | None]) -> dict[str, Any]:
    """McNemar's exact test, two-sided: between equals, each disagreement is a coin toss.

    A problem whose outcome is None on either side is no disagreement.
    """
    pairs = list(zip(before, after, strict=True))
    gained, lost = pairs.count((False, True)), pairs.count((True, False))
    p_value = scipy.stats.binomtest(gained, gained + lost).pvalue if gained + lost else 1.0
    return {"gained": gained, "lost": lost, "p_value": float(p_value)}


def correctness_alignment(first: Sequence[bool], second: Sequence[bool]) -> float | None:
    """Pearson's correlation. There is none if either solves everything or nothing."""
    return correlation(first, second) if len(set(first)) == len(set(second)) == 2 else None


def best_of(k: int, solved: Sequence[bool], values: Sequence[float]) -> float:
    """The chance that the most valued of k of one problem's samples is a solution.

    The sample of rank i, from 0, is the best of C(n - 1 - i, k - 1) of the C(n, k) choices.
    """
    n, ranked = len(solved), sorted(range(len(solved)), key=lambda place: -values[place])
    return sum(comb(n - 1 - i, k - 1) for i, place in enumerate(ranked) if solved[place]) / comb(
        n, k
    )


def majority_vote(solved: Sequence[bool], answers: Sequence[str | None]) -> bool:
    """Whether the commonest answer, or the earliest of those, is right. None casts no vote."""
    votes = Counter(answer for answer in answers if answer is not None)
    return bool(votes) and solved[answers.index(votes.most_common(1)[0][0])]
