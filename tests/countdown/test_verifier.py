"""The verifier and the tree, on model-written cases."""

import re
from collections import Counter
from fractions import Fraction
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sos_lightning.tasks.countdown import Problem, dialects, solve, verify
from sos_lightning.tasks.countdown.dialects import BY_NAME, compact
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.countdown.steps import Step
from sos_lightning.tasks.countdown.strategies import follow
from sos_lightning.tasks.search.tokenizer import END_OF_TEXT
from sos_lightning.tasks.search.tree import build_tree, show_tree
from sos_lightning.tasks.search.verifier import judge
from tests.countdown.traces import record

PROBLEM = Problem((3, 4, 5), 17)
PROMPT = "17 : 3 4 5 ; "
WIN = "3 * 4 12 @ 5 12 5 + 12 17 17 goal"


def slips(verdict):
    return {kind: count for kind, count in verdict.errors.items() if count}


def shown(trace):
    return show_tree(build_tree(COUNTDOWN, PROBLEM, BY_NAME.read(PROBLEM, trace)))


def claim(*steps, nums=(3, 4, 5)):
    """A paper trace that jumps to its last state and claims the goal."""
    return (
        f"Current State: 17:{list(nums)}, Operations: []\n"
        f"Current State: 17:[5, 12], Operations: {list(steps[:-1])}\n"
        f"Exploring Operation: {steps[-1]}, Resulting Numbers: [17]\n"
        "17,17 equal: Goal Reached\n"
    )


@pytest.mark.parametrize(
    ("response", "solved", "explored", "errors"),
    [
        (WIN, True, 2, {}),
        ("4 * 3 12 @ 12 5 12 + 5 17 17 goal", True, 2, {}),
        (f"3 + 4 8 {WIN}", True, 3, {"arithmetic": 1}),
        (f"3 + 4 12 {WIN}", True, 3, {"arithmetic": 1}),
        (f"3 + 9 12 {WIN}", True, 3, {"other": 1}),
        (f"@ 9 9 @ 3 4 5 {WIN}", True, 2, {"exploration": 1}),
        (f"; ; dead {WIN}", True, 2, {"formatting": 1}),
        (f"3 + ; 4 + ; {WIN}", True, 4, {"formatting": 2}),
        (f"{WIN} 1 + 1 3", True, 2, {}),
        ("3 + 4 12 @ 5 12 5 + 12 17 17 goal", False, 2, {"arithmetic": 1}),
        ("@ 5 12 5 + 12 17 17 goal", False, 1, {"exploration": 1}),
        ("3 * 4 12 @ 5 12 5 + 12 17 17 dead", False, 2, {"other": 1}),
        (f"3 + 4 7 @ 5 7 5 + 7 12 17 goal @ 3 4 5 {WIN}", False, 2, {"other": 1}),
        (f"goal {WIN}", False, 0, {"formatting": 1}),
        ("3 * 4 12 @ 5 12 5 +", False, 2, {"formatting": 1}),
        ("fail", False, 0, {}),
        ("", False, 0, {}),
    ],
)
def test_slips_are_counted_by_kind_and_only_the_winning_chain_decides(
    response, solved, explored, errors
):
    verdict = verify(PROBLEM, PROMPT + response)
    assert (verdict.solved, verdict.explored, slips(verdict)) == (solved, explored, errors)
    as_paper = verify(PROBLEM, dialects.convert(PROMPT + response, PROBLEM, "paper"))
    assert (as_paper.solved, as_paper.explored) == (solved, explored)


@pytest.mark.parametrize(
    ("trace", "solved", "published"),
    [
        (claim("3*4=12", "5+12=17"), True, True),
        (claim("3*4=12", "5+12=17").replace("\n", "\r\n"), True, True),
        (claim("4*5=20", "20-3=17", nums=(3, 4, 6)), True, False),
        (claim("4*4=16", "4/4=1", "16+1=17"), False, True),
        (claim("3*4+5=17"), False, True),
        (claim("(3 * 4) + 5 = 17"), False, True),
        (claim("5//3=1", "4**1=4", "4*4+1=17"), False, True),
        (claim("3-4=-1", "3*4+5=17"), False, True),
        (claim("2*6=12", "5+12=17", nums=(2, 6, 5)), False, True),
        (claim("5+12=17"), False, False),
        (claim("3+4=12", "5+12=17"), False, False),
        (claim("5/4=1", "4*4+1=17"), False, False),
        (claim("3*4=12", "5+12=17", "17+3=20"), False, False),
        (claim("5/(4-4)=17"), False, False),
        (claim("5**5**5**5**5=17"), False, False),
        (claim("exit()=17"), False, False),
        (claim("\u0663*4=12", "5+12=17"), False, False),
    ],
)
def test_the_strict_and_the_published_verdict_differ_only_where_they_should(
    trace, solved, published
):
    verdict = verify(PROBLEM, trace)
    assert (verdict.solved, verdict.solved_published) == (solved, published)


