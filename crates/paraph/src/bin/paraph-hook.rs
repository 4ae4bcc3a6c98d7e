//! `paraph hook` as a program of its own, which starts sooner for being small.
//!
//! It serves a connected host, and hands any other case to the `paraph` beside it.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use paraph_client::{Error, Home};
use paraph_core::Printable;
use paraph_effects::{SANDBOX_VARIABLE, main_program};
use paraph_gate::hook::Hook;
use paraph_gate::setup::HookCommand;

fn main() -> ExitCode {
    let program = main_program().unwrap_or_default();
    let command = HookCommand::of_this_process();
    if let Some(command) = &command
        && env::var_os(SANDBOX_VARIABLE).is_none()
        && let Ok(home) = command.home.as_ref().map_or_else(Home::locate, Home::at)
        && home.key(&command.hook.host.identity()).exists()
    {
        command.hook.be_process(|asking| {
            let credential = home.credential(&command.hook.signer(asking, &home))?;
            Ok::<_, Error>((
                home.clone(),
                home.client(credential, command.url.as_deref(), program)?,
            ))
        });
    }
    let fault = hand_over(&program);
    match command {
        Some(command) => command.hook.be_process(|_| Err(fault)),
        None => eprintln!("paraph: {fault}"),
    }
    Hook::BLOCK.into()
}

/// Returns only if it fails.
fn hand_over(program: &Path) -> String {
    let cause = Command::new(program).arg("hook").args(env::args_os().skip(1)).exec();
    let program = Printable(program.display());
    format!("cannot start {program} ({cause}); install paraph again")
}
