//! Timing a matmul on a real GPU.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytemuck::cast_slice;
use qgemm::{DType, Device, MatmulKernel, Weight};
use serde::Serialize;
use workload::{Rotation, Source, download, gaussian, poisoned_output, upload_as};

use crate::compute::matmul_options;

/// A call that takes this long is timed by itself: the cost of starting it is lost in it, and a
/// whole rotation of such calls would take seconds.
const SLOW_CALL: Duration = Duration::from_millis(2);

/// How fast one call is.
#[derive(Clone, Copy, Serialize)]
pub struct Speed {
    pub microseconds: f64,
    /// Of weights alone, counted once however many tokens there are.
    gb_per_s: f64,
    /// A multiply and its add count as two operations.
    top_per_s: f64,
}

impl Speed {
    /// Cells for the columns µs, GB/s and TOP/s, which are empty if nothing was timed.
    pub fn cells(speed: Option<Self>) -> [String; 3] {
        speed.map_or_else(Default::default, |Self { microseconds, gb_per_s, top_per_s }| {
            [format!("{microseconds:.1}"), format!("{gb_per_s:.1}"), format!("{top_per_s:.2}")]
        })
    }
}

/// Copies of one matrix on a GPU: so many that each call finds its weights in no cache.
pub struct Stopwatch<'a> {
    device: &'a Device,
    bytes: usize,
    float_type: DType,
    copies: Vec<Weight>,
}

impl<'a> Stopwatch<'a> {
    /// `None` unless `device` is a real GPU, since no other's time says anything about a kernel.
    /// The copies are in the layout that `kernel` reads.
    pub fn new(
        device: &'a Device,
        w: Source<'_>,
        kernel: Option<MatmulKernel>,
    ) -> Result<Option<Self>> {
        if device.info().gpu.is_none() {
            return Ok(None);
        }
        let bytes = w.bytes();
        let copies = (0..Rotation::new(bytes, 1).copies).map(|_| w.upload(device, kernel));
        Ok(Some(Self {
            device,
            bytes,
            float_type: w.float_type(),
            copies: copies.collect::<Result<_, _>>()?,
        }))
    }

    /// Times `kernel`, or else the one that the library chooses.
    pub fn speed(&self, tokens: usize, kernel: Option<MatmulKernel>) -> Result<Speed> {
        let w = &self.copies[0];
        let seconds = self.time(tokens, kernel)?.as_secs_f64();
        let operations = 2.0 * tokens as f64 * w.rows() as f64 * w.columns() as f64;
        Ok(Speed {
            microseconds: seconds * 1e6,
            gb_per_s: self.bytes as f64 / seconds / 1e9,
            top_per_s: operations / seconds / 1e12,
        })
    }

    fn time(&self, tokens: usize, kernel: Option<MatmulKernel>) -> Result<Duration> {
        let (device, w, options) = (self.device, &self.copies[0], matmul_options(kernel));
        let x_shape = [tokens, w.columns()];
        let x = upload_as(
            device,
            self.float_type,
            &gaussian(x_shape[0].saturating_mul(x_shape[1]), 0)?,
            &x_shape,
        )?;
        let mut y = poisoned_output(&x, w.rows())?;

        let one_call = device.capture(|device| device.matmul_with(&x, w, &mut y, &options))?;
        // The first launch of a graph also pays for sending it to the GPU.
        one_call.launch()?;
        let alone = one_call.time()?;
        if alone >= SLOW_CALL {
            return Ok(alone);
        }

        let rotation = Rotation::new(self.bytes, tokens);
        let (time, timed_y) = rotation.time_matmul(device, &x, &self.copies, &options)?;
        let same_bits = cast_slice::<f32, u32>(&download(&y)?) == cast_slice::<f32, u32>(&timed_y);
        ensure!(same_bits, "the timed calls gave another result than the same call by itself");
        Ok(time)
    }
}
