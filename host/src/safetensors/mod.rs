//! Hugging Face's models: `.safetensors` files, and the folders that they are published in.
//!
//! The `qgemm` program shares this module, but it is no part of the library's stable interface.

mod checkpoint;
mod file;
mod folder;
mod header;
pub(crate) mod json;

use std::fmt::{self, Display, Write};
use std::path::Path;

pub use checkpoint::Checkpoint;
pub use file::Safetensors;
pub use header::Entry;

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
