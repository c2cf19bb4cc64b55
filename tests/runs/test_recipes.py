import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

from sos_lightning.cli import run
from sos_lightning.cli.main import prepare
from sos_lightning.errors import UserError
from sos_lightning.files.settings import flatten, read_yaml
from sos_lightning.files.shipped import CONFIGS
from sos_lightning.runs.plan import make_plan
from sos_lightning.runs.recipe import read_recipe
from sos_lightning.runs.runner import check_recipe
from sos_lightning.runs.stage import check_stage
from tests import toys

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.slow
def test_a_recipe_runs_every_stage_quietly_and_says_where_things_are(smoke):
    folder, done = smoke
    assert done.returncode == 0, done.stderr
    cut = r"warning: .* longer than the context of 64 tokens"  # which the recipe sets, for speed
    flat = "warning: (The starting model solves no|No trained model did|Round 5: Every reward is 0)"
    expected = re.compile(f"step |working |The model runs on |{cut}|{flat}")
    assert not [line for line in done.stderr.splitlines() if not expected.match(line)]
    assert "\r" not in done.stdout + done.stderr
    assert re.search(r"\nbefore +\d.*\nafter +\d", done.stdout)
    assert "run/report.html" in done.stdout
    results = json.loads((folder / "results.json").read_text())
    assert list(results["stages"]) == ["data", "pretrain", "before", "apa", "after"]
    best = (folder / "apa/model/model.safetensors").read_bytes()
    assert (folder / "model/model.safetensors").read_bytes() == best
    suggested = shlex.split(
        done.stdout.rpartition("sos-lightning")[2].replace("run/", f"{folder}/")
    )
    assert toys.command(*suggested)["explored"] > 0


@pytest.mark.slow
def test_each_set_of_problems_is_shown_under_its_own_teachers(smoke, capsys):
    measure = {"command": "evaluate", "model": f"{smoke[0]}/model", "problems": f"{smoke[0]}/data"}
    stages = {"first": measure, "second": measure | {}, "third": measure | {"limit": 3}}
    Path("recipe.yaml").write_text(yaml.safe_dump({"stages": stages}))
    results = toys.command("run", "recipe.yaml")["runs"][0]["stages"]
    first, third = (
        f"{results[name]['teachers']['within_limits']['accuracy']:.1%}"
        for name in ("first", "third")
    )
    expected = rf"\nteachers +{first}.*\nfirst .*\nsecond .*\nteachers +{third}.*\nthird "
    assert re.search(expected, capsys.readouterr().out)


@pytest.mark.slow
def test_plain_transformers_writes_the_traces_that_evaluate_reports(smoke):
    model = AutoModelForCausalLM.from_pretrained(smoke[0] / "model")
    tokenizer = AutoTokenizer.from_pretrained(smoke[0] / "model")
    for line in lines(smoke[0] / "after.jsonl")[:3]:
        written = model.generate(torch.tensor([tokenizer.encode(line["prompt"])]), max_length=64)
        assert written[0].tolist() == tokenizer.encode(line["trace"])


@pytest.mark.slow
def test_the_same_line_skips_finished_stages_and_other_settings_are_refused(demo_copy, capsys):
    results = (demo_copy / "results.json").read_text()
    toys.command("run", "smoke", "--out", demo_copy, "--data.count", "2000")
    assert capsys.readouterr().out.count("finished already") == 5
    with pytest.raises(UserError, match=r"data\.seed was '0' and is now '1'"):
        toys.command("run", "smoke", "--out", demo_copy, "--seed", "1")
    assert (demo_copy / "results.json").read_text() == results


@pytest.mark.slow
def test_a_stage_whose_outputs_were_deleted_runs_again_with_new_settings(demo_copy):
    shutil.rmtree(demo_copy / "apa")
    (demo_copy / "after.jsonl").unlink()
    toys.command(
        "run", "smoke", "--out", demo_copy, "apa.config=countdown3/ppo", "apa.trainer.max_epochs=1"
    )
    assert "train/clip_fraction" in toys.metrics(demo_copy / "apa")[-1]
    assert json.loads((demo_copy / "results.json").read_text())["stages"]["apa"]["steps"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--apa.model.loss.lambda_=0", "stage apa: APA's lambda_"),
        ("--apa.trainer.precision=16-true", "stage apa: trainer.precision"),
        ("--after.colour=red", "stage after: unrecognized arguments: --colour"),
        ("--steps=3", "unknown option --steps"),
        ("--seed=${nothing}", "nothing"),
        ("--sweep=apa.model.loss.lambda_=1,0", "lambda_"),
    ],
)
def test_a_mistake_in_any_stage_stops_before_the_first(flag, cause):
    with pytest.raises(UserError, match=cause):
        toys.command("run", "smoke", "--out", "run", flag)
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_checkpoint_finds_its_data_after_the_run_has_moved(demo_copy):
    measured = toys.command("validate", "--ckpt_path", demo_copy / "apa/checkpoints/last.ckpt")
    assert measured["metrics"]["val/errors"] == toys.metrics(demo_copy / "apa")[-1]["val/errors"]


