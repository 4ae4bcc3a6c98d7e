//! Signals, with Python functions as resolvers and extractors.

use std::collections::BTreeMap;
use std::time::Duration;

use paraph::signal::http::Client;
use paraph::signal::inbox::{Inbox, Kept};
use paraph::signal::learn::{Extractor, LearnStore, Observation, Scope, Source};
use paraph::signal::resolve::{Limits, Resolvers};
use paraph::signal::transport::Transports;
use paraph::signal::{Canonical, Code, Envelope, Result};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde_json::Value;

use crate::error::{detached, json, raise};
use crate::identity::Identity;

const TIMEOUT: Duration = Duration::from_secs(15);

#[pyclass(frozen, module = "paraph._native")]
pub(crate) struct Signals(paraph::Signals);

/// A function from bytes to JSON text.
struct PythonExtractor {
    function: Py<PyAny>,
    version: String,
}

/// A signal's listing, and its object.
type Shown = (String, Vec<u8>);

#[pymethods]
impl Signals {
    /// Makes its inbox, so that others can send to it even if its key is not in the home.
    #[new]
    fn new(py: Python, identity: &Identity) -> PyResult<Self> {
        let home = detached(py, None, || identity.0.home().ok_or(paraph::Error::NeedsHome))?;
        let signals = paraph::Signals::new(identity.0.clone(), home.clone());
        run(py, || signals.inbox().map(drop)).map(|()| Self(signals))
    }

    /// `object` is its id, its URI and its bytes.
    fn sign(
        &self,
        py: Python,
        to: &str,
        kind: &str,
        object: (String, String, pyo3::pybacked::PyBackedBytes),
        ttl: u64,
    ) -> PyResult<String> {
        let canonical = Canonical::of(&object.0, &object.1, &object.2);
        run(py, || Ok(self.0.sign(to, kind, canonical, ttl)?.to_indented()))
    }

    fn deliver(
        &self,
        py: Python,
        envelope: &str,
        object: &[u8],
        endpoint: Option<&str>,
    ) -> PyResult<String> {
        run(py, || {
            let envelope = Envelope::parse(envelope.as_bytes())?;
            match endpoint {
                None => drop(self.0.deliver(&envelope, object)?),
                Some(endpoint) => {
                    let http = Transports::http(Client::default().allow_loopback())?;
                    http.send(&envelope, endpoint, TIMEOUT)?;
                }
            }
            Ok(envelope.id.clone())
        })
    }

    fn receive(
        &self,
        py: Python,
        envelope: &[u8],
        functions: BTreeMap<String, Py<PyAny>>,
    ) -> PyResult<Shown> {
        run(py, || {
            let mut resolvers = Resolvers::default();
            for (scheme, function) in functions {
                resolvers.register(&scheme, move |uri: &str, _: Limits| {
                    Python::attach(|py| {
                        let object = function.bind(py).call1((uri,))?;
                        Ok(object.cast::<PyBytes>()?.as_bytes().to_vec())
                    })
                    .map_err(|error: PyErr| Code::ResolverPluginFailed.because(error))
                })?;
            }
            let signal = self.0.receive(Envelope::parse(envelope)?, resolvers)?;
            show(&self.0.inbox()?, &signal)
        })
    }

    fn lease(&self, py: Python, seconds: u64) -> PyResult<Option<(Shown, String)>> {
        run(py, || {
            let inbox = self.0.inbox()?;
            let lease = self.0.lease(&inbox, seconds)?;
            lease.map(|lease| Ok((show(&inbox, &lease.signal)?, lease.token))).transpose()
        })
    }

    fn consume(&self, py: Python, id: &str, lease: Option<&str>) -> PyResult<bool> {
        run(py, || self.0.inbox()?.consume(id, lease))
    }

    fn release(&self, py: Python, id: &str, lease: &str) -> PyResult<bool> {
        run(py, || self.0.inbox()?.release(id, lease))
    }

    fn observe(
        &self,
        py: Python,
        project: &str,
        id: &str,
        function: Py<PyAny>,
        version: String,
    ) -> PyResult<String> {
        let extractor = PythonExtractor { function, version };
        self.learn(py, project, |store, scope, inbox| store.observe(scope, inbox, id, &extractor))
    }

    fn observations(&self, py: Python, project: &str, history: bool) -> PyResult<String> {
        let list = if history { LearnStore::history } else { LearnStore::current };
        self.learn(py, project, |store, scope, _| list(store, scope))
    }

    fn correct(&self, py: Python, project: &str, id: &str, claim: &str) -> PyResult<String> {
        self.learn(py, project, |store, scope, _| {
            Ok(vec![store.correct(scope, id, claim, &scope.recipient)?])
        })
    }

    fn assess(&self, py: Python, project: &str, id: &str, withdraw: bool) -> PyResult<String> {
        let assess = if withdraw { LearnStore::withdraw } else { LearnStore::dispute };
        self.learn(py, project, |store, scope, _| {
            Ok(vec![assess(store, scope, id, &scope.recipient)?])
        })
    }
}

impl Signals {
    fn learn(
        &self,
        py: Python,
        project: &str,
        work: impl Send + FnOnce(&mut LearnStore, &Scope, &Inbox) -> Result<Vec<Observation>>,
    ) -> PyResult<String> {
        run(py, || {
            let (inbox, (mut store, scope)) = (self.0.inbox()?, self.0.observations(project)?);
            let (observations, kept) = (work(&mut store, &scope, &inbox)?, inbox.digests()?);
            Ok(json(&Vec::from_iter(observations.iter().map(|it| it.report(&kept)))))
        })
    }
}

impl Extractor for PythonExtractor {
    fn version(&self) -> &str {
        &self.version
    }

    fn extract(&self, source: Source) -> Result<Value> {
        let text: PyResult<String> =
            Python::attach(|py| self.function.bind(py).call1((source.bytes,))?.extract());
        let text = text.map_err(|error| Code::LearnExtractorInvalid.because(error))?;
        serde_json::from_str(&text).map_err(|error| Code::LearnExtractorInvalid.because(error))
    }
}

fn show(inbox: &Inbox, signal: &Kept) -> Result<Shown> {
    Ok((json(&signal.report()), inbox.bytes(signal)?))
}

fn run<T: Send>(py: Python, work: impl Send + FnOnce() -> Result<T>) -> PyResult<T> {
    py.detach(work).map_err(|error| raise(py, "BadSignal", (error.code.as_str(), error.message)))
}