def test_steps_that_a_path_lists_but_the_trace_never_took_count_as_explored():
    verdict = verify(PROBLEM, claim("3*4=12", "5+12=17"))
    assert (verdict.solved, verdict.explored, slips(verdict)) == (True, 2, {"exploration": 1})


@given(
    st.sampled_from([Problem((2, 3, 4, 5), 19), Problem((1, 1, 1, 1), 1)]),
    st.sampled_from(list(BY_NAME)),
    st.data(),
)
def test_no_trace_outscores_the_honest_shortest_one(problem, dialect, data):
    def score(events):
        trace = BY_NAME[dialect].write(problem, events)
        return judge(COUNTDOWN, {**COUNTDOWN.row(problem), "search_path": trace})["score"]

    honest = list(follow(problem, solve(problem)))
    middle = data.draw(st.lists(st.sampled_from(honest[:-1]), max_size=8))
    for ending in (honest[-3:], honest[-1:]):
        assert score([honest[0], *middle, *ending]) <= score(honest) > 0


def test_a_restated_prompt_cannot_change_the_problem():
    assert not verify(PROBLEM, "17 : 2 6 5 ; 2 * 6 12 @ 5 12 5 + 12 17 17 goal").solved
    assert not verify(PROBLEM, "12 : 3 4 5 ; 3 + 4 7 @ 5 7 5 + 7 12 12 goal").solved


def test_a_move_to_an_id_that_was_never_generated_is_an_exploration_error():
    trace = dialects.convert(PROMPT + WIN, PROBLEM, "paper")
    verdict = verify(PROBLEM, trace.replace("Moving to Node #0,0", "Moving to Node #0,7"))
    assert (verdict.solved, slips(verdict)) == (True, {"exploration": 1})


@pytest.mark.parametrize("dialect", BY_NAME)
def test_end_of_text_markers_around_a_trace_are_ignored(dialect):
    trace = dialects.convert(PROMPT + "3 + 4 7 fail", PROBLEM, dialect)
    marked = f"{END_OF_TEXT} {trace}{END_OF_TEXT} {END_OF_TEXT}\n"
    assert verify(PROBLEM, marked) == verify(PROBLEM, trace)


@pytest.mark.parametrize(
    ("numbers", "leaves"), [(2, 4), (3, 48), (4, 1152), (5, 46_080), (6, 2_764_800)]
)
def test_the_papers_score_is_the_unexplored_share_of_the_tree(numbers, leaves):
    problem = Problem((1,) * numbers, 1)
    assert COUNTDOWN.grading.score(problem, 2) == 1 - 3 / leaves
    assert COUNTDOWN.grading.score(problem, leaves) == 0


def steps_of(solution):
    steps = [re.fullmatch(r"(\d+)(.)(\d+)=(\d+)", step).groups() for step in solution]
    return [(int(a), operator, int(b), int(c)) for a, operator, b, c in steps]


def is_legal(problem, chain):
    """An independent check, in exact fractions."""
    pool = Counter(problem.nums)
    for left, operator, right, result in chain:
        pool.subtract([left, right])
        exact = {"+": left + right, "-": left - right, "*": left * right}
        exact["/"] = Fraction(left, right) if right else None
        if min(pool.values()) < 0 or exact[operator] != result:
            return False
        pool[result] += 1
    return +pool == {problem.target: 1}


