"""The real program, while its file system calls fail, its disk fills and its power is cut.

Each test tries a few of its places for a fault. With PARAPH_TEST_EVERY_CALL set, it tries them all.
"""

import base64
import json
import os
import random
import re
import shutil
import subprocess
from collections import Counter
from contextlib import closing, contextmanager, suppress

import pytest
from protocol_client import Identity, Kernel

CALLS = (
    "openat,mkdir,mkdirat,write,pwrite64,pread64,fsync,fdatasync,ftruncate,fcntl,flock,chmod,"
    "fchmod,fchown,rename,renameat,renameat2,link,linkat,unlink,unlinkat,rmdir"
)
FAULTS = ["error=EIO", "signal=KILL"]


def some(places, count):
    if os.environ.get("PARAPH_TEST_EVERY_CALL"):
        return places
    return random.Random(11).sample(places, min(count, len(places)))


def strace(world, *words):
    output = world.app / "trace"
    return ["strace", "-qq", "-f", "-y", "-o", output, "-e", f"trace={CALLS}", *words]


def traced(world):
    """The calls of the last trace that touched the home: each with its number in its thread."""
    counts, places = Counter(), {}
    for line in (world.app / "trace").read_text(errors="replace").splitlines():
        if found := re.match(r"(\d+) +(\w+)\(", line):
            counts[found.groups()] += 1
            if str(world.home) in line:
                places[found[2], counts[found.groups()]] = None
    return list(places)


def injecting(call, number, fault):
    return ["-e", f"inject={call}:{fault}:when={number}"]


def attempt(world, *words):
    return subprocess.run(words, cwd=world.app, env=world.env, capture_output=True, timeout=120)


def act(world):
    """The entry, if the action was allowed. A fault must come as a clear error."""
    ran = attempt(world, world.program, "act", "--json", "read:./a")
    assert ran.returncode in (0, 1) and b"panicked" not in ran.stderr, ran
    return json.loads(ran.stdout)["entry"] if ran.returncode == 0 else None


def ask_directly(world, count):
    """The entries that were allowed before the first fault. No kernel is started for them."""
    key = json.loads((world.home / "keys/agent.key").read_text())
    agent = Identity("agent", base64.b64decode(key["secret"]), key["log"])
    action = {
        "tool": "read",
        "workspace": str(world.app),
        "effects": [{"read": {"path": f"{world.app}/a"}}],
    }
    entries = []
    with closing(Kernel(str(world.home / "kernel.sock"))) as kernel, suppress(OSError):
        while len(entries) < count:
            body = json.dumps({"salt": os.urandom(16).hex(), "action": action}).encode()
            status, answer = kernel.post(agent.sign("act", body), body)
            if status != 200:
                assert status == 503, answer
                break
            assert answer["result"] == "allow"
            entries.append(answer["entry"])
    return entries


@contextmanager
def kernel_traced(world, *words):
    pid = world.json("status")["pid"]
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


def assert_whole(world, acknowledged):
    """It starts, has all that it acknowledged, charged each action once, and passes its audit."""
    allowed = [
        it["entry"]
        for it in map(json.loads, world.run("log", "--json").splitlines())
        if it.get("decision") == "allow"
    ]
    assert len(set(acknowledged)) == len(acknowledged) and set(acknowledged) <= set(allowed)
    assert world.json("budget", "--as", "agent")["energy"]["spent"] == len(allowed)
    world.run("audit")
    world.run("stop")


class Disk:
    """A small ext4 file system in a file, which holds only what has been written out to it."""

    def __init__(self, world):
        self.world, self.image = world, world.app / "disk"
        self.folder = world.home.parent / "mounted"
        self.folder.mkdir()
        world.home = self.folder / "paraph"
        world.env["PARAPH_HOME"] = str(world.home)

    def format(self):
        self.image.unlink(missing_ok=True)
        self.image.touch()
        os.truncate(self.image, 32 << 20)
        subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", self.image], check=True)
        return self.mount()

    def mount(self):
        options = "loop,commit=600,data=writeback,noauto_da_alloc"
        return subprocess.run(["mount", "-o", options, self.image, self.folder]).returncode == 0

    def unmount(self):
        self.world.run("stop")
        subprocess.run(["umount", "--lazy", self.folder], check=True)

    def cut_power(self):
        left = shutil.copy(self.image, self.world.app / "left")
        self.unmount()
        os.replace(left, self.image)
        assert self.mount()


