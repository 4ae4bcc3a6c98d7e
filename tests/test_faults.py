"""The real program, while its file system calls fail, its disk fills and its power is cut.

Each test tries a few of its places for a fault. With PARAPH_TEST_EVERY_CALL set, it tries them all.
"""

import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest
from caps import eventually, large
from protocol_client import Kernel
from signal_rig import DELIVERY, MEDIA_TYPE, push, request, signed, standalone, start_relay
from tracing import injecting, kernel_traced, process_traced, strace, traced

FAULTS = ["error=EIO", "signal=KILL"]
# Bytes of the -shm file.
WRITE_LOCK, READ_LOCK = 120, 124
# How each is made, its size in MiB, and how it is mounted.
DISKS = {
    "ext4": ("mkfs.ext4 -q -m0 -b4096", 32, "commit=600,data=writeback,noauto_da_alloc"),
    "ext4-1k": ("mkfs.ext4 -q -m0 -b1024", 16, "defaults"),
    "btrfs": ("mkfs.btrfs -q", 128, "defaults"),
}


def some(places, count):
    if os.environ.get("PARAPH_TEST_EVERY_CALL"):
        return places
    return random.Random(11).sample(places, min(count, len(places)))


def attempt(world, *words):
    return subprocess.run(words, cwd=world.app, env=world.env, capture_output=True, timeout=120)


def act(world):
    """The entry, if the action was allowed. A fault must come as a clear error."""
    ran = attempt(world, world.program, "act", "--json", "read:./a")
    assert ran.returncode in (0, 1) and b"panicked" not in ran.stderr, ran
    return json.loads(ran.stdout)["entry"] if ran.returncode == 0 else None


def act_again(world):
    """The first may be how the kernel finds out about a fault."""
    return act(world) or act(world)


def ask_directly(world, count):
    """The entries that were allowed before the first fault. No kernel is started for them."""
    agent = world.identity("agent")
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
    """A small file system in a file, which holds only what has been written out to it."""

    def __init__(self, world, kind):
        self.make, self.size, self.options = DISKS[kind]
        self.world, self.image = world, world.app / "disk"
        self.folder = world.home.parent / "mounted"
        self.folder.mkdir()
        self.ballast = self.folder / "ballast"
        world.home = self.folder / "paraph"
        world.env["PARAPH_HOME"] = str(world.home)

    def format(self):
        self.image.unlink(missing_ok=True)
        self.image.touch()
        os.truncate(self.image, self.size << 20)
        subprocess.run([*self.make.split(), self.image], check=True, stdout=subprocess.DEVNULL)
        return self.mount()

    def mount(self):
        options = f"loop,{self.options}"
        return subprocess.run(["mount", "-o", options, self.image, self.folder]).returncode == 0

    def unmount(self):
        self.world.run("stop")
        subprocess.run(["umount", "--lazy", self.folder], check=True)

    def fill(self, room):
        """Leaves so many bytes free, as nearly as the file system allows."""
        for step in "64k", "1k":
            words = [f"of={self.ballast}", f"bs={step}", "oflag=append", "conv=notrunc"]
            subprocess.run(["dd", "if=/dev/zero", *words], capture_output=True)
            self.sync()
        os.truncate(self.ballast, self.ballast.stat().st_size - room)
        self.sync()

    def empty(self):
        self.ballast.unlink()
        self.sync()

    def sync(self):
        subprocess.run(["sync", "--file-system", self.folder], check=True)

    def cut_power(self):
        left = shutil.copy(self.image, self.world.app / "left")
        self.unmount()
        os.replace(left, self.image)
        assert self.mount()


@pytest.fixture
def disk(world, request):
    disk = Disk(world, getattr(request, "param", "ext4"))
    if not disk.format():
        pytest.skip("this user cannot mount that file system")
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
        pid = world.json("status")["pid"]
        with kernel_traced(world, *injecting(*place, fault)):
            acknowledged += ask_directly(world, 8)
        acknowledged.append(act_again(world))
        assert "KILL" in fault or world.json("status")["pid"] == pid
        assert_whole(world, acknowledged)


def fail_a_release_in(world, pid, database, byte, write):
    """Of SQLite's lock at this byte. `write` is called twice, and the second time meets it."""
    only = ["-P", f"{database}-shm"]
    with process_traced(world, pid, *only):
        write()
    place = traced(world, f"F_UNLCK, l_whence=SEEK_SET, l_start={byte},", database)[-1]
    with process_traced(world, pid, *only, *injecting(*place, "error=ENOLCK")):
        write()
    assert re.search(f"F_UNLCK.*={byte},.*INJECTED", (world.app / "trace").read_text())


def fail_a_release(world, byte):
    """In the kernel. Gives what was acknowledged meanwhile."""
    acknowledged, pid = [act(world)], world.json("status")["pid"]
    fail_a_release_in(
        world, pid, world.home / "log.db", byte, lambda: acknowledged.extend(ask_directly(world, 1))
    )
    return acknowledged


def test_a_write_lock_that_is_not_released_needs_no_restart(world):
    pid, acknowledged = world.json("status")["pid"], fail_a_release(world, WRITE_LOCK)
    acknowledged.append(act_again(world))
    assert world.json("status")["pid"] == pid
    assert_whole(world, acknowledged)


def test_a_read_lock_that_is_not_released_does_not_keep_what_is_erased(world):
    secret = world.json("act", "read:./sesame")["entry"]
    fail_a_release(world, READ_LOCK)
    attempt(world, world.program, "erase", str(secret), "--yes")
    search = ["grep", "-rqs", "-D", "skip", "sesame", world.home]
    eventually(lambda: attempt(world, *search).returncode == 1)


