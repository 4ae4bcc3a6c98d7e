//! For the fuzzer: all that a hook does with its input before it asks the kernel.

use paraph_core::Action;
use paraph_effects::Context;

use super::payload::{self, Phase};
use super::{tools, verdict};
use crate::{Error, Host};

/// `None` for an event that is not about a tool call.
pub fn read(host: Host, bytes: &[u8], context: &Context) -> Result<Option<Action>, Error> {
    let Some(call) = payload::parse(host, bytes)? else { return Ok(None) };
    if let Phase::After(ending) = &call.phase {
        verdict::of(&call, ending);
    }
    tools::action(&call, context).map(Some)
}
