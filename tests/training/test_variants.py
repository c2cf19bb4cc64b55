"""Aggregation, the KL's placement, dynamic sampling and health metrics, in the training loop."""

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch.testing import assert_close

from sos_lightning.algorithms import (
    GRPO,
    GSPO,
    PPO,
    RLOO,
    FixedLength,
    KLPenalty,
    ScoreScaling,
    SequenceMean,
    TokenMean,
)
from sos_lightning.errors import UserError
from sos_lightning.rollout import LocalSampler, Sampling
from sos_lightning.tasks import Scores
from sos_lightning.training import ReferenceSwap, RolloutDataModule
from tests import toys
from tests.training.test_reinforcement import Spy, one_batch, watch

SHORT = Sampling(max_new_tokens=4)
GROUPED = {"advantage": GRPO(), "critic": None, "whiten": False}


def groups(**options):
    return RolloutDataModule(source="toy", rollouts=16, batch_size=16, group_size=4, **options)


class SomeTie(toys.WriteA):
    """Only every third prompt tells responses apart."""

    def score(self, rows, responses, ended):
        values = [k % 2 * float(row["id"] % 3 == 0) for k, row in enumerate(rows)]
        self.asked = getattr(self, "asked", []) + [row["id"] for row in rows[::4]]
        return Scores(values, {"any_a": values})


@pytest.mark.parametrize(
    ("aggregation", "weigh"),
    [
        (TokenMean(), lambda mask: 1 / mask.sum()),
        (SequenceMean(), lambda mask: 1 / mask.sum(dim=1, keepdim=True) / 16),
        (FixedLength(30), lambda mask: 1 / 30 / 16),
    ],
)
def test_a_split_step_has_the_gradient_of_dr_grpos_formula_under_each_aggregation(
    aggregation, weigh
):
    options = GROUPED | {"advantage": GRPO(normalize=False), "max_grad_norm": None}
    module = toys.rl_module(
        loss=PPO(), aggregation=aggregation, micro_batch_tokens=40, lr=0, **options
    )
    seen = watch(module, groups(), limit_val_batches=0)
    (batch,), policy = seen.batches, module.policy
    scores = batch.scores.view(4, 4)
    advantages = (scores - scores.mean(dim=1, keepdim=True)).view(-1, 1)
    logprobs = policy.read(batch.prompts, batch.responses).logprobs()
    loss = -(advantages * logprobs * weigh(batch.mask)).sum()
    expected = torch.autograd.grad(loss, list(policy.parameters()))
    assert max(gradient.abs().max() for gradient in expected) > 1e-3
    assert_close(seen.gradients[0], list(expected), atol=1e-6, rtol=1e-3)


def test_a_kl_term_in_the_loss_is_k3_and_stays_out_of_the_advantages():
    spy, kl = Spy(), KLPenalty(0.5, placement="loss")
    module = toys.rl_module(task=SomeTie(), loss=spy, kl=kl, lr=0.02, **GROUPED)
    logged = toys.fit(module, groups(), limit_val_batches=0).callback_metrics
    inputs = spy.seen[-1]
    ratio = (inputs.reference_logprobs - inputs.logprobs).exp()[inputs.mask]
    expected = (ratio - ratio.log() - 1).mean().item()
    assert expected > 0.01
    assert logged["train/loss"] - logged["train/policy_loss"] == pytest.approx(expected / 2, 1e-3)
    assert len(inputs.advantages[inputs.mask].abs().round(decimals=4).unique()) <= 2


@pytest.mark.parametrize(
    ("options", "has_one"),
    [
        ({"loss": PPO()}, False),
        ({"loss": GSPO()}, False),
        ({"loss": PPO(), "kl": KLPenalty(0.1)}, True),
        ({"loss": PPO(), "keep_reference": True}, True),
    ],
)
def test_there_is_a_reference_only_if_something_needs_it(options, has_one):
    module = toys.rl_module(**options)
    logged = toys.fit(module, one_batch(4), rounds=1).callback_metrics
    assert any(name.startswith("reference.") for name in module.state_dict()) == has_one
    assert ("rollout/kl" in logged) == ("val/kl_to_initial" in logged) == has_one


def test_a_callback_that_monitors_the_kl_gets_a_reference():
    stopping = EarlyStopping("val/kl_to_initial")
    trainer = toys.fit(toys.rl_module(loss=PPO()), rounds=1, callbacks=[stopping])
    assert stopping.best_score == trainer.callback_metrics["val/kl_to_initial"] > 0


@pytest.mark.parametrize("stored_has_one", [True, False])
def test_a_checkpoint_resumes_whether_or_not_it_has_a_reference(tmp_path, stored_has_one):
    first = toys.rl_module(loss=PPO(), keep_reference=stored_has_one)
    toys.fit(first, one_batch(4), rounds=1).save_checkpoint(tmp_path / "a.ckpt")
    second = toys.rl_module(loss=PPO(), keep_reference=not stored_has_one)
    toys.fit(second, one_batch(4), start=tmp_path / "a.ckpt")
    expected = first.reference or first.policy
    assert_close(second.reference.model.state_dict(), expected.model.state_dict())


