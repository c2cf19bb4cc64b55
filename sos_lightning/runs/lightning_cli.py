"""LightningCLI, given the merged settings once and stopped after parsing, with one-line errors."""

import re
import sys
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NoReturn, cast

from jsonargparse import ArgumentError, ArgumentParser, set_dumper
from jsonargparse.typing import register_type
from lightning import Trainer
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI

from sos_lightning.errors import UserError, require
from sos_lightning.files.settings import as_yaml, dump_yaml, each_text, is_ambiguous
from sos_lightning.runs.layers import flag_layers
from sos_lightning.runs.merging import Layer, merge
from sos_lightning.runs.settings import Settings, get
from sos_lightning.tasks import Task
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
_DEFAULTS = Layer({"seed_everything": 0, "trainer": TRAINER_DEFAULTS, "checkpoint": {}})
_HELP = re.compile(r"(-h|--help|--[\w.]+\.help)(=|$)")


@dataclass
class Config:
    """What a config holds."""

    seed_everything: int | bool
    trainer: Trainer
    checkpoint: Checkpointer
    model: PolicyModule
    data: RoundDataModule
    ckpt_path: str | None = None


class _Text(str):
    """jsonargparse reads a plain `str` as YAML again, so that "007" would become 7."""


register_type(_Text, serializer=_Text)
set_dumper("yaml", dump_yaml)


def _kept(text: str) -> str:
    return _Text(text) if is_ambiguous(text) else text


def _build(kind: type, /, *arguments: Any, **options: Any) -> Any:
    return kind(*arguments, **each_text(options, str))


_BUILDERS: Any = [(_build, object, True)]


def merged_settings(layers: Sequence[Layer]) -> Settings:
    """Those that the layers name, unchecked."""
    try:
        return merge([_DEFAULTS, *layers], Config)
    except Exception as error:  # omegaconf has errors of its own
        _raise_cause(error)


class ConfigCLI(LightningCLI):
    """Builds the module, the DataModule and the callbacks, all of which only keep settings."""

    model: PolicyModule
    datamodule: RoundDataModule

    def __init__(self, command: str, arguments: Sequence[str], layers: Sequence[Layer]) -> None:
        """`layers` are configs, each over the last, and `arguments` go over them all."""
        self.prints = [word for word in arguments if word.startswith("--print_config")]
        flags = [word for word in arguments if word not in self.prints]
        asks = next((place for place, word in enumerate(flags) if _HELP.match(word)), len(flags))
        self.help = flags[asks:]
        settings = merged_settings([*layers, *flag_layers(flags[:asks])])
        try:
            super().__init__(
                PolicyModule,
                RoundDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                save_config_callback=None,
                trainer_defaults=TRAINER_DEFAULTS,
                seed_everything_default=0,
                parser_kwargs={"prog": f"sos-lightning {command}", "exit_on_error": False},
                args=settings,
                run=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        except Exception as error:  # jsonargparse and user classes each have their own
            _raise_cause(error)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(Checkpointer, "checkpoint")
        parser.add_argument(
            "--ckpt_path",
            type=str | None,
            help="A checkpoint to go on from, or to measure. Its settings are the defaults.",
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        """Hides the seed for a while: parsing a line must not seed the process."""
        settings = cast(Settings, args)
        if self.help:
            module = get(settings, "model.class_path")  # whose parts it may ask about
            parser.parse_args([f"--model={module}"] * bool(module) + self.help)  # prints, and exits
        is_whole = "model" in settings and "data" in settings
        require(is_whole or self.prints, "give --config, or --ckpt_path, or both")
        self.config = parser.parse_object(each_text(settings, _kept), _skip_validation=not is_whole)
        brief = any("skip_default" in word for word in self.prints)
        text = parser.dump(self.config, skip_unset=False, skip_default=brief, skip_validation=True)
        if self.prints:
            print(text, end="")
            sys.exit(0)
        self.resolved = as_yaml(text)
        self.seed, self.config.seed_everything = self.config.seed_everything, False
        require(
            type(self.seed) is int and 0 <= self.seed < 2**32,
            f"seed_everything must be a whole number from 0 to 2^32 - 1, got {self.seed}",
        )

    def instantiate_classes(self) -> None:
        self.config.seed_everything = self.seed
        self.config_init = self.parser.instantiate(self.config, instantiators=_BUILDERS)
        for key, value in self.config_init.items():
            self.config_init[key] = each_text(value, str)
        self.model, self.datamodule = self.config_init.model, self.config_init.data
        self.datamodule.check_module(self.model)
        self.model.provide_for(self.callbacks())
        for callback in self.callbacks():
            if isinstance(callback, Monitor):
                callback.check(self.model)
            elif monitor := getattr(callback, "monitor", None):
                check_monitored(monitor, callback, self.model)
        checkpointer = self.config_init.checkpoint
        self.resolved["checkpoint"] |= {"monitor": checkpointer.monitor, "mode": checkpointer.mode}

    def callbacks(self) -> list[Any]:
        listed = self.config_init.trainer.callbacks or []
        return [*(listed if isinstance(listed, list) else [listed]), self.config_init.checkpoint]

    def settings(self) -> Settings:
        """The resolved config, in plain types."""
        return deepcopy(self.resolved)


def build_task(described: Any) -> Task:
    """From a class path, or a mapping with `class_path` and `init_args`."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--task", type=Task)
    try:
        parsed = parser.parse_object({"task": each_text(described, _kept)})
        return parser.instantiate(parsed, instantiators=_BUILDERS).task
    except (ArgumentError, ValueError) as error:
        _raise_cause(error)


def _raise_cause(error: BaseException) -> NoReturn:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, UserError):
            raise cause from None
        cause = cause.__cause__ or cause.__context__
    # Drop the parts that list every member of a Union type, or repeat the whole config.
    lines = [line.strip(" -") for line in str(error).splitlines()]
    noise = re.compile(
        r"Does not validate|Subtypes:|Errors:|Expected a <class 'NoneType'>|Given value"
        r"|object_type=|$"
    )
    raise UserError(" ".join(line for line in lines if not noise.match(line))[:600]) from error
