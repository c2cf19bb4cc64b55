"""`fit`, `validate` and `test`."""

import sys
from typing import Any

from sos_lightning.cli.process import prepare_process
from sos_lightning.runs.plan import Plan, make_plan
from sos_lightning.runs.stage import check_stage, run_stage
from sos_lightning.training.symptoms import NO_GAIN


def parse(line: list[str]) -> tuple[Plan, list[str]]:
    prepare_process()
    plan = make_plan(line[0], line[1:])
    check_stage(plan)
    return plan, line


def execute(parsed: tuple[Plan, list[str]]) -> dict[str, Any]:
    plan, line = parsed
    if plan.may_extend and plan.folder.finished:
        print(f"Taking up the finished run in {plan.folder.path}", flush=True)
    results = run_stage(plan, line)
    if not results:
        return results
    row = results.get("metrics") or results.get("best") or results.get("last") or {}
    shown = [name for name in row if name.startswith(("val/", "test/"))]
    for name in shown:
        print(f"{name:<26}{row[name]:.4f}")
    if NO_GAIN in results.get("symptoms", ()):  # the others were named as they showed
        print(f"warning: {NO_GAIN}", file=sys.stderr)
    if plan.command != "fit":
        print(f"The results and samples are in {plan.folder.path}")
    elif results.get("best") is None:
        print(f"The last model is in {plan.folder.model}" + "; it was not validated" * (not shown))
    elif results.get("best_is_start"):
        monitor = plan.settings["checkpoint"]["monitor"]
        print(f"By {monitor}, {plan.folder.model} holds the starting model")
    else:
        print(f"The best model by validation is in {plan.folder.model}")
    if results.get("paused"):
        print(f"trainer.max_time ran out at step {results['steps']}. The same line goes on")
    return results
