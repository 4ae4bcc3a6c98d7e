"""Delegate, act, revoke, be refused, and check the refusal's receipt."""

import tempfile

import paraph

with tempfile.TemporaryDirectory() as home, paraph.open(home) as kernel:
    kernel.apply_policy('[[rule]]\nallow = ["call:docs/*"]')
    reader = kernel.owner.delegate(
        "reader", policy='[[rule]]\nallow = ["call:docs/search"]', budget={"energy": 500}, ttl="1h"
    )

    @reader.guard("call:docs/search")
    def search(query: str) -> list[str]:
        return [f"a page about {query}"]

    print("found:", search("refunds"))
    print("may it delete?", reader.check("call:docs/delete").decision)

    kernel.owner.revoke(reader)
    try:
        search("refunds")
    except paraph.Denied as denied:
        story = paraph.verify(denied.receipt, kernel.key)
        print(f"verified: {story.stage}, since {story.reason}")
