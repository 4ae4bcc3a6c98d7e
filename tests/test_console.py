"""The console, with the real program, a real browser and its virtual authenticators."""

import base64
import http.client
import json
import re
import shutil
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from browser import Person, start
from peers import tls_proxy
from playwright.sync_api import expect, sync_playwright

RULES = """
[[rule]]
hold = ["exec:echo ship"]
why = "Reaches customers"
passkey = true

[[rule]]
hold = ["exec:deploy"]
approvers = ["owner", "finance", "legal"]
quorum = 2
passkey = "device-bound"
"""

expect.set_options(timeout=30_000)
confined = pytest.mark.skipif(sys.platform != "linux", reason="`paraph run` needs Linux")


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "chromium is not on PATH; scripts/test installs it"
    with sync_playwright() as playwright:
        # Every name but these two fails to resolve, so a page cannot lean on anything outside.
        names = "MAP console.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
        flags = [f"--host-resolver-rules={names}", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def person(chromium, world):
    for name in ["finance", "legal"]:
        world.run("id", "add", name, "--kind", "human")
    policy = world.app / "policy.toml"
    policy.write_text(world.run("policy", "show") + RULES)
    world.run("policy", "apply", policy)
    people = []

    def person(*arguments, **options):
        people.append(Person(chromium, world, *arguments, **options))
        return people[-1]

    yield person
    for one in people:
        one.context.close()
        assert one.faults == []


def hold(world, *words):
    return world.json("act", *words, status=4)["entry"]


def stage(world, entry):
    return world.json("show", entry)["stage"]


def verify_offline(world, receipt):
    """With the kernel stopped and no home. Gives the leaves that a passkey signed."""
    key = world.json("status")["key"]
    world.run("stop")
    env = {"HOME": str(world.app), "PARAPH_HOME": str(world.app / "none")}
    subprocess.run([world.program, "verify", receipt, "--key", key], env=env, check=True)
    leaves = [json.loads(entry["leaf"]) for entry in json.loads(receipt.read_text())["entries"]]
    return [leaf for leaf in leaves if "passkey" in leaf.get("request", {})]


def download_receipt(who, entry):
    who.go(f"/entry/{entry}")
    expect(who.page.get_by_text("receipt verified")).to_be_visible()
    with who.page.expect_download() as download:
        who.page.get_by_role("link", name="Download the receipt").click()
    return download.value.path()


def fetch(url, method="GET", body=None, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    connection.request(method, f"{parts.path}?{parts.query}", body, headers)
    reply = connection.getresponse()
    return reply.status, reply.read().decode(), reply.headers


def sign_in(world, *words):
    link = world.json("console", "--no-open", *words)["url"]
    return link.split("/link/")[0], fetch(link)[2]["set-cookie"].split(";")[0]


@confined
def test_a_passkey_releases_one_run_and_rejects_another(world, person):
    owner = person().enrol()
    expect(owner.page.get_by_text("Nothing is waiting")).to_be_visible()

    entries = []
    for word, button in [("it", "Approve"), ("more", "Reject")]:
        with start(world, "run", "--wait", "60s", "--", "echo", "ship", word) as run:
            card = owner.page.locator("[data-hold]", has_text=f"echo ship {word}")
            expect(card).to_contain_text("Reaches customers")
            entries.append(int(card.get_attribute("data-hold")))
            world.run("approve", entries[-1], "--yes", status=3)
            card.get_by_label("Note").fill("Not on a Friday")
            owner.press(button, entries[-1])
            out, err = run.communicate(timeout=60)
        if button == "Approve":
            assert (run.returncode, out) == (0, "ship it\n"), err
        else:
            assert (run.returncode, out) == (126, "") and "Not on a Friday" in err
        expect(card).to_have_class(re.compile("ended"))

    receipts = [download_receipt(owner, entry) for entry in entries]
    signed = [verify_offline(world, receipt) for receipt in receipts]
    assert [[leaf["request"]["op"] for leaf in it] for it in signed] == [["approve"], ["reject"]]
    assert world.json("audit")["approvals_by_passkey"] == 1


def test_two_of_three_people_make_a_quorum(world, person):
    owner, finance, legal = person(synced=True).enrol(), person("finance").enrol(), person("legal")
    # The third authenticator is asked for Ed25519, and the others choose ES256.
    legal.page.add_init_script("""
        const create = navigator.credentials.create.bind(navigator.credentials);
        navigator.credentials.create = ({publicKey}) => create({publicKey: {...publicKey,
            pubKeyCredParams: publicKey.pubKeyCredParams.filter((it) => it.alg === -8)}});
    """)
    legal.enrol()
    assert [it.passkey["grade"] for it in [owner, finance]] == ["passkey", "device-bound"]
    entry = hold(world, "exec:deploy")

    expect(owner.press("Approve", entry)).to_contain_text("device-bound passkey")
    expect(finance.press("Approve", entry)).to_contain_text("waiting for other approvers")
    assert stage(world, entry) == "held"
    expect(legal.card(entry)).to_contain_text("finance approved")
    expect(legal.press("Approve", entry)).to_have_text("Approved.")
    world.run("act", "exec:deploy")

    signed = verify_offline(world, download_receipt(legal, entry))
    keys = [leaf["request"]["passkey"]["public"] for leaf in signed if "approve" in leaf["event"]]
    assert [len(base64.urlsafe_b64decode(key + "==")) for key in keys] == [91, 44]


def test_an_assertion_fails_for_another_hold_or_verdict(world, person):
    owner = person().enrol()
    first, second = hold(world, "exec:git push a"), hold(world, "exec:git push b")
    other = {"hold": second, "action": owner.card(second).locator(".digest").inner_text()}

    for change in [{"body": json.dumps(other, separators=(",", ":"))}, {"op": "reject"}]:

        def swap(route, _, change=change):
            signed = route.request.post_data_json
            route.continue_(post_data=json.dumps({**signed, "draft": signed["draft"] | change}))

        owner.go("/")
        owner.page.route("**/sign/finish", swap, times=1)
        expect(owner.press("Approve", first)).to_contain_text("signature was refused")
        assert [stage(world, first), stage(world, second)] == ["held", "held"]
    expect(owner.press("Approve", first)).to_have_text("Approved.")


def test_an_assertion_without_user_verification_fails(world, person):
    owner = person().enrol()
    entry = hold(world, "exec:git push")
    override = {**owner.authenticator, "isBadUV": True}
    owner.devtools.send("WebAuthn.setResponseOverrideBits", override)
    with owner.page.expect_request("**/sign/finish") as sent:
        expect(owner.press("Approve", entry)).to_contain_text("signature was refused")
    data = base64.urlsafe_b64decode(sent.value.post_data_json["authenticator_data"] + "==")
    assert data[32] & 0x05 == 0x01
    assert stage(world, entry) == "held"


def test_being_signed_in_approves_nothing(world, person):
    entry = hold(world, "exec:git push")
    owner = person().sign_in()
    expect(owner.button("Approve")).to_be_disabled()
    site, cookie = sign_in(world)
    wish = {"op": "approve", "hold": entry, "action": "0" * 64, "note": ""}
    status, text, _ = fetch(
        site + "/sign/begin", "POST", json.dumps(wish), origin=site, cookie=cookie
    )
    assert status == 403 and "no passkey" in text

    owner.enrol()
    with owner.page.expect_request("**/sign/begin") as sent:
        owner.card(entry).get_by_label("Note").press("Enter")
        owner.press("Reject", entry)
    assert sent.value.post_data_json["op"] == "reject"


def test_a_passkey_waives_freezes_and_revokes(world, person):
    owner = person().enrol()
    entry = hold(world, "net:docs.example.org")
    card = owner.card(entry)
    card.get_by_text("stop asking").click()
    expect(card.get_by_label("Pattern to waive")).to_have_value("net:docs.example.org")
    card.get_by_label("Pattern to waive").fill("net:other.example.org")
    expect(owner.press("Approve and waive", entry)).to_contain_text("matches no effect")
    card.get_by_label("Pattern to waive").fill("net:*.example.org")
    expect(owner.press("Approve and waive", entry)).to_have_text("Approved.")
    world.run("act", "net:www.example.org")

    owner.go("/authority")
    owner.button("Revoke", owner.page.locator(".item", has_text="net:*.example.org")).click()
    expect(owner.page.get_by_text("None is in force")).to_be_visible()
    hold(world, "net:www.example.org")
    agent = owner.page.locator("[data-identity=agent]")
    owner.button("Freeze", agent).click()
    expect(agent).to_contain_text("frozen")
    world.run("act", "exec:ls", status=3)
    owner.button("Unfreeze", agent).click()
    expect(owner.button("Freeze", agent)).to_be_visible()
    world.run("act", "exec:ls")
    owner.button("Revoke", owner.page.locator("[data-delegation]")).click()
    expect(owner.page.locator("[data-delegation]")).to_have_count(0)
    world.run("act", "exec:ls", status=3)
    world.run("audit")


def test_a_passkey_signs_in_until_it_is_revoked(world, person):
    owner = person().enrol()
    assert "has been used" in fetch(owner.link)[1]
    world.run("stop")
    world.run("console", "--no-open")
    assert owner.go("/history").status == 401
    with owner.page.expect_request("**/sign-in/finish") as sent:
        owner.button("Sign in with a passkey").click()
    expect(owner.page.get_by_role("heading", name="History")).to_be_visible()
    assert fetch(sent.value.url, "POST", sent.value.post_data, origin=owner.site)[0] == 403

    assert world.json("passkey", "list")["passkey"]["label"] == "laptop"
    world.run("passkey", "revoke", owner.passkey["entry"])
    expect(owner.button("Sign in with a passkey")).to_be_visible()
    owner.button("Sign in with a passkey").click()
    expect(owner.page.locator(".said")).to_contain_text("signature was refused")


def test_an_agents_text_stays_text_and_whole(world, person):
    attack = "</code><img src=x onerror=alert(1)><script>alert(1)</script>"
    mission = world.json("mission", "create", attack, "--start", "--as", "agent")["entry"]
    # A gate signs an argument of over 64 KiB by its digest.
    long = "word " * 12_000 + "the end"
    args = json.dumps({attack: attack, "long": long, "hidden": "a\u202eb"})
    entry = hold(world, "--mission", mission, "--args", args, f"call:x/{attack}")
    owner = person().sign_in()
    for path in ["/", f"/entry/{entry}", "/history", "/missions", f"/missions/{mission}"]:
        owner.go(path)
        expect(owner.page.locator("main")).to_contain_text(attack)
        assert owner.page.locator("main img, main script").count() == 0
    owner.go("/")
    shown = owner.card(entry).inner_text()
    assert long in shown and "a\\u{202e}b" in shown
    owner.go('/history?q="><img src=x>')
    assert owner.page.locator("main img").count() == 0


def test_history_is_searched_filtered_and_paged(world, person):
    world.run("act", "exec:echo needle")
    for number in range(70):
        world.run("act", f"exec:echo hay {number}")
    hold(world, "exec:git push")
    owner = person().sign_in()
    rows = owner.page.locator(".rows li")
    owner.go("/history?who=agent")
    expect(rows).to_have_count(60)
    owner.page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(12)
    owner.page.keyboard.press("/")
    owner.page.keyboard.type("NEEDLE\n")
    expect(rows).to_have_count(1)
    for query, count in [("decision=hold", 1), ("to=2020-01-01", 0), ("who=agent&q=hay+6", 11)]:
        owner.go(f"/history?{query}")
        expect(rows).to_have_count(count)
    assert owner.go("/history?from=soon").status == 400


def test_a_person_reads_only_what_is_theirs(world, person):
    theirs, other = hold(world, "exec:deploy"), hold(world, "exec:git push secret-branch")
    site, cookie = sign_in(world, "--as", "finance")
    assert fetch(f"{site}/entry/{theirs}", cookie=cookie)[0] == 200
    for path in [f"/entry/{other}", f"/entry/{other}/receipt"]:
        assert fetch(site + path, cookie=cookie)[0] == 404
    for path in ["/", "/history", "/missions", "/authority", "/overview", "/passkeys"]:
        status, text, _ = fetch(site + path, cookie=cookie)
        assert status == 200 and "secret-branch" not in text
    world.run("id", "freeze", "finance")
    assert fetch(site + "/", cookie=cookie)[0] == 401
    world.run("console", "--no-open", "--as", "agent", status=3)


def test_the_overview_tells_of_denials_and_witnesses(world, tmp_path):
    world.run("act", f"read:{world.home}", status=3)
    site, cookie = sign_in(world)
    words = ["witness", "serve", "--json", "--dir", tmp_path / "witness", "--listen", "127.0.0.1:0"]
    with start(world, *words, "--log", world.json("status")["key"]) as witness:
        try:
            ready = json.loads(witness.stdout.readline())
            world.run("witness", "add", ready["url"], "--key", ready["key"])
            text = fetch(site + "/overview", cookie=cookie)[1]
            assert "up to date" in text and "<b>1</b><span>denied" in text
        finally:
            witness.kill()
    witness.wait()
    world.run("act", "exec:ls")
    assert "1 entry behind" in fetch(site + "/overview?span=30d", cookie=cookie)[1]


def test_nothing_is_read_without_a_link(world):
    link = world.json("console", "--no-open")["url"]
    site = link.split("/link/")[0]
    assert re.fullmatch(r"http://localhost:\d+", site)
    for path in ["/", "/history", "/entry/0", "/entry/0/receipt", "/overview", "/live", "/x"]:
        status, text, headers = fetch(site + path)
        assert status == 401 and "owner" not in text
        assert "default-src 'none'" in headers["content-security-policy"]
    assert fetch(link, host="rebound.example")[0] == 403
    status, _, headers = fetch(link)
    assert status == 303 and "HttpOnly" in headers["set-cookie"]
    cookie = headers["set-cookie"].split(";")[0]
    assert "has been used" in fetch(link)[1]
    assert "wrong or has expired" in fetch(f"{site}/link/{'0' * 32}")[1]

    assert fetch(site + "/history", cookie=cookie, host="rebound.example")[0] == 403
    for origin in [{}, {"origin": "http://localhost:3000"}, {"origin": "null"}]:
        assert fetch(site + "/sign-out", "POST", cookie=cookie, **origin)[0] == 403
    assert fetch(site + "/history", cookie=cookie)[0] == 200
    assert fetch(site + "/sign-out", "POST", cookie=cookie, origin=site)[0] == 303
    assert fetch(site + "/history", cookie=cookie)[0] == 401


def test_it_listens_only_once_asked_for(world):
    site, cookie = sign_in(world)
    for words in [["console", "--stop"], ["stop"]]:
        world.run(*words)
        world.run("status")
        with pytest.raises(ConnectionRefusedError):
            fetch(site)
        assert sign_in(world)[0] == site
        assert fetch(site + "/", cookie=cookie)[0] == 401

    world.run("console", "--stop")
    with socket.create_server(("127.0.0.1", urlsplit(site).port)):
        assert "cannot listen" in world.json("console", "--no-open", status=1)["error"]


def test_a_phone_approves_behind_tls(world, person, tmp_path):
    local, _ = sign_in(world)
    site = f"https://console.test:{tls_proxy(tmp_path, urlsplit(local).port)}"
    world.run("console", "--public-url", "http://console.test", status=2)
    world.run("console", "--public-url", site + "/")
    world.run("stop")
    phone = person(ignore_https_errors=True).enrol()
    assert phone.site == site and phone.context.cookies()[0]["secure"]
    expect(phone.press("Approve", hold(world, "exec:git push"))).to_have_text("Approved.")
    assert sign_in(world, "--local")[0] == local
