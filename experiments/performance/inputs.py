"""The models, prompts and traces that both sides of a pair get."""

import io
import subprocess
import tarfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import work
from transformers import AutoTokenizer

from sos_lightning.files.atomic import write_json
from sos_lightning.files.shipped import locate
from sos_lightning.tasks.countdown import CountdownTask
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.search.dataset import training_records
from sos_lightning.tasks.search.dataset_settings import Settings

RELEASE = "43cc7ea"
FOUR_NUMBERS = "experiments/countdown4/ordered/model"
TEXT_MODEL = "distilbert/distilgpt2"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 192  # of the demo's model
TRACES = work.PRETRAINING_BATCH * (work.PRETRAINING_WARMUP + work.PRETRAINING_STEPS)


def write_inputs(demo: Path, path: Path, pairs: Collection[str] = ()) -> None:
    """The release's code and four-number model are unpacked beside `path`."""
    inputs = {"countdown": _three_numbers(demo)}
    openings = Path(locate("shipped:sentiment/openings.txt")).read_text().splitlines()
    if "release" in pairs:
        archive = subprocess.check_output(
            ["git", "archive", RELEASE, "sos_lightning", FOUR_NUMBERS]
        )
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(path.parent, filter="data")
        options = {"numbers": 4, "count": TRACES, "strategy": "ordered", "dialect": "compact"}
        rows = list(training_records(Settings.from_options(COUNTDOWN, **options)))
        inputs["four"] = {"model": str(path.parent / FOUR_NUMBERS), "rows": rows}
    if "text" in pairs:
        tokenizer = AutoTokenizer.from_pretrained(TEXT_MODEL)
        prompts = tokenizer(openings[: work.ROUNDS["text"].rollouts])["input_ids"]
        spare = tokenizer.convert_ids_to_tokens(188)  # the zero byte
        inputs["text"] = {"model": TEXT_MODEL, "prompts": prompts, "spare_token": spare}
    if "grpo" in pairs:
        asked = [[{"role": "user", "content": f"Finish this review: {t}"}] for t in openings[:8]]
        prompts = AutoTokenizer.from_pretrained(CHAT_MODEL).apply_chat_template(
            asked, add_generation_prompt=True
        )["input_ids"]
        inputs["chat"] = {"model": CHAT_MODEL, "conversations": asked, "prompts": prompts}
    write_json(path, inputs)


def _three_numbers(demo: Path) -> dict[str, Any]:
    model = str(demo / "pretrain/model")
    task, tokenizer = CountdownTask("compact"), AutoTokenizer.from_pretrained(model)
    train = task.rows(str(demo / "data"), "train")
    rows = [train[index] for index in range(TRACES)]
    prompts = [task.prompt(row, tokenizer) for row in rows]
    tokens = []
    for row, prompt in zip(rows, prompts, strict=True):
        response = [*tokenizer.encode(task.demonstration(row)), tokenizer.eos_token_id]
        response = response[: CONTEXT - len(prompt)]
        tokens.append({"input_ids": prompt + response, "labels": [-100] * len(prompt) + response})
    few = work.ROUNDS["countdown"].rollouts
    asked = {"problems": rows[:few], "prompts": prompts[:few], "spare_token": "0_"}
    return {"model": model, "rows": rows, "tokens": tokens, **asked}
