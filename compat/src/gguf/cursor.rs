//! Reading a header's numbers and strings without ever trusting a length.

use std::io::Read;

use bytemuck::Pod;

use super::error::{Cause, within_limit};
use super::format::MAX_NAME_BYTES;

/// A position in a file.
pub(super) struct Cursor<'a> {
    rest: &'a mut dyn Read,
    position: usize,
    file_bytes: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a mut dyn Read, file_bytes: usize) -> Self {
        Self { rest: file, position: 0, file_bytes }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn left(&self) -> usize {
        self.file_bytes - self.position
    }

    pub fn number<T: Pod>(&mut self) -> Result<T, Cause> {
        let mut number = T::zeroed();
        self.fill(bytemuck::bytes_of_mut(&mut number))?;
        Ok(number)
    }

    /// A count of things that take at least `least_bytes` each, if that many fit in the rest of the
    /// file. This is what keeps a header from causing allocations that its file doesn't justify.
    pub fn count(&mut self, what: &'static str, least_bytes: usize) -> Result<usize, Cause> {
        let count: u64 = self.number()?;
        let left = self.left();
        let fitting = usize::try_from(count).ok().filter(|&count| count <= left / least_bytes);
        fitting.ok_or(Cause::CountPastEnd { what, count, left })
    }

    /// The next `count` numbers.
    pub fn exactly<T: Pod>(&mut self, count: usize) -> Result<Vec<T>, Cause> {
        let mut numbers = Vec::new();
        numbers.try_reserve_exact(count).map_err(|error| Cause::Io(error.into()))?;
        numbers.resize(count, T::zeroed());
        self.fill(bytemuck::cast_slice_mut(&mut numbers))?;
        Ok(numbers)
    }

    /// A count, then that many numbers.
    pub fn numbers<T: Pod>(&mut self) -> Result<Vec<T>, Cause> {
        let count = self.count("array elements", size_of::<T>())?;
        self.exactly(count)
    }

    /// A string value, with U+FFFD for whatever is not UTF-8.
    pub fn text(&mut self) -> Result<String, Cause> {
        let length = self.count("bytes of text", 1)?;
        Ok(utf8_or_repaired(self.exactly(length)?).unwrap_or_else(|repaired| repaired))
    }

    /// A key or a tensor's name. These must be UTF-8: repairs could make two of them equal.
    pub fn name(&mut self) -> Result<String, Cause> {
        const WHAT: &str = "bytes in a name";
        let length = within_limit(WHAT, self.count(WHAT, 1)?, MAX_NAME_BYTES)?;
        utf8_or_repaired(self.exactly(length)?).map_err(Cause::NameNotUtf8)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Cause> {
        if bytes.len() > self.left() {
            return Err(Cause::HeaderCutShort(self.file_bytes));
        }
        self.position += bytes.len();
        self.rest.read_exact(bytes).map_err(Cause::Io)
    }
}

fn utf8_or_repaired(bytes: Vec<u8>) -> Result<String, String> {
    String::from_utf8(bytes).map_err(|error| String::from_utf8_lossy(error.as_bytes()).into())
}
