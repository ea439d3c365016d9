//! Errors that only a kernel can find, such as a bad index, and that the next wait for the device reports.

use kernels::bad_index::BadIndex;

use super::{Device, Queue, Region};
use crate::{Error, Result};

impl Device {
    /// Four words, in which the first kernel to find an error leaves a code that isn't zero and its particulars.
    pub(crate) fn status(&self) -> Result<Region> {
        let status = &self.workspace.status;
        if status.get().is_none() {
            // If another thread was first, its mailbox serves.
            _ = status.set(self.stream.mailbox()?);
        }
        Ok(status.wait().region().clone())
    }

    /// Waits for all work so far, and reports an error in any of it.
    pub fn synchronize(&self) -> Result<()> {
        let mut queue = self.queue();
        match self.workspace.status.get() {
            Some(mailbox) => check_status(queue.take_message(mailbox)?),
            None => Ok(queue.synchronize()?),
        }
    }

    /// Copies `region` to `bytes`, and has that copy's wait serve as [`synchronize`](Self::synchronize).
    pub(crate) fn read(&self, region: &Region, bytes: &mut [u8]) -> Result<()> {
        let mut queue = self.queue();
        match self.workspace.status.get() {
            Some(mailbox) => check_status(queue.read_and_take_message(region, bytes, mailbox)?),
            None => Ok(queue.read(region, bytes)?),
        }
    }
}

/// Does for the `cpu` device what [`BadIndex::report`] does in a kernel.
pub fn report_bad_index(queue: &mut Queue, status: &Region, bad_index: Option<BadIndex>) {
    queue.on_host([], status, |[], bytes| {
        if let Some(bad_index) = bad_index.filter(|_| bytes.starts_with(&[0; 4])) {
            bytes.copy_from_slice(bytemuck::bytes_of(&bad_index.to_words()));
        }
    });
}

/// Fails if a kernel has left a `message` since the last wait.
fn check_status(message: Option<[u32; 4]>) -> Result<()> {
    message.map_or(Ok(()), |words| Err(error_for(BadIndex::from_words(words))))
}

fn error_for(BadIndex { purpose, index, rows }: BadIndex) -> Error {
    Error::Invalid(match purpose {
        BadIndex::WRITE => format!("an op was to write row {index} of a table of {rows} rows"),
        _ => format!("an op was to read row {index} of a table of {rows} rows"),
    })
}
