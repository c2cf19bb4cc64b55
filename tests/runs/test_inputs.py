"""A result belongs to its inputs: when one has changed, a run is refused or a stage redone."""

import json
import shutil
import sys
from pathlib import Path

import datasets
import pytest
import yaml
from safetensors.torch import load_file, save_file

from sos_lightning.errors import UserError
from sos_lightning.runs.inputs import changed, files_of, modules_of
from sos_lightning.training.fingerprints import digest, fingerprint, require_same_rows
from tests import toys
from tests.runs.processes import contents

pytestmark = pytest.mark.usefixtures("in_tmp_path")
REWARD = "def score(prompts, responses):\n    from prices import PRICE\n"
REWARD += "    return [PRICE] * len(responses)\n"
FIT = ["fit", "--config=mine.yaml", "--trainer.default_root_dir=run"]


@pytest.fixture(autouse=True)
def own_modules(in_tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(in_tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in ("paying", "prices"):
        sys.modules.pop(name, None)


def set_price(price):
    Path("prices.py").write_text(f"PRICE = {price}\n")
    sys.modules.pop("prices", None)


def replace_weights(folder):
    path = Path(folder, "model.safetensors")
    save_file({name: -w for name, w in load_file(path).items()}, path, {"format": "pt"})


@pytest.fixture
def config(finished):
    shutil.copytree(finished() / "model", "start")
    Path("paying.py").write_text(REWARD)
    set_price(1.0)
    words = toys.WORDS[1:]
    rows = [json.dumps({"prompt": f"{a} {b}"}) + "\n" for a in words[:6] for b in words]
    Path("prompts.jsonl").write_text("".join(rows))
    reward = {"class_path": "FunctionReward", "function": "paying.score"}
    task = {"class_path": "sos_lightning.tasks.text.TextTask", "reward": reward}
    settings = {
        "trainer": {"max_epochs": 1, "logger": False},
        "model": {"class_path": "RLModule", "task": task, "policy": {"path": "start"}},
        "data": {"class_path": "RolloutDataModule", "source": "prompts.jsonl", "rollouts": 2},
    }
    Path("mine.yaml").write_text(yaml.safe_dump(settings))


@pytest.mark.slow
@pytest.mark.usefixtures("config")
def test_an_edited_reward_is_refused_however_the_run_is_taken_up_and_nothing_is_lost():
    assert toys.command(*FIT)["last"]["val/reward"] == 1
    before, longer = contents(Path("run")), "--trainer.max_epochs=2"
    resumed = ["fit", "--ckpt_path=run/checkpoints/last.ckpt", longer]
    set_price(-77.0)
    for line in (FIT, [*FIT, longer], resumed):
        with pytest.raises(UserError, match=r"a change to the module prices \(.*prices\.py\)"):
            toys.command(*line)
    assert contents(Path("run")) == before
    assert toys.command(*resumed, "--trainer.default_root_dir=next")["best"]["val/reward"] == -77
    Path("run/inputs.json").unlink()  # the checkpoint knows too
    with pytest.raises(UserError, match="the module prices"):
        toys.command(*FIT)
    set_price("1.0  # as it was")
    assert toys.command(*FIT, longer)["steps"] == 2


@pytest.mark.slow
@pytest.mark.usefixtures("config")
def test_without_a_named_folder_an_edited_reward_starts_a_new_run():
    toys.command(*FIT[:2])
    set_price(-77.0)
    assert toys.command(*FIT[:2], "--trainer.max_epochs=2")["first"]["val/reward"] == -77
    assert len(list(Path("logs").iterdir())) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("config")
def test_a_replaced_starting_model_or_broken_data_is_refused_and_deleted_ones_are_not():
    results = toys.command(*FIT)
    replace_weights("start")
    with pytest.raises(UserError, match=r"a change to model\.policy\.path \(start\)"):
        toys.command(*FIT)
    shutil.rmtree("start")
    Path("prompts.jsonl").write_text('{"prompt": "a"}\n{"prompt": \n{"prompt": "b"}\n')
    with pytest.raises(UserError, match=r"prompts\.jsonl, line"):
        toys.command(*FIT)
    Path("prompts.jsonl").unlink()
    assert toys.command(*FIT)["last"] == results["last"]


@pytest.mark.slow
@pytest.mark.usefixtures("config")
def test_a_stage_is_redone_when_its_problems_model_or_reward_change_and_the_old_is_kept(capsys):
    measure = {"command": "evaluate", "config": "mine.yaml", "model": "start"}
    measure |= {"problems": "prompts.jsonl", "max-new-tokens": 2, "out": "${out}/scored.jsonl"}
    stages = {"measure": measure, "test": {"command": "test", "config": "mine.yaml"}}
    Path("recipe.yaml").write_text(yaml.safe_dump({"stages": stages}))

    def run():
        results = toys.command("run", "recipe.yaml", "--out=run")["runs"][0]["stages"]
        return results["measure"], results["test"]["metrics"], capsys.readouterr().out

    run()
    first = Path("run/scored.jsonl").read_bytes()
    assert run()[2].count("finished already") == 2
    set_price(-77.0)
    evaluated, tested, _ = run()
    assert evaluated["score"] == tested["test/reward"] == -77
    assert Path("run/superseded/1/scored.jsonl").read_bytes() == first
    kept = json.loads(Path("run/superseded/1/results.json").read_text())
    assert kept["stages"]["measure"]["score"] == 1
    with Path("prompts.jsonl").open("a") as file:
        file.write('{"prompt": "k k k"}\n')
    assert run()[0]["problems"] == 67
    replace_weights("start")
    assert "[measure] runs again, after a change to model (start)" in run()[2]


@pytest.mark.slow
@pytest.mark.usefixtures("config")
def test_an_edit_while_a_recipe_runs_is_not_taken_for_the_code_that_ran():
    Path("paying.py").write_text(f"{REWARD}open('prices.py', 'w').write('PRICE = 2.0')\n")
    stages = {"first": {"command": "fit"}, "second": {"command": "test"}}
    stages = {name: stage | {"config": "mine.yaml"} for name, stage in stages.items()}
    Path("recipe.yaml").write_text(yaml.safe_dump({"stages": stages}))
    with pytest.raises(UserError, match=r"the module prices .* changed while the recipe ran"):
        toys.command("run", "recipe.yaml", "--out=run")
    assert not Path("run/second").exists()


def test_every_module_that_the_users_code_can_import_is_an_input_and_none_is_run():
    sources = {
        "own/__init__.py": "raise SystemExit",
        "own/reward.py": "import json, torch, yaml\nfrom . import near\nfrom .deep.far import f",
        "own/near.py": "import importlib\ndef f(): importlib.import_module('late')",
        "own/deep/far.py": "from ..near import f",
        "own/unused.py": "",
        "late.py": "def broken(:",
    }
    for name, text in sources.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    settings = {"parts": [{"function": "own.reward:f"}], "optimizer": "torch.optim.AdamW"}
    names = [name.removeprefix("the module ") for name in modules_of(settings)]
    assert names == ["late", "own", "own.deep.far", "own.near", "own.reward"]


def test_a_module_on_a_path_that_the_users_code_adds_is_still_watched(monkeypatch):
    Path("lib").mkdir()
    Path("lib/hidden.py").write_text("A = 1")
    Path("paying.py").write_text("import sys\nsys.path.append('lib')\nimport hidden")
    with monkeypatch.context() as once_it_has_run:
        once_it_has_run.syspath_prepend("lib")
        recorded = modules_of({"function": "paying.f"})
    Path("lib/hidden.py").write_text("A = 2")
    assert "hidden" in changed(recorded, modules_of({"function": "paying.f"}))


def test_models_and_files_are_inputs_and_other_text_is_not(monkeypatch):
    monkeypatch.setattr("sos_lightning.runs.inputs.HF_HUB_CACHE", "hub")
    texts = {"judge/config.json": "{}", "words.txt": "a", "hub/models--a--b/refs/main": "1"}
    settings = {"reward": {"init_args": {"model": "judge", "words": "words.txt"}}, "path": "a/b"}
    settings["stop_strings"] = ["/", ".", "", "\0", "x" * 5000]
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    recorded = files_of(settings)
    Path("judge/README.md").write_text("A note")
    assert not changed(recorded, files_of(settings))
    for name in texts:
        Path(name).write_text("2")
    expected = "reward.model (judge) and reward.words (words.txt) and path (a/b)"
    assert changed(recorded, files_of(settings)) == expected


def test_a_data_sets_fingerprint_follows_its_rows_alone_and_the_first_kind_still_holds():
    rows = [{"nums": [1, 2], "text": "a"}, {"nums": [3], "text": None}, {"nums": [], "text": "c"}]
    whole = datasets.Dataset.from_list(rows)
    known = fingerprint(whole)
    assert fingerprint(datasets.Dataset.from_list(rows[::-1]).select([2, 1, 0])) == known
    regrouped = [rows[0] | {"nums": [1]}, rows[1] | {"nums": [2, 3]}, rows[2]]
    for other in (regrouped, [*rows[:2], rows[2] | {"text": "d"}]):
        assert fingerprint(datasets.Dataset.from_list(other)) != known
    stored = {"fingerprints": {"train": digest([digest(rows)]), "validation": known}}
    require_same_rows({"train": whole, "validation": whole}, stored, "data")
