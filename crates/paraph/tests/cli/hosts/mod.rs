//! The hooks, driven as each host's documented contract and published recordings have it.

mod connect;
mod day;
mod decisions;
mod outcomes;
mod tools;

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::world::{Ran, World};

const HOSTS: [&str; 5] = ["claude-code", "codex", "gemini", "cursor", "copilot"];

const POLICY: &str = r#"
[[rule]]
allow = ["read:./**", "write:./**", "exec:*", "call:host/*", "call:notes/*", "net:docs.example.org"]
[[rule]]
hold = ["exec:git push", "exec:migrate"]
why = "Leaves this machine"
[[rule]]
hold = ["exec:git push --force"]
[[rule]]
deny = ["exec:shred", "read:**/.env", "write:./vault/**"]
why = "Cannot be undone"
"#;

/// One host's side of the contract.
struct Host<'a> {
    world: &'a World,
    name: &'a str,
    contract: Value,
}

impl<'a> Host<'a> {
    fn new(world: &'a World, name: &'a str) -> Self {
        let all: Value = serde_json::from_str(include_str!("payloads.json")).unwrap();
        Self { world, name, contract: all[name].clone() }
    }

    fn text(&self, key: &str) -> &str {
        self.contract[key].as_str().unwrap()
    }

    /// A new call of the host's shell tool. The command must need no escapes in JSON.
    fn shell(&self, command: &str) -> Value {
        static CALLS: AtomicU32 = AtomicU32::new(100);
        let text = self.contract["before"].to_string().replace("{command}", command);
        let text =
            text.replace("{cwd}", self.world.app.to_str().unwrap()).replace("{session}", "s1");
        let id = CALLS.fetch_add(1, Ordering::Relaxed).to_string();
        serde_json::from_str(&text.replace("\"{number}\"", &id).replace("{id}", &id)).unwrap()
    }

    fn tool(&self, tool: &str, input: Value) -> Value {
        let fields = match self.name {
            "copilot" => json!({"toolName": tool, "toolArgs": input}),
            _ => json!({"tool_name": tool, "tool_input": input}),
        };
        with(&self.shell(""), &fields)
    }

    /// The event that follows `call`: `succeeded` or `failed`.
    fn after(&self, call: &Value, how: &str, output: &str) -> Value {
        with(
            call,
            &serde_json::from_str(&self.contract[how].to_string().replace("{output}", output))
                .unwrap(),
        )
    }

    fn send(&self, payload: &Value) -> Ran {
        self.world.run_with(&format!("hook {} --wait 0s", self.name), payload.to_string())
    }

    #[track_caller]
    fn passes(&self, ran: &Ran) {
        assert_eq!(
            (ran.status, ran.stdout.trim()),
            (0, self.text("no_objection")),
            "{}: {ran:#?}",
            self.name
        );
    }

    /// Gives the reason that the model sees.
    #[track_caller]
    fn denies(&self, ran: &Ran) -> String {
        let reply = ran.json();
        assert_eq!(
            reply.pointer(self.text("decision")),
            Some(&json!("deny")),
            "{}: {ran:#?}",
            self.name
        );
        assert!(ran.status == 0 || (ran.status == 2 && !ran.stderr.is_empty()), "{ran:#?}");
        reply.pointer(self.text("reason")).unwrap().as_str().unwrap().to_owned()
    }
}

fn with(payload: &Value, fields: &Value) -> Value {
    let mut payload = payload.clone();
    payload.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    payload
}

fn actions(world: &World) -> Vec<Value> {
    world.log().into_iter().filter(|entry| entry["op"] == "act").collect()
}

/// Whether any file below `folder` holds `text`.
pub fn is_stored(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        match path.is_dir() {
            true => is_stored(&path, text),
            false => {
                path.is_file() && String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text)
            }
        }
    })
}
