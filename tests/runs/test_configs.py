"""From config files and flags to settings."""

import json
from pathlib import Path

import pytest
import torch

from sos_lightning.errors import UserError
from sos_lightning.files.settings import dump_yaml, flatten, read_yaml
from sos_lightning.runs.lightning_cli import build_task
from sos_lightning.runs.plan import make_plan
from sos_lightning.runs.recipe import read_recipe
from sos_lightning.runs.settings import ROOT, get
from sos_lightning.training import ReferenceSwap
from tests import toys

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("ignore:Light")]
OPTIONS = {"a": "007", "b": "no", "c": "[0-9]", "d": "Answer: yes", "e": "1e3", "f": 1e-3, "g": 7}


class Listening(toys.WriteA):
    def __init__(self, options: dict[str, object] | None = None, stop: list[str] = ()):
        super().__init__()
        self.options, self.stop = options, stop


LISTENING = "tests.runs.test_configs.Listening"


def plan(text, *flags, name="mine.yaml", encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return make_plan("fit", ["--config", name, *flags])


def changes(first, second):
    first, second = flatten(first.settings), flatten(second.settings)
    return {key: value for key, value in second.items() if first[key] != value and key != ROOT}


def test_a_config_changes_its_bases_only_where_it_says():
    Path("sub").mkdir()
    shipped = plan("base: countdown3/apa", name="sub/first.yaml")
    mine = plan("base: first\nmodel: {loss: {lambda_: 3}}", "--data.passes=2", name="sub/next.yaml")
    assert changes(shipped, mine) == {
        "model.init_args.loss.init_args.lambda_": 3,
        "data.init_args.passes": 2,
    }


@pytest.mark.parametrize("folder", ["countdown3", "countdown4", "maze"])
def test_a_folders_two_stages_generate_one_data_set_between_them(folder):
    first, second = (
        get(make_plan("fit", [f"--config={folder}/{name}"]).settings, "data.init_args.generate")
        for name in ("pretrain", "apa")
    )
    assert first == second


def test_a_copied_config_rests_on_the_copied_base():
    toys.command("configs", "--out", "mine")
    base = Path("mine/countdown3/rl.yaml")
    base.write_text(base.read_text().replace("passes: 1", "passes: 5"))
    settings = make_plan("fit", ["--config=mine/countdown4/apa.yaml"]).settings
    assert get(settings, "data.init_args.passes") == 5


def test_a_checkpoints_settings_outlast_a_base_of_another_class():
    trained = make_plan("fit", ["--config=countdown3/star", "--data.threshold=-1"])
    stored = {"format_version": 1, "optimizer_states": [], "run": {"settings": trained.settings}}
    torch.save(stored, "star.ckpt")
    again = make_plan("fit", ["--config=countdown3/star", "--ckpt_path=star.ckpt"])
    assert changes(trained, again) == {"ckpt_path": "star.ckpt"}


def test_a_part_in_a_file_of_its_own_is_found_beside_its_config():
    Path("sub").mkdir()
    Path("sub/task.yaml").write_text("{class_path: tests.toys.WriteA, init_args: {count: 3}}")
    mine = plan("base: countdown3/rl\nmodel: {task: task.yaml}", name="sub/mine.yaml")
    assert mine.cli.model.task.count == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("base: nothing", "mine.yaml: base: there is no config file nothing"),
        ("base: [a, b]", "one config's name"),
        ("base: countdown3/rl\ntrainer: 5", "`trainer` must hold settings"),
        ("base: other", "its own base"),
        ("trainer: {}\nseed_everything: 1\ntrainer: {}", "line 3 repeats the key 'trainer'"),
    ],
)
def test_a_wrong_config_is_named(text, cause):
    Path("other.yaml").write_text("base: mine")
    with pytest.raises(UserError, match=cause):
        plan(text)


def test_utf16_and_empty_sections_change_nothing():
    odd = "# Größe\r\nbase: countdown3/rl\r\ntrainer:\r\nmodel:\r\n  init_args:\r\n"
    odd += "    policy:\r\n    sampling:\r\n    kl:\r\n    whiten:\r\n"
    assert not changes(plan("base: countdown3/rl"), plan(odd, encoding="utf-16"))


def test_quoted_text_stays_text_through_saving_and_a_quoted_number_is_still_one():
    task = {"class_path": LISTENING, "init_args": {"options": OPTIONS, "stop": ["1e3", "09"]}}
    text = json.dumps({"base": "countdown3/rl", "model": {"task": task}, "data": {"passes": "2"}})
    first = plan(text, '--model.task.options.h="1.10"', "--model.task.options.i=1.10")
    for each in (first, plan(dump_yaml(first.settings))):
        assert each.cli.model.task.options == OPTIONS | {"h": "1.10", "i": 1.1}
        assert each.cli.model.task.stop == ["1e3", "09"]
        assert get(each.settings, "data.init_args.passes") == 2


