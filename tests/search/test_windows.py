"""A search that goes on past its window."""

import json
import re
from itertools import pairwise
from pathlib import Path
from random import Random

import numpy as np
import pytest

from sos_lightning.errors import UserError
from sos_lightning.evaluation.searching import search
from sos_lightning.evaluation.solving import shipped_model
from sos_lightning.files.shipped import locate
from sos_lightning.models import PolicySpec, load_policy
from sos_lightning.models.building import build_policy
from sos_lightning.rollout import Draws, Sampler, Sampling, play
from sos_lightning.rollout.guidance import find_successes
from sos_lightning.tasks.countdown import CountdownTask, Problem
from sos_lightning.tasks.search import SearchTask, view
from sos_lightning.tasks.search.records import Recorder
from sos_lightning.tasks.search.verifier import Replay
from tests import toys

PUPIL = locate("shipped:benchmark/pupil")
PAGE = (Path(__file__).parents[2] / "docs/windows.md").read_text()
HARD = Problem((61, 37, 53, 71), 100)


def demonstrated(task, teacher, problem, seed=0):
    return Recorder(task.puzzle, teacher, task.dialect, {"budget": 150})(problem, Random(seed))


def new_policy(task, context=200):
    config = {"model_type": "gpt2", "n_embd": 8, "n_head": 1, "n_layer": 1, "n_positions": context}
    return build_policy(PolicySpec(config=config), None, task.tokenizer, task.token_features)


class Reciter(Sampler):
    """Writes the given tokens on, whatever its context."""

    def __init__(self, tokens, window):
        self.rest, self.window = list(tokens), window

    def update(self, policy):
        pass

    def sample(self, prompts, sampling, seeds, stop_strings):
        room = self.window - len(prompts[0])
        response, self.rest = self.rest[:room], self.rest[room:]
        return Draws([response], [[0.0] * len(response)])


def test_the_documented_cut():
    full, cut = re.search(r"```text\n.*?; (.*)\n.*?; (.*)\n", PAGE).groups()
    assert CountdownTask().text.still_open(full).split() == cut.split()


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("@4 a @3 b @2 c @3 d @3 e", "@4 a @3 d @3 e"),
        ("@4 a @3 b @4 c @3", "@4 c @3"),
        ("@4 9 9 + 1 7 @3 b @3 c @2 d goal", "@4 9 9 + 1 7 @3 c @2 d goal"),  # the slip stays
        ("@4 a @2 b @3 c @3 d", "@4 a @3 c @3 d"),
        ("no step", "no step"),
    ],
)
def test_the_cut_goes_by_the_marks_alone(written, kept):
    assert CountdownTask().text.still_open(written) == kept


@pytest.fixture(params=["countdown", "maze", "blocks.Blocks"])
def long_search(request, blocks_code):
    """A task, and a row whose demonstration takes several of its windows."""
    task = SearchTask(request.param, budget=150, window=120)
    task.puzzle.budget, tokenizer = 150, task.tokenizer()
    for seed in range(200):
        problem = HARD if request.param == "countdown" else task.puzzle.draw(Random(seed))
        row = demonstrated(task, "blind", problem, seed)
        whole = len(tokenizer.encode(row["search_path"]))
        for task.window in range(30, whole, 5):
            windows = task.examples([row], tokenizer)
            fits = all(len(one.prompt + one.response) <= task.window for one in windows)
            if fits and len(windows) > 2:
                return task, row
    raise AssertionError("no search is long enough")


def test_a_context_holds_a_legal_path_to_where_the_search_stands(long_search):
    task, row = long_search
    tokenizer, problem, written = task.tokenizer(), task.puzzle.problem(row), []
    windows = task.examples([row], tokenizer)

    def standing(tokens):
        """After the last whole step."""
        text = tokenizer.decode(tokens)
        text = text[: [*task.text.steps.finditer(text)][-2].end()]
        replay = Replay(task.puzzle, problem)
        verdict = replay.run(task.text.read(problem, task.trace(problem, text)))
        return replay._last.state, verdict.errors, verdict.explored

    for earlier, later in pairwise(windows):
        written += earlier.response
        state, errors, steps = standing(written)
        kept_state, kept_errors, kept_steps = standing(later.prompt[len(windows[0].prompt) :])
        assert (kept_state, kept_errors) == (state, errors)
    assert kept_steps < steps


def test_a_model_is_taught_the_very_windows_that_it_would_write(long_search):
    task, row = long_search
    policy = new_policy(task, 2000)
    windows = task.examples([row], policy.tokenizer)
    reciter = Reciter([token for one in windows for token in one.response], task.window)
    episodes = play(policy, task, [row], Sampling(), [0], reciter)
    written = [(one.context, one.response) for one in episodes.each[0].segments]
    assert written == [(one.prompt, one.response) for one in windows]
    assert episodes.scores.metrics["explored"] == [row["explored"]]
    assert episodes.scores.metrics["errors"] == [0]
    assert episodes.scores.metrics["accuracy"] == [row["solved"]]


@pytest.mark.parametrize(("text", "most"), [("@4 1 2 + 3 4 5 6 " * 999, 25), ("@ 1 " * 999, 0)])
def test_a_search_that_would_go_on_for_ever_is_cut_off(text, most):
    task = CountdownTask(budget=20, window=40)
    policy, row = new_policy(task), task.puzzle.row(HARD)
    reciter = Reciter(policy.tokenizer.encode(text, add_special_tokens=False), 40)
    episodes = play(policy, task, [row], Sampling(), [0], reciter)
    assert episodes.each[0].cut_off
    assert min(most, 21) <= episodes.scores.metrics["explored"][0] <= most


