//! Ordering the work of several devices, and copying between them, without making the host wait.

use std::fmt;
use std::sync::Arc;

use crate::error::ensure;
use crate::gpu::Marker;
use crate::{Device, Region, Result};

/// A point in a device's stream, which is reached when all work before it has ended.
///
/// The simulator and the reference end their work before a call returns, so their events are reached from the start.
#[derive(Clone, Default)]
pub struct Event(Option<Arc<dyn Marker>>);

impl Event {
    /// Waits until it is reached.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |marker| marker.synchronize())
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}

/// These happen at once, even during a capture.
impl Device {
    /// Marks the end of all work so far.
    pub fn mark(&self) -> Result<Event> {
        let mut queue = self.queue();
        match self.gpu() {
            Some(gpu) => Ok(Event(Some(gpu.clone().record()?))),
            None => queue.synchronize().map(|()| Event::default()),
        }
    }

    /// Keeps all later work from starting until `event` is reached, which may be any device's.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let _turn = self.queue();
        match (self.gpu(), &event.0) {
            (Some(gpu), Some(marker)) => gpu.wait_for(&**marker),
            _ => event.synchronize(),
        }
    }

    /// Copies a region of `source` to one of this device. For both, that comes after all their work so far, and before all
    /// later work. Between GPUs the host doesn't wait for it.
    pub fn copy_from(&self, source: &Self, from: &Region, to: &Region) -> Result<()> {
        if self.is(source) {
            return self.queue().copy(from, to);
        }
        let (given, room) = (from.len(), to.len());
        ensure!(given == room, Shape, "can't copy between {given} and {room} bytes");
        let (Some(gpu), Some(_)) = (self.gpu(), source.gpu()) else {
            let mut bytes = vec![0; given];
            source.queue().read(from, &mut bytes)?;
            return self.queue().write(to, &bytes);
        };
        source.queue().check_owns(from)?;
        self.queue().check_owns(to)?;
        self.wait_for(&source.mark()?)?;
        // SAFETY: each region lies inside an allocation of its own device, which waits for the copy before it frees that.
        // All GPUs share one space of addresses.
        unsafe { gpu.copy(from.address(), to.address(), given) }?;
        source.wait_for(&self.mark()?)
    }
}
