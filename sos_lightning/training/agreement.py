"""A ratio has to compare like with like: the same weights, read in the same way."""

from dataclasses import replace

import torch
from torch.nn.functional import pad

from sos_lightning.errors import require
from sos_lightning.models.packing import in_groups
from sos_lightning.rollout import Experience
from sos_lightning.rollout.reading import end_to_end
from sos_lightning.training.reinforcement import RLModule

TOLERANCE = 0.05  # nats a token; bfloat16 products differ by about 0.01


def samples_as_it_trains(module: RLModule) -> bool:
    """Our sampler does, at full precision and on the C kernels. Other rounding varies by batch."""
    rounds = module.trainer.precision != "32-true" or module.spec.dtype != "float32"
    return module.sampler is None and not rounds


def read_again(module: RLModule, batch: Experience) -> Experience:
    """With the old log-probabilities that the update will find, in its very micro-batches.

    Call it before any update. A sampler that differs by more than rounding is refused.
    """
    temperature = module.sampling.temperature
    groups = module.micro_batches(*end_to_end(batch.episodes))
    with module.gathered("policy"):
        logprobs = in_groups(
            lambda rows: batch.select(rows).predicted_by(module.policy, temperature).logprobs,
            groups,
        )
    logprobs = pad(logprobs, (0, batch.mask.shape[1] - logprobs.shape[1]))
    gap = (logprobs - batch.old_logprobs)[batch.mask].abs().sum()
    tokens = gap.new_tensor(sum(map(len, batch.responses)))
    total, count = module.total(torch.stack([gap, tokens])).tolist()
    require(
        total / count <= TOLERANCE,
        f"before any update, training and sampling disagree by {total / count:.2f} nats a token, "
        "so the rollouts are not this policy's. Check the sampler's weights and temperature. If it "
        "is ours, the model needs trainer.precision 32-true, or a shorter policy.context",
    )
    reference = logprobs if module.reference is None else batch.reference_logprobs
    return replace(batch, old_logprobs=logprobs, reference_logprobs=reference)
