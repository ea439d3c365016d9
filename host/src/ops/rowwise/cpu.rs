//! Between the `cpu` device's tensors and the reference's arrays.
//!
//! An op reads all its inputs before it writes, so working in place needs no care.

use bytemuck::pod_read_unaligned;
use compat::DType;
use simt::sim;

use crate::device::Queue;
use crate::reference::host_buffer_from;
use crate::reference::rowwise::Array;
use crate::tensor::Strided;
use crate::{Device, Result, host_buffer, reference};

/// The queue of the `cpu` device.
pub struct Cpu<'a>(pub &'a mut Queue);

impl Device {
    /// [`submit`](Self::submit), for the reference.
    pub(crate) fn submit_to_cpu(
        &self,
        op: impl Fn(&mut Cpu<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        self.submit(move |queue| sim::on_workers(|| op(&mut Cpu(queue))))
    }

    /// The same for an op that makes `y` by an `update` of the values of `x`.
    pub(super) fn update_on_cpu(
        &self,
        x: Strided,
        y: Strided,
        update: impl Fn(&mut Array) + Send + Sync + 'static,
    ) -> Result<()> {
        self.submit_to_cpu(move |cpu| {
            let mut values = cpu.read(&x)?;
            update(&mut values);
            cpu.write(&y, &values)
        })
    }
}

impl Cpu<'_> {
    pub fn read(&mut self, view: &Strided) -> Result<Array> {
        let values = self.with_packed(view, |bytes| reference::dequantize(view.dtype, bytes))??;
        Ok(Array { shape: view.shape, values })
    }

    pub fn read_optional(&mut self, view: &Option<Strided>) -> Result<Option<Array>> {
        view.as_ref().map(|view| self.read(view)).transpose()
    }

    pub fn read_indices(&mut self, view: &Strided) -> Result<Array<i64>> {
        let values = self.with_packed(view, |bytes| {
            let size = view.dtype.block_bytes();
            host_buffer_from(bytes.len() / size, |i| {
                match (view.dtype, &bytes[i * size..][..size]) {
                    (DType::I64, index) => pod_read_unaligned(index),
                    (_, index) => pod_read_unaligned::<i32>(index).into(),
                }
            })
        })??;
        Ok(Array { shape: view.shape, values })
    }

    pub fn write(&mut self, view: &Strided, array: &Array) -> Result<()> {
        let packed = reference::narrow(view.dtype, &array.values)?;
        self.0.on_host([], &view.region, |[], bytes| view.scatter(&packed, bytes));
        Ok(())
    }

    /// The bits that the floats or I32s of `view` have as `dtype`, each in a word.
    pub fn read_as(&mut self, view: &Strided, dtype: DType) -> Result<Array<u32>> {
        let (count, size) = (view.shape.iter().product(), dtype.block_bytes());
        let values = match (view.dtype, dtype) {
            (DType::I32, DType::I32) => {
                self.read_indices(view)?.values.iter().map(|&number| number as u32).collect()
            }
            (_, DType::I32) => {
                self.read(view)?.values.iter().map(|&value| value as i32 as u32).collect()
            }
            (from, _) => {
                let floats = match from {
                    DType::I32 => self
                        .read_indices(view)?
                        .values
                        .iter()
                        .map(|&number| number as f32)
                        .collect(),
                    _ => self.read(view)?.values,
                };
                let bytes = reference::narrow(dtype, &floats)?;
                host_buffer_from(count, |i| {
                    bytes[i * size..][..size]
                        .iter()
                        .rev()
                        .fold(0, |word, &byte| word << 8 | u32::from(byte))
                })?
            }
        };
        Ok(Array { shape: view.shape, values })
    }

    /// Writes such bits.
    pub fn write_bits(&mut self, view: &Strided, array: &Array<u32>) -> Result<()> {
        let size = view.dtype.block_bytes();
        let packed = host_buffer_from(array.values.len() * size, |i| {
            array.values[i / size].to_le_bytes()[i % size]
        })?;
        self.0.on_host([], &view.region, |[], bytes| view.scatter(&packed, bytes));
        Ok(())
    }

    fn with_packed<R>(&mut self, view: &Strided, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        self.0.on_host([], &view.region, |[], bytes| {
            if view.is_packed() {
                return Ok(read(bytes));
            }
            let count: usize = view.shape.iter().product();
            let mut packed = host_buffer(count * view.dtype.block_bytes())?;
            view.gather(bytes, &mut packed);
            Ok(read(&packed))
        })
    }
}
