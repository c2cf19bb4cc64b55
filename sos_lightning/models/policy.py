"""A language model, its tokenizer and, for RL, its value function."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from sos_lightning.models.critic import Critic
from sos_lightning.models.fast import TransformersPath, path_of
from sos_lightning.models.output_layer import entropy, in_chunks, log_distribution
from sos_lightning.models.packing import Packed, Tokens


@dataclass(frozen=True)
class Reading:
    """A model's hidden states over given responses. Results are [batch, response], 0 on padding."""

    model: PreTrainedModel
    path: TransformersPath
    packed: Packed
    hidden: Tensor  # [tokens, width]: the states that predict the response tokens

    def logprobs(self, temperature: float = 1.0) -> Tensor:
        chosen = self.path.logprobs(self.model, self.hidden, self.packed.targets, temperature)
        return self.packed.spread(chosen)

    def entropy(self, temperature: float = 1.0) -> Tensor:
        return self._per_token(
            lambda hidden: entropy(log_distribution(self.model, hidden, temperature))
        )

    def kl(self, other: "Reading", temperature: float = 1.0) -> Tensor:
        """The exact KL(self || other) between the two next-token distributions."""

        def divergence(hidden: Tensor, other_hidden: Tensor) -> Tensor:
            ours = log_distribution(self.model, hidden, temperature)
            theirs = log_distribution(other.model, other_hidden, temperature).to(ours.device)
            return (ours.exp() * (ours - theirs)).sum(dim=-1)

        return self._per_token(divergence, other.hidden)

    def only(self, kept: Tensor, mask: Tensor) -> "Reading":
        """Of the `kept` [tokens] alone, in their order, laid out anew as `mask`."""
        sources, targets = self.packed.sources[kept], self.packed.targets[kept]
        packed = replace(self.packed, sources=sources, targets=targets, mask=mask)
        return replace(self, packed=packed, hidden=self.hidden[kept])

    def _per_token(self, function: Any, *others: Tensor) -> Tensor:
        layer = self.model.get_output_embeddings()
        return self.packed.spread(in_chunks(function, layer, self.hidden, *others))


def read(model: PreTrainedModel, prompts: Sequence[Tokens], responses: Sequence[Tokens]) -> Reading:
    """Run the model's blocks over prompts and responses. The output layer runs on demand."""
    network = model.base_model
    path = path_of(network)
    packed = path.pack(network, prompts, responses)
    return Reading(model, path, packed, path.states(network, packed))


class Policy(nn.Module):
    """`card` is what the model records of its task and training data; it goes into exports."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        context: int,
        critic: Critic | None = None,
        card: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.critic = critic
        self.tokenizer = tokenizer
        self.context = context
        self.card = card or {}
        self.stored_config = deepcopy(model.config)  # `disable_dropout` does not reach exports

    @property
    def end_tokens(self) -> frozenset[int]:
        """The tokenizer's end token, and any others at which the model's `generate` stops."""
        listed = self.model.generation_config.eos_token_id
        listed = listed if isinstance(listed, list) else [listed]
        return frozenset({self.tokenizer.eos_token_id, *listed} - {None})

    def networks(self) -> list[PreTrainedModel]:
        """The language model and, if there is one, the separate value network."""
        separate = self.critic.network if self.critic else None
        return [self.model] if separate is None else [self.model, separate]

    def read(self, prompts: Sequence[Tokens], responses: Sequence[Tokens]) -> Reading:
        return read(self.model, prompts, responses)

    def values(self, reading: Reading) -> Tensor:
        """[batch, response]: the value of the state before each response token."""
        assert self.critic is not None, "this policy has no value function"
        hidden = reading.hidden
        if (network := self.critic.network) is not None:
            hidden = path_of(network).states(network, reading.packed)
        return reading.packed.spread(self.critic(hidden))

    def separate_values(self, prompts: Sequence[Tokens], responses: Sequence[Tokens]) -> Tensor:
        """As `values`, from a separate value network alone."""
        assert self.critic is not None
        reading = read(self.critic.network, prompts, responses)
        return reading.packed.spread(self.critic(reading.hidden))

    def disable_dropout(self) -> None:
        """RL compares log-probabilities between passes, so no pass may be noisy.

        Evaluation mode would do that too, but it also turns gradient checkpointing off.
        """
        configs = [network.config for network in self.networks()]  # some layers read them each pass
        for module in [*self.modules(), *configs]:
            if isinstance(module, nn.Dropout):
                module.p = 0.0
            for name, value in vars(module).items():
                if isinstance(value, float) and ("drop" in name or "jitter" in name):
                    setattr(module, name, 0.0)

    def trainable_groups(self) -> list[dict[str, Any]]:
        """Parameter groups for an optimizer, each with the `role` of its weights."""
        roles = {id(weight): "output" for weight in self.model.get_output_embeddings().parameters()}
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                roles[id(module.weight)] = "embedding"
        if self.critic is not None:
            roles |= {id(weight): "value_head" for weight in self.critic.head.parameters()}
        groups: dict[str, list[torch.nn.Parameter]] = {}
        for weight in self.parameters():
            if weight.requires_grad:
                role = roles.get(id(weight), "matrix" if weight.ndim == 2 else "vector")
                groups.setdefault(role, []).append(weight)
        return [{"params": weights, "role": role} for role, weights in groups.items()]
