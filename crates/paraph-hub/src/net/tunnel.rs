//! ssh's `ProxyCommand` inside a sandbox: joins its standard streams to a host, through the proxy.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::{env, process, thread};

use crate::streams::drain;

/// The whole life of a process whose one argument is `HOST:PORT`.
pub(crate) fn be_tunnel(mut args: impl Iterator<Item = OsString>) -> ! {
    let carried = carry(&args.next().unwrap_or_default().to_string_lossy());
    process::exit(carried.inspect_err(|error| eprintln!("{error}")).map_or(1, |()| 0))
}

fn carry(host: &str) -> io::Result<()> {
    let proxy = env::var("https_proxy").map_err(io::Error::other)?;
    let mut proxy = TcpStream::connect(proxy.trim_start_matches("http://"))?;
    proxy.write_all(format!("CONNECT {host} HTTP/1.1\r\n\r\n").as_bytes())?;
    // One byte at a time, so that none of the server's is left behind in a buffer.
    let mut reply = BufReader::with_capacity(1, &proxy);
    let head = reply.by_ref().lines().map_while(|line| line.ok().filter(|line| !line.is_empty()));
    if head.collect::<Vec<_>>().first().is_none_or(|status| !status.contains(" 200 ")) {
        return Err(io::Error::other(io::read_to_string(reply)?));
    }
    let outward = proxy.try_clone()?;
    thread::spawn(move || {
        drain(io::stdin(), &outward);
        outward.shutdown(Shutdown::Write)
    });
    drain(proxy, io::stdout());
    Ok(())
}
