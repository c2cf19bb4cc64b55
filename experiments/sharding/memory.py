"""What a rank holds between APA updates, on two CPU processes."""

import argparse
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer, seed_everything
from torch.distributed.tensor import DTensor

from sos_lightning.files.atomic import read_json, write_json
from sos_lightning.models import PolicySpec
from sos_lightning.rollout import Sampling
from sos_lightning.tasks import Row, Scores, Task
from sos_lightning.training import RLModule, RolloutDataModule, ShardedStrategy, ranks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class WriteMuch(Task):
    needs_source = False

    def rows(self, source: str, split: str) -> list[Row]:
        return [{"text": f"{number} reasons to"} for number in range(2, 10)]

    def prompt(self, row: Row, tokenizer: Any) -> list[int]:
        return tokenizer.encode(row["text"])

    def score(self, rows: Any, responses: Any, ended: Any) -> Scores:
        return Scores([len(response) / 10 for response in responses])


class Weigh(Callback):
    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        state = [value for own in trainer.optimizers[0].state.values() for value in own.values()]
        copies = filter(None, (vars(child).get("whole_copy") for child in module.children()))
        tensors = [*module.parameters(), *state, *(w for one in copies for w in one.parameters())]
        local = [one.to_local() if isinstance(one, DTensor) else one for one in tensors]
        sizes = {one.untyped_storage().data_ptr(): one.untyped_storage().nbytes() for one in local}
        self.bytes_by_rank = ranks.gather([sum(sizes.values())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategy", choices=["ddp", "fsdp"])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--out", type=Path, required=True, help="a .json file, for both strategies")
    parsed = parser.parse_args()
    name = parsed.strategy
    seed_everything(0)
    module = RLModule(
        task=WriteMuch(),
        policy=PolicySpec(path=parsed.model, execution="transformers"),
        sampling=Sampling(max_new_tokens=4),
    )
    trainer = Trainer(
        accelerator="cpu",
        devices=2,
        strategy=ShardedStrategy() if name == "fsdp" else name,
        max_steps=1,
        limit_val_batches=0,
        callbacks=[weigh := Weigh()],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
    )
    trainer.fit(module, datamodule=RolloutDataModule(rollouts=4, batch_size=4))
    if trainer.is_global_zero:
        results = read_json(parsed.out) if parsed.out.is_file() else {"model": parsed.model}
        logged = {
            key: trainer.callback_metrics[f"train/{key}"].item() for key in ("loss", "grad_norm")
        }
        results[name] = {"bytes_by_rank": weigh.bytes_by_rank, **logged}
        write_json(parsed.out, results)


if __name__ == "__main__":
    main()
