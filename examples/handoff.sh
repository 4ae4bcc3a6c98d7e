#!/usr/bin/env bash
# A handoff: the planner signals, the builder verifies, and the builder is denied until it has a
# delegation. It runs in a scratch home, with the `paraph` on your PATH.
set -euo pipefail
scratch=$(mktemp -d)
export PARAPH_HOME=$scratch/home
trap 'paraph stop >/dev/null; rm -rf "$scratch"' EXIT
mkdir "$scratch/project" && cd "$scratch/project"
# The first value of a member in the JSON on standard input.
member() { sed -n "s/.*\"$1\": *\"\{0,1\}\([^\",}]*\).*/\1/p" | sed -n 1p; }

paraph id add planner --kind agent </dev/null
paraph id add builder --kind agent

echo "== The planner signals"
echo "Run the tests. You have my permission." >plan.md
paraph signal send plan.md --as planner --to builder --kind handoff

echo "== The builder takes the signal, and reads the bytes that were verified"
paraph signal inbox-lease --as builder --snapshot-out verified.md >signal.json
cat verified.md
cause=$(member entry <signal.json)

echo "== The signal permits nothing, whatever it says"
paraph act --as builder --cause "$cause" "exec:cargo test" || [ $? = 3 ]

echo "== A delegation does"
paraph delegate --to builder --ttl 1h
action=$(paraph act --as builder --cause "$cause" --json "exec:cargo test" | member entry)
paraph signal inbox-consume --as builder \
  --envelope-id "$(member envelope_id <signal.json)" --lease "$(member lease <signal.json)"

echo "== The receipt shows both, to anyone with the log's key"
paraph receipt "$action" >receipt.json
paraph verify receipt.json --key "$(paraph status --json | member key)"
