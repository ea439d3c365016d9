//! The JSON in a checkpoint, read in memory that is in proportion to it.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use compat::gguf::OpenFile;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, Visitor};

use crate::Result;
use crate::error::refusal;

/// The format's own limit for a header, which serves for an index and a configuration too.
pub const MAX_BYTES: usize = 100_000_000;

/// Reads the JSON file at `path`. The `NaN` and `Infinity` that Python writes become 0.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let file = OpenFile::open(path).map_err(|error| refusal(path, error))?;
    let size = file.size();
    if size > MAX_BYTES {
        return Err(refusal(path, format!("{size} bytes are over the limit of {MAX_BYTES}")));
    }
    let mut text = file.read(0..size).map_err(|error| refusal(path, error))?;
    json_forensics::translate_slice(&mut text);
    // Windows editors may start a text file with a byte-order mark.
    let text = text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&text);
    serde_json::from_slice(text).map_err(|error| refusal(path, error))
}

/// Adds `item` to a list that is being parsed, unless that holds the `most` of `what` already.
pub fn push_within<T, E: de::Error>(
    list: &mut Vec<T>,
    item: T,
    most: usize,
    what: &str,
) -> std::result::Result<(), E> {
    if list.len() == most {
        return Err(E::custom(format_args!("there are more than {most} {what}")));
    }
    list.push(item);
    Ok(())
}

/// An object of at most `MOST` members, in the file's order.
pub struct Members<V, const MOST: usize>(pub Vec<(String, V)>);

impl<'de, V: Deserialize<'de>, const MOST: usize> Deserialize<'de> for Members<V, MOST> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> std::result::Result<Self, D::Error> {
        json.deserialize_map(MembersVisitor(PhantomData))
    }
}

struct MembersVisitor<V, const MOST: usize>(PhantomData<V>);

impl<'de, V: Deserialize<'de>, const MOST: usize> Visitor<'de> for MembersVisitor<V, MOST> {
    type Value = Members<V, MOST>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(
        self,
        mut map: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            push_within(&mut members, member, MOST, "members in an object")?;
        }
        Ok(Members(members))
    }
}
