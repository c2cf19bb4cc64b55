"""`solve`, and `evaluate` on a task that is no puzzle."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from sos_lightning.cli import model_options, task_options
from sos_lightning.cli import solve as solve_command
from sos_lightning.errors import UserError
from sos_lightning.evaluation import solve
from sos_lightning.evaluation.searching import search
from sos_lightning.evaluation.solving import shipped_model
from sos_lightning.models import load_policy
from sos_lightning.rollout import Sampling, protocol
from sos_lightning.tasks import Sequel
from sos_lightning.tasks.countdown import CountdownTask
from tests import toys

TINY = str(Path(__file__).parents[1] / "fixtures/v1/run/model")
ROW = {"nums": [3, 4, 5], "target": 17}
WIN = "3 * 4 12 @ 5 12 5 + 12 17 17 goal"


@pytest.fixture
def scripted(monkeypatch):
    """A Countdown model that fails until its attempt number 5."""
    policy, real, asked = load_policy(TINY), protocol.sample, []

    def sample(policy, prompts, sampling, seeds, stop_strings, pasts):
        asked.extend((number, sampling.temperature) for _, _, number in seeds)
        drawn = real(policy, prompts, replace(sampling, max_new_tokens=1), seeds)
        texts = [WIN if number >= 5 else "fail" for _, _, number in seeds]
        return replace(drawn, responses=policy.tokenizer(texts)["input_ids"])

    policy.critic = None
    monkeypatch.setattr(protocol, "sample", sample)
    return policy, asked


def test_solve_samples_again_until_a_solution_is_verified(scripted):
    policy, asked = scripted
    solution = solve(ROW, policy, attempts=100)
    assert (solution.answer, solution.attempts) == ("5 + (3 * 4) = 17", 6)
    assert solution.tokens == 5 + len(WIN.split())
    assert asked == [(0, 0.0), *((number, 1.0) for number in range(1, 8))]


def test_a_search_is_judged_on_all_of_its_segments(monkeypatch):
    class Resumed(CountdownTask):
        def follow(self, episodes, tokenizer):
            return [Sequel(None if e.segments[1:] else e.segments[0].context) for e in episodes]

    policy, real = load_policy(TINY), protocol.sample
    words, end = policy.tokenizer.encode(WIN, add_special_tokens=False), [*policy.end_tokens]
    halves = iter([words[:4] + end, words[4:] + end])

    def sample(policy, prompts, sampling, seeds, stop_strings, pasts):
        drawn, half = real(policy, prompts, Sampling(max_new_tokens=1), seeds), next(halves)
        records = dict.fromkeys(["logprobs", "values", "entropy"], torch.zeros(1, len(half)))
        return replace(drawn, responses=[half], **records)

    monkeypatch.setattr(protocol, "sample", sample)
    (line,) = search(policy, Resumed("compact"), [ROW], Sampling(), seed=0)
    assert (line["solved"], line["tokens"], line["values"]) == (True, len(words) + 2, [0, 0])
    assert WIN in line["trace"]


def test_solve_stops_at_its_limit_and_notes_an_unfamiliar_problem(scripted):
    policy, asked = scripted
    solution = solve({"nums": [3, 4, 5, 900], "target": 17}, policy, attempts=5)
    assert (solution.solved, solution.attempts, len(asked)) == (False, 5, 5)
    assert solution.note.startswith("This lies outside what the model was trained on: 3 numbers")


@pytest.mark.slow
def test_with_no_model_the_shipped_one_solves_a_problem(capsys):
    line = toys.command("solve", "--target", 47, 42, 61, 67, 1, "--attempts", 8)
    assert line["solved"]
    assert line["answer"] in capsys.readouterr().out
    assert sorted(line["answer"].translate({40: "", 41: ""}).split()[::2]) == [
        *("1", "42", "47", "61", "67")
    ]


def test_a_search_that_the_budget_ends_says_so(capsys):
    assert not toys.command("solve", "--target", 24, 6, 7, 8, 9, "--budget", 2)["solved"]
    assert "within 2 steps. A solution exists. A larger --budget" in capsys.readouterr().out


@pytest.mark.parametrize("device", ["meta", "hpu", "cuda:99", "abacus"])
def test_an_unusable_device_is_named(device):
    with pytest.raises(UserError, match=f"--device {device} cannot be used here"):
        toys.command("solve", "--target", 7, 3, 4, "--device", device)


def test_max_new_tokens_past_the_context_gets_a_note(capsys):
    model = ["--model", TINY, "--max-new-tokens", 5000]
    line = toys.command("solve", "--target", 7, 3, 4, *model)
    assert line["tokens"] == 24 - len(line["prompt"].split())
    assert line["stopped"] == "token limit"
    assert "past the model's context of 24 tokens" in capsys.readouterr().err


def test_a_puzzle_with_no_shipped_model_asks_for_one():
    with pytest.raises(UserError, match="no model ships for the puzzle mine"):
        shipped_model("mine", None)


@pytest.mark.parametrize(("count", "name"), [(4, "model"), (6, "pretrained"), (7, "model")])
def test_the_shipped_model_depends_on_the_problems_size(count, name, monkeypatch):
    folder = Path(__file__).parents[2] / "experiments/long-search" / name
    nums = [*range(1, count + 1)]
    assert solve_command.parse(["--target=24", *map(str, nums)]).model == str(folder)
    monkeypatch.setattr("sos_lightning.models.load_policy", sys.exit)
    with pytest.raises(SystemExit) as loaded:
        solve({"nums": nums, "target": 24})
    assert loaded.value.code == str(folder)


def test_evaluate_writes_each_row_of_any_task_with_its_responses(tmp_path, monkeypatch):
    monkeypatch.setattr(model_options, "chosen_policy", lambda *_, **__: toys.policy())
    out = tmp_path / "out.jsonl"
    line = ["evaluate", "--model=toy", "--task=tests.toys.WriteA", "--problems=toy"]
    line += ["--samples=4", "--temperature=1", "--threshold=0.1"]
    summary = toys.command(*line, "--out", out)
    rows = list(map(json.loads, out.read_text().splitlines()))
    assert [row["id"] for row in rows] == list(range(13))
    for row in rows:
        assert row["rewards"] == toys.WriteA().score([], row["responses"], []).values
        assert row["correct"] == [reward > 0.1 for reward in row["rewards"]]
    assert summary["accuracy"] == sum(row["correct"][0] for row in rows) / 13
    assert 0 < summary["pass_at"]["1"] < summary["pass_at"]["4"]
    assert summary["pass_at"]["4"] == sum(any(row["correct"]) for row in rows) / 13
    assert summary["majority_vote"].keys() == summary["best_of"].keys() == {"1", "2", "4"}


@pytest.mark.parametrize(
    ("reward", "names_code"),
    [
        ({"class_path": "sos_lightning.tasks.text.ClassifierReward", "init_args": {}}, False),
        ({"class_path": "theirs.Reward"}, True),
        ("theirs.Reward", True),
        ({"init_args": {"function": "theirs.score"}}, True),
        ({"init_args": {"parts": {"first": "theirs.Reward"}}}, True),
    ],
)
def test_a_recorded_task_is_not_trusted_to_name_code(reward, names_code):
    assert task_options._names_code({"init_args": {"reward": reward}}) == names_code
