import importlib
import io
import json
import subprocess
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tests import toys
from tests.experiments.scripts import EXPERIMENTS, run_script

pytestmark = pytest.mark.slow
SHARES = ["ppo_round", "update", "sampling", "pretraining", "distilgpt2_round", "grpo_round"]


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(EXPERIMENTS / "performance")
    return importlib.import_module


@pytest.fixture
def _one_process(monkeypatch):
    """Our side runs here, which spares each measurement the imports. A peer takes a second."""
    start = subprocess.run

    def run(line, **options):
        script, printed = Path(line[1]).name, io.StringIO()
        if script == "peers.py":
            return subprocess.CompletedProcess(line, 0, '{"seconds": 1.0, "peak_mb": 1.0}')
        if script != "ours.py":
            return start(line, **options)
        with redirect_stdout(printed):
            run_script("performance/ours.py", *line[2:])
        return subprocess.CompletedProcess(line, 0, printed.getvalue())

    monkeypatch.setattr(subprocess, "run", run)


@pytest.mark.usefixtures("_one_process")
def test_our_side_of_every_benchmark_gives_its_share_of_the_multiply_rate(demo, text_model):
    toy = "--toy", "--demo", demo, "--repeats", 1
    models = "--text-model", text_model, "--chat-model", text_model
    run_script("performance/bench.py", *toy, *models, "--no-peers")
    results = json.loads(Path("logs/bench-toy.json").read_text())
    figures = {key for key, value in results.items() if isinstance(value, float) and value > 0}
    shares = {f"{name}_share_of_multiply_rate" for name in SHARES}
    lora = {"lora_round_vs_full", "lora_memory_vs_full"}
    assert figures == shares | lora | {"multiply_gflops", "traces_per_second"}
    ours = results["repeats"]["ppo"][0]["measured"]["matched"]
    assert results["bfloat16"] is ours["bfloat16"]
    best = max(rate for name, rate in results["multiplying"].items() if "32x32x32" in name)
    assert results["update_share_of_multiply_rate"] == ours["update_gflops"] / best

    run_script("performance/bench.py", *toy, "--only", "ppo")
    again = json.loads(Path("logs/bench-toy.json").read_text())
    ours = again["repeats"]["ppo"][0]["measured"]["matched"]
    assert again["ppo_round_vs_trl"] == 1 / ours["seconds"]
    assert again["traces_per_second"] == results["traces_per_second"]


@torch._dynamo.config.patch(disable=True)
def test_the_gpu_check_keeps_going_past_a_failure_and_records_each_ratio(monkeypatch):
    start = subprocess.Popen

    def started(line, **options):
        """The sides run here, which spares the imports. What stands for TRL fails."""
        if Path(line[1]).name not in ("ours.py", "peers.py") or line[0] == "false":
            return start(line, **options)
        with redirect_stdout(options["stdout"]):
            run_script(f"performance/{Path(line[1]).name}", *line[2:])
        return start(["true"], start_new_session=True)

    monkeypatch.setattr(subprocess, "Popen", started)
    options = "--toy", "--trl", "false", "--only", "grpo", "sampling", "round"
    with pytest.raises(SystemExit, match=r"These steps failed: trl$"):
        run_script("performance/gpu_check.py", *options)
    results = json.loads(Path("logs/gpu-check.json").read_text())
    measured = {name: step.get("measured") for name, step in results["steps"].items()}
    ours, theirs = (measured[name]["tokens_per_second"] for name in ("sampling", "generate"))
    assert results["sampling_vs_generate"] == ours / theirs
    assert results["paper_round_vs_generate"] > 0
    assert results["grpo_round_vs_trl"] is None
    assert measured["round"]["static"]
    assert "static" not in measured["round_on_generate"]
    assert results["provenance"]["hardware"]["cpu"]


