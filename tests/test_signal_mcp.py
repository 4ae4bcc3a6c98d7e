"""`paraph signal mcp`, driven by the MCP project's own client, sends to the reference."""

import asyncio

import pytest
from mcp import Client, StdioServerParameters
from signal_rig import DELIVERY, PLAN, RECIPIENT, SENDER, standalone


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_the_five_tools(tmp_path, mode):
    async def converse(rig, line):
        server = StdioServerParameters(command=line[0], args=line[1:], cwd=tmp_path, env=rig.env)
        async with Client(server, mode=mode) as client:

            async def call(name, **arguments):
                result = await client.call_tool(f"ithuriel.{name}", arguments)
                assert result.is_error == ("error" in result.structured_content)
                return result.structured_content

            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == [f"ithuriel.{n}" for n in ("send", "verify", "inspect", "inbox", "ack")]
            order = {"kind": "handoff", "object_id": "plan", "canonical_uri": rig.plan.as_uri()}
            sent = await call("send", recipient=RECIPIENT, **order)
            assert sent["transport"]["status"] == "accepted"
            assert (await call("send", recipient="nobody", **order))["error"] == "transport-failed"
            order["canonical_uri"] = (tmp_path / "k.private.pem").as_uri()
            refused = await call("send", recipient=RECIPIENT, **order)
            assert refused["error"] == "file-root-not-allowed"

            envelope = rig.create("reference", sender=RECIPIENT, recipient=SENDER)
            assert (await call("inspect", envelope=envelope))["decision"] == "inspection-only"
            assert (await call("verify", envelope=envelope))["snapshot"]["bytes"] == len(PLAN)
            assert [s["envelope_id"] for s in (await call("inbox"))["signals"]] == [envelope["id"]]
            assert (await call("ack", envelope_id=envelope["id"]))["consumed"]

    with standalone(tmp_path) as rig:
        rig.run("paraph", "keygen", out="k")
        rig.trust("paraph")
        rig.trust("paraph", store="ours.json", sender=RECIPIENT)
        endpoint = rig.serve("reference", "serve", inbox="theirs", **rig.receiving()) + DELIVERY
        flags = rig.receiving(trust="ours.json", recipient=SENDER, inbox="ours")
        flags |= {"private_key": "k.private.pem", "route": f"{RECIPIENT}={endpoint}"}
        asyncio.run(converse(rig, rig.command("paraph", "mcp", **flags)))
