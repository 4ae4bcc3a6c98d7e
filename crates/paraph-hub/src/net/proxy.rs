//! The HTTP proxy on the private loopback: `CONNECT`, and plain requests for an absolute URL.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{Destination, Egress, connect_inside, join};
use crate::sandbox::Doors;
use crate::streams::Over;

const HEAD_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

/// A status line's code and phrase, and the reason in plain words.
type Refusal = (&'static str, String);

struct Request {
    to: Destination,
    is_tunnel: bool,
    /// What the server gets first.
    opening: Vec<u8>,
}

/// Serves one connection.
pub(crate) fn serve_proxy(mut client: &TcpStream, egress: &Egress, doors: &Doors, over: Over) {
    let opened = read_request(client).and_then(|it| Ok((connect(&it.to, egress, doors)?, it)));
    let _ = match opened {
        Ok((mut server, request)) => {
            let reply: &[u8] = if request.is_tunnel { b"HTTP/1.1 200 OK\r\n\r\n" } else { b"" };
            let opened = client.write_all(reply).and(server.write_all(&request.opening));
            opened.map(|()| join(client, &server, over))
        }
        Err((status, reason)) => {
            let body = format!("paraph: {reason}\n");
            let head = "Content-Type: text/plain; charset=utf-8\r\nConnection: close";
            let length = body.len();
            let reply =
                format!("HTTP/1.1 {status}\r\n{head}\r\nContent-Length: {length}\r\n\r\n{body}");
            client.write_all(reply.as_bytes())
        }
    };
}

/// `localhost` is first the command's own, then the machine's.
fn connect(to: &Destination, egress: &Egress, doors: &Doors) -> Result<TcpStream, Refusal> {
    if let Some(own) = connect_inside(doors, &to.loopback(), to.port()) {
        return Ok(own);
    }
    let net = to.net();
    let addresses =
        egress.admit(to).map_err(|why| ("403 Forbidden", format!("net:{net}: {why}")))?;
    let mut failure = "it has no address".to_owned();
    for address in addresses {
        match TcpStream::connect_timeout(&address, PATIENCE / 3) {
            Ok(server) => return Ok(server),
            Err(error) => failure = error.to_string(),
        }
    }
    Err(("502 Bad Gateway", format!("cannot connect to {net}: {failure}")))
}

fn read_request(mut client: &TcpStream) -> Result<Request, Refusal> {
    let _ = client.set_read_timeout(Some(PATIENCE));
    let (mut received, mut buffer) = (vec![], [0; 8192]);
    while received.len() < HEAD_BYTES {
        match client.read(&mut buffer).ok().and_then(|count| buffer.get(..count)) {
            Some([]) | None => break,
            Some(bytes) => received.extend_from_slice(bytes),
        }
        if let Some(request) =
            parse(&received).map_err(|why| ("400 Bad Request", why.to_owned()))?
        {
            let _ = client.set_read_timeout(None);
            return Ok(request);
        }
    }
    Err(("400 Bad Request", "the request's head is unfinished, or over 64 KiB".into()))
}

/// `None` until the head is whole.
fn parse(received: &[u8]) -> Result<Option<Request>, &'static str> {
    const FORM: &str = "this is an HTTP proxy: send CONNECT, or a request for an http:// URL";
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(received).map_err(|_| FORM)? else {
        return Ok(None);
    };
    let (method, target) = head.method.zip(head.path).ok_or(FORM)?;
    let rest = received.get(length..).unwrap_or_default();
    if method == "CONNECT" {
        let to = Destination::parse(target, 443).filter(|to| to.net().path().is_none());
        return Ok(Some(Request { to: to.ok_or(FORM)?, is_tunnel: true, opening: rest.into() }));
    }
    let url = target.strip_prefix("http://").ok_or(FORM)?;
    let (authority, path) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    let to = Destination::parse(authority, 80).ok_or(FORM)?;
    let slash = if path.starts_with('/') { "" } else { "/" };
    let version = head.version.unwrap_or(1);
    let mut opening =
        format!("{method} {slash}{path} HTTP/1.{version}\r\nHost: {authority}\r\n").into_bytes();
    let is = |header: &httparse::Header, name: &str| header.name.eq_ignore_ascii_case(name);
    for header in head.headers.iter() {
        let ours = ["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];
        if !ours.iter().any(|name| is(header, name)) {
            opening.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    // The client would send its next request down this connection, whatever host that is for.
    let is_upgrade = head.headers.iter().any(|header| is(header, "upgrade"));
    opening.extend(if is_upgrade {
        &b"Connection: upgrade, close"[..]
    } else {
        b"Connection: close"
    });
    opening.extend([b"\r\n\r\n", rest].concat());
    Ok(Some(Request { to, is_tunnel: false, opening }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_goes_to_the_host_in_its_url_and_to_no_other() {
        let sent = "POST http://Example.org:81?q HTTP/1.1\r\nHost: other\r\nProxy-Connection: x\r\n\
            Content-Length: 2\r\n\r\nhi";
        let request = parse(sent.as_bytes()).unwrap().unwrap();
        assert_eq!(request.to.net().to_string(), "example.org:81");
        assert_eq!(
            String::from_utf8(request.opening).unwrap(),
            "POST /?q HTTP/1.1\r\nHost: Example.org:81\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi"
        );
        assert!(parse(b"CONNECT example.org:443 HTTP/1.1\r\n").unwrap().is_none());
        for target in ["GET /", "GET http://a@b/", "GET ftp://a/", "CONNECT a/b", "CONNECT a:99999"]
        {
            assert!(parse(format!("{target} HTTP/1.1\r\n\r\n").as_bytes()).is_err(), "{target}");
        }
    }
}
