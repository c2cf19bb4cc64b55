"""How varied and how readable the test samples of `sentiment` runs are, before and after."""

import argparse
import json
import math
import re
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import torch

from sos_lightning.files.atomic import write_json
from sos_lightning.models import Policy, load_policy

JUDGE = "openai-community/gpt2"


def distinct_bigrams(responses: list[str]) -> float:
    """Of lower-cased words, in the responses alone."""
    bigrams = [pair for text in responses for pair in pairwise(re.findall(r"\w+", text.lower()))]
    return len(set(bigrams)) / len(bigrams)


@torch.no_grad()
def perplexity(judge: Policy, samples: list[dict[str, str]]) -> float:
    """Over all response tokens, given their prompts."""
    prompts = judge.tokenizer([sample["prompt"] for sample in samples])["input_ids"]
    responses = judge.tokenizer([sample["response"] for sample in samples])["input_ids"]
    pairs = [pair for pair in zip(prompts, responses, strict=True) if pair[1]]
    reading = judge.read(*zip(*pairs, strict=True))
    return math.exp(-reading.logprobs()[reading.packed.mask].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="each gets a text_quality.json")
    parser.add_argument("--judge", default=JUDGE, help="the model that gives the perplexity")
    parsed = parser.parse_args()
    judge = load_policy(parsed.judge)
    for run in parsed.runs:
        quality = {}
        for stage in ("before", "after"):
            lines = (run / stage / "samples.jsonl").read_text().splitlines()
            samples = [json.loads(line) for line in lines]
            quality[stage] = {
                "samples": len(samples),
                "positive": fmean(sample["reward"] for sample in samples),
                "distinct_bigrams": distinct_bigrams([sample["response"] for sample in samples]),
                "perplexity": perplexity(judge, samples),
            }
        write_json(run / "text_quality.json", quality)
        print(run, json.dumps(quality))


if __name__ == "__main__":
    main()