def test_a_hint_may_be_longer_than_the_window():
    task = CountdownTask(budget=150, window=40)
    row = demonstrated(task, "blind", Problem((3, 4, 5, 6), 18), seed=3)
    task.repair = lambda *_: task.demonstration(row)
    policy = new_policy(task)
    (found,) = find_successes(policy, task, [row], Sampling(), [[0]], 0.0, repairs=1)
    assert found.sequences == task.examples([row], policy.tokenizer)
    assert len(found.sequences) > 1


@pytest.mark.parametrize(
    ("model", "problem", "window"),
    [
        (PUPIL, Problem((97, 89, 83), 50), 32),
        pytest.param(
            str(shipped_model("countdown", Problem((1, 2, 3), 6))),
            Problem((12, 47, 85, 33, 70, 10), 61),
            256,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_plain_transformers_write_the_same_search(model, problem, window):
    policy, namespace = load_policy(model), {}
    task = CountdownTask(policy.card["task"]["dialect"], budget=window // 3, window=window)
    (line,) = search(policy, task, [task.puzzle.row(problem)], Sampling(temperature=0), 0)
    assert len(line["segments"]) > 2
    assert view(line).root.children
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace)  # noqa: S102
    trace = namespace["search"](model, task.text.prompt(problem), window, len(line["segments"]))
    assert trace.split() == line["trace"].split()[1:]


@pytest.mark.slow
@pytest.mark.usefixtures("in_tmp_path")
def test_a_model_records_its_window_and_later_stages_follow_it():
    toys.command(
        *["generate", "--numbers", 3, "--count", 64, "--held-out-count", 8, "--out", "data"],
        "--strategy",
        "dfs-sum",
        "--workers",
        1,
    )
    small = "--data.source data --data.evaluation_size 4 --trainer.default_root_dir"
    pretrain = "--model.task.window 30 --trainer.max_steps 2 --data.batch_size 4"
    start = f"--model.policy.config null --model.policy.path {PUPIL} --model.policy.context null"
    toys.command(*f"fit --config demo/pretrain {pretrain} {start} {small} pupil".split())
    rl = "--model.policy.path pupil/model --trainer.max_epochs 1 --data.rollouts 16"
    last = toys.command(*f"fit --config demo/apa {rl} {small} rl".split())["last"]
    assert last["rollout/later_segments"] > 0
    assert last["train/ratio_error"] < 0.05

    toys.command(
        *[
            "evaluate",
            "--model",
            "rl/model",
            "--problems",
            "data",
            "--budget",
            "30",
            "--out",
            "a.jsonl",
        ]
    )
    lines = [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()]
    sizes = [
        len(f"{s['context']} {s['response']}".split()) for one in lines for s in one["segments"]
    ]
    assert max(sizes) == 30 < np.max([line["tokens"] for line in lines])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 1}, "window must be above 1"),
        ({"window": 40, "budget": None}, "needs a budget"),
        ({"window": 40, "dialect": "paper"}, "cannot be cut back"),
        ({"max_windows": 2}, "needs a window"),
        ({"window": 40, "max_windows": 1}, "max_windows must be"),
        ({"window": 300}, "passes the model's context of 200"),
    ],
)
def test_a_window_that_cannot_work_is_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        CountdownTask(**options).check_rows([], None, 200)


def test_a_search_that_max_windows_stops_is_paused_and_has_not_failed():
    task = CountdownTask(budget=150, window=40, max_windows=2, repeat_cost=0.1)
    policy, row = new_policy(task), demonstrated(task, "blind", HARD)
    reciter = Reciter(policy.tokenizer.encode(task.demonstration(row)), 40)
    episodes = play(policy, task, [row], Sampling(), [0], reciter)
    (episode,) = episodes.each
    assert episode.cut_off
    assert episode.unanswered == task.examples([row], policy.tokenizer)[2].prompt
    assert task.estimates_cut_off
    assert sum(episodes.scores.step_rewards[0].values()) > -0.5  # a failure would pay about 14
    assert task.card([], {})["budget"] == 150


def test_under_a_window_no_model_is_taught_to_give_up_at_the_budget():
    task, whole = CountdownTask(budget=150, window=60), CountdownTask(budget=150)
    tokenizer = task.tokenizer()
    out_of_steps = demonstrated(task, "blind", Problem((1, 2, 3, 4), 100))
    out_of_moves = demonstrated(task, "blind", Problem((1, 2, 3), 100))

    def ending(task, row):
        return tokenizer.decode(task.examples([row], tokenizer)[-1].response[-2:]).split()

    given_up = ["fail", tokenizer.eos_token]
    assert ending(whole, out_of_steps) == ending(task, out_of_moves) == given_up
    assert ending(task, out_of_steps) == out_of_steps["search_path"].split()[-3:-1]


def test_a_long_tree_folds_to_its_winning_chain_and_loses_no_step():
    task = CountdownTask("pairs")
    row = Recorder(task.puzzle, "systematic", "pairs")(Problem((7, 31, 59, 83, 97), 81), Random(0))
    tree = view(row | {"trace": row["search_path"]})
    tree.fold()
    shown = [branch for branch in tree.branches() if branch.order]
    below = [int(b.outcome.split()[0]) for b in shown if "below" in (b.outcome or "")]
    assert len(shown) + sum(below) == row["explored"] > 3 * len(shown)
    assert sum(branch.wins for branch in shown) == 4
