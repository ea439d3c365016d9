//! What can be wrong with a checkpoint.

use std::fmt::{self, Display, Write};
use std::path::{Path, PathBuf};

/// The result of this crate's fallible functions.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a file or a layer was refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file is unreadable, or lacks what was asked for.
    #[error("{}: {reason}", path.display())]
    File {
        /// Which file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A tensor's data can't be read.
    #[error(transparent)]
    Tensor(#[from] compat::gguf::Error),
    /// The shapes of a layer's tensors don't fit together.
    #[error("{0}")]
    Shape(String),
    /// A tensor has a type, or a layer a setting, that can't be read.
    #[error("{0}")]
    Unsupported(String),
    /// A layer contradicts its configuration, or is open to two readings.
    #[error("{0}")]
    Invalid(String),
}

/// The error for anything that is wrong with a checkpoint's file. A `reason` may quote the file at any
/// length, as a parser's do, so a long one keeps only its two ends.
pub(crate) fn refusal(path: &Path, reason: impl Display) -> Error {
    let mut kept = Ends::default();
    write!(kept, "{reason}").expect("writing to memory doesn't fail");
    Error::File { path: path.into(), reason: kept.0 }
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
