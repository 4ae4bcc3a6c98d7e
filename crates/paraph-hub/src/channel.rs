//! Messages that carry open files over a Unix socket: a 32-bit length, then JSON.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MOST_BYTES: usize = 16 << 20;
const FILE_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

pub(crate) struct Channel {
    socket: UnixStream,
    sending: Mutex<()>,
}

impl Channel {
    pub fn send<T: Serialize>(&self, message: &T, files: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        let frame = [&length.to_le_bytes(), body.as_slice()].concat();
        let mut space = [MaybeUninit::uninit(); FILE_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
            return Err(io::Error::other("too many files for one message"));
        }
        let _turn = self.sending.lock();
        let sent = retry_on_intr(|| {
            sendmsg(&self.socket, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.socket).write_all(frame.get(sent..).unwrap_or_default())
    }

    /// Fails with `UnexpectedEof` once the other side is gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); FILE_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let got = retry_on_intr(|| {
            let buffer = &mut [IoSliceMut::new(&mut length)];
            recvmsg(&self.socket, buffer, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut files = vec![];
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                files.extend(received);
            }
        }
        (&self.socket).read_exact(length.get_mut(got.bytes..).unwrap_or_default())?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MOST_BYTES {
            return Err(io::Error::other("a message of more than 16 MiB"));
        }
        let mut body = Vec::with_capacity(length.min(64 << 10));
        (&self.socket).take(length as u64).read_to_end(&mut body)?;
        Ok((serde_json::from_slice(&body)?, files))
    }

    /// Wakes whoever waits on either end.
    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl<T: Into<UnixStream>> From<T> for Channel {
    fn from(socket: T) -> Self {
        Self { socket: socket.into(), sending: Mutex::new(()) }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The files of a message that must have exactly `N`.
pub(crate) fn exactly<const N: usize>(files: Vec<OwnedFd>) -> io::Result<[OwnedFd; N]> {
    files.try_into().map_err(|_| io::Error::other("a message came without its files"))
}
