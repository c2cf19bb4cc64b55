"""Generated data sets, and the commands that write and score traces."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from random import Random

import datasets
import pytest

from sos_lightning.cli.main import prepare
from sos_lightning.errors import UserError
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.tasks.countdown import CountdownTask, Problem, random_problems
from sos_lightning.tasks.countdown.problem import HELD_OUT_TARGETS
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.countdown.steps import distinct_moves
from sos_lightning.tasks.search import dataset
from sos_lightning.tasks.search.dataset import generate_dataset, open_split, training_records
from sos_lightning.tasks.search.dataset_settings import Settings
from sos_lightning.tasks.search.records import Recorder
from sos_lightning.tasks.search.source import SPLITS
from sos_lightning.tasks.search.workers import ordered_map

FIXTURE = Path(__file__).parents[1] / "fixtures" / "v1" / "dataset"
SETTINGS = Settings.from_options(COUNTDOWN, numbers=3, count=4100, held_out_count=40)
TINY = Settings.from_options(COUNTDOWN, numbers=3, count=5, held_out_count=1)


def run(*line):
    return prepare(list(map(str, line)))()


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def problems(split):
    columns = split.to_dict()
    return list(map(Problem, map(tuple, columns["nums"]), columns["target"]))


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated") / "data"
    generate_dataset(folder, SETTINGS, workers=1)
    return folder


def test_plain_datasets_opens_every_split(folder):
    loaded = datasets.load_from_disk(folder)
    assert loaded.num_rows == dict(zip(SPLITS, (4100, 40, 40, 40), strict=True))
    columns = {"nums", "target", "solution", "strategy", "search_path", "solved", "explored"}
    assert set(loaded["train"].column_names) == columns


def test_no_problem_or_held_out_target_leaks_between_splits_or_seeds(folder, tmp_path):
    generate_dataset(tmp_path, replace(SETTINGS, seed=1, count=1000))
    first, second = ({s: problems(open_split(f, s)) for s in SPLITS} for f in (folder, tmp_path))
    assert first["train"][:1000] != second["train"]
    both = {split: first[split] + second[split] for split in SPLITS}
    for a, b in combinations(SPLITS, 2):
        assert not {p.key for p in both[a]} & {p.key for p in both[b]}
    for split in SPLITS:
        assert {p.target in HELD_OUT_TARGETS for p in both[split]} == {split == "test_targets"}
        assert split == "train" or len({p.key for p in first[split]}) == 40


@pytest.mark.slow
def test_the_data_is_the_same_for_any_number_of_workers(folder, tmp_path):
    generate_dataset(tmp_path, SETTINGS, workers=2)
    assert contents(tmp_path) == contents(folder)


def test_held_out_problems_do_not_depend_on_the_size_teacher_or_dialect(folder, tmp_path):
    generate_dataset(tmp_path, replace(SETTINGS, count=1, strategy="optimal", dialect="paper"))
    for split in SPLITS[1:]:
        assert problems(open_split(tmp_path, split)) == problems(open_split(folder, split))


def test_the_draw_and_the_teachers_give_the_rows_that_they_were_released_with():
    options = {"numbers": 4, "count": 300, "strategy": "mix", "dialect": "paper"}
    rows = list(training_records(Settings.from_options(COUNTDOWN, **options)))
    assert hashlib.md5(repr(rows).encode()).hexdigest() == "8f29b6c1088a54656a9a58452dd8c32c"


def needs_a_large_result(nums, target):
    if len(nums) == 1:
        return nums[0] != target
    onwards = (state for step, state in distinct_moves(tuple(nums)) if step.result < 200)
    return all(needs_a_large_result(state, target) for state in onwards)


@pytest.mark.parametrize(("large", "least", "most"), [(0, 1, 20), (0.5, 40, 70), (1, 85, 100)])
def test_the_share_of_problems_that_need_a_large_result_is_as_asked(large, least, most):
    options = {"numbers": [3, 4], "count": 100, "strategy": "optimal", "large": large}
    rows = list(training_records(Settings.from_options(COUNTDOWN, **options)))
    assert all(row["solved"] for row in rows)
    assert least <= sum(needs_a_large_result(row["nums"], row["target"]) for row in rows) <= most


def test_large_results_are_not_asked_of_problems_that_hardly_have_them():
    options = {"numbers": [2, 4, 5], "largest": 13, "count": 30, "large": 1}
    assert len(list(training_records(Settings.from_options(COUNTDOWN, **options)))) == 30


def test_teachers_with_commas_between_them_write_equal_shares():
    recorder, problem = Recorder(COUNTDOWN, "mix,optimal,optimal,blind-pruned"), Problem((3, 4), 7)
    names = Counter(recorder(problem, Random(seed))["strategy"] for seed in range(2000))
    shares = [names[name] / 2000 for name in ("optimal", "blind-pruned", "dfs-sum")]
    assert shares == pytest.approx([1 / 2, 1 / 4, 1 / 16], abs=0.03)


def test_training_problems_can_mix_sizes_and_ranges_and_held_out_ones_do_not(folder, tmp_path):
    mix = ["--numbers", 2, 3, "--largest", "[99, 30]", "--strategy", "optimal"]
    run("generate", *mix, "--count", 400, "--held-out-count", 40, "--out", tmp_path)
    train = problems(open_split(tmp_path, "train"))
    assert 150 < sum(len(problem.nums) == 2 for problem in train) < 250
    assert 170 < sum(max(problem.nums) <= 30 for problem in train) < 280
    assert problems(open_split(tmp_path, "validation")) == problems(
        open_split(folder, "validation")
    )


def test_problems_in_an_excluded_file_are_in_no_split(tmp_path):
    line = ["generate", "--numbers", 3, "--count", 300, "--held-out-count", 5]
    run(*line, "--out", tmp_path / "all")
    unwanted = [p for split in SPLITS for p in problems(open_split(tmp_path / "all", split))[:50]]
    file = tmp_path / "unwanted.jsonl"
    write_jsonl(file, [{"nums": p.nums[::-1], "target": p.target} for p in unwanted])
    run(*line, "--exclude", file, "--out", tmp_path / "rest")
    kept = [p.key for split in SPLITS for p in problems(open_split(tmp_path / "rest", split))]
    assert len(kept) == 315
    assert not set(kept) & {p.key for p in unwanted}


def test_score_passes_over_header_records_and_finds_a_completion(tmp_path):
    result = {"nums": [4, 6], "target": 24, "completion": "24 : 4 6 ; 4 * 6 24 24 goal"}
    (tmp_path / "r.json").write_text(json.dumps([{"settings": {}}, {"rate": [1.0]}, result]))
    summary = run("score", tmp_path / "r.json")
    assert (summary["traces"], summary["accuracy"]) == (1, 1)


def test_a_small_problem_space_gives_what_it_has_and_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(random_problems, "_PATIENCE", 3)
    summary = run("generate", "--numbers", 2, "--count", 50, "--out", tmp_path)
    assert summary["splits"]["train"]["rows"] == 50
    assert 20 < summary["splits"]["validation"]["rows"] < 1000
    assert "no more distinct problems" in capsys.readouterr().out


def test_a_folder_is_reused_with_the_same_settings_and_refused_with_others(folder, monkeypatch):
    monkeypatch.delattr(dataset, "_make_batch")
    assert generate_dataset(folder, SETTINGS)["splits"]["train"]["rows"] == 4100
    with pytest.raises(UserError, match="seed was 0 and is now 7"):
        generate_dataset(folder, replace(SETTINGS, seed=7))


def test_the_command_that_made_a_stored_data_set_reuses_it_whatever_the_default_dialect(tmp_path):
    stored = shutil.copytree(FIXTURE, tmp_path / "stored")
    line = ["generate", "--numbers", 3, "--count", 4, "--held-out-count", 1, "--out"]
    assert run(*line, stored)["settings"]["dialect"] == "compact"
    assert contents(stored) == contents(FIXTURE)
    assert run(*line, tmp_path / "new")["settings"]["dialect"] == "stack"


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_foreign_folder_is_refused_and_left_alone(tmp_path, name):
    (tmp_path / name).write_text("[]")
    with pytest.raises(UserError, match="not a generated data set"):
        generate_dataset(tmp_path, TINY)
    assert contents(tmp_path) == {Path(name): b"[]"}


def test_a_failure_half_way_leaves_nothing(tmp_path, monkeypatch):
    make_batch = dataset._make_batch

    def interrupted(settings, schema, chunk):
        if chunk.split == "test_inputs":
            raise KeyboardInterrupt
        return make_batch(settings, schema, chunk)

    monkeypatch.setattr(dataset, "_make_batch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        generate_dataset(tmp_path / "data", TINY)
    assert not list(tmp_path.iterdir())


def test_a_format_1_data_set_still_opens():
    task = CountdownTask("compact")
    assert [len(task.rows(FIXTURE, split)) for split in ("train", "validation", "test")] == [
        4,
        1,
        1,
    ]
    for row in task.rows(FIXTURE, "train"):
        verdict = task.verdict(row, task.demonstration(row))
        assert (verdict.solved, verdict.explored) == (row["solved"], row["explored"])


def test_a_newer_or_damaged_data_set_is_refused_by_name(tmp_path):
    copy = shutil.copytree(FIXTURE, tmp_path / "data")
    os.truncate(next((copy / "train").glob("*.arrow")), 900)
    with pytest.raises(UserError, match=r"train split .* is damaged"):
        open_split(copy, "train")
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps({**manifest, "format_version": 99}))
    with pytest.raises(UserError, match="format_version 99"):
        open_split(copy, "validation")


@pytest.mark.slow
def test_a_workers_error_or_death_reaches_the_caller():
    with pytest.raises(ValueError, match="invalid literal"):
        list(ordered_map(int, ["1", "x"], workers=2))
    with pytest.raises(UserError, match="worker process died"):
        list(ordered_map(os._exit, [1, 1], workers=2))


WAITING_PARENT = """
import time
from sos_lightning.tasks.search.workers import ordered_map
try:
    for _ in ordered_map(time.sleep, [0, 600, 600], workers=2):
        print("working", flush=True)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
