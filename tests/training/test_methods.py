"""The methods beside APA and PPO."""

import pytest
import torch
from torch.testing import assert_close

from sos_lightning.algorithms import APA, AWR, GRPO, PPO, RLOO
from sos_lightning.errors import UserError
from sos_lightning.models import PolicySpec
from sos_lightning.rollout import Sampling
from sos_lightning.rollout.guidance import find_successes
from sos_lightning.training import RolloutDataModule, SelfTrainingDataModule, SupervisedModule
from tests import toys
from tests.training.test_reinforcement import Spy, one_batch, watch

SHORT = Sampling(max_new_tokens=6)


def star(task=None, **options):
    module = SupervisedModule(
        task or toys.WriteA(),
        toys.spec(),
        lambda groups: torch.optim.Adam(groups, lr=0.01),
        validation_sampling=SHORT,
    )
    sizes = {"rollouts": 64, "batch_size": 16, "round_steps": 3, "sampling": SHORT}
    return module, SelfTrainingDataModule(source="toy", **(sizes | options))


@pytest.mark.parametrize(
    ("options", "group_size"),
    [
        ({"loss": AWR(0.5)}, 1),
        ({"loss": PPO(), "advantage": GRPO(), "critic": None}, 4),
        ({"loss": PPO(), "advantage": RLOO(), "critic": None}, 4),
        ({"loss": PPO(), "credit": "step"}, 1),
        ({"loss": APA(0.1), "credit": "step", "critic": "network"}, 1),
    ],
)
@pytest.mark.slow
def test_reward_rises(options, group_size):
    module = toys.rl_module(sampling=SHORT, validation_sampling=SHORT, **options)
    data = RolloutDataModule(source="toy", rollouts=64, batch_size=32, group_size=group_size)
    rounds = watch(module, data, 16, num_sanity_val_steps=-1).rounds
    assert rounds[0]["val/reward"] < 0.25
    assert rounds[-1]["val/reward"] > 0.6


def test_a_minibatch_holds_whole_groups_of_different_responses_to_one_prompt():
    module = toys.rl_module(advantage=RLOO(), critic=None)
    data = RolloutDataModule(source="toy", rollouts=24, batch_size=6, group_size=3, passes=2)
    batches = watch(module, data).batches
    assert len(batches) == 8
    for batch in batches:
        assert batch.prompts == [batch.prompts[0]] * 3 + [batch.prompts[3]] * 3
        assert len(set(map(tuple, batch.responses[:3]))) > 1
    assert module.policy.critic is None


@pytest.mark.parametrize(
    ("options", "sizes", "cause"),
    [
        ({"advantage": GRPO()}, {}, "GRPO needs model.critic to be null"),
        ({"critic": None}, {}, "GAE needs model.critic to be head or network"),
        ({"advantage": GRPO(), "critic": None}, {}, "set data.group_size to 2 or more"),
        ({}, {"group_size": 3}, "multiple of data.group_size"),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(options, sizes, cause):
    with pytest.raises(UserError, match=cause):
        toys.fit(toys.rl_module(**options), RolloutDataModule(16, 8, source="toy", **sizes))


def test_a_steps_log_probability_is_the_sum_over_its_tokens():
    spies = {credit: Spy() for credit in ("token", "step")}
    for credit, spy in spies.items():
        module = toys.rl_module(loss=spy, credit=credit, sampling=Sampling(max_new_tokens=7))
        watch(module, one_batch())
    (tokens,), (steps,) = spies["token"].seen, spies["step"].seen
    assert_close(steps.logprobs[:, :3], tokens.logprobs[:, :6].unflatten(1, (3, 2)).sum(dim=2))
    assert steps.mask.sum(dim=1).tolist() == ((tokens.mask.sum(dim=1) + 1) // 2).tolist()
    for recorded in (steps.old_logprobs, steps.reference_logprobs):
        assert_close(steps.logprobs, recorded, atol=1e-4, rtol=0)


def test_star_trains_on_successes_alone_and_reward_rises():
    seen = watch(*star(threshold=0.3), rounds=6, num_sanity_val_steps=-1)
    for batch in seen.batches:
        for response in batch.responses:
            assert response.count(1) / sum(token != 0 for token in response) > 0.3
    assert seen.rounds[-1]["val/reward"] > seen.rounds[0]["val/reward"] + 0.4
    first = next(one for one in seen.rounds if "rollout/kept" in one)
    assert first["rollout/kept"] < first["rollout/any_a"] < 1  # of every attempt, kept or not


def test_star_with_a_fixed_sampler_learns_from_that_model_whatever_the_policy(tmp_path):
    toys.fit(*star(), rounds=1).save_checkpoint(sampler := str(tmp_path / "sampler.ckpt"))
    drawn = []
    for start in (toys.spec(), PolicySpec(path=sampler)):
        module, data = star(sampler=sampler)
        module.spec = start
        drawn.append([batch.responses for batch in watch(module, data, rounds=2).batches])
    assert drawn[0] == drawn[1]


def test_a_round_without_a_success_is_named():
    with pytest.raises(UserError, match="none of round 1's 64 responses"):
        toys.fit(*star(threshold=1.0))


def test_a_repair_starts_a_failed_response_again_and_a_success_is_left_alone():
    task, policy = toys.WriteA(), toys.policy(critic=None)
    rows, seeds = task.rows("toy", "train"), [[row] for row in range(40)]
    plain, guided = (find_successes(policy, task, rows, SHORT, seeds, 0, n) for n in (0, 2))
    assert 0 < plain.count(None) < 40
    pairs = list(zip(plain, guided, strict=True))
    assert all(after == before for before, after in pairs if before)
    # The model goes on from the hint `b`. The hint `a a` succeeds as it is, and ends there.
    repaired = [after for before, after in pairs if not before]
    assert all(after.repairs > 0 for after in repaired)
    responses = [sequence.response for after in repaired for sequence in after.sequences]
    assert {response[0] for response in responses} == {1, 2}
    for response in responses:
        assert response == [1, 1, 0] or (response[0] == 2 and 1 in response)
