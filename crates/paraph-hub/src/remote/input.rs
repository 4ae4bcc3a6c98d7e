//! A remote command's standard input: a piece at a time, from its requester through the kernel.

use std::io::{PipeWriter, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use paraph_client::{Client, Error};
use paraph_core::{Draw, EntryId, Feed, Query};

use crate::channel::Channel;
use crate::session::Caller;
use crate::streams::{self, Over, is_readable};

const GLANCE: Duration = Duration::from_millis(500);

/// The requester's side. It cannot tell how much the command wants, so it reads ahead.
pub(super) fn feed(client: &Client, entry: EntryId, caller: &Caller, over: Over) {
    let mut number = 0;
    let mut send = |bytes: &[u8]| {
        let piece =
            Feed { entry, number, base64: BASE64_STANDARD.encode(bytes), wait: GLANCE.into() };
        number += 1;
        while !is_readable(over.0, Duration::ZERO) {
            match client.query(Query::Feed(piece.clone())) {
                Ok(true) => return Some(()),
                Ok(false) => {}
                Err(_) => thread::sleep(GLANCE),
            }
        }
        None
    };
    let [input, ..] = &caller.streams;
    if let Some(cause) = streams::each_piece(input.as_fd(), over, &mut send) {
        caller.tell_input_failed(cause);
    }
    send(&[]);
}

/// The hub's side. Input that was tampered with kills the command, which must not take a part of
/// it for the whole.
pub(super) fn draw(
    client: &Client,
    entry: EntryId,
    mut to: PipeWriter,
    over: Over,
    line: &Channel,
) {
    let mut number = 0;
    while !is_readable(over.0, Duration::ZERO) {
        let decode =
            |text| BASE64_STANDARD.decode(text).map_err(|it| Error::BadReply(it.to_string()));
        let piece = client.input(Draw { entry, number, wait: GLANCE.into() });
        match piece.and_then(|piece| piece.map(decode).transpose()) {
            Ok(Some(bytes)) if bytes.is_empty() || to.write_all(&bytes).is_err() => return,
            Ok(Some(_)) => number += 1,
            Ok(None) => {}
            Err(Error::BadReply(_)) => {
                line.close();
                is_readable(over.0, Duration::MAX);
            }
            Err(_) => thread::sleep(GLANCE),
        }
    }
}
