//! Finding all the shards of a model that llama.cpp's `gguf-split` has divided.
//!
//! Each shard is a whole GGUF file named `NAME-00001-of-00003.gguf`. Three keys in each tell its
//! place, and only the first has the model's own metadata.

use std::fmt;
use std::path::{Path, PathBuf};

use super::error::{Cause, Error};
use super::header::Metadata;
use super::shard::Shard;

const INDEX_KEY: &str = "split.no";
const SHARDS_KEY: &str = "split.count";
const TENSORS_KEY: &str = "split.tensors.count";

/// The keys that describe the files, not the model.
pub(super) const KEYS: [&str; 3] = [INDEX_KEY, SHARDS_KEY, TENSORS_KEY];

/// What a shard says of its place in the model.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    /// From 0, although file names count from 1.
    index: u16,
    shards: u16,
    /// The total over all shards.
    tensors: u64,
}

impl Place {
    /// `None` for a file that is a whole model.
    pub fn of(shard: &Shard) -> Result<Option<Self>, Error> {
        Self::parse(&shard.header.metadata).map_err(|error| error.in_file(shard.path()))
    }

    fn parse(metadata: &Metadata) -> Result<Option<Self>, Error> {
        if !metadata.contains_key(SHARDS_KEY) {
            return Ok(None);
        }
        let shards = integer(metadata, SHARDS_KEY, "an integer from 0 to 65535", |_| true)?;
        // Merging shards leaves the key behind, with a count of 0.
        if shards <= 1 {
            return Ok(None);
        }
        let index = integer(metadata, INDEX_KEY, "an index below split.count", |&i| i < shards)?;
        let tensors = integer(metadata, TENSORS_KEY, "the model's count of tensors", |_| true)?;
        Ok(Some(Self { index, shards, tensors }))
    }

    fn file_suffix(self) -> String {
        format!("-{:05}-of-{:05}.gguf", self.index + 1, self.shards)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, shards, tensors } = self;
        write!(f, "shard {} of {shards} of a model with {tensors} tensors", index + 1)
    }
}

/// Opens the file at `path` and any other shards of its model, in order.
pub(super) fn open_all(path: &Path) -> Result<Vec<Shard>, Error> {
    let given = Shard::open(path)?;
    let Some(place) = Place::of(&given)? else { return Ok(vec![given]) };
    let refuse = |cause| Error::from(cause).in_file(path);

    let suffix = place.file_suffix();
    let model_name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&suffix));
    let model_name = model_name.ok_or_else(|| refuse(Cause::ShardName(suffix.clone())))?;
    let open = |index| {
        let place = Place { index, ..place };
        open_expecting(path.with_file_name(format!("{model_name}{}", place.file_suffix())), place)
    };
    let others = (0..place.shards).filter(|&index| index != place.index);
    let mut shards = others.map(open).collect::<Result<Vec<_>, _>>()?;
    shards.insert(place.index.into(), given);

    let found: usize = shards.iter().map(|shard| shard.header.tensors.len()).sum();
    if found as u64 != place.tensors {
        return Err(refuse(Cause::ShardTensorCount { declared: place.tensors, found }));
    }
    Ok(shards)
}

fn open_expecting(path: PathBuf, expected: Place) -> Result<Shard, Error> {
    let refuse = |cause| Error::from(cause).in_file(path.as_path());
    if let Ok(false) = path.try_exists() {
        return Err(refuse(Cause::MissingShard { shard: expected.to_string() }));
    }
    let shard = Shard::open(&path)?;
    let found = match Place::of(&shard)? {
        Some(place) if place == expected => return Ok(shard),
        Some(place) => place.to_string(),
        None => "not part of a split model".to_owned(),
    };
    Err(refuse(Cause::WrongShard { expected: expected.to_string(), found }))
}

fn integer<T: TryFrom<u64>>(
    metadata: &Metadata,
    key: &str,
    requirement: &'static str,
    acceptable: impl FnOnce(&T) -> bool,
) -> Result<T, Error> {
    let number = metadata.get(key).and_then(|value| T::try_from(value.as_u64()?).ok());
    number.filter(acceptable).ok_or_else(|| Error::from(Cause::MustBe(requirement)).in_key(key))
}
