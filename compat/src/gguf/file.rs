//! A model's file, which another program may cut short or rewrite at any moment.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use memmap2::Mmap;

use super::{Error, TensorView};
use crate::DType;

/// How the few lines start that Git LFS leaves in the place of a file that it hasn't fetched.
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// A regular file that is both open and mapped.
///
/// The map only serves [`TensorView::data`]: touching a page that the file has lost raises `SIGBUS`.
/// Everything else reads the file, where the same loss is an error. Callers add the path to errors.
#[derive(Debug)]
pub struct OpenFile {
    path: PathBuf,
    /// Locked from a seek to the end of its read.
    file: Mutex<File>,
    /// As it was when it was opened, where the system tells.
    modified: Option<SystemTime>,
    map: Mmap,
}

impl OpenFile {
    /// Opens the file at `path`, unless something else stands in its place.
    pub fn open(path: &Path) -> io::Result<Self> {
        // Asked before opening, since opening a named pipe would wait for a writer.
        match fs::metadata(path)?.file_type() {
            kind if kind.is_file() => {}
            kind if kind.is_dir() => return Err(io::Error::other("a folder, not a regular file")),
            _ => return Err(io::Error::other("not a regular file")),
        }
        let file = File::open(path)?;
        let modified = file.metadata()?.modified().ok();
        // SAFETY: The map is read-only, and sound while nothing else changes the file. No program
        // can enforce that, so `TensorView::data`, which alone hands it out, states the condition.
        let map = unsafe { Mmap::map(&file) }?;
        let file = Self { path: path.into(), file: file.into(), modified, map };
        if file.read(0..LFS_POINTER.len().min(file.size()))? == LFS_POINTER {
            return Err(io::Error::other(
                "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`",
            ));
        }
        Ok(file)
    }

    /// Where it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many bytes it had then.
    pub fn size(&self) -> usize {
        self.map.len()
    }

    /// A copy of the bytes in `range`.
    pub fn read(&self, range: Range<usize>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(range.len())?;
        let read = |file: &File| file.take(range.len() as u64).read_to_end(&mut bytes);
        let is_whole = self.read_from(range.start, read)?? == range.len();
        is_whole.then_some(bytes).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    /// The tensor whose data lies in `range`, which must be within [`size`](Self::size).
    pub fn tensor<'a>(
        &'a self,
        name: &'a str,
        dtype: DType,
        shape: &[usize],
        range: Range<usize>,
    ) -> Result<TensorView<'a>, Error> {
        let origin = Some((self, range.start));
        Ok(TensorView { origin, ..TensorView::new(name, dtype, shape, &self.map[range])? })
    }

    pub(super) fn mapped(&self) -> &[u8] {
        &self.map
    }

    /// What `read` makes of the file from `start` on, if the file is then still as it was opened.
    pub(super) fn read_from<T>(
        &self,
        start: usize,
        read: impl FnOnce(&File) -> T,
    ) -> io::Result<T> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(start as u64))?;
        let outcome = read(&file);
        let after = file.metadata()?;
        if after.len() < self.size() as u64 {
            Err(io::Error::other("the file was cut short while it was being read"))
        } else if after.modified().ok() != self.modified {
            // Copying another model over it gives it back its length, but not its weights.
            Err(io::Error::other("the file was changed while it was being read"))
        } else {
            Ok(outcome)
        }
    }
}