@pytest.mark.parametrize("credit", ["token", "step"])
def test_dynamic_sampling_trains_on_the_first_groups_that_do_not_tie(credit):
    task = SomeTie()
    module = toys.rl_module(task=task, loss=(spy := Spy()), credit=credit, **GROUPED)
    seen = watch(module, groups(dynamic_sampling=9), rounds=2, limit_val_batches=0)
    assert len(set(task.asked)) == len(task.asked) > 8
    assert all(batch.scores.tolist() == [0, 1] * 8 for batch in seen.batches)
    mixed = [row for row in task.asked if row % 3 == 0][:4]
    rows, tokenizer = task.rows("toy", "train"), module.policy.tokenizer
    assert sorted(seen.batches[0].prompts[::4]) == sorted(
        task.prompt(rows[row], tokenizer) for row in mixed
    )
    assert_close(spy.seen[0].logprobs, spy.seen[0].old_logprobs, atol=1e-4, rtol=0)


def test_tied_groups_are_counted_and_fill_a_round_that_runs_out_of_draws():
    task = SomeTie(count=8)
    module = toys.rl_module(task=task, **GROUPED)
    seen = watch(module, groups(dynamic_sampling=1), limit_val_batches=0)
    logged = module.trainer.callback_metrics
    assert (logged["rollout/draws"], logged["rollout/tied_groups"]) == (2, 5 / 8)
    assert sorted(seen.batches[0].scores.view(4, 4).sum(dim=1).tolist()) == [0, 2, 2, 2]


def test_dynamic_sampling_resumes_exactly(tmp_path):
    def fit(rounds, start=None):
        module = toys.rl_module(task=SomeTie(), **GROUPED)
        return toys.fit(module, groups(dynamic_sampling=9), rounds, start, limit_val_batches=0)

    fit(1).save_checkpoint(tmp_path / "a.ckpt")
    resumed, unbroken = fit(2, tmp_path / "a.ckpt").model, fit(2).model
    assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_advantages_can_be_divided_by_a_fixed_number():
    spies = {1: Spy(), 0.2: Spy()}
    for divisor, spy in spies.items():
        module = toys.rl_module(loss=spy, whiten=False, advantage_divisor=divisor)
        watch(module, one_batch(), limit_val_batches=0)
    assert spies[1].seen[0].advantages.max() > 0
    assert_close(spies[0.2].seen[0].advantages, 5 * spies[1].seen[0].advantages)
    with pytest.raises(UserError, match="whiten to false"):
        toys.rl_module(advantage_divisor=0.2)


def test_the_entropy_at_choice_points_is_that_of_the_tokens_which_the_task_names():
    class FirstWord(toys.WriteA):
        def choice_points(self, response, tokens):
            return [0]

    module = toys.rl_module(task=FirstWord(), lr=0)
    (batch,) = watch(module, one_batch(), limit_val_batches=0).batches
    entropy = module.policy.read(batch.prompts, batch.responses).entropy()[:, 0].mean().item()
    assert module.trainer.callback_metrics["rollout/choice_entropy"] == pytest.approx(entropy, 1e-4)


def test_a_sampler_that_disagrees_with_training_is_refused_in_any_round():
    class Drifts(LocalSampler):
        rounds = 0

        def sample(self, prompts, sampling, *rest):
            self.rounds += 1
            return super().sample(prompts, Sampling(1 if self.rounds < 3 else 3), *rest)

    module = toys.rl_module(sampler=Drifts(), lr=0.05)
    with pytest.raises(UserError, match="disagree by"):
        toys.fit(module, one_batch(), rounds=4, limit_val_batches=0)
    assert module.global_step == 2


class Shaped(toys.WriteA):
    """Every outcome is the same, but for a penalty."""

    def __init__(self, tells_unshaped):
        super().__init__()
        self.tells_unshaped = tells_unshaped

    def score(self, rows, responses, ended):
        ones = [1.0] * len(rows)
        shaped = [1 - k / 100 for k in range(len(rows))]
        return Scores(shaped, {"any_a": ones}, unshaped=ones if self.tells_unshaped else ())


@pytest.mark.parametrize(
    ("tells_unshaped", "metric", "tied", "draws"),
    [(True, None, 1, 4), (False, "any_a", 1, 4), (False, None, 0, 1), (True, "reward", 0, 1)],
)
def test_ties_are_judged_before_shaping(tells_unshaped, metric, tied, draws):
    module = toys.rl_module(task=Shaped(tells_unshaped), sampling=SHORT, **GROUPED)
    data = groups(dynamic_sampling=3, tie_metric=metric)
    logged = toys.fit(module, data, rounds=1, limit_val_batches=0).callback_metrics
    assert (logged["rollout/tied_groups"], logged["rollout/draws"]) == (tied, draws)


