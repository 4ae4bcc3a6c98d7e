//! Takes the place of `run` and `hubs` on a system that has no hub.

use anyhow::Result;
use clap::Parser;
use paraph::Client;

use super::Exit;
use super::doctor::{Finding, Level};
use super::session::Session;

pub const RUN_FAILED: u8 = 125;
const NO_HUB: &str = "the hub confines commands only on Linux, and never runs one unconfined; \
    here, guard an agent with `paraph connect`, or run paraph in a Linux machine";

/// Needs Linux
#[derive(Parser)]
pub struct RunArgs {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    words: Vec<String>,
}

impl RunArgs {
    pub fn without_options() -> Option<Self> {
        None
    }
}

pub type HubArgs = RunArgs;

pub fn run(_: RunArgs) -> Exit {
    note!("{NO_HUB}");
    Ok(RUN_FAILED)
}

pub fn become_helper_if_asked() {}

pub fn exit_on_bus_error(_: u8) {}

pub fn client_inside(_: &Session) -> Result<Option<Client>> {
    Ok(None)
}

pub fn confinement() -> Finding {
    Level::Warn.says(NO_HUB)
}
