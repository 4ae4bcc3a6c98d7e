//! `hook`: what an agent host runs before and after each tool call.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use paraph::{Client, Duration, Home};
use paraph_gate::Host;
use paraph_gate::hook::{DEFAULT_WAIT, Hook};
use paraph_gate::setup::HookCommand;

use super::output::explain;
use super::session::Session;

/// Decide or record one tool call of an agent host, read from stdin
///
/// It answers in the host's own form, and any fault is the host's "deny". `paraph connect` registers
/// it as `paraph-hook`, which does the same and starts sooner.
#[derive(Args)]
#[command(
    args_override_self = true,
    after_help = "\
Example:
  echo '{\"cwd\": \"/srv/app\", \"tool_name\": \"Bash\", \"tool_input\": {\"command\": \"git push\"}}' |
    paraph hook claude-code --wait 0s"
)]
pub struct HookArgs {
    /// claude-code, codex, gemini, cursor or copilot
    host: Host,
    /// How long a held call waits for approval; keep it below the host's timeout [default: 20s]
    #[arg(long, value_name = "DURATION")]
    wait: Option<Duration>,
    /// Record what would be decided, and block nothing
    #[arg(long)]
    observe: bool,
    /// The home, where the host's environment may not name it
    #[arg(long, value_name = "FOLDER")]
    home: Option<PathBuf>,
    #[command(flatten)]
    session: Session,
}

pub fn run(args: HookArgs) -> ! {
    super::run::exit_on_bus_error(Hook::BLOCK);
    let wait = args.wait.map_or(DEFAULT_WAIT, Into::into);
    let hook = Hook { host: args.host, wait, observes: args.observe };
    hook.be_process(|asking| args.connect(hook, asking).map_err(|it| explain(&it)))
}

impl HookArgs {
    /// This process's words, if they are as `connect` writes them. A hook runs around every tool
    /// call, and building the whole command line's parser would slow it.
    pub fn as_registered() -> Option<Self> {
        let HookCommand { home, url, hook, .. } = HookCommand::of_this_process()?;
        Some(Self {
            host: hook.host,
            wait: Some(hook.wait.into()),
            observe: hook.observes,
            home,
            session: Session { url, ..Session::default() },
        })
    }

    fn connect(&self, hook: Hook, asking: Host) -> Result<(Home, Client)> {
        if let Some(client) = super::run::client_inside(&self.session)? {
            // The real home is out of sight. What hooks remember stays in the sandbox's own memory.
            return Ok((Home::at("/dev/shm/paraph")?, client));
        }
        let home = self.home.as_ref().map_or_else(Home::locate, Home::at)?;
        let credential = self.session.credential(&home, &hook.signer(asking, &home))?;
        let client = self.session.connect(&home, credential)?;
        Ok((home, client))
    }
}
