import subprocess
import sys
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from sos_lightning.evaluation.statistics import (
    accuracy,
    best_of,
    correctness_alignment,
    majority_vote,
    over_problems,
    over_seeds,
    paired_test,
    pass_at,
)


@pytest.mark.parametrize(
    ("solved", "problems", "ends"),  # Newcombe's examples
    [(81, 263, [0.2553, 0.3662]), (0, 20, [0, 0.1611]), (29, 29, [0.8830, 1])],
)
def test_wilsons_interval_matches_worked_values(solved, problems, ends):
    found = accuracy([place < solved for place in range(problems)])
    assert found["interval"] == pytest.approx(ends, abs=1e-4)


@pytest.mark.parametrize(
    ("values", "ends"),  # the tables' t is 12.706 for one degree of freedom, and 4.303 for two
    [([0, 2], (-11.706, 13.706)), ([1, 2, 3], (-0.484, 4.484)), ([5, 5], (5, 5)), ([5], None)],
)
def test_students_interval_matches_worked_values(values, ends):
    assert over_seeds(values).interval == pytest.approx(ends, abs=1e-3)


@pytest.mark.parametrize(
    ("gained", "lost", "p_value"),
    [(9, 1, 22 / 1024), (2, 8, 112 / 1024), (5, 0, 1 / 16), (3, 3, 1), (0, 0, 1), (3000, 3000, 1)],
)
def test_mcnemars_test_counts_known_disagreements_only(gained, lost, p_value):
    before = [False] * gained + [True] * lost + [True, False, None, True]
    after = [True] * gained + [False] * lost + [True, False, True, None]
    expected = {"gained": gained, "lost": lost, "p_value": pytest.approx(p_value)}
    assert paired_test(before, after) == expected


def test_the_interval_by_problem_matches_a_worked_value():
    # 6/12 - 2/12, plus or minus 1.96 * sqrt((8/12 - 1/9) / 12)
    assert over_problems(5, 1, 10).interval == pytest.approx((-0.0884, 0.7551), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("up", "down", "problems"), [(0.09, 0.01, 1000), (0.02, 0.01, 100)])
def test_the_interval_by_problem_covers_the_truth_95_times_in_100(up, down, problems):
    draws = np.random.default_rng(0).multinomial(problems, [up, down, 1 - up - down], 2000)
    ends = [over_problems(gained, lost, problems).interval for gained, lost, _ in draws]
    covered = np.mean([low <= up - down <= high for low, high in ends])
    assert 0.935 < covered < (0.965 if problems == 1000 else 1)


@pytest.mark.parametrize("k", range(1, 7))
def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples(k):
    solved = [True, False, False, True, False, False]
    assert pass_at(k, solved) == pytest.approx(fmean(map(any, combinations(solved, k))))


@pytest.mark.parametrize("k", range(1, 6))
def test_best_of_k_is_the_mean_over_every_choice_of_k_samples(k):
    samples = [(0.3, True), (0.9, False), (0.1, False), (0.5, True), (0.4, False)]
    values, solved = zip(*samples, strict=True)
    expected = fmean(max(chosen)[1] for chosen in combinations(samples, k))
    assert best_of(k, solved, values) == pytest.approx(expected)


def test_a_vote_goes_to_the_commonest_answer_and_on_a_tie_to_the_earliest():
    assert majority_vote([False, True, True, False, False], ["1", "2", "2", None, None])
    assert not majority_vote([False, True], ["1", "2"])
    assert not majority_vote([True], [None])


def test_correctness_alignment_is_pearsons_correlation_where_there_is_one():
    assert correctness_alignment([1, 1, 0, 0], [1, 0, 0, 0]) == pytest.approx(3**-0.5)
    assert correctness_alignment([0, 0, 0], [1, 0, 0]) is None


@pytest.mark.slow
def test_the_command_line_starts_without_loading_the_statistics():
    check = "import sys, sos_lightning.cli.evaluate; assert 'scipy.stats' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
