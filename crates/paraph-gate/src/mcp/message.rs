//! Reads as much of a JSON-RPC message as the gate needs, and writes the gate's own answers.
//!
//! Whatever a server might read differently than the gate does is refused.

use std::collections::BTreeMap;

use paraph_core::{EntryId, Json};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(super) const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const INVALID_PARAMS: i32 = -32602;
pub(super) const INTERNAL_ERROR: i32 = -32603;

/// A request's id, in one spelling: `"\u0061"` is `"a"`, while `1` is not `"1"`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id(String);

pub(super) enum FromClient {
    Call(ToolCall),
    Cancel(Id),
    Other,
}

pub(super) struct ToolCall {
    pub(super) id: Id,
    pub(super) tool: String,
    pub(super) arguments: Json,
    /// It is of the stateless era, whose results carry a `resultType`.
    pub(super) is_stateless: bool,
    /// For a call that goes on after `input_required`: the state that the server gave with that.
    pub(super) resumes: Option<Json>,
}

/// What a server's answer says of a tool call.
pub(super) enum Told {
    Success,
    Failure(String),
    /// With the server's state.
    InputRequired(Json),
    /// It goes on as a task, whose end the gate does not follow, or the answer is of no known form.
    Nothing,
}

#[derive(Deserialize)]
pub(super) struct Envelope<'a> {
    pub(super) method: Option<String>,
    pub(super) id: Option<Json>,
    #[serde(borrow)]
    pub(super) params: Option<&'a RawValue>,
    pub(super) result: Option<&'a RawValue>,
    pub(super) error: Option<&'a RawValue>,
}

impl Id {
    pub(super) fn of(json: Option<&Json>) -> Option<Self> {
        json.filter(|id| matches!(id, Json::String(_) | Json::Number(_)))
            .map(|id| Self(id.to_string()))
    }
}

/// The error is the line to answer with.
pub(super) fn from_client(line: &[u8]) -> Result<FromClient, String> {
    let unreadable = |cause: &str| error(None, PARSE_ERROR, cause);
    let text = str::from_utf8(line).map_err(|_| unreadable("the message is not UTF-8"))?.trim();
    // Some servers end a line here, and would find a second message where the gate saw one.
    if text.contains('\r') {
        return Err(unreadable("the message has a carriage return inside it"));
    }
    if text.starts_with('[') {
        let members: Vec<&RawValue> =
            serde_json::from_str(text).map_err(|it| unreadable(&it.to_string()))?;
        let is_plain = |it: &&RawValue| {
            it.get().starts_with('{')
                && matches!(from_client(it.get().as_bytes()), Ok(FromClient::Other))
        };
        if members.iter().all(is_plain) {
            return Ok(FromClient::Other);
        }
        let ids = members
            .iter()
            .filter_map(|it| Id::of(serde_json::from_str::<Envelope>(it.get()).ok()?.id.as_ref()));
        let refuse = |id: Option<&Id>| {
            error(id, INVALID_REQUEST, "send a tool call or a cancellation alone, not in a batch")
        };
        let errors: Vec<_> = ids.map(|id| refuse(Some(&id))).collect();
        return Err(if errors.is_empty() {
            refuse(None)
        } else {
            format!("[{}]", errors.join(","))
        });
    }
    let keys: BTreeMap<String, &RawValue> =
        serde_json::from_str(text).map_err(|it| unreadable(&it.to_string()))?;
    let id = Id::of(keys.get("id").and_then(|id| id.get().parse().ok()).as_ref());
    let invalid = |code, cause: &str| error(id.as_ref(), code, cause);
    let envelope: Envelope =
        serde_json::from_str(text).map_err(|it| invalid(INVALID_REQUEST, &it.to_string()))?;
    spelt_exactly(keys.keys(), &["method", "params", "id"])
        .map_err(|it| invalid(INVALID_REQUEST, &it))?;
    let params = || crate::input::arguments(envelope.params.map_or("{}", RawValue::get));
    match envelope.method.as_deref() {
        Some("tools/call") => {
            let params = params().map_err(|it| invalid(INVALID_PARAMS, &it.to_string()))?;
            let id =
                id.clone().ok_or_else(|| invalid(INVALID_REQUEST, "a tool call needs an id"))?;
            tool_call(id, params).map(FromClient::Call).map_err(|it| invalid(INVALID_PARAMS, &it))
        }
        Some("notifications/cancelled") => {
            let cancelled = params().ok().and_then(|params| Id::of(params.get("requestId")));
            Ok(cancelled.map_or(FromClient::Other, FromClient::Cancel))
        }
        Some(method) if method.trim().eq_ignore_ascii_case("tools/call") => {
            Err(invalid(INVALID_REQUEST, "the method is spelt `tools/call`"))
        }
        _ => Ok(FromClient::Other),
    }
}

fn tool_call(id: Id, params: Json) -> Result<ToolCall, String> {
    let Json::Object(mut params) = params else { return Err("`params` is not an object".into()) };
    spelt_exactly(params.keys(), &["name", "arguments"])?;
    let tool = params.get("name").and_then(Json::as_str).filter(|name| !name.is_empty());
    let tool = tool.ok_or("a tool call needs a `name`")?.to_owned();
    let resumes = ["requestState", "inputResponses"].iter().any(|key| params.contains_key(*key));
    Ok(ToolCall {
        id,
        tool,
        arguments: params
            .remove("arguments")
            .filter(|it| !it.is_null())
            .unwrap_or(Json::object([])),
        is_stateless: params.get("_meta").is_some_and(|meta| meta.get(VERSION_KEY).is_some()),
        resumes: resumes.then(|| params.remove("requestState").unwrap_or_default()),
    })
}

