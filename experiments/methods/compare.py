"""Set the methods of a finished sweep beside each other: two tables, a plot and their figures."""

import argparse
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.ticker import PercentFormatter

from sos_lightning.errors import UserError
from sos_lightning.evaluation.statistics import over_seeds, paired_test
from sos_lightning.files.atomic import write_json
from sos_lightning.files.records import read_records
from sos_lightning.runs.results import RESULTS, read_index
from sos_lightning.runs.sweep import SWEEP

TEACHERS = "teachers"
NAMES = {
    "optimal": "Optimal paths",
    "pretrain": "Search, pretrained",
    TEACHERS: "The teachers' mix",
    "more": "More pretraining (control)",
    "star": "STaR",
    "guided": "Guided self-training",
    "apa": "APA",
    "apa_fixed": "APA, fixed reference",
    "apa_step": "APA, step-level credit",
    "ppo": "PPO",
    "awr": "AWR",
    "grpo": "GRPO",
    "rloo": "RLOO",
}
IMPROVEMENTS = ("star", "guided", "apa", "apa_fixed", "apa_step", "ppo", "awr", "grpo", "rloo")
# Each is a first system and the one that it might beat.
CLAIMS = [
    ("pretrain", "optimal"),
    *((name, other) for name in ("star", "apa") for other in ("pretrain", TEACHERS)),
    *((name, "more") for name in IMPROVEMENTS),
    ("apa", "apa_fixed"),
    ("guided", "star"),
    *((name, "apa") for name in ("apa_step", "star", "ppo", "awr", "grpo", "rloo")),
]


def column(path: Path, field: str) -> list[Any]:
    return [record.values[field] for record in read_records(path, [field])]


def read_seed(run: Path) -> dict[str, dict[str, Any]]:
    """Each system's accuracy. A model also has its training time, and which problems it solves."""
    stages = read_index(run / RESULTS, "stages")
    teachers = stages["pretrain_test"]["teachers"]["within_limits"]
    systems = {TEACHERS: {"accuracy": teachers["accuracy"]}}
    for name in NAMES.keys() - {TEACHERS}:
        solved = column(run / f"{name}.jsonl", "solved")
        seconds = sum(column(run / name / "timings.jsonl", "time/round_seconds"))
        systems[name] = {"accuracy": fmean(solved), "solved": solved, "seconds": seconds}
    return systems


def summarize(seeds: list[dict[str, Any]]) -> dict[str, Any]:
    """Of one system, from an entry a seed."""
    accuracies = [seed["accuracy"] for seed in seeds]
    seconds = [round(seed["seconds"], 1) for seed in seeds if "seconds" in seed]
    return {"seeds": accuracies, **asdict(over_seeds(accuracies)), "seconds": seconds}


def difference(first: list[dict[str, Any]], second: list[dict[str, Any]]) -> dict[str, Any]:
    """Seed by seed, so that what the two share through their pretrained model cancels."""
    gaps = [a["accuracy"] - b["accuracy"] for a, b in zip(first, second, strict=True)]
    result = {"seeds": gaps, **asdict(over_seeds(gaps))}
    if "solved" in second[0]:  # This speaks of these models alone, not of how training runs vary.
        ours, theirs = ([x for seed in side for x in seed["solved"]] for side in (first, second))
        result["pooled"] = paired_test(theirs, ours)
    return result


def show_tables(results: dict[str, Any]) -> None:
    print("| System | Accuracy (95% interval) | By seed | Training seconds |\n|---|---|---|---|")
    for name, system in results["systems"].items():
        seconds = ", ".join(f"{value:.0f}" for value in system["seconds"])
        print(f"| {NAMES[name]} | {_in_points(system, '.1f')} | {seconds} |")
    print("\n| Difference | Points (95% interval) | By seed |\n|---|---|---|")
    for claim in results["differences"]:
        pair = f"{NAMES[claim['first']]} \N{MINUS SIGN} {NAMES[claim['second']]}"
        print(f"| {pair} | {_in_points(claim, '+.1f')} |")


def _in_points(estimate: dict[str, Any], form: str) -> str:
    mean, seeds = f"{100 * estimate['mean']:{form}}", estimate["seeds"]
    ends = " to ".join(f"{100 * end:{form}}" for end in estimate["interval"] or ())
    return f"{mean} ({ends or 'one seed'}) | " + ", ".join(f"{100 * x:{form}}" for x in seeds)


def plot(systems: dict[str, Any], out: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "methods"}  # the same bytes each time
    figure, axes = plt.subplots(figsize=(7.5, 4.8), layout="constrained")
    names = [NAMES[name] for name in systems]
    means = [system["mean"] for system in systems.values()]
    by_seed = zip(*(system["seeds"] for system in systems.values()), strict=True)
    for seed, accuracies in enumerate(by_seed):
        axes.plot(accuracies, names, "o^s"[seed % 3], alpha=0.7, label=f"seed {seed}")
    axes.plot(means, names, "k|", markersize=14, markeredgewidth=2, label="mean")
    axes.axvline(systems["more"]["mean"], color="grey", linestyle=":", label="the control's mean")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("Strict accuracy on held-out problems")
    axes.invert_yaxis()
    axes.grid(color="#e2e5ea")
    axes.legend()
    figure.savefig(out, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the folder of recipe.yaml's sweep over seeds")
    sweep = parser.parse_args().sweep
    try:
        runs = [read_seed(sweep / name) for name in sorted(read_index(sweep / SWEEP, "runs"))]
    except (UserError, OSError) as error:
        parser.error(f"{sweep} holds no finished sweep: {error}")
    systems = {name: [run[name] for run in runs] for name in NAMES}
    results: dict[str, Any] = {
        "systems": {name: summarize(seeds) for name, seeds in systems.items()},
        "differences": [
            {"first": a, "second": b, **difference(systems[a], systems[b])} for a, b in CLAIMS
        ],
    }
    write_json(sweep / "comparison.json", results)
    plot(results["systems"], sweep / "accuracy.svg")
    show_tables(results)


if __name__ == "__main__":
    main()
