//! Opening a kernel, and checking its evidence.

use std::path::PathBuf;

use paraph::view::StoryView;
use paraph::{AuditError, Checkpoint, Error, Home, Intent, Paraph, Receipt, VerifierKey};
use pyo3::prelude::*;

use crate::error::{detached, invalid, json, raise};
use crate::identity::Identity;

#[pyclass(frozen, module = "paraph._native")]
pub(crate) struct Kernel(Paraph);

#[pymethods]
impl Kernel {
    #[staticmethod]
    fn open(py: Python, home: Option<PathBuf>) -> PyResult<Self> {
        detached(py, None, || Paraph::open(or_usual(home)?).map(Self))
    }

    #[staticmethod]
    fn connect(py: Python, url: &str, home: Option<PathBuf>) -> PyResult<Self> {
        detached(py, None, || Paraph::connect(url, or_usual(home)?).map(Self))
    }

    #[staticmethod]
    fn in_memory(py: Python) -> PyResult<Self> {
        detached(py, None, || Paraph::in_memory().map(Self))
    }

    fn key(&self) -> String {
        self.0.key().to_string()
    }

    fn home(&self) -> Option<PathBuf> {
        self.0.home().map(|home| home.path().to_owned())
    }

    fn is_embedded(&self, py: Python) -> bool {
        py.detach(|| self.0.is_embedded())
    }

    fn identity(&self, py: Python, name: &str) -> PyResult<Identity> {
        detached(py, None, || self.0.identity(name).map(Identity))
    }

    fn add_identity(&self, py: Python, name: &str, kind: &str) -> PyResult<Identity> {
        detached(py, None, || self.0.add_identity(name, kind.parse()?).map(Identity))
    }

    fn load(&self, py: Python, token: &str) -> PyResult<Identity> {
        detached(py, None, || self.0.import(token).map(Identity))
    }

    fn audit(&self, py: Python, kept: Vec<String>) -> PyResult<String> {
        detached(py, None, || {
            let kept = kept.iter().map(|note| Checkpoint::open(note, self.0.key()));
            let kept = kept.collect::<Result<Vec<_>, _>>().map_err(AuditError::Checkpoint)?;
            Ok(json(&self.0.audit(&kept)?))
        })
    }

    fn close(&self, py: Python) {
        py.detach(|| self.0.close());
    }
}

#[pyfunction]
pub(crate) fn verify(
    py: Python,
    receipt: &str,
    key: &str,
    intent: Option<&str>,
) -> PyResult<String> {
    let key: VerifierKey = key.parse().map_err(|why| invalid(format!("bad key: {why}")))?;
    let intent = intent.map(serde_json::from_str::<Intent>).transpose();
    let intent = intent.map_err(|why| invalid(format!("this is not an intent: {why}")))?;
    let check = || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
        let verified = Receipt::parse(receipt.trim_start_matches('\u{feff}'))?.verify(&key)?;
        if let Some(intent) = intent {
            intent.check(verified.story().first.action().ok_or("it is not for an action")?)?;
        }
        Ok(json(&StoryView::from(verified.story())))
    };
    py.detach(check)
        .map_err(|why| raise(py, "Unsound", (format!("the receipt does not verify: {why}"),)))
}

#[pyfunction]
pub(crate) fn inherited_descriptors() -> Vec<i32> {
    paraph::inherited_descriptors()
}

fn or_usual(home: Option<PathBuf>) -> Result<PathBuf, Error> {
    Ok(match home {
        Some(home) => home,
        None => Home::locate()?.path().to_owned(),
    })
}
