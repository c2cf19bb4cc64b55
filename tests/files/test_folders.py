import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sos_lightning.errors import UserError
from sos_lightning.tasks.text.sources import open_source


def read(folder, names, suffix=".jsonl", chosen=None):
    """Each file holds its own name as its one prompt."""
    for name in names:
        path = folder / f"{name}{suffix}"
        path.parent.mkdir(exist_ok=True)
        if suffix == ".parquet":
            pq.write_table(pa.table({"prompt": [name]}), path)
        else:
            path.write_text(json.dumps({"prompt": name}))
    splits = open_source(str(folder), ["prompt"], [], None, None, chosen)
    return {split: [row.values["prompt"] for row in rows] for split, rows in splits.items()}


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize(
    "splits",
    [
        {"train": ["code", "license-questions", "math"]},
        {"train": ["gsm_train", "train-2"], "validation": ["dev"], "test": ["gsm_test"]},
        {"train": ["train/dev_ops", "train/math", "train/test_prep"], "test": ["test/train_times"]},
    ],
)
def test_every_file_of_a_folder_is_read_into_its_split(tmp_path, splits, suffix):
    assert read(tmp_path, [name for names in splits.values() for name in names], suffix) == splits


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["math", "code", "train_timetables"], r"train_timetables\.\w+ has a split's name.* code"),
        (["train", "holdout"], r"holdout\.\w+ has none"),
        (["train_test"], "may be the test or the train split"),
    ],
)
def test_a_file_whose_split_is_unclear_is_refused_by_name(tmp_path, names, cause, suffix):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, names, suffix)


def test_named_splits_choose_among_a_folders_files(tmp_path):
    chosen = {"train": "math", "test": "holdout"}
    splits = read(tmp_path, ["math", "code", "holdout"], chosen=chosen)
    assert splits == {"train": ["math"], "test": ["holdout"]}


def test_a_workbook_is_refused_unless_its_export_lies_beside_it(tmp_path):
    (tmp_path / "code.xlsx").touch()
    with pytest.raises(UserError, match=r"code\.xlsx is a workbook"):
        read(tmp_path, ["math"])
    assert read(tmp_path, ["code"]) == {"train": ["code", "math"]}


def test_a_data_set_card_gives_a_folders_splits(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    files = {"train": "math", "validation": "code", "dev": "hints"}
    listed = [{"split": split, "path": f"{name}.parquet"} for split, name in files.items()]
    card = json.dumps([{"config_name": "default", "data_files": listed}])
    (tmp_path / "README.md").write_text(f"---\nconfigs: {card}\n---\n")
    assert read(tmp_path, files.values(), ".parquet") == {"train": ["math"], "validation": ["code"]}
