//! Rust's errors as the exceptions of `paraph._errors`.

use std::fmt::Display;

use paraph::{CallError, Client, ClientError, Error, Fault, Stopped};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use serde::Serialize;

pub(crate) fn raise<'py>(py: Python<'py>, class: &str, args: impl PyCallArgs<'py>) -> PyErr {
    let made = py.import("paraph._errors").and_then(|errors| errors.getattr(class)?.call1(args));
    made.map_or_else(|error| error, PyErr::from_value)
}

pub(crate) fn invalid(why: impl Display) -> PyErr {
    Python::attach(|py| raise(py, "Invalid", (why.to_string(),)))
}

/// Does `work` without the interpreter. With a `client`, a refusal comes with its receipt.
pub(crate) fn detached<T: Send>(
    py: Python,
    client: Option<&Client>,
    work: impl Send + FnOnce() -> Result<T, Error>,
) -> PyResult<T> {
    let stopped = match py.detach(work) {
        Ok(value) => return Ok(value),
        Err(Error::Stopped(stopped)) => stopped,
        Err(Error::Client(ClientError::Denied(answer))) => {
            Stopped::Denied { entry: answer.entry, reason: answer.reason }
        }
        Err(Error::Client(ClientError::Fault(Fault::Denied(reason)))) => {
            Stopped::Denied { entry: None, reason }
        }
        Err(error) => return Err(raise(py, class_of(&error), (error.to_string(),))),
    };
    // Fetched now, since the exception may outlive the kernel or go to another process.
    let receipt = py.detach(|| client?.receipt(stopped.entry()?).ok()).map(|(it, _)| json(&it));
    let (class, reason) = match &stopped {
        Stopped::Denied { reason, .. } => ("Denied", reason.clone()),
        Stopped::Held { reason, .. } => ("Held", reason.clone()),
        Stopped::Repeat { stage, .. } => ("Repeat", stage.to_string()),
    };
    let entry = stopped.entry().map(|entry| entry.0);
    Err(raise(py, class, (stopped.to_string(), reason, entry, receipt, stopped.for_model())))
}

/// No type that is shown has a map whose keys are not strings, so this cannot fail.
pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn class_of(error: &Error) -> &'static str {
    match error {
        Error::Call(CallError::Arguments(_)) => "Unrecordable",
        Error::Audit(_) | Error::Refused { .. } => "Unsound",
        Error::Call(_)
        | Error::Invalid(_)
        | Error::Policy(_)
        | Error::Token(_)
        | Error::NotAHold(_)
        | Error::Client(ClientError::BadUrl { .. } | ClientError::Fault(Fault::Malformed(_))) => {
            "Invalid"
        }
        Error::Client(
            ClientError::Unreachable { .. }
            | ClientError::Closed
            | ClientError::Forked
            | ClientError::Fault(Fault::Unavailable(_)),
        ) => "Unavailable",
        _ => "Error",
    }
}
