import re
import shutil

import pytest

from sos_lightning.errors import UserError
from sos_lightning.evaluation.statistics import accuracy
from sos_lightning.files.atomic import write_json, write_jsonl
from sos_lightning.report import compare_arms, keep_records
from sos_lightning.report.comparing import contests
from sos_lightning.report.groups import read_groups, title
from sos_lightning.report.trials import trials


def gap(folders, label, baseline):
    (contest,) = contests(trials(read_groups(folders)))
    labels = [entry.label for entry in contest.entries]
    return contest.differences[labels.index(baseline)][labels.index(label)]


def test_any_two_stages_are_paired_by_problem_whatever_their_order(make_run):
    folders = [make_run(solved=6, problems=10, control=[0, 7])]
    assert gap(folders, "after", "before").evidence == "by problem: 5 gained, 0 lost, p = 0.062"
    against_control = gap(folders, "after", "control")
    assert against_control.evidence == "by problem: 5 gained, 1 lost, p = 0.22"
    assert against_control.estimate.mean == pytest.approx(0.4)
    assert against_control.estimate.interval == pytest.approx((-0.0883, 0.7550), abs=1e-4)


def test_pairing_by_seed_finds_a_gap_that_overlapping_intervals_hide(make_run, tmp_path):
    for seed, (worse, better) in enumerate([(4, 6), (10, 13), (16, 18)]):
        make_run(f"all/a{seed}", seed, lambda_=1, solved=worse, problems=20)
        make_run(f"all/b{2 - seed}", seed, lambda_=2, solved=better, problems=20)
    found = gap([tmp_path / "all"], "b0 + b1 + b2: after", "a0 + a1 + a2: after")
    assert found.evidence == "by seed: +10.0, +15.0, +10.0"
    assert found.estimate.interval == pytest.approx((0.045, 0.188), abs=1e-3)
    assert found.sign == 1


def test_a_recorded_test_serves_when_the_traces_are_gone(make_run):
    folders = [make_run(solved=6, problems=10, control=[7])]
    whole = gap(folders, "before", "after")
    shutil.rmtree(folders[0] / "lines")
    assert gap(folders, "before", "after") == whole
    unpaired = gap(folders, "after", "control")  # though its accuracy is that of `before`
    assert (unpaired.estimate.interval, unpaired.evidence[:11]) == (None, "not paired:")


def test_models_on_different_problems_are_not_paired(make_run):
    folders = [make_run("a"), make_run("b", lambda_=2)]
    path = folders[1] / "lines/after.jsonl"
    path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))
    assert gap(folders, "b: after", "a: before").evidence == "not paired: their problems differ"


def test_two_test_stages_on_their_own_are_paired_by_prompt(make_text_run):
    folder = make_text_run("The film", " was dull", " was fine")
    found = gap([folder / "before", folder / "after"], "after", "before")
    assert (found.estimate.mean, found.evidence) == (0.5625, "by prompt, over 2")


def test_evaluations_of_a_task_that_is_no_puzzle_are_paired_and_shown(tmp_path, summarize, page):
    write_json((folder := tmp_path / "sums") / "stages.json", {"format_version": 1, "stages": {}})
    for stage, right in [("before", 1), ("after", 3)]:
        answers = [
            {
                "rendered_prompt": f"{n} + 1",
                "responses": [stage],
                "rewards": [n * right / 8],
                "solved": n < right,
            }
            for n in range(4)
        ]
        write_jsonl(folder / f"{stage}.jsonl", answers)
        figures = accuracy([answer["solved"] for answer in answers])
        summarize(
            folder, stage, task="a.Task", problems=4, score=1.5 * right / 8, metrics={}, **figures
        )
    keep_records([folder], tmp_path / "kept")
    for given in (folder, tmp_path / "kept"):
        reward, share = (c.differences[0][1] for c in contests(trials(read_groups([given]))))
        assert reward.estimate.interval == pytest.approx((-0.1386, 0.8886), abs=1e-4)
        assert share.evidence == "by problem: 2 gained, 0 lost, p = 0.5"
    assert "3 + 1" in page(folder)


