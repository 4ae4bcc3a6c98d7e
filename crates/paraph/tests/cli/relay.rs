//! A node that can be made to fail: a relay on loopback in front of a real kernel.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    None,
    /// Closes the connection, and the kernel hears nothing.
    Cuts,
    /// Says nothing, and the kernel hears nothing.
    Hangs,
    /// The kernel decides, and then the connection closes.
    DropsAnswer,
    /// The kernel decides, and then nothing comes.
    KeepsAnswer,
    /// The kernel decides, and the answer is 503. A request that it does not accept stays a 401.
    Unavailable,
    /// The answer comes later than a client turns to the next node.
    Slow,
    /// The kernel hears it twice, and the second answer is passed on.
    Replays,
    /// A denial is made to read as an allow.
    Forges,
    /// Every request gets the answer to the first.
    Echoes,
}

static FIRST: OnceLock<String> = OnceLock::new();

pub struct Relay {
    pub url: String,
    trouble: Arc<Mutex<Trouble>>,
    heard: Arc<AtomicUsize>,
}

impl Relay {
    pub fn new(kernel_url: &str, trouble: Trouble) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let relay = Self { url, trouble: Arc::new(trouble.into()), heard: Arc::default() };
        let kernel = kernel_url.trim_start_matches("http://").to_owned();
        let shared = (kernel, relay.trouble.clone(), relay.heard.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (kernel, trouble, heard) = shared.clone();
                thread::spawn(move || pass_on(&client, &kernel, &trouble, &heard));
            }
        });
        relay
    }

    pub fn set(&self, trouble: Trouble) {
        *self.trouble.lock().unwrap() = trouble;
    }

    /// How many requests it has been sent.
    pub fn heard(&self) -> usize {
        self.heard.load(Ordering::SeqCst)
    }
}

/// One request or response, whole.
pub fn message(reader: &mut impl BufRead) -> Option<String> {
    let mut text = String::new();
    while !text.ends_with("\r\n\r\n") {
        reader.read_line(&mut text).ok().filter(|count| *count > 0)?;
    }
    let length = text.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut text).ok()?;
    Some(text)
}

fn pass_on(
    mut client: &TcpStream,
    kernel: &str,
    trouble: &Mutex<Trouble>,
    heard: &AtomicUsize,
) -> Option<()> {
    let (mut reader, now) = (BufReader::new(client), || *trouble.lock().unwrap());
    loop {
        let request = message(&mut reader)?;
        heard.fetch_add(1, Ordering::SeqCst);
        let ask = || {
            let mut kernel = TcpStream::connect(kernel).ok()?;
            kernel.write_all(request.as_bytes()).ok()?;
            message(&mut BufReader::new(kernel))
        };
        let answer = if matches!(now(), Trouble::Cuts | Trouble::Hangs) { None } else { ask() };
        let answer = match now() {
            Trouble::None => answer?,
            Trouble::Unavailable if answer.as_ref()?.starts_with("HTTP/1.1 401") => answer?,
            Trouble::Cuts | Trouble::DropsAnswer => return None,
            Trouble::Hangs | Trouble::KeepsAnswer => continue,
            Trouble::Slow => {
                let is_answer = answer.as_ref()?.starts_with("HTTP/1.1 200");
                thread::sleep(std::time::Duration::from_secs(if is_answer { 2 } else { 0 }));
                answer?
            }
            Trouble::Replays => ask()?,
            Trouble::Forges => answer?.replace(r#""deny","reason":"`"#, r#""allow","reason":""#),
            Trouble::Echoes => FIRST.get_or_init(|| answer.unwrap()).clone(),
            Trouble::Unavailable => {
                let time = answer?.lines().find(|line| line.starts_with("paraph-time"))?.to_owned();
                let body = r#"{"error":"unavailable","message":"the database is away"}"#;
                format!("HTTP/1.1 503 \r\n{time}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            }
        };
        client.write_all(answer.as_bytes()).ok()?;
    }
}
