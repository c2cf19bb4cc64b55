"""Train with TRL's `GRPOTrainer`, on the model, problems, reward and settings of one of our runs.

It runs in TRL's environment. Of ours it uses only the task's verifier.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from sos_lightning.tasks.countdown import CountdownTask

MICRO_BATCH = 32


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self.started)


def train(given: dict[str, Any], out: Path) -> None:
    config, task = given["config"], CountdownTask(**given["task"])
    model, data = config["model"]["init_args"], config["data"]["init_args"]
    optimizer, tokenizer = (
        model["optimizer"]["init_args"],
        AutoTokenizer.from_pretrained(given["model"]),
    )
    rewards, clock = [], Clock()

    def solved(completions: list[str], problem: list[str], **_: Any) -> list[float]:
        scores = task.score(list(map(json.loads, problem)), completions, []).values
        rewards.append(sum(scores) / len(scores))
        return scores

    settings = GRPOConfig(
        str(out),
        seed=config["seed_everything"],
        max_steps=config["trainer"]["max_epochs"],
        per_device_train_batch_size=MICRO_BATCH,
        gradient_accumulation_steps=data["rollouts"] // MICRO_BATCH,
        num_generations=data["group_size"],
        max_completion_length=model["sampling"]["max_new_tokens"],
        temperature=model["sampling"]["temperature"],
        epsilon=model["loss"]["init_args"]["clip"],
        beta=model["kl"]["coefficient"],
        learning_rate=optimizer["lr"],
        weight_decay=optimizer["weight_decay"],
        max_grad_norm=model["max_grad_norm"],
        optim="adamw_torch_fused",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    assert [tokenizer(text)["input_ids"] for text in given["prompts"]] == given["ids"]
    problems = Dataset.from_dict({"prompt": given["prompts"], "problem": given["problems"]})
    policy = AutoModelForCausalLM.from_pretrained(given["model"], dtype=torch.float32)
    trainer = GRPOTrainer(
        policy, solved, settings, problems, processing_class=tokenizer, callbacks=[clock]
    )
    trainer.train()
    policy.save_pretrained(out / "model")
    (out / "curve.json").write_text(json.dumps({"reward": rewards, "seconds": clock.seconds}))


if __name__ == "__main__":
    train(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
