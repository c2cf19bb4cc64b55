"""The options of the commands that sample from a model."""

import argparse
from typing import TYPE_CHECKING

from sos_lightning.cli.parsing import Parser, positive, whole
from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown.dialects import DIALECTS

if TYPE_CHECKING:
    from sos_lightning.models import Policy
    from sos_lightning.rollout import Sampling


def add_model_options(parser: Parser, temperature: float, max_new_tokens: int | None) -> None:
    add = parser.add_argument
    add("--model", required=True, help="a model folder, a checkpoint or a Hub name")
    add("--device", default="cpu", help="such as cuda (default: %(default)s)")
    add("--trust-remote-code", action="store_true", help="let the model run its own code")
    add = parser.add_argument_group("sampling").add_argument
    add("--temperature", type=float, default=temperature, help="0 is greedy (default: %(default)s)")
    add("--top-k", type=positive)
    add("--top-p", type=float)
    add("--max-new-tokens", type=positive, default=max_new_tokens)
    add("--chunk-size", type=positive, default=256, help="responses decoded at once")
    add("--seed", type=whole, default=0)


def add_countdown_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--dialect", choices=DIALECTS, help="for a model that does not record its own")
    add("--budget", type=positive, help="the most explored steps (default: as in training)")


def chosen_sampling(parsed: argparse.Namespace) -> "Sampling":
    from sos_lightning.rollout import Sampling

    return Sampling(
        parsed.temperature, parsed.top_k, parsed.top_p, parsed.max_new_tokens, parsed.chunk_size
    )


def chosen_policy(parsed: argparse.Namespace, with_critic: bool = False) -> "Policy":
    from sos_lightning.cli.process import prepare_process
    from sos_lightning.models import load_policy

    prepare_process()
    policy = load_policy(parsed.model, parsed.trust_remote_code)
    if not with_critic:
        policy.critic = None  # sampling would run it for nothing
    try:
        return policy.to(parsed.device)
    except (RuntimeError, AssertionError) as error:  # torch asserts that it was built for CUDA
        raise UserError(f"--device {parsed.device}: {error}") from error
