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
        Self::of(Setting::AsIs, world)
    }

    fn of(setting: Setting, world: &World) -> Self {
        let mut init = setting.paraph(world, "init");
        Ran::of(&mut init).ok();
        let paraph =
            if setting == Setting::OrdinaryUser { init.get_program().into() } else { program() };
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let side = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut shell =
            setting.command(world, "setsid".as_ref(), "--ctty bash --norc --noediting -i");
        shell.env("PS1", "ready> ").env("P", paraph).stdin(side()).stdout(side()).stderr(side());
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

/// Tries each way to the keys, writes to its terminal, and reads one of its own making.
const PROMPTER: &str = r#"
import errno, os, pty
for way in [lambda: open("/dev/tty", "r+b", 0), lambda: open(os.ttyname(2)), lambda: os.read(2, 1)]:
    try: way()
    except OSError as error: print(errno.errorcode[error.errno], end=" ", flush=True)
child, master = pty.fork()
if child == 0: os._exit(len(open("/dev/tty").readline()))
os.write(master, b"four\n")
print(os.waitstatus_to_exitcode(os.wait()[1]), os.environ.get("PAGER"), file=open("/dev/tty", "w"))
"#;

#[test]
fn a_command_that_gets_no_keys_does_not_wait_for_them() {
    for setting in Setting::WITH_NAMESPACES {
        let world = World::new();
        world.write("prompter.py", PROMPTER);
        let terminal = Terminal::of(setting, &world);
        for (before, after) in [("", "< /dev/null"), ("echo |", ""), ("$P run --", "")] {
            let run = if before.starts_with('$') { "paraph" } else { "$P" };
            let line = format!("PAGER=less {before} {run} run -- python3 prompter.py {after}\n");
            let shown = terminal.press(&line, "ready> ");
            assert!(shown.contains("ENXIO ENXIO EBADF 5 cat\r"), "{setting:?}: {shown:?}");
        }
    }
}

#[test]
fn without_namespaces_it_writes_to_its_own_terminal_by_name_and_to_no_other() {
    let world = World::new();
    let terminal = Terminal::of(Setting::NoNamespaces, &world);
    world.write("script.sh", "echo own > /dev/stderr; echo other > /dev/pts/$1");
    for input in ["", "< /dev/null"] {
        let line = format!("$P run -- sh script.sh $(basename $(tty)) {input}\n");
        let shown = terminal.press(&line, "ready> ");
        assert!(shown.contains("own\r\n") && shown.contains("Permission denied"), "{shown:?}");
        assert!(!shown.contains("other\r\n"), "{shown:?}");
    }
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
