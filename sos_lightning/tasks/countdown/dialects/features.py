"""A number-aware start for the embeddings of a dialect's tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from sos_lightning.tasks.countdown.dialects.numbers import WHOLE_BELOW
from sos_lightning.tasks.search.features import PERIODS

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_PRIMES = [n for n in range(2, 100) if all(n % d for d in range(2, n))]
_PRIME_POWERS = {p**k: p for p in _PRIMES for k in range(1, 7) if p**k < 100}
_DIVISOR_WEIGHT = 0.8  # Much more, and sums are learned late.
_LOG_PERIODS = (8, 2, 0.5, 0.125)
_EXPONENT_PERIODS = (20, 5, 4)
_PRODUCT_WEIGHT = 0.8


def number_features(
    tokenizer: PreTrainedTokenizerBase, divisors: bool, products: bool = False
) -> np.ndarray:
    kinds = {token_features: True, divisor_features: divisors, product_features: products}
    return np.hstack([kind(tokenizer) for kind, is_wanted in kinds.items() if is_wanted])


def token_features(tokenizer: PreTrainedTokenizerBase) -> np.ndarray:
    """[vocabulary, features], all within -1 to 1, and zero for tokens that are not numbers.

    A number's sines and cosines make addition a rotation. A linear and a logarithmic term give
    its size, and the last column marks the leading pieces of a large number.
    """
    features = np.zeros((len(tokenizer), 2 * len(PERIODS) + 3), dtype=np.float32)
    for index, number, is_piece in _number_tokens(tokenizer):
        angles = 2 * np.pi * number / np.array(PERIODS)
        linear = 2 * number / WHOLE_BELOW - 1
        logarithmic = 2 * np.log1p(number) / np.log(WHOLE_BELOW) - 1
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


def product_features(tokenizer: PreTrainedTokenizerBase) -> np.ndarray:
    """[vocabulary, features]: sines and cosines in which multiplication is a rotation.

    Those of the logarithm give a product's size. Its last two digits follow from its remainders
    by 4, which `token_features` has, and by 25. Every remainder by 25 but the multiples of 5 is a
    power of 2, so there the exponents add.
    """
    exponents = {pow(2, exponent, 25): exponent for exponent in range(20)}
    features = np.zeros((len(tokenizer), len(_LOG_PERIODS) + len(_EXPONENT_PERIODS)), np.complex64)
    for index, number, is_piece in _number_tokens(tokenizer):
        size = np.log(100 * number + 50 if is_piece else max(number, 0.5))
        turns = [size / period for period in _LOG_PERIODS]
        if number % 5 and not is_piece:
            turns += [exponents[number % 25] / period for period in _EXPONENT_PERIODS]
        features[index, : len(turns)] = np.exp(2j * np.pi * np.array(turns))
    return _PRODUCT_WEIGHT * np.hstack([features.real, features.imag])


def _number_tokens(tokenizer: PreTrainedTokenizerBase) -> Iterator[tuple[int, int, bool]]:
    """Each number token's id and value, and whether it is a leading piece of a large number."""
    for token, index in tokenizer.get_vocab().items():
        # Subword vocabularies mark a leading space with one of these two characters.
        if match := re.fullmatch("[\u0120\u2581]?(1[0-9][0-9]|[1-9]?[0-9])(_?)", token):
            yield index, int(match[1]), bool(match[2])
