import json
from types import SimpleNamespace

import pytest
import torch

from sos_lightning.algorithms.actions import Actions
from sos_lightning.cli import evaluate as command
from sos_lightning.cli import model_options
from sos_lightning.cli.main import prepare
from sos_lightning.errors import UserError
from sos_lightning.evaluation.alignment import try_strategies, visited_states
from sos_lightning.evaluation.statistics import accuracy
from sos_lightning.files.atomic import write_json, write_jsonl
from sos_lightning.rollout import Samples, protocol
from sos_lightning.tasks.countdown import CountdownTask, Problem, dialects
from sos_lightning.tasks.countdown.dialects import BY_NAME
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from tests.countdown.traces import record

EASY = Problem((3, 4, 5), 17)
IMPOSSIBLE = Problem((1, 1, 1), 50)
DIRECT = "3 * 4 12 @ 5 12 5 + 12 17 17 goal"
DETOUR = f"3 + 4 7 @ 5 7 5 + 7 12 17 dead @ 3 4 5 {DIRECT}"


def visited(trace):
    return visited_states(COUNTDOWN, EASY, BY_NAME.read(EASY, trace))


@pytest.mark.parametrize("dialect", BY_NAME)
def test_states_reached_by_a_slip_or_a_jump_are_not_visited(dialect):
    trace = dialects.convert(f"17 : 3 4 5 ; 3 + 4 8 @ 5 8 @ 3 9 @ 3 4 5 {DIRECT}", EASY, dialect)
    assert visited(trace) == {(3, 4, 5), (5, 12)}


def test_state_alignment_is_shared_states_over_the_larger_count():
    own = record(EASY, "dfs-sum", "compact")["search_path"]
    states = visited(own)
    for trace, share in [(own, 1), ("17 : 3 4 5 ;", 1 / len(states))]:
        teachers = {"own": COUNTDOWN.teachers()["dfs-sum"]}
        attempts = try_strategies(COUNTDOWN, EASY, teachers, visited(trace), bool)
        assert attempts["own"].state_alignment == share


def test_a_step_ends_with_its_last_token_even_if_it_is_garbled():
    words = "52 * 100 52_ 0 @ 3 52_ 0 + ? 3 - 1".split()  # noqa: SIM905
    assert BY_NAME["compact"].step_ends(" ".join(words), words) == [5, 10, 14]
    tokens = ["Exploring", " Operation: 1+1=2", "\n", "Moving\n", "Exploring Operation", "\n"]
    assert BY_NAME["paper"].step_ends("".join(tokens), tokens) == [2, 5]


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """The command, with a model that writes `answers` in turn and values a token by its place."""
    tokenizer = CountdownTask("compact").tokenizer()
    write_json(tmp_path / "manifest.json", {"format_version": 1, "settings": {}, "splits": {}})

    def run(rows, answers, *options, context=256, critic=None):
        def sample(policy, prompts, sampling, seeds, stop_strings, pasts):
            assert len(set(seeds)) == len(answers)
            responses = [tokenizer.encode(text, add_special_tokens=False) for text in answers]
            values = torch.arange(64).expand(len(answers), -1) / 100
            return Samples(responses, [True] * len(answers), values, values, values)

        card = {"task": {"dialect": "compact"}}
        policy = SimpleNamespace(tokenizer=tokenizer, context=context, critic=critic, card=card)
        policy.end_tokens = frozenset({tokenizer.eos_token_id})
        monkeypatch.setattr(protocol, "sample", sample)
        monkeypatch.setattr(model_options, "chosen_policy", lambda *_, **__: policy)
        monkeypatch.setattr(command, "open_split", lambda *_: rows)
        out = tmp_path / "out.jsonl"
        line = ["evaluate", "--model=scripted", f"--problems={tmp_path}", f"--out={out}", *options]
        summary = prepare(line)()
        return summary, [json.loads(text) for text in out.read_text().splitlines()]

    return run


def taught(*problems):
    return [record(problem, "dfs-sum", "compact") for problem in problems]


def test_the_summary_matches_a_count_by_hand(evaluate, tmp_path):
    rows, answers = taught(EASY, EASY, EASY, IMPOSSIBLE), [DIRECT, DETOUR, "3 + 4 8", "fail"]
    summary, lines = evaluate(rows, answers, f"--summary={tmp_path / 'summary.json'}")
    assert summary["accuracy_by_budget"] == {"2": 0.25, "4": 0.5}
    assert summary["steps_to_solution"] == {"mean": 3, "median": 3}
    assert summary["errors"] == {"arithmetic": 1, "exploration": 0, "formatting": 0, "other": 0}
    assert summary["difficult_set"] == summary["unsolved_set"] == {"problems": 1} | accuracy([0])
    assert summary["strategies"]["dfs-sum"]["unlimited"] == 0.75
    assert summary["strategies"]["dfs-sum"]["correctness_alignment"] == pytest.approx(3**-0.5)
    assert [line["difficult"] for line in lines] == [False, False, False, True]
    assert not {"values", "sample"} & lines[0].keys()
    assert json.loads((tmp_path / "summary.json").read_text()) == {"format_version": 1} | summary


def test_each_failed_search_has_its_reason_and_the_summary_counts_them(evaluate):
    answers = ["fail", DIRECT, "3 + 4 7 17 goal", "3 + 4 7", DETOUR, "3 + 4 7 fail"]
    summary, lines = evaluate(taught(EASY) * 6, answers, "--budget=3")
    reasons = ["gave up", "solved", "false goal", "ended", "step budget", "gave up"]
    assert [line["stopped"] for line in lines] == reasons
    assert summary["failures"] == {"gave up": 2, "false goal": 1, "ended": 1, "step budget": 1}


