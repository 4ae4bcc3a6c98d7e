//! Stands between a running command and its caller: streams, terminal and signals.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use paraph_core::{Content, Effect};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::makedev;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::Signal;
use rustix::stdio::{stderr, stdin, stdout};

use crate::Error;
use crate::channel::Channel;
use crate::confinement::Ending;
use crate::environment::without_pager;
use crate::sandbox::{Event, Launch, Sandbox};
use crate::signals::{Signals, suffer};
use crate::streams::{self, Over, Pump, Written, is_readable};
use crate::terminal::Terminal;

/// Whoever asked for a command to be run.
pub(crate) struct Caller {
    /// Standard input, output and error.
    pub streams: [File; 3],
    /// Its signals come over this, as numbers, and it is gone once this closes. `None` is this
    /// process.
    pub channel: Option<Channel>,
}

/// How a caller's signals arrive.
pub(crate) enum Line<'a> {
    Own(Signals),
    Relayed(&'a Channel),
}

/// What came of a command.
pub(crate) struct Ran {
    pub ending: Ending,
    /// The files that a rule kept from it.
    pub refused: Vec<Effect>,
    pub input: Content,
    pub output: Written,
    /// `None` if it shared the place of standard output, and so its digest.
    pub errors: Option<Written>,
}

impl Caller {
    pub fn this_process() -> io::Result<Self> {
        let copy = |stream: BorrowedFd| stream.try_clone_to_owned().map(File::from);
        Ok(Self { streams: [copy(stdin())?, copy(stdout())?, copy(stderr())?], channel: None })
    }

    /// A copy that is good only for [`Self::tell`].
    pub fn voice(&self) -> io::Result<Self> {
        let [.., errors] = &self.streams;
        Ok(Self {
            streams: [errors.try_clone()?, errors.try_clone()?, errors.try_clone()?],
            channel: None,
        })
    }

    /// Until this, a signal ends the caller as it would any program.
    pub fn line(&self) -> io::Result<Line<'_>> {
        match &self.channel {
            Some(channel) => Ok(Line::Relayed(channel)),
            None => Signals::relayed().map(Line::Own),
        }
    }

    /// Before the command starts, a caller has nothing to say but that it gives up.
    pub fn has_left(&self) -> bool {
        self.channel.as_ref().is_some_and(|channel| is_readable(channel, Duration::ZERO))
    }
    /// Starts the command, and returns when it has ended and its output is delivered.
    /// `on_end` comes between the two: a caller that is slow to read must not keep anything alive.
    pub fn attend(
        &self,
        sandbox: &Sandbox,
        mut launch: Launch,
        line: &Line,
        on_end: impl FnOnce(),
    ) -> Result<Ran, Error> {
        let [input, output, errors] = &self.streams;
        let is_joined = is_same(output, errors);
        let is_interactive = self.channel.is_none()
            && input.is_terminal()
            && is_same(input, output)
            && !streams::is_in_background(input);
        if !is_interactive && output.is_terminal() {
            without_pager(&mut launch.env);
        }
        let users = [output, errors].into_iter().find(|stream| stream.is_terminal());
        let (terminal, commands) = match users {
            Some(users) => Some(Terminal::like(users, sandbox.open_terminal()?, is_interactive)?),
            None => None,
        }
        .unzip();
        // The hub's end, and the command's.
        let outlet = |stream: &File| match (&terminal, &commands, users) {
            (Some(terminal), Some(commands), Some(users)) if is_same(stream, users) => {
                io::Result::Ok((terminal.master.try_clone()?, commands.try_clone()?))
            }
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into())),
        };
        let (from_output, its_output) = outlet(output)?;
        let (from_errors, its_errors) = match is_joined {
            true => (None, its_output.try_clone()?),
            false => outlet(errors).map(|(ours, its)| (Some(ours), its))?,
        };
        let (to_input, its_input): (OwnedFd, OwnedFd) = match is_interactive {
            true => outlet(input)?,
            false => io::pipe().map(|(reader, writer)| (writer.into(), reader.into()))?,
        };
        drop(commands);
        let (is_over, running) = io::pipe()?;
        let over = Over(is_over.as_fd());
        let (is_drained, draining) = io::pipe()?;
        let draining = Arc::new(draining);
        sandbox.start(launch, [its_input, its_output, its_errors]);

        let (fed, written, complaints) = (OnceLock::new(), OnceLock::new(), OnceLock::new());
        let ending = thread::scope(|scope| {
            let (fed, mut pumps) = (&fed, vec![]);
            if !is_null(input) {
                pumps.push(Pump::new(input.try_clone()?.into(), move |_| {
                    if is_readable(over.0, Duration::ZERO) {
                        return;
                    }
                    scope.spawn(move || match is_interactive {
                        true => fed.set(streams::type_into(input, to_input, over)),
                        false => fed.set(streams::feed(input, to_input, over, |it| {
                            self.tell_input_failed(it)
                        })),
                    });
                }));
            } else {
                drop(to_input);
            }
            let outputs =
                [(Some(from_output), output, &written), (from_errors, errors, &complaints)];
            for (from, to, result) in outputs {
                let draining = Arc::clone(&draining);
                pumps.extend(from.map(|from| {
                    Pump::new(from, move |from| {
                        scope.spawn(move || {
                            (result.set(streams::drain(from, to)).is_ok(), draining).0
                        });
                    })
                }));
            }
            drop(draining);
            let ending = line.wait_for_end(sandbox, terminal.as_ref(), &mut pumps);
            if let Err(error) = &ending {
                sandbox.kill(error.to_string());
            }
            drop(running);
            on_end();
            pumps.into_iter().for_each(Pump::start);
            line.wait_for_reader(is_drained.as_fd());
            ending
        });
        let (ending, refused) = ending?;
        let input = fed.into_inner().unwrap_or_else(|| Content::of(&[]));
        let [output, errors] = [written, complaints].map(|it| it.into_inner().unwrap_or_default());
        Ok(Ran { ending, refused, input, output, errors: (!is_joined).then_some(errors) })
    }

    /// The command cannot tell this from the end of its input.
    pub fn tell_input_failed(&self, cause: Errno) {
        let [input, ..] = &self.streams;
        // `nohup` leaves it open for writing only.
        if !is_null(input) {
            self.tell(format_args!(
                "cannot read standard input, so the command gets no more of it: {cause}"
            ));
        }
    }

    /// Says something in the hub's own voice. What an agent chose must be `Printable` already.
    pub fn tell(&self, message: impl std::fmt::Display) {
        let [.., errors] = &self.streams;
        // While the terminal is raw, a newline alone does not return to the margin.
        let end = if errors.is_terminal() { "\r\n" } else { "\n" };
        let text = format!("paraph: {message}\n").replace('\n', end);
        let _ = io::Write::write_all(&mut &*errors, text.as_bytes());
    }
}

