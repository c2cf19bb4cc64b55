import pytest
import yaml

from sos_lightning.files.atomic import write_json, write_jsonl, write_text
from sos_lightning.runs.results import write_results
from sos_lightning.tasks.countdown import Problem, verify
from sos_lightning.tasks.countdown.analysis import describe
from sos_lightning.tasks.countdown.strategies import PAPER_STRATEGIES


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


@pytest.fixture
def make_run(tmp_path):
    """A recipe's folder. `before` solves the first problem, and `after` the first `solved`."""

    def make(name="run", seed=0, lambda_=1, solved=3, problems=4, numbers=3, slip=""):
        folder, records = tmp_path / name, {}
        metrics = [
            {"step": 10 * i, "val/reward": i / 8, "val/kl_to_initial": i, "reference/swaps": i // 2}
            for i in range(5)
        ]
        config = {
            "seed_everything": seed,
            "trainer": {"default_root_dir": f"/elsewhere/{name}/apa"},
            "model": {"init_args": {"lambda_": lambda_, "path": f"/elsewhere/{name}/model"}},
        }
        write_jsonl(folder / "apa/metrics.jsonl", metrics)
        write_text(folder / "apa/config.yaml", yaml.safe_dump(config))
        line = {"command": "fit", "trainer.default_root_dir": "<out>/apa"}
        records["apa"] = {"line": line, "summary": {"steps": 40, "best": metrics[-1]}}

        for stage, count in [("before", 1), ("after", solved)]:
            lines = [search(place, place < count, slip, numbers) for place in range(problems)]
            if stage == "after":
                lines = [line | {"values": [0.25, 0.75]} for line in lines]
            write_jsonl(folder / f"lines/{stage}.jsonl", lines)
            measures = {"unlimited": 0.9, "within_limits": 0.8, "state_alignment": 0.37}
            strategy = measures | {"correctness_alignment": None}
            summary = describe(lines) | {"strategies": dict.fromkeys(PAPER_STRATEGIES, strategy)}
            line = {"command": "evaluate", "out": f"<out>/lines/{stage}.jsonl"}
            records[stage] = {"line": line, "summary": summary}
        write_results(folder / "stages.json", {"stages": records})
        summaries = {stage: record["summary"] for stage, record in records.items()}
        write_results(folder / "results.json", {"stages": summaries})
        return folder

    return make


@pytest.fixture
def make_text_run(tmp_path):
    def make(prompt, before, after):
        folder, records = tmp_path / "text", {}
        for stage, response, reward in [("before", before, 0.125), ("after", after, 0.875)]:
            sample = {"prompt": prompt, "response": response, "reward": reward}
            write_jsonl(folder / stage / "samples.jsonl", [sample])
            line = {"command": "test", "trainer.default_root_dir": f"<out>/{stage}"}
            records[stage] = {"line": line, "summary": {"metrics": {"test/reward": reward}}}
        write_json(folder / "stages.json", {"format_version": 1, "stages": records})
        return folder

    return make
