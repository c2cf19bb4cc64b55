import errno
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from sos_lightning.errors import UserError
from sos_lightning.files.atomic import (
    atomic_file,
    atomic_folder,
    read_json,
    recover_folder,
    write_json,
    write_jsonl,
    write_text,
)

KILLED_WRITER = """
import os, signal, sys
from sos_lightning.files.atomic import atomic_folder, write_text

path, kind, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])

def die_on_cue(event, arguments):
    global steps
    if event in ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir"):
        steps -= 1
        if steps < 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_on_cue)
if kind == "file":
    write_text(path, "new")
else:
    with atomic_folder(path) as folder:
        for name in "ab":
            (folder / name).write_text("new")
"""


def write(path, kind, text):
    if kind == "file":
        return write_text(path, text)
    with atomic_folder(path) as folder:
        for name in "ab":
            (folder / name).write_text(text)


@contextmanager
def small_disk():
    """Writes past 4 KiB fail in the kernel, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["file", "folder"])
def test_a_kill_at_any_step_leaves_the_old_or_the_new_whole(tmp_path, kind):
    path, seen = tmp_path / "out [1]", set()
    for steps in range(100):
        write(path, kind, "old")
        assert os.listdir(tmp_path) == [path.name], "a rerun clears what the kill left"
        command = [sys.executable, "-c", KILLED_WRITER, path, kind, str(steps)]
        status = subprocess.run(command).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        recover_folder(path)
        files = [path] if kind == "file" else [path / "a", path / "b"]
        [text] = {file.read_text() for file in files}
        seen.add(text)
    assert seen == {"old", "new"}


def test_an_error_in_the_block_passes_through_and_leaves_the_old_file(tmp_path):
    def rows():
        yield {"a": 2}
        (tmp_path / "absent").read_text()

    write_jsonl(tmp_path / "out", [{"a": 1}])
    with pytest.raises(FileNotFoundError):
        write_jsonl(tmp_path / "out", rows())
    assert read_json(tmp_path / "out") == {"a": 1}
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("library", ["python", "torch", "safetensors", "pyarrow"])
def test_a_full_disk_is_named_and_leaves_the_last_good_folder(tmp_path, library):
    import pyarrow.parquet
    import safetensors.torch
    import torch

    def save_to_handle(path):
        with atomic_file(path) as handle:
            torch.save(weights, handle)

    weights, table = {"w": torch.arange(100_000)}, pyarrow.table({"n": range(100_000)})
    save = {
        "python": lambda path: write_text(path, "x" * 5000),
        "torch": save_to_handle,
        "safetensors": lambda path: safetensors.torch.save_file(weights, path),
        "pyarrow": lambda path: pyarrow.parquet.write_table(table, path),
    }[library]
    write(tmp_path / "out", "folder", "old")
    with (
        pytest.raises(UserError, match=r"cannot write .*out.*too large"),
        small_disk(),
        atomic_folder(tmp_path / "out") as folder,
    ):
        save(folder / "a")
    assert (tmp_path / "out" / "a").read_text() == "old"
    assert os.listdir(tmp_path) == ["out"]


def test_a_read_only_folder_is_named(tmp_path, monkeypatch):
    def refuse(path, *_):  # chmod would not stop root
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))

    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(UserError, match=r"cannot write .*out.json: Permission denied"):
        write_json(tmp_path / "out.json", {})


def test_a_file_and_a_folder_are_not_taken_for_each_other(tmp_path):
    write_text(tmp_path / "file", "kept")
    with pytest.raises(UserError, match="it is a folder"):
        write_text(tmp_path, "")
    with pytest.raises(UserError, match="it is a file"):
        write(tmp_path / "file", "folder", "")
    with pytest.raises(UserError, match="not a folder"):
        write_text(tmp_path / "file" / "below", "")


def test_new_files_get_parents_and_ordinary_permissions(tmp_path):
    path = tmp_path / "a" / "b" / ("n" * 255)
    write_text(path, "")
    (tmp_path / "plain").write_text("")
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_links_and_pipes_are_written_through_and_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write_text(tmp_path / "link", "text")
    assert (tmp_path / "real").read_text() == "text"
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(tmp_path / "pipe", "text")
        assert reader.read() == "text"


def test_a_cut_off_json_file_is_named(tmp_path):
    (tmp_path / "results.json").write_text('{"a": ')
    with pytest.raises(UserError, match=r"results.json is cut off"):
        read_json(tmp_path / "results.json")