/// Go's JSON library takes `Name`, and even `paramſ`, for the member of that name.
fn spelt_exactly<'a>(
    mut keys: impl Iterator<Item = &'a String>,
    names: &[&str],
) -> Result<(), String> {
    let imitated = keys.find_map(|key| {
        names.iter().find(|name| key != *name && key.to_uppercase() == name.to_uppercase())
    });
    imitated.map_or(Ok(()), |name| Err(format!("`{name}` is spelt in lower case")))
}

pub(super) fn told(answer: &Envelope) -> Told {
    #[derive(Deserialize)]
    struct Error {
        message: String,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct CallResult {
        is_error: Option<bool>,
        result_type: Option<String>,
        request_state: Json,
        task: Option<IgnoredAny>,
    }
    if let Some(error) = answer.error {
        let message = serde_json::from_str(error.get()).map(|it: Error| it.message);
        return Told::Failure(message.unwrap_or_else(|_| "a protocol error".into()));
    }
    let object = answer.result.map(RawValue::get).filter(|it| it.starts_with('{'));
    let Some(Ok(result)) = object.map(serde_json::from_str::<CallResult>) else {
        return Told::Nothing;
    };
    match result.result_type.as_deref() {
        Some("input_required") => Told::InputRequired(result.request_state),
        _ if result.is_error == Some(true) => Told::Failure("the tool reported an error".into()),
        None | Some("complete") if result.task.is_none() => Told::Success,
        _ => Told::Nothing,
    }
}

/// A JSON-RPC error, for a request that is malformed or cannot be delivered.
pub(super) fn error(id: Option<&Id>, code: i32, message: &str) -> String {
    let error = json!({"code": code, "message": format!("paraph: {message}")});
    // Unlike JSON-RPC, MCP has no null id.
    let id = id.map(|id| format!(r#""id":{},"#, id.0)).unwrap_or_default();
    format!(r#"{{"jsonrpc":"2.0",{id}"error":{error}}}"#)
}

pub(super) fn too_long() -> String {
    error(None, INVALID_REQUEST, &crate::Error::TooLarge.to_string())
}

pub(super) fn id_in_use(id: &Id) -> String {
    error(Some(id), INVALID_REQUEST, "a call with this id is still open")
}

/// A tool's result, since clients show those to the model and need not show protocol errors.
pub(super) fn refusal(
    call: &ToolCall,
    text: &str,
    decision: &str,
    entry: Option<EntryId>,
) -> String {
    let mut result = json!({
        "content": [{"type": "text", "text": text}],
        "isError": true,
        "_meta": {"paraph/decision": decision, "paraph/entry": entry},
    });
    if let (true, Value::Object(result)) = (call.is_stateless, &mut result) {
        result.insert("resultType".into(), "complete".into());
    }
    format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, call.id.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_server_might_read_as_another_call_is_refused() {
        for line in [
            r#"{"id":1,"method":"ping","method":"tools/call","params":{"name":"a"}}"#,
            r#"{"id":1,"method":"ping","Method":"tools/call","params":{"name":"a"}}"#,
            r#"{"id":1,"method":"tools/call","params":{"name":"a","name":"b"}}"#,
            r#"{"id":1,"method":"tools/call","params":{"name":"a","NAME":"b"}}"#,
            r#"{"id":1,"method":"tools/call","params":{"name":"a"},"paramſ":{"name":"b"}}"#,
            r#"{"id":1,"method":"tools/call","params":{"name":"a","arguments":{"n":1,"n":2}}}"#,
            r#"{"id":1,"method":"tools/call","params":{"name":"a","arguments":{"n":NaN}}}"#,
            r#"{"id":1,"method":"tools/call","params":["a"]}"#,
            r#"{"method":"tools/call","params":{"name":"a"}}"#,
            r#"{"id":1,"method":"ping"}{"id":2,"method":"tools/call","params":{"name":"a"}}"#,
            r#"[{"id":1,"method":"ping"},{"id":2,"method":"tools/call","params":{"name":"a"}}]"#,
            r#"[[{"id":2,"method":"tools/call","params":{"name":"a"}}]]"#,
            "{\"x\":\r{\"id\":2,\"method\":\"tools/call\",\"params\":{\"name\":\"a\"}}\r}",
        ] {
            let answer = from_client(line.as_bytes()).err().expect(line);
            assert!(serde_json::from_str::<Value>(&answer).is_ok() && answer.contains("\"error\""));
        }
    }

    #[test]
    fn a_call_is_known_in_any_spelling_and_keeps_its_id() {
        let line =
            r#"{"id":12345678901234567890123,"method":"tools\/c\u0061ll","params":{"name":"a"}}"#;
        let Ok(FromClient::Call(call)) = from_client(format!("{line}\r\n").as_bytes()) else {
            panic!()
        };
        assert!(refusal(&call, "no", "deny", None).contains(r#""id":12345678901234567890123,"#));
        assert!(matches!(from_client(br#"[{"id":1,"method":"ping"}]"#), Ok(FromClient::Other)));
    }
}