@pytest.mark.parametrize(
    "text",
    ["It costs ${price}", r"\${x} ${", "???", "{question}", "Answer: yes", "a # b", "- x", " 7 "],
)
def test_a_tasks_text_stays_text_from_a_config_a_flag_and_a_recipe(text):
    task = {"class_path": LISTENING, "init_args": {"options": {"a": text}, "stop": [text]}}
    config = json.dumps({"base": "countdown3/rl", "model": {"task": task}})
    first = plan(config, f"--model.task.options.b={text}")
    stage = {"command": "fit", "config": "mine.yaml", "model.task.options.b": text}
    staged = make_plan("fit", recipe(json.dumps({"stages": {"one": stage}}))[1:])
    for each in (first, staged, plan(dump_yaml(first.settings))):
        options, stop = each.cli.model.task.options, each.cli.model.task.stop
        assert (options, stop) == ({"a": text, "b": text}, [text])
        assert type(options["a"]) is type(stop[0]) is str


def test_text_stays_text_in_the_task_that_a_model_records():
    task = build_task({"class_path": LISTENING, "init_args": {"options": OPTIONS}})
    assert task.options == OPTIONS


def test_a_reference_sees_flags_and_defaults_in_a_task_too():
    flags = ["--model.task.budget=${data.init_args.group_size}", "--data.passes=${.rollouts}"]
    made = plan("base: countdown3/rl", *flags, "--data.rollouts=64", "--seed_everything=3")
    assert (made.cli.model.task.budget, made.cli.datamodule.passes) == (1, 64)
    assert made.cli.datamodule.generate["seed"] == 3


def test_a_list_or_a_free_mapping_is_replaced_whole_and_a_dotted_key_changes_one_entry():
    callbacks = "trainer: {callbacks: [{class_path: ReferenceSwap, init_args: {patience: 7}}]}"
    text = f"base: countdown3/apa\ndata: {{generate: {{numbers: 4, count: 9}}}}\n{callbacks}"
    made = plan(text, "--data.generate.count=5", "--trainer.callbacks.mode=min")
    assert made.cli.datamodule.generate == {"numbers": 4, "count": 5}
    swap = made.cli.callbacks()[0]
    assert (swap.patience, swap.mode, swap.min_delta) == (7, "min", ReferenceSwap().min_delta)


def test_the_devices_that_a_run_stored_as_text_are_those_of_the_flag():
    stored = plan("base: countdown3/rl\ntrainer: {devices: '2'}")
    assert not changes(stored, plan("base: countdown3/rl", "--trainer.devices=2"))


@pytest.mark.parametrize(
    ("flags", "key"),
    [("--model.help RLModule", "whiten"), ("--config=countdown3/rl --model.loss.help PPO", "clip")],
)
def test_help_describes_a_class(capsys, flags, key):
    with pytest.raises(SystemExit):
        make_plan("fit", flags.split())
    assert f".{key} " in capsys.readouterr().out


def test_a_quoted_list_or_mapping_is_read_where_the_setting_takes_no_text():
    model = {
        "task": {"class_path": LISTENING, "init_args": {"options": {"a": "[0.9, 0.95]"}}},
        "optimizer": {"init_args": {"betas": "[0.9, 0.95]"}},
        "policy": {"lora": "{r: 4}"},
    }
    made = plan(json.dumps({"base": "countdown3/rl", "model": model}))
    assert get(made.settings, "model.init_args.optimizer.init_args.betas") == [0.9, 0.95]
    assert made.cli.model.spec.lora == {"r": 4}
    assert made.cli.model.task.options == {"a": "[0.9, 0.95]"}


def test_a_flag_that_repeats_a_key_is_refused():
    with pytest.raises(UserError, match=r"--model.kl: .*repeats the key 'horizon'"):
        plan("base: countdown3/rl", "--model.kl={horizon: 1, horizon: 2}")


def test_an_option_that_looks_like_a_part_of_the_config_is_left_alone():
    Path("sub").mkdir()
    Path("sub/rules.yaml").write_text("a: 1")
    options = {"file": "rules.yaml", "kl": None}
    task = {"class_path": LISTENING, "init_args": {"options": options}}
    made = plan(json.dumps({"base": "countdown3/rl", "model": {"task": task}}), name="sub/m.yaml")
    assert made.cli.model.task.options == options


def test_parsing_a_line_does_not_seed_the_process():
    before = torch.initial_seed()
    assert plan("base: countdown3/rl\nseed_everything: 4321").settings["seed_everything"] == 4321
    assert torch.initial_seed() == before


