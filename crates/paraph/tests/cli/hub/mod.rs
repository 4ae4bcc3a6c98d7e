//! `run` and `hub`. Whatever a command here reaches for, the test itself has set up.

mod agent;
mod confinement;
mod files;
mod network;
mod remote;
mod repositories;
mod run;
mod server;
mod terminal;
mod toolchains;
mod work;

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{fs, thread};

use serde_json::Value;

use crate::world::{Ran, World};

const NOBODY: u32 = 65534;

/// Who runs paraph, and on what kind of machine.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Setting {
    AsIs,
    /// If the tests run as root, as `nobody`.
    OrdinaryUser,
    /// In a user namespace of the test's own, in which no mount namespace may be made.
    NoNamespaces,
}

impl Setting {
    const ALL: [Self; 3] = [Self::AsIs, Self::OrdinaryUser, Self::NoNamespaces];
    const WITH_NAMESPACES: [Self; 2] = [Self::AsIs, Self::OrdinaryUser];

    /// `program` with these words. What is in the world becomes that user's.
    fn command(self, world: &World, program: &Path, words: &str) -> Command {
        let mut command = match self {
            Self::OrdinaryUser if rustix::process::geteuid().is_root() => {
                let mut program = program.to_owned();
                if program.is_absolute() {
                    // The build folder may be closed to others.
                    let copy = world.scratch().join("program");
                    if !copy.exists() {
                        Ran::of(world.program("cp").arg(program).arg(&copy)).ok();
                    }
                    program = copy;
                }
                let owner = format!("{NOBODY}:{NOBODY}");
                world.program("chown").args(["-R", &owner]).arg(world.scratch()).output().unwrap();
                let mut command = world.program(program);
                command.uid(NOBODY).gid(NOBODY).env("PATH", "/usr/local/bin:/usr/bin:/bin");
                command
            }
            Self::NoNamespaces => {
                let script = r#"echo 0 > /proc/sys/user/max_mnt_namespaces && exec "$0" "$@""#;
                let mut command = world.program("unshare");
                command.args(["--user", "--map-root-user", "sh", "-c", script]).arg(program);
                command
            }
            _ => world.program(program),
        };
        command.args(shlex::split(words).unwrap());
        command
    }

    fn paraph(self, world: &World, words: &str) -> Command {
        self.command(world, &program(), words)
    }

    /// Runs a script by its name, so that the decision sees nothing of what it does.
    fn script(self, world: &World, options: &str, script: &str) -> Ran {
        world.write("script.sh", script);
        Ran::of(&mut self.paraph(world, &format!("run {options} -- sh -e script.sh")))
    }
}

/// `PARAPH_BIN` may name another build.
fn program() -> PathBuf {
    std::env::var_os("PARAPH_BIN").unwrap_or(env!("CARGO_BIN_EXE_paraph").into()).into()
}

fn script(world: &World, options: &str, script: &str) -> Ran {
    Setting::AsIs.script(world, options, script)
}

/// Unconfined, in the project.
fn shell(world: &World, script: &str) -> Ran {
    Ran::of(world.program("sh").args(["-ec", script]))
}

/// A project with one commit, and a user whom git knows.
fn project() -> World {
    let world = World::new();
    fs::write(world.user.join(".gitconfig"), "[user]\nname = User\nemail = user@example.org\n")
        .unwrap();
    shell(&world, "echo hello > README && git add -A && git commit -qm first").ok();
    world
}

/// One whose `~` the starter policy holds, as it does not in `/tmp`.
fn outside_tmp() -> World {
    World::new_in("/var/tmp")
}

fn executable(path: PathBuf, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    // A file that this process has open for writing may be inherited by another test's child for
    // an instant, and cannot be run then.
    let written =
        Command::new("sh").args(["-c", r#"printf %s "$0" > "$1""#, text]).arg(&path).status();
    assert!(written.unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Approves the next hold, and waits for the command.
fn approved(world: &World, waiting: Child) -> Ran {
    let output = thread::spawn(|| Ran::wait(waiting));
    world.run(&format!("approve {} --yes", world.hold())).ok();
    output.join().unwrap()
}

fn first_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line.trim_end().to_owned()
}

fn newest_run(world: &World) -> u64 {
    let is_run = |entry: &Value| entry["op"] == "act" && entry["tool"] == "run";
    world.log().into_iter().rfind(is_run).unwrap()["entry"].as_u64().unwrap()
}

/// The outcome in an entry's receipt, once that has verified offline.
fn outcome(world: &World, entry: u64) -> Value {
    let receipt = world.run(&format!("receipt {entry}")).ok();
    World::new().run_with(&format!("verify - --key '{}'", world.key()), &receipt.stdout).ok();
    let entries = receipt.json()["entries"].as_array().unwrap().clone();
    let body = |entry: &Value| serde_json::from_str::<Value>(entry["body"].as_str()?).ok();
    entries
        .iter()
        .filter_map(body)
        .find_map(|body| body.get("outcome").cloned())
        .unwrap_or_default()
}

/// Whether any process has this word among its arguments.
fn is_running(word: &str) -> bool {
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|it| fs::read(it.path().join("cmdline")).ok());
    lines.into_iter().any(|line| line.split(|byte| *byte == 0).any(|it| it == word.as_bytes()))
}

/// A time to sleep for that no other test uses.
fn long_sleep() -> String {
    format!("600.{}", u32::from_le_bytes(*paraph::Salt::random().0.first_chunk().unwrap()))
}
