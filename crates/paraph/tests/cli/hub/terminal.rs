//! A command on a terminal, under a shell with job control.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::*;
use crate::world::eventually;

struct Terminal {
    master: File,
    shown: Arc<Mutex<String>>,
    shell: Child,
}

impl Terminal {
    fn new(world: &World) -> Self {
        world.run("init").ok();
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let side = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut shell = world.program("setsid");
        shell.args(["--ctty", "bash", "--norc", "--noediting", "-i"]).env("PS1", "ready> ");
        shell.env("P", program()).stdin(side()).stdout(side()).stderr(side());
        let shown = Arc::<Mutex<String>>::default();
        let (mut reader, screen, mut buffer) =
            (master.try_clone().unwrap(), shown.clone(), [0; 4096]);
        thread::spawn(move || {
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                screen.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..count]));
            }
        });
        let terminal = Self { master, shown, shell: shell.spawn().unwrap() };
        terminal.resize(31, 97);
        terminal.press("", "ready> ");
        terminal
    }

    fn resize(&self, ws_row: u16, ws_col: u16) {
        tcsetwinsize(&self.master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    /// Types, and returns what is shown up to `awaited`.
    #[track_caller]
    fn press(&self, keys: &str, awaited: &str) -> String {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        eventually(|| {
            let mut shown = self.shown.lock().unwrap();
            let end = shown.find(awaited)? + awaited.len();
            Some(shown.drain(..end).collect())
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        eprintln!("left on the screen: {:?}", self.shown.lock());
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}

#[test]
fn size_keys_and_job_control_work() {
    let world = World::new();
    let terminal = Terminal::new(&world);
    let settings = terminal.press("stty -g\n", "ready> ");
    let work =
        "trap 'stty size' WINCH; stty size; tty; while :; do read line && echo got $line; done";
    world.write("script.sh", work);
    terminal.press("$P run -- sh script.sh\n", "31 97\r\n/dev/pts/0\r\n");
    terminal.resize(40, 120);
    terminal.press("", "40 120");
    terminal.press("one\r", "got one");
    terminal.press("\x1a", "Stopped");
    terminal.press("", "ready> ");
    assert_eq!(terminal.press("stty -g\n", "ready> "), settings);
    terminal.press("fg\n", "script.sh");
    terminal.press("two\n", "got two");
    terminal.press("\x03", "ready> ");
    terminal.press("echo status $?\n", "status 130\r\nready> ");
    assert_eq!(terminal.press("stty -g\n", "ready> "), settings);
}

#[test]
fn a_shell_inside_has_jobs_of_its_own() {
    let world = World::new();
    let terminal = Terminal::new(&world);
    terminal.press("$P run --env 'PS1=in''side> ' -- bash --norc --noediting -i\n", "inside> ");
    terminal.press("sh -c 'echo $((6*7)); exec sleep 600'\r", "42");
    terminal.press("\x1a", "inside> ");
    terminal.press("exit 3\rexit 3\r", "ready> ");
    terminal.press("echo status $?\n", "status 3");
}

#[test]
fn a_command_cannot_type_into_the_terminal() {
    let world = World::new();
    let terminal = Terminal::new(&world);
    let work = "import fcntl, termios\ntry: fcntl.ioctl(1, termios.TIOCSTI, b'#')\nexcept OSError as e: print(e)";
    world.write("typist.py", work);
    for input in ["", "< /dev/null"] {
        let shown = terminal.press(&format!("$P run -- python3 typist.py {input}\n"), "ready> ");
        assert!(shown.contains("Operation not permitted\r\n") && !shown.contains('#'), "{shown:?}");
    }
}
