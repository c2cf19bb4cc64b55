"""How often the judge prefers a response to the supervised model's, in an `rlhf` run."""

import argparse
import json
import re
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from sos_lightning.evaluation.statistics import over_seeds
from sos_lightning.files.atomic import write_json, write_text
from sos_lightning.report.curves import reward_against_kl
from sos_lightning.report.drawing import draw_figure
from sos_lightning.report.groups import read_groups
from sos_lightning.report.trials import trials

FILES = {"supervised": "before.jsonl", "dpo": "dpo.jsonl", "ppo": "after.jsonl"}


def preferred(ours: list[list[float]], theirs: list[list[float]]) -> dict[str, Any]:
    """A tie counts half. The interval is over prompts, as one prompt's samples are alike."""
    wins = [
        fmean((1 + (a > b) - (a < b)) / 2 for a, b in zip(x, y, strict=True))
        for x, y in zip(ours, theirs, strict=True)
    ]
    return asdict(over_seeds(wins))


def measure(rows: list[dict[str, Any]], supervised: list[dict[str, Any]]) -> dict[str, Any]:
    ours, theirs = ([row["rewards"] for row in own] for own in (rows, supervised))
    responses = [response for row in rows for response in row["responses"]]
    bigrams = [pair for text in responses for pair in pairwise(re.findall(r"\w+", text.lower()))]
    return {
        "prompts": len(rows),
        "responses": len(responses),
        # Each model's first sample draws the same random numbers, and so does its second.
        "preferred": preferred(ours, [rewards[::-1] for rewards in theirs]),
        "preferred_on_the_same_draws": preferred(ours, theirs),
        "judge": fmean(reward for row in rows for reward in row["rewards"]),
        "tokens": fmean(count for row in rows for count in row["tokens"]),
        "distinct_bigrams": len(set(bigrams)) / len(bigrams),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument(
        "--out", type=Path, required=True, help="a folder, for judged.json and curves.svg"
    )
    parsed = parser.parse_args()
    rows = {
        model: [json.loads(line) for line in (parsed.run / name).read_text().splitlines()]
        for model, name in FILES.items()
    }
    results = {model: measure(own, rows["supervised"]) for model, own in rows.items()}
    write_json(parsed.out / "judged.json", results)
    stages = trials(read_groups([parsed.run]))
    ppo = [stage for stage in stages if stage.first.name == "ppo"]
    write_text(parsed.out / "curves.svg", draw_figure(reward_against_kl(ppo)))
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
