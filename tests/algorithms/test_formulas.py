import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from sos_lightning.algorithms import (
    APA,
    AWR,
    GAE,
    GRPO,
    PPO,
    RLOO,
    AdvantageInputs,
    KLPenalty,
    LossInputs,
    ScoreScaling,
    ValueLoss,
)
from sos_lightning.algorithms.actions import Actions
from sos_lightning.algorithms.rewards import token_rewards
from sos_lightning.algorithms.statistics import explained_variance, moments, standardize
from sos_lightning.errors import UserError

MASK = tensor([[True, True, True], [True, True, False]])


def inputs(logprobs, old, reference, advantages):
    rows = [torch.as_tensor(row)[None] for row in (logprobs, old, reference, advantages)]
    return LossInputs(*rows, torch.ones_like(rows[0], dtype=torch.bool), entropy=None)


def test_the_score_is_added_to_the_last_real_tokens_kl_term():
    old = tensor([[-1.0, -2.0, -3.0], [-1.0, -1.0, 99.0]])
    reference = tensor([[-2.0, -2.0, -1.0], [-1.5, -3.0, -99.0]])
    rewards = token_rewards(tensor([1.0, 5.0]), old, reference, MASK, kl_coef=0.1)
    assert_close(rewards, tensor([[-0.1, 0.0, 1.2], [-0.05, 4.8, 0.0]]))


def test_gae_matches_a_worked_example_and_ignores_padding():
    rewards = tensor([[0.0, 0.0, 1.0], [0.5, 2.0, math.nan]])
    values = tensor([[0.2, 0.4, 0.6], [1.0, 1.5, math.nan]])
    advantages, returns = GAE(gamma=0.9, lam=0.5)(AdvantageInputs(rewards, values, MASK))
    # Deltas: 0.16, 0.14, 0.4 and 0.85, 0.5. Each advantage adds 0.45 of the next.
    assert_close(advantages, tensor([[0.304, 0.32, 0.4], [1.075, 0.5, 0.0]]))
    assert_close(returns, tensor([[0.504, 0.72, 1.0], [2.075, 2.0, 0.0]]))


def test_apa_matches_worked_numbers():
    loss = APA(lambda_=2)(inputs([-1.0, -2.0], [-9.0, -9.0], [-1.5, -1.0], [3.0, -1.0]))
    assert_close(loss.per_token, tensor([[1.0, 0.25]]))
    assert_close(loss.metrics["apa_residual"], tensor([[1.0, 0.5]]))


@pytest.mark.parametrize("reference", [-2.0, -0.9])
def test_apas_optimum_follows_the_reference_and_not_the_sampling_policy(reference):
    logprobs = tensor([-3.0], requires_grad=True)
    for _ in range(40):
        loss = APA(lambda_=4)(inputs(logprobs, [-5.0], [reference], [2.0])).per_token.sum()
        logprobs = logprobs - 0.3 * torch.autograd.grad(loss, logprobs)[0]
    assert logprobs.item() == pytest.approx(reference + 2 / 4)


def test_ppo_matches_worked_numbers_and_clipped_tokens_get_no_gradient():
    logprobs = tensor([1.5, 1.5, 0.5, 0.5, 1.1]).log().requires_grad_()
    loss = PPO(clip=0.2)(inputs(logprobs, [0.0] * 5, [7.0] * 5, [2.0, -2.0, 2.0, -2.0, 1.0]))
    loss.per_token.sum().backward()
    assert_close(loss.per_token, tensor([[-2.4, 3.0, -1.0, 1.6, -1.1]]))
    assert_close(loss.metrics["clip_fraction"], tensor([[1.0, 0, 0, 1, 0]]))
    assert_close(logprobs.grad, tensor([0.0, 3.0, -1.0, 0.0, -1.1]))


def test_the_value_loss_takes_the_larger_of_plain_and_clipped():
    values, old, returns = tensor([1.0, 1.0]), tensor([0.0, 0.0]), tensor([2.0, -1.0])
    assert_close(ValueLoss()(values, old, returns), tensor([0.5, 2.0]))
    assert_close(ValueLoss(clip=0.2)(values, old, returns), tensor([1.62, 2.0]))


