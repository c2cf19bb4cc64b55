"""Words for what a stage measured, and by what rule. Figures with the same words are comparable."""

from pathlib import Path

from sos_lightning.evaluation.summary import criterion, name_reward
from sos_lightning.report.reading import Stage, pick

TEACHER, RL = "Teacher", "RL"
SHARES = ("accuracy", "correct")
"""How the names of figures that are shown in percent end."""
_SPLITS = {"test_inputs": "held-out inputs", "test_targets": "held-out targets"}
_SCALES = ("step_cost", "suboptimal", "missing_end_penalty")


def kind(stage: Stage) -> str:
    """Updates of different kinds are not alike, so they never share an axis."""
    if "SelfTraining" in stage.settings.get("data.class_path", ""):
        return "Self-training"
    module = stage.settings.get("model.class_path", "Training").rpartition(".")[2]
    return module.removesuffix("Module").replace("Reward", "Reward model")


def problem_set(stage: Stage) -> str:
    if not stage.is_evaluation:
        split = "test set" if any(key.startswith("test/") for key in stage.measured) else ""
        words = [Path(stage.settings.get("data.source") or "").name, split or "validation"]
        return ", ".join(filter(None, words))
    source, count = Path(stage.options.get("problems", "")), stage.summary["problems"]
    numbers = ", ".join(map(str, stage.summary.get("numbers", [])))
    is_data_set = stage.is_search and source.name and not source.suffix
    split = stage.options.get("split", "test_inputs" if is_data_set else "")
    words = [
        f"{count:,} problem{'s' * (count != 1)}",
        f"{numbers} numbers" if numbers else stage.summary.get("puzzle", ""),
        "" if source.name == "data" else source.name,
        _SPLITS.get(split, split),
    ]
    return ", ".join(filter(None, words))


def rule(stage: Stage, metric: str) -> str:
    """Who scored this figure, and with what threshold. Empty if it needs no scorer."""
    name = metric.rpartition("/")[2]
    if stage.is_search:
        return "verified strictly"
    if stage.is_evaluation:
        scorer, right = _recorded_rule(stage)
        return f"scored by {scorer}" + f", and right if {right}" * (name == "accuracy")
    if name == "accuracy" and kind(stage) in ("DPO", "Reward model"):
        return "pairs ranked as the data ranks them"
    if not name.startswith("reward") or stage.is_placeholder(metric):
        return ""
    task = next(iter(pick([stage.config], "model", "init_args", "task")), None)
    if task is None:
        return "scored by a task that was not recorded"
    args = task.get("init_args") or {}
    if part := pick([args], "reward", "init_args", "parts", name.removeprefix("reward_")):
        return f"scored by {name_reward(part[0])}"
    scales = " and ".join(f"{key} {args[key]}" for key in _SCALES if args.get(key))
    scorer = args.get("puzzle") or name_reward(args.get("reward") or task)
    return f"scored by {scorer}" + f", with {scales}" * bool(scales)


def _recorded_rule(stage: Stage) -> tuple[str, str]:
    """Results of the first release name neither, but the command that made them does."""
    summary, options = stage.summary, stage.options
    if "scorer" in summary:
        return summary["scorer"], summary["criterion"]
    if "command" not in options:
        return "a reward that was not recorded", "it passed an unrecorded threshold"
    source = options.get("config") or options.get("task") or "each model's recorded task"
    threshold = float(options["threshold"]) if "threshold" in options else None
    return f"the reward of {source}", criterion(summary["metrics"], threshold)[1]
