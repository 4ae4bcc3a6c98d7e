//! For the fuzzer: what the proxy makes of a client's line, and of a server's stream.

use paraph_core::Json;

use super::events::Events;
use super::message::{self, FromClient};

pub enum Reading {
    /// With the answer that it gets if it is denied.
    Call {
        tool: String,
        arguments: Json,
        refusal: String,
    },
    /// With no decision.
    Relayed,
    Refused(String),
}

pub fn read(line: &[u8]) -> Reading {
    match message::from_client(line) {
        Ok(FromClient::Call(call)) => {
            let refusal = message::refusal(&call, &call.tool, "deny", None);
            Reading::Call { tool: call.tool, arguments: call.arguments, refusal }
        }
        Ok(_) => Reading::Relayed,
        Err(answer) => Reading::Refused(answer),
    }
}

pub fn events<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let mut events = Events::default();
    chunks.into_iter().flat_map(|chunk| events.feed(chunk)).collect()
}
