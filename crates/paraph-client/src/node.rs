//! One kernel as a client reaches it, with the connections that are kept open to it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::address::Address;
use crate::connection::Connection;
use crate::tls::Tls;
use crate::{Error, Home};

pub(crate) struct Node {
    place: Place,
    idle: Mutex<Vec<Connection>>,
}

enum Place {
    /// With the program that starts its kernel.
    Home(Home, Option<PathBuf>),
    Tcp(Address, Option<Arc<Tls>>),
}

impl Node {
    pub(crate) fn local(home: Home, program: Option<PathBuf>) -> Self {
        Self { place: Place::Home(home, program), idle: Mutex::default() }
    }

    pub(crate) fn remote(address: Address, tls: Option<Arc<Tls>>) -> Self {
        Self { place: Place::Tcp(address, tls), idle: Mutex::default() }
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.place, Place::Home(..))
    }

    pub(crate) fn host(&self) -> &str {
        if let Place::Tcp(address, _) = &self.place { &address.authority } else { "localhost" }
    }

    pub(crate) fn name(&self) -> String {
        match &self.place {
            Place::Home(home, _) => home.socket().display().to_string(),
            Place::Tcp(address, _) => address.url.clone(),
        }
    }

    /// The outer error is a kernel that was to be started, and would not.
    pub(crate) fn connect(&self, silence: Duration) -> Result<io::Result<Connection>, Error> {
        Ok(match &self.place {
            Place::Home(home, program) => match (home.connect(), program) {
                (Err(_), Some(program)) => Connection::unix(home.start_daemon(program)?, silence),
                (stream, _) => stream.and_then(|stream| Connection::unix(stream, silence)),
            },
            Place::Tcp(address, tls) => Connection::tcp(address, tls.as_deref(), silence),
        })
    }

    /// A failure is left for the first request to meet.
    pub(crate) fn connect_ahead(&self, silence: Duration) {
        if let Place::Home(home, _) = &self.place {
            let connection = home.connect().and_then(|stream| Connection::unix(stream, silence));
            self.idle.lock().extend(connection);
        }
    }

    pub(crate) fn reuse(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop()).find(Connection::can_be_reused)
    }

    pub(crate) fn keep(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }

    /// Once one has failed, the others are likely to.
    pub(crate) fn forget_connections(&self) {
        self.idle.lock().clear();
    }
}