@pytest.fixture
def disk(world):
    disk = Disk(world)
    if not disk.format():
        pytest.skip("this user cannot mount a file system")
    yield disk
    disk.unmount()


def calls_of_set_up(world):
    assert attempt(world, *strace(world), world.program, "init").returncode == 0
    shutil.rmtree(world.home)
    return traced(world)


def calls_of_commits(world):
    """Eight, so that one of them starts a new page."""
    with kernel_traced(world):
        acknowledged = ask_directly(world, 8)
    return traced(world), acknowledged


@pytest.mark.parametrize("fault", FAULTS)
def test_set_up_can_fail_at_any_call(world, fault):
    for place in some(calls_of_set_up(world), 8):
        print(place)
        ran = attempt(
            world, *strace(world, *injecting(*place, fault)), world.program, "init", "--json"
        )
        assert b"panicked" not in ran.stderr, ran
        entry = act(world)
        assert entry is not None
        if ran.returncode == 0:
            assert world.json("status")["key"] == json.loads(ran.stdout)["key"]
        assert_whole(world, [entry])
        shutil.rmtree(world.home)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_commit_can_fail_at_any_call(world, fault):
    places, acknowledged = calls_of_commits(world)
    assert {"pwrite64", "fsync"} <= {call for call, _ in places}
    for place in some(places, 5):
        print(place)
        with kernel_traced(world, *injecting(*place, fault)):
            acknowledged += ask_directly(world, 8)
        world.run("stop")
        acknowledged.append(act(world))
        assert_whole(world, acknowledged)


def test_set_up_takes_no_folder_that_it_cannot_read_for_an_empty_one(world):
    for folder in "setup.done", "setup.done/keys":
        faulty = ["-P", world.home / folder, *injecting("openat", 1, "error=EIO")]
        assert attempt(world, *strace(world, *faulty), world.program, "init").returncode == 1
        assert_whole(world, [act(world)])
        shutil.rmtree(world.home)


def test_the_power_can_be_cut_at_any_call_of_set_up(world, disk):
    for place in [*some(calls_of_set_up(world), 5), ("exit_group", 9)]:
        print(place)
        disk.unmount()
        assert disk.format()
        ran = attempt(
            world,
            *strace(world, *injecting(*place, "signal=KILL")),
            world.program,
            "init",
            "--json",
        )
        disk.cut_power()
        entry = act(world)
        assert entry is not None
        if ran.returncode == 0:
            assert world.json("status")["key"] == json.loads(ran.stdout)["key"]
        assert_whole(world, [entry])


def test_the_power_can_be_cut_at_any_call_of_a_commit(world, disk):
    places, acknowledged = calls_of_commits(world)
    for place in some(places, 4):
        print(place)
        with kernel_traced(world, *injecting(*place, "signal=KILL")):
            acknowledged += ask_directly(world, 8)
        disk.cut_power()
        assert_whole(world, acknowledged)


def test_the_power_can_be_cut_just_as_the_checkpoint_gets_longer(world, disk):
    acknowledged = [act(world)]
    while acknowledged[-1] < 9:
        acknowledged += ask_directly(world, 1)
    acknowledged += ask_directly(world, 3)
    disk.cut_power()
    assert_whole(world, acknowledged)


def test_a_power_cut_here_does_lose_what_was_not_synced(world, disk):
    world.run("act", "read:./a")
    with kernel_traced(world, "-e", "inject=fsync,fdatasync:retval=0"):
        (entry,) = ask_directly(world, 1)
    disk.cut_power()
    assert world.json("status")["size"] == entry


def test_a_full_disk_allows_nothing_and_loses_nothing(world, disk):
    ballast = disk.folder / "ballast"

    def fill(room):
        subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=1k"], capture_output=True)
        os.truncate(ballast, ballast.stat().st_size - room)

    for room in 0, 8 << 10, 40 << 10:
        fill(room)
        assert b"paraph: " in (ran := attempt(world, world.program, "init")).stderr, ran
        assert ran.returncode == 1
        ballast.unlink()
    acknowledged = [act(world)]
    for restarts in False, True:
        fill(40 << 10)
        acknowledged += ask_directly(world, 1000)
        if restarts:
            world.run("stop")
        refused = attempt(world, world.program, "act", "read:./a")
        assert refused.returncode == 1 and b"recover" not in refused.stderr, refused
        assert b"full" in refused.stderr or b"No space" in refused.stderr, refused
        ballast.unlink()
        acknowledged.append(act(world))
    assert_whole(world, acknowledged)
