"""A Cedar policy as a `service` approver. Needs `pip install cedarpy`.

The service signs its answers as a person would, and receipts show that it was the service.
"""

import tempfile
import threading

import cedarpy
import paraph

POLICY = """
[[rule]]
hold = ["call:db/export"]
approvers = ["cedar"]
"""

CEDAR = """
permit (principal == Agent::"agent", action == Action::"call:db/export", resource)
when { context.rows <= 1000 };

forbid (principal, action, resource) when { context.table == "customers" };
forbid (principal, action, resource) unless { context has table };
"""


def permits(hold: paraph.Hold) -> bool:
    requests = [
        {
            "principal": {"type": "Agent", "id": hold.identity},
            "action": {"type": "Action", "id": effect},
            "resource": {"type": "Scope", "id": hold.scope},
            "context": hold.args,
        }
        for effect in hold.effects
    ]
    try:
        answers = cedarpy.is_authorized_batch(requests, CEDAR, [])
    except (TypeError, ValueError):
        return False
    # Cedar skips a policy that it cannot evaluate, a `forbid` too.
    return all(answer.allowed and not answer.diagnostics.errors for answer in answers)


def serve(cedar: paraph.Identity, stop: threading.Event) -> None:
    while not stop.is_set():
        for hold in cedar.awaiting(wait=0.2):
            try:
                if permits(hold):
                    cedar.approve(hold)
                else:
                    cedar.reject(hold, "the Cedar policy does not permit it")
            except paraph.Denied:
                continue  # It expired, or someone else has answered.


with tempfile.TemporaryDirectory() as home, paraph.open(home) as kernel:
    stop = threading.Event()
    service = threading.Thread(target=serve, args=(kernel.add_identity("cedar", "service"), stop))
    kernel.apply_policy(POLICY)
    service.start()

    @kernel.identity("agent").guard("call:db/export", wait="1m")
    def export(table: str, rows: int) -> str:
        return f"exported {rows} rows of {table}"

    try:
        for table, rows in [("orders", 500), ("orders", 50_000), ("customers", 5)]:
            try:
                print(export(table, rows))
            except paraph.Denied as denied:
                print(f"not {rows} rows of {table}: {denied.reason}")
    finally:
        stop.set()
        service.join()
