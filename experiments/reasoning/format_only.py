"""How much of a `reasoning` run's gain the untrained model has, once it is handed the format.

The trained model copies the sum before it answers. Here the untrained one is given a reply that
starts with that copy, such as `12 + 30 =`, and only writes the number.
"""

import argparse
import json
import re
from pathlib import Path
from statistics import fmean

from sos_lightning.evaluation.statistics import accuracy, paired_test
from sos_lightning.files.atomic import write_json
from sos_lightning.models import load_policy
from sos_lightning.rollout import Sampling, sample

UNTRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a .json file")
    parser.add_argument("--model", default=UNTRAINED, help="the one that the run started from")
    parsed = parser.parse_args()
    rows = [json.loads(line) for line in (parsed.run / "after.jsonl").read_text().splitlines()]
    starts = [row["metadata"]["expression"] + " =" for row in rows]

    policy = load_policy(parsed.model)
    texts = [row["rendered_prompt"] + start for row, start in zip(rows, starts, strict=True)]
    prompts = policy.tokenizer(texts, add_special_tokens=False)["input_ids"]
    greedy = Sampling(temperature=0.0, max_new_tokens=6)
    drawn = sample(policy, prompts, greedy, [(0, place) for place in range(len(rows))])
    solved = [
        re.findall(r"-?\d+", policy.tokenizer.decode(response))[:1] == [row["answer"]]
        for row, response in zip(rows, drawn.responses, strict=True)
    ]
    results = {
        "problems": len(rows),
        "trained_model_copies_the_sum": fmean(
            start in row["responses"][0] for row, start in zip(rows, starts, strict=True)
        ),
        "untrained_model_given_the_copy": accuracy(solved),
        "trained_model_against_that": paired_test(solved, [row["solved"] for row in rows]),
    }
    write_json(parsed.out, results)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
