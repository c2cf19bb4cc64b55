"""LightningCLI, stopped after parsing, with its errors as one line."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import yaml
from jsonargparse import set_parsing_settings
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from sos_lightning.errors import UserError, require
from sos_lightning.runs.settings import Settings
from sos_lightning.training import Checkpointer
from sos_lightning.training.module import PolicyModule
from sos_lightning.training.monitor import Monitor, check_monitored
from sos_lightning.training.rounds import RoundDataModule

TRAINER_DEFAULTS = {
    "accelerator": "cpu",
    "devices": 1,
    "num_sanity_val_steps": -1,  # a whole validation before the first round: the curves' start
    "use_distributed_sampler": False,
    "enable_model_summary": False,
}


class ConfigCLI(LightningCLI):
    """Builds the module, the DataModule and the callbacks, all of which only keep settings."""

    model: PolicyModule
    datamodule: RoundDataModule

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        try:
            super().__init__(
                PolicyModule,
                RoundDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                save_config_callback=None,
                trainer_defaults=TRAINER_DEFAULTS,
                seed_everything_default=0,
                parser_kwargs={
                    "prog": f"sos-lightning {command}",
                    "parser_mode": "omegaconf+",
                    "exit_on_error": False,
                },
                args=list(_with_nulls_kept(arguments)),
                run=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        except Exception as error:  # jsonargparse, omegaconf and user classes each have their own
            raise_cause(error)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(Checkpointer, "checkpoint")
        parser.add_argument(
            "--ckpt_path",
            type=str | None,
            help="A checkpoint to go on from, or to measure. Its settings are the defaults.",
        )

    def _set_seed(self) -> None:
        seed = self.config.seed_everything
        require(
            type(seed) is int and 0 <= seed < 2**32,
            f"seed_everything must be a whole number from 0 to 2^32 - 1, got {seed}",
        )

    def instantiate_classes(self) -> None:
        require(self.config.get("data"), "give --config, or --ckpt_path, or both")
        self.config_init = self.parser.instantiate(self.config)
        self.model, self.datamodule = self.config_init.model, self.config_init.data
        self.datamodule.check_module(self.model)
        for callback in self.callbacks():
            if isinstance(callback, Monitor):
                callback.check(self.model)
            elif monitor := getattr(callback, "monitor", None):
                check_monitored(monitor, callback, self.model)

    def callbacks(self) -> list[Any]:
        listed = self.config_init.trainer.callbacks or []
        return [*(listed if isinstance(listed, list) else [listed]), self.config_init.checkpoint]

    def settings(self) -> Settings:
        """The resolved config, in plain types."""
        return yaml.safe_load(self.parser.dump(self.config, format="yaml", skip_unset=False))


def _with_nulls_kept(arguments: Sequence[str]) -> Iterator[str]:
    """jsonargparse reads `--model.a.b null` as the text "None". Inside a mapping it stays null."""
    words = list(arguments)
    while words:
        word = words.pop(0)
        if word.startswith(("--model.", "--data.")):
            if "=" not in word and words[:1] == ["null"]:
                word += f"={words.pop(0)}"
            if word.endswith("=null"):
                top, *names = word.removesuffix("=null").split(".")
                value = "null"
                for name in reversed(names):
                    value = f"{{{json.dumps(name)}: {value}}}"
                word = f"{top}={value}"
        yield word


def raise_cause(error: BaseException) -> NoReturn:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, UserError):
            raise cause from None
        cause = cause.__cause__ or cause.__context__
    # Drop the parts that list every member of a Union type, or repeat the whole config.
    lines = [line.strip(" -") for line in str(error).splitlines()]
    noise = re.compile(
        r"Does not validate|Subtypes:|Errors:|Expected a <class 'NoneType'>|Given value|$"
    )
    raise UserError(" ".join(line for line in lines if not noise.match(line))[:600]) from error
