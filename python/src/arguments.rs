//! Python values as they are recorded.
//!
//! The built-in types are read here. `paraph._values.simplify` turns any other into one of those.

use std::collections::BTreeMap;

use paraph::{Content, Json, Printable, limits};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PyString, PyTuple, PyType,
};

use crate::error::raise;

/// Values in one call's arguments. A structure that shares its parts can stand for any number.
const VALUES: usize = 1_000_000;

static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
static SIMPLIFY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// A call's arguments, by name, as they were at one moment.
#[pyclass(frozen, module = "paraph._native")]
pub(crate) struct Arguments {
    pub(crate) json: Json,
    /// Whether nothing in the originals can change.
    #[pyo3(get)]
    are_fixed: bool,
}

#[derive(Default)]
struct Reader {
    values: usize,
    may_change: bool,
}

/// Why a value cannot be recorded, and the way down to it, from the inside out.
struct Flaw {
    why: String,
    path: Vec<String>,
}

#[pymethods]
impl Arguments {
    #[new]
    fn new(named: &Bound<PyDict>) -> PyResult<Self> {
        let mut reader = Reader::default();
        match reader.members(named, 0) {
            Ok(_) if named.is_empty() => Ok(Self { json: Json::Null, are_fixed: true }),
            Ok(json) => Ok(Self { json, are_fixed: !reader.may_change }),
            Err(Flaw { why, path }) => {
                let path: Vec<_> = path.into_iter().rev().take(8).collect();
                let message = format!(
                    "the argument `{}` cannot be recorded: {}",
                    Printable(path.join(".")),
                    Printable(why)
                );
                Err(raise(named.py(), "Unrecordable", (message,)))
            }
        }
    }

    fn __str__(&self) -> String {
        self.json.to_string()
    }
}

/// The digest of a tool's result: of text and bytes as they are, else of its JSON, if it has any.
pub(crate) fn digest(value: &Bound<PyAny>) -> Option<Content> {
    if let Ok(text) = value.cast::<PyString>() {
        return text.to_str().ok().map(|text| Content::of(text.as_bytes()));
    }
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Some(Content::of(bytes.as_bytes()));
    }
    let json = Reader::default().value(value, 0).ok().filter(|json| !json.is_null())?;
    Some(Content::of(json.to_string().as_bytes()))
}

impl Reader {
    fn value(&mut self, value: &Bound<PyAny>, depth: usize) -> Result<Json, Flaw> {
        self.values += 1;
        if depth >= limits::JSON_DEPTH {
            return Err(Flaw::new(format!("it holds itself, or is nested over {depth} deep")));
        }
        if self.values > VALUES {
            return Err(Flaw::new(format!("there are more than {VALUES} values in all")));
        }
        let py = value.py();
        Ok(if let Ok(text) = value.cast_exact::<PyString>() {
            Json::String(text.to_str()?.to_owned())
        } else if value.is_none() {
            Json::Null
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            Json::Bool(flag.is_true())
        } else if value.is_exact_instance_of::<PyInt>()
            || value.is_exact_instance_of::<PyFloat>()
            || value.get_type().is(DECIMAL.import(py, "decimal", "Decimal")?)
        {
            // Python writes each finite one as JSON does, with the digits that a person expects.
            let digits = value.str()?.to_str()?.to_owned();
            if digits.contains(['n', 'N']) {
                return Err(Flaw::new(format!("{digits} is not a finite number")));
            }
            Json::Number(digits)
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            let Content { sha256, size } = Content::of(bytes.as_bytes());
            let (sha256, size) = (Json::String(sha256.to_string()), Json::Number(size.to_string()));
            Json::object([("sha256", sha256), ("size", size)])
        } else if let Ok(members) = value.cast_exact::<PyDict>() {
            self.may_change = true;
            self.members(members, depth)?
        } else if value.is_exact_instance_of::<PyList>() || value.is_exact_instance_of::<PyTuple>()
        {
            self.may_change |= value.is_exact_instance_of::<PyList>();
            Json::Array(self.items(value, depth)?)
        } else if value.is_exact_instance_of::<PyFrozenSet>() {
            // A set's own order differs from one process to the next.
            let mut items = self.items(value, depth)?;
            items.sort_by_cached_key(Json::to_string);
            Json::Array(items)
        } else {
            self.may_change = true;
            self.value(&SIMPLIFY.import(py, "paraph._values", "simplify")?.call1((value,))?, depth)?
        })
    }

    fn items(&mut self, items: &Bound<PyAny>, depth: usize) -> Result<Vec<Json>, Flaw> {
        let read = |(place, item): (usize, PyResult<_>)| {
            self.value(&item?, depth + 1).map_err(|flaw| flaw.within(place))
        };
        items.try_iter()?.enumerate().map(read).collect()
    }

    fn members(&mut self, members: &Bound<PyDict>, depth: usize) -> Result<Json, Flaw> {
        let mut read = BTreeMap::new();
        // A copy, since another thread may run while a value is simplified.
        for (key, value) in members.copy()? {
            let (Json::String(name) | Json::Number(name)) = self.value(&key, depth + 1)? else {
                return Err(Flaw::new("it has a key that is neither text nor a number".to_owned()));
            };
            let value = self.value(&value, depth + 1).map_err(|flaw| flaw.within(&name))?;
            if read.contains_key(&name) {
                return Err(Flaw::new(format!("two of its keys are both written {name}")));
            }
            read.insert(name, value);
        }
        Ok(Json::Object(read))
    }
}

impl Flaw {
    fn new(why: String) -> Self {
        Self { why, path: vec![] }
    }

    fn within(mut self, step: impl ToString) -> Self {
        self.path.push(step.to_string());
        self
    }
}

impl From<PyErr> for Flaw {
    fn from(error: PyErr) -> Self {
        Self::new(Python::attach(|py| error.value(py).to_string()))
    }
}