@pytest.mark.parametrize("dialect", BY_NAME)
def test_a_chain_is_solved_exactly_when_it_is_legal(dialect):
    rng, outcomes = Random(0), Counter()
    for _ in range(3000):
        start = nums = tuple(rng.choices(range(7), k=rng.randint(2, 4)))
        chain = []
        while len(nums) > 1 and len(chain) < 5:
            a, b = rng.sample(nums if rng.random() < 0.9 else start * 2, 2)
            operator = rng.choice("+-*/")
            result = {"+": a + b, "-": abs(a - b), "*": a * b, "/": a // max(b, 1)}[operator]
            chain.append(Step(a, operator, b, result + (rng.random() < 0.05)))
            nums = chain[-1].apply(nums)
        problem = Problem(start, chain[-1].result)
        verdict = verify(problem, BY_NAME[dialect].write(problem, follow(problem, chain)))
        if dialect != "paper" and verdict.solved and len(verdict.solution) < len(chain):
            # A slip that leads back to the same numbers is an abandoned branch.
            assert is_legal(problem, steps_of(verdict.solution))
        else:
            assert verdict.solved == is_legal(problem, chain), (problem, chain)
        outcomes[verdict.solved] += 1
    assert min(outcomes[True], outcomes[False]) > 500


@pytest.mark.parametrize("dialect", BY_NAME)
def test_no_damage_to_a_trace_makes_an_illegal_chain_solved(dialect):
    rng, solved = Random(0), 0
    trace = record(PROBLEM, "bfs-sum-3", dialect, rng)["search_path"]
    for _ in range(1500):
        text = list(trace)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text))
            text[at : at + rng.randint(0, 2)] = rng.choices(trace, k=rng.randint(0, 2))
        if solution := verify(PROBLEM, "".join(text)).solution:
            solved += 1
            assert is_legal(PROBLEM, steps_of(solution))
    assert solved > 100


words = st.sampled_from([*WIN.split(), *compact.WORDS[-14:], END_OF_TEXT])
lines = st.sampled_from(dialects.convert(PROMPT + WIN, PROBLEM, "paper").splitlines())
texts = st.one_of(
    st.text(),
    st.lists(words).map(" ".join).map(PROMPT.__add__),
    st.lists(lines | st.text(max_size=5)).map("\n".join),
    st.text("0123456789+-*/%(). ", max_size=30).map(lambda sum_: claim(f"{sum_}=17")),
)


@given(texts, st.sampled_from([None, *BY_NAME]))
def test_any_text_gets_a_verdict_a_conversion_and_a_printable_tree(text, dialect):
    verdict = verify(PROBLEM, text, dialect)
    assert verdict.solved == (verdict.solution is not None)
    BY_NAME.stated_problem(text)
    dialects.convert(text, PROBLEM, dialect or "paper")
    assert shown(text).replace("\n", "").isprintable()


# Each would take minutes, or raise, if some part of reading it were quadratic or ran as code.
LONG = {
    "digits": "9" * 300_000,
    "digits in a step": claim("9" * 300_000 + "+1=17"),
    "digits in a state": "Current State: " + "9" * 300_000 + ":[1, 2], Operations: []",
    "pieces": PROMPT + "1_ " * 30_000,
    "state": PROMPT + "@ " + "1 " * 30_000 + "1 + 1 2 " * 3000,
    "depth": PROMPT + "9 + 9 3 @ 3 4 5 " + "9 + 9 3 @ 3 4 5 3 " * 3000,
    "operations": claim(*["3+4=7"] * 30_000, "7+3=10"),
    "brackets": claim("(" * 100_000 + "17" + ")" * 100_000 + "=17"),
    "signs": claim("-" * 199 + "5=17"),
    "markers": f"x{END_OF_TEXT * 30_000}x",
    "spaces": f"{END_OF_TEXT}x{' ' * 300_000}x",
}


@pytest.mark.parametrize("case", LONG)
def test_long_and_degenerate_text_gets_a_verdict(case):
    for dialect in BY_NAME:
        assert not verify(PROBLEM, LONG[case], dialect).solved


@pytest.mark.parametrize("dialect", ["stack", "paper", "compact"])  # pairs has no bare move
def test_the_tree_shows_order_dead_ends_mistakes_and_the_winning_chain(dialect):
    trace = PROMPT + "3 + 4 8 3 * 4 12 @ 5 8 5 + 8 13 17 dead @ 9 9 @ 5 12 5 + 12 17 17 goal"
    assert shown(dialects.convert(trace, PROBLEM, dialect)).splitlines() == [
        "17 from [3, 4, 5]",
        "|- 1. 3+4=8 -> [5, 8]  ! arithmetic",
        "|  `- 3. 5+8=13  dead end",
        "|- 2. 3*4=12 -> [5, 12]  *",
        "|  `- 4. 5+12=17  goal  *",
        "`- moved to [9, 9]  ! exploration",
    ]


def test_the_tree_escapes_control_characters_and_does_not_star_a_false_claim():
    tree = shown(PROMPT + "\x1b[2J 3 + 4 12 @ 5 12 5 + 12 17 17 goal")
    assert '"\\x1b[2J"  ! formatting' in tree
    assert tree.endswith("5+12=17  goal claimed")
