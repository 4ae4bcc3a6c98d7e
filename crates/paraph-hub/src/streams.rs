//! Carries a command's input and output, taking their digests on the way, in constant memory.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::time::Duration;

use paraph_core::{Content, Hasher};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread, retry_on_intr};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};
use rustix::process::getpgrp;
use rustix::termios::{isatty, tcgetpgrp};

const CHUNK: usize = 64 << 10;
/// The least that a pipe can hold. Such a pipe takes more only once it is empty.
const SLOT: usize = 4096;
/// A command that has read this much is taken to want it all.
const SPARING_BYTES: usize = 1 << 20;
/// How much of the end of an output is kept, to explain a failure.
const TAIL: usize = 8 << 10;
const A_MOMENT: Duration = Duration::from_millis(100);

/// What a command wrote to one stream.
pub(crate) struct Written {
    pub content: Content,
    pub tail: Vec<u8>,
    /// Why the rest did not arrive, unless its reader left.
    pub lost: Option<Errno>,
}

/// The copying of one stream. It takes a thread, so it starts only once there is something to copy.
pub(crate) struct Pump<'a> {
    from: OwnedFd,
    start: Box<dyn FnOnce(OwnedFd) + 'a>,
}

/// Becomes readable when the command has ended.
#[derive(Clone, Copy)]
pub(crate) struct Over<'a>(pub BorrowedFd<'a>);

impl<'a> Pump<'a> {
    pub fn new(from: OwnedFd, start: impl FnOnce(OwnedFd) + 'a) -> Self {
        Self { from, start: Box::new(start) }
    }

    /// It does nothing if the stream has ended empty.
    pub fn start(self) {
        let mut files = [PollFd::new(&self.from, PollFlags::IN)];
        let _ = poll(&mut files, Some(&Default::default()));
        if files.iter().any(|file| file.revents() != PollFlags::HUP) {
            (self.start)(self.from);
        }
    }
}

impl AsFd for Pump<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.from.as_fd()
    }
}

impl Default for Written {
    fn default() -> Self {
        Self { content: Content::of(&[]), tail: vec![], lost: None }
    }
}

/// Copies until the command closes `from`. If `to` closes first so does `from`, as in a pipeline.
pub(crate) fn drain(from: impl AsFd, to: impl AsFd) -> Written {
    let (mut hasher, mut tail, mut buffer) = (Hasher::default(), vec![], vec![0; CHUNK]);
    // A terminal's master side ends with an error.
    while let Ok(bytes @ [_, ..]) = read(&from, &mut buffer, None) {
        hasher.update(bytes);
        tail.extend_from_slice(bytes.get(bytes.len().saturating_sub(TAIL)..).unwrap_or_default());
        tail.drain(..tail.len().saturating_sub(TAIL));
        if let Err(errno) = write(&to, bytes, None) {
            return Written { content: hasher.finish(), tail, lost: loss(errno) };
        }
    }
    Written { content: hasher.finish(), tail, lost: None }
}

/// `None` for a write that failed only because a pipe, a socket or a terminal was closed.
pub(crate) fn loss(errno: Errno) -> Option<Errno> {
    (!matches!(errno, Errno::PIPE | Errno::CONNRESET | Errno::IO)).then_some(errno)
}

/// Copies into the pipe `to` until `from` or the command ends.
///
/// From a file or a pipe it takes only what the command reads, so that the rest is left for the
/// next command, as in `while read line; do paraph run …; done`.
pub(crate) fn feed(from: &File, to: impl AsFd, over: Over, failed: impl FnOnce(Errno)) -> Content {
    let mut hasher = Hasher::default();
    let _ = ioctl_fionbio(&to, true);
    let kind = from.metadata().map(|found| found.file_type());
    let can_peek = kind.is_ok_and(|kind| kind.is_file() || kind.is_fifo());
    if !can_peek || feed_sparingly(from, to.as_fd(), over, &mut hasher).is_some() {
        copy(from, &to, over, |bytes| hasher.update(bytes)).map(failed);
    }
    hasher.finish()
}

/// Copies what is typed into the command's terminal.
pub(crate) fn type_into(from: &File, master: impl AsFd, over: Over) -> Content {
    let mut hasher = Hasher::default();
    copy(from, master, over, |bytes| hasher.update(bytes));
    hasher.finish()
}

/// Whether reading `terminal` would be taking input from the job that is in front.
pub(crate) fn is_in_background(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal).is_ok_and(|front| front != getpgrp())
}

