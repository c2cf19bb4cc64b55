"""Rewards, advantages and losses: pure functions of tensors, each beside its formula.

Per-token tensors are [batch, response]. A mask is True on real response tokens.
"""

from sos_lightning.algorithms.advantages import GAE, GRPO, RLOO, AdvantageEstimator, AdvantageInputs
from sos_lightning.algorithms.losses import APA, AWR, PPO, Loss, LossInputs, PolicyLoss, ValueLoss
from sos_lightning.algorithms.rewards import KLPenalty, ScoreScaling

__all__ = [
    "APA",
    "AWR",
    "GAE",
    "GRPO",
    "PPO",
    "RLOO",
    "AdvantageEstimator",
    "AdvantageInputs",
    "KLPenalty",
    "Loss",
    "LossInputs",
    "PolicyLoss",
    "ScoreScaling",
    "ValueLoss",
]
