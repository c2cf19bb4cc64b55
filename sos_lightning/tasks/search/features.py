"""A number-aware start for the embeddings of any puzzle's words."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

PERIODS = (2, 3, 4, 5, 7, 10, 16, 25, 40, 64, 100, 200, 400)
_NUMBER = re.compile(r"(?:(?<!\w)-)?(?<![0-9])(?:0|[1-9][0-9]{0,8})(?![0-9])")  # not 01
_MOST_NUMBERS = 3  # in a word
_KIND_WEIGHT = 2.0  # about that of one number's waves


def word_features(tokenizer: PreTrainedTokenizerBase) -> np.ndarray:
    """[vocabulary, features], and zero for a word with no number, which starts at random.

    Words that differ only in their numbers, as `B2,3` and `B0,1` do, are of one kind, which has a
    column. All kinds share the columns of their first, second and third number, so `B2,3` also
    starts near `G2,3`. A number's sines and cosines make addition a rotation.
    """
    kinds, numbers = defaultdict[str, list[int]](list), defaultdict[int, dict[int, int]](dict)
    for word, index in sorted(tokenizer.get_vocab().items()):
        if 0 < len(found := _NUMBER.findall(word)) <= _MOST_NUMBERS:
            kinds[_NUMBER.sub("0", word)].append(index)
            for place, number in enumerate(found):
                numbers[place][index] = int(number)
    blocks = [np.zeros((len(tokenizer), 1 + len(kinds)))]
    for column, indices in enumerate(kinds.values()):
        blocks[0][indices, column] = _KIND_WEIGHT
    for by_token in numbers.values():
        values = np.array([*by_token.values()])[:, None]
        spread = max(int(np.ptp(values)), 1)
        angles = 2 * np.pi * values / [period for period in PERIODS if period <= 4 * spread]
        own = np.hstack([np.sin(angles), np.cos(angles), 2 * (values - values.min()) / spread - 1])
        blocks.append(np.zeros((len(tokenizer), own.shape[1])))
        blocks[-1][[*by_token]] = own
    return np.hstack(blocks).astype(np.float32)
