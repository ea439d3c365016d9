//! One file: a whole model, or a part of a split one.

use std::io::BufReader;
use std::path::Path;

use memmap2::{Mmap, MmapMut};

use super::OpenFile;
use super::error::{Cause, Error};
use super::header::Header;

pub(super) struct Shard {
    pub bytes: Bytes,
    pub header: Header,
}

impl Shard {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let file = OpenFile::open(path).map_err(Cause::Io)?;
            let header = file.read_from(0, |all| Header::parse(BufReader::new(all), file.size()));
            Ok(Self { header: header.map_err(Cause::Io)??, bytes: Bytes::File(file) })
        };
        open().map_err(|error: Error| error.in_file(path))
    }

    pub fn from_static(bytes: &'static [u8]) -> Result<Self, Error> {
        let header = Header::parse(bytes, bytes.len())?;
        Ok(Self { bytes: Bytes::aligned(bytes)?, header })
    }

    /// `None` for embedded data.
    pub fn path(&self) -> Option<&Path> {
        self.bytes.file().map(OpenFile::path)
    }
}

/// A file's contents, starting at an address that is aligned for every type of tensor.
pub(super) enum Bytes {
    File(OpenFile),
    Static(&'static [u8]),
    Copied(Mmap),
}

impl Bytes {
    pub fn file(&self) -> Option<&OpenFile> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    pub fn in_memory(&self) -> &[u8] {
        match self {
            Self::File(file) => file.mapped(),
            Self::Static(bytes) => bytes,
            Self::Copied(pages) => pages,
        }
    }

    /// `include_bytes!` promises no alignment, so this copies the bytes to fresh pages if it must.
    fn aligned(bytes: &'static [u8]) -> Result<Self, Cause> {
        if bytes.as_ptr().cast::<u64>().is_aligned() {
            return Ok(Self::Static(bytes));
        }
        let mut pages = MmapMut::map_anon(bytes.len()).map_err(Cause::Io)?;
        pages.copy_from_slice(bytes);
        pages.make_read_only().map(Self::Copied).map_err(Cause::Io)
    }
}
