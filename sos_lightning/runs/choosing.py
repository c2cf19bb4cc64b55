"""Fill in the `search` recipe, from a puzzle's searches and the minutes that there are.

Only `speed` is measured. The rest follows from it and from the puzzle, so a run that is resumed
chooses as it did before.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from math import ceil
from pathlib import Path
from statistics import median
from typing import Any

from sos_lightning.errors import require, require_whole
from sos_lightning.files.atomic import atomic_file
from sos_lightning.files.settings import as_yaml, dump_yaml, read_yaml
from sos_lightning.runs.recipe import CHOSEN, as_word, prefer_neighbour, with_overrides
from sos_lightning.runs.speed import BATCH_TOKENS, measure_speed, timed_model
from sos_lightning.tasks import Row
from sos_lightning.tasks.search import SearchTask
from sos_lightning.tasks.search.survey import PROBLEMS, Survey, solved

RECIPE = "recipe.yaml"
DATA_SHARE, IMITATION_SHARE, RL_SHARE = 0.08, 0.40, 0.42  # of the time; the rest is to measure
SIZES = ((2, 64), (3, 64), (4, 128), (6, 128), (6, 192), (8, 256), (12, 384))  # layers, width
TOKENS_A_WEIGHT, MOST_PASSES = 20, 100  # in imitation
LONGEST_WHOLE, WINDOW, LONGEST = 768, 384, 4096  # tokens
OVERHEAD = 150_000  # what a token costs outside the blocks' products, counted in weights
RL_COST = 2.0  # of a rollout, with its sampling and its reference, beside a teacher's trace
_DECIDE_SPEED = ("puzzle", "puzzle_options", "budget", "teacher", "window")
_RECORD = "chosen_for"


class Choices:
    """A variable that was given is kept, and the later ones follow from it.

    The runs of a sweep take the speed that one of the `others` has measured.
    """

    def __init__(
        self, path: Path, overrides: Mapping[str, str], out: Path, others: Sequence["Choices"] = ()
    ) -> None:
        self.path, self.lines = out / RECIPE, list[str]()
        self.recipe = with_overrides(path, overrides)[0]
        for stage in self.recipe["stages"].values():
            prefer_neighbour(stage, path)
        variables = {name: value for name, value in self.recipe.items() if name != "stages"}
        self.values = {k: as_yaml(v) if isinstance(v, str) else v for k, v in variables.items()}
        puzzle, options, minutes = map(self.values.get, ("puzzle", "puzzle_options", "minutes"))
        require(isinstance(puzzle, str), "give --puzzle: a shipped one's name, or a class path")
        require(isinstance(options, dict), "--puzzle_options is a mapping, such as '{size: 4}'")
        require(isinstance(minutes, int | float) and minutes > 0, "--minutes must be above 0")
        task = partial(SearchTask, str(puzzle), options, suboptimal=None)  # as in `search/apa`
        self._task = cache(lambda window: task(window=window))
        print(f"Searching {PROBLEMS} problems of {puzzle}, to choose the settings", flush=True)
        self.survey = Survey(self._task(None).puzzle)
        rows = self._choose_teacher()
        self._choose_context(rows)
        self._choose_rewards()
        self._choose_speed(rows, others)
        self._choose_lengths(rows)

    @property
    def overrides(self) -> dict[str, str]:
        return {name: as_word(value) for name, value in self.values.items()}

    def write(self) -> Path:
        """As an ordinary recipe, in which the minutes and the speed are only a record."""
        values, stages = dict(self.values), self.recipe["stages"]
        values[_RECORD] = {name: values.pop(name) for name in ("minutes", "speed")}
        if values["teacher_options"].get("budget") == values["budget"]:
            values["teacher_options"] = values["teacher_options"] | {"budget": "${budget}"}
        with atomic_file(self.path) as file:
            file.write(dump_yaml(values | {"stages": stages}).encode())
        return self.path

    def _choose_teacher(self) -> list[Row]:
        survey, given = self.survey, self.values["teacher_options"]
        why = f"steps; a cheapest solution has {min(survey.lengths)} to {max(survey.lengths)}"
        require_whole("--budget", budget := self._set("budget", survey.budget, why), 1)
        why = "its searches differ, so RL has a choice"
        name = str(self._set("teacher", lambda: survey.teacher(budget), why))
        given, self.values["teacher_options"] = {} if given == CHOSEN else given, CHOSEN
        require(isinstance(given, dict), "--teacher_options is a mapping, such as '{hint: 0.5}'")
        rows = survey.searches(name, options := survey.options(name, budget, given))
        self._set("teacher_options", lambda: options, f"{solved(rows):.0%} of its traces succeed")
        return rows

    def _choose_context(self, rows: Sequence[Row]) -> None:
        whole = max(self._sizes(rows, None))

        def window_that_helps() -> int | None:
            helps = whole > LONGEST_WHOLE and max(self._sizes(rows, WINDOW)) <= WINDOW
            return WINDOW if helps else None

        window = self._set("window", window_that_helps, f"a trace takes up to {whole:,} tokens")
        if window is not None:
            require_whole("--window", window, 2)
        needed = window or 32 * ceil(1.15 * whole / 32)
        require(
            needed <= LONGEST or self.values["context"] != CHOSEN,
            f"a trace takes {whole:,} tokens, and has no window: lower --budget, spell states in "
            "fewer words, or give a --context",
        )
        why = f"tokens, from a vocabulary of {len(self._task(None).text.words):,} words"
        context, least = self._count("context", needed, why), window or whole
        require(context >= least, f"--context must hold a trace or its window: {least:,} tokens")

    def _choose_rewards(self) -> None:
        budget, horizon = self.values["budget"], max(10, 2 * median(self.survey.lengths))
        # A model that sees only a window cannot tell how many steps it has paid for.
        step_cost = 0.0 if self.values["window"] else round(0.2 / budget, 5)
        self._set("step_cost", lambda: step_cost, "of a solution's reward of 1")
        repeat_cost = round(1 / min(budget, 2 * horizon), 5)
        self._set("repeat_cost", lambda: repeat_cost, "so a wasted budget costs 1 or more")
        self._set("gamma", lambda: round(1 - 1 / horizon, 4), "credit reaches over a solution")

    def _choose_speed(self, rows: Sequence[Row], others: Sequence["Choices"]) -> None:
        values, stored = self.values, read_yaml(self.path) if self.path.is_file() else {}

        def known_or_measured() -> Any:
            for known in [stored | stored.get(_RECORD, {}), *(other.values for other in others)]:
                if "speed" in known and all(known.get(k) == values[k] for k in _DECIDE_SPEED):
                    return known["speed"]
            task = self._task(values["window"])
            return measure_speed(task, rows, values["teacher"], values["teacher_options"])

        speed = self._set("speed", known_or_measured, "a second")
        require(
            isinstance(speed, dict)
            and speed.keys() == {"tokens", "traces", "verdicts"}
            and all(isinstance(rate, int | float) and rate > 0 for rate in speed.values()),
            "--speed is a mapping of tokens, traces and verdicts to their rates",
        )

    def _choose_lengths(self, rows: Sequence[Row]) -> None:
        values, speed, seconds = self.values, self.values["speed"], 60 * self.values["minutes"]
        trace_tokens = sum(self._sizes(rows, values["window"])) / len(rows)
        model = timed_model()
        timed = _weights((model["num_hidden_layers"], model["hidden_size"]))

        def tokens(share: float, size: tuple[int, int]) -> float:
            cost = (_weights(size) + OVERHEAD) / (timed + OVERHEAD)
            return float(share * seconds * speed["tokens"] / cost)

        fed = [s for s in SIZES if tokens(IMITATION_SHARE, s) >= TOKENS_A_WEIGHT * _weights(s)]
        layers, width = max(fed, default=SIZES[0])
        layers = self._count("layers", layers, "the largest model that the time can teach")
        size = layers, (width := self._count("width", width))
        require(width % 64 == 0, f"--width must be a multiple of 64, not {width}")
        require(self._count("heads", width // 32) % 2 == 0, "--heads must be even")
        self._count("feed_forward", 2 * width)
        batch = self._count("batch_size", max(BATCH_TOKENS / trace_tokens, 4), "traces")
        steps = tokens(IMITATION_SHARE, size) / (batch * trace_tokens)
        steps = self._count("steps", steps, f"of imitation: {IMITATION_SHARE:.0%} of the time")
        affordable = DATA_SHARE * seconds * speed["traces"]
        require(
            values["traces"] != CHOSEN or steps * batch <= MOST_PASSES * affordable,
            f"the teacher writes {speed['traces']:g} traces a second, too few to learn from. If "
            "the solver takes the time, give the puzzle a consistent `heuristic`, or have `draw` "
            "give easier problems. To wait for the traces instead, give --traces",
        )
        self._count("traces", min(steps * batch, affordable), "each is seen once, if time allows")
        self._count("held_out", min(max(affordable / 50, 100), 1000), "problems a split, at most")
        rollout = RL_COST * trace_tokens * seconds / tokens(1, size) + 1 / speed["verdicts"]
        require_whole("--rollouts", values["rollouts"], 1)
        rounds = RL_SHARE * seconds / (values["rollouts"] * rollout)
        self._count("rounds", rounds, f"of APA: {RL_SHARE:.0%} of the time")

    def _set(self, name: str, choose: Callable[[], Any], why: str) -> Any:
        if self.values[name] == CHOSEN:
            self.values[name] = choose()
        else:
            why = "as given"
        self.lines.append(f"  {f'--{name} {as_word(self.values[name])}':<24}  {why}".rstrip())
        return self.values[name]

    def _count(self, name: str, value: float, why: str = "") -> int:
        require_whole(f"--{name}", count := self._set(name, lambda: max(round(value), 1), why), 1)
        return int(count)

    def _sizes(self, rows: Sequence[Row], window: int | None) -> list[int]:
        """The tokens in each sequence that a model would learn."""
        task = self._task(window)
        return [len(one.prompt + one.response) for one in task.examples(rows, task.tokenizer())]


def _weights(size: tuple[int, int]) -> int:
    """In the blocks, roughly."""
    layers, width = size
    return 9 * layers * width**2
