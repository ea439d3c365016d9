//! Errors that only a kernel can find, such as a bad index, and that the next wait for the device reports.

use super::{Device, Region};
use crate::{Error, Result};

impl Device {
    /// Four words, in which the first kernel to find an error leaves a code that isn't zero and its particulars.
    #[expect(dead_code, reason = "no kernel reports anything yet")]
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
        message.map_or(Ok(()), |words| Err(Error::Invalid(format!("a kernel reported {words:?}"))))
    }
}
