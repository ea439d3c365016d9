//! A model's metadata and tensors, from however many files it is stored in.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use indexmap::map::Entry;

use super::error::{Cause, Error};
use super::header::{Metadata, StoredTensor};
use super::shard::{Bytes, Shard};
use super::tensor::Layout;
use super::{OpenFile, TensorView, Value, split, suggest};

/// A GGUF model. Its header is parsed and checked up front; its tensors stay in their files.
pub struct Gguf {
    version: u32,
    metadata: Metadata,
    tensors: IndexMap<String, Location>,
    files: Vec<Bytes>,
    paths: Vec<PathBuf>,
}

struct Location {
    layout: Layout,
    file: usize,
    range: Range<usize>,
}

impl Gguf {
    /// Opens the model at `path`. Given any shard of a split model, opens all of them.
    ///
    /// If a file is changed or cut short while this is alive, [`TensorView::read`] fails. Deleting
    /// the files, or renaming others over them, is harmless on Unix.
    ///
    /// # Errors
    ///
    /// If a file can't be opened, is not valid GGUF, is over one of [the module's](super) limits,
    /// or is not the shard that its name says.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::join(split::open_all(path.as_ref())?)
    }

    /// Reads a model that is embedded in the program. `bytes` may have any alignment; they are
    /// copied if that is what it takes to align the tensors.
    ///
    /// # Errors
    ///
    /// As for [`Gguf::open`], and if `bytes` are only one shard of a model.
    pub fn from_static(bytes: &'static [u8]) -> Result<Self, Error> {
        let shard = Shard::from_static(bytes)?;
        match split::Place::of(&shard)? {
            Some(_) => Err(Cause::EmbeddedShard.into()),
            None => Self::join(vec![shard]),
        }
    }

    /// The version of the format: 2 or 3.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The model's files in order: several if it is split, none if it is embedded.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The keys and their values, in the file's order.
    ///
    /// A split model has those of its first shard, less the three `split.*` keys that number the
    /// shards: they would be false of any file that the metadata were copied to.
    pub fn metadata(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.metadata.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The value of the metadata entry `key`, if there is one.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.get(key)
    }

    /// Every tensor, in the order of the files.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = TensorView<'_>> {
        self.tensors.iter().map(|(name, location)| self.view(name, location))
    }

    /// The tensor called `name`, if there is one. Even a miss takes constant time.
    pub fn find(&self, name: &str) -> Option<TensorView<'_>> {
        self.tensors.get_key_value(name).map(|(name, location)| self.view(name, location))
    }

    /// The tensor called `name`.
    ///
    /// # Errors
    ///
    /// If there is none. The message suggests names that exist.
    pub fn tensor(&self, name: &str) -> Result<TensorView<'_>, Error> {
        self.find(name).ok_or_else(|| self.no_such_tensor(name))
    }

    fn join(mut shards: Vec<Shard>) -> Result<Self, Error> {
        let version = shards[0].header.version;
        let mut metadata = std::mem::take(&mut shards[0].header.metadata);
        if shards.len() > 1 {
            metadata.retain(|key, _| !split::KEYS.contains(&key.as_str()));
        }

        let (mut tensors, mut files, mut paths) = (IndexMap::new(), Vec::new(), Vec::new());
        for (file, Shard { bytes, header }) in shards.into_iter().enumerate() {
            let path = bytes.file().map(OpenFile::path);
            for StoredTensor { name, layout, range } in header.tensors {
                match tensors.entry(name) {
                    Entry::Vacant(slot) => slot.insert(Location { layout, file, range }),
                    Entry::Occupied(taken) => {
                        let error = Error::from(Cause::Duplicate).in_tensor(taken.key());
                        return Err(error.in_file(path));
                    }
                };
            }
            paths.extend(path.map(Path::to_owned));
            files.push(bytes);
        }
        Ok(Self { version, metadata, tensors, files, paths })
    }

    fn view<'a>(&'a self, name: &'a str, location: &Location) -> TensorView<'a> {
        let (bytes, range) = (&self.files[location.file], location.range.clone());
        let origin = bytes.file().map(|file| (file, range.start));
        TensorView { name, layout: location.layout, data: &bytes.in_memory()[range], origin }
    }

    fn no_such_tensor(&self, name: &str) -> Error {
        let names: Vec<_> = self.tensors.keys().map(String::as_str).collect();
        let cause =
            Cause::NoSuchTensor { name: name.to_owned(), hint: suggest::hint(name, &names) };
        Error::from(cause).in_file(self.paths.first().map(PathBuf::as_path))
    }
}

impl fmt::Debug for Gguf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gguf")
            .field("paths", &self.paths)
            .field("version", &self.version)
            .field("metadata_entries", &self.metadata.len())
            .field("tensors", &self.tensors.len())
            .finish()
    }
}