def test_a_folder_of_runs_is_grouped_by_seed_and_named_for_its_experiment(make_run, tmp_path):
    for seed in range(3):
        folder = make_run(f"trial/run/seed={seed}", seed)
    (folder / "results.json").unlink()  # the last seed has not reached its evaluations
    write_json(folder / "stages.json", {"format_version": 1, "stages": {}})
    for given in (tmp_path / "trial", tmp_path / "trial/run"):
        (group,) = read_groups([given])
        assert (title([given]), group.name, len(group.runs)) == ("trial", "trial", 3)


def test_a_sweeps_arms_are_tabled_against_the_first(make_run, summarize, tmp_path):
    runs = {f"arm={a},seed={s}": {"arm": a, "seed": str(s)} for a in "ba" for s in range(3)}
    write_json(tmp_path / "sweep.json", {"format_version": 1, "runs": runs})
    for name, solved in zip(runs, [9, 10, 11, 11, 13, 13], strict=True):
        make_run(name, runs[name]["seed"], runs[name]["arm"], solved, problems=20)
    assert [" ".join(line.split()) for line in compare_arms(tmp_path)] == [
        "after: accuracy on 20 problems, 3 numbers, verified strictly",
        "arm seeds accuracy (95% interval) against b, in points",
        "b 3 50.0% (37.6% to 62.4%)",
        "a 3 61.7% (47.3% to 76.0%) +11.7 (+4.5 to +18.8) by seed: +10.0, +15.0, +10.0",
    ]

    for seed in (1, 2):  # a stage that ran once is one seed
        summarize(tmp_path / f"arm=b,seed={seed}", "before", {"shared_with": "arm=b,seed=0"})
    before = [t for t in trials(read_groups([tmp_path])) if t.first.name == "before"]
    assert [len(trial.seeds) for trial in before] == [1, 3]


def test_unknown_rewards_are_left_out_of_a_pairing_and_of_kept_records(tmp_path, page):
    for name, rewards in [("a", [1, None, 0, 0]), ("b", [0, 1, None, 1])]:
        lines = [
            {"rendered_prompt": str(n), "responses": [name], "rewards": [r]}
            | {"solved": r if r is None else r > 0}
            for n, r in enumerate(rewards)
        ]
        write_jsonl(tmp_path / "own" / f"{name}.jsonl", lines)
    keep_records([tmp_path / "own"], tmp_path / "kept")
    for folder in (tmp_path / "own", tmp_path / "kept"):
        assert gap([folder], "b", "a").evidence == "by problem: 1 gained, 1 lost, p = 1"
        assert re.search("66.7%.*reward unknown", page(folder), re.DOTALL)


def test_a_recipes_label_names_its_stage(make_run, summarize):
    summarize(folder := make_run(control=[1]), "control", {"label": "No RL (control)"})
    assert "1 gained, 1 lost" in gap([folder], "No RL (control)", "before").evidence


def test_kept_records_are_two_files_a_run_and_keep_every_pairing(make_run, make_text_run, tmp_path):
    run, text = make_run(solved=6, problems=10, control=[0, 7]), make_text_run("a", "b", "c")
    keep_records([run, text], kept := tmp_path / "kept")
    files = sorted(path.relative_to(kept).as_posix() for path in kept.rglob("*.*"))
    assert files == [f"{r}/{f}" for r in ("run", "text") for f in ("records.jsonl", "results.json")]
    assert (kept / "run/results.json").read_bytes() == (run / "results.json").read_bytes()
    assert gap([kept / "run"], "after", "control") == gap([run], "after", "control")
    assert gap([kept / "text"], "after", "before") == gap([text], "after", "before")
    ours, theirs = (read_groups([folder])[0].runs[0] for folder in (kept / "run", run))
    assert ours.settings == theirs.settings
    assert ours.stages["apa"].metrics == theirs.stages["apa"].metrics

    before = (kept / "run/records.jsonl").read_bytes()
    keep_records([kept], kept)
    assert (kept / "run/records.jsonl").read_bytes() == before


def test_keeping_refuses_an_unfinished_run_and_a_runs_own_folder(make_run, tmp_path):
    run = make_run()
    with pytest.raises(UserError, match="another folder"):
        keep_records([run], run)
    (run / "results.json").unlink()
    with pytest.raises(UserError, match="unfinished"):
        keep_records([run], tmp_path / "kept")
    assert not (tmp_path / "kept").exists()
