"""How large a file may be. It is measured before any of it is kept."""

from pathlib import Path

from sos_lightning.errors import require

MAX_BYTES = 8 * 10**9
MAX_LINES = 100_000_000
MAX_LINE_BYTES = 200_000_000
"""Also the most characters in a table's cell."""
MAX_GROWTH = 30
ALWAYS_ALLOWED_BYTES = 10**9
"""A file of any size on disk may hold this much, and so may a pipe."""


def require_size(path: Path, held: int, lines: int = 0) -> None:
    """Refuse a file that holds at least `held` bytes once it is unpacked, if that is too many."""
    require(held <= MAX_BYTES, f"{path} holds over {MAX_BYTES:,} bytes: part it into smaller files")
    require(lines <= MAX_LINES, f"{path} has over {MAX_LINES:,} lines: part it into smaller files")
    limit = max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * path.stat().st_size)
    require(
        held <= limit,
        f"{path} holds over {limit:,} bytes, the limit for a pipe or a packed file of its size: "
        "if it should hold that much, save it as an unpacked file",
    )
