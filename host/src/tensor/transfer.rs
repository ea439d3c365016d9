//! Copying tensors between the host and a device. Each copy comes after the work before it.

use bytemuck::{cast_slice, cast_slice_mut};
use compat::Block;
use compat::gguf::TensorView;
use launch::Region;

use super::Tensor;
use crate::error::ensure;
use crate::{Device, Result, host_buffer};

impl Device {
    /// A new tensor that holds `data`: numbers such as `f32`, or [blocks](crate::blocks).
    pub fn upload<T: Block>(&self, data: &[T], shape: &[usize]) -> Result<Tensor> {
        let mut tensor = self.zeros(T::DTYPE, shape)?;
        tensor.write(data)?;
        Ok(tensor)
    }

    /// A new tensor that holds one from a file, byte for byte.
    pub fn upload_tensor(&self, source: TensorView<'_>) -> Result<Tensor> {
        let mut tensor = self.zeros(source.dtype(), source.shape())?;
        tensor.write_bytes(&source.read()?)?;
        Ok(tensor)
    }
}

impl Tensor {
    /// Its numbers or blocks, in order. `T` must be of the tensor's type.
    pub fn to_vec<T: Block>(&self) -> Result<Vec<T>> {
        self.check_type::<T>()?;
        let mut data = host_buffer(self.packed_bytes() / size_of::<T>())?;
        self.read_bytes(cast_slice_mut(&mut data))?;
        Ok(data)
    }

    /// Its bytes, without gaps, as a GGUF file would hold them.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = host_buffer(self.packed_bytes())?;
        self.read_bytes(&mut bytes)?;
        Ok(bytes)
    }

    /// Replaces all its numbers or blocks. `T` must be of the tensor's type.
    pub fn write<T: Block>(&mut self, data: &[T]) -> Result<()> {
        self.check_type::<T>()?;
        self.write_bytes(cast_slice(data))
    }

    /// Replaces all its bytes. Gaps stay as they are.
    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.check_size(bytes.len())?;
        let mut queue = self.device.queue();
        if self.is_packed() {
            return Ok(queue.write(&self.region, bytes)?);
        }
        // Two large copies are much faster than one for each row.
        let mut with_gaps = host_buffer(self.region.len())?;
        queue.read(&self.region, &mut with_gaps)?;
        self.layout().scatter(bytes, &mut with_gaps);
        Ok(queue.write(&self.region, &with_gaps)?)
    }

    /// [`write_bytes`](Self::write_bytes) without waiting, for the small inputs of a step. Later ops and reads see the
    /// new bytes. The tensor must have no gaps.
    pub fn send_bytes(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.check_size(bytes.len())?;
        Ok(self.device.queue().send(self.without_gaps()?, bytes)?)
    }

    /// [`send_bytes`](Self::send_bytes) of bytes that stay the caller's.
    ///
    /// # Safety
    ///
    /// They must stay as they are until the device, or a later [event](launch::Event) of it, has been waited for.
    pub unsafe fn start_write(&mut self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for them.
        Ok(unsafe { self.device.queue().start_write(self.without_gaps()?, bytes) }?)
    }

    /// [`read_bytes`](Self::read_bytes) without waiting. The tensor must have no gaps.
    ///
    /// # Safety
    ///
    /// The bytes must be left alone until the device, or a later [event](launch::Event) of it, has been waited for.
    pub unsafe fn start_read(&self, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for them.
        Ok(unsafe { self.device.queue().start_read(self.without_gaps()?, bytes) }?)
    }

    /// Takes the bytes of `source`, which may be another device's. For both devices, that comes after all their work so far and before
    /// all later work. Between GPUs the host doesn't wait for it. Neither tensor may have gaps.
    pub fn copy_bytes_from(&mut self, source: &Self) -> Result<()> {
        let (from, to) = (source.without_gaps()?, self.without_gaps()?);
        Ok(self.device.as_ref().copy_from(source.device.as_ref(), from, to)?)
    }

    fn without_gaps(&self) -> Result<&Region> {
        ensure!(self.is_packed(), Shape, "this takes no view that has gaps or is transposed");
        Ok(&self.region)
    }

    /// Sets each of its bytes to `value`, after all work so far. The tensor must have no gaps.
    pub fn fill_bytes(&mut self, value: u8) -> Result<()> {
        Ok(self.device.queue().fill(self.without_gaps()?, value)?)
    }

    /// [`to_bytes`](Self::to_bytes), into memory of just that size.
    pub fn read_bytes(&self, bytes: &mut [u8]) -> Result<()> {
        self.check_size(bytes.len())?;
        if self.is_packed() {
            return self.device.read(&self.region, bytes);
        }
        let mut with_gaps = host_buffer(self.region.len())?;
        // A bad index spoils only its own row, so the others arrive along with its error.
        let outcome = self.device.read(&self.region, &mut with_gaps);
        self.layout().gather(&with_gaps, bytes);
        outcome
    }

    pub(crate) fn check_size(&self, given: usize) -> Result<()> {
        let (dtype, shape, needed) = (self.dtype, self.shape(), self.packed_bytes());
        ensure!(
            given == needed,
            Shape,
            "a {dtype} tensor of shape {shape:?} takes {needed} bytes, not {given}"
        );
        Ok(())
    }

    fn check_type<T: Block>(&self) -> Result<()> {
        ensure!(
            T::DTYPE == self.dtype,
            Invalid,
            "the tensor holds {}, not {}",
            self.dtype,
            T::DTYPE
        );
        Ok(())
    }
}
