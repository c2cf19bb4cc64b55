import gzip
import tracemalloc

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sos_lightning.errors import UserError
from sos_lightning.files import limits
from sos_lightning.files.records import read_records
from sos_lightning.tasks.text.sources import open_source

MB = 10**6
LINE = b"a" * 999 + b"\n"
LONG = "a" * (MB // 10)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 40 * MB)
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED_BYTES", 20 * MB)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 2 * MB)
    monkeypatch.setattr(limits, "MAX_LINES", MB)


@pytest.mark.parametrize(
    ("name", "piece", "count", "cause"),
    [
        ("large.txt", LINE, 41_000, "over 40,000,000 bytes"),
        ("packed.txt.gz", LINE, 30_000, "over 20,000,000 bytes.*unpacked"),
        ("endless.jsonl.gz", b"a", 19 * MB, "line 1: a line of over 2,000,000 bytes"),
        ("endless.json.gz", b"a", 30 * MB, "over 20,000,000 bytes"),
        ("short.txt.gz", b"a\n", 9 * MB, "over 1,000,000 lines"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-5:] else "",
)
def test_a_file_past_a_limit_is_refused_before_it_is_held(tmp_path, name, piece, count, cause):
    content = piece * count
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            next(read_records(tmp_path / name, ["prompt"]))
        assert tracemalloc.get_traced_memory()[1] < 10 * MB
    finally:
        tracemalloc.stop()


def test_a_json_array_may_be_one_long_line(tmp_path):
    (tmp_path / "a.json").write_text(str([LONG] * 50).replace("'", '"'))
    assert len(list(read_records(tmp_path / "a.json", ["prompt"]))) == 50


@pytest.mark.parametrize("encoding", [None, "PLAIN", "DELTA_BYTE_ARRAY"])
@pytest.mark.parametrize(
    "value", [LONG, [{"role": "user", "content": LONG}]], ids=["text", "messages"]
)
def test_parquet_is_measured_with_its_repeats_written_out(tmp_path, value, encoding):
    def save(rows):
        table = pa.table({"prompt": [value] * rows})
        options = {"use_dictionary": not encoding, "column_encoding": encoding}
        pq.write_table(table, tmp_path / "a.parquet", compression="zstd", **options)
        return read_records(tmp_path / "a.parquet", ["prompt"])

    assert [record.values for record in save(3)] == [{"prompt": value}] * 3
    with pytest.raises(UserError, match=r"a.parquet holds over 20,000,000 bytes"):
        next(save(300))


def test_a_folder_that_datasets_reads_is_measured_first(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    (tmp_path / "data").mkdir()
    shard = tmp_path / "data/train-00000-of-00001.parquet"
    pq.write_table(pa.table({"prompt": [LONG] * 300}), shard)
    with pytest.raises(UserError, match="holds over 20,000,000 bytes"):
        open_source(str(tmp_path), ["prompt"], [], None, None)
