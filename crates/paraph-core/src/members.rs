//! JSON objects with required and optional members, and no others.

use crate::{Duration, Json, Under};

/// Declares structs that refuse unknown members, and leave out those after `?` when empty.
macro_rules! objects {
    ($($(#[$doc:meta])* pub struct $name:ident {
        $($(#[$field_doc:meta])* pub $field:ident: $type:ty,)*
        $(? $($(#[$optional_doc:meta])* pub $optional:ident: $optional_type:ty,)+)?
    })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
            $($(
                $(#[$optional_doc])*
                #[serde(default, skip_serializing_if = "crate::members::Optional::is_absent")]
                pub $optional: $optional_type,
            )+)?
        }
    )+};
}
pub(crate) use objects;

/// A member that is left out of JSON when it says nothing.
pub(crate) trait Optional {
    fn is_absent(&self) -> bool;
}

impl<T> Optional for Option<T> {
    fn is_absent(&self) -> bool {
        self.is_none()
    }
}

impl<T> Optional for Vec<T> {
    fn is_absent(&self) -> bool {
        self.is_empty()
    }
}

macro_rules! absent_when_default {
    ($($type:ty),+) => {$(
        impl Optional for $type {
            fn is_absent(&self) -> bool {
                *self == Self::default()
            }
        }
    )+};
}
absent_when_default!(bool, usize, Json, Under, Duration);
