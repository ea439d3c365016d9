//! Input files as bytes in memory.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, ensure};
use memmap2::Mmap;

/// Maps the file at `path`. Callers add the path to errors, along with their own.
pub fn map(path: &Path) -> Result<Mmap> {
    // Asked before opening, since opening a named pipe would wait for a writer.
    ensure!(fs::metadata(path)?.is_file(), "not a regular file");
    // SAFETY: The map is read-only, and sound while nothing changes the file. This program never
    // does, since its outputs are new files renamed into place; other programs can't be stopped.
    Ok(unsafe { Mmap::map(&File::open(path)?) }?)
}
