//! Hugging Face's models: `.safetensors` files, and the folders that they are published in.
//!
//! The `qgemm` program shares this module, but it is no part of the library's stable interface.

mod checkpoint;
mod file;
mod folder;
mod header;
pub(crate) mod json;

use std::fmt::{self, Display, Write};
use std::fs::{self, File};
use std::path::Path;

pub use checkpoint::Checkpoint;
pub use file::Safetensors;
pub use header::Entry;
use memmap2::Mmap;

use crate::Error;

/// The error for anything that is wrong with a checkpoint's file. A `reason` may quote the file at any
/// length, as a parser's do, so a long one keeps only its two ends.
pub(crate) fn refusal(path: &Path, reason: impl Display) -> Error {
    let mut kept = Ends::default();
    write!(kept, "{reason}").expect("writing to memory doesn't fail");
    Error::in_file(path, kept.0)
}

/// The start and the end of what is written to it, which is never copied whole.
#[derive(Default)]
struct Ends(String);

impl Write for Ends {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const BYTES_AT_EACH_END: usize = 250;
        let ends = |text: &str| {
            let start = text.ceil_char_boundary(BYTES_AT_EACH_END);
            let end = text.floor_char_boundary(text.len().saturating_sub(BYTES_AT_EACH_END));
            if start < end { [&text[..start], "...", &text[end..]].concat() } else { text.into() }
        };
        self.0.push_str(&ends(text));
        self.0 = ends(&self.0);
        Ok(())
    }
}

/// Maps the file at `path`. Callers add the path to errors, along with their own.
pub fn map(path: &Path) -> std::io::Result<Mmap> {
    // Asked before opening, since opening a named pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    // SAFETY: The map is read-only, and sound while nothing changes the file. qgemm never does, since
    // its outputs are new files renamed into place; other programs can't be stopped.
    unsafe { Mmap::map(&File::open(path)?) }
}
