"""Guarded functions and blocks: decisions, holds, outcomes and receipts."""

import asyncio
import contextlib
import hashlib
import inspect
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import paraph
import pytest


def last(kernel):
    return kernel.show(next(kernel.log(op="act", newest_first=True)).entry)


def when_held(kernel, answer):
    thread = threading.Thread(target=lambda: answer(kernel.owner.awaiting(wait=60)[0]))
    thread.start()
    return thread


def test_an_allowed_call_runs_and_its_outcome_is_recorded(kernel, refund):
    assert refund(amount=40) == "refunded 40"
    story = last(kernel)
    assert (story.stage, story.tool, story.args) == ("succeeded", "refund", {"amount": 40})
    assert story.cost == {"energy": 25, "usd": 40}
    assert story.outcome["output"]["sha256"] == hashlib.sha256(b"refunded 40").hexdigest()
    assert str(inspect.signature(refund)) == "(amount)"


def test_a_denial_carries_a_receipt_that_outlives_the_kernel(kernel, refund, ran, world):
    with pytest.raises(paraph.Denied) as caught:
        refund(4000)
    kernel.close()
    denied = pickle.loads(pickle.dumps(caught.value))
    story = paraph.verify(denied.receipt, kernel.key)
    assert (story.stage, story.entry, ran) == ("denied", denied.entry, [])
    world.run("verify", "-", "--key", kernel.key, stdin=denied.receipt)
    with pytest.raises(paraph.Unavailable, match="closed"):
        refund(1)


def test_verify_checks_the_key_the_bytes_and_the_intent(kernel, refund):
    refund(40)
    receipt = kernel.receipt(last(kernel).entry)
    intent = {"effects": ["call:billing/refund"], "args": {"amount": 40}}
    as_saved = b"\xef\xbb\xbf" + json.dumps(json.loads(receipt), indent=2).encode() + b"\r\n"
    assert paraph.verify(as_saved, kernel.key + "\n", intent).stage == "succeeded"
    with paraph.in_memory() as other:
        for wrong in [
            (receipt, kernel.key, intent | {"args": {"amount": 41}}),
            (receipt, kernel.key, intent | {"effects": ["call:billing/charge"]}),
            (receipt, other.key),
            (receipt.replace('amount\\":40', 'amount\\":41'), kernel.key),
            (receipt[:-9], kernel.key),
            (None, kernel.key),
        ]:
            with pytest.raises(paraph.Unsound):
                paraph.verify(*wrong)
    with pytest.raises(paraph.Invalid, match="bad key"):
        paraph.verify(receipt, "key")


def test_an_approval_is_for_those_arguments_and_one_run(kernel, refund, ran, world):
    with pytest.raises(paraph.Held, match="A large refund") as first:
        refund(400)
    with pytest.raises(paraph.Held, match="A large refund") as again:
        refund(amount=400)
    assert [hold.entry for hold in kernel.holds()] == [first.value.entry] == [again.value.entry]
    world.run("approve", first.value.entry, "--yes")
    with pytest.raises(paraph.Held):
        refund(401)
    refund(400)
    with pytest.raises(paraph.Held):
        refund(400)
    assert ran == [400]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_waiting_call_obeys_the_approver(kernel, agent, is_async):
    async def later():
        return "ran"

    guard = agent.guard("call:slow/job", wait="1m")
    call = (lambda: asyncio.run(guard(later)())) if is_async else guard(lambda: "ran")
    approver = when_held(kernel, kernel.approve)
    assert call() == "ran"
    approver.join()
    approver = when_held(kernel, lambda hold: kernel.reject(hold, "Not today"))
    with pytest.raises(paraph.Denied, match="rejected by owner: Not today") as caught:
        call()
    approver.join()
    assert paraph.verify(caught.value.receipt, kernel.key).stage == "rejected"


def test_a_wait_ends_in_held_and_an_expiry_in_denied(kernel, agent):
    with pytest.raises(paraph.Held), agent.act("call:slow/job", wait=0.05):
        pass
    kernel.apply_policy('[[rule]]\nhold = ["call:slow/*"]\ntimeout = "1s"')
    with pytest.raises(paraph.Denied, match="expired"), agent.act("call:slow/other", wait=60):
        pass


def test_an_exception_is_the_outcome_and_is_raised_again(kernel, agent):
    error = ValueError("password=hunter2hunter2 \udc80")

    @agent.guard("call:tools/fail")
    def fail():
        raise error

    with pytest.raises(type(error)) as caught:
        fail()
    story = last(kernel)
    assert caught.value is error
    assert story.stage == "failed"
    assert story.outcome["error"].startswith(type(error).__name__)
    assert "hunter2" not in story.outcome["error"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, asyncio.CancelledError])
def test_what_is_cut_short_is_not_known_to_have_failed(kernel, agent, error):
    def stop():
        raise error

    async def stop_later():
        raise error

    guard = agent.guard("call:tools/stop")
    for run in guard(stop), lambda: asyncio.run(guard(stop_later)()):
        with pytest.raises(error):
            run()
        assert last(kernel).stage == "unknown"


def test_work_that_is_only_handed_on_has_not_succeeded(kernel, agent):
    guard = agent.guard("call:tools/start")

    async def start():
        return asyncio.create_task(asyncio.sleep(0))

    async def main():
        await guard(lambda: asyncio.create_task(asyncio.sleep(0)))()
        await (await guard(start)())

    asyncio.run(main())
    with ThreadPoolExecutor() as pool:
        assert isinstance(guard(lambda: pool.submit(int, "x"))().exception(), ValueError)
    assert [kernel.show(it.entry).stage for it in kernel.log(op="act")] == ["unknown"] * 3


