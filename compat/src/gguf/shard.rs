//! One file in memory: a whole model, or a part of a split one.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use memmap2::{Mmap, MmapMut};

use super::error::{Cause, Error};
use super::header::Header;

pub(super) struct Shard {
    /// `None` for embedded data.
    pub path: Option<PathBuf>,
    pub bytes: Bytes,
    pub header: Header,
}

impl Shard {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let bytes = Bytes::map(path).map_err(|cause| Error::from(cause).in_file(path))?;
        let header = Header::parse(&bytes).map_err(|error| error.in_file(path))?;
        Ok(Self { path: Some(path.to_owned()), bytes, header })
    }

    pub fn from_static(bytes: &'static [u8]) -> Result<Self, Error> {
        let header = Header::parse(bytes)?;
        Ok(Self { path: None, bytes: Bytes::aligned(bytes)?, header })
    }
}

/// A file's contents, starting at an address that is aligned for every type of tensor.
pub(super) enum Bytes {
    Mapped(Mmap),
    Static(&'static [u8]),
}

impl Bytes {
    fn map(path: &Path) -> Result<Self, Cause> {
        // Asked before opening, since opening a named pipe would wait for a writer.
        if !fs::metadata(path).map_err(Cause::Io)?.is_file() {
            return Err(Cause::NotAFile);
        }
        let file = File::open(path).map_err(Cause::Io)?;
        // SAFETY: The map is read-only, and sound while nothing else changes the file. No program
        // can enforce that, so `Gguf::open` states it as a condition of use.
        unsafe { Mmap::map(&file) }.map(Self::Mapped).map_err(Cause::Io)
    }

    /// `include_bytes!` promises no alignment, so this copies the bytes to fresh pages if it must.
    fn aligned(bytes: &'static [u8]) -> Result<Self, Cause> {
        if bytes.as_ptr().cast::<u64>().is_aligned() {
            return Ok(Self::Static(bytes));
        }
        let mut pages = MmapMut::map_anon(bytes.len()).map_err(Cause::Io)?;
        pages.copy_from_slice(bytes);
        pages.make_read_only().map(Self::Mapped).map_err(Cause::Io)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Static(bytes) => bytes,
        }
    }
}
