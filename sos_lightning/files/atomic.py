"""Write a file or a folder whole or not at all: fill a sibling, sync it, then rename it."""

import errno
import glob
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from sos_lightning.errors import UserError, require

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextmanager
def atomic_file(path: str | Path) -> Iterator[BinaryIO]:
    """A binary handle whose contents take the place of `path` if the block succeeds."""
    path = Path(path)
    require(not os.path.isdir(path), f"cannot write {path}: it is a folder")
    if _is_stream(path):
        with _naming_failures(path, path), path.open("ab") as handle:
            yield handle
        return
    target = Path(os.path.realpath(path))
    with _sibling(path, target) as partial:
        with partial.open("wb") as handle:
            yield handle
        _sync(partial)
        partial.replace(target)
        _sync(target.parent)


@contextmanager
def atomic_folder(path: str | Path) -> Iterator[Path]:
    """An empty folder that takes the place of `path`, and all it holds, if the block succeeds."""
    path = Path(path)
    target = Path(os.path.realpath(path))
    require(
        os.path.isdir(target) or not os.path.exists(target),
        f"cannot write the folder {path}: it is a file",
    )
    require(not Path.cwd().is_relative_to(target), f"cannot replace {path}: we are working in it")
    with _sibling(path, target) as partial:
        recover_folder(target)
        previous = _previous(target)
        _remove(previous)
        partial.mkdir()
        yield partial
        for entry in (*partial.rglob("*"), partial):
            _sync(entry)
        try:
            # A rename cannot replace a folder that holds files, so the old one steps aside.
            if target.exists():
                target.rename(previous)
            partial.rename(target)
        finally:
            recover_folder(target)
        _sync(target.parent)
        _remove(previous)


def recover_folder(path: str | Path) -> None:
    """Put the old folder back, if `atomic_folder` was killed between its two renames."""
    target = Path(os.path.realpath(path))
    if not target.exists() and _previous(target).is_dir():
        _previous(target).rename(target)


def write_text(path: str | Path, text: str) -> None:
    with atomic_file(path) as handle:
        handle.write(text.encode())


def write_json(path: str | Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_jsonl(path: str | Path, rows: Iterable[Any]) -> None:
    with atomic_file(path) as handle:
        for row in rows:
            handle.write(f"{json.dumps(row)}\n".encode())


def read_json(path: str | Path) -> Any:
    """Read a file that `write_json` wrote."""
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is cut off or is not JSON: {error}") from error


def _is_stream(path: Path) -> bool:
    """A device or a pipe. /dev/stdout counts even where the shell has pointed it at a file."""
    if os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _sibling(path: Path, target: Path) -> Iterator[Path]:
    """A free name beside `target`, cleared afterwards. Errors name `path`, as the user gave it."""
    prefix = f".{_short_name(target)}.partial-"
    partial = target.with_name(f"{prefix}{os.getpid()}")
    with _naming_failures(path, partial):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = "not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise UserError(f"cannot write {path}: {error.filename}: {cause}") from error
        for leftover in target.parent.glob(f"{glob.escape(prefix)}*"):
            writer = leftover.name.removeprefix(prefix)
            if writer.isdecimal() and (leftover == partial or not _is_running(int(writer))):
                _remove(leftover)
        try:
            yield partial
        finally:
            _remove(partial)


@contextmanager
def _naming_failures(path: Path, written: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = _write_failure(error, written)
        if cause is None:
            raise
        raise UserError(f"cannot write {path}: {cause}") from error


def _write_failure(error: BaseException | None, written: Path) -> str | None:
    """Why writing failed, or None if `error` is about something else that the block did."""
    while error is not None:
        if isinstance(error, OSError) and str(error.filename).startswith(str(written)):
            return error.strerror
        # safetensors, tokenizers and pyarrow keep only the system's words for the error.
        for cause in map(os.strerror, _NO_ROOM):
            if cause in str(error):
                return cause
        error = error.__cause__ or error.__context__
    return None


def _short_name(target: Path) -> str:
    # Leaves room for a suffix within the 255 bytes that a name may have.
    return os.fsencode(target.name)[:200].decode(errors="ignore")


def _previous(target: Path) -> Path:
    return target.with_name(f".{_short_name(target)}.previous")


def _is_running(process: int) -> bool:
    if os.name != "posix":  # on Windows, signal 0 is Ctrl-C
        return False
    try:
        os.kill(process, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _sync(path: Path) -> None:
    if os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        os.close(descriptor)
