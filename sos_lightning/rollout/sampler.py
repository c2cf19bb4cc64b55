"""Sample responses, and record what RL needs on the way. Token ids in, token ids out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from transformers import TopKLogitsWarper, TopPLogitsWarper

from sos_lightning.errors import require
from sos_lightning.models.output_layer import log_distribution
from sos_lightning.models.packing import Tokens, in_micro_batches
from sos_lightning.models.policy import Policy
from sos_lightning.rollout.decoder import Decoder, check_decoding
from sos_lightning.rollout.stopping import StopRule

Seed = int | Sequence[int]
READ_TOKENS = 2048


@dataclass(frozen=True)
class Sampling:
    """How responses are drawn.

    Args:
        temperature: 0 is greedy.
        top_k: Draw from the k likeliest tokens only.
        top_p: Draw from the fewest tokens that hold this much probability.
        max_new_tokens: A response also stops where the context ends.
        chunk_size: Responses decoded at once. It bounds memory and changes no draw.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    max_new_tokens: int | None = None
    chunk_size: int = 256

    def __post_init__(self) -> None:
        require(self.temperature >= 0, f"temperature must be 0 or more, got {self.temperature}")
        require(self.top_p is None or 0 < self.top_p <= 1, "top_p must be above 0 and at most 1")
        for name in ("top_k", "max_new_tokens", "chunk_size"):
            value = getattr(self, name)
            require(value is None or value > 0, f"{name} must be above 0, got {value}")

    @property
    def scoring_temperature(self) -> float:
        """The temperature of log-probabilities. Greedy responses are scored at 1."""
        return self.temperature or 1.0


@dataclass(frozen=True)
class Samples:
    """Tensors are [batch, response], with zeros as padding."""

    responses: list[list[int]]  # the end token included
    ended: list[bool]  # False where the length limit cut the response off
    logprobs: Tensor  # before any top-k or top-p, as in training
    values: Tensor  # zeros for a policy with no critic
    entropy: Tensor


def check_prompt(prompt: Tokens, context: int) -> None:
    require(prompt, "a prompt has no tokens")
    require(
        len(prompt) < context,
        f"a prompt of {len(prompt)} tokens leaves no room in the context of {context}",
    )


@torch.no_grad()
def sample(
    policy: Policy,
    prompts: Sequence[Tokens],
    sampling: Sampling,
    seeds: Sequence[Seed],
    stop_strings: Sequence[str] = (),
) -> Samples:
    """One response a prompt. It depends on its own seed, and not on the rest of the batch."""
    for prompt in prompts:
        check_prompt(prompt, policy.context)
    most = sampling.max_new_tokens or policy.context
    limits = [min(most, policy.context - len(prompt)) for prompt in prompts]
    stop = StopRule(policy.tokenizer, policy.end_tokens, stop_strings)
    responses: list[list[int]] = [[] for _ in prompts]
    records = torch.zeros(3, len(prompts), max(limits), device=policy.model.device)

    by_length = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    with _evaluation_mode(policy):
        check_decoding(policy.model)
        for start in range(0, len(prompts), sampling.chunk_size):
            chunk = by_length[start : start + sampling.chunk_size]
            drawn, recorded = _decode(
                policy,
                [prompts[index] for index in chunk],
                [limits[index] for index in chunk],
                [seeds[index] for index in chunk],
                sampling,
                stop,
            )
            records[:, chunk, : recorded.shape[2]] = recorded
            for index, response in zip(chunk, drawn, strict=True):
                responses[index] = response
        # A separate value network is faster over whole responses than a step at a time.
        if policy.critic and policy.critic.network:
            records[1, :, : max(map(len, responses))] = in_micro_batches(
                policy.separate_values, prompts, responses, READ_TOKENS
            )
    require(records.isfinite().all(), "the model's output is not finite")
    records = records[:, :, : max(map(len, responses))].clone()
    return Samples(responses, [stop(response) for response in responses], *records)


@torch.inference_mode()
def _decode(
    policy: Policy,
    prompts: Sequence[Tokens],
    limits: list[int],
    seeds: Sequence[Seed],
    sampling: Sampling,
    stop: Callable[[Tokens], bool],
) -> tuple[list[list[int]], Tensor]:
    """Responses, and their log-probabilities, values and entropies as [3, batch, steps]."""
    device, steps = policy.model.device, max(limits)
    lengths = [len(prompt) for prompt in prompts]
    decoder = Decoder(policy.model.base_model, lengths, steps)
    head = policy.critic if policy.critic and policy.critic.network is None else None
    width = max(lengths)
    tokens = torch.tensor([[0] * (width - len(p)) + list(p) for p in prompts], device=device)
    noise = np.stack([1 - np.random.default_rng(seed).random(steps, np.float32) for seed in seeds])
    uniforms = torch.as_tensor(noise, device=device)  # in (0, 1]
    records = torch.zeros(3, len(prompts), steps, device=device)
    responses: list[list[int]] = [[] for _ in prompts]
    active = list(range(len(prompts)))
    rows = torch.tensor(active, device=device)

    for step in range(steps):
        hidden = decoder(tokens)
        logprobs = log_distribution(policy.model, hidden, sampling.scoring_temperature)
        probabilities = logprobs.exp()
        tokens = _draw(logprobs, probabilities, uniforms[rows, step, None], sampling)
        chosen = logprobs.gather(1, tokens).squeeze(1)
        values = head(hidden) if head else torch.zeros_like(chosen)
        entropy = -(probabilities * logprobs).sum(dim=1)
        records[:, rows, step] = torch.stack([chosen, values, entropy])

        going = []
        for index, (token,) in zip(active, tokens.tolist(), strict=True):  # the one host sync
            responses[index].append(token)
            going.append(step + 1 < limits[index] and not stop(responses[index]))
        if not any(going):
            break
        if not all(going):
            kept = _fill_holes(going)
            active = [active[row] for row in kept]
            rows, tokens = rows[kept], tokens[kept]
            decoder.keep(kept)
    return responses, records


def _draw(logprobs: Tensor, probabilities: Tensor, uniforms: Tensor, sampling: Sampling) -> Tensor:
    """[batch, 1] tokens, by inverting the cumulative distribution at `uniforms` [batch, 1]."""
    if sampling.temperature == 0:
        return logprobs.argmax(dim=1, keepdim=True)
    if sampling.top_k or sampling.top_p:
        if sampling.top_k:
            logprobs = TopKLogitsWarper(sampling.top_k)(None, logprobs)
        if sampling.top_p:
            logprobs = TopPLogitsWarper(sampling.top_p)(None, logprobs)
        probabilities = logprobs.exp()
    cumulative = probabilities.cumsum(dim=1)
    tokens = torch.searchsorted(cumulative, uniforms * cumulative[:, -1:])
    return tokens.clamp(max=cumulative.shape[1] - 1)  # only a NaN lands past the end


def _fill_holes(going: list[bool]) -> list[int]:
    """The rows that go on, ordered so that the fewest move: the last ones fill the gaps."""
    count = sum(going)
    spare = (row for row in range(count, len(going)) if going[row])
    return [row if going[row] else next(spare) for row in range(count)]


@contextmanager
def _evaluation_mode(module: nn.Module) -> Iterator[None]:
    training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(training)
