"""What the command sets up for its whole process."""

import platform
import subprocess
import sys
from textwrap import dedent

import pytest

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it measures glibc's heap")

PROGRAM = """
import ctypes, sys, psutil, ops.cli

def megabytes():
    return psutil.Process().memory_info().rss / 1e6

ops.cli.app = lambda **_: exec(sys.argv[1], globals())
ops.cli.main()
"""


def printed(command, **environment):
    """What that code prints when it runs as a command of `patmd`."""
    arguments = [sys.executable, "-c", PROGRAM, dedent(command)]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_arrow_takes_its_memory_from_the_system():
    assert printed("import pyarrow; print(pyarrow.default_memory_pool().backend_name)") == "system"


@pytest.mark.heavy
@needs_glibc
def test_kernels_for_ever_new_shapes_of_batch_are_not_kept():
    """torch gives oneDNN a model's layers only in bfloat16. Called by name, it takes them on any processor."""
    command = """
        import torch

        weights, sizes = torch.zeros(384, 384), []
        for rows in range(1, 301):
            torch.ops.mkldnn._linear_pointwise(torch.zeros(rows, 384), weights, None, "none", [], "")
            if rows in (100, 300):
                ctypes.CDLL(None).malloc_trim(0)
                sizes.append(megabytes())
        print(sizes[1] - sizes[0])
    """
    assert float(printed(command)) < 20


@needs_glibc
def test_threads_reuse_what_others_have_freed_unless_the_operator_gives_each_a_heap():
    command = """
        from concurrent.futures import ThreadPoolExecutor

        def work():
            blocks = [b"x" * 10_000 + bytes(n % 7) for n in range(2000)]
            return blocks[-1]  # It keeps the heap from shrinking.

        before, threads = megabytes(), [ThreadPoolExecutor(1) for _ in range(8)]
        kept = [thread.submit(work).result() for thread in threads]
        print(megabytes() - before)
    """
    assert float(printed(command)) < 60 < float(printed(command, MALLOC_ARENA_MAX="16"))