def test_strategies_and_teachers_are_held_to_the_same_context_and_budget(evaluate):
    (row,) = taught(EASY)
    tokens, steps = 1 + len(row["search_path"].split()), row["explored"]
    for context, budget, share in [(tokens, steps, 1), (tokens - 1, 62, 0), (256, steps - 1, 0)]:
        summary, _ = evaluate([row], [DIRECT], f"--budget={budget}", context=context)
        assert summary["strategies"]["dfs-sum"]["within_limits"] == share
        assert summary["teachers"]["within_limits"]["accuracy"] == share
        assert summary["strategies"]["dfs-sum"]["unlimited"] == 1


def test_further_samples_count_towards_pass_at_k_only(evaluate):
    answers = ["fail", DIRECT, "fail", "fail", "fail", "fail"]
    summary, lines = evaluate(taught(EASY, IMPOSSIBLE), answers, "--samples=3", "--temperature=1")
    assert (summary["problems"], summary["accuracy"]) == (2, 0)
    assert summary["pass_at"] == pytest.approx({"1": 1 / 6, "2": 1 / 3, "3": 1 / 2})
    assert [(line["sample"], line["difficult"]) for line in lines[2:4]] == [(2, False), (0, True)]


def test_the_critics_best_of_n_and_the_vote_are_counted_with_their_tokens(evaluate):
    # The scripted critic prefers the longest search.
    answers = [DIRECT, DIRECT, DETOUR, f"{'3 + 4 7 @ 3 4 5 ' * 5} fail"]
    summary, lines = evaluate(taught(EASY), answers, "--samples=4", "--temperature=1", critic=True)
    assert summary["best_of"] == pytest.approx({"1": 3 / 4, "2": 1 / 2, "4": 0})
    assert summary["majority_vote"] == {"1": 1, "2": 1, "4": 1}
    assert summary["tokens_at"]["4"] == sum(len(answer.split()) for answer in answers)
    assert [line["stopped"] for line in lines] == ["solved"] * 3 + ["gave up"]


def test_a_search_over_its_budget_neither_votes_nor_is_the_critics_choice(evaluate):
    options = "--samples=3", "--temperature=1", "--budget=2"
    summary, lines = evaluate(taught(EASY), [DETOUR, DETOUR, DIRECT], *options, critic=True)
    assert [line["stopped"] for line in lines] == ["step budget", "step budget", "solved"]
    assert summary["majority_vote"] == {"1": 0, "2": 0, "3": 1}
    assert summary["best_of"] == pytest.approx({"1": 1 / 3, "2": 2 / 3, "3": 1})


def test_a_trace_is_valued_where_step_credit_trains_the_critic(evaluate):
    answers = [DIRECT, "3 + 4 7 @ 3 4 5 fail", "3 + 4 7 @ 5 7 5 + 7 12", "fail"]
    _, lines = evaluate(taught(EASY) * 4, answers, critic=True)
    responses = [answer.split() for answer in answers]
    ends = [CountdownTask("compact").step_ends(" ".join(tokens), tokens) for tokens in responses]
    trained = Actions.between(ends, responses).lengths
    assert [line["value"] for line in lines] == [sum(sizes[:-1]) / 100 for sizes in trained]


def test_moves_are_shared_out_by_kind_and_depth_and_slips_are_left_out(evaluate):
    summary, _ = evaluate(taught(EASY, EASY), [DETOUR, f"3 - 4 1 {DIRECT}"])
    assert summary["moves"] == {
        "First try": {"+": 1},
        "Move 1": pytest.approx({"*": 2 / 3, "+": 1 / 3}),
        "Move 2": {"+": 1},
    }
    steps = taught(EASY)[0]["explored"]
    assert summary["teachers"]["explored_on_both"] == {
        "problems": 2,
        "model": 3.5,
        "teacher": steps,
    }
    assert summary["teachers"]["accuracy_by_budget"] == {str(steps): 1}
    assert summary["teachers"]["steps_to_solution"] == {"mean": steps, "median": steps}


def test_a_critic_gives_a_value_for_each_explored_step(evaluate):
    _, (line,) = evaluate(taught(EASY), [f"{DIRECT} 1 + 1 2"], critic=object())
    assert line["values"] == [0.04, 0.11]


def test_six_numbers_skip_the_strategies_and_say_so(evaluate):
    summary, _ = evaluate([record(Problem((1, 2, 3, 4, 5, 6), 9973), "bfs-sum-1")], ["fail"])
    assert "too slow" in summary["strategies_skipped"]
    assert not {"strategies", "difficult_set"} & summary.keys()


def test_the_paired_test_matches_lines_by_problem(evaluate, tmp_path):
    other = tmp_path / "other.jsonl"
    impossible = {"nums": [1, 1, 1], "target": 50, "solved": False}
    write_jsonl(other, [impossible, {"nums": [5, 4, 3], "target": 17, "solved": True}])
    summary, _ = evaluate(taught(EASY, IMPOSSIBLE), ["fail", "fail"], f"--against={other}")
    assert summary["against"] == {"gained": 0, "lost": 1, "p_value": 1}
    write_jsonl(other, [impossible])
    with pytest.raises(UserError, match="no line for 17:3,4,5"):
        evaluate(taught(EASY), [DIRECT], f"--against={other}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--samples=2"], "needs a --temperature"),
        (["--against=a.jsonl", "--out=a.jsonl"], "would replace the --against file"),
        (["--summary=p.jsonl"], "would replace the problems"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(options, message):
    with pytest.raises(UserError, match=message):
        prepare(["evaluate", "--model=m", "--problems=p.jsonl", *options])
