//! Quantized weights times Q8_1 activations, as simply as it can be written.
//!
//! A thread owns one output. It walks along its row and its token, and multiplies a block of each at
//! a time: integer codes first, scales afterwards. Neighbouring threads read memory a whole row apart,
//! which is why this kernel is slow.

use compat::{BlockQ4_0, BlockQ4_1, BlockQ4K, BlockQ5_0, BlockQ5_1, BlockQ5K, BlockQ6K};
use compat::{BlockQ8_0, BlockQ8_1, Quantized};
use simt::{kernel, thread};

use crate::formats::layout::{Layout, Raw, Tiled, Weights};
use crate::formats::{Float, Format, Matrix, MatrixMut, SUB_BLOCK, pairs_in_block};

/// The threads of a block.
pub const THREADS: u32 = 128;

// ANCHOR: kernel
/// Launch a thread for each output.
#[kernel(max_threads = THREADS, F in crate::course_formats!, L in [Raw, Tiled])]
pub fn plain<F: BlockDot, L: Layout>(x: Matrix<BlockQ8_1>, w: Weights<F, L>, y: MatrixMut<f32>) {
    let (output, n) = (thread::index_1d(), w.rows as usize);
    let (token, row) = ((output / n) as u32, (output % n) as u32);
    if token >= x.rows {
        return;
    }
    let activations = x.row(token);
    // A block of K-quants meets eight blocks of activations, and any other block meets one.
    let parts = pairs_in_block::<F>();

    let mut sum = 0.0;
    for index in 0..w.columns / F::VALUES as u32 {
        let block = w.block(row, index).read();
        for part in 0..parts {
            sum += block.dot(32 * part as usize, &activations.load(index * parts + part));
        }
    }
    y.store(token, row, sum);
}
// ANCHOR_END: kernel

/// A block of weights that can be multiplied with a block of activations.
pub trait BlockDot: Format {
    /// The dot product of the 32 weights from `first` on with `a`.
    ///
    /// With `w = scale · (q − ZERO) + min` and `x = d_a · a`, a sub-block of weights
    /// gives `d_a · (scale · Σ(q − ZERO)·a + min · Σa)`.
    fn dot(&self, first: usize, a: &BlockQ8_1) -> f32 {
        let mut total = 0.0;
        for start in [0, SUB_BLOCK as usize] {
            let sub_block = start..start + SUB_BLOCK as usize;
            let products: i32 =
                sub_block.clone().map(|i| (self.code(first + i) - Self::ZERO) * a.code(i)).sum();
            let codes: i32 = sub_block.map(|i| a.code(i)).sum();
            let (scale, min) = (self.scale(first + start), self.min(first + start).unwrap_or(0.0));
            total += scale * products as f32 + min * codes as f32;
        }
        a.d.widen() * total
    }
}

// ANCHOR: compensation
impl BlockDot for BlockQ4_0 {
    /// The compensation formula. Rather than take 8 from each code, take it from the result:
    ///
    /// `Σ d_w·(q − 8) · d_a·a  =  d_w · (d_a · Σq·a − 8 · s_a)`
    ///
    /// where `s_a = d_a · Σa` is stored in the activations' block for this very purpose. It is an
    /// f16, so this fails if 32 activations add up to 65520 or more; the tuned kernels don't use it.
    fn dot(&self, _first: usize, a: &BlockQ8_1) -> f32 {
        let mut products = 0;
        for j in 0..16 {
            let (low, high) = (self.qs[j] & 0xF, self.qs[j] >> 4);
            products +=
                i32::from(low) * i32::from(a.qs[j]) + i32::from(high) * i32::from(a.qs[j + 16]);
        }
        let (d_w, d_a, s_a) = (self.d.widen(), a.d.widen(), a.s.widen());
        d_w * (d_a * products as f32 - 8.0 * s_a)
    }
}
// ANCHOR_END: compensation

impl BlockDot for BlockQ4_1 {}
impl BlockDot for BlockQ5_0 {}
impl BlockDot for BlockQ5_1 {}
impl BlockDot for BlockQ8_0 {}
impl BlockDot for BlockQ4K {}
impl BlockDot for BlockQ5K {}
impl BlockDot for BlockQ6K {}
