"""The frozen models that RL and DPO hold the policy to: its reference, and what it started as."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from sos_lightning.errors import UserError
from sos_lightning.models.packing import in_groups, micro_batches
from sos_lightning.models.reference import Reference
from sos_lightning.models.sharding import sharded_reference, whole
from sos_lightning.rollout.reading import end_to_end, read_episodes
from sos_lightning.tasks import Episode
from sos_lightning.training.strategy import ShardedStrategy

KL_METRICS = ("val/kl_to_initial", "rollout/kl")


@dataclass
class References:
    """Keeps a module's `reference` and `initial`, which are its submodules so that they are saved.

    Until the first swap there is no `initial`: the reference is that.
    """

    module: Any
    device: str | None = None
    temperature: float = 1.0  # of the KL that validation measures
    has_history = True  # False when a model is only measured, with nothing to say where it began

    def provide(self) -> None:
        if self.module.reference is None:
            self.module.reference = self._frozen_policy()

    def swap(self) -> None:
        """Make the current policy the reference."""
        module = self.module
        if module.initial is None:
            module.initial, module.reference = module.reference, self._frozen_policy()
        else:
            module.reference.become(module.policy.model)

    def make_room(self, weights: dict[str, Tensor]) -> None:
        """For each model in a checkpoint. A reference that it lacks starts as its policy."""
        self.has_history = True
        stored = {name.partition(".")[0] for name in weights}
        for name in ("reference", "initial"):
            if name in stored and getattr(self.module, name) is None:
                setattr(self.module, name, self._frozen_policy())
        if self.module.reference is not None and "reference" not in stored:
            for name in self.module.reference.state_dict():
                weights[f"reference.{name}"] = weights[f"policy.{name}"]

    def kl_to_initial(self, episodes: Sequence[Episode]) -> dict[str, Tensor]:
        """The exact KL, summed along each episode, if there is a start to measure it from."""
        policy, initial = self.module.policy, self.module.initial or self.module.reference
        if not (episodes and initial and self.has_history):
            return {}

        def per_token(rows: list[int]) -> Tensor:
            some = [episodes[row] for row in rows]
            return read_episodes(policy, some).kl(read_episodes(initial, some), self.temperature)

        groups = micro_batches(*end_to_end(episodes), self.module.micro_batch_tokens)
        return {"kl_to_initial": in_groups(per_token, groups).sum(dim=1)}

    def _frozen_policy(self) -> Reference:
        try:
            with torch.inference_mode(False), whole(self.module.policy) as policy:
                reference = Reference(policy.model, self.device)
                if policy is self.module.policy:
                    return reference
                strategy = cast(ShardedStrategy, self.module.trainer.strategy)
                return sharded_reference(reference, strategy.mesh)
        except (RuntimeError, AssertionError) as error:  # torch asserts that it was built for CUDA
            if self.device is None:
                raise
            raise UserError(f"reference_device {self.device}: {error}") from error
