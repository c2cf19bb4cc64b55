"""`stages.json`: what each of a recipe's finished stages ran, and whether that still holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.atomic import read_json
from sos_lightning.files.settings import as_yaml, each_text, require_same
from sos_lightning.files.shipped import find_config
from sos_lightning.models.storage import CARD, read_checkpoint
from sos_lightning.runs.folder import RunFolder
from sos_lightning.runs.inputs import Inputs, changed, digest_of, files_of, modules_of
from sos_lightning.runs.layers import config_layers
from sos_lightning.runs.lightning_cli import merged_settings
from sos_lightning.runs.names import STAGES
from sos_lightning.runs.plan import make_plan
from sos_lightning.runs.recipe import OUT, OUTPUTS, TRAINER_COMMANDS, Stage
from sos_lightning.runs.results import RESULTS, read_index, read_results
from sos_lightning.runs.settings import DISPLAY, LENGTH, ROOT, SOURCE, get

Records = dict[str, dict[str, Any]]


def inputs_of(stage: Stage, out: Path) -> Inputs:
    """Of a `fit`, only what its line names: its own folder keeps the whole record."""
    options = {key: value for key, value in stage.options.items() if key not in OUTPUTS}
    options["arguments"] = stage.arguments()
    named = each_text(options, lambda text: text.replace(OUT, str(out)))
    config = named.pop("config", None)
    if stage.command == "fit":
        return files_of(named)
    inputs: Inputs = {}
    with suppress(UserError):  # what is missing is the stage's to name, if it has to run
        if config:
            layers = config_layers(find_config(str(config)))
            read = [layer.settings for layer in layers]
            if stage.command == "evaluate":
                settings = merged_settings(layers)
                named["task"] = get(settings, "model.init_args.task")
                read = [named["task"], named.setdefault("problems", get(settings, SOURCE))]
                read = read[: 1 if "problems" in options else 2]
            inputs["config"] = {"path": str(config), "digest": digest_of(repr(read).encode())}
        if stage.command in TRAINER_COMMANDS:
            plan = make_plan(stage.command, stage.line(out)[1:])
            source = {"data.source": get(plan.settings, SOURCE)}
            return inputs | plan.inputs() | files_of(source)
        task = named.get("task") or _card(Path(str(named.get("model")))).get("task")
        named["task"] = as_yaml(task) if isinstance(task, str) else task
    return inputs | files_of(named) | modules_of(named)


def _card(model: Path) -> dict[str, Any]:
    if model.is_file():
        return read_checkpoint(model).get("policy", {}).get("card", {})
    return read_json(model / CARD) if (model / CARD).is_file() else {}


def outdated_by(stage: Stage, record: dict[str, Any], out: Path) -> str:
    """Words for the inputs that have changed. A `fit` is refused then, by its own folder."""
    if stage.command == "fit" or not record.get("inputs"):
        return ""
    return changed(record["inputs"], inputs_of(stage, out))


@contextmanager
def naming(stage: Stage) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"stage {stage.name}: {error}") from error


def read_records(out: Path) -> Records:
    return read_index(out / STAGES, "stages") if (out / STAGES).is_file() else {}


def is_trained(stage: Stage, out: Path) -> bool:
    folder = stage.output(out)
    return stage.command == "fit" and folder is not None and RunFolder(folder).finished


def identity(stage: Stage) -> dict[str, str]:
    """As text, so that a value counts as the same from the recipe and from the command line."""
    words = stage.line(Path(OUT))
    options = (word.removeprefix("--").partition("=") for word in words[1:])
    return {"command": words[0]} | {name: value for name, _, value in options}


def finished_records(stages: Sequence[Stage], out: Path) -> Records:
    """The records of the leading stages that need not run again. Refuses changed settings."""
    if (out / RESULTS).is_file():
        read_results(out / RESULTS)
    if not (records := read_records(out)):
        return {}
    order = [stage.name for stage in stages]
    require_same({"stages": list(records)}, {"stages": order[: len(records)]}, out)

    present = [(output := stage.output(out)) is None or output.exists() for stage in stages]
    written = [
        bool(stage.output(out)) and kept for stage, kept in zip(stages, present, strict=True)
    ]
    trained = [
        (stage.name, kept)
        for stage, kept in zip(stages, present, strict=True)
        if stage.command == "fit"
    ]
    for (earlier, has_earlier), (later, has_later) in pairwise(trained):
        require(
            has_earlier or not has_later,
            f"{out} has lost stage {earlier}, on which {later} may rest: delete that one too",
        )
    finished, redone = {}, False
    for index, stage in enumerate(stages[: len(records)]):
        longer = _is_lengthened(stage, stages[index + 1 :], out)
        # Once a stage's output and all later ones are deleted, its settings are free again.
        if any(written[index:]) or all(present[: index + 1]):
            free = {*DISPLAY, *LENGTH * longer} - {ROOT}
            old, new = (
                {key: value for key, value in line.items() if key not in free}
                for line in (records[stage.name]["line"], identity(stage))
            )
            made = records[stage.name]["summary"].get("settings", {})
            if "dialect" in new and "dialect" in made:  # it may have been the default then
                old.setdefault("dialect", made["dialect"])
            same = [
                key for key in old.keys() & new.keys() if _meaning(old[key]) == _meaning(new[key])
            ]
            new |= {key: old[key] for key in same}
            require_same({stage.name: old}, {stage.name: new}, out)
        redone = redone or longer or not present[index]
        redone = redone or bool(outdated_by(stage, records[stage.name], out))
        if not redone:
            finished[stage.name] = records[stage.name]
    return finished


def _meaning(text: str) -> Any:
    """`1.0e-3` is `0.001`, and `"1"` is `1`, in a mapping too."""
    return each_text(as_yaml(text), as_yaml)


def _is_lengthened(stage: Stage, later: Sequence[Stage], out: Path) -> bool:
    """Whether a finished training stage is asked to go on, by its line or by its config."""
    if not is_trained(stage, out):
        return False
    with naming(stage):
        plan = make_plan("fit", stage.line(out)[1:])
    if not plan.may_extend:
        return False
    for other in later:
        rests = any(f"{plan.folder.path}/" in word for word in other.line(out))
        trained = other.command == "fit" and (path := other.output(out)) and path.exists()
        require(
            not (rests and trained),
            f"stage {other.name} rests on {stage.name} as it is now: delete it to let "
            f"{stage.name} go on",
        )
    return True
