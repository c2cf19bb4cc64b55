"""What `lags.py` makes of its points: differences between equal seeds, and the plot."""

from contextlib import suppress
from dataclasses import asdict
from io import StringIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from sos_lightning.evaluation.statistics import over_seeds

Point = dict[str, Any]
COLOURS = {
    "APA": "#0072b2",
    "APA-plain": "#56b4e9",
    "APA-fixed": "#e69f00",
    "PPO": "#d55e00",
    "GRPO": "#009e73",
    "M2PO": "#cc79a7",
}


def summarize(points: list[Point]) -> list[Point]:
    """The first point's method and lag are the baselines. Prints a line for each point."""
    tests = {(one["method"], one["lag"]): np.array(one["test_by_seed"]) for one in points}
    (first, least), summaries = next(iter(tests)), []
    for one, ((method, lag), own) in zip(points, tests.items(), strict=True):
        figures = {"accuracy": own}
        with suppress(KeyError):  # a baseline is not finished
            figures["change_with_lag"] = change = own - tests[method, least]
            figures[f"against_{first}"] = own - tests[first, lag]
            figures[f"change_against_{first}"] = change - (tests[first, lag] - tests[first, least])
        estimates = {name: over_seeds(values.tolist()) for name, values in figures.items()}
        summaries.append(one | {name: asdict(value) for name, value in estimates.items()})
        shown = [
            f"{name} {100 * value.mean:.1f} {np.round(100 * np.array(value.interval or []), 1)}"
            for name, value in estimates.items()
        ]
        print(f"{method}, lag {lag}, rate {one['rate']}:", *shown)
    return summaries


def draw(points: list[Point], pupil: float) -> str:
    lags = sorted({one["lag"] for one in points})
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "staleness"}):
        axes = (figure := Figure((6, 3.8), layout="constrained")).subplots()
        for place, (method, colour) in enumerate(COLOURS.items()):
            if own := [one for one in points if one["method"] == method]:
                x = np.array([lags.index(one["lag"]) for one in own]) + 0.03 * (place - 2.5)
                y = 100 * np.array([one["test_by_seed"] for one in own])
                axes.plot(x, y.mean(axis=1), color=colour, label=method, linewidth=2)
                axes.plot(x, y, "o", color=colour, markersize=3.5, alpha=0.6)
        axes.axhline(100 * pupil, color="grey", linestyle="dashed", label="before RL")
        axes.set_xticks(range(len(lags)), map(str, lags))
        axes.set(xlabel="lag, in updates (a dot is a seed)", ylabel="test accuracy, %")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(text := StringIO(), format="svg", metadata={"Date": None})
    return text.getvalue()
