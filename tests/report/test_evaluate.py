"""What `evaluate` counts, on a task that is no puzzle."""

import json

import pytest
import torch

from sos_lightning.cli import model_options, task_options
from sos_lightning.errors import UserError
from sos_lightning.evaluation.summary import name_reward
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.tasks import Scores
from tests import toys


class Given(toys.WriteA):
    """Each row states its own reward."""

    metrics = ()

    def __init__(self, rewards, texts=None):
        texts = texts or [" ".join("abcdefghij"[int(d)] for d in str(n)) for n in range(200)]
        self.given = [{"id": i, "text": texts[i], "pay": pay} for i, pay in enumerate(rewards)]

    def rows(self, source, split):
        return self.given

    def score(self, rows, responses, ended):
        return Scores([row["pay"] for row in rows])


SORTED = Given([1] * 20 + [0] * 180)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    def run(task, *options, out="out.jsonl", policy=None):
        policy = policy or toys.policy()
        monkeypatch.setattr(model_options, "chosen_policy", lambda *_, **__: policy)
        monkeypatch.setattr(task_options, "chosen_task", lambda *_: (task, "toy"))
        line = ["evaluate", "--model=toy", "--max-new-tokens=1", "--out", tmp_path / out]
        summary = toys.command(*line, *options)
        return summary, list(map(json.loads, (tmp_path / out).read_text().splitlines()))

    return run


def ids(lines):
    return [line["id"] for line in lines]


def test_a_limit_takes_a_seeded_sample_of_a_sorted_file(evaluate):
    summary, lines = evaluate(SORTED, "--limit=20")
    assert summary["interval"][0] < 0.1 < summary["interval"][1]
    assert ids(lines) == sorted(set(ids(lines))) == ids(evaluate(SORTED, "--limit=20")[1])
    assert set(ids(lines)) < set(ids(evaluate(SORTED, "--limit=40")[1]))
    assert ids(lines) != ids(evaluate(SORTED, "--limit=20", "--seed=1")[1])


@pytest.mark.parametrize("held", [slice(20), slice(None), slice(None, None, -7)])
def test_a_sample_is_paired_with_whichever_rows_the_other_file_holds(evaluate, tmp_path, held):
    theirs = [line | {"solved": line["id"] % 2 == 0} for line in evaluate(SORTED)[1][held]]
    write_jsonl(other := tmp_path / "other.jsonl", theirs)
    summary, lines = evaluate(SORTED, "--limit=20", "--against", other)
    assert len(lines) == 20
    assert summary["against"]["gained"] == sum(n < 20 and n % 2 == 1 for n in ids(lines))
    assert summary["against"]["lost"] == sum(n >= 20 and n % 2 == 0 for n in ids(lines))


def test_a_file_with_too_few_problems_for_the_sample_is_refused(evaluate, tmp_path):
    evaluate(SORTED, "--limit=5", out="other.jsonl")
    with pytest.raises(UserError, match="holds 5 of these problems"):
        evaluate(SORTED, "--limit=6", "--against", tmp_path / "other.jsonl")


def test_rows_that_share_a_prompt_are_each_paired_with_their_own_line(evaluate, tmp_path):
    task = Given([1, 0, 0, 1], ["a"] * 4)
    write_jsonl(other := tmp_path / "other.jsonl", evaluate(task)[1][1:] + evaluate(task)[1][:1])
    assert evaluate(task, "--against", other)[0]["against"]["p_value"] == 1
    assert evaluate(task, "--against", other)[0]["against"]["lost"] == 0


def test_responses_that_were_cut_off_are_counted_over_all_samples(evaluate, capsys):
    summary, lines = evaluate(Given([1] * 9), "--samples=4", "--temperature=1")
    assert 0 < summary["responses"]["cut_off"] == sum(sum(line["truncated"]) for line in lines)
    assert f"{summary['responses']['cut_off']} of 36 responses were cut" in capsys.readouterr().out


@pytest.mark.parametrize("critic", ["head", "network"])
def test_the_critic_values_an_answer_after_reading_it(evaluate, critic):
    policy = toys.policy(critic=critic)
    (line,) = evaluate(Given([1]), "--samples=8", "--temperature=1", policy=policy)[1]
    assert len(set(line["values"])) > 2
    for response, value in zip(line["responses"], line["values"], strict=True):
        if tokens := policy.tokenizer.encode(response):
            network = policy.critic.network or policy.model.base_model
            with torch.no_grad():
                hidden = network(torch.tensor([[1, *tokens]])).last_hidden_state[0, -1:]
                assert value == pytest.approx(policy.critic(hidden).item(), abs=1e-4)


def test_a_reward_is_named_by_all_that_sets_its_scale():
    judge = {"class_path": "a.Classifier", "init_args": {"model": "stars", "label": 0}}
    parts = {"a": judge, "b": {"class_path": "a.Brevity"}, "logged": {"class_path": "a.Other"}}
    total = {"init_args": {"parts": parts, "weights": {"b": 0.5, "logged": 0}}}
    assert name_reward(total) == "stars (0) + 0.5 * Brevity"


def test_an_unknown_reward_is_counted_and_left_out(evaluate, tmp_path, capsys):
    evaluate(Given([None, -1, 1, 1]), out="other.jsonl")
    options = ["--samples=2", "--temperature=1", "--against", tmp_path / "other.jsonl"]
    summary, lines = evaluate(Given([1, 1, None, -3]), *options)
    assert (lines[2]["rewards"], lines[2]["solved"]) == ([None, None], None)
    assert (summary["scored"], summary["responses"]["unscored"]) == (3, 2)
    figures = summary["score"], summary["accuracy"], summary["pass_at"]["2"]
    assert figures == pytest.approx((-1 / 3, 2 / 3, 2 / 3))
    assert (summary["against"]["gained"], summary["against"]["lost"]) == (1, 1)
    assert "2 responses got a reward of None" in capsys.readouterr().out


def test_with_no_known_reward_there_is_no_accuracy_and_the_responses_are_kept(evaluate, tmp_path):
    with pytest.raises(UserError, match="None for all 2 problems"):
        evaluate(Given([None, None]))
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2
