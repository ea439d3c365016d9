//! Typed reads of a file's metadata, with errors that name the key.

use compat::gguf::{Gguf, Value};

use crate::{Error, Result};

/// The entry `key` as `convert` reads it, if the file has one. `expected` names what that accepts.
pub fn optional<'a, T>(
    file: &'a Gguf,
    key: &str,
    expected: &str,
    convert: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>> {
    let malformed = || Error::metadata(key, format!("is not {expected}"));
    file.get(key).map(|value| convert(value).ok_or_else(malformed)).transpose()
}

/// Like [`optional`], for an entry that must be there.
pub fn required<'a, T>(
    file: &'a Gguf,
    key: &str,
    expected: &str,
    convert: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T> {
    optional(file, key, expected, convert)?.ok_or_else(|| Error::metadata(key, "is missing"))
}
