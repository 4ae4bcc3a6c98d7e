//! A command's network: a private loopback, and a proxy that asks before it reaches any host.

mod address;
mod egress;
mod proxy;
mod publish;
mod tunnel;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::thread;

pub(crate) use self::egress::{Destination, Egress};
pub(crate) use self::proxy::serve_proxy;
pub use self::publish::Publish;
pub(crate) use self::publish::serve_published;
pub(crate) use self::tunnel::be_tunnel;
use crate::sandbox::Doors;
use crate::streams::{self, Over};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Connects to a server of the command's own, on the private loopback.
fn connect_inside(doors: &Doors, addresses: &[IpAddr], port: u16) -> Option<TcpStream> {
    addresses.iter().find_map(|address| {
        let socket = doors.socket_inside(address.is_ipv6()).ok()?;
        rustix::net::connect(&socket, &SocketAddr::new(*address, port)).ok()?;
        Some(socket.into())
    })
}

/// Copies both ways until both have ended, or the command has.
fn join(one: &TcpStream, other: &TcpStream, over: Over) {
    let carry = |from: &TcpStream, to: &TcpStream| {
        let _ = to.set_nodelay(true).and(to.set_nonblocking(true));
        streams::copy(from, to, over, |_| {});
        let _ = to.shutdown(Shutdown::Write);
    };
    thread::scope(|scope| {
        scope.spawn(|| carry(one, other));
        carry(other, one);
    });
}
