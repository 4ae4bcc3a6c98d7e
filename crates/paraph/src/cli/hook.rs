//! `hook`: what an agent host runs before and after each tool call.

use std::io::{self, Write};
use std::path::PathBuf;
use std::{process, thread};

use anyhow::Result;
use clap::Args;
use paraph::{Client, Duration, Home, Name};
use paraph_gate::Host;
use paraph_gate::hook::{DEFAULT_WAIT, Hook, Reply};

use paraph_gate::setup::{self, HookCommand};

use super::input;
use super::output::explain;
use super::session::Session;

/// The status with which every host denies a call.
const BLOCK: u8 = 2;
/// A larger one would take a page table of its own.
const WATCHDOG_STACK: usize = 128 << 10;

/// Decide or record one tool call of an agent host, read from stdin
///
/// `paraph connect` registers this with the host. It answers in the host's own form, and any fault
/// is the host's "deny".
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
    super::run::exit_on_bus_error(BLOCK);
    let wait = args.wait.map_or(DEFAULT_WAIT, Into::into);
    let hook = Hook { host: args.host, wait, observes: args.observe };
    let watchdog = thread::Builder::new().stack_size(WATCHDOG_STACK).spawn(move || {
        thread::sleep(hook.deadline());
        finish(
            &hook.fault(format_args!("no answer came within {}", Duration::from(hook.deadline()))),
        )
    });
    finish(&match watchdog {
        Ok(_) => {
            hook.answer(io::stdin().lock(), |host| args.connect(host).map_err(|it| explain(&it)))
        }
        Err(error) => hook.fault(error),
    })
}

impl HookArgs {
    /// This process's words, if they are as `connect` writes them. A hook runs around every tool
    /// call, and building the whole command line's parser would slow it.
    pub fn as_registered() -> Option<Self> {
        let (HookCommand { home, url, hook, .. }, _) =
            HookCommand::read(&input::words()?).filter(|(_, is_exact)| *is_exact)?;
        Some(Self {
            host: hook.host,
            wait: Some(hook.wait.into()),
            observe: hook.observes,
            home,
            session: Session::at(url),
        })
    }

    /// As the host that is asking, else the one whose settings hold the hook, else `agent`.
    fn connect(&self, asking: Host) -> Result<(Home, Client)> {
        if let Some(client) = super::run::client_inside(&self.session)? {
            // The real home is out of sight. What hooks remember stays in the sandbox's own memory.
            return Ok((Home::at("/dev/shm/paraph")?, client));
        }
        let home = self.home.as_ref().map_or_else(Home::locate, Home::at)?;
        // A host that was disconnected keeps its key, and has no authority.
        let is_connected = |host: &Host| {
            *host == self.host || matches!(setup::registered(*host, &home), Ok(Some(_)))
        };
        let mut names = [asking, self.host].into_iter().filter(is_connected).map(Host::identity);
        let name = names.find(|name| home.key(name).exists());
        let credential = self.session.credential(&home, &name.unwrap_or(Name::AGENT))?;
        let client = self.session.connect(&home, credential)?;
        Ok((home, client))
    }
}

/// The lock is kept to the end, so that the watchdog cannot add a second answer.
fn finish(reply: &Reply) -> ! {
    let mut stdout = io::stdout().lock();
    let said = stdout.write_all(reply.stdout.as_bytes()).and_then(|()| stdout.flush());
    let _ = io::stderr().write_all(reply.stderr.as_bytes());
    process::exit(if said.is_ok() { reply.status.into() } else { BLOCK.into() })
}
