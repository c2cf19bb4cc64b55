"""Each turn is learned whole, after the prompt that the model is asked with, or it is refused."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from sos_lightning.errors import UserError
from sos_lightning.tasks.text import TextTask
from tests.text.chats import ASKS, TURNS, UNSPLIT, chat, learned, letters, read, spelled, taught


def turns(body, prefill="", end="<end>"):
    """Short headers: `<turn>u:` and `<turn>a:`."""
    each = "{% for m in messages %}<turn>{{ m.role[0] }}:" + body + end + "{% endfor %}"
    return each + "{% if add_generation_prompt %}<turn>a:" + prefill + "{% endif %}"


CONTENT = "{{ m.content }}"
STRIPPED = "{{ m.content.split('</think>')[-1] }}"
CALLS = (
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}"
    "{% endfor %}"
)
THINKING_OFF = "{% if enable_thinking is false %}<think></think>{% endif %}"
TEMPLATES = {
    "keeps": turns(CONTENT),
    "strips earlier thoughts": turns(
        "{% if loop.last %}" + CONTENT + "{% else %}" + STRIPPED + "{% endif %}", THINKING_OFF
    ),
    "strips all and opens one": turns(STRIPPED, "<think>\n"),
    "reads a field": turns("{% if m.thinking %}({{ m.thinking }}){% endif %}" + CONTENT),
    "prefills": turns(CONTENT, "So: "),
    "has no end": turns(CONTENT, end="\n"),
    "moves the system prompt": (
        "<s>{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}["
        "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}:{% endif %}"
        "{{ m.content }}]{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
    ),
    "calls": turns(CONTENT + CALLS),
    "takes arguments as text": turns(CONTENT + CALLS.replace(" | tojson", "")),
    "wants a call before a result": turns(
        "{% if m.role == 'tool' and not loop.previtem.tool_calls %}{{ raise_exception('no call') }}"
        "{% endif %}" + CONTENT + CALLS
    ),
    "ends a call its own way": turns(
        CONTENT + CALLS, end="{{ '<call>' if m.tool_calls else '<end>' }}"
    ),
    "writes one call alone": turns(
        "{% if m.tool_calls %}" + CALLS.replace("calls", "calls[:1]") + "{% else %}{{ m.content }}"
        "{% endif %}"
    ),
    "knows two roles": turns("{% if m.role in ('user', 'assistant') %}" + CONTENT + "{% endif %}"),
    "lists tools": "{% for t in tools or [] %}{{ t.function | tojson }}{% endfor %}"
    + turns(CONTENT),
}
THOUGHTS = chat("1", "<think>x</think>A", "2", "<think>y</think>B")


def reply(content="A", **fields):
    return [*chat("1"), {"role": "assistant", "content": content, **fields}]


def call(name="look", arguments=None):
    return {"type": "function", "function": {"name": name, "arguments": arguments or {"at": "it"}}}


@pytest.mark.parametrize(
    ("template", "messages", "expected"),
    [
        (
            "keeps",
            THOUGHTS,
            ["<turn>a:«<think>x</think>A<end>»<turn>u:2<end><turn>a:«<think>y</think>B<end>»"],
        ),
        (
            "strips earlier thoughts",
            THOUGHTS,
            [
                "<turn>a:«<think>x</think>A<end>»",
                "<turn>a:A<end><turn>u:2<end><turn>a:«<think>y</think>B<end>»",
            ],
        ),
        ("strips all and opens one", THOUGHTS[:2], ["<turn>a:<think>\n«x</think>A<end>»"]),
        ("strips all and opens one", reply("x</think>A"), ["<turn>a:<think>\n«x</think>A<end>»"]),
        ("strips all and opens one", reply(), ["<turn>a:<think>\n«\n</think>\n\nA<end>»"]),
        ("keeps", reply(reasoning_content="x"), ["<turn>a:«<think>\nx\n</think>\n\nA<end>»"]),
        ("reads a field", reply(reasoning_content="x"), ["<turn>a:«(x)A<end>»"]),
        ("reads a field", THOUGHTS[:2], ["<turn>a:«(x)A<end>»"]),
        (
            "reads a field",
            reply([{"type": "thinking", "thinking": "x"}, {"type": "text", "text": "A"}]),
            ["<turn>a:«(x)A<end>»"],
        ),
        ("prefills", reply(), ["<turn>a:So: «A<end>»"]),
        (
            "keeps",
            [*reply(weight=0), *chat("2", "B")],
            ["<turn>a:A<end><turn>u:2<end><turn>a:«B<end>»"],
        ),
        ("keeps", reply(train=False), []),
    ],
)
def test_a_turn_is_learned_as_the_data_has_it(tmp_path, template, messages, expected):
    sequences = taught(tmp_path, {"messages": messages}, TEMPLATES[template])
    assert sequences == [f"<turn>u:1<end>{rest}" for rest in expected]


@pytest.mark.parametrize("template", [name for name in TEMPLATES if name != "knows two roles"])
@pytest.mark.parametrize("options", [{}, {"max_prompt_tokens": 20}])
def test_each_turn_follows_the_prompt_that_it_would_be_asked_with(tmp_path, template, options):
    messages = chat("1", "<think>x</think>A", "2", "B", "3", "<think>z</think>C", system="Hm")
    if template == "prefills":
        messages = chat("1", "A", "2", "B", "3", "C", system="Hm")
    task, rows = read(tmp_path, [{"messages": messages}], **options)
    tokenizer, contexts, ends = letters(TEMPLATES[template]), [], []
    for example in task.examples(rows, tokenizer):
        marks = [False, *(example.learned or [True] * len(example.response)), False]
        for at in range(len(example.response) + 1):
            if marks[at : at + 2] == [False, True]:
                contexts.append(example.prompt + example.response[:at])
            if marks[at : at + 2] == [True, False]:
                ends.append(example.response[at - 1])
    assert contexts == [task.prompt({"prompt": messages[:at]}, tokenizer) for at in (2, 4, 6)]
    assert {*ends} <= {*task.end_tokens(tokenizer)}


FLAT = {"name": "look", "arguments": {"at": "it"}}
CALLERS = [
    {"role": "assistant", "content": None, "tool_calls": [call()]},
    {"role": "assistant", "tool_calls": [call(arguments='{"at": "it"}')]},
    {"role": "assistant", "tool_calls": json.dumps([FLAT])},
    {"role": "assistant", "function_call": FLAT},
    {"from": "function_call", "value": json.dumps(FLAT)},
]


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(
    "template", ["calls", "takes arguments as text", "wants a call before a result"]
)
def test_a_call_is_learned_in_the_templates_form_and_its_result_is_not(tmp_path, caller, template):
    result = {"from": "observation", "value": {"is": "red"}}
    messages = [*chat("1"), caller, result, reply(tool_calls=[])[1]]
    assert taught(tmp_path, {"messages": messages}, TEMPLATES[template]) == [
        '<turn>u:1<end><turn>a:«look{"at": "it"}<end>»<turn>t:{"is": "red"}<end><turn>a:«A<end>»'
    ]


def test_calls_that_follow_a_reply_are_one_turn_with_it(tmp_path):
    [text] = taught(tmp_path, {"messages": reply() + CALLERS[-1:] * 2}, TEMPLATES["calls"])
    assert text.endswith('«Alook{"at": "it"}look{"at": "it"}<end>»')


def test_sampling_stops_at_the_token_that_ends_a_call(tmp_path):
    template = TEMPLATES["ends a call its own way"]
    assert taught(tmp_path, {"messages": chat("1") + CALLERS[:1]}, template)[0].endswith("}<call>»")
    assert spelled(letters(), TextTask().end_tokens(letters(template))) == "<end><call></s>"


@pytest.mark.parametrize("exported", [False, True])
def test_parquets_nulls_are_neither_asked_nor_learned(tmp_path, exported):
    column, start = ("messages", 0) if exported else ("completion", 1)
    records = [
        {
            "prompt": chat("1"),
            column: reply("", tool_calls=[call(name, {key: 1})])[start:],
            "tools": [{"name": name, "takes": {key: "int"}}],
        }
        for name, key in [("look", "at"), ("weigh", "kg")]
    ]
    table = pyarrow.Table.from_pylist(records)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    tokenizer = letters(TEMPLATES["lists tools"].replace(CONTENT, CONTENT + CALLS))
    task, clean = read(tmp_path, records)
    rows = TextTask(**UNSPLIT).rows(str(tmp_path / "a.parquet"), "train")
    rows = read(tmp_path, table.to_pylist())[1] if exported else rows
    assert task.examples(rows, tokenizer) == task.examples(clean, tokenizer)


def test_a_null_that_json_gives_as_an_argument_is_learned(tmp_path):
    messages = reply("", tool_calls=[call(arguments={"at": None})])
    assert '«look{"at": null}' in taught(tmp_path, {"messages": messages}, TEMPLATES["calls"])[0]


ALPACA = {"instruction": "2", "output": "B"}
SECOND = "<turn>u:2<end><turn>a:«B<end>»"


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"history": [["1", "A"]]}, ["<turn>u:1<end><turn>a:A<end>" + SECOND]),
        ({"history": '[["1", "A"]]'}, ["<turn>u:1<end><turn>a:A<end>" + SECOND]),
        (
            {"history": chat("1", "A"), "system": "Hm"},
            ["<turn>s:Hm<end><turn>u:1<end><turn>a:A<end>" + SECOND],
        ),
        ({"system_prompt": "Hm", "label": True, "weight": 1.0}, ["<turn>s:Hm<end>" + SECOND]),
        (
            {"chat_template_kwargs": {"enable_thinking": False}},
            [SECOND.replace("«", "<think></think>«")],
        ),
        ({"label": False}, []),
        ({"label": "FALSE"}, []),
        ({"weight": 0}, []),
        ({"loss_weight": 0}, []),
        ({"system_message": "Hm"}, ["<turn>s:Hm<end>" + SECOND]),
        ({"input": "3", "context": "4"}, [" 2\n\n3\n\n4« B</s>»"]),
        ({"system": "", "history": [], "tools": "a hammer"}, [" 2« B</s>»"]),
    ],
)
def test_a_column_that_changes_what_is_learned_is_honoured(tmp_path, columns, expected):
    assert taught(tmp_path, ALPACA | columns, TEMPLATES["strips earlier thoughts"]) == expected


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"question": "1", "response": "A", "text": "Q: 1 A: A"}, " 1« A</s>»"),
        ({"question": "1", "response": "A", "text": "A? 1"}, " A? 1« A</s>»"),
        ({"question": "1", "response": "A", "context": "2"}, " 1\n\n2« A</s>»"),
        (
            {"messages": chat("1", "A", "2"), "response": "B"},
            "<turn>u:1<end><turn>a:A<end>" + SECOND,
        ),
        ({"messages": chat("<turn>u:2<end><turn>a:", "B")}, SECOND),
        ({"chat_history": chat("1", "A")} | ALPACA, "<turn>u:1<end><turn>a:A<end>" + SECOND),
        *(
            ({"messages": reply(**flag) + chat("2", "B")}, "<turn>u:1<end><turn>a:A<end>" + SECOND)
            for flag in ({"masked": True}, {"trainable": False}, {"label": False})
        ),
        *(
            ({"messages": reply("", tool_calls=[one])}, '<turn>u:1<end><turn>a:«a{"b": 1}<end>»')
            for one in (
                {"name": "a", "input": {"b": 1}},
                {"function": {"name": "a"}, "arguments": {"b": 1}},
            )
        ),
    ],
)
def test_no_part_of_a_row_is_lost_or_learned_in_another_place(tmp_path, record, expected):
    assert taught(tmp_path, record, TEMPLATES["calls"]) == [expected]


def test_a_rendered_copy_of_a_conversation_does_not_give_the_answer_away(tmp_path):
    _, [row] = read(tmp_path, [{"text": "USER: 1 ASSISTANT: A", "messages": chat("1", "A")}])
    assert row["prompt"] == chat("1")


@pytest.mark.parametrize("column", ["input", "query", "context"])
def test_a_pair_keeps_its_question_though_its_sides_start_alike(tmp_path, column):
    _, [row] = read(tmp_path, [{column: "Who?", "chosen": "The cat", "rejected": "The dog"}])
    assert (row["prompt"], row["chosen"]) == ("Who?", "The cat")


def test_a_column_that_is_ignored_or_in_the_prompt_has_no_other_meaning(tmp_path):
    record = ALPACA | {"label": 0, "history": "Ill"}
    options = {"prompt_template": "{history}:", "ignore_columns": ["Label"]}
    assert taught(tmp_path, record, **options) == [" Ill:« B</s>»"]
    assert taught(tmp_path, ALPACA | {"context": "3"}, ignore_columns=["context"]) == [" 2« B</s>»"]


def test_rows_without_a_history_are_asked_as_their_neighbours_are(tmp_path):
    task, rows = read(tmp_path, [ALPACA, ALPACA | {"history": [["1", "A"]]}])
    assert [learned(letters(), one) for one in task.examples(rows, letters())] == ["B<end>"] * 2


@pytest.mark.parametrize(
    ("template", "record", "cause"),
    [
        ("keeps", {"messages": chat("1") + CALLERS[:1]}, "cannot write tool calls"),
        (
            "writes one call alone",
            {"messages": reply("", tool_calls=[call(), call()])},
            "drops a call of 'look'",
        ),
        (
            "writes one call alone",
            {"messages": reply("Wait", tool_calls=[call()])},
            "drops the text beside a tool call 'Wait'",
        ),
        (
            "calls",
            {"messages": reply(tool_calls=[call(arguments="it")])},
            "`arguments` .* not JSON",
        ),
        ("knows two roles", ALPACA | {"system": "Hm"}, "drops the system message 'Hm'"),
        ("keeps", ALPACA | {"tools": [FLAT]}, "does not tell the model of the tool 'look'"),
        (
            "strips earlier thoughts",
            {"messages": THOUGHTS, "chat_template_kwargs": {"enable_thinking": False}},
            "asks with .* cannot follow",
        ),
        ("keeps", ALPACA | {"chat_template_kwargs": {"chat_template": "a"}}, "cannot hold a temp"),
        ("keeps", {"messages": reply("A<end>B")}, "cut short by the <end>"),
        ("keeps", {"messages": reply(weight=0.5)}, "has weight 0.5"),
        ("keeps", {"messages": [chat("1")[0] | {"weight": 1}, reply()[1]]}, "the user has weight"),
        ("keeps", ALPACA | {"label": 0}, "label is 0, .* ignore_columns"),
        ("keeps", ALPACA | {"label": "bad"}, "label is 'bad', .* ignore_columns"),
        ("keeps", ALPACA | {"weight": 2}, "weight is 2"),
        ("keeps", {"messages": reply(), "loss_mask": [0, 1]}, "loss_mask is .* ignore_columns"),
        ("keeps", {"messages": reply(), "images": ["a.png"]}, "would not see the row's images"),
        ("keeps", ALPACA | {"reasoning_content": "x"}, "reasoning_content would not be learned"),
        ("calls", {"messages": reply(tool_calls=[{"name": "a", "at": "it"}])}, "has at outside"),
        ("keeps", {"prompt": chat("1", "So: <think>")}, "ends within an assistant's thought"),
        ("keeps", {"messages": chat("[INST] 1 [/INST]", "A")}, "markers, .* rendered"),
        ("keeps", {"messages": chat("User: 1\nAssistant:\n<think>", "A")}, "markers, .* rendered"),
        ("keeps", ALPACA | {"history": "Ill"}, "history must be messages"),
        ("keeps", {"messages": chat("1", "A", system="Hm"), "system": "No"}, "system .* differ"),
        (None, ALPACA | {"system": "Hm"}, "no chat template, which the column system needs"),
    ],
)
def test_what_cannot_be_learned_is_refused_with_its_cause(tmp_path, template, record, cause):
    with pytest.raises(UserError, match=f"a.jsonl, line 1: .*{cause}"):
        taught(tmp_path, record, TEMPLATES.get(template))


def test_a_response_that_the_tokenizer_cannot_spell_is_refused(make_tokenizer):
    with pytest.raises(UserError, match="cannot spell ' superb'"):
        TextTask().examples(
            [{"prompt": "a", "output": "superb"}], make_tokenizer(unk_token="<unk>")
        )


def test_a_thought_in_a_field_is_refused_for_a_model_that_has_no_thoughts(make_tokenizer):
    row = {"prompt": chat("a"), "messages": reply("good", reasoning_content="film")}
    with pytest.raises(UserError, match="drops the thought 'film'"):
        TextTask().examples([row], make_tokenizer())


def test_thoughts_that_tell_a_pair_apart_reach_dpo_and_stop_a_reward_model():
    row = {"prompt": chat("1"), "chosen": "<think>x</think>A", "rejected": "<think>y</think>A"}
    tokenizer = letters(TEMPLATES["strips all and opens one"])
    sides = [learned(tokenizer, side) for side in TextTask().pair(row, tokenizer)]
    assert sides == ["x</think>A<end>", "y</think>A<end>"]
    with pytest.raises(UserError, match="drops the thought 'x'"):
        TextTask().pair_as_scored(row, tokenizer)


def test_a_side_of_several_turns_is_one_sequence_or_refused():
    row = {"prompt": chat("1"), "chosen": THOUGHTS, "rejected": chat("1", "No")}
    chosen, _ = TextTask().pair(row, letters(TURNS + ASKS))
    assert learned(letters(), chosen) == "<think>x</think>A<end><think>y</think>B<end>"
    with pytest.raises(UserError, match="do not make one sequence"):
        TextTask().pair(row, letters(TEMPLATES["strips earlier thoughts"]))


@pytest.mark.parametrize("method", [TextTask.pair, TextTask.pair_as_scored])
@pytest.mark.parametrize(("column", "usual", "other"), [("margin", 0, 1), ("weight", 1, 0.5)])
def test_a_pair_cannot_count_more_than_another(method, column, usual, other):
    row = {"prompt": "1", "chosen": "A", "rejected": "B"}
    plain = method(TextTask(), row, letters())
    assert method(TextTask(), row | {column: usual}, letters()) == plain
    assert method(TextTask(ignore_columns=[column]), row | {column: other}, letters()) == plain
    with pytest.raises(UserError, match=f"{column} is {other}, .* ignore_columns"):
        method(TextTask(), row | {column: other}, letters())