@pytest.mark.slow
def test_problems_that_are_unsolvable_or_unlike_the_training_data_are_counted(smoke, capsys):
    Path("problems.csv").write_text(
        "nums,target\n1 1 1,50\n500 450 1,50\n6 7 8 9,24\n10 20 20,50\n"
    )
    summary = toys.command("evaluate", "--model", smoke[0] / "model", "--problems", "problems.csv")
    assert (summary["unsolvable"], summary["outside_training_range"]) == (1, 2)
    assert "3 numbers from 1 to 99" in capsys.readouterr().out


@pytest.mark.slow
def test_the_paper_dialect_trains_from_a_file_and_evaluates(smoke):
    rows = [{"nums": [a, b], "target": a + b} for a in range(5, 25) for b in range(5, a)]
    Path("problems.json").write_text(json.dumps(rows))
    toys.command(
        "generate",
        "--problems=problems.json",
        "--strategy=dfs-sum",
        "--dialect=paper",
        "--out=traces.jsonl",
    )
    shared = ["--model.task.dialect=paper", "--data.source=traces.jsonl", "--data.batch_size=8"]
    toys.command(
        "fit",
        "--config=countdown3/pretrain",
        *shared,
        "--trainer.max_steps=60",
        "--trainer.default_root_dir=a",
    )
    rl = ["fit", "--config=countdown3/apa", "--data.rollouts=8", "--trainer.max_epochs=1", *shared]
    toys.command(*rl, "--model.policy.path=a/model", "--trainer.default_root_dir=b")
    toys.command("evaluate", "--model=b/model", "--problems=problems.json", "--out=out.jsonl")
    assert lines("out.jsonl")[0]["trace"].startswith(
        "<|endoftext|>Current State: 11:[6, 5], Operations: []\nExploring Operation: "
    )
    with pytest.raises(UserError, match="writes the compact dialect"):
        toys.command(*rl, "--model.policy.path", smoke[0] / "model")


@pytest.mark.slow
def test_a_sweep_runs_each_value_and_can_grow(capsys):
    config = toys.write_config(Path("toy.yaml"))
    train = {"command": "fit", "config": str(config), "seed_everything": "${seed}"}
    train["trainer.logger"] = False
    stages = {"train": train | {"trainer.max_epochs": 1}, "after": train | {"command": "test"}}
    Path("recipe.yaml").write_text(yaml.safe_dump({"seed": 0, "stages": stages}, sort_keys=False))
    toys.command("run", "recipe.yaml", "--out=sweep", "--sweep=seed=0,1")
    capsys.readouterr()
    runs = toys.command("run", "recipe.yaml", "--out=sweep", "--sweep", "seed=1,2")["runs"]
    assert capsys.readouterr().out.count("finished already") == 2
    assert runs[0] != runs[1]
    assert list(json.loads(Path("sweep/sweep.json").read_text())["runs"]) == [
        "seed=0",
        "seed=1",
        "seed=2",
    ]
    assert Path("sweep/seed=2/after/samples.jsonl").is_file()
    assert "test/kl_to_initial" not in runs[0]["stages"]["after"]["metrics"]  # it has no history
    assert "3 seeds" in Path("sweep/report.html").read_text()


