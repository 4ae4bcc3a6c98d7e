//! The command line: which commands there are, and how each one's end becomes an exit status.

#[macro_use]
mod output;

mod actions;
mod audit;
mod budget;
mod card;
mod console;
mod delegations;
mod doctor;
mod evidence;
mod help;
mod history;
mod holds;
mod hook;
mod hosts;
#[cfg(target_os = "linux")]
mod hubs;
mod identities;
mod input;
mod invites;
mod kernel;
mod keyboard;
mod mcp;
mod missions;
#[cfg(not(target_os = "linux"))]
mod not_linux;
mod outsiders;
mod passkeys;
mod policy;
mod progress;
mod review;
#[cfg(target_os = "linux")]
mod run;
mod scopes;
mod session;
mod sheet;
mod signal;
mod store;
mod times;
mod timestamps;
mod trust;
mod upkeep;
mod verify;
mod watch;
mod webhooks;
mod witnesses;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use paraph::{ClientError, Decision};

#[cfg(not(target_os = "linux"))]
use self::{not_linux as hubs, not_linux as run};

/// The exit statuses of every command but `run`, `hook` and `signal`.
pub const FAILED: u8 = 1;
pub const USAGE: u8 = 2;
pub const DENIED: u8 = 3;
pub const HELD: u8 = 4;
/// As if SIGPIPE had ended it.
const READER_LEFT: u8 = 141;

/// A command's exit status, or what stopped it.
pub type Exit = anyhow::Result<u8>;

/// A trust kernel for AI agents: every action passes one gate, runs with no more than it was
/// granted, and leaves a receipt that anyone can verify offline.
#[derive(Parser)]
#[command(name = "paraph", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Only the arguments of the command that is named are built.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    Run(run::RunArgs),
    Act(actions::ActArgs),
    Report(actions::ReportArgs),
    Check(actions::CheckArgs),

    Holds(holds::HoldsArgs),
    Approve(holds::ApproveArgs),
    Reject(holds::RejectArgs),
    Watch(watch::WatchArgs),
    Console(console::ConsoleArgs),
    Passkey(passkeys::PasskeyArgs),
    Webhook(webhooks::WebhookArgs),

    Connect(hosts::ConnectArgs),
    Disconnect(hosts::DisconnectArgs),
    Hook(hook::HookArgs),
    Mcp(mcp::McpArgs),

    Log(history::LogArgs),
    Show(history::ShowArgs),
    Receipt(evidence::ReceiptArgs),
    Verify(verify::VerifyArgs),
    Audit(audit::AuditArgs),
    Export(evidence::ExportArgs),
    Checkpoint(evidence::CheckpointArgs),
    Proof(evidence::ProofArgs),
    Witness(witnesses::WitnessArgs),
    Timestamp(timestamps::TimestampArgs),
    Erase(upkeep::EraseArgs),
    Backup(upkeep::BackupArgs),
    Recover(upkeep::RecoverArgs),
    Store(store::StoreArgs),

    Id(identities::IdArgs),
    Scope(scopes::ScopeArgs),
    Policy(policy::PolicyArgs),
    Budget(budget::BudgetArgs),
    Delegate(delegations::DelegateArgs),
    Delegations(delegations::ListArgs),
    Revoke(delegations::RevokeArgs),
    Mission(missions::MissionArgs),
    Record(missions::RecordArgs),
    Signal(signal::SignalArgs),

    Hub(hubs::HubArgs),
    Init(kernel::InitArgs),
    Status(kernel::StatusArgs),
    Doctor(doctor::DoctorArgs),
    Serve(kernel::ServeArgs),
    Stop(kernel::StopArgs),

    /// Print completions for a shell
    #[command(
        after_help = "Example:\n  paraph completions bash > ~/.local/share/bash-completion/completions/paraph"
    )]
    Completions {
        /// The shell that will read them
        shell: clap_complete::Shell,
    },
}

/// Arguments that parse, and still make no sense.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