@large
def test_a_read_lock_that_is_not_released_does_not_let_the_wal_grow_for_ever(world):
    acknowledged, agent = fail_a_release(world, READ_LOCK), world.identity("agent")
    wal = world.home / "log.db-wal"
    with closing(Kernel(str(world.home / "kernel.sock"))) as kernel:
        for _ in range(80):
            kernel.ask(agent, "record", {"kind": "note", "text": "a" * 1_000_000})
    eventually(lambda: not wal.exists() or wal.stat().st_size < 64 << 20)
    assert act(world) > acknowledged[-1] + 80


@pytest.fixture
def rig(world):
    with standalone(world.app) as rig:
        rig.run("paraph", "keygen", out="k")
        yield rig


def start_receiver(rig):
    """Gives its database, and what sends it a signal."""
    rig.trust("paraph")
    origin = rig.serve("paraph", "serve", inbox="in", **rig.receiving())
    return rig.folder / "in/.accepted.sqlite3", lambda: request(
        origin, DELIVERY, signed(rig), Content_Type=MEDIA_TYPE
    )


def start_mailbox(rig):
    origin = start_relay(rig, "paraph", uses=9)
    return rig.folder / "paraph.db", lambda: push(rig, origin)


@large
@pytest.mark.parametrize(
    ("start", "table"), [(start_receiver, "signals"), (start_mailbox, "envelopes")]
)
def test_a_signal_servers_write_lock_that_is_not_released_needs_no_restart(
    world, rig, start, table
):
    (database, send), statuses = start(rig), []

    def write():
        statuses.append(send()[0])

    write()
    fail_a_release_in(world, rig.processes[0].pid, database, WRITE_LOCK, write)
    write(), write()
    assert statuses == [202, 202, 202, 503, 202]
    # Another process can write again too.
    with closing(sqlite3.connect(database)) as other:
        assert other.execute(f"UPDATE {table} SET seq = seq").rowcount == 4


@large
def test_a_signal_servers_read_lock_that_is_not_released_does_not_let_the_wal_grow(world, rig):
    database, send = start_receiver(rig)
    send()
    fail_a_release_in(world, rig.processes[0].pid, database, READ_LOCK, send)
    rig.plan.write_bytes(bytes(512 << 10))
    sizes = []
    for _ in range(300):
        assert send()[0] == 202
        with suppress(FileNotFoundError):
            sizes.append(os.path.getsize(f"{database}-wal"))
    assert sizes[-1] < 64 << 20 < max(sizes)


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


every_disk = pytest.mark.parametrize("disk", DISKS, indirect=True)


def assert_says_full(ran, *statuses):
    assert ran.returncode in statuses and b"recover" not in ran.stderr, ran
    assert b"full" in ran.stderr or b"No space" in ran.stderr, ran


@every_disk
def test_a_full_disk_allows_nothing_and_loses_nothing(world, disk):
    for room in 0, 20 << 10, 40 << 10:
        disk.fill(room)
        assert_says_full(attempt(world, world.program, "init"), 1)
        disk.empty()
    acknowledged = [act(world)]
    for restarts in False, True:
        pid = world.json("status")["pid"]
        disk.fill(400 << 10)
        acknowledged += ask_directly(world, 1000)
        disk.fill(0)
        acknowledged += ask_directly(world, 1000)
        if restarts:
            world.run("stop")
        assert_says_full(attempt(world, world.program, "act", "read:./a"), 1)
        disk.empty()
        acknowledged.append(act_again(world))
        assert restarts or world.json("status")["pid"] == pid
    assert_whole(world, acknowledged)


@every_disk
def test_no_command_dies_of_a_full_disk(world, disk):
    (world.app / "plan").write_text("Ship it")
    world.run("signal", "send", "plan", "--to", "owner")
    acknowledged, key = [act(world)], world.json("status")["key"]
    world.run("signal", "keygen", "--out", "k")
    trust = f"signal trust-add --store {disk.folder}/trust.db --recipient a --sender ROOM"
    trust += " --public-key k.public.json"
    world.run(*trust.split())
    commands = [
        trust,
        "act read:./a",
        "audit",
        f"backup {disk.folder}/backup",
        f"export {disk.folder}/export",
        "doctor",
        "signal send plan --to owner",
        "signal inbox-lease --as owner",
        f"signal inbox --inbox {disk.folder}/paraph/signals/owner",
    ]
    for room in [0, 20, *some(range(3, 400, 6), 1)]:
        world.run("stop")
        disk.fill(room << 10)
        for words in commands:
            ran = attempt(world, world.program, *words.replace("ROOM", str(room)).split())
            if ran.returncode != 0 and words != "doctor":
                assert_says_full(ran, 1, 2)
            assert ran.returncode >= 0, ran
        world.run("stop")
        disk.fill(0)
        assert_says_full(attempt(world, world.program, "recover", "--yes"), 1)
        disk.empty()
        for copy in "backup", "export":
            shutil.rmtree(disk.folder / copy, ignore_errors=True)
        acknowledged.append(act_again(world))
    assert world.json("status")["key"] == key
    assert_whole(world, acknowledged)


def test_a_kernel_that_meets_a_bus_error_says_why_and_loses_nothing(world):
    """As when another program takes the last of a disk just after the kernel has looked."""
    acknowledged = [act(world)]
    with kernel_traced(world, *injecting("pwrite64", 1, "signal=BUS")):
        acknowledged += ask_directly(world, 8)
    assert "disk is full" in (world.home / "kernel.out").read_text()
    assert_whole(world, [*acknowledged, act(world)])
