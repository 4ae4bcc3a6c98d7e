"""An approved push over ssh, to a server on the loopback that wants the key in an ssh-agent."""

import asyncio
import json
import shlex
import subprocess
import sys

import asyncssh
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the hub runs on Linux")


def shell(world, script):
    ran = subprocess.run(
        ["sh", "-ec", script], cwd=world.app, env=world.env, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran
    return ran.stdout


async def serve_git(session):
    pipe = subprocess.PIPE
    git = await asyncio.create_subprocess_exec(
        *shlex.split(session.command), stdin=pipe, stdout=pipe
    )

    async def copy(source, sink):
        while piece := await source.read(1 << 16):
            sink.write(piece)
        sink.write_eof()

    await asyncio.gather(copy(session.stdin, git.stdin), copy(git.stdout, session.stdout))
    session.exit(await git.wait())


def push(world, known_host):
    remote, port = world.app.parent.parent / "remote.git", known_host.split(":")[1].split()[0]
    shell(
        world,
        f"""git init -q -b main; git init -q --bare {remote}
        git -c user.name=Owner -c user.email=owner@example.org commit -qm first --allow-empty
        git remote add origin ssh://git@127.0.0.1:{port}{remote}
        ssh-add -q ~/key; rm ~/key; mkdir ~/.ssh; echo '{known_host}' > ~/.ssh/known_hosts""",
    )
    # No other command reaches the agent, even one that is told where it is.
    world.run("run", "--env", "SSH_AUTH_SOCK", "--", "ssh-add", "-l", status=2)
    words = ["run", "--wait", "0s", "--", "git", "push", "origin", "main"]
    world.run(*words, status=126)
    world.run("approve", json.loads(world.run("holds", "--json"))["entry"], "--yes")
    world.run(*words)
    assert "first" in shell(world, f"git --git-dir {remote} log main")


def test_an_approved_push_uses_the_ssh_agent(world):
    host, user = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    key = world.app.parent / "key"
    key.touch(0o600)
    key.write_bytes(user.export_private_key())
    socket = world.env["SSH_AUTH_SOCK"] = str(world.app.parent / "agent")

    async def serve():
        async with asyncssh.listen(
            "127.0.0.1",
            0,
            server_host_keys=[host],
            authorized_client_keys=asyncssh.import_authorized_keys(
                user.export_public_key().decode()
            ),
            process_factory=serve_git,
            encoding=None,
        ) as server:
            known = f"[127.0.0.1]:{server.get_port()} {host.export_public_key().decode().strip()}"
            await asyncio.to_thread(push, world, known)

    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            asyncio.run(serve())
        finally:
            agent.terminate()
