"""Take runs through their stages: in order within each run, and side by side across them."""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

from sos_lightning.errors import UserError, require
from sos_lightning.files.settings import flatten
from sos_lightning.runs.folder import RunFolder
from sos_lightning.runs.heartbeat import reporting
from sos_lightning.runs.inputs import Inputs, changed
from sos_lightning.runs.plan import make_plan
from sos_lightning.runs.recipe import TRAINER_COMMANDS, Stage
from sos_lightning.runs.runner import RecipeRun
from sos_lightning.runs.sharing import stage_keys, take_over
from sos_lightning.runs.workers import Job, Prepare, Worker, stop

# The settings by which a stage takes a GPU or several processes, and their values if it does not.
_PLACES = {"device": "cpu", "accelerator": "cpu", "devices": "1", "num_nodes": "1"}


class Schedule:
    """A stage that has several versions in a sweep gives each an equal share of the cores.

    The share follows from the command line alone, so that a resumed run has the same threads.
    """

    def __init__(
        self,
        runs: Sequence[RecipeRun],
        jobs: dict[Path, dict[str, Job]],
        prepare: Prepare,
        most: int | None,
    ) -> None:
        """`jobs` are the checked stages by their run's folder. At `most` so many run at once."""
        self.runs, self.jobs, self.prepare = runs, jobs, prepare
        self.cores = torch.get_num_threads()
        self.keys = {run: stage_keys(run.stages) for run in runs}
        self.at_once = {}
        for name in self.keys[runs[0]]:
            versions = len({keys[name] for keys in self.keys.values()})
            self.at_once[name] = min(versions, most or self.cores)
        self.busy: dict[RecipeRun, tuple[Stage, Worker]] = {}
        self.idle: list[Worker] = []
        self.used: Inputs = {}  # by the stages so far
        self.paused = False  # a stage's `trainer.max_time` ran out, and no other starts

    def run(self) -> None:
        try:
            while True:
                while not self.paused and any(map(self._advance, self.runs)):
                    pass
                if not self.busy:
                    return
                ready = wait([worker.pipe for _, worker in self.busy.values()])
                for run, (stage, worker) in list(self.busy.items()):
                    if worker.pipe in ready:
                        self._finish(run, stage, worker.summary())
                        self.idle.append(self.busy.pop(run)[1])
        finally:
            if workers := [*self.idle, *(worker for _, worker in self.busy.values())]:
                stop(workers)

    def _advance(self, run: RecipeRun) -> bool:
        """Start the run's next stage. False if it has none, or has to wait."""
        stage = run.next_stage
        if stage is None or run in self.busy:
            return False
        name = stage.name
        alike = [other for other in self.runs if self.keys[other][name] == self.keys[run][name]]
        if any(other in self.busy and self.busy[other][0].name == name for other in alike):
            return False
        run.clear(stage)
        if any(take_over(stage, other, run) for other in alike if name in other.records):
            del self.jobs[run.out][name]
            return True

        taken = sum(Fraction(1, self.at_once[other.name]) for other, _ in self.busy.values())
        if taken + Fraction(1, self.at_once[name]) > 1:
            return False
        is_alone = self.at_once[name] == 1 or _needs_the_machine(stage, run.out)
        if is_alone and self.busy:
            return False
        # A process that has imported a module would go on with the old code.
        edits = changed(self.used, {})
        require(not edits, f"{edits} changed while the recipe ran, so no other stage starts")
        run.begin(stage)
        job = self.jobs[run.out].pop(name)  # let go once it has run, and its model with it
        if is_alone:
            with reporting(partial(run.label, stage)):
                self._finish(run, stage, job())
        else:
            worker = self.idle.pop() if self.idle else Worker(self.prepare)
            self.busy[run] = stage, worker
            threads = max(1, self.cores // self.at_once[name])
            worker.start(stage.line(run.out), run.label(stage), threads)
        return True

    def _finish(self, run: RecipeRun, stage: Stage, summary: dict[str, Any]) -> None:
        if summary.get("paused"):
            self.paused = True
            return
        run.finish(stage, summary)
        folder = stage.output(run.out) if stage.command == "fit" else None
        used = RunFolder(folder).made_from() if folder else run.records[stage.name]["inputs"]
        self.used = used | self.used


def _needs_the_machine(stage: Stage, out: Path) -> bool:
    settings = stage.options
    with suppress(UserError):  # the stage itself will name it
        if stage.command in TRAINER_COMMANDS:
            settings = make_plan(stage.command, stage.line(out)[1:]).settings
    named = ((key.rpartition(".")[2], value) for key, value in flatten(settings).items())
    return any(str(value) != _PLACES[name] for name, value in named if name in _PLACES)
