"""A sequence classifier as a reward."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import count, groupby
from typing import TYPE_CHECKING, Any, Literal

import torch

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.task import Row
from sos_lightning.tasks.text.chat import Chat, ChatSettings
from sos_lightning.tasks.text.messages import Message, turn
from sos_lightning.tasks.text.rewards import Reward, config_of
from sos_lightning.tasks.text.tokens import one_start

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class ClassifierReward(Reward):
    """Scores the prompt and response with a transformers sequence classifier.

    Args:
        model: A Hub name or a folder, with its own tokenizer.
        label: The class to reward, by name or index. A model with one output needs none.
        output: The class's probability, or its raw logit.
        text: What the classifier reads: the prompt and response `joined`, the `response` alone,
            or the two as turns of a `chat` in its own template. `joined` means `chat` for a
            conversation if there is a template, and for our reward models that learned from chats.
        device: Where the classifier runs, whatever device the policy is on.
        dtype: The type of its weights.
        batch_size: The most texts in one forward pass.
        max_tokens: Drop tokens from the left of a longer text. By default, the model's limit.
        trust_remote_code: Run Python code that comes with the model.
    """

    def __init__(
        self,
        model: str,
        label: int | str | None = None,
        output: Literal["probability", "logit"] = "probability",
        text: Literal["joined", "response", "chat"] = "joined",
        device: str = "cpu",
        dtype: Literal["float32", "bfloat16", "float16"] = "float32",
        batch_size: int = 32,
        max_tokens: int | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        require(output in ("probability", "logit"), "output must be probability or logit")
        require(text in ("joined", "response", "chat"), "text must be joined, response or chat")
        require(batch_size > 0, "a classifier's batch_size must be at least 1")
        require(max_tokens is None or max_tokens > 0, "max_tokens must be at least 1")
        try:
            self.device = torch.device(device)
        except RuntimeError as error:
            raise UserError(f"reward {model}: no device is called {device!r}") from error
        self.model = model
        self.label = label
        self.output = output
        self.text = text
        self.dtype = dtype
        self.batch_size = batch_size
        self.max_tokens = max_tokens
        self.trust_remote_code = trust_remote_code

    @property
    def name(self) -> str:
        return self.model

    def card(self) -> dict[str, Any] | None:
        names = ("model", "label", "output", "text", "dtype", "max_tokens", "trust_remote_code")
        return config_of(self, ClassifierReward, **{name: getattr(self, name) for name in names})

    def check(self) -> None:
        self(["A"], [" test"], [{}])

    def score(
        self, prompts: Sequence[Any], responses: Sequence[str], rows: Sequence[Row]
    ) -> list[float]:
        classifier, label = self._classifier, self._label_index
        if not responses:
            return []
        logits = classifier.logits([*map(self._encode, prompts, responses, rows)], self.batch_size)
        if self.output == "logit":
            return logits[:, label].tolist()
        independent = classifier.model.config.problem_type == "multi_label_classification"
        probabilities = (
            logits.sigmoid() if independent or logits.size(1) == 1 else logits.softmax(1)
        )
        return probabilities[:, label].tolist()

    def _encode(self, prompt: str | list[Message], response: str, row: Row) -> list[int]:
        tokenizer = self._classifier.tokenizer
        settings = getattr(self._classifier.model.config, "chat_settings", None)
        is_chat = settings or (not isinstance(prompt, str) and tokenizer.chat_template)
        kind = "chat" if is_chat and self.text == "joined" else self.text
        if kind == "chat":
            chat = Chat(tokenizer, ChatSettings(**(settings or {})), row)
            text = chat.template.render([*chat.opened(prompt), turn("assistant", response)])
        elif kind == "response":
            text = response
        elif isinstance(prompt, str):
            text = prompt + response
        else:
            text = "\n\n".join([*(message["content"] for message in prompt), response])
        limit = min(self._classifier.context, self.max_tokens or self._classifier.context)
        encoded = tokenizer(
            text, add_special_tokens=kind != "chat", truncation=True, max_length=limit
        )
        # An empty response has no tokens at all for a tokenizer like GPT-2's.
        return one_start(tokenizer, text, encoded["input_ids"]) or [tokenizer.eos_token_id or 0]

    @cached_property
    def _label_index(self) -> int:
        labels = self._classifier.model.config.id2label or {}
        wanted = 0 if self.label is None and len(labels) == 1 else self.label
        by_name = [index for index, name in labels.items() if name.lower() == str(wanted).lower()]
        matches = by_name or [index for index in labels if str(index) == str(wanted)]
        choices = ", ".join(f"{name} ({index})" for index, name in labels.items())
        require(len(matches) == 1, f"label is {self.label!r}; it must be one of {choices}")
        return int(matches[0])

    @cached_property
    def _classifier(self) -> _Classifier:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        trust: dict[str, Any] = {"trust_remote_code": self.trust_remote_code}
        try:
            # Loading may draw random numbers, and when it happens must not change a run.
            with torch.random.fork_rng(devices=[]):
                model, report = AutoModelForSequenceClassification.from_pretrained(
                    self.model, dtype=self.dtype, output_loading_info=True, **trust
                )
            model = model.to(self.device).eval().requires_grad_(False)
            tokenizer = AutoTokenizer.from_pretrained(self.model, truncation_side="left", **trust)
        except Exception as error:  # the Hub client, safetensors and torch share no base class
            raise UserError(f"cannot load it on {self.device}: {error}") from error
        missing = sorted(report["missing_keys"])
        require(not missing, f"not a trained classifier: it lacks {', '.join(missing[:4])}")
        # With no tokenizer files, transformers builds one that knows only its special tokens.
        require(len(tokenizer) > len(tokenizer.all_special_ids), "it comes with no tokenizer")
        return _Classifier(model, tokenizer)


def _positions(model: PreTrainedModel) -> int:
    """The most tokens that the model has positions for."""
    count = getattr(model.config.get_text_config(), "max_position_embeddings", None) or -1
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    # RoBERTa and its kin number positions from just after the padding token's id.
    skipped = getattr(table, "padding_idx", None)
    return count - (0 if skipped is None else skipped + 1) if count > 0 else 1 << 20


class _Classifier:
    """Token ids to logits, the same for a text alone as in any batch."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.config = model.config.get_text_config()
        self.pad_id = getattr(self.config, "pad_token_id", None)
        self.context = min(tokenizer.model_max_length, _positions(model))
        # A few architectures ignore the mask, or read their answer at the last position.
        probe = tokenizer("a good film")["input_ids"][: max(1, self.context // 2)]
        alone, padded = self._forward([probe]), self._forward([probe, probe * 2])[:1]
        tolerance = max(1e-4, 4 * torch.finfo(model.dtype).eps)
        self.can_pad = torch.allclose(alone, padded, rtol=tolerance, atol=tolerance)

    def logits(self, sequences: list[list[int]], batch_size: int) -> torch.Tensor:
        """[sequences, labels]. Batching by length keeps padding to a minimum."""
        order = sorted(range(len(sequences)), key=lambda index: len(sequences[index]))
        batches = []
        for _, group in groupby(order, lambda index: self.can_pad or len(sequences[index])):
            alike = [sequences[index] for index in group]
            batches += [alike[at : at + batch_size] for at in range(0, len(alike), batch_size)]
        return torch.cat([self._forward(batch) for batch in batches])[torch.tensor(order).argsort()]

    def _forward(self, batch: list[list[int]]) -> torch.Tensor:
        if self.pad_id is None:
            # A decoder reads its answer at the last token that is not padding, so any id will
            # do that no text ends with.
            last = {ids[-1] for ids in batch}
            self.config.pad_token_id = next(token for token in count() if token not in last)
        width, device = max(map(len, batch)), self.model.device
        # Padding on the right leaves every token at the position it has alone.
        padded = [ids + [self.config.pad_token_id] * (width - len(ids)) for ids in batch]
        mask = [[1] * len(ids) + [0] * (width - len(ids)) for ids in batch]
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            output = self.model(
                input_ids=torch.tensor(padded, device=device),
                attention_mask=torch.tensor(mask, device=device),
            )
        return output.logits.float().cpu()
