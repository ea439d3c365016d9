//! What can go wrong with a GGUF file, and how it is told.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::format::{MAX_ARRAY_DEPTH, MAX_RANK};
use crate::DType;

/// Why a file can't be read, a tensor can't be found, or something can't be written.
///
/// It displays as one line: the file, the entry in it, and the cause.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    path: Option<PathBuf>,
    entry: Option<String>,
    cause: Cause,
}

/// The broad reason for an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, which may be a shard of the one asked for, could not be opened or read.
    Io,
    /// The data breaks a rule of the format.
    Invalid,
    /// The data may be valid, but has a version, a type or a size that is not supported.
    Unsupported,
    /// No tensor has the name asked for.
    NoSuchTensor,
}

impl Error {
    /// The broad reason.
    pub fn kind(&self) -> ErrorKind {
        use Cause::*;
        match self.0.cause {
            Io(_) | MissingShard { .. } => ErrorKind::Io,
            BigEndian
            | Version1
            | UnknownVersion(_)
            | UnknownDType(_)
            | OverLimit { .. }
            | NestedTooDeep
            | NestedArray
            | EmbeddedShard => ErrorKind::Unsupported,
            NoSuchTensor { .. } => ErrorKind::NoSuchTensor,
            _ => ErrorKind::Invalid,
        }
    }

    /// The file at fault, if there is one.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    pub(super) fn in_file<'a>(mut self, path: impl Into<Option<&'a Path>>) -> Self {
        self.0.path = path.into().map(Path::to_owned);
        self
    }

    pub(super) fn in_key(mut self, key: &str) -> Self {
        self.0.entry = Some(format!("key {}", quoted(key)));
        self
    }

    pub(super) fn in_tensor(mut self, name: &str) -> Self {
        self.0.entry = Some(format!("tensor {}", quoted(name)));
        self
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self(Box::new(Details { path: None, entry: None, cause }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { path, entry, cause } = &*self.0;
        if let Some(path) = path {
            write!(f, "{}: ", path.display())?;
        }
        if let Some(entry) = entry {
            write!(f, "{entry}: ")?;
        }
        cause.fmt(f)
    }
}

// The message already has the cause in it, so a `source` would make reports say it twice.
impl std::error::Error for Error {}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{0}")]
    Io(io::Error),
    #[error("not a GGUF file: it is empty")]
    Empty,
    #[error("not a GGUF file: it starts with \"{}\"", .0.escape_ascii())]
    NotGguf(Vec<u8>),
    #[error("big-endian GGUF files are not supported")]
    BigEndian,
    #[error("GGUF version 1 is not supported; convert the model again")]
    Version1,
    #[error("GGUF version {0} is not supported; versions 2 and 3 are")]
    UnknownVersion(u32),
    #[error("the file ends in its header, after {0} bytes; it is truncated or corrupt")]
    HeaderCutShort(usize),
    #[error("{count} {what} can't fit in the {left} bytes left; the file is truncated or corrupt")]
    CountPastEnd { what: &'static str, count: u64, left: usize },
    #[error("{count} {what} are over the limit of {limit}")]
    OverLimit { what: &'static str, count: usize, limit: usize },

    #[error("the name {} is not UTF-8", quoted(.0))]
    NameNotUtf8(String),
    #[error("a name can't hold a NUL character")]
    NulInName,
    #[error("a key can't be empty")]
    EmptyKey,
    #[error("the name is used twice")]
    Duplicate,
    #[error("unknown value type {0}")]
    UnknownValueType(u32),
    #[error("arrays nest more than {MAX_ARRAY_DEPTH} deep")]
    NestedTooDeep,
    #[error("llama.cpp doesn't load arrays of arrays")]
    NestedArray,
    #[error("must be {0}")]
    MustBe(&'static str),

    #[error("unknown or retired ggml type {0}")]
    UnknownDType(u32),
    #[error("{0} dimensions are over the limit of {MAX_RANK}")]
    Rank(usize),
    #[error("the shape is too large to address")]
    ShapeOverflows,
    #[error("rows of {columns} values are not whole {dtype} blocks of {}", dtype.block_values())]
    PartialBlock { dtype: DType, columns: usize },
    #[error("its shape and type take {expected} bytes, but {found} were given")]
    WrongSize { expected: usize, found: usize },
    #[error("offset {offset} is not a multiple of the alignment, {alignment}")]
    Misaligned { offset: u64, alignment: usize },
    #[error("its data runs past the file's {0} bytes; the file is truncated or corrupt")]
    DataPastEnd(usize),
    #[error("its data overlaps that of tensor {}; the file is corrupt", quoted(.0))]
    Overlaps(String),
    #[error("no tensor is named {}; {hint}", quoted(name))]
    NoSuchTensor { name: String, hint: String },

    #[error("the data is one shard of a split model, whose others can only be found by path")]
    EmbeddedShard,
    #[error("this shard's name must end in \"{0}\" for the model's other shards to be found")]
    ShardName(String),
    #[error("{shard} is missing")]
    MissingShard { shard: String },
    #[error("expected {expected}, but the file is {found}")]
    WrongShard { expected: String, found: String },
    #[error("the model's shards declare {declared} tensors, but hold {found}")]
    ShardTensorCount { declared: u64, found: usize },
}

/// `name` in quotes, made safe to print: escaped, and cut short if it is long.
pub fn quoted(name: &str) -> String {
    const MAX_CHARS: usize = 100;
    match name.char_indices().nth(MAX_CHARS) {
        Some((cut, _)) => format!("{:?}...", &name[..cut]),
        None => format!("{name:?}"),
    }
}

pub(super) fn within_limit(what: &'static str, count: usize, limit: usize) -> Result<usize, Cause> {
    if count <= limit { Ok(count) } else { Err(Cause::OverLimit { what, count, limit }) }
}
