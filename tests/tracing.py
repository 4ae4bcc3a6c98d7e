"""strace, to list the real program's file system calls and to tamper with them."""

import os
import re
import subprocess
from collections import Counter
from contextlib import contextmanager

CALLS = (
    "openat,mkdir,mkdirat,write,pwrite64,pread64,fsync,fdatasync,ftruncate,fcntl,flock,chmod,"
    "fchmod,fchown,rename,renameat,renameat2,link,linkat,unlink,unlinkat,rmdir"
)


def strace(world, *words):
    output = world.app / "trace"
    return ["strace", "-qq", "-f", "-y", "-o", output, "-e", f"trace={CALLS}", *words]


def traced(world, having="", within=None):
    """The calls of the last trace that touched a folder, the home unless `within` is given.

    Each comes with its number in its thread.
    """
    counts, places = Counter(), {}
    for line in (world.app / "trace").read_text(errors="replace").splitlines():
        if found := re.match(r"(\d+) +(\w+)\(", line):
            counts[found.groups()] += 1
            if str(within or world.home) in line and having in line:
                places[found[2], counts[found.groups()]] = None
    return list(places)


def injecting(call, number, fault):
    return ["-e", f"inject={call}:{fault}:when={number}"]


def kernel_traced(world, *words):
    return process_traced(world, world.json("status")["pid"], *words)


@contextmanager
def process_traced(world, pid, *words):
    tracer = subprocess.Popen(strace(world, *words, "-p", str(pid)))
    try:
        tasks = [f"/proc/{pid}/task/{task}/status" for task in os.listdir(f"/proc/{pid}/task")]
        while tracer.poll() is None and any(map(is_untraced, tasks)):
            pass
        yield
    finally:
        # Asked politely, it can wait for ever on a process that is dying.
        tracer.kill()
        tracer.wait()


def is_untraced(status):
    try:
        with open(status) as file:
            return "TracerPid:\t0\n" in file.read()
    except OSError:
        return False