def test_the_gpu_check_stops_when_its_time_is_up(module):
    with pytest.raises(SystemExit, match="failed: tests, demo"):
        run_script("performance/gpu_check.py", "--toy", "--minutes", 0, "--only", "tests", "demo")
    assert module("gpu_check").finish(["sleep", "60"], 0.01, None) == (None, "", "")


def test_both_sides_get_the_task_and_the_context_of_the_models_card(module, demo, monkeypatch):
    work = module("work")
    whole = work.Round(rollouts=4, batch_size=4, new_tokens=None, rounds=1, timed=1)
    monkeypatch.setattr(work, "TOY", work.Sizes(**vars(work.TOY) | {"countdown": whole}))
    module("inputs").write_inputs(Namespace(demo=demo, toy=True), Path("inputs.json"))
    given = json.loads(Path("inputs.json").read_text())["countdown"]
    assert given["task"] == {"dialect": "stack", "budget": 7}
    assert max(map(len, given["prompts"])) + given["round"]["new_tokens"] == 40
    assert max(len(trace["input_ids"]) for trace in given["tokens"]) == 40


@pytest.mark.parametrize(
    ("name", "options"), [("sampling", {"chunk": 8}), ("pretraining", {"order": "random"})]
)
def test_the_peers_in_transformers_itself_take_the_inputs(module, demo, capsys, name, options):
    module("inputs").write_inputs(Namespace(demo=demo, toy=True), Path("inputs.json"))
    run_script("performance/peers.py", name, "inputs.json", json.dumps(options))
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["tokens_per_second"] > 0


@pytest.mark.parametrize("architecture", ["gpt2", "qwen3"])
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("frozen", [{}, {"top_blocks": 1, "freeze_embeddings": True}])
def test_the_operations_are_those_that_torch_counts(module, architecture, backward, frozen):
    options = {"execution": "transformers", "attention": "eager", **frozen}
    model = toys.policy(architecture, critic=None, **options).model
    output = model.get_output_embeddings()
    with FlopCounterMode(display=False) as counter, torch.set_grad_enabled(backward):
        states = model.base_model(torch.tensor([[1, 2, 3, 4, 5, 6, 7]])).last_hidden_state
        logits = output(states[0, 2:])
        if backward:
            logits.sum().backward()
    counts = counter.get_flop_counts()["Global"]
    attention = counts.pop(torch.ops.aten.bmm) // 49 * 28  # it multiplies the masked half too
    counted = module("multiplying").flops(model.base_model, [output], [((1, 2, 3), 5)], backward)
    assert counted == sum(counts.values()) + attention


def test_a_shared_prompt_counts_once(module):
    flops, network = module("multiplying").flops, toys.policy().model.base_model
    rows, prompt_alone = [((1, 2, 3), 5), ((1, 2, 3), 2), ((3, 2, 1), 4)], [((1, 2, 3), 1)]
    saved = sum(flops(network, [], [row]) for row in rows) - flops(network, [], rows)
    assert saved == flops(network, [], prompt_alone) > 0


@pytest.mark.usefixtures("_one_process")
def test_scaling_measures_ten_times_the_work(demo):
    run_script("performance/scaling.py", "--toy", "--demo", demo)
    results = json.loads(Path("logs/scaling-toy.json").read_text())
    assert {"160 rollouts, 2 rounds", "16 rollouts, 20 rounds"} < results.keys()
    assert results["500 traces"]["disk_mb"] > results["50 traces"]["disk_mb"]


def test_a_round_is_profiled(demo, capsys):
    run_script("performance/profile_round.py", "--toy", "--demo", demo)
    assert "Self CPU time total" in capsys.readouterr().out


def test_a_measurements_peak_memory_is_not_its_parents():
    held = torch.ones(2**28)
    line = [sys.executable, "-c", "import work; print(work.peak_megabytes())"]
    peak = float(subprocess.check_output(line, cwd=EXPERIMENTS / "performance"))
    assert 50 < peak < held.nbytes / 2**20
