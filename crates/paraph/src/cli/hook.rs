//! `hook`: what an agent host runs before and after each tool call.

use std::io::{self, Write};
use std::path::PathBuf;
use std::{process, thread};

use anyhow::Result;
use clap::Parser;
use paraph::{Client, Duration, Home, Name};
use paraph_gate::Host;
use paraph_gate::hook::{DEFAULT_WAIT, Hook, Reply};

use super::session::Session;

/// Decide or record one tool call of an agent host, read from stdin
///
/// `paraph connect` registers this with the host. It answers in the host's own form, and any fault
/// is the host's "deny".
#[derive(Parser)]
#[command(
    bin_name = "paraph hook",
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
    let wait = args.wait.map_or(DEFAULT_WAIT, Into::into);
    let hook = Hook { host: args.host, wait, observes: args.observe };
    let watchdog = thread::Builder::new().spawn(move || {
        thread::sleep(hook.deadline());
        finish(
            &hook.fault(format_args!("no answer came within {}", Duration::from(hook.deadline()))),
        )
    });
    finish(&match watchdog {
        Ok(_) => hook
            .answer(io::stdin().lock(), |host| args.connect(host).map_err(|it| format!("{it:#}"))),
        Err(error) => hook.fault(error),
    })
}

impl HookArgs {
    /// As the host that is asking, else the one whose settings hold the hook, else `agent`.
    fn connect(&self, asking: Host) -> Result<(Home, Client)> {
        if let Some(client) = super::run::client_inside(&self.session)? {
            // The real home is out of sight. What hooks remember stays in the sandbox's own memory.
            return Ok((Home::at("/dev/shm/paraph")?, client));
        }
        let home = self.home.as_ref().map_or_else(Home::locate, Home::at)?;
        let name =
            [asking, self.host].map(Host::identity).into_iter().find(|it| home.key(it).exists());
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
    process::exit(if said.is_ok() { reply.status.into() } else { 2 })
}