/// `None` once there is no more to do.
fn feed_sparingly(mut from: &File, to: BorrowedFd, over: Over, hasher: &mut Hasher) -> Option<()> {
    let slot = fcntl_setpipe_size(to, SLOT).ok()?;
    let (mut buffer, mut fed) = (vec![0; CHUNK.max(slot)], 0);
    while fed < SPARING_BYTES {
        let offered = if let Ok(place) = from.stream_position() {
            // The plain copy meets the error again, and reports it.
            let Ok(count) = from.read_at(buffer.get_mut(..slot)?, place) else { break };
            write(to, buffer.get(..count)?, Some(over)).ok().map(|()| count)?
        } else {
            wait_for(from.as_fd(), PollFlags::IN, Some(over))?;
            tee(from, to, slot, SpliceFlags::NONBLOCK).ok()?
        };
        if offered == 0 {
            return None;
        }
        wait_for(to, PollFlags::OUT, Some(over));
        let taken = offered.checked_sub(ioctl_fionread(to).ok()? as usize)?;
        let bytes = buffer.get_mut(..taken)?;
        if from.seek(SeekFrom::Current(taken as i64)).is_err() {
            io::Read::read_exact(&mut from, bytes).ok()?;
        }
        hasher.update(bytes);
        fed += taken;
        if taken < offered {
            return None;
        }
    }
    let _ = fcntl_setpipe_size(to, CHUNK);
    Some(())
}

/// Copies until either side or the command ends, and shows `copied` each piece. Returns what
/// [`each_piece`] does.
pub(crate) fn copy(
    from: impl AsFd,
    to: impl AsFd,
    over: Over,
    mut copied: impl FnMut(&[u8]),
) -> Option<Errno> {
    each_piece(from.as_fd(), over, |bytes| {
        write(&to, bytes, Some(over)).ok().map(|()| copied(bytes))
    })
}

/// Reads until `from` or the command ends, or `take` gives `None`. Returns the error, if a read fails.
pub(crate) fn each_piece(
    from: BorrowedFd,
    over: Over,
    mut take: impl FnMut(&[u8]) -> Option<()>,
) -> Option<Errno> {
    let (is_terminal, mut buffer) = (isatty(from), vec![0; CHUNK]);
    loop {
        wait_for(from, PollFlags::IN, Some(over))?;
        if is_terminal && is_in_background(from) {
            is_readable(over.0, A_MOMENT);
            continue;
        }
        match read(from, &mut buffer, Some(over)) {
            Ok([]) => return None,
            Ok(bytes) => take(bytes)?,
            // That is how a terminal ends.
            Err(Errno::IO) if is_terminal => return None,
            Err(errno) => return Some(errno),
        }
    }
}

/// Empty once `from` or the command has ended.
fn read<'a>(from: impl AsFd, buffer: &'a mut [u8], over: Option<Over>) -> Result<&'a [u8], Errno> {
    loop {
        match rustix::io::read(&from, &mut *buffer) {
            Err(Errno::AGAIN | Errno::INTR) => {
                if wait_for(from.as_fd(), PollFlags::IN, over).is_none() {
                    return Ok(&[]);
                }
            }
            count => return Ok(buffer.get(..count?).unwrap_or_default()),
        }
    }
}

/// Whoever shares a stream with us may have made it non-blocking.
pub(crate) fn write(to: impl AsFd, mut bytes: &[u8], over: Option<Over>) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(&to, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => {
                wait_for(to.as_fd(), PollFlags::OUT, over).ok_or(Errno::CANCELED)?
            }
            written => bytes = bytes.get(written?..).unwrap_or_default(),
        }
    }
    Ok(())
}

pub(crate) fn is_readable(file: impl AsFd, within: Duration) -> bool {
    let files = &mut [PollFd::new(&file, PollFlags::IN)];
    retry_on_intr(|| poll(files, within.try_into().ok().as_ref())).is_ok_and(|ready| ready > 0)
}

/// `None` if the command ends first.
pub(crate) fn wait_for(file: BorrowedFd, wanted: PollFlags, over: Option<Over>) -> Option<()> {
    let mut files = vec![PollFd::from_borrowed_fd(file, wanted)];
    files.extend(over.map(|over| PollFd::from_borrowed_fd(over.0, PollFlags::IN)));
    retry_on_intr(|| poll(&mut files, None)).ok()?;
    files.get(1).is_none_or(|over| over.revents().is_empty()).then_some(())
}
