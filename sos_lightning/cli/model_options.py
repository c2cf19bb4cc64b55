"""The options of the commands that sample from a model."""

import argparse
import sys
from typing import TYPE_CHECKING

from sos_lightning.cli.parsing import Parser, positive, whole
from sos_lightning.cli.puzzle_options import add_puzzle_options, puzzle_options
from sos_lightning.errors import UserError

if TYPE_CHECKING:
    from sos_lightning.models import Policy
    from sos_lightning.rollout import Sampling
    from sos_lightning.tasks.search import SearchTask


def add_model_options(
    parser: Parser, temperature: float, max_new_tokens: int | None, required: bool = True
) -> None:
    add = parser.add_argument
    shipped = "" if required else " (default: the puzzle's shipped model)"
    add("--model", required=required, help=f"a model folder, a checkpoint or a Hub name{shipped}")
    add("--device", default="cpu", help="such as cuda (default: %(default)s)")
    add("--trust-remote-code", action="store_true", help="let the model run its own code")
    add = parser.add_argument_group("sampling").add_argument
    add("--temperature", type=float, default=temperature, help="0 is greedy (default: %(default)s)")
    add("--top-k", type=positive)
    add("--top-p", type=float)
    add("--max-new-tokens", type=positive, default=max_new_tokens)
    add("--chunk-size", type=positive, default=256, help="responses decoded at once")
    add("--seed", type=whole, default=0)


def add_search_options(parser: Parser) -> None:
    add_puzzle_options(parser, "the model's")
    add = parser.add_argument
    add("--dialect", help="for a model that does not record its own")
    add("--budget", type=positive, help="the most explored steps (default: as in training)")


def chosen_search_task(parsed: argparse.Namespace, policy: "Policy") -> "SearchTask":
    from sos_lightning.evaluation.searching import search_task

    return search_task(policy, parsed.dialect, parsed.budget, parsed.puzzle, puzzle_options(parsed))


def chosen_sampling(parsed: argparse.Namespace) -> "Sampling":
    from sos_lightning.rollout import Sampling

    return Sampling(
        parsed.temperature, parsed.top_k, parsed.top_p, parsed.max_new_tokens, parsed.chunk_size
    )


def chosen_policy(parsed: argparse.Namespace, with_critic: bool = False) -> "Policy":
    from sos_lightning.cli.process import prepare_process
    from sos_lightning.models import load_policy

    prepare_process()
    _check_device(parsed.device)
    policy = load_policy(parsed.model, parsed.trust_remote_code)
    if not with_critic:
        policy.critic = None  # sampling would run it for nothing
    if (parsed.max_new_tokens or 0) >= policy.context:
        print(
            f"note: --max-new-tokens {parsed.max_new_tokens} is past the model's context of "
            f"{policy.context} tokens, which is the limit that holds",
            file=sys.stderr,
        )
    return policy.to(parsed.device)


def _check_device(device: str) -> None:
    import torch

    try:
        torch.ones(1, device=device).item()
    except Exception as error:  # each backend that is missing fails in a way of its own
        cause = str(error).partition("\n")[0][:200]
        raise UserError(f"--device {device} cannot be used here: {cause}") from error
