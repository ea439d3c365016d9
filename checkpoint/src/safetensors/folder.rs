//! Which files in a folder make up a model.
//!
//! A large model is divided into shards such as `model-00001-of-00003.safetensors`, and
//! `model.safetensors.index.json` says which of them holds each tensor.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use compat::gguf::{MAX_TENSORS, quoted};
use serde::Deserialize;

use crate::Result;
use crate::error::refusal;
use crate::json::{self, Members};

pub const EXTENSION: &str = ".safetensors";
pub const INDEX_EXTENSION: &str = ".index.json";
/// The most that five digits number.
const MAX_SHARDS: usize = 99_999;
/// What file systems allow.
const MAX_FILE_NAME_BYTES: usize = 255;

/// The files of one model, not all of which need exist.
#[derive(Default)]
pub struct Files {
    pub shards: Vec<PathBuf>,
    /// If there is an index, its tensors, each with the position of its shard.
    pub listed: Option<Vec<(String, usize)>>,
    /// Each index that was read, even if it turned out to be another model's.
    pub indexes: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: Members<String, MAX_TENSORS>,
}

impl Files {
    /// Those of the one model in `folder`. Hugging Face's own names come first, as they do for its loader.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let names = names_in(folder)?;
        let models = |kind: fn(&str) -> bool| -> Vec<&String> {
            let mut models: Vec<_> = names.iter().filter(|name| kind(name)).collect();
            models.dedup_by_key(|name| ShardName::of(name).map_or(name.as_str(), |name| name.stem));
            models
        };
        let choices: [fn(&str) -> bool; _] = [
            |name| name == "model.safetensors",
            |name| name == "model.safetensors.index.json",
            is_index,
            |name| ends_with(name, EXTENSION),
        ];
        match choices.into_iter().map(models).find(|models| !models.is_empty()).as_deref() {
            Some([only]) if is_index(only) => Self::of_index(&folder.join(only)),
            Some([only]) => Ok(Self::numbered_like(&folder.join(only))),
            Some([one, other, ..]) => Err(refusal(
                folder,
                format!("it holds several models, such as {one:?} and {other:?}; name one"),
            )),
            _ => Err(refusal(folder, why_no_model(&names))),
        }
    }

    /// Those that the index at `path` names.
    pub fn of_index(path: &Path) -> Result<Self> {
        let Index { weight_map: Members(tensors) } = json::read(path)?;
        let names: BTreeSet<_> = tensors.iter().map(|(_, shard)| shard).collect();
        let names: Vec<_> = names.into_iter().cloned().collect();
        if !(1..=MAX_SHARDS).contains(&names.len()) {
            let count = names.len();
            return Err(refusal(path, format!("it names {count} shards, not 1 to {MAX_SHARDS}")));
        }
        // A download must not be able to point at the user's other files.
        let is_plain = |name: &str| {
            name.len() <= MAX_FILE_NAME_BYTES && Path::new(name).file_name() == Some(name.as_ref())
        };
        if let Some(name) = names.iter().find(|name| !is_plain(name)) {
            return Err(refusal(path, format!("the shard {} is no file beside it", quoted(name))));
        }
        let position = |(tensor, shard)| (tensor, names.partition_point(|name| *name < shard));
        Ok(Self {
            shards: names.iter().map(|name| path.with_file_name(name)).collect(),
            listed: Some(tensors.into_iter().map(position).collect()),
            indexes: vec![path.into()],
        })
    }

    /// Those of the model that the file at `path` is, or is a shard of.
    pub fn around(path: &Path) -> Result<Self> {
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        let (mut files, mut indexes) = (Self::numbered_like(path), Vec::new());
        for name in names_in(folder)?.iter().filter(|name| is_index(name)) {
            let index = path.with_file_name(name);
            let listed = Self::of_index(&index)?;
            indexes.push(index);
            if listed.shards.iter().any(|shard| shard == path) {
                files = listed;
                break;
            }
        }
        Ok(Self { indexes, ..files })
    }

    /// `path`, and any other shards that its name tells of.
    fn numbered_like(path: &Path) -> Self {
        let name = path.file_name().and_then(|name| ShardName::of(name.to_str()?));
        let all = name.iter().flat_map(ShardName::all).map(|name| path.with_file_name(name));
        let shards: BTreeSet<_> = all.chain([path.to_owned()]).collect();
        Self { shards: shards.into_iter().collect(), ..Self::default() }
    }
}

/// `STEM-00001-of-00003.safetensors`, with any number of digits.
struct ShardName<'a> {
    stem: &'a str,
    digits: usize,
    count: usize,
    /// All that follows `-of-`.
    ending: &'a str,
}

impl<'a> ShardName<'a> {
    fn of(name: &'a str) -> Option<Self> {
        let (start, ending) = name.rsplit_once("-of-")?;
        let (stem, number) = start.rsplit_once('-')?;
        let count = ending.split('.').next()?.parse().ok()?;
        let is_shard = number.parse::<usize>().ok()? <= count && count <= MAX_SHARDS;
        is_shard.then_some(Self { stem, digits: number.len(), count, ending })
    }

    fn all(&self) -> impl Iterator<Item = String> {
        let &Self { stem, digits, count, ending } = self;
        (1..=count).map(move |number| format!("{stem}-{number:0digits$}-of-{ending}"))
    }
}

/// Whether `name` ends with `ending`, which is in lower case, in any case.
pub fn ends_with(name: &str, ending: &str) -> bool {
    name.to_ascii_lowercase().ends_with(ending)
}

/// PyTorch's files have indexes too.
fn is_index(name: &str) -> bool {
    ends_with(name, &format!("{EXTENSION}{INDEX_EXTENSION}"))
}

/// In order, and without hidden ones: macOS leaves a `._NAME` beside each file on some disks.
fn names_in(folder: &Path) -> Result<BTreeSet<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let names = fs::read_dir(folder).and_then(|entries| entries.map(name).collect());
    let mut names: BTreeSet<String> = names.map_err(|error| refusal(folder, error))?;
    names.retain(|name| !name.starts_with('.'));
    Ok(names)
}

fn why_no_model(names: &BTreeSet<String>) -> String {
    let first = |endings: &[&str]| {
        names.iter().find(|name| endings.iter().any(|ending| ends_with(name, ending)))
    };
    let remedy = match (first(&[".gguf"]), first(&[".bin", ".pt", ".pth"])) {
        (Some(gguf), _) => format!("; for GGUF, name the file, such as {gguf:?}"),
        (_, Some(pickle)) => format!("; PyTorch's own files, such as {pickle:?}, are not read"),
        _ => String::new(),
    };
    format!("the folder holds no {EXTENSION} model{remedy}")
}
