//! One matmul to measure, and the check of what each implementation makes of it.

use std::time::Duration;

use anyhow::{Result, ensure};
use qgemm::{DType, Device, MatmulKernel, MatmulOptions, Weight};
use workload::{Judge, Precision, Rotation, Source, upload_as};

use crate::report::{HUMMING, LLAMA_CPP, MARLIN, Measurement, Report};

/// The limit of llama.cpp's own tests.
pub const LLAMA_CPP_NMSE: f64 = 5e-4;

/// The median time of one call, what the last of the timed calls wrote, and what that may have rounded.
pub type Outcome = (Duration, Vec<f32>, Precision);

pub struct Case<'a> {
    suite: &'static str,
    pub w: Source<'a>,
    pub x: Vec<f32>,
    tokens: usize,
    pub rotation: Rotation,
    judge: Judge,
    /// The outputs of the [`checked_tokens`].
    expected: Vec<f32>,
}

impl<'a> Case<'a> {
    pub fn new(suite: &'static str, w: Source<'a>, tokens: usize) -> Result<Self> {
        let x = w.activations(tokens, 2)?;
        let expected = w.multiply(&some_tokens(&x, tokens))?;
        let rotation = Rotation::new(w.bytes(), tokens);
        Ok(Self { suite, w, x, tokens, rotation, judge: Judge::new(w.view)?, expected })
    }

    /// M, N and K.
    pub fn shape(&self) -> [usize; 3] {
        [self.tokens, self.w.shape()[0], self.w.shape()[1]]
    }

    /// Times `kernel`, or else the library's choice.
    pub fn time_qgemm(
        &self,
        device: &Device,
        copies: &[Weight],
        kernel: Option<MatmulKernel>,
    ) -> Result<Outcome> {
        self.time_qgemm_in(self.w.float_type(), device, copies, kernel)
    }

    /// The same, with activations and outputs of `dtype`.
    pub fn time_qgemm_in(
        &self,
        dtype: DType,
        device: &Device,
        copies: &[Weight],
        kernel: Option<MatmulKernel>,
    ) -> Result<Outcome> {
        let [m, _, k] = self.shape();
        let options = kernel.into_iter().fold(MatmulOptions::default(), MatmulOptions::kernel);
        let x = upload_as(device, dtype, &self.x, &[m, k])?;
        let (time, y) = self.rotation.time_matmul(device, &x, copies, &options)?;
        let is_narrowed = dtype != self.w.float_type();
        let as_called = Precision::of(kernel, [dtype; 2], m, &copies[0]);
        Ok((time, y, if is_narrowed { Precision::F16 } else { as_called }))
    }

    /// Reports the time if the product is right, and fails if it isn't.
    pub fn record(
        &self,
        report: &mut Report,
        implementation: &'static str,
        (time, y, precision): Outcome,
    ) -> Result<()> {
        let [m, n, k] = self.shape();
        let series = format!("{} m={m}", self.w.label());
        let case = format!("{series} n={n} k={k}");
        let verdict = self.judge.verdict(
            &some_tokens(&self.x, m),
            &some_tokens(&y, m),
            &self.expected,
            precision,
        )?;
        let right = match implementation {
            LLAMA_CPP => verdict.nmse < LLAMA_CPP_NMSE,
            // Where it splits a tile along K, it adds the parts as f16s.
            HUMMING => verdict.nmse < Precision::NMSE_OF_BYTES,
            // On an H100 it can get a few outputs of a large batch wrong, which doesn't change its time.
            MARLIN if !verdict.passes() => {
                eprintln!("{MARLIN} has stray outputs on {case}: {verdict}");
                verdict.nmse < Precision::NMSE_OF_BYTES
            }
            _ => verdict.passes(),
        };
        ensure!(
            right && y.iter().all(|y| y.is_finite()),
            "{implementation} is wrong on {case}: {verdict}"
        );
        let (bytes, flops) =
            (self.w.bytes() + self.w.float_type().block_bytes() * m * (k + n), 2 * m * n * k);
        report.add(Measurement {
            suite: self.suite,
            series,
            case,
            implementation,
            time,
            bytes,
            flops,
        })
    }
}

/// As many copies of `w` as a rotation goes round, in the layout that `kernel` reads or else the fastest.
pub fn repacked_copies(
    device: &Device,
    w: Source<'_>,
    kernel: Option<MatmulKernel>,
) -> Result<Vec<Weight>> {
    copies(w, || w.upload(device, kernel))
}

/// The same in ggml's order.
pub fn raw_copies(device: &Device, w: Source<'_>) -> Result<Vec<Weight>> {
    copies(w, || Weight::raw(device.upload_tensor(w.view)?))
}

fn copies(w: Source<'_>, upload: impl Fn() -> qgemm::Result<Weight>) -> Result<Vec<Weight>> {
    (0..Rotation::new(w.bytes(), 1).copies).map(|_| Ok(upload()?)).collect()
}

/// The reference would take minutes over a large batch, so it checks at most nine tokens of one.
/// An odd step reaches different places in the kernels' tiles.
fn checked_tokens(tokens: usize) -> impl Iterator<Item = usize> {
    (0..tokens).rev().step_by((tokens / 8) | 1).take(9)
}

pub fn some_tokens<T: Copy>(matrix: &[T], tokens: usize) -> Vec<T> {
    let width = matrix.len() / tokens;
    checked_tokens(tokens).flat_map(|token| &matrix[token * width..][..width]).copied().collect()
}
