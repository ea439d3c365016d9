//! Reading a header's numbers and strings without ever trusting a length.

use std::borrow::Cow;

use bytemuck::Pod;

use super::error::{Cause, within_limit};
use super::format::MAX_NAME_BYTES;

/// A position in a file's bytes.
pub(super) struct Cursor<'a> {
    rest: &'a [u8],
    file_bytes: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { rest: file, file_bytes: file.len() }
    }

    pub fn position(&self) -> usize {
        self.file_bytes - self.rest.len()
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Cause> {
        self.rest.split_off(..count).ok_or(Cause::HeaderCutShort(self.file_bytes))
    }

    pub fn number<T: Pod>(&mut self) -> Result<T, Cause> {
        self.bytes(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// A count of things that take at least `least_bytes` each, if that many fit in the rest of the
    /// file. This is what keeps a header from causing allocations that its file doesn't justify.
    pub fn count(&mut self, what: &'static str, least_bytes: usize) -> Result<usize, Cause> {
        let count: u64 = self.number()?;
        let left = self.rest.len();
        let fitting = usize::try_from(count).ok().filter(|&count| count <= left / least_bytes);
        fitting.ok_or(Cause::CountPastEnd { what, count, left })
    }

    /// A count, then that many numbers.
    pub fn numbers<T: Pod>(&mut self) -> Result<Vec<T>, Cause> {
        let count = self.count("array elements", size_of::<T>())?;
        let bytes = self.bytes(count * size_of::<T>())?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// A string value, with U+FFFD for whatever is not UTF-8.
    pub fn text(&mut self) -> Result<Cow<'a, str>, Cause> {
        let length = self.count("bytes of text", 1)?;
        self.bytes(length).map(String::from_utf8_lossy)
    }

    /// A key or a tensor's name. These must be UTF-8: repairs could make two of them equal.
    pub fn name(&mut self) -> Result<&'a str, Cause> {
        const WHAT: &str = "bytes in a name";
        let length = within_limit(WHAT, self.count(WHAT, 1)?, MAX_NAME_BYTES)?;
        let bytes = self.bytes(length)?;
        str::from_utf8(bytes).map_err(|_| Cause::NameNotUtf8(String::from_utf8_lossy(bytes).into()))
    }
}
