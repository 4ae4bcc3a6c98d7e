//! `mcp`: the proxy in front of an MCP server.

use clap::{ArgGroup, Args};
use paraph::{Duration, Home, Name};
use paraph_effects::Context;
use paraph_gate::mcp::{Proxy, Target};

use super::session::Session;
use super::{Exit, Usage};

/// Stand in for an MCP server on stdio, and decide each of its tool calls as call:NAME/TOOL
#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true), after_help = "\
Examples:
  paraph mcp --name files -- npx -y @modelcontextprotocol/server-filesystem .
  paraph mcp --name billing --upstream https://mcp.example.org/mcp --header-from BILLING_AUTH")]
pub struct McpArgs {
    /// What the rules call this server
    #[arg(long)]
    name: String,
    /// How long a held call waits for approval before it is answered "pending"
    #[arg(long, value_name = "DURATION", default_value = "50s")]
    wait: Duration,
    /// Reach the server by Streamable HTTP at this URL
    #[arg(long, value_name = "URL", group = "target")]
    upstream: Option<String>,
    /// Send this header upstream
    #[arg(long, value_name = "NAME: VALUE", conflicts_with = "server")]
    header: Vec<String>,
    /// Send the header in this environment variable, which keeps a secret out of `ps`
    #[arg(long, value_name = "VARIABLE", conflicts_with = "server")]
    header_from: Vec<String>,
    /// The server's program and arguments
    #[arg(last = true, value_name = "SERVER", group = "target")]
    server: Vec<String>,
    #[command(flatten)]
    session: Session,
}

pub fn run(args: McpArgs) -> Exit {
    let McpArgs { name, wait, upstream, header: mut headers, header_from, server, session } = args;
    for variable in header_from {
        let header = std::env::var(&variable);
        headers.push(header.map_err(|_| {
            Usage(format!("set {variable} to a header, such as `Authorization: Bearer …`"))
        })?);
    }
    let target = upstream.map_or(Target::Command(server), |url| Target::Url { url, headers });
    let client = session.client(&Name::AGENT)?;
    let context = Context::current(Home::locate()?.path())?;
    Ok(Proxy { name, wait: wait.into(), target }.run(client, context)?)
}
