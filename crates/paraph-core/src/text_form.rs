//! Values that travel as one JSON string and are checked as they are parsed.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use crate::Printable;

/// Text that is not in the form that its type requires.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not {expected}", Printable(.found))]
pub struct Invalid {
    found: String,
    expected: &'static str,
}

impl Invalid {
    /// `expected` completes the sentence "… is not".
    pub fn new(found: &str, expected: &'static str) -> Self {
        Self { found: found.chars().take(100).collect(), expected }
    }
}

/// Gives serde the type's `Display` and `FromStr`.
#[macro_export]
macro_rules! serde_as_text {
    ($($type:ty),+) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::ParseVisitor::default())
            }
        }
    )+};
}

#[doc(hidden)]
pub struct ParseVisitor<T>(PhantomData<T>);

impl<T> Default for ParseVisitor<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: FromStr<Err: fmt::Display>> serde::de::Visitor<'_> for ParseVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Writes lower-case hex without allocating.
pub(crate) fn write_hex<const N: usize>(bytes: &[u8; N], f: &mut fmt::Formatter) -> fmt::Result {
    f.write_str(hex::Buffer::<N>::new().format(bytes))
}

/// Lower case only: a value has one spelling, so what is signed is what was sent.
pub(crate) fn parse_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let bytes = hex::decode_to_array(text).ok()?;
    (hex::Buffer::<N>::new().format(&bytes) == text).then_some(bytes)
}

/// An enum whose values are single words, in JSON and on the command line alike.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* pub enum $name:ident($expected:literal) {
        $($(#[$value_doc:meta])* $value:ident = $word:literal,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$value_doc])* $value,)+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$value => $word,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, $crate::Invalid> {
                match text {
                    $($word => Ok(Self::$value),)+
                    _ => Err($crate::Invalid::new(text, $expected)),
                }
            }
        }

        $crate::serde_as_text!($name);
    };
}
