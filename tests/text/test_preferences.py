"""Chats, reward models and DPO, through the training loop."""

import json

import pytest
import torch
import transformers
import yaml
from torch.nn.functional import logsigmoid
from torch.testing import assert_close

from sos_lightning.cli import pairs
from sos_lightning.errors import UserError
from sos_lightning.models import PolicySpec
from sos_lightning.rollout import Sampling
from sos_lightning.tasks.text import ClassifierReward, Reward, TextTask
from sos_lightning.training import (
    DPOModule,
    PreferenceDataModule,
    RewardModule,
    RolloutDataModule,
    SupervisedModule,
)
from tests import toys

WORDS = ["a", "film", "very"]
PROMPTS = [f"{a} {b} {c}" for a in WORDS for b in WORDS for c in WORDS]
PAIRS = [
    {
        "prompt": prompt,
        "chosen": "very " * (at % 3) + "good",
        "rejected": "bad" + " film" * (at % 2),
    }
    for at, prompt in enumerate(PROMPTS)
]


def save(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


@pytest.fixture
def policy(tmp_path, make_tokenizer):
    make_tokenizer("<s> $A").save_pretrained(tmp_path / "tokenizer")
    config = {"model_type": "llama", **toys.CONFIGS["llama"]}
    return {"config": config, "tokenizer": str(tmp_path / "tokenizer"), "execution": "float32"}


def built(kind, policy, task=None, **options):
    module = kind(task=task or TextTask(), policy=PolicySpec(**policy), **options)
    module.configure_model()
    return module


def log_probability(model, tokenizer, prompt, response):
    start, ids = len(tokenizer.encode(prompt)), tokenizer.encode(f"{prompt} {response} </s>")
    every = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return sum(every[at - 1, ids[at]] for at in range(start, len(ids)))


def test_dpos_loss_is_its_formula_however_the_batch_is_split(policy):
    module = built(DPOModule, policy, beta=0.3, micro_batch_tokens=30)
    with torch.no_grad():
        for weight in module.policy.parameters():
            weight.add_(0.1 * torch.randn_like(weight))

    def log_ratio(row, side):
        asked = (module.policy.tokenizer, row["prompt"], row[side])
        models = (module.policy.model, module.reference.model)
        return log_probability(models[0], *asked) - log_probability(models[1], *asked)

    margins = torch.stack([log_ratio(r, "chosen") - log_ratio(r, "rejected") for r in PAIRS[:6]])
    measured = module.measure_pairs(PAIRS[:6])
    assert_close(measured["loss"].sort().values, (-logsigmoid(0.3 * margins)).sort().values)
    assert measured["accuracy"].sum() == (margins > 0).sum()


@pytest.mark.slow
def test_dpo_raises_the_chosen_responses(policy, tmp_path):
    module = built(DPOModule, policy, TextTask(validation_fraction=0.3))
    data = PreferenceDataModule(
        source=save(tmp_path / "a.jsonl", PAIRS), batch_size=8, round_steps=9
    )
    logged = toys.fit(module, data, rounds=1).callback_metrics
    assert logged["val/accuracy"] == 1
    assert logged["val/loss"] < 0.65  # it starts at log 2


@pytest.mark.slow
@pytest.mark.parametrize("chat", [{}, {"system_prompt": "very"}])
def test_an_exported_reward_model_gives_the_scores_that_were_trained(policy, tmp_path, chat):
    policy["config"]["tie_word_embeddings"] = not chat
    task = {"class_path": "sos_lightning.tasks.text.TextTask"}
    task["init_args"] = {"validation_fraction": 0.3, **chat}
    data = {"source": save(tmp_path / "a.jsonl", PAIRS), "batch_size": 8, "round_steps": 12}
    config = {
        "trainer": {"max_epochs": 1, "logger": False},
        "checkpoint": {"monitor": "val/accuracy"},
        "model": {
            "class_path": "sos_lightning.training.RewardModule",
            "init_args": {"task": task, "policy": policy, "head_lr_factor": 10},
        },
        "data": {"class_path": "sos_lightning.training.PreferenceDataModule", "init_args": data},
    }
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(config))
    run = tmp_path / "run"
    results = toys.command(
        "fit", "--config", tmp_path / "a.yaml", "--trainer.default_root_dir", run
    )
    assert results["first"]["val/loss"] == pytest.approx(0.6931, abs=1e-4)
    assert (results["first"]["val/accuracy"], results["best"]["val/accuracy"]) == (0.5, 1)

    rows = TextTask(validation_fraction=0.3).rows(data["source"], "validation")
    reward, prompts = (
        ClassifierReward(str(run / "model"), output="logit"),
        [r["prompt"] for r in rows],
    )
    chosen, rejected = (
        torch.tensor(reward(prompts, [f" {row[side]}" for row in rows], rows).values)
        for side in ("chosen", "rejected")
    )
    loss = -logsigmoid(chosen - rejected).mean()
    assert loss.item() == pytest.approx(results["best"]["val/loss"], abs=1e-5)

    path = run / ("checkpoints/best.ckpt" if chat else "model")
    again = built(RewardModule, {"path": str(path), "execution": "float32"}, TextTask(**chat))
    assert_close(again.measure_pairs(rows)["loss"].mean(), loss)
    if not chat:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(run / "model")
        tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
        texts = [f"{row['prompt']} {row['chosen']}" for row in rows]
        assert_close(
            model(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0], chosen
        )


