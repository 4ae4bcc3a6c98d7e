"""One log, and many threads, tasks and processes."""

import asyncio
import json
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import paraph
import pytest

# Forking a process with threads is the very thing under test.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def spend(identity, amount=1):
    try:
        with identity.act("call:billing/refund", args={"amount": amount}):
            return True
    except paraph.Denied:
        return False


def forked(work):
    """Starts `work` in a child, and gives a function that waits for what it returns or raises."""
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def run():
        try:
            results.put(work())
        except paraph.Error as error:
            results.put(error)

    child = context.Process(target=run, daemon=True)
    child.start()
    return lambda: (results.get(timeout=60), child.join())[0]


@contextmanager
def started(*words):
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def test_the_wheel_carries_the_real_program(world, python):
    program = Path(sysconfig.get_path("scripts")) / "paraph"
    assert not program.read_bytes().startswith(b"#!")
    world.program = program
    assert world.run("--version").split() == ["paraph", paraph.__version__]
    loaded = python("-c", "import paraph, sys; print(*sys.modules)").split()
    assert not {"pydantic", "langchain", "agents"} & set(loaded)


def test_threads_never_overspend(kernel):
    clerk = kernel.owner.delegate("clerk", budget={"usd": 50})
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(spend, [clerk] * 80)) == 50


def test_more_tasks_can_wait_than_there_are_threads(kernel, agent):
    @agent.guard("call:slow/job", wait=60)
    async def job(number):
        return number

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        jobs = asyncio.gather(*map(job, range(20)))
        while len(holds := kernel.holds()) < 20:
            await asyncio.sleep(0.01)
        for hold in holds:
            kernel.approve(hold)
        return await jobs

    assert asyncio.run(main()) == list(range(20))


def test_a_task_that_only_makes_guarded_calls_lets_the_others_run():
    async def main(job):
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(10_000):
            await job()
            if other.done():
                return True

    with paraph.in_memory() as kernel:
        kernel.apply_policy('[[rule]]\nallow = ["call:tools/*"]')

        @kernel.identity("agent").guard("call:tools/job")
        async def job():
            pass

        assert asyncio.run(main(job))


def test_the_event_loop_goes_on_while_another_process_is_slow_to_answer(world):
    async def main(agent):
        async def job():
            async with agent.act("call:host/job"):
                return "ran"

        await job()
        os.kill(daemon, signal.SIGSTOP)
        try:
            task = asyncio.create_task(job())
            await asyncio.sleep(0.05)
            assert not task.done()
        finally:
            os.kill(daemon, signal.SIGCONT)
        return await task

    daemon = world.json("status")["pid"]
    with paraph.open(world.home) as kernel:
        assert asyncio.run(main(kernel.identity("agent"))) == "ran"


def test_a_task_cancelled_while_it_asks_is_on_record_as_not_run(kernel, agent, ran):
    # A command is always asked for in a thread.
    @agent.guard("exec:echo")
    async def job():
        ran.append(1)

    async def main():
        task = asyncio.create_task(job())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    asyncio.run(main())
    assert [it.outcome["error"] for it in kernel.log(op="report")] == ["cancelled before it ran"]
    assert ran == []


def test_ctrl_c_and_closing_each_end_a_wait(kernel, agent):
    def once_held(then):
        threading.Thread(target=lambda: (kernel.owner.awaiting(wait=60), then())).start()

    once_held(lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt), agent.act("call:slow/job", wait=60):
        pass
    kernel.reject(kernel.holds()[0])
    once_held(kernel.close)
    with pytest.raises(paraph.Unavailable), agent.act("call:slow/job", wait=60):
        pass


