import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown import Countdown
from sos_lightning.tasks.search import problem_files

PROBLEM = {"nums": [3, 5, 100], "target": 85}
TRACE = (
    "Current State: 85:[3, 5, 100], Operations: []\n"
    "Exploring Operation: 3*5=15, Resulting Numbers: [100, 15]\n"
)
END = "<|endoftext|>"


def read_problems(path, target=None):
    return problem_files.read_problems(Countdown(target), path)


def read_traces(path, target=None):
    return problem_files.read_traces(Countdown(target), path)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("problems")

    def save(content, name="rows.csv"):
        if not isinstance(content, str):
            content, name = "\n".join(map(json.dumps, content)), "rows.jsonl"
        (folder / name).write_text(content, encoding="utf-8")
        return folder / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        [PROBLEM],
        [{"Numbers": ["3", "5", 100.0], "Target": "85"}],
        [{"nums": "['3', '5', '100']", "target": 85.0}],
        [{"input": "3,5,100", "output": "85"}],
        [{"input": [3, 5, 100], "output": 85}],
        [{"input": "3,5,100,85", "output": "3*5=15,100-15=85"}],
        [{"input": "3 5 100 85"}],
        'nums,target\n"[3, 5, 100]",85\n',
        'target, nums\n8.5E+01, "(3, 5, 100)"\n',
        "Puzzles\n\nNumbers;Target\n3,5,100;85\n",
        "nums\ttarget\n[  3   5 100]\t85.0\n",
    ],
)
def test_every_layout_gives_the_same_problem(save, content):
    assert read_problems(save(content)) == [PROBLEM]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("Rank,Puzzles\n1,3 5 100\n", "rows.csv"),
        ("nums\n3,5,100\n", "rows.csv"),
        ("input\n3 5 100\n", "rows.csv"),
        ("3, 5, 100\n", "rows.txt"),
        ("[3, 5, 100]\n", "rows.jsonl"),
        ("[[3, 5, 100]]", "rows.json"),
    ],
)
def test_a_given_target_completes_a_file_without_one(save, content, name):
    assert read_problems(save(content, name), 85) == [PROBLEM]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"nums": [1, 2]}, "no target"),
        ({"nums": [1, 2.5], "target": 3}, "whole number, not 2.5"),
        ({"nums": [1, True], "target": 3}, "whole number, not True"),
        ({"nums": "1,,2", "target": 3}, "whole number, not ''"),
        ({"nums": "1+1 2", "target": 3}, "whole number"),
        ({"nums": [1, 2], "target": "1.000"}, "ambiguous"),
        ({"nums": "1,500 2", "target": 3}, "ambiguous"),
        ({"nums": "1,000,2", "target": 3}, "ambiguous"),
        ({"nums": [1] * 50, "target": 3}, "numbers, not 50"),
        ({"nums": "1 " * 5000, "target": 3}, "short list"),
        ({"nums": [1, 10**30], "target": 3}, "from 0 to"),
        ({"nums": [1, -2], "target": 3}, "from 0 to"),
        ({"input": "1,2,3", "output": "n/a"}, "target in some rows only"),
        ({"trace": "no problem here"}, "no numbers"),
    ],
)
def test_a_wrong_problem_gets_its_line_and_cause(save, row, cause):
    with pytest.raises(UserError, match=f"rows.jsonl, line 2: .*{cause}"):
        read_problems(save([{"input": "1,2", "output": 3}, row]))


@pytest.mark.parametrize("read", [read_problems, read_traces])
@pytest.mark.parametrize("columns", [PROBLEM, {}])
def test_a_given_target_must_agree_with_the_file(save, read, columns):
    path = save([{**columns, "search_path": TRACE}])
    assert read(path, 85) == [{**PROBLEM, "search_path": TRACE}]
    with pytest.raises(UserError, match="target is 85, but 24 was given"):
        read(path, 24)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (json.dumps({"trajectories": [END * 3 + TRACE + END * 2] * 2, "ratings": []}), "a.json"),
        (json.dumps([TRACE.replace("\n", "\r\n"), TRACE.replace(" ", "\xa0")]), "a.json"),
        (f'Trace\n"{TRACE}"\n"{TRACE}"\n', "a.csv"),
        (f"{TRACE}\n{TRACE}", "a.txt"),
        (f"{END}{TRACE}{END}{TRACE}{END}", "a.txt"),
    ],
)
def test_every_layout_gives_the_same_traces(save, content, name):
    assert read_traces(save(content, name)) == [{**PROBLEM, "search_path": TRACE}] * 2


def test_columns_outrank_the_traces_own_statement(save):
    [row] = read_traces(save([{"nums": [1, 2], "target": 3, "trace": TRACE}]))
    assert (row["nums"], row["target"]) == ([1, 2], 3)


def test_a_trace_that_states_no_problem_keeps_its_place(save):
    rows = read_traces(save([{"trajectories": ["noise", END, TRACE]}]))
    assert [row["target"] for row in rows] == [None, None, 85]
    assert [row["search_path"] for row in rows] == ["noise", "", TRACE]


def test_a_trace_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(problem_files, "MAX_TRACE_CHARACTERS", 10)
    with pytest.raises(UserError, match="line 1: a trace of over 10 characters"):
        read_traces(save([{"trace": TRACE}]))


def test_published_files_read_whole(shared):
    puzzles = read_problems(shared / "public/game-of-24.csv", 24)
    assert len(puzzles) == 1362
    assert all(len(row["nums"]) == 4 and row["target"] == 24 for row in puzzles)
    problems = read_problems(shared / "public/countdown3-d1.jsonl")
    assert [len(row["nums"]) for row in problems] == [3] * 256
    path = shared / "countdown/paper-dataset.json"
    fields = ("nums", "target", "search_path")
    expected = [{key: row[key] for key in fields} for row in json.loads(path.read_text())]
    assert read_problems(path) == read_traces(path) == expected


@given(
    st.lists(st.integers(0, 10**6), min_size=2, max_size=6),
    st.integers(0, 10**6),
    st.sampled_from([",", ", ", " ", ";"]),
    st.sampled_from(["{}", "[{}]", "({})"]),
)
def test_problems_round_trip_as_text(save, nums, target, separator, brackets):
    cell = brackets.format(separator.join(map(str, nums)))
    assert read_problems(save(f'nums,target\n"{cell}",{target}\n')) == [
        {"nums": nums, "target": target}
    ]


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text("019 ,.e-[]'²٣")
    | st.just(TRACE),
    st.lists,
    max_leaves=6,
)


@given(
    st.dictionaries(st.sampled_from(["nums", "target", "input", "output", "trace"]), anything),
    st.sampled_from([read_problems, read_traces]),
)
def test_any_record_gives_a_row_or_a_user_error(save, record, read):
    with contextlib.suppress(UserError):
        assert len(read(save([record]))) == 1
