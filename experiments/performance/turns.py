"""Time a GRPO round of ten turns with a tool: ours, TRL's, and ours on one response as long."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import median

import turns_ours
import work
from bench import faster, measure
from turns_trl import PROMPT, follow

from sos_lightning.files.atomic import write_json, write_jsonl
from sos_lightning.runs.provenance import provenance

OURS, TURNS = turns_ours.__name__, 10
FULL = work.Round(rollouts=8, batch_size=8, new_tokens=24, rounds=2, timed=1, group_size=4)
TOY = work.Round(rollouts=2, batch_size=2, new_tokens=4, rounds=1, timed=1, group_size=2)


def teach(model: str, out: Path, toy: bool) -> None:
    """A model that calls the tool again and again, each time on its last result."""
    rows = []
    for number in range(100, 200):
        messages = [{"role": "user", "content": PROMPT.format(number)}]
        for _ in range(1 if toy else 4):
            call = {"name": "follow", "arguments": {"number": number}}
            messages += [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "content": str(number := follow(number))},
            ]
        rows.append({"messages": messages[:-1]})
    write_jsonl(out / "calls.jsonl", rows)
    task = {
        "class_path": "sos_lightning.tasks.text.TextTask",
        "init_args": {"tools": ["turns_trl.follow"]},
    }
    options = {
        "model.task": json.dumps(task),
        "model.policy.path": model,
        "model.policy.top_blocks": 1 if toy else 12,
        "data.source": out / "calls.jsonl",
        "data.batch_size": 2,
        "data.round_steps": 1 if toy else 20,
        "trainer.limit_val_batches": 0,
        "trainer.default_root_dir": out / "run",
    }
    line = [sys.executable, "-m", "sos_lightning", "fit", "--config", "tools/format"]
    line += [f"--{name}={value}" for name, value in options.items()]
    subprocess.run(line, check=True, cwd=Path(__file__).parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="with ChatML's tokens")
    add("--caller", type=Path, default=Path("logs/caller"), help="where the taught model is kept")
    add("--current-trl", default=".venv-trl/bin/python", help="a Python with the current TRL")
    add("--no-peers", action="store_true", help="measure our side alone")
    add("--toy", action="store_true", help="sizes that only show that it runs")
    add("--repeats", type=int, default=2)
    add("--out", type=Path, default=Path("logs/turns.json"))
    options = parser.parse_args()
    caller = options.caller.resolve()
    if not (caller / "run/model").is_dir():
        teach(options.model, caller, options.toy)

    repeats = []
    with tempfile.TemporaryDirectory() as folder:
        inputs, size = Path(folder, "inputs.json"), asdict(TOY if options.toy else FULL)
        write_json(inputs, {"model": str(caller / "run/model"), "round": size, "turns": TURNS})
        for _ in range(options.repeats):
            ours = measure(sys.executable, OURS, inputs, "turns")
            whole = measure(sys.executable, OURS, inputs, "whole", tokens=ours["tokens"])
            trl = (
                None
                if options.no_peers
                else measure(options.current_trl, "turns_trl", inputs, "turns")
            )
            repeats.append({"ours": ours, "one_response": whole, "trl": trl})
    figures = {
        name: median(ratios)
        for name, (first, second) in {
            "tool_round_vs_trl": ("ours", "trl"),
            "ten_turns_cost_in_one_response": ("one_response", "ours"),
        }.items()
        if (ratios := [faster(run[first], run[second]) for run in repeats if run[second]])
    }
    write_json(options.out, figures | {"repeats": repeats, "provenance": provenance()})
    print(*(f"{key:<44}{value:9.2f}" for key, value in figures.items()), sep="\n")


if __name__ == "__main__":
    main()
