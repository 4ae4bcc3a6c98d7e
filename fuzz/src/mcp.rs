//! The lines that an MCP client sends, and the event streams that a server does.

use paraph_gate::mcp::fuzzing::{Reading, events, read};
use serde_json::Value;

pub fn check(input: &[u8]) {
    let whole = events([input]);
    assert_eq!(events(input.chunks(input.len() % 7 + 1)), whole);
    assert!(whole.iter().flatten().all(|byte| !b"\r\n".contains(byte)));

    // What a lenient server would make of the line.
    let line = input.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    let lenient = serde_json::from_slice::<Value>(line);
    let answer = match (read(line), lenient) {
        (Reading::Relayed, Ok(message)) => return assert!(!has_call(&message)),
        (Reading::Relayed, Err(_)) => return,
        (Reading::Call { tool, arguments, refusal }, message) => {
            if let Ok(message) = message {
                let params = member(&message, "params").unwrap();
                assert_eq!(member(params, "name").unwrap(), &tool);
                let given = member(params, "arguments").filter(|it| !it.is_null());
                let judged: Value = serde_json::from_str(&arguments.to_string()).unwrap();
                assert_eq!(&judged, given.unwrap_or(&serde_json::json!({})));
                assert_eq!(serde_json::from_str::<Value>(&refusal).unwrap()["id"], message["id"]);
            }
            refusal
        }
        (Reading::Refused(answer), _) => answer,
    };
    assert!(answer.parse::<paraph_core::Json>().is_ok() && !answer.contains(['\r', '\n']));
}

pub fn seeds() -> Vec<Vec<u8>> {
    [
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"n":[1.5,"é"]}}}"#,
        r#"{"id":"a","method":"tools\/call","params":{"name":"a","requestState":"s","_meta":{"io.modelcontextprotocol/protocolVersion":"1"}}}"#,
        r#"{"method":"notifications/cancelled","params":{"requestId":1}}"#,
        r#"[{"id":1,"method":"ping"},{"id":2,"result":{}},{"id":3,"Method":"tools/call"}]"#,
        ": ping\r\n\r\nid: 7\nretry: 5\nevent: message\r\ndata: {\"a\":\r\ndata: 1}\r\n\r\ndata:2\r\r",
    ]
    .map(Vec::from)
    .into()
}

fn has_call(message: &Value) -> bool {
    match message {
        Value::Array(batch) => batch.iter().any(has_call),
        _ => member(message, "method").is_some_and(|method| method == "tools/call"),
    }
}

/// As Go's library finds it: in any case, and the last of them.
fn member<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let mut members = object.as_object()?.iter();
    members.rfind(|(key, _)| key.to_uppercase() == name.to_uppercase()).map(|(_, value)| value)
}
