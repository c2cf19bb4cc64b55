import json

import pyarrow
import pyarrow.parquet
import pytest

from sos_lightning.errors import UserError
from sos_lightning.rollout.episodes import continuations
from sos_lightning.tasks.text import TextTask
from tests.text.chats import UNSPLIT, chat, learned, letters, read, shown, spelled

SHAREGPT = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]
PARTS = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
VALUES = [{"role": "user", "content": [{"type": "text", "value": "Hi"}]}]


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({"messages": chat("Hi", "Yo")}, {}),
        ({"messages": json.dumps(chat("Hi", "Yo"))}, {}),
        ({"conversations": SHAREGPT}, {}),
        ({"dialog": SHAREGPT}, {"column": "dialog"}),
        ({"prompt": "Hi", "messages": chat("Hi", "Yo")}, {}),
        ({"prompt": chat("Hi"), "completion": chat("Hi", "Yo")[1:]}, {}),
        ({"prompt": PARTS, "reply": "Yo"}, {"response_column": "reply"}),
        ({"prompt": VALUES, "completion": "Yo"}, {}),
        ({"messages": chat("Hi", "Yo<end>\n")}, {}),
        ({"prompt": "Hi", "completion": "Yo"}, {"chat_template": True}),
        ({"conversations": SHAREGPT[:1], "chosen": SHAREGPT[1]}, {"response_column": "chosen"}),
    ],
)
def test_every_layout_gives_the_same_prompt_and_demonstration(tmp_path, record, options):
    (task, rows), tokenizer = read(tmp_path, [record], **options), letters()
    [example] = task.examples(rows, tokenizer)
    assert spelled(tokenizer, example.prompt) == "<turn>user\nHi<end>\n<turn>assistant\n"
    assert example.prompt == task.prompt(rows[0], tokenizer)
    assert learned(tokenizer, example) == "Yo<end>"
    assert spelled(tokenizer, task.end_tokens(tokenizer)) == "<end></s>"


def test_the_turns_in_a_prompt_are_not_learned_beside_its_completion(tmp_path):
    task, rows = read(tmp_path, [{"prompt": chat("1", "One", "2"), "completion": "Two"}])
    assert learned(letters(), task.examples(rows, letters())[0]) == "Two<end>"


def test_plain_text_is_taught_no_leading_space(tmp_path):
    task, rows = read(tmp_path, [{"prompt": "Q:\n", "completion": "Red"}])
    assert spelled(letters(), task.examples(rows, letters())[0].response) == "Red</s>"


def test_a_rendered_prompt_keeps_one_start_token(make_tokenizer):
    ids = TextTask().prompt({"prompt": "<s> user a </s> assistant"}, make_tokenizer("<s> $A"))
    assert ids == [1, 4, 6, 2, 5]


