import os
import re
import shutil
from random import Random

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from sos_lightning.evaluation import summary as summaries
from sos_lightning.files.atomic import write_jsonl, write_text
from sos_lightning.report import write_report
from sos_lightning.runs.results import read_index, write_results
from sos_lightning.tasks.countdown import Problem, verify
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.countdown.strategies import PAPER_STRATEGIES
from sos_lightning.tasks.search import load_puzzle
from sos_lightning.tasks.search import verify as verify_search
from sos_lightning.tasks.search.records import find_teacher

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)


def search(place, solves, slip, numbers):
    """Problem `place` is to add `place` and some ones. Every third one is marked difficult."""
    nums = (place + 10, *[1] * (numbers - 1))
    problem = Problem(nums, sum(nums))
    words = [problem.target, ":", *nums, ";", slip]
    for done in range(1, numbers if solves else 1):
        total = nums[0] + done
        words += [total - 1, "+", 1, total]
        words += [total, "goal"] if done == numbers - 1 else ["@", total, *nums[done + 1 :]]
    trace = " ".join(map(str, words))
    line = {"nums": nums, "target": problem.target, "trace": trace, "difficult": place % 3 == 2}
    return line | vars(verify(problem, trace))


def finish(folder, records):
    write_results(folder / "stages.json", {"stages": records})
    results = {stage: record["summary"] for stage, record in records.items()}
    write_results(folder / "results.json", {"stages": results})


@pytest.fixture
def summarize():
    """Add to a stage's summary, or to the rest of its record."""

    def add(folder, stage, record=(), **fields):
        records = read_index(folder / "stages.json", "stages")
        records.setdefault(stage, {"summary": {}}).update(record)
        records[stage]["summary"] |= fields
        finish(folder, records)

    return add


@pytest.fixture
def page(tmp_path):
    def write(*folders):
        write_report(folders, tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    assert CHROMIUM, "CI needs chromium on PATH"
    expect.set_options(timeout=30_000)  # other tests may be using every core
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def browse(browser, tmp_path):
    """Open a report. The test fails if the page logs an error or asks for any other file."""
    context, faults = browser.new_context(offline=True), []

    def load(*folders, width=1280, without_policy=False):
        path = tmp_path / "report.html"
        write_report(folders, path)
        if without_policy:
            path.write_bytes(re.sub(b"<meta http-equiv.*", b"", path.read_bytes()))
        tab = context.new_page()
        tab.set_viewport_size({"width": width, "height": 800})
        tab.on("pageerror", faults.append)
        tab.on("console", lambda message: faults.append(message.text))
        tab.on(
            "request", lambda sent: sent.url.startswith(path.as_uri()) or faults.append(sent.url)
        )
        tab.goto(path.as_uri())
        if tab.locator("#viewer").count():
            tab.wait_for_selector(".search")
        return tab

    yield load
    context.close()
    assert not faults


@pytest.fixture
def make_run(tmp_path):
    """A recipe's folder. `before` solves the first problem, and `after` the first `solved`.

    A `control` solves the problems at the places given. `values` are those of `after`'s critic.
    """

    def make(
        name="run",
        seed=0,
        lambda_=1,
        solved=3,
        problems=4,
        numbers=3,
        slip="",
        control=None,
        values=(0.25, 0.75),
    ):
        folder, records = tmp_path / name, {}
        metrics = [
            {
                "step": 10 * i,
                "val/reward": (i + int(seed)) / 8,
                "val/kl_to_initial": i,
                "reference/swaps": i // 2,
            }
            for i in range(5)
        ]
        config = {
            "seed_everything": seed,
            "trainer": {"default_root_dir": f"/elsewhere/{name}/apa"},
            "model": {
                "class_path": "a.RLModule",
                "init_args": {"lambda_": lambda_, "path": f"/elsewhere/{name}/model"},
            },
        }
        write_jsonl(folder / "apa/metrics.jsonl", metrics)
        write_text(folder / "apa/config.yaml", yaml.safe_dump(config))
        line = {"command": "fit", "trainer.default_root_dir": "<out>/apa"}
        records["apa"] = {"line": line, "summary": {"steps": 40, "best": metrics[-1]}}

        stages = {"before": [0], "after": range(solved)} | ({"control": control} if control else {})
        for stage, places in stages.items():
            lines = [search(place, place in places, slip, numbers) for place in range(problems)]
            if stage == "after":
                lines = [line | {"values": values} for line in lines]
            write_jsonl(folder / f"lines/{stage}.jsonl", lines)
            measures = {"unlimited": 0.9, "within_limits": 0.8, "state_alignment": 0.37}
            strategy = measures | {"correctness_alignment": None}
            summary = summaries.describe(COUNTDOWN, lines)
            summary["strategies"] = dict.fromkeys(PAPER_STRATEGIES, strategy)
            line = {"command": "evaluate", "out": f"<out>/lines/{stage}.jsonl"}
            if stage == "after":
                line["against"] = "<out>/lines/before.jsonl"
                summary["against"] = {
                    "gained": solved - 1,
                    "lost": 0,
                    "p_value": min(4 / 2**solved, 1),
                }
            records[stage] = {"line": line, "summary": summary}
        finish(folder, records)
        return folder

    return make


@pytest.fixture
def maze_run(tmp_path):
    """Two models on one maze: `whole` searches as A* does, and `cut` runs out of tokens."""
    puzzle, folder, records = load_puzzle("maze"), tmp_path / "maze", {}
    maze = puzzle.problem({"maze": "S..#\n.#.#\n.#.G\n.###"})
    events = find_teacher(puzzle, "astar")(maze, Random(0))
    whole = puzzle.dialects[puzzle.dialects.default].write(maze, events)
    for stage, trace in [("cut", whole.rsplit(" ", 3)[0]), ("whole", whole)]:
        line = puzzle.row(maze) | puzzle.identity() | verify_search(puzzle, maze, trace).fields()
        line |= {"prompt": "", "trace": trace, "truncated": stage == "cut"}
        write_jsonl(folder / f"{stage}.jsonl", [line])
        summary = summaries.describe(puzzle, [line])
        records[stage] = {"line": {"out": f"<out>/{stage}.jsonl"}, "summary": summary}
    finish(folder, records)
    return folder


@pytest.fixture
def make_text_run(tmp_path):
    def make(prompt, before, after):
        folder, records = tmp_path / "text", {}
        for stage, response, reward in [("before", before, 0.125), ("after", after, 0.875)]:
            sample = {"prompt": prompt, "response": response, "reward": reward}
            write_jsonl(folder / stage / "samples.jsonl", [sample, sample | {"reward": reward / 2}])
            write_jsonl(folder / stage / "metrics.jsonl", [{"step": 0, "test/reward": reward}])
            line = {"command": "test", "trainer.default_root_dir": f"<out>/{stage}"}
            records[stage] = {"line": line, "summary": {"metrics": {"test/reward": reward}}}
        finish(folder, records)
        return folder

    return make
