"""A small tokenizer for each dialect, and a number-aware start for its embeddings.

Both turn any sequence of ids into text that encodes to the same ids, so a saved trace is exactly
what the model saw and wrote.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from sos_lightning.tasks.countdown.dialects import END_OF_TEXT, check_dialect, compact

_PAPER_TOKENS = (
    *"0123456789+-*/=[],'\n",
    *(", ", ": ", ":[", compact.UNKNOWN),
    "Current State: ",
    "], Operations: [",
    "Exploring Operation: ",
    ", Resulting Numbers: [",
    "Generated Node #",
    "] Operation: ",
    "] from Operation: ",
    "Moving to Node #",
    " equal: Goal Reached",
    " unequal: No Solution",
    "No solution found.",
)
_PERIODS = (2, 3, 4, 5, 7, 10, 16, 25, 40, 64, 100, 200, 400)
_PRIMES = [n for n in range(2, 100) if all(n % d for d in range(2, n))]
_PRIME_POWERS = {p**k: p for p in _PRIMES for k in range(1, 7) if p**k < 100}
_DIVISOR_WEIGHT = 0.8  # Much more, and sums are learned late.


def build_tokenizer(dialect: str) -> PreTrainedTokenizerFast:
    check_dialect(dialect)
    tokens = (END_OF_TEXT, *(_PAPER_TOKENS if dialect == "paper" else compact.WORDS))
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=compact.UNKNOWN))
    if dialect == "paper":
        # A comma must not take the space that starts a verdict.
        pattern = "|".join(
            ", (?!equal|unequal)" if token == ", " else re.escape(token)
            for token in sorted(_PAPER_TOKENS, key=len, reverse=True)
        )
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
        tokenizer.decoder = decoders.Fuse()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=END_OF_TEXT,
        eos_token=END_OF_TEXT,
        pad_token=END_OF_TEXT,
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
    )


def token_features(tokenizer: PreTrainedTokenizerBase) -> np.ndarray:
    """[vocabulary, features], all within -1 to 1, and zero for tokens that are not numbers.

    A number's sines and cosines make addition a rotation. A linear and a logarithmic term give
    its size, and the last column marks the leading pieces of a large number.
    """
    features = np.zeros((len(tokenizer), 2 * len(_PERIODS) + 3), dtype=np.float32)
    for index, number, is_piece in _number_tokens(tokenizer):
        angles = 2 * np.pi * number / np.array(_PERIODS)
        linear = 2 * number / compact.WHOLE_BELOW - 1
        logarithmic = 2 * np.log1p(number) / np.log(compact.WHOLE_BELOW) - 1
        features[index] = (*np.sin(angles), *np.cos(angles), linear, logarithmic, is_piece)
    return features


def divisor_features(tokenizer: PreTrainedTokenizerBase) -> np.ndarray:
    """[vocabulary, features]: a column for each prime power below 100, set where it divides.

    A power of p counts sqrt(log p), so the rows of a and b have a dot product proportional to
    log gcd(a, b), for 0 < b < 100 and a > 0. Whether b divides a can be read from that, and hardly
    from sines and cosines.
    """
    weights = _DIVISOR_WEIGHT * np.sqrt(np.log(list(_PRIME_POWERS.values())))
    features = np.zeros((len(tokenizer), len(weights)), dtype=np.float32)
    for index, number, is_piece in _number_tokens(tokenizer):
        if number and not is_piece:
            features[index] = weights * [number % power == 0 for power in _PRIME_POWERS]
    return features


def _number_tokens(tokenizer: PreTrainedTokenizerBase) -> Iterator[tuple[int, int, bool]]:
    """Each number token's id and value, and whether it is a leading piece of a large number."""
    for token, index in tokenizer.get_vocab().items():
        # Subword vocabularies mark a leading space with one of these two characters.
        if match := re.fullmatch("[\u0120\u2581]?(1[0-9][0-9]|[1-9]?[0-9])(_?)", token):
            yield index, int(match[1]), bool(match[2])
