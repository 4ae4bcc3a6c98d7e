//! A node's URL, and which of them may be spoken to in the clear.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use paraph_outbound::{UNENCRYPTED, is_local, is_loopback};

use crate::Error;

pub(crate) struct Address {
    pub(crate) url: String,
    /// As the `Host` header has it.
    pub(crate) authority: String,
    pub(crate) host: String,
    port: u16,
    pub(crate) scheme: Scheme,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Https,
    /// Only ever to loopback.
    Http,
    /// Plain HTTP that the user has declared something else to encrypt.
    Proxied,
}

impl Address {
    /// One or more URLs, with commas between them.
    pub(crate) fn list(urls: &str) -> Result<Vec<Self>, Error> {
        let each = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let list = each.map(Self::parse).collect::<Result<Vec<_>, _>>()?;
        if list.is_empty() { Err(bad(urls, FORM)) } else { Ok(list) }
    }

    /// Whatever a resolver says, what must stay on loopback does.
    pub(crate) fn resolve(&self) -> io::Result<impl Iterator<Item = SocketAddr>> {
        let found = (self.host.as_str(), self.port).to_socket_addrs()?;
        Ok(found.filter(|found| self.scheme != Scheme::Http || is_loopback(found.ip())))
    }

    fn parse(url: &str) -> Result<Self, Error> {
        let address = Self::split(url).ok_or_else(|| bad(url, FORM))?;
        if address.scheme == Scheme::Http && !is_local(&address.host) {
            return Err(bad(url, UNENCRYPTED));
        }
        Ok(address)
    }

    fn split(url: &str) -> Option<Self> {
        let (scheme, authority) = url.trim_end_matches('/').split_once("://")?;
        let (scheme, usual_port) = match scheme {
            "https" => (Scheme::Https, 443),
            "http" => (Scheme::Http, 80),
            "http+proxy" => (Scheme::Proxied, 80),
            _ => return None,
        };
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (authority, usual_port),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        let host = match host.strip_prefix('[') {
            Some(rest) => rest.strip_suffix(']').filter(|ip| ip.parse::<IpAddr>().is_ok())?,
            None => Some(host).filter(|host| !host.is_empty() && host.bytes().all(is_plain))?,
        };
        Some(Self { url: url.into(), authority: authority.into(), host: host.into(), port, scheme })
    }
}

const FORM: &str = "write https://HOST:PORT, with commas between several";

/// A database's URL, given here by mistake, would bring its password along.
fn bad(url: &str, why: &'static str) -> Error {
    let url = url.rsplit('@').next().and_then(|rest| rest.split('?').next()).unwrap_or_default();
    Error::BadUrl { url: url.to_owned(), why }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_in_order() {
        let list = Address::list("https://a.example, http://[::1]:7/ ,http+proxy://b:8,").unwrap();
        let read: Vec<_> = list.iter().map(|it| (it.scheme, it.host.as_str(), it.port)).collect();
        let expected = [
            (Scheme::Https, "a.example", 443),
            (Scheme::Http, "::1", 7),
            (Scheme::Proxied, "b", 8),
        ];
        assert_eq!(read, expected);
    }

    #[test]
    fn plain_http_is_only_for_loopback() {
        let why = |url: &str| Address::list(url).err().map(|error| error.to_string());
        for host in ["127.0.0.1:1", "127.9.9.9:1", "localhost:1", "[::1]", "[::ffff:127.0.0.1]:1"] {
            assert_eq!(why(&format!("http://{host}")), None);
        }
        for host in ["192.0.2.1:1", "0.0.0.0:1", "localhost.example:1", "127.0.0.1.example", "[::]"]
        {
            assert!(
                why(&format!("http://127.0.0.1:1,http://{host}")).unwrap().contains("loopback")
            );
            assert_eq!(why(&format!("https://{host},http+proxy://{host}")), None);
        }
    }

    #[test]
    fn what_is_no_url_is_refused_without_its_password() {
        let secrets = ["postgres://user:sesame@db/log", "postgres://db/log?password=sesame"];
        let others = ["", ",", "a:1", "https://", "https://a:x", "https://a/b", "https://a\r\nb"];
        for url in secrets.into_iter().chain(others) {
            let error = Address::list(url).err().unwrap().to_string();
            assert!(error.contains(FORM) && !error.contains("sesame"), "{error}");
        }
    }
}
