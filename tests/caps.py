"""For the tests that fill a server to a stated limit."""

import os
import resource

import pytest

large = pytest.mark.skipif("PARAPH_TEST_LARGE" not in os.environ, reason="it is slow")


def cap(pid):
    """1 GiB of memory, and two minutes of processor time."""
    resource.prlimit(pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.prlimit(pid, resource.RLIMIT_CPU, (120, 120))
