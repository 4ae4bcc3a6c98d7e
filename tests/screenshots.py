"""Fills a scratch home with a day's work, and photographs every page of the console.

usage: python tests/screenshots.py FOLDER    (busy-holds-desktop.png is docs/console.png)
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from browser import Person
from conftest import World
from playwright.sync_api import sync_playwright

RULES = """
[[rule]]
hold = ["call:billing/refund"]
why = "Moves money"
approvers = ["owner", "finance", "security"]
quorum = 2
passkey = true

[[rule]]
deny = ["exec:terraform destroy"]
why = "Production is changed by the pipeline alone"

[[charge]]
on = ["call:billing/refund"]
unit = "usd"
amount = "amount"
"""
PAGES = ["", "history", "missions", "authority", "overview", "passkeys"]
SCREENS = {"desktop": (1180, 720, "light"), "phone": (390, 800, "dark")}


def shoot(person, folder, name, path):
    for screen, (width, height, scheme) in SCREENS.items():
        person.page.set_viewport_size({"width": width, "height": height})
        person.page.emulate_media(color_scheme=scheme)
        person.go(f"/{path}")
        assert person.page.evaluate("() => document.documentElement.scrollWidth") <= width, name
        person.page.screenshot(path=folder / f"{name}-{screen}.png", full_page=True)


def work(world, owner, finance):
    """Gives the pages that are worth a look, by name."""
    policy = world.app / "policy.toml"
    policy.write_text(world.run("policy", "show") + RULES)
    world.run("policy", "apply", policy)
    budget = ["--budget", "energy=600/day", "--budget", "usd=2000/day"]
    world.run("delegate", "--to", "support", "--depth", 1, *budget)
    budget = ["--budget", "usd=500/day", "--ttl", "8h"]
    world.run("delegate", "--as", "support", "--to", "refunds", *budget)

    def act(who, mission, *words, status=0):
        return world.json("act", "--as", who, "--mission", mission, *words, status=status)["entry"]

    def start(who, goal):
        return world.json("mission", "create", goal, "--start", "--as", who)["entry"]

    fix = start("agent", "Fix the rounding of totals at checkout")
    for effect in ["read:src/cart.rs", "read:src/tax.rs", "write:src/tax.rs", "create:NEWS.md"]:
        act("agent", fix, effect)
    for command, status in [("cargo test", 101), ("cargo test", 0), ("git commit -am Round", 0)]:
        tested = act("agent", fix, f"exec:{command}")
        world.run("report", tested, "--exit", status)
    for _ in range(3):
        act("agent", fix, "exec:terraform destroy", status=3)
    push = act("agent", fix, "exec:git push origin fix-rounding", status=4)
    owner.go("/")
    owner.press("Approve", push).get_by_text("Approved").wait_for()
    world.run("report", act("agent", fix, "exec:git push origin fix-rounding"), "--exit", 0)
    world.run("mission", "close", fix, "--evidence", tested, "--as", "agent")
    docs = world.json("act", "net:docs.example.org", status=4)["entry"]
    world.run("approve", docs, "--yes", "--waive", "net:docs.example.org", "--for", "30d")

    tickets = start("refunds", "Settle the orders that were charged twice")
    for _ in range(8):
        act("refunds", tickets, "call:host/search")
    world.app = Path("/srv")
    args = json.dumps({"order": "A-20817", "amount": 349.5, "reason": "Charged twice"})
    refund = act("refunds", tickets, "--args", args, "call:billing/refund", status=4)
    finance.press("Approve", refund).get_by_text("Approved").wait_for()
    return {"entry": f"entry/{push}", "hold": f"entry/{refund}", "mission": f"missions/{fix}"}


def main(folder):
    with tempfile.TemporaryDirectory() as root, sync_playwright() as playwright:
        world = World(Path(root).resolve())
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        try:
            owner = Person(chromium, world, device_scale_factor=1.5).sign_in()
            for path in PAGES:
                shoot(owner, folder, f"empty-{path or 'holds'}", path)
            for human, agent in [("finance", "support"), ("security", "refunds")]:
                world.run("id", "add", human, "--kind", "human")
                world.run("id", "add", agent, "--kind", "agent")
            pages = work(
                world, owner.enrol(), Person(chromium, world, "finance", True).enrol("phone")
            )
            for name, path in ({path or "holds": path for path in PAGES} | pages).items():
                shoot(owner, folder, f"busy-{name}", path)
            shoot(owner, folder, "missing", "entry/999")
            shoot(owner, folder, "bad-link", "link/0")
        finally:
            world.run("stop")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
