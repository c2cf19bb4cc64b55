"""The folder of one `fit`, `validate` or `test`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.trainer.states import TrainerFn

from sos_lightning.errors import UserError
from sos_lightning.files.atomic import read_json, write_json, write_text
from sos_lightning.files.settings import dump_yaml, read_yaml
from sos_lightning.models.fast import path_of
from sos_lightning.models.storage import read_checkpoint
from sos_lightning.runs.inputs import Inputs
from sos_lightning.runs.logs import JsonLinesLogger, measure_logs, rewind_logs
from sos_lightning.runs.names import CONFIG, PROVENANCE
from sos_lightning.runs.provenance import provenance
from sos_lightning.runs.results import RESULTS
from sos_lightning.runs.settings import Settings, migrated
from sos_lightning.training.checkpoints import BEST, LAST
from sos_lightning.training.module import PolicyModule

LOGS = Path("logs")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def holding(cls, path: Path) -> "RunFolder | None":
        """The run that `path` is the config or a checkpoint of."""
        folder = path.parent.parent if path.suffix == ".ckpt" else path.parent
        ours = path.name == CONFIG or path.parent.name == Path(LAST).parent.name
        return cls(folder) if ours and (folder / PROVENANCE).is_file() else None

    @property
    def config(self) -> Path:
        return self.path / CONFIG

    def settings(self) -> Settings:
        return migrated(read_yaml(self.config))

    @property
    def last(self) -> Path:
        return self.path / LAST

    @property
    def best(self) -> Path:
        return self.path / BEST

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def results(self) -> Path:
        return self.path / RESULTS

    @property
    def rows(self) -> Path:
        """The digests of the rows that a finished run was trained and validated on."""
        return self.path / "rows.json"

    @property
    def inputs(self) -> Path:
        return self.path / "inputs.json"

    def made_from(self) -> Inputs:
        """Empty for a run of release 0.1.0, which did not record it."""
        with suppress(UserError):
            return read_json(self.inputs)
        with suppress(UserError):
            return read_checkpoint(self.last).get("run", {}).get("inputs", {})
        return {}

    def record_inputs(self, inputs: Inputs) -> Inputs:
        """A run that goes on keeps the record of its first start."""
        inputs = (self.last.is_file() and self.made_from()) or inputs
        write_json(self.inputs, inputs)
        return inputs

    @property
    def finished(self) -> bool:
        """The results are written last."""
        return self.results.is_file()

    @contextmanager
    def claimed(self, command: str, seed: int, gpus: Sequence[int]) -> Iterator[None]:
        """Record this start. A line that fails before it trains leaves nothing behind."""
        path = self.path / PROVENANCE
        start = {"command": command, "seed": seed, **provenance(gpus)}
        if self.last.is_file():
            with suppress(UserError):  # a lost record must not block a good checkpoint
                first = read_json(path)
                start = first | {"resumed": [*first.get("resumed", []), start]}
        write_json(path, start)
        try:
            yield
        except UserError:
            if not self.config.exists():
                rewind_logs(self.path, {})
                path.unlink()
            raise


class RunRecorder(Callback):
    """Saves the run's settings and inputs, also in each checkpoint, with the logs' lengths."""

    def __init__(
        self, folder: RunFolder, settings: Settings, find_inputs: Callable[[], Inputs]
    ) -> None:
        self.find_inputs = find_inputs
        self.folder = folder
        self.settings = settings
        self.path = ""  # the code that the model runs on

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.path = str(path_of(cast(PolicyModule, pl_module).policy.model.base_model))
        # Only now, after every check: a mistyped line must not leave settings that block its fix.
        if trainer.is_global_zero:
            self.inputs = self.folder.record_inputs(self.find_inputs())
            self.folder.results.unlink(missing_ok=True)
            write_text(self.folder.config, dump_yaml(self.settings))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != TrainerFn.FITTING:
            self.on_fit_start(trainer, pl_module)

    on_test_start = on_validation_start

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not trainer.is_global_zero:
            return
        for logger in trainer.loggers:
            if isinstance(logger, JsonLinesLogger):
                logger.flush()
            elif isinstance(logger, TensorBoardLogger):
                logger.experiment.flush()
        checkpoint["run"] = {
            "settings": self.settings,
            "inputs": self.inputs,
            "logs": measure_logs(self.folder.path),
        }
