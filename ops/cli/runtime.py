"""How the `patmd` command sets up its process. A program that imports patmd is left as it is."""

import ctypes
import gc
import os
import platform

_ENVIRONMENT = {
    # torch's threads otherwise spin while they wait, which makes it many times slower on cores that it shares.
    "OMP_WAIT_POLICY": "PASSIVE",
    # Milvus Lite is built on Arrow, whose own allocator keeps several times as much after each change to the index.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # On a CPU, torch has oneDNN compile kernels for each shape of batch. Two caches would each keep 1,024 of them.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
}
_M_ARENA_MAX = -8  # From glibc's malloc.h.


def tune() -> None:
    """Call it before torch or Arrow is imported. Whatever the operator has set in the environment stands."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # glibc gives threads heaps of their own, and what is freed in one is of no use to the others.
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
    gc.set_threshold(10_000)  # At the default of 700, a busy worker often collects, and walks all of torch.
