import re
from random import Random

import pytest
import torch
from torch.testing import assert_close

from sos_lightning.errors import UserError
from sos_lightning.files.settings import read_yaml
from sos_lightning.files.shipped import CONFIGS
from sos_lightning.tasks import Example
from sos_lightning.tasks.countdown import CountdownTask
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.systematic_teacher import systematic
from sos_lightning.training import Rehearsal, RolloutDataModule
from tests import toys
from tests.training.test_reinforcement import one_batch, watch


class Windows(toys.WriteA):
    """Every demonstration is the same three windows."""

    def in_windows(self, whole, tokenizer):
        return [Example([1], [2, 3]), Example([4], [5, 6, 7]), Example([8], [9] * toys.CONTEXT)]


def gradient(rehearsal, task=Windows):
    module = toys.rl_module(task=task(), rehearsal=rehearsal, max_grad_norm=None, lr=0.0)
    return module, watch(module, one_batch()).gradients[0]


def test_rehearsal_adds_its_weight_times_the_gradient_of_the_mean_token_loss():
    module, plain = gradient(None)
    _, mixed = gradient(Rehearsal("toy", weight=3.0, first_window=False))
    loss = -module.policy.read([[4]], [[5, 6, 7]]).logprobs().mean()  # the other does not fit
    weights = list(module.policy.parameters())
    added = torch.autograd.grad(3.0 * loss, weights, materialize_grads=True)
    assert_close([b - a for a, b in zip(plain, mixed, strict=True)], added, atol=1e-4, rtol=1e-4)


def test_a_long_demonstration_weighs_more_than_a_short_one():
    drawn = [Example([1], [2]), Example([4], [5, 6, 7])]

    class Both(Rehearsal):
        def examples(self, *_):
            return drawn

    (module, plain), (_, mixed) = gradient(None), gradient(Both("toy"))
    read = [module.policy.read([one.prompt], [one.response]).logprobs()[0] for one in drawn]
    weights = list(module.policy.parameters())
    added = torch.autograd.grad(-torch.cat(read).mean(), weights, materialize_grads=True)
    assert_close([b - a for a, b in zip(plain, mixed, strict=True)], added, atol=1e-4, rtol=1e-4)


def test_exempt_tokens_add_no_gradient_though_their_match_starts_in_the_context():
    module, plain = gradient(None)
    exempt = " ".join(toys.WORDS[4:6])
    _, mixed = gradient(Rehearsal("toy", first_window=False, exempt=exempt))
    loss = -module.policy.read([[4]], [[5, 6, 7]]).logprobs()[0, 1:].mean()
    added = torch.autograd.grad(loss, list(module.policy.parameters()), materialize_grads=True)
    assert_close([b - a for a, b in zip(plain, mixed, strict=True)], added, atol=1e-4, rtol=1e-4)


def test_every_match_is_exempt_and_others_turns_stay_unlearned():
    example = Example([1], [2, 3, 4, 2, 5], [True, True, False, True, True])
    masked = Rehearsal("toy", exempt=toys.WORDS[2]).masked(example, toys.policy())
    assert masked.learned == [False, True, False, False, True]


@pytest.mark.parametrize("accumulated", [1, 2])
def test_each_minibatch_rehearses_other_draws(accumulated):
    task, drawn = toys.WriteA(), []
    task.demonstration = lambda row: drawn.append(row["id"]) or " a"
    module = toys.rl_module(task=task, rehearsal=Rehearsal("toy", rows=5))
    data = RolloutDataModule(source="toy", rollouts=16, batch_size=4)
    watch(module, data, rounds=2, accumulate_grad_batches=accumulated)
    batches = [tuple(drawn[at : at + 5]) for at in range(100, 140, 5)]  # after the check's 100
    assert len(set(batches)) == 8


def test_a_source_with_nothing_to_rehearse_is_refused_before_training():
    with pytest.raises(UserError, match="no window after the first"):
        gradient(Rehearsal("toy", first_window=False), task=toys.WriteA)


@pytest.mark.parametrize("exempt", [".*", "typo"])
def test_an_exemption_of_all_or_nothing_is_refused_before_training(exempt):
    with pytest.raises(UserError, match="exempt matches all or none"):
        gradient(Rehearsal("toy", exempt=exempt))


@pytest.mark.parametrize("wrong", [{"weight": 0.0}, {"rows": 0}, {"exempt": "("}])
def test_a_rehearsal_with_a_wrong_setting_is_refused(wrong):
    with pytest.raises(UserError, match=f"rehearsal.{next(iter(wrong))}"):
        Rehearsal("toy", **wrong)


def test_the_self_taught_exemption_keeps_first_moves_and_the_second_lap_and_no_other_choice():
    settings = read_yaml(CONFIGS / "self-taught/apa.yaml")["model"]["init_args"]["rehearsal"]
    task, unsolvable = CountdownTask("pairs"), Problem((2, 4, 6, 8), 97)

    def trace(skip):
        options = {"blind": True, "again": True, "near": 100, "skip": skip, "skip_high": 0.0}
        events = systematic(unsolvable, Random(0), puzzle=task.puzzle, **options)
        return task.text.write(unsolvable, events)

    whole, pruned = trace(0.0), trace(1.0)
    kept = re.sub(settings["exempt"], "", whole)
    assert whole != pruned
    assert kept == re.sub(settings["exempt"], "", pruned)
    first_lap, start, second_lap = whole.partition("#6 ")
    first_moves = re.findall(r"@4 (#[^@]*)", first_lap)
    assert len(first_moves) > 6
    assert all(move in kept for move in first_moves)
    assert second_lap
    assert kept.endswith(start + second_lap)
