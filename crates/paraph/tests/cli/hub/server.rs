//! A small HTTP server on this machine's loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Server {
    pub port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

pub struct Request {
    pub head: String,
    pub body: Vec<u8>,
}

impl Server {
    pub fn new(answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), heads: Arc::default() };
        let (heads, answer) = (server.heads.clone(), Arc::new(answer));
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let lines =
                    reader.by_ref().lines().map_while(|it| it.ok().filter(|it| !it.is_empty()));
                let mut request =
                    Request { head: lines.collect::<Vec<_>>().join("\n"), body: vec![] };
                let length = request.header("content-length").parse().unwrap_or(0);
                let _ = reader.take(length).read_to_end(&mut request.body);
                heads.lock().unwrap().push(request.head.clone());
                let answer = answer.clone();
                thread::spawn(move || stream.write_all(&answer(&request)));
            }
        });
        server
    }

    pub fn saying(text: &'static str) -> Self {
        Self::new(move |_| reply("200 OK", text))
    }

    pub fn visits(&self) -> usize {
        self.heads.lock().unwrap().len()
    }
}

impl Request {
    /// 0 is the method, and 1 the target.
    pub fn word(&self, place: usize) -> &str {
        self.head.split(' ').nth(place).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }
}

/// More headers may follow the status.
pub fn reply(status: &str, body: &str) -> Vec<u8> {
    let length = body.len();
    format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
        .into()
}