@pytest.mark.parametrize("stop", ["kill the parent", "ctrl-c"])
def test_workers_end_with_their_parent_and_with_no_traceback(stop):
    parent = subprocess.Popen(
        [sys.executable, "-c", WAITING_PARENT],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A test run in the background inherits an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    assert parent.stdout.readline() == b"working\n"
    if stop == "ctrl-c":
        os.killpg(parent.pid, signal.SIGINT)
    else:
        parent.kill()
    # The pipes close only when every process that holds them has gone.
    printed, errors = parent.communicate(timeout=120)
    assert printed == b""
    assert b"Traceback" not in errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--numbers 8 --count 5", "numbers must be from 2 to 7"),
        ("--numbers 3", "--count"),
        ("--numbers 3 --count 5 --seed -1", "seed"),
        ("--numbers 3 --count 5 --strategy dfs", "unknown strategy"),
        ("--numbers 3 --count 5 --held-out-targets 5,20", "held_out_targets"),
        ("--numbers 3 --count 5 --target 24", "--target"),
        ("--problems p.csv --count 5", "--count does not go with"),
        ("--problems out", "would replace"),
    ],
)
def test_a_wrong_option_is_named_before_any_work(arguments, cause):
    with pytest.raises(UserError, match=cause):
        prepare(["generate", *arguments.split(), "--out", "out"])