def test_the_template_gets_the_system_prompt_and_a_fixed_date():
    tokenizer = letters(
        "<s>{{ strftime_now('%d %b %Y') }}|{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    task = TextTask(system_prompt="Be brief", date="2024-07-26")
    for row, system in [({}, "Be brief"), ({"system": "Own"}, "Own")]:
        ids = task.prompt({"prompt": "Hi", **row}, tokenizer)
        assert spelled(tokenizer, ids) == f"<s>26 Jul 2024|{system}Hi"


def test_a_response_keeps_its_tags_and_loses_its_end():
    tokenizer = letters()
    ids = tokenizer.encode("<think>a</think>b<end>")
    assert continuations(tokenizer, [[0]], [ids], ids[-1:]) == ["<think>a</think>b"]


@pytest.mark.parametrize(
    ("record", "options", "prompt"),
    [
        ({"instruction": "Do", "input": "it", "output": "x", "text": "Do it x"}, {}, "Do\n\nit"),
        ({"instruction": "Do", "input": ""}, {"column": "instruction"}, "Do"),
        ({"A": 2, "b": "{b}"}, {"prompt_template": "{A}+{b} in \\boxed{{}}"}, "2+{b} in \\boxed{}"),
        ({"prompt": [{"role": " User ", "content": "e\u0301"}]}, {}, chat("\u00e9")),
        ({"chosen": "Q: Hi A: Yes", "rejected": "Q: Hi A: Yo"}, {}, "Q: Hi A:"),
        ({"chosen": "什么颜色。红", "rejected": "什么颜色。蓝"}, {}, "什么颜色。"),
        ({"chosen": "これは赤です", "rejected": "これは青です"}, {}, "これは"),
        ({"chosen": "สีอะไรแดง", "rejected": "สีอะไรฟ้า"}, {}, "สีอะไร"),
        ({"a": "Q: Yes", "b": "Q: No"}, {"chosen_column": "A", "rejected_column": "b"}, "Q:"),
        ({"instruction": "Do", "context": "it", "response": "x"}, {}, "Do\n\nit"),
    ],
)
def test_a_prompt_can_come_from_several_columns(tmp_path, record, options, prompt):
    assert read(tmp_path, [record], **options)[1][0]["prompt"] == prompt


def test_verls_parquet_reads_as_it_is(tmp_path):
    record = {"prompt": chat("1+1"), "data_source": "sums", "reward_model": {"ground_truth": "2"}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "a.parquet")
    assert TextTask(**UNSPLIT).rows(str(tmp_path / "a.parquet"), "train") == [record]


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Hi", "chosen": chat("Hi", "Yes"), "rejected": chat("Hi", "No")},
        {"chosen": chat("Hi", "Yes"), "rejected": chat("Hi", "No")},
        {"chosen_messages": chat("Hi", "Yes"), "rejected_messages": chat("Hi", "No")},
        {"prompt": chat("Hi"), "response_chosen": "Yes", "response_rejected": "No"},
        {"prompt": chat("Hi"), "chosen": "Yes", "rejected": chat("Hi", "No")[1:]},
    ],
)
def test_every_layout_of_a_pair_gives_the_same_sides(tmp_path, record):
    (task, [row]), tokenizer = read(tmp_path, [record]), letters()
    sides = task.pair(row, tokenizer)
    assert [learned(tokenizer, side) for side in sides] == ["Yes<end>", "No<end>"]
    assert sides[0].prompt == sides[1].prompt == task.prompt(row, tokenizer)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"prompt": str(chat("Hi"))}, "prompt is not JSON"),
        ({"prompt": [{"content": "Hi"}]}, "message 1 of prompt has no role"),
        ({"prompt": [{"role": "usr", "content": "Hi"}]}, "message 1 of prompt has the role 'usr'"),
        ({"prompt": [*chat("a", "b"), {"role": "user"}]}, "message 3 of prompt has no content"),
        ({"prompt": "Hi", "chosen": "a", "rejected": "a"}, "chosen and rejected are the same"),
        ({"prompt": chat("Hi"), "chosen": "a", "rejected": "a"}, "chosen and rejected are the"),
        ({"chosen": chat("1", "a"), "rejected": chat("2", "a")}, "chosen and rejected must be one"),
        ({"prompt": "Hi", "chosen": "a"}, "no column is named 'rejected': .* rejected_column"),
        ({"prompt": chat("Hi", "It is"), "completion": "a"}, "the prompt ends with an assistant's"),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}]}]}, "the .* the part 'image'"),
        ({"prompt": "Hi" * 40}, "a prompt of 81 tokens leaves no room .* max_prompt_tokens"),
    ],
)
def test_a_bad_row_is_refused_with_its_file_line_and_cause(tmp_path, record, cause):
    def check():
        task, rows = read(tmp_path, [{"prompt": "Hi", "chosen": "a", "rejected": "b"}, record])
        task.check_rows(rows, letters(), 64)
        task.pair(rows[1], letters())

    with pytest.raises(UserError, match=f"a.jsonl, line 2: {cause}"):
        check()


@pytest.mark.parametrize("end", ["</s>", "<end>"])
def test_rendered_text_keeps_one_end_token(tmp_path, end):
    record = {"prompt": "<turn>Q\n", "chosen": f"Yes{end}\n", "rejected": f"No{end}"}
    task, [row] = read(tmp_path, [record])
    sides = [shown(letters(), side) for side in task.pair(row, letters())]
    assert sides == [f"<turn>Q\n«Yes{end}»", f"<turn>Q\n«No{end}»"]


RENDERED = "<turn>user\nHi<end>\n<turn>assistant\n<think>"


@pytest.mark.parametrize(
    ("text", "options", "asked"),
    [
        (RENDERED, {}, RENDERED),
        ("<s>Q: Hi A:", {"rendered": True}, "<s>Q: Hi A:"),
        (RENDERED, {"rendered": False}, f"<turn>user\n{RENDERED}<end>\n<turn>assistant\n"),
        ("<b>Hi</b>", {}, "<turn>user\n<b>Hi</b><end>\n<turn>assistant\n"),
    ],
)
def test_a_prompt_that_is_rendered_is_not_wrapped_again(tmp_path, text, options, asked):
    task, rows = read(tmp_path, [{"messages": chat(text, "Yo")}], **options)
    [example] = task.examples(rows, letters())
    assert spelled(letters(), task.prompt(rows[0], letters())) == asked
    assert shown(letters(), example).startswith(f"{asked}«Yo<")


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (chat("<|im_start|>user\nHi<|im_end|>"), "set the task's rendered to true"),
        (chat(f"Judge this: {RENDERED}"), "or false to quote it"),
        (chat(RENDERED, system="Be brief"), "cannot have other turns or a system prompt"),
    ],
)
def test_a_prompt_that_is_half_rendered_is_refused(messages, cause):
    with pytest.raises(UserError, match=cause):
        TextTask().prompt({"prompt": messages}, letters())


def test_a_conversation_needs_a_chat_template(tmp_path):
    task, rows = read(tmp_path, [{"prompt": chat("Hi")}])
    with pytest.raises(UserError, match=r"a.jsonl, line 1: .* has no chat template"):
        task.check_rows(rows, letters(None), 64)
