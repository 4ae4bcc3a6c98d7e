//! The HTTP headers that go with each message, which a client on stdio cannot send itself.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use paraph_core::Json;
use serde_json::Value;

use super::message::{Envelope, VERSION_KEY};

#[derive(Default)]
pub(super) struct Session {
    /// Given by a server that has sessions.
    pub(super) id: Option<String>,
    /// Agreed by `initialize`. The stateless era has none: each request names its own.
    pub(super) version: Option<String>,
    /// For each tool, the arguments that its schema wants in headers too: their paths and names.
    mirrored: HashMap<String, Vec<(Vec<String>, String)>>,
}

impl Session {
    pub(super) fn headers(&self, message: Option<&Envelope>) -> Vec<(String, String)> {
        let params =
            message.and_then(|it| it.params?.get().parse::<Json>().ok()).unwrap_or_default();
        let own_version = params.get("_meta").and_then(|meta| meta.get(VERSION_KEY)?.as_str());
        let method = message.and_then(|it| it.method.as_deref());
        let name = match method {
            Some("tools/call" | "prompts/get") => params.get("name"),
            Some("resources/read") => params.get("uri"),
            Some(method) if method.starts_with("tasks/") => params.get("taskId"),
            _ => None,
        };
        let name = name.and_then(Json::as_str);
        let is_fresh = method == Some("initialize");
        let fixed = [
            ("mcp-session-id", self.id.as_deref().filter(|_| !is_fresh)),
            ("mcp-protocol-version", own_version.or(self.version.as_deref().filter(|_| !is_fresh))),
            ("mcp-method", method),
            ("mcp-name", name),
        ];
        let mut headers: Vec<_> = fixed
            .iter()
            .filter_map(|(key, value)| Some((key.to_string(), encoded((*value)?))))
            .collect();
        let mirrored =
            name.filter(|_| method == Some("tools/call")).and_then(|name| self.mirrored.get(name));
        for (path, header) in mirrored.into_iter().flatten() {
            let arguments = params.get("arguments");
            let value = match arguments
                .and_then(|it| path.iter().try_fold(it, |json, key| json.get(key)))
            {
                Some(Json::String(text) | Json::Number(text)) => encoded(text),
                Some(Json::Bool(value)) => value.to_string(),
                _ => continue,
            };
            headers.push((format!("mcp-param-{header}"), value));
        }
        headers
    }

    /// Takes from the answer to `method` what later requests need.
    pub(super) fn learn(&mut self, method: &str, answer: &Envelope) {
        let result = || serde_json::from_str::<Value>(answer.result?.get()).ok();
        match method {
            "initialize" => {
                self.version =
                    result().and_then(|it| Some(it.get("protocolVersion")?.as_str()?.to_owned()))
            }
            "tools/list" => {
                let result = result().unwrap_or_default();
                for tool in result.get("tools").and_then(Value::as_array).into_iter().flatten() {
                    let name = tool.get("name").and_then(Value::as_str).unwrap_or_default();
                    let schema = tool.get("inputSchema").unwrap_or(&Value::Null);
                    self.mirrored.insert(name.to_owned(), mirrored(schema, &[]));
                }
            }
            _ => {}
        }
    }
}

fn mirrored(schema: &Value, path: &[String]) -> Vec<(Vec<String>, String)> {
    let own = schema
        .get("x-mcp-header")
        .and_then(Value::as_str)
        .map(|name| (path.to_vec(), name.to_owned()));
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    let below = properties
        .flat_map(|(key, schema)| mirrored(schema, &[path, std::slice::from_ref(key)].concat()));
    own.into_iter().chain(below).collect()
}

/// What would not survive in a header goes in base64.
fn encoded(value: &str) -> String {
    let is_plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && value == value.trim()
        && !value.starts_with("=?base64?");
    if is_plain {
        value.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(value))
    }
}
