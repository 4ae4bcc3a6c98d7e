//! Starts and stops a home's kernel: exactly one, however many clients race.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Client, Credential, Error, Home, Http};

const POLL: Duration = Duration::from_millis(2);
/// How long another process gets to start serving, or to finish stopping.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a holder of the lock gets to say that it is a daemon.
const UNNAMED_PATIENCE: Duration = Duration::from_secs(2);

impl Home {
    /// Held while the home is being set up or its kernel started.
    pub fn start_lock(&self) -> Result<File, Error> {
        let path = self.path().join("start.lock");
        private(&path).and_then(|file| file.lock().map(|()| file)).map_err(Error::file(&path))
    }

    /// The right to be this home's one kernel, unless another process has it. A `daemon` writes
    /// its process id there, for `stop`.
    pub fn kernel_lock(&self, daemon: bool) -> Result<Option<File>, Error> {
        let path = self.kernel_lock_path();
        let take = || {
            let mut file = private(&path)?;
            // Someone who only asks whether a kernel runs holds it for an instant.
            for _ in 0..10 {
                match file.try_lock() {
                    Ok(()) => {
                        file.set_len(0)?;
                        return if daemon {
                            writeln!(file, "{}", std::process::id())
                        } else {
                            Ok(())
                        }
                        .map(|()| Some(file));
                    }
                    Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
                    Err(TryLockError::Error(error)) => return Err(error),
                }
            }
            Ok(None)
        };
        take().map_err(Error::file(&path))
    }

    /// Whether some process has the log open, as a daemon or embedded.
    pub fn has_kernel(&self) -> bool {
        File::open(self.kernel_lock_path())
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn daemon_pid(&self) -> Option<i32> {
        self.has_kernel()
            .then(|| fs::read_to_string(self.kernel_lock_path()).ok()?.trim().parse().ok())
            .flatten()
    }

    /// For whoever holds the kernel's lock: any socket that is there was left by a crash.
    pub fn listen(&self) -> Result<UnixListener, Error> {
        let listener = self.with_socket(|socket| {
            if socket.symlink_metadata().is_ok() {
                fs::remove_file(socket)?;
            }
            let listener = UnixListener::bind(socket)?;
            fs::set_permissions(socket, fs::Permissions::from_mode(0o600)).map(|()| listener)
        });
        listener.map_err(Error::file(&self.socket()))
    }

    /// A client of the kernel at `url`, else at the credential's, else of the home's own, which
    /// `program` starts when it is needed.
    pub fn client(
        &self,
        credential: Credential,
        url: Option<&str>,
        program: PathBuf,
    ) -> Result<Client, Error> {
        let http = match url.or(credential.url.as_deref()) {
            Some(url) => Http::remote(url, Some(self))?,
            None => Http::local(self.clone(), Some(program)),
        };
        Ok(Client::new(credential, Arc::new(http.connected())))
    }

    pub(crate) fn connect(&self) -> std::io::Result<UnixStream> {
        self.with_socket(|socket| UnixStream::connect(socket))
    }

    /// Has `program` serve this home in the background, unless something does already.
    pub(crate) fn start_daemon(&self, program: &Path) -> Result<UnixStream, Error> {
        let _turn = self.start_lock()?;
        let started = Instant::now();
        let mut failure = None;
        loop {
            if let Ok(stream) = self.connect() {
                return Ok(stream);
            }
            if !self.has_kernel() {
                match failure {
                    None => failure = Some(self.spawn(program)?),
                    Some(output) => return Err(Error::NotStarted(output)),
                }
            } else if started.elapsed()
                > if self.daemon_pid().is_some() { PATIENCE } else { UNNAMED_PATIENCE }
            {
                return Err(Error::NotStarted(
                    "another program has the home's log open, and serves no socket; close it first"
                        .to_owned(),
                ));
            } else {
                std::thread::sleep(POLL);
            }
        }
    }

    /// Returns once it serves or has given up, with whatever it printed.
    fn spawn(&self, program: &Path) -> Result<String, Error> {
        let path = self.kernel_output();
        let output = private(&path)
            .and_then(|file| file.set_len(0).map(|()| file))
            .map_err(Error::file(&path))?;
        // A pipe or a lock that this process was handed would otherwise stay open as long as the kernel.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let mut command = Command::new(program);
        // It outlives its caller, so it keeps none of the caller's secrets and pins none of its folders.
        command
            .args(["serve", "--background"])
            .env_clear()
            .env("PARAPH_HOME", self.path())
            .current_dir("/");
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(output)
            .spawn()
            .map_err(Error::file(program))?;
        if child.stdout.take().is_some_and(|mut ready| ready.read_exact(&mut [0]).is_ok()) {
            // So that it leaves no zombie if it stops before this process does.
            std::thread::spawn(move || child.wait());
            return Ok("it stopped again at once".to_owned());
        }
        let status = child.wait().map_err(Error::file(program))?;
        let output = fs::read_to_string(&path).map_err(Error::file(&path))?;
        if output.is_empty() {
            return Ok(format!(
                "{status}, with no word of why; see whether the home's disk is full"
            ));
        }
        // Its notices may come first.
        let said = output.lines().skip_while(|line| line.starts_with('{'));
        let said = said.collect::<Vec<_>>().join("\n");
        Ok(said
            .trim()
            .strip_prefix("paraph: ")
            .map_or_else(|| format!("{status} {}", output.trim()), str::to_owned))
    }

    /// Returns once the daemon has exited, with its process id; `None` if none was running.
    pub fn stop_daemon(&self) -> Result<Option<i32>, Error> {
        let stuck = |why: &str| Error::File {
            path: self.path().to_owned(),
            cause: std::io::Error::other(why.to_owned()),
        };
        if !self.has_kernel() {
            return Ok(None);
        }
        // With this, no client is in the middle of starting one, and none starts the next too soon.
        let _turn = self.start_lock()?;
        let Some(pid) = self.daemon_pid().and_then(Pid::from_raw) else {
            return if self.has_kernel() {
                Err(stuck("its kernel is embedded in another program; close that instead"))
            } else {
                Ok(None)
            };
        };
        kill_process(pid, Signal::TERM)
            .map_err(|errno| stuck(&format!("its kernel cannot be signalled: {errno}")))?;
        let started = Instant::now();
        while self.has_kernel() {
            if started.elapsed() > PATIENCE {
                return Err(stuck("its kernel did not stop within a minute"));
            }
            std::thread::sleep(POLL);
        }
        Ok(Some(pid.as_raw_nonzero().get()))
    }

    fn kernel_lock_path(&self) -> PathBuf {
        self.path().join("kernel.lock")
    }
}

fn private(path: &Path) -> std::io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}
