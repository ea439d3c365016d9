//! Tensors over memory that something else has laid out.

use compat::DType;

use super::{Extents, Tensor, packed_strides};
use crate::device::Region;
use crate::error::ensure;
use crate::{Device, Error, Result};

impl Device {
    /// Memory that something else has allocated, as a row of I8s. [`Tensor::view`] gives it a type.
    ///
    /// # Safety
    ///
    /// The range must be memory of this GPU, or the host's for `sim` and `cpu`, for as long as any op or
    /// copy on it runs. Nothing else may write what those read, or touch what they write.
    pub unsafe fn borrow_memory(&self, address: usize, bytes: usize) -> Result<Tensor> {
        let is_memory = (address != 0 || bytes == 0) && address.checked_add(bytes).is_some();
        ensure!(is_memory, Invalid, "there can't be {bytes} bytes at address {address:#x}");
        let (dtype, shape) = (DType::I8, Extents::from_slice(&[bytes]));
        let (strides, _) = packed_strides(dtype, &shape)?;
        // SAFETY: the caller vouches for it.
        let region = unsafe { self.as_ref().borrow(address as u64, bytes) };
        Ok(Tensor { device: self.owner(), region, dtype, shape, strides })
    }
}

impl Tensor {
    /// A view of its bytes from `offset` on, with any type and shape. The tensor must have no gaps.
    ///
    /// `strides` are the bytes between neighbours in each dimension (in the last, between blocks), and
    /// must be whole blocks. No two values may share a place. Without strides the view has no gaps.
    ///
    /// ```
    /// # let device = qgemm::Device::from_env()?;
    /// let numbers = device.upload(&[0_i32, 1, 2, 3, 4, 5, 6], &[7])?;
    /// let window = numbers.view(4, qgemm::DType::I32, &[2, 2], Some(&[16, 4]))?;
    /// assert_eq!(window.to_vec::<i32>()?, [1, 2, 5, 6]);
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    pub fn view(
        &self,
        offset: usize,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<Self> {
        ensure!(self.is_packed(), Shape, "can't view a view that has gaps or is transposed");
        let (packed, _) = packed_strides(dtype, shape)?;
        let mut view = Self { dtype, shape: shape.into(), strides: packed, ..self.clone() };
        if let Some(strides) = strides {
            view.take_strides(strides)?;
        }
        let (bytes, room) = (view.reach()?, self.region.len());
        let fits = bytes == 0 || offset.checked_add(bytes).is_some_and(|end| end <= room);
        ensure!(fits, Shape, "a view of {bytes} bytes at offset {offset} doesn't fit in {room}");
        view.region = self.region.part(offset, bytes);
        // As aligned as any block is in an array that starts an allocation.
        let alignment = Region::ALIGNMENT.min(1 << dtype.block_bytes().trailing_zeros());
        let is_aligned = bytes == 0 || view.region.address().is_multiple_of(alignment as u64);
        ensure!(is_aligned, Shape, "{dtype} data must be aligned to {alignment} bytes");
        Ok(view)
    }

    /// Its memory, gaps included, as a row of I8s.
    pub(crate) fn bytes(&self) -> Self {
        let [shape, strides] = [self.region.len(), 1].map(|size| Extents::from_slice(&[size]));
        Self { dtype: DType::I8, shape, strides, ..self.clone() }
    }

    /// This matrix and `next` as one, if the rows of `next` lie right behind its own.
    pub(crate) fn followed_by(&self, next: &Self) -> Option<Self> {
        self.device.check_owns("the next", &next.device).ok()?;
        let (&[rows, columns], &[more_rows, next_columns]) = (self.shape(), next.shape()) else {
            return None;
        };
        let are_alike = (self.dtype, columns) == (next.dtype, next_columns);
        let region = self.region.followed_by(&next.region)?;
        let shape = Extents::from_slice(&[rows + more_rows, columns]);
        (are_alike && self.is_packed() && next.is_packed()).then_some(())?;
        let (strides, _) = packed_strides(self.dtype, &shape).ok()?;
        Some(Self { region, shape, strides, ..self.clone() })
    }

    /// Replaces the strides that are ever stepped by.
    fn take_strides(&mut self, strides: &[usize]) -> Result<()> {
        let (dtype, block, rank) = (self.dtype, self.dtype.block_bytes(), self.shape.len());
        let given = strides.len();
        ensure!(given == rank, Shape, "{rank} dimensions need as many strides, not {given}");
        for (dimension, &stride) in strides.iter().enumerate() {
            if self.steps(dimension) > 0 {
                let is_whole = stride.is_multiple_of(block);
                ensure!(is_whole, Shape, "a stride of {stride} is not whole {dtype} blocks");
                self.strides[dimension] = stride;
            }
        }
        Ok(())
    }

    /// How often a stride of `dimension` is stepped by.
    fn steps(&self, dimension: usize) -> usize {
        if self.is_empty() { 0 } else { self.shape[dimension] / self.unit(dimension) - 1 }
    }

    /// The bytes from its first to its last, provided that each stride clears all the smaller ones.
    pub(super) fn reach(&self) -> Result<usize> {
        let mut order: Extents = (0..self.shape.len()).filter(|&d| self.steps(d) > 0).collect();
        order.sort_unstable_by_key(|&d| self.strides[d]);
        let block = if self.is_empty() { 0 } else { self.dtype.block_bytes() };
        let reach = order.iter().try_fold(block, |reach, &d| {
            (self.strides[d] >= reach).then_some(())?;
            self.steps(d).checked_mul(self.strides[d])?.checked_add(reach)
        });
        reach.ok_or_else(|| {
            let (shape, strides) = (self.shape(), &self.strides[..]);
            Error::Shape(format!("shape {shape:?} with strides {strides:?} runs into itself"))
        })
    }
}
