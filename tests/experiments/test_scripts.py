import json
import re
from pathlib import Path

import pytest

from tests import toys
from tests.experiments.scripts import EXPERIMENTS, run_script, start_script
from tests.turns import scripts

# It leaves the files that the `sentiment` and `rlhf` recipes do, by the same commands.
RECIPE = """
stages:
  ppo: {command: fit, config: toy.yaml, trainer.max_epochs: 2}
  before: &tested {command: test, config: toy.yaml}
  after: *tested
  supervised: &judged
    command: evaluate
    config: toy.yaml
    model: ${out}/ppo/model
    samples: 2
    temperature: 1.0
    out: ${out}/before.jsonl
  dpo_test: {<<: *judged, seed: 1, out: "${out}/dpo.jsonl"}
  ppo_test: {<<: *judged, out: "${out}/after.jsonl"}
"""


def read(path):
    return json.loads(Path(path).read_text())


def test_every_script_is_run_by_a_test_or_imported_by_one_that_is():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    run = {EXPERIMENTS / name for name in re.findall(r'(?:run|start)_script\(\s*"(.+?)"', tests)}
    imported = {
        path.with_name(f"{name}.py")
        for path in run
        for name in re.findall(r"^(?:from|import) (\w+)", path.read_text(), re.MULTILINE)
    }
    assert {*EXPERIMENTS.rglob("*.py"), *EXPERIMENTS.rglob("*.sh")} - run - imported == set()


def test_every_experiment_is_listed():
    listed = re.findall(r"^\| \[.+?\]\((.+?)\)", (EXPERIMENTS / "README.md").read_text(), re.M)
    folders = {path.parent.name for path in EXPERIMENTS.glob("*/README.md")}
    assert {link.split("/")[0] for link in listed} == folders


@pytest.mark.slow
def test_a_text_run_is_judged_and_measured(text_model):
    toys.write_config(Path("toy.yaml"))
    Path("recipe.yaml").write_text(RECIPE)
    toys.command("run", "recipe.yaml", "--out", "run")

    run_script("rlhf/judged.py", "run", "--out", "judged")
    judged = read("judged/judged.json")
    assert judged["ppo"]["responses"] == 2 * judged["ppo"]["prompts"] == 26
    assert judged["ppo"]["preferred_on_the_same_draws"]["mean"] == 0.5  # of one model, all ties
    assert "KL" in Path("judged/curves.svg").read_text()

    run_script("sentiment/measure.py", "run", "--judge", text_model)
    quality = read("run/text_quality.json")["after"]
    assert quality["positive"] == pytest.approx(
        read("run/after/results.json")["metrics"]["test/reward"]
    )
    assert quality["perplexity"] == pytest.approx(len(toys.WORDS), rel=0.2)  # an untrained judge's


@pytest.mark.slow
def test_turns_are_timed_beside_one_response_as_long():
    scripts.save("toy")
    toy = "--toy", "--no-peers", "--repeats", 1
    run_script(
        "performance/turns.py", *toy, "--model", Path("toy").resolve(), "--out", "turns.json"
    )
    (run,) = read("turns.json")["repeats"]
    assert run["one_response"]["tokens"] == round(run["ours"]["tokens"])
    cost = run["ours"]["seconds"] / run["one_response"]["seconds"]
    assert read("turns.json")["ten_turns_cost_in_one_response"] == pytest.approx(cost)


@pytest.mark.slow
def test_the_bytes_of_each_rank_are_counted(text_model):
    start_script("sharding/memory.py", "fsdp", "--model", text_model, "--out", "memory.json")
    first, second = read("memory.json")["fsdp"]["bytes_by_rank"]
    assert min(first, second) > (text_model / "model.safetensors").stat().st_size
