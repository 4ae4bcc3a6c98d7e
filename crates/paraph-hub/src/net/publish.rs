//! Lets this machine reach a server that the command runs on its private loopback.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::str::FromStr;

use paraph_core::{Invalid, serde_as_text};

use super::{LOOPBACK, connect_inside, join};
use crate::Error;
use crate::sandbox::Doors;
use crate::streams::Over;

/// `PORT`, or `OUTSIDE:INSIDE`. Only the machine's loopback listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    pub outside: u16,
    pub inside: u16,
}

impl Publish {
    pub(crate) fn listen(self) -> Result<TcpListener, Error> {
        TcpListener::bind((Ipv4Addr::LOCALHOST, self.outside))
            .map_err(|cause| Error::Publish { port: self.outside, cause })
    }
}

pub(crate) fn serve_published(visitor: &TcpStream, doors: &Doors, port: u16, over: Over) {
    if let Some(server) = connect_inside(doors, &LOOPBACK, port) {
        join(visitor, &server, over);
    }
}

impl FromStr for Publish {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let port = |digits: &str| digits.parse().ok().filter(|port| *port != 0);
        let (outside, inside) = text.split_once(':').unwrap_or((text, text));
        let ports = port(outside).zip(port(inside));
        ports
            .map(|(outside, inside)| Self { outside, inside })
            .ok_or_else(|| Invalid::new(text, "a port such as 3000, or OUTSIDE:INSIDE"))
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.outside, self.inside)
    }
}

serde_as_text!(Publish);
