//! Where a home keeps its log: in its own SQLite file, or in the database that it names.

use std::fmt;
use std::fs;
use std::path::PathBuf;

use paraph_client::{Error as ClientError, Home, Version};
use paraph_core::Origin;
#[cfg(feature = "postgres")]
use paraph_kernel::{Database, PostgresStore};
use paraph_kernel::{SqliteStore, Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::setup::if_there;

/// Shown without its password.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Storage {
    #[default]
    Sqlite,
    #[cfg(feature = "postgres")]
    Postgres(Box<Database>),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoreFile {
    version: Version,
    url: String,
}

impl Storage {
    /// `password` is for a URL that has none.
    pub fn postgres(url: &str, password: Option<&str>) -> Result<Self, StoreError> {
        #[cfg(feature = "postgres")]
        return Database::parse(url, password).map(|database| Self::Postgres(database.into()));
        #[cfg(not(feature = "postgres"))]
        {
            let _ = (url, password);
            Err(StoreError::Failed("PostgreSQL needs paraph's `postgres` feature".to_owned()))
        }
    }

    pub fn of(home: &Home) -> Result<Self, Error> {
        let path = Self::file(home);
        let Some(text) = if_there(fs::read_to_string(&path)).map_err(ClientError::file(&path))?
        else {
            return Ok(Self::Sqlite);
        };
        let bad =
            |cause| ClientError::BadFile { path: path.clone(), what: "a store's address", cause };
        let text = text.trim_start_matches('\u{feff}');
        Version::check(text).map_err(bad)?;
        match serde_json::from_str(text) {
            Ok(StoreFile { url, .. }) => Ok(Self::postgres(&url, None)?),
            // The parser's own words could quote the password.
            Err(error) => Err(bad(format!(
                "line {} is wrong; `paraph store set URL` writes it anew",
                error.line()
            ))
            .into()),
        }
    }

    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Sqlite)
    }

    pub(crate) fn file(home: &Home) -> PathBuf {
        home.path().join("store.json")
    }

    /// Has the home use it from now on.
    pub(crate) fn remember(&self, home: &Home) -> Result<(), ClientError> {
        let url: Option<&str> = match self {
            Self::Sqlite => None,
            #[cfg(feature = "postgres")]
            Self::Postgres(database) => Some(database.reveal()),
        };
        url.map_or(Ok(()), |url| {
            let file = StoreFile { version: Version, url: url.to_owned() };
            let bytes = serde_json::to_vec_pretty(&file).unwrap_or_default();
            paraph_client::write_private(&Self::file(home), &bytes, true)
        })
    }

    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    pub(crate) fn open(
        &self,
        home: &Home,
        origin: &Origin,
        access: Access,
    ) -> Result<Box<dyn Store>, StoreError> {
        Ok(match (self, access) {
            (Self::Sqlite, Access::Create) => SqliteStore::create(&home.database())?.into(),
            (Self::Sqlite, Access::Serve) => SqliteStore::open(&home.database())?.into(),
            (Self::Sqlite, Access::Snapshot) => SqliteStore::snapshot(&home.database())?.into(),
            #[cfg(feature = "postgres")]
            (Self::Postgres(database), access) => match access {
                Access::Create => PostgresStore::create(database, origin),
                Access::Serve => PostgresStore::open(database, origin),
                Access::Snapshot => PostgresStore::snapshot(database, origin),
            }?
            .into(),
        })
    }

    /// Stops the log's other kernels, if it can have any.
    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    pub(crate) fn mark_succeeded(
        &self,
        origin: &Origin,
        successor: Option<&Origin>,
    ) -> Result<(), StoreError> {
        match self {
            Self::Sqlite => Ok(()),
            #[cfg(feature = "postgres")]
            Self::Postgres(database) => match PostgresStore::open(database, origin) {
                Err(StoreError::Absent(_)) => Ok(()),
                opened => opened?.mark_succeeded(successor),
            },
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Access {
    Create,
    Serve,
    /// Read as it is now, whatever a kernel goes on to do.
    Snapshot,
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sqlite => f.write_str("the SQLite file log.db in the home"),
            #[cfg(feature = "postgres")]
            Self::Postgres(database) => database.fmt(f),
        }
    }
}
