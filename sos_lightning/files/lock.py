"""One writer a folder, and never over other people's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sos_lightning.errors import UserError, require

LOCK_NAME = ".lock"


@contextmanager
def locked(folder: str | Path) -> Iterator[None]:
    """Hold `folder`, creating it if need be. The system lets go when the process dies."""
    lock = FileLock(Path(folder) / LOCK_NAME, blocking=False)
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(
            f"another run is writing to {folder}: wait for it, or choose another folder"
        ) from None
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(f"cannot write to the folder {folder}: {cause}") from error
    try:
        yield
    finally:
        lock.release()


def require_unused(folder: Path, marker: str) -> None:
    """Refuse a folder that holds other things than one of our runs, which has a `marker` file."""
    visible = folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir())
    require(
        not visible or (folder / marker).is_file(),
        f"{folder} is not empty and holds no run of this kind: choose another folder",
    )
