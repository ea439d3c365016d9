//! A model's tensors, in whichever of its shards they lie.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use compat::gguf::{TensorView, quoted};

use super::Safetensors;
use super::folder::{self, EXTENSION, Files, INDEX_EXTENSION};
use crate::error::refusal;
use crate::{Error, Result};

/// A model of one `.safetensors` file or of several.
pub struct Checkpoint {
    /// As the user named it.
    path: PathBuf,
    shards: Vec<Shard>,
    /// The position of each tensor's shard, as the index or else the shard itself says.
    places: HashMap<String, usize>,
    /// Whether `places` tells of absent shards' tensors too.
    has_index: bool,
    indexes: Vec<PathBuf>,
}

enum Shard {
    Open(Safetensors),
    Absent { path: PathBuf, reason: String },
}

impl Checkpoint {
    /// Whether `path` is a folder, or is named as a `.safetensors` file or an index is.
    pub fn is_at(path: &Path) -> bool {
        path.is_dir() || is_named(path, EXTENSION) || is_named(path, INDEX_EXTENSION)
    }

    /// Opens a model's folder or its index, and then all shards must be there. Or opens any one shard, and
    /// then the others are only missed when they are needed: people download just one to try a layer.
    pub fn open(path: &Path) -> Result<Self> {
        let (mut given, Files { shards, listed, indexes }) = if path.is_dir() {
            (None, Files::in_folder(path)?)
        } else if is_named(path, INDEX_EXTENSION) {
            (None, Files::of_index(path)?)
        } else {
            (Some(Safetensors::open(path)?), Files::around(path)?)
        };
        let needs_all = given.is_none();
        let open = |shard: PathBuf| match given
            .take_if(|_| shard == path)
            .map_or_else(|| Safetensors::open(&shard), Ok)
        {
            Ok(file) => Ok(Shard::Open(file)),
            Err(Error::File { path, reason }) if !needs_all => Ok(Shard::Absent { path, reason }),
            Err(error) => Err(error),
        };
        let shards: Vec<_> = shards.into_iter().map(open).collect::<Result<_>>()?;
        let (has_index, places) = (listed.is_some(), places(&shards, listed.unwrap_or_default())?);
        Ok(Self { path: path.into(), shards, places, has_index, indexes })
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path of the file called `name` in its folder.
    pub(crate) fn beside(&self, name: &str) -> PathBuf {
        self.shards[0].path().with_file_name(name)
    }

    /// Each index that was read, and every shard.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.indexes.iter().map(PathBuf::as_path).chain(self.shards.iter().map(Shard::path))
    }

    /// Each shard, or why it can't be read.
    pub fn shards(&self) -> impl Iterator<Item = Result<&Safetensors>> {
        self.shards.iter().map(Shard::file)
    }

    /// Whether it is known to have a tensor of this name.
    pub fn has(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    /// The tensor with this name, or `None` if it is certain that there is none.
    pub fn find(&self, name: &str) -> Result<Option<TensorView<'_>>> {
        let needs = |verb: &str, absence: Error| {
            refusal(&self.path, format!("tensor {} {verb} in {absence}", quoted(name)))
        };
        let Some(&place) = self.places.get(name) else {
            let absence = if self.has_index { None } else { self.shards().find_map(Result::err) };
            return absence.map_or(Ok(None), |absence| Err(needs("may be", absence)));
        };
        let file = self.shards[place].file().map_err(|absence| needs("is", absence))?;
        let lacking = || format!("it has no tensor {}, but the index says so", quoted(name));
        file.find(name)?.map(Some).ok_or_else(|| refusal(file.path(), lacking()))
    }

    /// The tensor with this name.
    pub fn tensor(&self, name: &str) -> Result<TensorView<'_>> {
        let missing = || refusal(&self.path, format!("it has no tensor {}", quoted(name)));
        self.find(name)?.ok_or_else(missing)
    }
}

impl Shard {
    fn path(&self) -> &Path {
        match self {
            Self::Open(file) => file.path(),
            Self::Absent { path, .. } => path,
        }
    }

    fn file(&self) -> Result<&Safetensors> {
        match self {
            Self::Open(file) => Ok(file),
            Self::Absent { path, reason } => Err(refusal(path, reason)),
        }
    }
}

fn is_named(path: &Path, ending: &str) -> bool {
    folder::ends_with(&path.to_string_lossy(), ending)
}

/// Where the index puts the tensors that are `listed`, and where any others are found.
fn places(shards: &[Shard], listed: Vec<(String, usize)>) -> Result<HashMap<String, usize>> {
    let (mut places, mut unlisted) = (HashMap::from_iter(listed), HashMap::new());
    for (place, shard) in shards.iter().enumerate() {
        let Shard::Open(file) = shard else { continue };
        for entry in file.entries().iter().filter(|entry| !places.contains_key(&entry.name)) {
            if let Some(other) = unlisted.insert(entry.name.clone(), place) {
                let (name, other) = (quoted(&entry.name), shards[other].path().display());
                return Err(refusal(file.path(), format!("tensor {name} is in {other} as well")));
            }
        }
    }
    places.extend(unlisted);
    Ok(places)
}