@pytest.mark.parametrize("dialect", ["paper", "compact"])
def test_given_problems_are_traced_and_scored_in_order_unsolvable_ones_too(tmp_path, dialect):
    source, traces, verdicts = (tmp_path / name for name in ("p.csv", "t.jsonl", "v.jsonl"))
    source.write_text("nums\n4 6\n1 1 1\n2 3 4\n")
    options = ["--target", 24, "--strategy", "optimal", "--dialect", dialect, "--out", traces]
    summary = run("generate", "--problems", source, *options)
    assert summary == {"problems": 3, "solved": 2, "unsolvable": 1}
    assert [row["nums"] for row in lines(traces)] == [[4, 6], [1, 1, 1], [2, 3, 4]]

    assert run("score", traces, "--out", verdicts)["accuracy"] == pytest.approx(2 / 3)
    found = [(v["solved"], v["solved_published"], v["explored"]) for v in lines(verdicts)]
    assert found == [(True, True, 1), (False, False, 0), (True, True, 2)]


def test_a_trace_that_states_no_problem_is_unsolved_not_dropped(tmp_path):
    traces = ["nonsense", "<|endoftext|> 24 : 4 6 ; 4 * 6 24 24 goal <|endoftext|>"]
    (tmp_path / "t.json").write_text(json.dumps({"trajectories": traces}))
    run("score", tmp_path / "t.json", "--out", tmp_path / "v.jsonl")
    found = [(v["solved"], v["errors"]["formatting"]) for v in lines(tmp_path / "v.jsonl")]
    assert found == [(False, 1), (True, 0)]


def test_scoring_imports_no_heavy_library():
    code = "import sys, sos_lightning.cli.score; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "transformers", "datasets", "numpy"} & set(modules)
