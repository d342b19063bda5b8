"""Settings that make every process that handles rows quicker."""

import sys

import numpy as np
import pyarrow as pa


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def tune_process() -> None:
    """Call this once at the start. It also holds for processes forked from this one."""
    # pyarrow and DuckDB load pandas if it is installed: most of a second, for nothing that we use.
    sys.meta_path.insert(0, _NoPandas())
    # With one allocator, what Arrow frees serves numpy and Python too, and the reverse.
    pa.set_memory_pool(pa.system_memory_pool())
    # glibc returns large blocks to the kernel when they are freed, and faulting them in again for
    # each body costs almost as much as reading it. Once it has freed one larger block, it keeps
    # smaller ones for reuse: see M_MMAP_THRESHOLD in mallopt(3). This block is never touched.
    np.empty(30 << 20, np.uint8)


def release_memory() -> None:
    """Give back to the system the freed blocks that the allocator keeps for reuse."""
    pa.default_memory_pool().release_unused()
