//! A way for kernels to tell the host something that is rarely worth telling, such as a bad index.

use crate::gpu::Placement;
use crate::memory::host_pointer;
use crate::{Device, Queue, Region, Result};

type Message = [u32; 4];

/// Four words that start as zeros. They lie in the host's memory, so looking at them costs no copy.
///
/// A kernel's thread claims the first word with `atomic_cas`, and if that was zero, writes the others.
#[derive(Clone, Debug)]
pub struct Mailbox(Region);

impl Device {
    /// A new mailbox for this device's kernels.
    pub fn mailbox(&self) -> Result<Mailbox> {
        self.allocate_in(Placement::Host, size_of::<Message>()).map(Mailbox)
    }
}

impl Mailbox {
    /// Its words, for a launch.
    pub fn region(&self) -> &Region {
        &self.0
    }
}

impl Queue {
    /// Waits for the work so far. If a kernel has written the first word, returns all four and clears them.
    pub fn take_message(&mut self, mailbox: &Mailbox) -> Result<Option<[u32; 4]>> {
        self.take_message_after(mailbox, Self::synchronize)
    }

    /// [`read`](Self::read) and [`take_message`](Self::take_message), with one wait for both.
    pub fn read_and_take_message(
        &mut self,
        region: &Region,
        bytes: &mut [u8],
        mailbox: &Mailbox,
    ) -> Result<Option<[u32; 4]>> {
        self.take_message_after(mailbox, |queue| queue.read(region, bytes))
    }

    /// `wait` must wait for all work so far.
    fn take_message_after(
        &mut self,
        mailbox: &Mailbox,
        wait: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Option<Message>> {
        self.check_owns(&mailbox.0)?;
        wait(self)?;
        let words = host_pointer(mailbox.0.address()).cast::<Message>();
        // SAFETY: the words are live and aligned, and no kernel runs until this queue starts one.
        let message = unsafe { words.replace([0; 4]) };
        Ok((message[0] != 0).then_some(message))
    }
}
