//! Quantizing and dequantizing.

use bytemuck::{Pod, cast_slice};
use compat::DType;
use kernels::convert::{
    self, THREADS, Units, dequantize::dequantize, quantize::quantize, widen::widen,
};
use kernels::{decodable_formats, encodable_formats, number_formats};
use simt::space::{Input, Output};
use simt::{Kernel, LaunchConfig, sim};

use super::{blocks_for, check_apart};
use crate::device::Queue;
use crate::error::ensure;
use crate::formats::{dispatch, require};
use crate::tensor::Rows;
use crate::{DEQUANTIZABLE_TYPES, Device, QUANTIZABLE_TYPES, Result, Tensor, reference};

impl Device {
    /// Quantizes the f32s of `input` to the type of `output`, one of [`QUANTIZABLE_TYPES`].
    ///
    /// For finite values, the bytes are those of ggml's reference quantizers on every device. A NaN makes
    /// its whole block NaN.
    pub fn quantize(&self, input: &Tensor, output: &mut Tensor) -> Result<()> {
        require("quantize from", input.dtype(), &[DType::F32])?;
        require("quantize to", output.dtype(), QUANTIZABLE_TYPES)?;
        self.convert(input, output)
    }

    /// Writes the values of `input`, one of [`DEQUANTIZABLE_TYPES`], to `output` as f32s.
    ///
    /// They have the same bits as ggml's on every device.
    pub fn dequantize(&self, input: &Tensor, output: &mut Tensor) -> Result<()> {
        require("dequantize", input.dtype(), DEQUANTIZABLE_TYPES)?;
        require("dequantize to", output.dtype(), &[DType::F32])?;
        self.convert(input, output)
    }

    fn convert(&self, input: &Tensor, output: &Tensor) -> Result<()> {
        let (from, to) = (input.shape(), output.shape());
        ensure!(from == to, Shape, "the input has shape {from:?}, but the output {to:?}");
        let (input, output) = (input.rows(self, "the input")?, output.rows(self, "the output")?);
        check_apart(&output, &input, "the input")?;
        if self.is_reference() {
            self.submit(move |queue| convert_on_cpu(queue, &input, &output))
        } else {
            self.submit(move |queue| convert(queue, &input, &output))
        }
    }
}

/// Launches the kernel that turns `input` into `output`. They have the same shape, and one is f32.
pub(super) fn convert(queue: &mut Queue, input: &Rows, output: &Rows) -> Result<()> {
    assert_eq!((input.count, input.columns), (output.count, output.columns));
    if input.is_empty() {
        return Ok(());
    }
    let launched = if output.dtype.is_quantized() {
        encodable_formats!(
            dispatch!(output.dtype, Q => launch(queue, quantize::<Q>(), 32, input, output))
        )
    } else if input.dtype.is_quantized() {
        decodable_formats!(
            dispatch!(input.dtype, F => launch(queue, dequantize::<F>(), 32, input, output))
        )
    } else {
        number_formats!(dispatch!(input.dtype, T => launch(queue, widen::<T>(), 1, input, output)))
    };
    launched.expect("the op has checked the types")
}

type Conversion<From, To> = Kernel<(convert::Rows<From, Input>, convert::Rows<To, Output>, Units)>;

/// For a `kernel` of the two matrices' types, whose threads take `unit_values` each.
fn launch<From: Pod + Send + Sync, To: Pod + Send + Sync>(
    queue: &mut Queue,
    kernel: Conversion<From, To>,
    unit_values: usize,
    input: &Rows,
    output: &Rows,
) -> Result<()> {
    let per_row = input.columns / unit_values;
    let config = LaunchConfig::new(blocks_for(input.count * per_row, THREADS)?, THREADS);
    let arguments = (
        convert::Rows { start: input.region.global(), stride: input.stride as u64 },
        convert::Rows { start: output.region.global_mut(), stride: output.stride as u64 },
        Units { rows: input.count as u64, per_row: per_row as u64 },
    );
    // SAFETY: the arguments describe the two matrices, each of which is aligned as its blocks are.
    Ok(unsafe { queue.launch(kernel, config, arguments) }?)
}

fn convert_on_cpu(queue: &mut Queue, input: &Rows, output: &Rows) -> Result<()> {
    queue.on_host([&input.region], &output.region, |[from], to| {
        let from = input.gather(from)?;
        sim::on_workers(|| {
            if output.dtype.is_quantized() {
                output.scatter(
                    &reference::quantize(output.dtype, &reference::dequantize(DType::F32, &from)?)?,
                    to,
                );
            } else {
                output.scatter(cast_slice(&reference::dequantize(input.dtype, &from)?), to);
            }
            Ok(())
        })
    })
}
