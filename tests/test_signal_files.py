"""Keys, trust stores and envelopes pass between paraph and the reference, both ways."""

import json
import re
import shutil

import pytest
from ithuriel.cli import build_parser
from signal_rig import PLAN, RECIPIENT, SENDER, both_ways, standalone

PROGRAMS = ("paraph", "reference")


@pytest.fixture
def rig(tmp_path):
    with standalone(tmp_path) as rig:
        yield rig


@both_ways
@pytest.mark.parametrize("store", ["trust.json", "trust.db"])
def test_what_one_writes_the_other_reads(rig, near, far, store):
    rig.run(far, "keygen", out="k")
    added = rig.trust(near, store=store, not_after="2999-01-01T00:00:00.5+02:00")
    rig.create(near)
    flags = rig.receiving(trust=store)
    verified = rig.run(far, "verify", "e.json", snapshot_out="got", replay_db="seen.db", **flags)
    assert (verified["sender"], verified["replay_status"]) == (SENDER, "new")
    assert (rig.folder / "got").read_bytes() == PLAN
    assert rig.refusal(near, "verify", "e.json", replay_db="seen.db", **flags) == "already-accepted"

    key = {"sender": SENDER, "key_id": added["key_id"]}
    rig.run(far, "trust-revoke", store=store, recipient=RECIPIENT, **key)
    assert rig.refusal(near, "verify", "e.json", **flags) == "untrusted-sender-key"
    [listed] = rig.run("paraph", "trust-list", store=store, recipient=RECIPIENT)
    assert (listed["key_id"], listed["usable"]) == (added["key_id"], False)


def test_output_and_files_are_the_same_byte_for_byte(rig):
    def same(*words, remove=(), **flags):
        outputs = []
        for program in PROGRAMS:
            for name in remove:
                (rig.folder / name).unlink(missing_ok=True)
            done = rig.call(program, *words, **flags)
            assert done.returncode == 0, done.stderr
            outputs.append(re.sub(rb'"verified_at": "[^"]*"', b"", done.stdout))
        assert outputs[0] == outputs[1]

    same("keygen", out="k", remove=["k.private.pem", "k.public.json"])
    same("hash", rig.plan)
    same("resolve", rig.plan.as_uri(), allow_file=True)
    same("resolve", "x:y", resolver="x=printf '<%s>'", raw=True)
    parties = {"store": "t.json", "recipient": RECIPIENT, "sender": SENDER}
    same("trust-add", public_key="k.public.json", remove=["t.json"], **parties)
    rig.trust("paraph", store="ours.json")
    assert (rig.folder / "ours.json").read_bytes() == (rig.folder / "t.json").read_bytes()

    envelope = rig.create("paraph")
    written = json.dumps(envelope, indent=2, sort_keys=True, ensure_ascii=False) + "\n"
    assert (rig.folder / "e.json").read_bytes() == written.encode()
    same("inspect", "e.json", **rig.receiving(trust="t.json"))
    same("verify", "e.json", **rig.receiving(trust="t.json"))
    same("trust-revoke", key_id=envelope["key_id"], **parties)


def test_every_command_and_flag_of_the_reference_is_taken(rig):
    [commands] = [a.choices for a in build_parser()._actions if a.dest == "command"]
    assert len(commands) == 22
    for name, parser in commands.items():
        line = [name]
        for action in parser._actions:
            if action.dest != "help":
                line += action.option_strings + ([] if action.nargs == 0 else ["1"])
        done = rig.call("paraph", *line, "--help")
        assert done.returncode == 0, done.stderr
        for action in parser._actions:
            shown = re.search(
                rf"^ +{re.escape(''.join(action.option_strings))} <.*?\[default: (.*?)\]",
                re.sub(r"\n {10,}", " ", done.stdout.decode()),
                re.MULTILINE,
            )
            if shown and action.default:
                assert shown[1] == str(action.default).removesuffix(".0"), (name, action.dest)


def test_refusals_have_the_same_codes(rig):
    rig.run("paraph", "keygen", out="k")
    rig.trust("paraph")
    good = rig.create("paraph")
    text = json.dumps(good)
    pointer = good["canonical"]
    spoiled = [
        "\ufeff" + text,
        text[:-1] + ', "kind": "x"}',
        text[:-1],
        *(
            json.dumps({**good, **change})
            for change in [
                {"body": "do it"},
                {"kind": "other"},
                {"sender": "stranger"},
                {"recipient": "another"},
                {"signature": None},
                {"signature": "a=b"},
                {"issued_at": "2999-01-01T00:00:00Z"},
                {"issued_at": "2001-01-01T00:00:00Z"},
                {"expires_at": "2001-01-01T00:00:00Z"},
                {"expires_at": "2999-01-01 00:00:00Z"},
                {"canonical": {**pointer, "uri": "notes:plan"}},
            ]
        ),
    ]
    cases = []
    for number, content in enumerate(spoiled):
        (rig.folder / f"{number}.json").write_text(content, encoding="utf-8")
        cases.append((["verify", f"{number}.json"], rig.receiving()))
    rig.create("paraph", "changed.json", digest="sha256:" + "0" * 64)
    rig.create("paraph", "outside.json", canonical=(rig.folder / "k.public.json").as_uri())
    rig.create("paraph", "gone.json", canonical=pointer["uri"] + "x", digest=pointer["digest"])
    shutil.copy(rig.folder / "e.json", rig.folder / "not-trust.json")
    bare = {"trust": "trust.db", "recipient": RECIPIENT}
    parties = {"store": "trust.db", "recipient": RECIPIENT, "sender": SENDER}
    cases += [
        *((["verify", f"{n}.json"], rig.receiving()) for n in ("changed", "outside", "gone", "no")),
        (["verify", "e.json"], rig.receiving(max_bytes=3)),
        (["verify", "e.json"], rig.receiving(recipient="another")),
        (["verify", "e.json"], rig.receiving(trust="absent.db")),
        (["verify", "e.json"], rig.receiving(trust="absent.json")),
        (["verify", "e.json"], rig.receiving(trust="not-trust.json")),
        (["verify", "e.json"], {**bare, "allow_file": True}),
        (["verify", "e.json"], {**bare, "allow_http": True}),
        (["resolve", pointer["uri"]], {}),
        (["resolve", "x:y"], {"resolver": "x=false"}),
        (["keygen"], {"out": "k"}),
        (["trust-add"], {**parties, "public_key": "k.public.json"}),
        (["trust-add"], {**parties, "public_key": "k.public.json", "not_after": "soon"}),
        (["trust-revoke"], {**parties, "key_id": "unknown"}),
        (["enroll-invite"], parties),
        (["enroll-request"], {"invite": "e.json", "private_key": "k.private.pem"}),
        (["enroll-accept", "e.json"], {"store": "trust.db", "recipient": RECIPIENT}),
        (["relay-discover"], {"recipient": "no-domain"}),
        (["inbox"], {"inbox": "absent"}),
    ]
    for words, flags in cases:
        ours, theirs = (rig.refusal(program, *words, **flags) for program in PROGRAMS)
        assert ours == theirs, (words, flags)
    for program in PROGRAMS:
        assert rig.call(program, "resolve", "x:y", resolver="x").returncode == 1
