"""An MCP server made with the official SDK. Each call that runs adds a line to the file `ran`.

Usage: mcp_desk.py [PORT (json|sse) [CERTIFICATE KEY]]
"""

import sys
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import InputRequiredResult
from pydantic import Field

server = MCPServer("desk", log_level="ERROR")


def note(line):
    with open("ran", "a", encoding="utf-8") as file:
        file.write(line + "\n")
    return line


@server.tool()
async def export(size: int, context: Context) -> str:
    await context.report_progress(1, 2)
    return "é" * size


@server.tool()
def find(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return note(f"find {region}")


@server.tool()
def close_ticket(id: int) -> str:
    return note(f"close {id}")


@server.tool()
def confirm(context: Context) -> str | InputRequiredResult:
    if context.request_state is None:
        return InputRequiredResult(request_state="asked")
    return note("confirm")


@server.tool()
def wipe() -> str:
    return note("wipe")


@server.tool()
async def linger() -> str:
    note("linger")
    try:
        await anyio.sleep_forever()
    finally:
        note("cancelled")


def guarded(app):
    async def guard(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", b"Bearer open") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})
        else:
            await app(scope, receive, send)

    return guard


if len(sys.argv) == 1:
    server.run()
else:
    port, form, *tls = sys.argv[1:]
    app = server.streamable_http_app(json_response=form == "json")
    files = dict(zip(["ssl_certfile", "ssl_keyfile"], tls, strict=False))
    uvicorn.run(guarded(app), host="127.0.0.1", port=int(port), log_level="error", **files)