def test_a_pair_with_equal_sides_stops_the_run_before_it_trains(policy, tmp_path):
    source = save(tmp_path / "a.jsonl", [*PAIRS, PAIRS[0] | {"rejected": "good"}])
    module = built(RewardModule, policy, TextTask(validation_fraction=0.3, test_fraction=0))
    with pytest.raises(UserError, match=r"a.jsonl, line 28: chosen and rejected are the same"):
        toys.fit(module, PreferenceDataModule(source=source))
    assert not module.score_head.weight.any()


def test_a_chats_loss_is_transformers_own_on_the_assistants_turns(policy):
    module = built(SupervisedModule, policy, dropout=False)
    contents = zip(["user", "assistant"] * 2, ["a film", "good", "very", "bad film"], strict=True)
    messages = [{"role": role, "content": content} for role, content in contents]
    batch = module.demonstrations([{"prompt": messages[:-1], "messages": messages}])
    text = "<s> user a film </s> assistant good </s> user very </s> assistant bad film </s>"
    ids = torch.tensor([module.policy.tokenizer.encode(text, add_special_tokens=False)])
    labels = torch.full_like(ids, -100)
    labels[0, [6, 7, 12, 13, 14]] = ids[0, [6, 7, 12, 13, 14]]
    expected = module.policy.model(ids, labels=labels).loss
    assert_close(torch.cat(list(module.token_losses(batch))).mean(), expected)


@pytest.mark.slow
def test_rl_on_a_chat_stops_at_the_end_of_turn_and_tells_the_reward_ids_and_step(tmp_path):
    class Seen(Reward):
        def score(self, prompts, responses, rows):
            for text, row in zip(responses, rows, strict=True):
                seen.append((text, row["completion_ids"], row["trainer_state"].global_step))
            return [len(text) for text in responses]

    seen, tokenizer = [], toys.tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["j", "i"]})  # ids 10 and 9
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }} j {% endfor %}"
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    rows = [{"prompt": [{"role": "user", "content": word}]} for word in "abcdefgh"]
    module = toys.rl_module(
        toys.spec(tokenizer=str(tmp_path / "tokenizer")),
        task=TextTask(Seen(), validation_fraction=0.3),
        sampling=Sampling(max_new_tokens=8),
    )
    data = RolloutDataModule(source=save(tmp_path / "a.jsonl", rows), rollouts=16, batch_size=8)
    toys.fit(module, data)
    assert module.policy.model.generation_config.eos_token_id == [0, 10]
    assert {step for *_, step in seen} == {0, 2, 4}
    assert {9, 10} <= {token for _, ids, _ in seen for token in ids}
    for text, ids, _ in seen:
        assert 10 not in ids[:-1]
        assert tokenizer.encode(text) == [token for token in ids if token not in (0, 10)]


def test_pairs_match_the_best_responses_with_the_worst(tmp_path):
    rows = [
        {"prompt": "p", "responses": list("abcdec"), "rewards": [0.6, 0.0, 1.0, 0.5, 0.9, 1.0]},
        {"prompt": "q", "responses": ["a", "b", "c"], "rewards": [1, 1, None]},
    ]
    source, out = save(tmp_path / "a.jsonl", rows), tmp_path / "pairs.jsonl"
    for margin, expected in [("0", ["cb", "ed"]), ("0.5", ["cb"])]:
        pairs.execute(pairs.parse([source, "--out", str(out), "--margin", margin]))
        written = map(json.loads, out.read_text().splitlines())
        assert [pair["chosen"] + pair["rejected"] for pair in written] == expected
    short = save(tmp_path / "b.jsonl", [rows[0] | {"rewards": [1]}])
    with pytest.raises(UserError, match="line 1: a row needs"):
        pairs.execute(pairs.parse([short, "--out", str(out)]))