def test_forked_workers_share_the_budget_and_no_randomness(kernel):
    lead = kernel.owner.delegate("lead", budget={"usd": 25}, depth=1)

    def work():
        clerk = lead.delegate("clerk")
        spent = sum(spend(clerk) for _ in range(10))
        with paraph.open(kernel.home) as again:
            assert not again.is_embedded and again.audit().entries
        kernel.close()
        return clerk.name, spent

    names, spent = zip(*[result() for result in [forked(work) for _ in range(4)]], strict=True)
    assert (len(set(names)), sum(spent), kernel.is_embedded) == (4, 25, True)


def test_a_forked_child_never_becomes_a_second_kernel(kernel, agent):
    with paraph.in_memory() as memory:
        inherited = memory.identity("agent")
        assert isinstance(forked(lambda: spend(inherited))(), paraph.Unavailable)
    is_closed = multiprocessing.get_context("fork").Event()
    result = forked(lambda: is_closed.wait(60) and spend(agent))
    kernel.close()
    is_closed.set()
    assert isinstance(result(), paraph.Unavailable)


def test_a_parent_that_dies_frees_the_home_though_its_child_lives(world):
    script = """
import os, sys, paraph
kernel = paraph.open()
if os.fork():
    os._exit(1)
print(flush=True)
sys.stdin.read()
"""
    with started(sys.executable, "-c", script) as parent:
        parent.stdout.readline()
        parent.wait()
        with paraph.open() as kernel:
            assert kernel.is_embedded


def test_a_sub_agent_goes_to_another_process(kernel, python):
    clerk = kernel.owner.delegate("clerk", budget={"usd": 3})
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert sum(pool.map(spend, [clerk] * 5)) == 3
    script = "import paraph; print(paraph.Identity.load(input()).budget()['usd'].spent)"
    token = clerk.export()
    assert python("-c", script, stdin=token) == "3\n"
    kernel.close()
    assert python("-c", script, stdin=token) == "3\n"
    with paraph.in_memory() as other, pytest.raises(paraph.Invalid, match="another log"):
        other.load(token)


def test_open_uses_a_running_kernel_and_takes_over_when_that_ends(world):
    world.run("status")
    with paraph.open(world.home) as first, paraph.open(world.home) as second:
        assert not first.is_embedded
        first.owner.record("through the daemon")
        world.run("stop")
        first.owner.record("by itself")
        second.owner.record("through the first")
        assert (first.is_embedded, second.is_embedded) == (True, False)
        assert world.json("status")["pid"] == os.getpid()
        first.close()
        assert len(list(second.log(op="record"))) == 3
        assert second.is_embedded
    world.run("audit")


def test_workers_that_each_open_the_home_come_and_go_and_lose_nothing(world):
    script = """
import paraph
for _ in range(5):
    with paraph.open() as kernel:
        for _ in range(10):
            kernel.identity("agent").record("here")
"""
    workers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [worker.wait(120) for worker in workers] == [0] * 4
    with paraph.open() as kernel:
        assert len(list(kernel.log(op="record"))) == 200
        kernel.audit()


def test_connect_has_the_same_interface(kernel, world):
    kernel.close()
    with started(world.program, "serve", "--listen", "127.0.0.1:0", "--json") as daemon:
        url = json.loads(daemon.stdout.readline())["url"]
        remote = paraph.connect([url, url])
        clerk = remote.owner.delegate("clerk")
        with pytest.raises(paraph.Held) as held:
            spend(clerk, 400)
        remote.approve(held.value)
        assert forked(lambda: spend(paraph.Identity.load(clerk.export()), 400))() is True
        assert paraph.verify(remote.receipt(held.value.entry), kernel.key).stage == "succeeded"
        assert remote.audit().approvals == 1
    with pytest.raises(paraph.Unavailable):
        spend(clerk)


def test_a_log_that_was_edited_is_refused(world):
    with paraph.open() as kernel:
        kernel.owner.record("the truth")
    with closing(sqlite3.connect(world.home / "log.db")) as db, db:
        db.execute("UPDATE entries SET body = replace(body, 'truth', 'trick')")
    with pytest.raises(paraph.Unsound):
        paraph.open()