@pytest.mark.parametrize(("kl", "factor"), [(6.6, 1.01), (60, 1.02), (0, 0.98)])
def test_adaptive_kl_matches_worked_numbers(kl, factor):
    assert KLPenalty(0.2, target=6, horizon=1000).adapt(0.5, kl, 100) == pytest.approx(0.5 * factor)
    assert KLPenalty(0.2).adapt(0.5, kl, 100) == 0.5


def test_moments_of_parts_pool_to_those_of_the_whole():
    values = tensor([1.0, 3.0, 5.0, 7.0])
    pooled = moments(values[:1]) + moments(values[1:])
    assert_close(standardize(values, pooled), tensor([-3.0, -1.0, 1.0, 3.0]) / 5**0.5)


def test_equal_values_standardize_to_zero():
    values = torch.full((7,), 0.3)
    assert_close(standardize(values, moments(values)), torch.zeros(7))


def test_explained_variance_matches_worked_numbers():
    returns, errors = tensor([0.0, 4.0]), tensor([-1.0, 1.0])
    assert explained_variance(moments(errors), moments(returns)) == 0.75
    assert explained_variance(moments(errors), moments(torch.ones(2))) == 0


def test_scores_are_scaled_and_then_clipped():
    scores, seen = tensor([1.0, 9.0]), moments(tensor([1.0, 5.0]))
    assert_close(ScoreScaling(mean=2, deviation=2, clip=3)(scores, seen), tensor([-0.5, 3.0]))
    assert_close(ScoreScaling(running=True)(scores, seen), tensor([-1.0, 3.0]))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: APA(lambda_=0), "lambda_"),
        (lambda: APA(lambda_=math.nan), "lambda_"),
        (lambda: PPO(clip=-1), "clip"),
        (lambda: GAE(lam=1.5), "lam"),
        (lambda: KLPenalty(target=6), "coefficient"),
        (lambda: ScoreScaling(running=True, mean=1), "running"),
    ],
)
def test_a_meaningless_setting_is_refused_by_name(make, cause):
    with pytest.raises(UserError, match=cause):
        make()


def test_a_horizon_so_short_that_the_kl_weight_could_turn_negative_is_refused():
    with pytest.raises(UserError, match="negative"):
        KLPenalty(0.1, target=1, horizon=10).adapt(0.1, kl=0, episodes=60)


def test_awr_weights_by_the_capped_exponential_of_the_advantage():
    loss = AWR(2, max_weight=3)(inputs([-1.0, -2, -0.5], [0.0] * 3, [0.0] * 3, [2.0, 0, 500]))
    assert_close(loss.per_token, tensor([[math.e, 2, 1.5]]))


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (GRPO(normalize=False), [-1, 0, 1, 0, 0, 0]),
        (GRPO(), [-1 / 1.0001, 0, 1 / 1.0001, 0, 0, 0]),
        (RLOO(), [-1.5, 0, 1.5, 0, 0, 0]),
    ],
)
def test_group_baselines_compare_the_summed_rewards_within_each_group(estimator, expected):
    rewards = tensor([[0.0, 9], [0.5, 0.5], [0, 2], [5, 0], [5, 0], [0, 5]])
    mask = torch.ones(6, 2, dtype=torch.bool)
    mask[0, 1] = False
    advantages, _ = estimator(AdvantageInputs(rewards, torch.zeros(6, 2), mask, group_size=3))
    assert_close(advantages, tensor(expected).float()[:, None] * mask)


def test_an_action_sums_its_tokens_and_takes_the_value_before_its_first():
    actions, per_token = Actions([[1, 2, 1], [2]]), tensor([[1.0, 2, 4, 8], [16, 32, 99, 99]])
    assert actions.total(per_token).tolist() == [[1, 6, 8], [48, 0, 0]]
    assert actions.first(per_token).tolist() == [[1, 2, 8], [16, 0, 0]]


def test_grpo_does_not_blow_up_the_kl_term_where_scores_tie():
    rewards, mask = tensor([[0.01, 1], [-0.01, 1]]), torch.ones(2, 2, dtype=torch.bool)
    advantages, _ = GRPO()(AdvantageInputs(rewards, torch.zeros(2, 2), mask, 2, torch.ones(2)))
    assert_close(advantages[:, 0], tensor([0.01, -0.01]))
