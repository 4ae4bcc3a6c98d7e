//! `paraph._native`: carries values and errors between Python and the `paraph` crate.
//!
//! It decides nothing, and it lets go of the interpreter for whatever may block. Results cross as
//! the JSON that the command line prints.

mod arguments;
mod error;
mod guard;
mod identity;
mod kernel;
mod signals;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::arguments::Arguments;
    #[pymodule_export]
    use crate::guard::{Call, Grant, seconds};
    #[pymodule_export]
    use crate::identity::Identity;
    #[pymodule_export]
    use crate::kernel::{Kernel, inherited_descriptors, verify};
    #[pymodule_export]
    use crate::signals::Signals;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
