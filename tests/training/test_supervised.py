import pytest
import torch
from torch.testing import assert_close

from sos_lightning.errors import UserError
from sos_lightning.training import DemonstrationDataModule, Muon, Schedule, SupervisedModule
from tests import toys
from tests.training.test_reinforcement import watch


def module(**options):
    built = SupervisedModule(toys.WriteA(), toys.spec("llama", **options), optimizer=Muon)
    built.configure_model()
    return built


def test_the_loss_is_transformers_own_on_the_response_tokens():
    supervised = module().eval()
    batch = supervised.demonstrations(supervised.task.rows("", "train")[3:4])
    (prompt,), (response,) = batch.prompts, batch.responses
    assert response == [1, 2] * 4 + [0]
    labels = torch.tensor([[-100] * len(prompt) + response])
    expected = supervised.policy.model(torch.tensor([prompt + response]), labels=labels).loss
    assert_close(torch.cat(list(supervised.token_losses(batch))).mean(), expected)


def test_a_demonstration_that_is_cut_on_request_gets_no_end_token():
    supervised = module(context=8)
    supervised.too_long = "cut"
    batch = supervised.demonstrations(supervised.task.rows("", "train")[3:4])
    assert batch.responses == [[1, 2, 1, 2]]


def test_a_few_demonstrations_that_do_not_fit_are_left_out_and_counted():
    data = DemonstrationDataModule(source="toy", batch_size=40, round_steps=1)
    with pytest.warns(UserWarning, match="left out") as warned:
        (batch,) = watch(module(context=12), data).batches  # one row in four needs more
    assert "Of 40 train demonstrations, 10 are longer" in str(warned[0].message)
    assert [response[-1] for response in batch.responses] == [0] * 40


def test_a_data_set_leaves_them_out_of_its_batches(monkeypatch):
    monkeypatch.setattr("sos_lightning.training.demonstrations.MEASURED_ROWS", 10)
    supervised, rows = module(context=12), toys.WriteA().rows("toy", "train")
    supervised.task.rows = lambda *_: tuple(rows)
    data = DemonstrationDataModule(source="toy", batch_size=1, round_steps=40)
    with pytest.warns(UserWarning, match="left out"):
        logged = toys.fit(supervised, data, rounds=1, limit_val_batches=0).callback_metrics
    assert logged["train/left_out"] == 0.25


def test_many_that_do_not_fit_are_refused():
    with pytest.raises(UserError, match=r"Of 40 train demonstrations, 20 are longer .* too many"):
        toys.fit(module(context=8), DemonstrationDataModule(source="toy"))


@pytest.mark.slow
def test_the_model_learns_its_demonstrations():
    data = DemonstrationDataModule(source="toy", batch_size=16, round_steps=40)
    logged = toys.fit(module(), data, rounds=1).callback_metrics
    assert logged["val/loss"] < 0.3
    assert logged["val/reward"] == 0.5


def test_muon_follows_torchs_on_matrices_and_adamw_elsewhere():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(8, 20), (20, 8), (20, 8), (5, 3)]]
    ours, theirs = ([torch.nn.Parameter(weight.clone()) for weight in start] for _ in range(2))
    groups = [{"params": ours[:3], "role": "matrix"}, {"params": ours[3:], "role": "output"}]
    optimizers = [
        Muon(groups, lr=0.1, other_lr=0.02, weight_decay=0.1),
        torch.optim.Muon(theirs[:3], lr=0.1, weight_decay=0.1),
        torch.optim.AdamW(theirs[3:], lr=0.02, betas=(0.9, 0.95), weight_decay=0),
    ]
    for _ in range(3):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0] - start[0]).abs().max() > 0.1
    assert_close(ours, theirs, atol=0.01, rtol=0)  # torch's works in bfloat16


def test_the_schedule_matches_worked_numbers():
    linear = Schedule(warmup=0.2, decay=0.4)
    factors = [linear(step, 10) for step in range(10)]
    assert factors == pytest.approx([0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25])
    cosine = Schedule(decay=1, shape="cosine", floor=0.2)
    assert [cosine(step, 3) for step in range(4)] == pytest.approx([1, 0.8, 0.4, 0.2])
