"""Run each pair in turn, each side in a new process, and write the medians of their ratios."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import work
from transformers import AutoTokenizer

from sos_lightning.files.atomic import read_json, write_json
from sos_lightning.files.shipped import locate
from sos_lightning.runs.provenance import provenance
from sos_lightning.tasks.countdown import CountdownTask

HERE = Path(__file__).parent
TEXT_MODEL = "distilbert/distilgpt2"
CONTEXT = 192  # of the demo's model
# The peers get the allocator and tokenizer settings that our command line gives itself.
SHARED = {
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "TOKENIZERS_PARALLELISM": "false",
}
Measure = Callable[..., dict[str, float]]
Figures = tuple[dict[str, float], dict[str, Any]]  # the ratios, and what they came from


def write_inputs(demo: Path, path: Path, text: bool = False) -> None:
    """The same model, prompts and traces for both sides."""
    model = str(demo / "pretrain/model")
    task, tokenizer = CountdownTask(), AutoTokenizer.from_pretrained(model)
    count = work.PRETRAINING_BATCH * (work.PRETRAINING_WARMUP + work.PRETRAINING_STEPS)
    train = task.rows(str(demo / "data"), "train")
    rows = [train[index] for index in range(count)]
    prompts = [task.prompt(row, tokenizer) for row in rows]
    tokens = []
    for row, prompt in zip(rows, prompts, strict=True):
        ids = [*prompt, *tokenizer.encode(task.demonstration(row)), tokenizer.eos_token_id][
            :CONTEXT
        ]
        tokens.append({"input_ids": ids, "labels": [-100] * len(prompt) + ids[len(prompt) :]})
    few = work.ROUNDS["countdown"].rollouts
    countdown = {"model": model, "problems": rows[:few], "prompts": prompts[:few]}
    inputs = {
        "countdown": countdown | {"spare_token": "0_"},
        "traces": {"rows": rows, "tokens": tokens},
    }
    if text:
        openings = Path(locate("shipped:sentiment/openings.txt")).read_text().splitlines()
        tokenizer = AutoTokenizer.from_pretrained(TEXT_MODEL)
        prompts = tokenizer(openings[: work.ROUNDS["text"].rollouts])["input_ids"]
        spare = tokenizer.convert_ids_to_tokens(188)  # the zero byte
        inputs["text"] = {"model": TEXT_MODEL, "prompts": prompts, "spare_token": spare}
    write_json(path, inputs)


def measure(python: str, side: str, inputs: Path, name: str, **options: Any) -> dict[str, float]:
    environment = os.environ | SHARED
    line = [python, str(HERE / f"{side}.py"), name, str(inputs), json.dumps(options)]
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{side} failed at {name}:\n{done.stderr[-3000:]}")
    result = json.loads(done.stdout.splitlines()[-1])
    print(side, name, options, {key: round(value, 2) for key, value in result.items()}, flush=True)
    return result


def ppo(ours: Measure, peer: Measure) -> Figures:
    raw = {
        "matched": ours("ppo", kind="countdown", critic="network"),
        "trl": peer("ppo", kind="countdown", micro_batch=16, chunk=256),
        "shared_head": ours("ppo", kind="countdown", critic="head"),
        "matmul": ours("matmul"),
    }
    return {
        "ppo_round_vs_trl": raw["trl"]["seconds"] / raw["matched"]["seconds"],
        "ppo_round_vs_trl_shared_head": raw["trl"]["seconds"] / raw["shared_head"]["seconds"],
    } | shares("rl_update", raw["shared_head"]["update_gflops"], raw["matmul"]), raw


def sampling(ours: Measure, peer: Measure) -> Figures:
    raw = {"ours": ours("sampling"), "generate": peer("sampling", chunk=256)}
    return {"sampling_vs_generate": faster(raw["ours"], raw["generate"])}, raw


def pretraining(ours: Measure, peer: Measure) -> Figures:
    raw = {
        "trainer": peer("pretraining", order="random"),
        "ours": ours("pretraining"),
        "grouped": peer("pretraining", order="group_by_length"),
        "matmul": ours("matmul"),
    }
    return {
        "pretraining_vs_trainer": faster(raw["ours"], raw["trainer"]),
        "pretraining_vs_trainer_grouped_by_length": faster(raw["ours"], raw["grouped"]),
    } | shares("pretraining", raw["ours"]["gflops"], raw["matmul"]), raw


def traces(ours: Measure, peer: Measure) -> Figures:
    raw = ours("traces")
    return {"traces_per_second": raw["per_second"]}, raw


def text(ours: Measure, peer: Measure) -> Figures:
    raw = {
        "matched": ours("ppo", kind="text", critic="network", micro_batch_tokens=1024),
        "trl": peer("ppo", kind="text", micro_batch=16, chunk=128),
    }
    return {
        "distilgpt2_round_vs_trl": raw["trl"]["seconds"] / raw["matched"]["seconds"],
        "distilgpt2_memory_vs_trl": raw["matched"]["peak_mb"] / raw["trl"]["peak_mb"],
    }, raw


def faster(ours: dict[str, float], peer: dict[str, float]) -> float:
    return ours["tokens_per_second"] / peer["tokens_per_second"]


def shares(name: str, gflops: float, matmul: dict[str, float]) -> dict[str, float]:
    return {
        f"{name}_share_of_torch_matmul": gflops / matmul["torch_gflops"],
        f"{name}_share_of_best_matmul": gflops / matmul["best_gflops"],
    }


def main() -> None:
    pairs = {pair.__name__: pair for pair in (ppo, sampling, pretraining, traces, text)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="the peers' Python")
    parser.add_argument("--demo", type=Path, default=Path("logs/demo"), help="a run of the demo")
    parser.add_argument("--out", type=Path, default=Path("logs/bench.json"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=pairs, default=list(pairs))
    options = parser.parse_args()

    # Measuring only some pairs keeps the others' figures.
    results = read_json(options.out) if options.out.is_file() else {"repeats": {}}
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "inputs.json")
        write_inputs(options.demo, inputs, text="text" in options.only)
        ours = partial(measure, sys.executable, "ours", inputs)
        peer = partial(measure, options.peers, "peers", inputs)
        for name in options.only:
            runs = [pairs[name](ours, peer) for _ in range(options.repeats)]
            results |= {key: median(ratios[key] for ratios, _ in runs) for key in runs[0][0]}
            results["repeats"][name] = [ratios | {"measured": raw} for ratios, raw in runs]
            write_json(options.out, results | {"provenance": provenance()})
    medians = {key: value for key, value in results.items() if isinstance(value, float)}
    print(*(f"{key:<44}{value:9.2f}" for key, value in medians.items()), sep="\n")


if __name__ == "__main__":
    main()
