//! What hosts send to a hook. The first byte picks the host.

use paraph_gate::{Host, hook};
use serde_json::{Value, json};

use crate::assert_printable;
use crate::gate::{CONTEXT, assert_can_be_sent};

pub fn check(input: &[u8]) {
    let Some((choice, payload)) = input.split_first() else { return };
    let host = Host::EVERY[usize::from(*choice) % Host::EVERY.len()];
    match hook::fuzzing::read(host, payload, &CONTEXT) {
        Ok(Some(action)) => {
            assert!(!action.effects.is_empty());
            assert_can_be_sent(action);
        }
        // Only an event that names itself can be passed over.
        Ok(None) => {
            let payload =
                serde_json::from_slice::<Value>(payload).unwrap_or(json!({"hook_event_name": ""}));
            let event = payload["hook_event_name"].as_str().unwrap().to_ascii_lowercase();
            assert!(!event.contains("tool"));
        }
        Err(error) => assert_printable(error),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let samples = include_str!("../../crates/paraph/tests/cli/hosts/payloads.json");
    let samples: Value = serde_json::from_str(&samples.replace("{cwd}", "/u/app")).unwrap();
    let input = json!({"file_path": "a", "pattern": "src/*", "include": ["*"], "url": "a.org"});
    let tools = ["Edit", "Glob", "Grep", "read_many_files", "WebFetch", "apply_patch", "mcp__a__b"];
    let mut seeds = vec![];
    for (choice, host) in (0..).zip(Host::EVERY) {
        let sample = &samples[host.as_str()];
        let tools = tools.map(|tool| json!({"tool_name": tool, "tool_input": input}));
        let others = tools.iter().filter(|_| host == Host::ClaudeCode);
        for change in
            [&json!({}), &sample["succeeded"], &sample["failed"]].into_iter().chain(others)
        {
            let mut payload = sample["before"].as_object().unwrap().clone();
            payload.extend(change.as_object().unwrap().clone());
            seeds.push([vec![choice], serde_json::to_vec(&payload).unwrap()].concat());
        }
    }
    seeds
}