pub fn main() -> ExitCode {
    if let Some(args) = hook::HookArgs::as_registered() {
        hook::run(args);
    }
    run::become_helper_if_asked();
    let command = parse();
    run::exit_on_bus_error(match command {
        Command::Run(_) => run::RUN_FAILED,
        // The protocol's "failed".
        Command::Signal(_) => 2,
        _ => FAILED,
    });
    let exit = match command {
        Command::Run(args) => run::run(args),
        Command::Hub(args) => hubs::run(args),
        Command::Act(args) => actions::act(args),
        Command::Report(args) => actions::report(args),
        Command::Check(args) => actions::check(args),
        Command::Holds(args) => holds::list(args),
        Command::Approve(args) => holds::approve(args),
        Command::Reject(args) => holds::reject(args),
        Command::Watch(args) => watch::run(args),
        Command::Console(args) => console::run(args),
        Command::Passkey(args) => passkeys::run(args),
        Command::Webhook(args) => webhooks::run(args),
        Command::Connect(args) => hosts::connect(args),
        Command::Disconnect(args) => hosts::disconnect(args),
        Command::Hook(args) => hook::run(args),
        Command::Mcp(args) => mcp::run(args),
        Command::Log(args) => history::log(args),
        Command::Show(args) => history::show(args),
        Command::Receipt(args) => evidence::receipt(args),
        Command::Verify(args) => verify::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Export(args) => evidence::export(args),
        Command::Checkpoint(args) => evidence::checkpoint(args),
        Command::Proof(args) => evidence::proof(args),
        Command::Witness(args) => witnesses::run(args),
        Command::Timestamp(args) => timestamps::run(args),
        Command::Erase(args) => upkeep::erase(args),
        Command::Backup(args) => upkeep::backup(args),
        Command::Recover(args) => upkeep::recover(args),
        Command::Store(args) => store::run(args),
        Command::Id(args) => identities::run(args),
        Command::Scope(args) => scopes::run(args),
        Command::Policy(args) => policy::run(args),
        Command::Budget(args) => budget::show(args),
        Command::Delegate(args) => delegations::delegate(args),
        Command::Delegations(args) => delegations::list(args),
        Command::Revoke(args) => delegations::revoke(args),
        Command::Mission(args) => missions::run(args),
        Command::Record(args) => missions::record(args),
        Command::Signal(args) => signal::run(args),
        Command::Init(args) => kernel::init(args),
        Command::Status(args) => kernel::status(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Serve(args) => kernel::serve(args),
        Command::Stop(args) => kernel::stop(args),
        Command::Completions { shell } => completions(shell),
    };
    exit.unwrap_or_else(|error| fail(&error)).into()
}

/// clap's errors quote the argument, which an agent may have chosen.
fn parse() -> Command {
    let parsed = match std::env::args_os().nth(1) {
        // It too has no time for the others' parsers.
        Some(word) if word == "run" => run::RunArgs::without_options()
            .map_or_else(|| run::RunArgs::try_parse_from(std::env::args_os().skip(1)), Ok)
            .map(Command::Run),
        _ => Cli::try_parse().map(|cli| cli.command).map_err(|error| {
            if error.kind() == clap::error::ErrorKind::DisplayVersion {
                return error;
            }
            help::grouped(Cli::command()).try_get_matches().err().unwrap_or(error)
        }),
    };
    match parsed {
        Ok(command) => command,
        Err(error) if error.use_stderr() => {
            let _ = writeln!(std::io::stderr(), "{}", output::printable_lines(&error.to_string()));
            std::process::exit(USAGE.into())
        }
        Err(help) => help.exit(),
    }
}

pub fn status_of(decision: Decision) -> u8 {
    match decision {
        Decision::Allow => 0,
        Decision::Hold => HELD,
        Decision::Deny => DENIED,
    }
}

/// Says what went wrong, and gives the exit status for it.
pub fn fail(error: &anyhow::Error) -> u8 {
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return READER_LEFT;
    }
    let from_client = match error.downcast_ref() {
        Some(paraph::Error::Client(error)) => Some(error),
        _ => error.downcast_ref::<ClientError>(),
    };
    let message = output::explain(error);
    if from_client.is_some_and(ClientError::is_denial) {
        note!("denied: {message}");
        let entry =
            if let Some(ClientError::Denied(answer)) = from_client { answer.entry } else { None };
        output::json_error(
            &serde_json::json!({"decision": "deny", "reason": message, "entry": entry}),
        );
        return DENIED;
    }
    note!("{message}");
    output::json_error(&serde_json::json!({"error": message}));
    if error.is::<Usage>() { USAGE } else { FAILED }
}

fn completions(shell: clap_complete::Shell) -> Exit {
    let mut script = vec![];
    clap_complete::generate(shell, &mut Cli::command(), "paraph", &mut script);
    say!("{}", String::from_utf8_lossy(&script))?;
    Ok(0)
}
