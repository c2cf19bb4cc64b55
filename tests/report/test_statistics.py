import subprocess
import sys

import numpy as np
import pytest

from sos_lightning.evaluation.statistics import accuracy, over_problems, over_seeds, paired_test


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


@pytest.mark.slow
def test_the_command_line_starts_without_loading_the_statistics():
    check = "import sys, sos_lightning.cli.evaluate; assert 'scipy.stats' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
