"""The sampler, the experience that it yields, and evaluation."""

from sos_lightning.rollout.episodes import Episodes, play
from sos_lightning.rollout.experience import Experience
from sos_lightning.rollout.sampler import Samples, Sampling, sample

__all__ = ["Episodes", "Experience", "Samples", "Sampling", "play", "sample"]