def test_gspos_narrow_clip_gets_full_precision_unless_another_is_asked_for():
    assert toys.rl_module(loss=GSPO()).spec.execution == "float32"
    assert toys.rl_module(toys.spec(execution="bfloat16"), loss=GSPO()).spec.execution == "bfloat16"
    assert toys.rl_module().spec.execution == "auto"


def test_an_unknown_tie_metric_is_named():
    with pytest.raises(UserError, match=r"tie_metric is 'acc'.*any_a"):
        toys.fit(toys.rl_module(**GROUPED), groups(tie_metric="acc"))


class Scripted(toys.WriteA):
    def __init__(self, scores):
        super().__init__()
        self.scores = scores

    def score(self, rows, responses, ended):
        values = [self.scores[k % len(self.scores)] for k in range(len(rows))]
        return Scores(values, {"any_a": values})


@pytest.mark.parametrize("estimator", [GRPO(), RLOO()])
@pytest.mark.parametrize("scores", [[-3, None, -3, -3], [None, 2, None, None], [None] * 4])
def test_an_unknown_score_beats_no_known_one_and_loses_to_none(estimator, scores):
    options = GROUPED | {"advantage": estimator, "aggregation": SequenceMean()}
    module = toys.rl_module(task=Scripted(scores), loss=PPO(), sampling=SHORT, **options)
    logged = toys.fit(module, groups(), rounds=1, limit_val_batches=0).callback_metrics
    assert logged["train/grad_norm"] == 0
    assert logged["rollout/unscored"] == scores.count(None) / 4
    assert logged.get("rollout/reward") == next(filter(None, scores), None)


@pytest.mark.parametrize("aggregation", [TokenMean(), SequenceMean()])
def test_episodes_with_unknown_scores_change_no_gradient(aggregation):
    class KnownOnly(RolloutDataModule):
        def round(self, index):
            for batch in super().round(index):
                yield batch.select(batch.scores.isfinite().nonzero()[:, 0].tolist())

    options = {"aggregation": aggregation, "scaling": ScoreScaling(running=True), "sampling": SHORT}
    every, known = (
        watch(
            toys.rl_module(task=Scripted([-1, None, -4]), **options),
            kind(source="toy", rollouts=9),
            rounds=2,
            limit_val_batches=0,
        ).gradients
        for kind in (RolloutDataModule, KnownOnly)
    )
    assert max(gradient.abs().max() for gradient in known[0]) > 1e-3
    assert_close(every, known, atol=1e-5, rtol=1e-3)


def swaps_after_each_round(swap, rewards, rollouts=None):
    scripted, sampled, task = iter(rewards), iter(rollouts or []), toys.WriteA()

    def score(rows, *_):
        is_validation = len(rows) == 13
        values = [next(scripted)] * 13 if is_validation else next(sampled, [0.0] * len(rows))
        return Scores(values, {"any_a": [0.0] * len(rows)})

    task.score = score
    short = Sampling(max_new_tokens=1)
    module, swaps = toys.rl_module(task=task, sampling=short, validation_sampling=short), []
    module.finish_round = lambda means: swaps.append(module.carried.swaps) or means
    toys.fit(module, one_batch(2), len(rewards), callbacks=[swap])
    return swaps


def test_the_swap_can_follow_the_trend():
    rewards = [0.1, 0.2, 0.3, 0.3, 0.3, 0.3, 0.3, 0.3, 0.3, 0.3]
    swaps = swaps_after_each_round(ReferenceSwap(window=4, min_delta=0.01), rewards)
    assert swaps == [0, 0, 0, 0, 0, 1, 1, 1, 1, 2]


def test_the_swap_can_follow_a_schedule():
    assert swaps_after_each_round(ReferenceSwap(every_n_rounds=3), [0.0] * 7) == [0] * 3 + [
        1
    ] * 3 + [2]


@pytest.mark.parametrize(
    ("spread", "swaps"), [(0.01, [0] * 7 + [1] * 3), (1.0, [0] * 4 + [1] * 4 + [2] * 2)]
)
def test_by_default_a_reference_stays_only_while_the_rollouts_clearly_gain(spread, swaps):
    means = [0.1 * min(done, 4) for done in range(10)]
    rollouts = [[mean - spread, mean + spread] for mean in means]
    rising = [0.1 * done for done in range(10)]
    assert swaps_after_each_round(ReferenceSwap(), rising, rollouts) == swaps


def test_by_default_a_level_validation_swaps_though_the_rollouts_gain():
    rollouts = [[done, done] for done in range(6)]
    assert swaps_after_each_round(ReferenceSwap(), [0.5] * 6, rollouts) == [0, 0, 1, 1, 1, 2]


def test_patience_alone_ignores_the_rollouts():
    assert swaps_after_each_round(ReferenceSwap(patience=2), list(range(7))) == [0] * 7
