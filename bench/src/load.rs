//! Clients that each send a request, wait for its answer and send the next, all on one thread.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mio::{Events, Interest, Poll, Token};

use crate::ROUNDS;
use crate::site::Site;
use crate::workload::Signed;

pub struct Load {
    pub elapsed: Duration,
    /// Of each request.
    pub times: Vec<Duration>,
}

struct Client {
    stream: mio::net::UnixStream,
    sent: Instant,
    expected: &'static str,
}

impl Load {
    pub fn run(site: &Site, requests: Vec<Signed>, clients: usize) -> Result<Self> {
        Self::across(&[site], requests, clients)
    }

    /// Fails unless every request gets the answer that it should.
    pub fn across(nodes: &[&Site], requests: Vec<Signed>, clients: usize) -> Result<Self> {
        let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(clients));
        let connect = |(number, site): (usize, &&Site)| {
            let stream = site.home.with_socket(|socket| UnixStream::connect(socket))?;
            stream.set_nonblocking(true)?;
            let mut stream = mio::net::UnixStream::from_std(stream);
            poll.registry().register(&mut stream, Token(number), Interest::READABLE)?;
            Ok(Client { stream, sent: Instant::now(), expected: "" })
        };
        let mut clients =
            (0..clients).zip(nodes.iter().cycle()).map(connect).collect::<Result<Vec<_>>>()?;
        let (mut times, mut waiting, mut buffer) =
            (Vec::with_capacity(requests.len()), requests.iter(), [0; 8192]);

        let started = Instant::now();
        clients.iter_mut().try_for_each(|client| client.send(waiting.next()))?;
        while times.len() < requests.len() {
            poll.poll(&mut events, Some(Duration::from_secs(30)))?;
            ensure!(!events.is_empty(), "the kernel stopped answering");
            for event in &events {
                let client = clients.get_mut(event.token().0).context("no such client")?;
                // An answer is small and written at once, so one read has it all.
                let reply = match client.stream.read(&mut buffer) {
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
                    length => buffer.get(..length?).unwrap_or_default(),
                };
                times.push(client.sent.elapsed());
                let is_right = reply.ends_with(b"}")
                    && memchr::memmem::find(reply, client.expected.as_bytes()).is_some();
                ensure!(
                    is_right,
                    "expected {}, got {}",
                    client.expected,
                    String::from_utf8_lossy(reply)
                );
                client.send(waiting.next())?;
            }
        }
        Ok(Self { elapsed: started.elapsed(), times })
    }

    /// Runs several rounds, and gives the one whose time is the median.
    pub fn median(mut round: impl FnMut() -> Result<Self>) -> Result<Self> {
        let mut rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
        rounds.sort_by_key(|load| load.elapsed);
        Ok(rounds.swap_remove(ROUNDS / 2))
    }

    pub fn rate(&self) -> f64 {
        self.times.len() as f64 / self.elapsed.as_secs_f64()
    }
}

impl Client {
    fn send(&mut self, request: Option<&Signed>) -> Result<()> {
        if let Some(request) = request {
            (self.sent, self.expected) = (Instant::now(), request.expected);
            self.stream.write_all(&request.bytes)?;
        }
        Ok(())
    }
}
