//! Where a PostgreSQL database is, and how it is reached. Nothing here ever shows its password.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paraph_core::{Printable, describe::list};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::config::{Config, Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::StoreError;

/// For each address of each host.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Database {
    url: String,
    pub(super) config: Config,
    /// In place of the system's root certificates.
    authority: Option<PathBuf>,
}

impl Database {
    /// Reads a `postgres://` URL. `password` is for one that has none.
    pub fn parse(url: &str, password: Option<&str>) -> Result<Self, StoreError> {
        // The parser's own errors quote the URL.
        let bad = |why: &str| StoreError::Failed(format!("the database's URL {why}"));
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(bad("must be written postgres://USER@HOST/DATABASE"));
        }
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        if address.matches('@').count() > 1 || query.contains('@') {
            return Err(bad("has a stray @; in a password, write @ as %40 and ? as %3F"));
        }
        let (mut mode, mut authority, mut rest) = (None, None, vec![]);
        for setting in query.split('&').filter(|setting| !setting.is_empty()) {
            match setting.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", path)) => {
                    authority = Some(PathBuf::from(&*percent_decode_str(path).decode_utf8_lossy()))
                }
                _ => rest.push(setting),
            }
        }
        let mut config: Config = format!("{address}?{}", rest.join("&"))
            .parse()
            .map_err(|_| bad("has a bad port, or a setting that is unknown or has a bad value"))?;
        if config.get_hosts().is_empty() {
            return Err(bad("names no host; for a Unix socket, add ?host=/var/run/postgresql"));
        }
        if authority.as_deref().is_some_and(Path::is_relative) {
            return Err(bad("must give sslrootcert as an absolute path"));
        }
        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        config.ssl_mode(match mode {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if is_local && authority.is_none() => SslMode::Disable,
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => {
                SslMode::Require
            }
            Some(_) => return Err(bad("has an unknown sslmode; use verify-full or disable")),
        });
        // A standby may be behind, which would look like a rollback.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite).application_name("paraph");
        config.connect_timeout(*config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT));

        match password.filter(|_| config.get_password().is_none()) {
            Some(password) => {
                let password = utf8_percent_encode(password, NON_ALPHANUMERIC);
                Self::parse(&format!("{address}?password={password}&{query}"), None)
            }
            None => Ok(Self { url: url.to_owned(), config, authority }),
        }
    }

    /// The URL with its password, for a private file alone.
    pub fn reveal(&self) -> &str {
        &self.url
    }

    /// The server's certificate and name are always checked.
    pub(super) fn tls(&self) -> Result<Option<MakeRustlsConnect>, StoreError> {
        let trusting =
            || paraph_outbound::trusting(self.authority.as_deref()).map(MakeRustlsConnect::new);
        let tls = (self.config.get_ssl_mode() != SslMode::Disable).then(trusting).transpose();
        tls.map_err(|cause| StoreError::Failed(cause.to_string()))
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ports = self.config.get_ports().iter().chain([&5432]);
        let place = |(host, port): (&Host, &u16)| match host {
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(path) => path.display().to_string(),
        };
        let places: Vec<_> = self.config.get_hosts().iter().zip(ports).map(place).collect();
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "{}", Printable(format!("the database {name} at {}", list(&places))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_off_this_machine_unless_it_is_turned_off_by_name() {
        for (url, mode) in [
            ("postgres://u@db.example/d", SslMode::Require),
            ("postgres://u@db.example/d?sslmode=prefer", SslMode::Require),
            ("postgres://u@localhost,db.example/d", SslMode::Require),
            ("postgres://u@localhost/d?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://u@localhost/d?sslmode=verify-full", SslMode::Require),
            ("postgres://u@localhost/d?sslrootcert=/ca.pem", SslMode::Require),
            ("postgres://u@db.example/d?sslmode=disable", SslMode::Disable),
            ("postgres://u@127.0.0.1:5/d", SslMode::Disable),
            ("postgresql://u@[::1]/d", SslMode::Disable),
            ("postgres:///d?host=/var/run/postgresql", SslMode::Disable),
        ] {
            assert_eq!(Database::parse(url, None).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn no_part_of_a_password_is_shown_however_badly_the_url_is_written() {
        for url in [
            "postgres://u:hunter2@h/d",
            "postgres://h/d?password=hunter2",
            "postgres://u:x@hunter2@h/d",
            "postgres://u:x?hunter2=@h/d",
            "postgres://u:x/hunter2@h/d",
            "postgres://u:hunter2/d",
            "postgres://h/d?password=x&hunter2=1",
            "postgres://u:hunter2@h/d?sslmode=hunter2",
            "mysql://u:hunter2@h/d",
            "host=h password=hunter2",
        ] {
            let shown =
                Database::parse(url, None).map_or_else(|it| it.to_string(), |it| it.to_string());
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }

    #[test]
    fn a_password_from_elsewhere_is_kept_with_the_url() {
        let database =
            Database::parse("postgres://u@h/d?sslmode=disable", Some("a@b&c?é")).unwrap();
        let again = Database::parse(database.reveal(), Some("other")).unwrap();
        assert_eq!(again.config.get_password(), Some("a@b&c?é".as_bytes()));
        assert_eq!(again.config.get_ssl_mode(), SslMode::Disable);
    }
}