def test_a_config_can_monitor_the_kl_though_no_term_needs_a_reference():
    assert not plan("base: countdown3/awr").cli.model.needs_reference
    monitored = plan("base: countdown3/awr\ncheckpoint: {monitor: val/kl_to_initial}")
    assert monitored.cli.model.needs_reference


def test_a_checkpoint_of_weights_alone_says_what_it_is_good_for():
    torch.save({"format_version": 1, "state_dict": {}}, "weights.ckpt")
    for command, advice in (("fit", "model.policy.path"), ("validate", "give --config")):
        with pytest.raises(UserError, match=advice):
            make_plan(command, ["--ckpt_path=weights.ckpt"])


def test_null_and_line_breaks_in_a_flag_arrive_as_they_are():
    flags = [
        f"--model.task={LISTENING}",
        r'--model.task.options={a: null, b: "x\ny", c: 1}',
        "--model.task.options.d=null",
        r"""--model.task.stop=["\n", "it's"]""",
        "--model.policy.config={model_type: gpt2}",
        "--model.policy.path=null",
    ]
    made = plan("base: countdown3/rl", *flags)
    options = {"a": None, "b": "x\ny", "c": 1, "d": None}
    assert made.cli.model.task.options == options
    assert get(made.settings, "model.init_args.task.init_args.options") == options
    assert (made.cli.model.task.stop, made.cli.model.spec.path) == (["\n", "it's"], None)


def test_a_printed_config_gives_the_same_settings(capsys):
    flags = [f"--model.task={LISTENING}", f"--model.task.options={json.dumps(OPTIONS)}"]
    with pytest.raises(SystemExit):
        plan("base: countdown3/rl", *flags, "--print_config")
    printed = capsys.readouterr().out
    assert "a: '007'\n" in printed
    assert not changes(plan(printed), plan("base: countdown3/rl", *flags))
    with pytest.raises(SystemExit):
        make_plan("fit", ["--print_config"])
    assert "max_epochs: null" in capsys.readouterr().out


def test_a_default_can_be_changed_without_naming_its_class():
    config = read_yaml(toys.write_config(Path("toy.yaml")))
    del config["model"]["init_args"]["optimizer"]
    plain = plan(dump_yaml(config)).cli.model
    config["model"]["init_args"]["advantage"] = {"init_args": {"lam": 0.5}}
    changed = plan(dump_yaml(config), "--model.loss.lambda_", "1.0", "--model.optimizer.lr=0.25")
    module = changed.cli.model
    assert (module.loss.lambda_, module.advantage.lam) == (1.0, 0.5)
    assert (type(module.loss), type(module.advantage)) == (type(plain.loss), type(plain.advantage))
    assert get(changed.settings, "model.init_args.optimizer.init_args.lr") == 0.25
    weights = [torch.nn.Parameter(torch.ones(1))]
    assert type(module.rates.make_optimizer(weights)) is type(plain.rates.make_optimizer(weights))
    assert plan("base: countdown3/ppo", "--model.loss.clip=0.1").cli.model.loss.clip == 0.1


def recipe(text, **overrides):
    Path("recipe.yaml").write_text(text)
    return read_recipe(Path("recipe.yaml"), overrides)[0].line(Path("out"))


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("arguments: [1.10, 12:30, no, '007', 2024-01-02]", "1.10 12:30 no 007 2024-01-02"),
        ("arguments: 5", "5"),
        ("arguments: ['${v}']", "1.50"),
        ("arguments:", ""),
        ("out: 1.10", "--out=1.10"),
    ],
)
def test_a_recipes_words_reach_the_command_as_typed(written, words):
    text = f"v: 1.50\nstages:\n  one:\n    command: sample\n    {written}"
    assert recipe(text) == ["sample", *words.split()]


def test_a_recipes_text_and_numbers_reach_a_config_as_they_are():
    text = f"""
    size: 1
    stages:
      one:
        command: fit
        config: countdown3/rl
        model.task: {LISTENING}
        model.task.options: {{a: "007", b: 1.0e-3, c: "${{size}}"}}
        model.task.options.d: "[0-9]"
        model.task.options.e: "no"
        model.schedule: "{{warmup: 0.5}}"
    """
    module = make_plan("fit", recipe(text, size="2")[1:]).cli.model
    assert module.task.options == {"a": "007", "b": 0.001, "c": 2, "d": "[0-9]", "e": "no"}
    assert module.rates.schedule.warmup == 0.5


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        ("{a: {command: score}, a: {command: solve}}", "repeats the key 'a'"),
        ("{a: {command: sample, arguments: [Q: why]}}", "stage a: `arguments` are a list of words"),
    ],
)
def test_a_wrong_recipe_is_named(stages, cause):
    with pytest.raises(UserError, match=cause):
        recipe(f"stages: {stages}")
