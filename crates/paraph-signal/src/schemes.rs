//! A table from URI schemes to whatever serves them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Code, Result, ensure};
use crate::text;

pub(crate) struct Schemes<T: ?Sized>(BTreeMap<String, Arc<T>>);

impl<T: ?Sized> Schemes<T> {
    /// Refuses to replace an entry, failing with `collision`.
    pub(crate) fn add(&mut self, scheme: &str, server: Arc<T>, collision: Code) -> Result<()> {
        let name = text::scheme(&format!("{scheme}:")).filter(|name| name.len() == scheme.len());
        let name =
            name.ok_or_else(|| Code::Local.because(format!("{scheme:?} is not a scheme")))?;
        ensure!(!self.0.contains_key(&name), collision, "the scheme {name} is given twice");
        self.0.insert(name, server);
        Ok(())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<T>> {
        self.0.values()
    }

    pub(crate) fn for_uri(&self, uri: &str) -> Option<&Arc<T>> {
        self.0.get(&text::scheme(uri)?)
    }
}

impl<T: ?Sized> Default for Schemes<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: ?Sized> Clone for Schemes<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
