//! Cuts a stream of server-sent events into their data.

use std::time::Duration;

#[derive(Default)]
pub(super) struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    id: Option<String>,
    after_return: bool,
    /// Where to go on from if the stream breaks.
    pub(super) last_id: Option<String>,
    /// How long the server wants a client to wait before that.
    pub(super) retry: Option<Duration>,
}

impl Events {
    /// The messages that these bytes complete, each on one line.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut messages = vec![];
        for &byte in bytes {
            match (byte, std::mem::replace(&mut self.after_return, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => messages.extend(self.end_line()),
                _ => self.line.push(byte),
            }
        }
        messages
    }

    /// Forgets the event that a broken stream left unfinished.
    pub(super) fn restart(&mut self) {
        (self.line, self.data, self.id) = Default::default();
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            if let Some(id) = self.id.take() {
                self.last_id = Some(id).filter(|id| !id.is_empty());
            }
            return Some(std::mem::take(&mut self.data))
                .filter(|data| !data.trim_ascii().is_empty());
        }
        let mut halves = line.splitn(2, |byte| *byte == b':');
        let (field, value) = (halves.next()?, halves.next().unwrap_or_default());
        let value = value.strip_prefix(b" ").unwrap_or(value);
        let text = || String::from_utf8_lossy(value);
        match field {
            b"data" => {
                // Between the tokens of JSON, a space does for a newline.
                self.data.extend((!self.data.is_empty()).then_some(b' '));
                self.data.extend(value);
            }
            b"id" => self.id = Some(text().into_owned()),
            b"retry" => {
                // With no pause at all, a server that is down would be asked in a busy loop.
                self.retry = text().parse().ok().map(|ms: u64| Duration::from_millis(ms.max(50)));
            }
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_whole_wherever_the_stream_is_cut() {
        let stream = ": ping\r\n\r\nid: 7\ndata:\n\nevent: message\r\ndata: {\"é\":\r\ndata: 1}\r\n\r\ndata:2\r\r";
        for size in 1..stream.len() {
            let mut events = Events::default();
            let found: Vec<_> =
                stream.as_bytes().chunks(size).flat_map(|it| events.feed(it)).collect();
            assert_eq!(found, ["{\"é\": 1}".as_bytes(), b"2"]);
            assert_eq!(events.last_id.as_deref(), Some("7"));
        }
    }

    #[test]
    fn a_stream_is_taken_up_after_its_last_whole_event() {
        let mut events = Events::default();
        events.feed(b"id: 1\ndata: 1\n\nid: 2\ndata: {");
        events.restart();
        events.feed(b": ping\n\n");
        assert_eq!(events.last_id.as_deref(), Some("1"));
    }

    #[test]
    fn a_stream_is_never_taken_up_without_a_pause() {
        let mut events = Events::default();
        events.feed(b"retry: 0\n\n");
        assert_eq!(events.retry, Some(Duration::from_millis(50)));
    }
}
