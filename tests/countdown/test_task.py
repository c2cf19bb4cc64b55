"""Countdown through the `Task` interface."""

import json

import pytest

from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown import CountdownTask, Problem
from sos_lightning.tasks.countdown.dialects import BY_NAME
from sos_lightning.tasks.search.tokenizer import END_OF_TEXT
from tests.countdown.traces import record

ROW = {"nums": [3, 4, 5], "target": 17}
THREE_STEPS = "3 + 4 8 3 * 4 12 @ 5 12 5 + 12 17 17 goal"


def taught(dialect):
    return record(Problem((3, 4, 5), 17), "bfs-sum-3", dialect)


@pytest.mark.parametrize("stored", BY_NAME)
@pytest.mark.parametrize("dialect", BY_NAME)
def test_prompt_and_demonstration_make_up_the_trace_in_the_tasks_dialect(dialect, stored):
    task, row = CountdownTask(dialect), taught(stored)
    tokenizer = task.tokenizer()
    response = tokenizer.encode(task.demonstration(row))
    whole = tokenizer.encode(END_OF_TEXT + taught(dialect)["search_path"])
    if stored in ("paper", "compact", dialect):  # the others enter each state that they generate
        assert task.prompt(row, tokenizer) + response == whole
    for skip in (True, False):
        text = tokenizer.decode([*response, tokenizer.eos_token_id], skip_special_tokens=skip)
        verdict = task.verdict(row, text)
        assert (verdict.solved, verdict.explored) == (True, row["explored"])
        assert not any(verdict.errors.values())


@pytest.mark.parametrize("dialect", BY_NAME)
def test_a_task_that_names_no_dialect_takes_its_models_and_else_stack(dialect):
    task, row = CountdownTask(), taught(dialect)
    assert task.card([], {})["dialect"] == "stack"
    assert task.card([], {"dialect": dialect})["dialect"] == dialect
    assert row["search_path"].endswith(task.demonstration(row))
    assert task.stop_strings == BY_NAME[dialect].stop_strings


def test_a_task_that_names_a_dialect_refuses_a_model_of_another():
    with pytest.raises(UserError, match="writes the compact dialect, but the task's is stack"):
        CountdownTask("stack").card([], {"dialect": "compact"})


def test_a_solution_past_the_budget_does_not_count():
    assert CountdownTask("compact", budget=3).verdict(ROW, THREE_STEPS).solved
    assert CountdownTask("compact", budget=None).verdict(ROW, THREE_STEPS).solved
    late = CountdownTask("compact", budget=2).verdict(ROW, THREE_STEPS)
    assert (late.solved, late.solved_published, late.solution) == (False, False, None)


@pytest.mark.parametrize(("cost", "score"), [(None, 1 - 4 / 48), (0.1, 0.6), (0.5, 0), (0, 1)])
def test_the_score_falls_with_each_explored_step(cost, score):
    task = CountdownTask("compact", step_cost=cost)
    scores = task.score([ROW, ROW], [THREE_STEPS, "fail"], [True, True])
    assert scores.values == pytest.approx([score, 0])
    assert tuple(scores.metrics) == task.metrics
    assert list(scores.metrics.values()) == [[1, 0], [1, 0], [3, 0], [1, 0]]


def test_a_files_problems_are_divided_by_their_own_split(tmp_path):
    path, task = tmp_path / "problems.jsonl", CountdownTask(target=24)
    path.write_text("\n".join(json.dumps({"nums": [n, 2, 3]}) for n in range(400)))
    splits = {split: task.rows(path, split) for split in ("train", "validation", "test")}
    assert sum(map(len, splits.values())) == 400
    for split, rows in splits.items():
        assert {Problem(tuple(row["nums"]), 24).split for row in rows} == {split}
    with pytest.raises(UserError, match="no trace to train on"):
        task.demonstration(splits["train"][0])

    path.write_text(json.dumps(splits["train"][0]))
    with pytest.raises(UserError, match="falls in the validation split"):
        task.rows(path, "validation")


@pytest.mark.parametrize("dialect", BY_NAME)
def test_a_paper_dataset_file_can_be_trained_on(shared, dialect):
    task = CountdownTask(dialect, budget=None)
    for row in task.rows(shared / "countdown" / "paper-dataset.json", "train"):
        assert task.verdict(row, task.demonstration(row)).solved == ("Goal" in row["search_path"])


@pytest.mark.parametrize("dialect", BY_NAME)
@pytest.mark.parametrize("stored", BY_NAME)
def test_a_trace_of_another_problem_is_refused(dialect, stored):
    with pytest.raises(UserError, match="does not start with its problem"):
        CountdownTask(dialect).demonstration({**taught(stored), "target": 18})


def test_generate_writes_the_tasks_dialect_and_names_a_wrong_option(tmp_path):
    task = CountdownTask("paper")
    task.generate(tmp_path, numbers=3, count=2, held_out_count=1, held_out_targets=[24])
    assert task.rows(tmp_path, "test")[0]["search_path"].startswith("Current State")
    with pytest.raises(UserError, match="unknown option 'size'"):
        task.generate(tmp_path, numbers=3, size=2)
    with pytest.raises(UserError, match="needs 'count'"):
        task.generate(tmp_path, numbers=3)


@pytest.mark.parametrize("options", [{"dialect": "terse"}, {"budget": 0}, {"step_cost": -1}])
def test_a_wrong_setting_is_named(options):
    with pytest.raises(UserError, match=next(iter(options))):
        CountdownTask(**options)