def test_a_copied_recipe_uses_the_copied_configs():
    toys.command("configs", "--out", "mine")
    stages = read_recipe(Path("mine/recipes/demo.yaml"), {})
    assert stages[1].options["config"] == "mine/demo/pretrain.yaml"
    prompts = read_recipe(Path("mine/recipes/sentiment.yaml"), {})[0].options["data.source"]
    assert Path(prompts).samefile("mine/sentiment/openings.txt")
    with pytest.raises(UserError, match="not empty"):
        toys.command("configs", "--out", "mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(CONFIGS.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_everything_that_ships_passes_its_checks_and_resolves_as_written(path):
    if path.parent.name == "recipes":
        stages = read_recipe(path, {})
        if path.stem == "search":
            stages = run.parse(["search", "--puzzle=queens"]).runs[""]
        assert list(check_recipe(stages, Path("out"), prepare)) == list(read_yaml(path)["stages"])
        made = set()
        for stage in stages:  # what a stage reads under the run's folder, an earlier one wrote
            made |= {output.parts[1]} if (output := stage.output(Path("<out>"))) else set()
            assert (
                set(re.findall(r"<out>/([^/\s\"]+)", " ".join(stage.line(Path("<out>"))))) <= made
            )
    elif read_yaml(path).keys() == {"model"}:  # a model alone: those that build on it are checked
        bases = [read_yaml(other).get("base") for other in path.parent.glob("*.yaml")]
        assert f"{path.parent.name}/{path.stem}" in bases
    else:
        plan = make_plan("fit", ["--config", f"{path.parent.name}/{path.stem}"])
        check_stage(plan)
        resolved, written = flatten(plan.settings), flatten(read_yaml(path))
        own = {key: value for key, value in written.items() if "${" not in str(value)}
        own = {key: value for key, value in own.items() if key in resolved and value is not None}
        assert own
        assert {key: resolved[key] for key in own} == own


def test_help_imports_no_heavy_library():
    code = "import sys, sos_lightning.cli.main; print({'torch', 'numpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_a_reward_that_fails_mid_run_is_named_and_leaves_a_good_checkpoint(finished, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    code = "calls = iter(range(3, -1, -1))\ndef f(p, r): return [1 / next(calls)] * len(r)"
    Path("tiring.py").write_text(code)
    reward = ["--model.task.reward=FunctionReward", "--model.task.reward.function=tiring.f"]
    sizes = ["--data.rollouts=4", "--trainer.check_val_every_n_epoch=1"]
    with pytest.raises(UserError, match=r"reward tiring\.f raised ZeroDivisionError"):
        toys.command(
            *["fit", "--config=sentiment/ppo", f"--model.policy.path={finished() / 'model'}"],
            *[*reward, *sizes, "--trainer.default_root_dir=run"],
        )
    assert toys.checkpoint(Path("run"))["global_step"] == 1


@pytest.mark.slow
def test_a_stage_is_not_trained_again_underneath_a_later_one(demo_copy):
    shutil.rmtree(demo_copy / "pretrain")
    with pytest.raises(UserError, match="lost stage pretrain, on which apa"):
        toys.command("run", "smoke", "--out", demo_copy)


@pytest.mark.slow
def test_a_stage_takes_switches_and_quoted_arguments(smoke, capsys):
    stage = {"command": "solve", "model": str(smoke[0] / "model"), "target": 17, "paper": True}
    Path("recipe.yaml").write_text(yaml.safe_dump({"stages": {"one": stage}}))
    toys.command("run", "recipe.yaml", "--one.arguments=13 14 5")
    assert "Current State: 17:[13, 14, 5]" in capsys.readouterr().out
    with pytest.raises(UserError, match="No closing quotation"):
        toys.command("run", "recipe.yaml", "--out=other", "--one.arguments=it's")


@pytest.mark.slow
def test_a_stage_without_an_output_does_not_hold_on_to_deleted_ones():
    data = {"command": "generate", "numbers": 2, "count": 5, "held-out-count": 1, "out": "${out}/a"}
    Path("traces.jsonl").write_text('{"nums": [1, 2], "target": 3, "search_path": "fail"}')
    stages = {"data": data, "score": {"command": "score", "arguments": ["traces.jsonl"]}}
    Path("recipe.yaml").write_text(yaml.safe_dump({"stages": stages}, sort_keys=False))
    toys.command("run", "recipe.yaml", "--out=run")
    shutil.rmtree("run/a")
    (results,) = toys.command("run", "recipe.yaml", "--out=run", "--data.count=7")["runs"]
    assert results["stages"]["data"]["splits"]["train"]["rows"] == 7


@pytest.mark.slow
def test_one_commands_folder_is_not_taken_for_anothers(finished):
    flags = ["--config", finished().parent / "toy.yaml", "--trainer.default_root_dir=run"]
    toys.command("validate", *flags)
    for command in ("fit", "test"):
        with pytest.raises(UserError, match="holds the results of `validate`"):
            toys.command(command, *flags)
