"""For the tests that take a server to a limit, and wait for what it then does."""

import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

large = pytest.mark.skipif("PARAPH_TEST_LARGE" not in os.environ, reason="it is slow")


def cap(pid=0):
    """1 GiB of memory, and two minutes of processor time. 0 is this process."""
    resource.prlimit(pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.prlimit(pid, resource.RLIMIT_CPU, (120, 120))


def eventually(look, seconds=60):
    """Polls until there is something. The limit only keeps a broken test from hanging."""
    end = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return found


@contextmanager
def taking(seconds):
    """A limit on time is waited out. Its timer may have started just before, or the machine lag."""
    start = time.monotonic()
    yield
    taken = time.monotonic() - start
    # Linux rounds a socket's timeout up, by as much as an eighth.
    assert seconds - 0.5 <= taken < seconds + max(3, seconds / 8), f"{taken} s, for {seconds} s"


def together(work, *each):
    """Their waits overlap."""
    with ThreadPoolExecutor(len(each)) as pool:
        return list(pool.map(lambda arguments: work(*arguments), each))
