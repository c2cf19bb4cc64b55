"""A small tokenizer, and ways to write conversations and to read what they teach."""

import json
from itertools import groupby

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from sos_lightning.tasks.text import TextTask

UNSPLIT = {"validation_fraction": 0, "test_fraction": 0}
ASKS = "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
TURNS = "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"


def letters(template=TURNS + ASKS):
    """A token a character. As SentencePiece does, it puts a space before any text."""
    special = ["<s>", "</s>", "<turn>", "<end>", "<think>", "</think>", "<call>"]
    alphabet = [*special, "▁", "\n", *map(chr, range(33, 127))]
    core = Tokenizer(models.BPE({token: at for at, token in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    core.decoder = decoders.Metaspace(prepend_scheme="first")
    core.add_special_tokens(special)
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def chat(*contents, system=None):
    turns = [{"role": "system", "content": system}] if system else []
    roles = ["user", "assistant"] * len(contents)
    return turns + [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]


def read(tmp_path, records, **options):
    path = tmp_path / "a.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    task = TextTask(**UNSPLIT, **options)
    return task, task.rows(str(path), "train")


def spelled(tokenizer, ids):
    return "".join(tokenizer.convert_ids_to_tokens(ids)).replace("▁", " ")


def learned(tokenizer, example):
    marks = example.learned or [True] * len(example.response)
    return spelled(tokenizer, [t for t, mark in zip(example.response, marks, strict=True) if mark])


def shown(tokenizer, example):
    """The whole sequence, with «» around what is learned."""
    text = spelled(tokenizer, example.prompt)
    marked = zip(example.learned or [True] * len(example.response), example.response, strict=True)
    for is_learned, run in groupby(marked, key=lambda pair: pair[0]):
        part = spelled(tokenizer, [token for _, token in run])
        text += f"«{part}»" if is_learned else part
    return text


def taught(tmp_path, record, template=TURNS + ASKS, **options):
    (task, rows), tokenizer = read(tmp_path, [record], **options), letters(template)
    return [shown(tokenizer, example) for example in task.examples(rows, tokenizer)]