impl Line<'_> {
    fn wait_for_end(
        &self,
        sandbox: &Sandbox,
        terminal: Option<&Terminal>,
        pumps: &mut Vec<Pump>,
    ) -> Result<(Ending, Vec<Effect>), Error> {
        let mut line = Some(self);
        let mut may_stop = terminal.is_some_and(|terminal| terminal.is_interactive);
        loop {
            let mut files = vec![PollFd::new(sandbox, PollFlags::IN)];
            files.extend(pumps.iter().map(|pump| PollFd::new(pump, PollFlags::IN)));
            files.extend(line.map(|line| PollFd::new(line, PollFlags::IN)));
            retry_on_intr(|| poll(&mut files, None)).map_err(io::Error::from)?;
            let ready = files.iter().position(|file| !file.revents().is_empty());
            if let Some(pump) =
                ready.and_then(|it| it.checked_sub(1)).filter(|it| *it < pumps.len())
            {
                pumps.remove(pump).start();
                continue;
            } else if ready == Some(0) {
                match sandbox.next_event()? {
                    Event::Ended(ending, refused) => return Ok((ending, refused)),
                    Event::Stopped if may_stop => suspend(sandbox, terminal),
                    Event::Stopped => {}
                }
                continue;
            }
            match self.next() {
                Ok(Signal::WINCH) => terminal.into_iter().for_each(Terminal::resize),
                Ok(Signal::CONT) => terminal.into_iter().for_each(Terminal::take),
                Ok(signal) => {
                    may_stop |= signal == Signal::TSTP;
                    sandbox.signal(signal);
                }
                Err(_) => {
                    line = None;
                    sandbox.kill("its caller has gone".into());
                }
            }
        }
    }
    /// A reader that has stalled must not make this process deaf to being told to end.
    fn wait_for_reader(&self, is_drained: BorrowedFd) {
        let Self::Own(signals) = self else { return };
        while streams::wait_for(signals.as_fd(), PollFlags::IN, Some(Over(is_drained))).is_some() {
            let signal = signals.next().unwrap_or(Signal::TERM);
            if signal != Signal::WINCH && !is_readable(is_drained, Duration::from_secs(1)) {
                suffer(signal);
            }
        }
    }

    fn next(&self) -> io::Result<Signal> {
        match self {
            Self::Own(signals) => signals.next(),
            Self::Relayed(channel) => match Signal::from_named_raw(channel.receive()?.0) {
                // A caller may not stop the hub, which others depend on.
                Some(Signal::TSTP | Signal::STOP) | None => Ok(Signal::WINCH),
                Some(signal) => Ok(signal),
            },
        }
    }
}

impl AsFd for Line<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Own(signals) => signals.as_fd(),
            Self::Relayed(channel) => channel.as_fd(),
        }
    }
}

/// Stops with the command, so that the user's shell takes over until `fg`.
fn suspend(sandbox: &Sandbox, terminal: Option<&Terminal>) {
    sandbox.signal(Signal::STOP);
    terminal.into_iter().for_each(Terminal::give_back);
    suffer(Signal::TSTP);
    terminal.into_iter().for_each(Terminal::take);
    sandbox.signal(Signal::CONT);
}

fn is_same(one: &File, other: &File) -> bool {
    let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino())).ok();
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

fn is_null(file: &File) -> bool {
    file.metadata().is_ok_and(|it| it.file_type().is_char_device() && it.rdev() == makedev(1, 3))
}
