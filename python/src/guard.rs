//! A call's description, and the grant that lets it run.

use std::sync::Mutex;

use pyo3::prelude::*;

use crate::arguments::digest;
use crate::error::{detached, invalid};

#[pyclass(frozen, module = "paraph._native")]
pub(crate) struct Call(pub(crate) paraph::Call);

#[pyclass(frozen, module = "paraph._native")]
pub(crate) struct Grant {
    #[pyo3(get)]
    entry: u64,
    unreported: Mutex<Option<paraph::Grant>>,
}

#[pymethods]
impl Call {
    #[new]
    fn new(
        tool: Option<&str>,
        effects: Vec<String>,
        key: Option<String>,
        cause: Option<u64>,
        retry: bool,
    ) -> PyResult<Self> {
        let first = paraph::Call::from(effects.first().map_or("", String::as_str));
        let call = paraph::Call::new(tool.unwrap_or(&first.tool), effects);
        call.targets().map_err(invalid)?;
        Ok(Self(paraph::Call { key, cause: cause.map(paraph::EntryId), retry, ..call }))
    }

    fn targets(&self) -> PyResult<Vec<&str>> {
        self.0.targets().map_err(invalid)
    }

    fn keyed(&self, key: Option<String>) -> Self {
        Self(paraph::Call { key, ..self.0.clone() })
    }
}

#[pyfunction]
pub(crate) fn seconds(duration: &str) -> PyResult<f64> {
    let duration: paraph::Duration = duration.parse().map_err(invalid)?;
    Ok(std::time::Duration::from(duration).as_secs_f64())
}

/// Only the first report counts.
#[pymethods]
impl Grant {
    fn succeed(&self, py: Python, result: &Bound<PyAny>) -> PyResult<()> {
        let output = digest(result);
        detached(py, None, || self.take().map_or(Ok(()), |grant| grant.succeed(output).map(drop)))
    }

    fn fail(&self, py: Python, error: &Bound<pyo3::types::PyString>) -> PyResult<()> {
        let error = error.to_string_lossy();
        detached(py, None, || self.take().map_or(Ok(()), |grant| grant.fail(error).map(drop)))
    }
}

impl Grant {
    fn take(&self) -> Option<paraph::Grant> {
        self.unreported.lock().ok()?.take()
    }
}

impl From<paraph::Grant> for Grant {
    fn from(grant: paraph::Grant) -> Self {
        Self { entry: grant.entry().0, unreported: Mutex::new(Some(grant)) }
    }
}
