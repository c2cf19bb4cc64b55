"""The page's tables, from the sweeps of run.sh or from the figures that this script keeps."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from sos_lightning.evaluation.statistics import over_seeds
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.files.records import read_records
from sos_lightning.runs.results import RESULTS, read_index
from sos_lightning.runs.sweep import ARM, SWEEP

Run = dict[str, Any]
PUZZLES = ("countdown", "sokoban", "queens")
BASELINE = "step-apa"
RATE, EVERY = "train.model.optimizer.lr", "train.trainer.callbacks.every_n_rounds"


def read_runs(folder: Path) -> Iterator[Run]:
    """Accuracies are in percent. The seconds are those of the rounds alone."""
    for index in sorted(folder.glob(f"*/{SWEEP}")):
        for name, values in read_index(index, "runs").items():
            run = index.parent / name
            stages = read_index(run / RESULTS, "stages")
            rounds = read_records(run / "train/timings.jsonl", ["time/round_seconds"])
            yield {
                "sweep": index.parent.name,
                **values,
                **{key: round(100 * stages[key]["accuracy"], 2) for key in ("before", "after")},
                "seconds": round(sum(one.values["time/round_seconds"] for one in rounds)),
            }


def by_arm(runs: Sequence[Run], sweep: str, key: str) -> dict[str, dict[str, float]]:
    """Each arm's accuracy at each value of `key`."""
    found = defaultdict[str, dict[str, float]](dict)
    for run in runs:
        if run["sweep"] == sweep:
            found[run[ARM]][run[key]] = run["after"]
    return found


def best_rate(tried: Mapping[str, float]) -> float:
    """The top of a parabola in the rate's logarithm, through the best rate and its neighbours."""
    rates, scores = np.array(sorted((float(rate), score) for rate, score in tried.items())).T
    best = int(scores.argmax())
    if best in (0, len(rates) - 1):
        return float(rates[best])
    near = slice(best - 1, best + 2)
    a, b, _ = np.polyfit(np.log(rates[near]), scores[near], 2)
    return round(float(np.exp(-b / (2 * a))), 4)


def grid(arms: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    keys = list(dict.fromkeys(key for tried in arms.values() for key in tried))
    return [
        ["Arm", *keys],
        *(
            [f"`{arm}`", *(f"{tried[key]:.1f}" if key in tried else "" for key in keys)]
            for arm, tried in arms.items()
        ),
    ]


def rates(runs: Sequence[Run]) -> list[list[str]]:
    arms = by_arm(runs, "rates", RATE)
    chosen = ["Its rate", *(f"{best_rate(tried):g}" for tried in arms.values())]
    return [[*row, last] for row, last in zip(grid(arms), chosen, strict=True)]


def methods(runs: Sequence[Run]) -> list[list[str]]:
    """The best first. A gap is the mean over the puzzles, seed by seed."""
    puzzles = {name: arms for name in PUZZLES if (arms := by_arm(runs, name, "seed"))}
    tested = [run for run in runs if run["sweep"] in puzzles]
    before = {run["sweep"]: run["before"] for run in tested}

    def gap(arm: str) -> Any:
        seeds = next(iter(puzzles.values()))[arm]
        sides = [(arms[arm], arms[BASELINE]) for arms in puzzles.values()]
        return over_seeds([fmean(a[seed] - b[seed] for a, b in sides) for seed in seeds])

    gaps = {arm: gap(arm) for arm in {run[ARM] for run in tested}}

    def row(arm: str) -> list[str]:
        levels = [[*arms[arm].values()] for arms in puzzles.values()]
        ends = " to ".join(f"{end:+z.1f}" for end in gaps[arm].interval or ())
        return [
            f"`{arm}`",
            *(f"{fmean(one):.1f} ({min(one):.1f} to {max(one):.1f})" for one in levels),
            "" if arm == BASELINE else f"{gaps[arm].mean:+z.1f} ({ends or 'one seed'})",
            f"{fmean(run['seconds'] for run in tested if run[ARM] == arm):.0f}",
        ]

    return [
        ["Arm", *map(str.title, puzzles), f"Against `{BASELINE}`", "Seconds"],
        ["The pupil", *(f"{before[name]:.1f}" for name in puzzles), "", ""],
        *map(row, sorted(gaps, key=lambda arm: (-gaps[arm].mean, arm))),
    ]


def markdown(rows: Sequence[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |".replace("|  ", "| ") for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="run.sh's folder, or a figures.jsonl")
    source = parser.parse_args().source
    if source.is_dir():
        write_jsonl(source / "figures.jsonl", list(read_runs(source)))
        source /= "figures.jsonl"
    runs = list(map(json.loads, source.read_text().splitlines()))
    tables = methods(runs), rates(runs), grid(by_arm(runs, "swaps", EVERY))
    print(*map(markdown, tables), sep="\n\n")


if __name__ == "__main__":
    main()