def test_a_result_is_not_lost_when_its_outcome_cannot_be_recorded(kernel, agent, caplog):
    @agent.guard("call:tools/last")
    def close():
        kernel.close()
        return "done"

    assert close() == "done"
    assert "stays unknown" in caplog.text
    assert kernel.audit().outcomes_unknown == 1


def test_work_that_is_put_off_is_reported_when_it_ends(kernel, agent):
    guard = agent.guard("call:tools/late")

    def numbers():
        yield 1
        raise OSError("late")

    async def stream():
        yield 1
        raise OSError("late")

    async def fail():
        raise OSError("late")

    async def drain(stream):
        return [item async for item in guard(stream)()]

    for run in [
        lambda: list(guard(numbers)()),
        lambda: list(guard(lambda: numbers())()),
        lambda: asyncio.run(drain(stream)),
        lambda: asyncio.run(drain(lambda: stream())),
        lambda: asyncio.run(guard(fail)()),
        lambda: asyncio.run(guard(lambda: fail())()),
    ]:
        with pytest.raises(OSError, match="late"):
            run()
    assert [entry.outcome["error"] for entry in kernel.log(op="report")] == ["OSError: late"] * 6


def test_what_is_closed_midway_has_not_succeeded(kernel, agent):
    guard = agent.guard("call:tools/late")

    def numbers():
        yield from [1, 2]

    async def stream():
        yield 1

    async def read_one():
        async with contextlib.aclosing(guard(stream)()) as items:
            await anext(items)

    running = guard(lambda: asyncio.sleep(0))()
    running.send(None)
    running.close()
    assert last(kernel).stage == "unknown"
    items = guard(numbers)()
    next(items)
    items.close()
    assert last(kernel).stage == "unknown"
    asyncio.run(read_one())
    assert last(kernel).stage == "unknown"
    assert (list(guard(numbers)()), last(kernel).stage) == ([1, 2], "succeeded")


def test_an_async_generator_gets_what_is_sent_and_thrown(kernel, agent, ran):
    @agent.guard("call:tools/transaction")
    async def transaction():
        try:
            ran.append((yield))
            yield
        except OSError:
            ran.append("rolled back")
            raise

    async def main():
        steps = transaction()
        await anext(steps)
        await steps.asend("row")
        await steps.athrow(OSError())

    with pytest.raises(OSError):
        asyncio.run(main())
    assert (ran, last(kernel).stage) == (["row", "rolled back"], "failed")


def test_a_cancelled_call_with_a_key_cannot_be_retried(agent):
    @agent.guard("call:tools/send", key=lambda args: "a")
    async def send():
        raise asyncio.CancelledError

    async def block():
        async with agent.act("call:tools/send", tool="send", key="b"):
            raise asyncio.CancelledError

    for key, call in [("a", send), ("b", block)]:
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(call())
        again = agent.act("call:tools/send", tool="send", key=key, retry=True)
        with pytest.raises(paraph.Repeat, match="unknown"), again:
            pass


def test_a_key_runs_once_and_a_retry_only_after_a_failure(agent, ran):
    send = agent.guard("call:tools/send", key=lambda args: args["to"])(lambda to: ran.append(to))
    send("ann")
    with pytest.raises(paraph.Repeat, match="succeeded"):
        send("ann")
    send("bob")
    assert ran == ["ann", "bob"]

    with pytest.raises(OSError), agent.act("call:tools/send", key="k"):
        raise OSError
    with pytest.raises(paraph.Repeat, match="failed"), agent.act("call:tools/send", key="k"):
        pass
    with agent.act("call:tools/send", key="k", retry=True):
        pass
    with (
        pytest.raises(paraph.Repeat, match="succeeded"),
        agent.act("call:tools/send", key="k", retry=True),
    ):
        pass


@pytest.mark.parametrize(
    ("effect", "allowed", "denied"),
    [
        ("write:{it}", "out/a.txt", "out/../a.txt"),
        ("read:{it}", ["a", "b"], ["a", "/etc/hostname"]),
        ("exec:{it}", "echo hi", "echo hi; touch x"),
        ("exec:{it}", ["echo", "hi; touch x"], ["touch", "x"]),
        ("net:{it}", "https://example.org/a", "https://example.org@example.net/"),
        ("call:{it}", "tools/a", "other/a"),
    ],
)
def test_an_effect_takes_its_target_from_an_argument(agent, ran, effect, allowed, denied):
    tool = agent.guard(effect)(lambda it: ran.append(it))
    tool(allowed)
    with pytest.raises(paraph.Denied):
        tool(denied)
    with pytest.raises(paraph.Invalid, match="string"):
        tool(None)
    assert ran == [allowed]


def test_the_home_is_out_of_reach_whatever_the_policy(kernel, agent):
    kernel.apply_policy('[[rule]]\nallow = ["read:/**"]')
    check = agent.check("read:{path}", args={"path": kernel.home / "keys/owner.key"})
    assert (check.decision, "whatever the policy" in check.reason) == ("deny", True)


@pytest.mark.parametrize(
    ("effects", "settings", "says"),
    [
        ([], {}, "at least one effect"),
        (["refund"], {}, "kind:target"),
        ([print], {}, "takes effects"),
        (["write:./out/{path}"], {}, "whole target"),
        (["write:{file}"], {}, "no argument named `file`"),
        (["write:{path}"], {"ignore": ["path"]}, "cannot be ignored"),
        (["call:a/b"], {"ignore": ["db"]}, "no argument named `db`"),
        (["call:a/b"], {"wait": "soon"}, "duration"),
        (["call:a/b"], {"wait": -1}, "duration"),
    ],
)
def test_a_mistake_in_a_guard_shows_where_it_is_written(agent, effects, settings, says):
    with pytest.raises(paraph.Invalid, match=says):
        agent.guard(*effects, **settings)(lambda path: None)
