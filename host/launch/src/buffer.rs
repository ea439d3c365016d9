//! Arrays of plain data in a device's memory.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use simt::{Global, GlobalMut};

use crate::error::ensure;
use crate::{Device, Error, Region, Result};

/// An array of any plain data on a [`Device`]. Dropping it waits for the work so far, and frees it.
///
/// One that is made during a [capture](Device::capture) lives at least as long as the graph.
pub struct Buffer<T> {
    device: Device,
    region: Region,
    element: PhantomData<T>,
}

impl Device {
    /// A new buffer of `count` elements, whose bytes are all zero.
    pub fn zeros<T: Pod>(&self, count: usize) -> Result<Buffer<T>> {
        const { assert!(size_of::<T>() > 0, "a buffer's elements must have a size") };
        let region = self.allocate(count.saturating_mul(size_of::<T>()))?;
        let kept = region.clone();
        self.submit(move |_| {
            let _kept = &kept;
            Ok(())
        })?;
        Ok(Buffer { device: self.outside_capture(), region, element: PhantomData })
    }

    /// A new buffer that holds a copy of `values`.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.zeros(values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }
}

impl<T: Pod> Buffer<T> {
    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.region.len() / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.region.is_empty()
    }

    /// As an input of [`Device::launch`].
    pub fn global(&self) -> Global<T> {
        self.region.global()
    }

    /// As an output of [`Device::launch`].
    pub fn global_mut(&mut self) -> GlobalMut<T> {
        self.region.global_mut()
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its memory, without a type.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Waits for the work so far, and copies its elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let bytes = self.region.len();
        let no_room = |()| Error::OutOfMemory { device: "the host".into(), bytes, free: None };
        let mut values = bytemuck::allocation::try_zeroed_vec(self.len()).map_err(no_room)?;
        self.device.queue().read(&self.region, cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Replaces all its elements, after the work so far.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        let (room, given) = (self.len(), values.len());
        ensure!(given == room, Shape, "a buffer of {room} elements can't take {given}");
        self.device.queue().write(&self.region, cast_slice(values))
    }

    /// Sets each of its bytes to `value`, after the work so far. `0xFF` makes a NaN of every float.
    pub fn fill_bytes(&mut self, value: u8) -> Result<()> {
        self.device.queue().fill(&self.region, value)
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, spec) = (std::any::type_name::<T>(), self.device.info().spec);
        write!(f, "Buffer([{element}; {}] on {spec})", self.len())
    }
}
