"""Batches of given responses, and the rule for those that cannot be learned as they are."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from sos_lightning.errors import require
from sos_lightning.models.packing import length_mask
from sos_lightning.tasks import Example, Row, Rows, Split

TooLong = Literal["cut"] | None
MEASURED_ROWS = 2000  # of a larger data set, so many are measured before training, evenly spread
MOST_LOST = 0.25  # of the training rows
UNWANTED = "are marked as not to be learned"
NOTHING = Example([0], [0], [False])  # stands in where a rank has to make a pass all the same


@dataclass
class Demonstrations:
    prompts: list[list[int]]
    responses: list[list[int]]
    learned: dict[int, list[bool]] = field(default_factory=dict)  # of those learned in part
    left_out: list[bool] = field(default_factory=list)  # of the rows that it was made from

    @classmethod
    def of(cls, examples: Sequence[Example], left_out: Sequence[bool] = ()) -> "Demonstrations":
        learned = {at: one.learned for at, one in enumerate(examples) if one.learned is not None}
        prompts, responses = [one.prompt for one in examples], [one.response for one in examples]
        return cls(prompts, responses, learned, list(left_out))

    def mask(self, rows: Sequence[int], device: torch.device) -> Tensor:
        """[rows, response]: True on the tokens to learn."""
        mask = length_mask([self.responses[row] for row in rows], device)
        for place, row in enumerate(rows):
            if learned := self.learned.get(row):
                mask[place, : len(learned)] = mask.new_tensor(learned)
        return mask


def fitted(example: Example, context: int, too_long: TooLong) -> Example | None:
    """None if it is left out. One that is cut loses its end, end token included."""
    room = context - len(example.prompt)
    if len(example.response) <= room:
        return example
    if too_long is None or room <= 0:
        return None
    return Example(
        example.prompt, example.response[:room], example.learned and example.learned[:room]
    )


def longer_than(context: int) -> str:
    return f"are longer than the context of {context} tokens"


def usable(
    rows: Rows, split: Split, what: str, fault: Callable[[Row], str | None]
) -> Sequence[int]:
    """The rows with no `fault`. The others are counted, and refused if they are many.

    Rows in a list came from someone's file, and each is checked. Of a data set some are, and its
    batches leave out the rest as they come.
    """
    step = 1 if isinstance(rows, list) else len(rows) // MEASURED_ROWS + 1
    faults = [fault(rows[index]) for index in range(0, len(rows), step)]
    counts = Counter(filter(None, faults))
    causes = ", and ".join(f"{count} {cause}" for cause, count in counts.items())
    found = f"Of {len(faults)} {split} {what}, {causes}"
    lost, wanted = counts.total() - counts[UNWANTED], len(faults) - counts[UNWANTED]
    require(lost < wanted or lost, f"{found}, which leaves none")
    require(
        lost < wanted and (split != "train" or lost <= MOST_LOST * wanted),
        f"{found}. That is too many to leave out: mend the data, or for those that are too long, "
        "raise policy.context or set model.too_long to cut",
    )
    if counts:
        rank_zero_warn(f"{found}. They are left out.")
    if step > 1 or not counts:
        return range(len(rows))
    return [index for index, cause in enumerate(faults) if cause is None]
