"""glibc hands freed blocks back to the system, and each step would fault them in again."""

import ctypes
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD = 2**30, 2**25
# The environment that does for a new process what `keep_freed_memory` does for this one.
KEEP_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(TRIM_THRESHOLD),
    "MALLOC_MMAP_THRESHOLD_": str(MMAP_THRESHOLD),
}


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, TRIM_THRESHOLD)
        ctypes.CDLL(None).mallopt(mmap_threshold, MMAP_THRESHOLD)
