//! Errors that only a kernel can find, such as a bad index, and that the next wait for the device reports.

use kernels::rowwise::bad_index::BadIndex;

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

    /// Waits for the work so far, and fails if any of it has left an error since the last call.
    pub(crate) fn check_status(&self) -> Result<()> {
        let Some(mailbox) = self.workspace.status.get() else { return Ok(()) };
        let message = self.queue().take_message(mailbox)?;
        message.map_or(Ok(()), |words| Err(error_for(BadIndex::from_words(words))))
    }
}

/// Does for the `cpu` device what [`BadIndex::report`] does in a kernel.
pub fn report_stray(queue: &mut Queue, status: &Region, stray: Option<BadIndex>) {
    queue.on_host([], status, |[], bytes| {
        if let Some(stray) = stray.filter(|_| bytes.starts_with(&[0; 4])) {
            bytes.copy_from_slice(bytemuck::bytes_of(&stray.to_words()));
        }
    });
}

fn error_for(BadIndex { purpose, index, rows }: BadIndex) -> Error {
    Error::Invalid(match purpose {
        BadIndex::WRITE => format!("an op was to write row {index} of a table of {rows} rows"),
        _ => format!("an op was to read row {index} of a table of {rows} rows"),
    })
}
