"""Sub-agents, budgets, missions, approvers and history."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import paraph
import pytest


def spend(identity, amount):
    with identity.act("call:billing/refund", args={"amount": amount}) as action:
        return action.entry


def test_a_sub_agent_only_narrows_and_spends_from_every_link(kernel):
    lead = kernel.owner.delegate("lead", budget={"usd": "100/day"}, depth=1)
    wide = '[[rule]]\nallow = ["call:billing/*"]'
    clerk = lead.delegate("clerk", policy=wide, budget={"usd": 80}, ttl=timedelta(days=2))
    assert clerk.name.startswith("clerk+")
    assert [clerk.check(it).decision for it in ("call:tools/a", "call:billing/x")] == ["deny"] * 2
    spend(clerk, 60)
    spend(lead, 30)
    balance = clerk.budget()["usd"]
    assert (balance.available, balance.spendable, balance.limits) == (20, 10, ["usd=80"])
    with pytest.raises(paraph.Denied, match="over the budget"):
        spend(clerk, 15)
    with pytest.raises(paraph.Denied, match="passed on 0 more"):
        clerk.delegate("intern")
    kernel.owner.revoke(lead)
    with pytest.raises(paraph.Denied, match="revoked") as caught:
        spend(clerk, 1)
    assert paraph.verify(caught.value.receipt, kernel.key).identity == clerk.name


def test_a_sub_agent_keeps_to_the_delegation_it_was_made_with(kernel):
    clerk = kernel.owner.delegate("clerk", budget={"usd": 5})
    richer = kernel.owner.delegate(clerk, budget={"usd": 50})
    spend(richer, 10)
    with pytest.raises(paraph.Denied):
        spend(clerk, 10)


def test_a_saved_sub_agent_is_found_again_and_never_overwritten(kernel, world):
    clerk = kernel.owner.delegate("clerk", budget={"usd": 5}, save=True)
    assert kernel.identity("clerk").name == clerk.name
    assert world.json("budget", "--as", "clerk")["usd"]["available"] == 5
    with pytest.raises(paraph.Error, match="already"):
        kernel.owner.delegate("clerk", save=True)
    with pytest.raises(paraph.Denied):
        clerk.delegate("intern", save=True)
    assert not (world.home / "keys/intern.key").exists()


def test_bad_input_names_its_cause(kernel):
    owner = kernel.owner
    for attempt, says in [
        (lambda: kernel.apply_policy("[[rule]]\nalow = []"), "line 2"),
        (lambda: owner.delegate("Big Name"), "a name"),
        (lambda: owner.delegate("a", budget={"usd": "5/fortnight"}), "fortnight"),
        (lambda: owner.delegate("a", ttl="1 month"), "duration"),
        (lambda: owner.record("x", kind="retrieval"), "needs its source"),
        (lambda: kernel.approve(1), "not a hold"),
        (lambda: kernel.load(owner.export()[:-5]), "damaged"),
        (lambda: paraph.connect("localhost"), "https://HOST:PORT"),
    ]:
        with pytest.raises(paraph.Invalid, match=says):
            attempt()
    kernel.apply_policy('\ufeff# é\r\n\r\n[[rule]]\r\nallow = ["call:a/b"]\r\n')
    assert owner.check("call:a/b").decision == "allow"


def test_a_mission_closes_with_what_was_done_in_it(kernel, agent, refund):
    refund(1)
    with agent.mission("Settle order 7") as mission:
        note = agent.record("The parcel was lost", data={"order": 7})
        refund(2)
        with pytest.raises(paraph.Denied):
            refund(5000)
        evidence = mission.evidence()
    refund(3)
    assert (mission.stage, kernel.missions()[0]["stage"]) == ("closed", "closed")
    assert (evidence[0], kernel.show(evidence[1]).args, len(evidence)) == (note, {"amount": 2}, 2)
    assert [it.mission for it in kernel.log(decision="allow")] == [None, mission.id, None]


def test_a_mission_ends_as_its_block_does(kernel, agent, refund):
    with agent.mission("Nothing"):
        pass
    with pytest.raises(OSError), agent.mission("Trouble"):
        raise OSError("é" * 2000)
    with agent.mission("By hand") as mission:
        with pytest.raises(paraph.Denied, match="not a record"):
            mission.close([0])
        mission.fail("No luck")
    with pytest.raises(paraph.Held) as held, agent.mission("Large", name="order 7") as first:
        refund(400)
    kernel.approve(held.value)
    with agent.mission("Large", name="order 7") as second:
        refund(400)
    assert first.id == second.id
    assert [it["stage"] for it in kernel.missions()] == ["cancelled", "failed", "failed", "closed"]


def test_a_mission_stays_open_for_its_hold(kernel, agent, refund):
    mission = agent.mission("Large")
    with mission, pytest.raises(paraph.Held) as held:
        refund(400)
    with agent.mission("Another") as other:
        refund(1)
    assert (mission.stage, other.stage) == ("started", "closed")
    kernel.approve(held.value)
    with mission:
        refund(400)
    assert (mission.stage, kernel.show(held.value.entry).stage) == ("closed", "succeeded")


def test_a_hold_in_a_task_group_leaves_the_mission_open(kernel, agent, refund):
    async def main():
        async with agent.mission("Large"), asyncio.TaskGroup() as tasks:
            tasks.create_task(asyncio.to_thread(refund, 400))

    with pytest.raises(ExceptionGroup):
        asyncio.run(main())
    assert (kernel.missions()[0]["stage"], len(kernel.holds())) == ("started", 1)


def test_a_sub_agent_made_in_a_mission_ends_with_it(kernel, agent):
    lead = kernel.owner.delegate(agent, depth=1)
    with lead.mission("Share the work") as mission:
        clerk = lead.delegate("clerk")
        spend(clerk, 1)
    assert mission.stage == "closed"
    with pytest.raises(paraph.Denied, match="closed"):
        spend(clerk, 1)


def test_tasks_keep_their_own_missions(kernel, agent):
    @agent.guard("call:tools/step")
    async def step(goal):
        await asyncio.sleep(0)

    async def work(goal):
        async with agent.mission(goal) as mission:
            await step(goal)
            await step(goal)
        return {(mission.id, goal)}

    async def both():
        return set().union(*await asyncio.gather(work("a"), work("b")))

    expected = asyncio.run(both())
    assert {(it.mission, it.args["goal"]) for it in kernel.log(op="act")} == expected


def test_a_quorum_a_waiver_and_an_agent_that_may_not_approve(kernel, agent):
    ann = kernel.add_identity("ann", "human")
    kernel.apply_policy('[[rule]]\nhold = ["call:a/*"]\napprovers = ["owner", "ann"]\nquorum = 2')
    tool = agent.guard("call:a/b")(lambda: "ran")
    with pytest.raises(paraph.Held) as held:
        tool()
    with pytest.raises(paraph.Denied):
        agent.approve(held.value)
    assert not kernel.approve(held.value).released
    assert (kernel.owner.awaiting(), ann.awaiting()[0].approved_by) == ([], ["owner"])
    assert ann.approve(held.value).released
    assert tool() == "ran"

    kernel.apply_policy('[[rule]]\nhold = ["call:a/*"]')
    with pytest.raises(paraph.Held) as held:
        tool()
    waiver = kernel.owner.approve(held.value, waive=("call:a/b", "1h")).entry
    assert [tool(), tool()] == ["ran", "ran"]
    kernel.owner.revoke(waiver)
    with pytest.raises(paraph.Held):
        tool()


def test_scopes_and_freezing(kernel, agent, refund):
    kernel.add_scope("shop", budget={"usd": 10})
    clerk = kernel.owner.in_scope("shop").delegate("clerk")
    with pytest.raises(paraph.Denied, match="shop"):
        spend(clerk, 20)
    kernel.set_budget({"usd": "30/day"}, scope="shop")
    assert kernel.show(spend(clerk, 20)).scope == "shop"
    kernel.freeze("agent")
    with pytest.raises(paraph.Denied, match="frozen"):
        refund(1)
    kernel.unfreeze("agent")
    refund(1)
    kernel.retire(clerk.name)
    assert {it["name"]: it["status"] for it in kernel.identities()}[clerk.name] == "retired"
    assert (len(kernel.scopes()), len(kernel.delegations())) == (2, 2)


def test_history_is_read_across_pages_and_audited():
    with paraph.in_memory() as kernel:
        early = kernel.checkpoint()
        agent = kernel.identity("agent")
        for count in range(1100):
            agent.record(f"note {count}")
        with contextlib.suppress(paraph.Stopped):
            spend(agent, 1)
        audit = kernel.audit(early)
        assert [it.entry for it in kernel.log()] == list(range(audit.entries))
        assert [it.entry for it in kernel.log(newest_first=True)][::-1] == list(
            range(audit.entries)
        )
        assert len(list(kernel.log(text="NOTE 1099", since=audit.first))) == 1
        assert not list(kernel.log(since=datetime.now(UTC) + timedelta(hours=1)))
        with paraph.in_memory() as other, pytest.raises(paraph.Unsound):
            kernel.audit(other.checkpoint())


def test_a_sealed_key_takes_its_passphrase_once(world, monkeypatch, tmp_path):
    (tmp_path / "phrase").write_text("open sesame\n")
    with monkeypatch.context() as patch:
        patch.setenv("PARAPH_PASSPHRASE_FILE", str(tmp_path / "phrase"))
        paraph.open().close()
    with paraph.open() as kernel:
        with pytest.raises(paraph.Error, match="not the passphrase"):
            kernel.identity("owner", passphrase="guess")
        kernel.identity("owner", passphrase="open sesame")
        assert kernel.add_identity("builder").name == "builder"
        assert kernel.home == world.home


def test_the_first_agent_is_told_how_it_may_come_to_delegate(kernel, agent):
    with pytest.raises(paraph.Denied) as denied:
        agent.delegate("clerk")
    assert "`agent = kernel.owner.delegate(agent, depth=1)`" in str(denied.value)
    agent = kernel.owner.delegate(agent, depth=1)
    assert agent.delegate("clerk").check("call:tools/job").decision == "allow"
