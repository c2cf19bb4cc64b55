"""Read episodes back with a model, whatever their segments."""

from collections.abc import Sequence

import torch

from sos_lightning.models.packing import length_mask
from sos_lightning.models.policy import Policy, Reading
from sos_lightning.models.reference import Reference
from sos_lightning.tasks import Episode


def read_episodes(model: Policy | Reference, episodes: Sequence[Episode]) -> Reading:
    """Its results have a row an episode, and a column for each of the episode's own tokens."""
    sequences = [sequence for episode in episodes for sequence in episode.sequences()]
    reading = model.read([one.prompt for one in sequences], [one.response for one in sequences])
    if all(len(episode.segments) == 1 for episode in episodes):
        return reading
    own = [flag for one in sequences for flag in one.learned or [True] * len(one.response)]
    device = reading.hidden.device
    mask = length_mask([episode.response for episode in episodes], device)
    return reading.only(torch.tensor(own, device=device), mask)


def end_to_end(episodes: Sequence[Episode]) -> tuple[list[list[int]], list[list[int]]]:
    """Each one's prompts and responses, joined: what sizes a micro-batch. None is ever split."""
    sequences = [episode.sequences() for episode in episodes]
    return (
        [[token for one in own for token in one.prompt] for own in sequences],
        [[token for one in own for token in one.response] for own in sequences],
    )
