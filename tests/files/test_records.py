import csv
import gzip
import io
import json
import os

import pyarrow.parquet
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sos_lightning.errors import UserError
from sos_lightning.files.records import BARE, read_records

PROMPTS = ["Café scenes, mostly", "NA", "007", 'She said "no"; he left', "2024-01-02", "null"]
ROWS = [{"id": str(number), "prompt": prompt} for number, prompt in enumerate(PROMPTS)]


def table(rows, separator=",", **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=separator, lineterminator="\n", **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


CSV = table(ROWS)
JSON_LINES = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in ROWS)
SAVED_AS = {
    "clean.csv": CSV,
    "semicolons.csv": table(ROWS, ";"),
    "bars.CSV": table(ROWS, "|", quoting=csv.QUOTE_ALL),
    "tabs.tsv": table(ROWS, "\t"),
    "unicode.tsv": table(ROWS, "\t").encode("utf-16"),
    "hint.csv": "sep=:\n" + table(ROWS, ":"),
    "header.csv": CSV.replace("id,prompt", " ID , Prompt "),
    "title.csv": "Prompt\n\n" + CSV,
    "sentence-title.csv": "Prompt, second batch\n\n" + CSV,
    "details.csv": "# Exported, today\n# By me, alone\n" + CSV,
    "groups.csv": ",Texts\n" + CSV,
    "padded-title.csv": "Prompt,\n,\n" + CSV,
    "blanks.csv": CSV.replace("\n", "\n\n,\n  \n"),
    "trailing.csv": CSV.replace("\n", ",\n"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "lines [1].jsonl": JSON_LINES,
    "lines.json": JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "no-suffix": JSON_LINES.replace('"prompt"', '"Prompt "'),
    "array.jsonl": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=4),
    "wrapped.json": json.dumps({"version": 2, "data": ROWS}),
}
BROKEN = {
    "empty.csv": ("", "has no rows"),
    "header.csv": ("id,prompt\n", "has no rows"),
    "other.csv": ("id;question\n1;a\n", "line 1: no column is named 'prompt'.*'question'"),
    "other.txt": ("id\tquestion\n1\ta\n", "line 1: it starts as a table.*suffix .tsv"),
    "table.txt": ("My prompts\nid,prompt\n1,a\n", "line 2: it has a table's header.*suffix .csv"),
    "column.txt": ("Prompt\na\n", "line 1: it has a table's header"),
    "json.txt": (JSON_LINES, "line 1: it starts as JSON.*suffix .jsonl"),
    "no-header.csv": ("Name a bird\nList maps, prompt, and sound\na, b, c\n", "line 2: this may"),
    "lists.csv": ("Name a bird\nred, prompt, blue\na, b, c\n", "line 2: this may be the header"),
    "no-names.csv": ("1,a\n2,prompt\n3,b\n", "line 2: this may be the header"),
    "words.csv": ("river\ntree\nprompt\nbird\n", "line 3: this may be the header"),
    "two-headers.csv": ("prompt\na\nid,prompt\n1,b\n", "line 3: this may be the header"),
    "windows.csv": (CSV.encode("cp1252"), "line 2: the byte 0xe9 .*UTF-8.*`encoding`"),
    "stray.txt": ("déjà vu\r\nZoë\r".encode("utf-8-sig") + b"It\x92s", "line 3: the byte 0x92"),
    "unmarked.csv": ("prompt\na\n".encode("utf-16-le"), "line 1: a NUL.*UTF-8"),
    "packed.jsonl.zst": (b"(\xb5/\xfd", "unpack it first"),
    "twice.csv": ("prompt,Prompt\na,b\n", "line 1: two columns are named 'prompt'"),
    "long.csv": ('id,prompt\n1,"a\n\nb"\n2,c,d\n', "line 5: the header has 2 cells.* has 3"),
    "short.csv": ("id,prompt\n1,a\n2\n", "line 3: the header has 2 cells"),
    "open.csv": ('id,prompt\n1,a\n2,"b\n3,c\n', "line 3: a quote opens"),
    "merged.tsv": ('id\tprompt\n1\t"a\n2\tb\n3\tc"\n', "line 2: .*could be rows"),
    "merged.csv": ('id,prompt\n1,"a, b\n2,c\n3,5 inches"\n', "line 2: .*could be rows"),
    "merged-column.csv": ('prompt\na\n"b\nc\nd"\n', "line 3: .*could be rows"),
    "open.tsv": ('id\tprompt\n1\t"a\n2\tb\n3\t"c" d\n', "line 2: a quote opens"),
    "open-column.csv": ('prompt\na\n"b', "line 3: a quote opens"),
    "fenced.csv": ("```csv\nprompt\na\n```\n", "line 1: remove the Markdown code fence"),
    "nul.txt": ("one line of text\nand\0 another\n", "line 2: a NUL"),
    "cut.txt": ("a\nb\nc".encode("utf-16")[:-1], "line 3: .*not utf-16"),
    "book.xlsx": (b"PK\x03\x04\x14\0\x06\0\x08\0\0\0!\0", "its sheet as CSV"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-9], "ended before"),
    "cut.parquet": (b"PAR1 and no more", "as Parquet"),
    "cut.json": ('[\n{"prompt": "a"},\n{"prompt": "b"}', "line 3: .*cut off"),
    "open.jsonl": ('{"prompt": "a"}\n{"prompt":\n{"prompt": "b"}\n', "starts on line 2"),
    "syntax.jsonl": ('{"prompt": "a"}\n\n{"prompt": b}\n', "line 3: broken JSON"),
    "gap.jsonl": ('{"prompt": "a"}\n{"id": 2}\n', "line 2: no column"),
    "twice.jsonl": ('{"prompt": "a", "prompt": "b"}', "line 1: .*appears twice"),
    "deep.json": ("[" * 100_000, "broken JSON"),
    "digits.json": ("1" * 10_000, "broken JSON"),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")

    def read(name, content, **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [record.values for record in read_records(folder / name, ["prompt"], **options)]

    return read


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(read, name):
    assert read(name, SAVED_AS[name]) == ROWS


def test_parquet_reads_the_same(read):
    content = io.BytesIO()
    columns = pyarrow.Table.from_pylist(ROWS).rename_columns(["ID", "Prompt"])
    pyarrow.parquet.write_table(columns, content)
    assert read("rows.parquet", content.getvalue()) == ROWS


def test_a_pipe_reads_the_same():
    reader, writer = os.pipe()
    os.write(writer, JSON_LINES.encode())
    os.close(writer)
    assert [record.values for record in read_records(f"/dev/fd/{reader}", ["prompt"])] == ROWS
    os.close(reader)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_gets_its_name_line_and_cause(read, name):
    content, cause = BROKEN[name]
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read(name, content)


def test_plain_text_is_one_value_a_line_as_typed(read):
    lines = ["[INST] Write a poem, text, or song", '"Quoted" start', "prompt", *PROMPTS]
    assert read("lines.txt", "\n\n".join(lines)) == [{BARE: line} for line in lines]


def test_a_table_of_one_column_keeps_its_commas(read):
    rows = read("one.csv", 'prompt\nWell, no\n"Yes, ""sir"""\n')
    assert rows == [{"prompt": "Well, no"}, {"prompt": 'Yes, "sir"'}]


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_that_names_a_column_does_not_become_the_header(read, order):
    lines = [
        "Name a river",
        "Name a tree",
        "List maps, prompt, and sound",
        "Mix red, tan, and blue",
    ]
    rows = read("one.csv", "\n".join(["prompt", *lines[::order], '"id,prompt"']))
    assert [row["prompt"] for row in rows] == [*lines[::order], "id,prompt"]


def test_quotes_inside_unquoted_text_are_kept(read):
    expected = ['"Emma" is by whom?', "plain", 'A 5" nail']
    tabs = "id\tprompt\n" + "".join(f"1\t{prompt}\n" for prompt in expected)
    for name, content in (("a.tsv", tabs), ("a.csv", "\n".join(["prompt", *expected]))):
        assert [row["prompt"] for row in read(name, content)] == expected


@pytest.mark.parametrize(
    "content",
    [
        '"prompt"\n"Dear Al\nThanks, Bo"\n',
        'prompt\n"Dear Al\nThanks, Bo"\n"Two\nlines"\n',
        'prompt,id\n"Dear Al\nThanks, Bo",1\n',
        'id,prompt\n1,"Dear Al\nThanks, Bo"\n2,"Two\nlines"\n',
    ],
)
def test_a_cell_spans_lines_where_its_quotes_are_clearly_meant(read, content):
    assert read("tall.csv", content)[0]["prompt"] == "Dear Al\nThanks, Bo"


def test_skipped_titles_and_headers_are_reported(read, caplog):
    assert read("joined.csv", "My prompts\n" + CSV + CSV) == ROWS * 2
    assert "above line 2 as a title" in caplog.text
    assert "line 9: skipped a repeat of the header" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Ça commence très bien, “déjà vu” à part… 5 €"),
        ("cp932", "この映画は小さな町から始まります。とても静かな物語です。"),
    ],
)
def test_a_given_encoding_is_used_unless_the_file_has_a_mark(read, encoding, text):
    for saved in (encoding, "utf-8-sig", "utf-16"):
        assert read("page.txt", text.encode(saved), encoding=encoding) == [{BARE: text}]


