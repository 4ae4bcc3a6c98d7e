//! A scratch user with a `~`, a git project in it, and a home that nothing has touched yet.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub struct World {
    root: TempDir,
    /// paraph's own folder.
    pub home: PathBuf,
    /// `~`.
    pub user: PathBuf,
    /// `~/app`, where commands start.
    pub app: PathBuf,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new() -> Self {
        Self::new_in(std::env::temp_dir())
    }

    pub fn new_in(folder: impl AsRef<Path>) -> Self {
        let root = TempDir::new_in(folder).unwrap();
        let path = root.path().canonicalize().unwrap();
        let world = Self {
            home: path.join("paraph"),
            user: path.join("user"),
            app: path.join("user/app"),
            root,
        };
        fs::create_dir_all(&world.app).unwrap();
        Ran::of(world.program("git").args(["init", "-q", "-b", "main"])).ok();
        world
    }

    /// Set up, with this policy in force.
    pub fn with_policy(policy: &str) -> Self {
        let world = Self::new();
        world.run_with("policy apply -", policy).ok();
        world
    }

    /// A folder outside `~` and the home.
    pub fn scratch(&self) -> &Path {
        self.root.path()
    }

    /// Any program, with nothing of the real user's environment but `PATH`.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", &self.user)
            .env("PARAPH_HOME", &self.home);
        command
            .current_dir(&self.app)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// `paraph` with these words, split as a shell would. `PARAPH_BIN` may name another build.
    pub fn command(&self, words: &str) -> Command {
        let named = std::env::var_os("PARAPH_BIN");
        let mut command = self.program(named.unwrap_or(env!("CARGO_BIN_EXE_paraph").into()));
        command.args(shlex::split(words).unwrap());
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    pub fn run_with(&self, words: &str, stdin: impl AsRef<[u8]>) -> Ran {
        let mut child = self.command(words).stdin(Stdio::piped()).spawn().unwrap();
        let (mut pipe, stdin) = (child.stdin.take().unwrap(), stdin.as_ref().to_vec());
        // It may answer without reading all of it.
        std::thread::spawn(move || pipe.write_all(&stdin));
        Ran::wait(child)
    }

    pub fn spawn(&self, words: &str) -> Child {
        self.command(words).spawn().unwrap()
    }

    /// Writes a file in the project.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.app.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Whether any file of the home has this text in it.
    pub fn home_holds(&self, text: &str) -> bool {
        let found =
            Ran::of(self.program("grep").args(["-rqF", "-D", "skip", text]).arg(&self.home));
        assert!(found.status < 2, "{found:?}");
        found.status == 0
    }

    pub fn key(&self) -> String {
        self.run("status --json").ok().json()["key"].as_str().unwrap().to_owned()
    }

    pub fn log(&self) -> Vec<Value> {
        self.run("log --json").ok().lines()
    }

    /// The entry of the newest open hold, once there is one.
    pub fn hold(&self) -> u64 {
        eventually(|| {
            self.run("holds --json").ok().lines().last().and_then(|hold| hold["entry"].as_u64())
        })
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = self.command("stop").output();
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        Self::wait(command.spawn().unwrap())
    }

    pub fn wait(child: Child) -> Self {
        use std::os::unix::process::ExitStatusExt;
        let output = child.wait_with_output().unwrap();
        let status = output.status.code().unwrap_or_else(|| -output.status.signal().unwrap());
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    /// On stdout or stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn entry(&self) -> u64 {
        self.json()["entry"].as_u64().unwrap_or_else(|| panic!("no entry in {self:#?}"))
    }
}

/// Polls until there is something. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}