def test_a_sentence_that_names_a_column_is_no_header(read):
    lines = ["Describe images, prompt, and audio", "List apples, pears, and plums"]
    assert read("commas.txt", "\n".join(lines)) == [{BARE: line} for line in lines]


def test_leading_records_without_the_column_can_be_skipped(read):
    headers = [{"settings": {"seed": 1}}, {"accuracy": [1.0]}]
    assert read("results.json", json.dumps(headers + ROWS), skip_headers=True) == ROWS
    mistyped = [{"id": "9", "promt": "a"}]
    for rows, item in ((headers, 1), (ROWS + headers, 7), (headers + mistyped + ROWS, 3)):
        with pytest.raises(UserError, match=f"item {item}: no column is named 'prompt'"):
            read("results.json", json.dumps(rows), skip_headers=True)
    with pytest.raises(UserError, match="line 1: no column is named 'prompt'"):
        read("lines.jsonl", '{"promt": "a"}\n{"prompt": "b"}', skip_headers=True)


values = st.recursive(st.none() | st.integers() | st.floats(-1e9, 1e9) | st.text(), st.lists)
cells = st.text("ab ,;|\"'\n\\é雪7", min_size=1).filter(lambda text: text == text.strip())


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(values, min_size=1, max_size=5), st.sampled_from([None, 2]))
def test_json_round_trips(read, prompts, indent):
    rows = [{"prompt": prompt} for prompt in prompts]
    assert read("any.json", json.dumps(rows, indent=indent)) == rows
    assert read("any.jsonl", "\n".join(map(json.dumps, rows))) == rows


@given(
    st.lists(st.fixed_dictionaries({"prompt": cells, "note": cells}), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_tables_round_trip(read, rows, separator, encoding, line_end):
    text = table(rows, separator).replace("prompt", '"prompt"').replace("note", '"note"')
    assert read("any.csv", text.replace("\n", line_end).encode(encoding)) == rows


@pytest.mark.parametrize("name", ["clean.csv", "lines [1].jsonl", "indented.json"])
@given(st.integers(0, 400), st.integers(0, 9), st.text('abc ,"{}[]:', max_size=5))
def test_damage_in_one_row_is_an_error_or_changes_no_other(read, name, start, length, noise):
    content = SAVED_AS[name]
    assume(start > content.index("\n") and "\n" not in content[start - 1 : start + length + 1])
    try:
        rows = read(name, content[:start] + noise + content[start + length :])
    except UserError as error:
        message = str(error)
    else:
        message = None
        assert sum(row in rows for row in ROWS) >= len(ROWS) - 1
    assert message is None or f"{name}, line " in message


@given(st.sampled_from(sorted(SAVED_AS)), st.integers(0, 200), st.integers(0, 9), st.binary())
def test_any_damage_gives_rows_with_the_column_or_an_error_with_the_file(
    read, name, start, length, noise
):
    content = SAVED_AS[name]
    content = content.encode() if isinstance(content, str) else content
    try:
        rows, message = read(name, content[:start] + noise + content[start + length :]), name
    except UserError as error:
        rows, message = [], str(error)
    assert name in message
    assert all("prompt" in row or row.keys() == {BARE} for row in rows)
