//! The softmax of `scale · x + slope · mask`. A thread group takes a whole row.
//!
//! Subtracting the largest score keeps every exponential at or below 1. Rows are `[batch, head, query]`.

use simt::approx::{exp, exp2, reciprocal};
use simt::space::Output;
use simt::{Parameter, fma, grid, kernel, shared_array};

use super::access::Access;
use super::operand::{Array, Broadcast, Numbers, zip};
use super::partition::{MAX_THREADS_PER_ROW, Partition, SCRATCH};

const MASKED: f32 = f32::NEG_INFINITY;

/// What [`softmax`] does to a row.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Settings {
    /// Optional.
    pub mask: Broadcast,
    /// Optionally, a score for each head that takes its part of the total but has no output.
    pub sinks: Numbers,
    /// The factor of the input.
    pub scale: f32,
    /// The largest power of two that is at most the number of heads.
    pub first_heads: u32,
    /// By how much the base-2 logarithm of ALiBi's slope falls from one of those to the next.
    pub slope_step: f32,
}

impl Settings {
    /// The heads past a power of two get the slopes halfway between those of the first.
    fn slope(self, head: u32) -> f32 {
        let steps = match head.checked_sub(self.first_heads) {
            None => head as f32 + 1.0,
            Some(past_first) => past_first as f32 + 0.5,
        };
        exp2(-self.slope_step * steps)
    }
}

// ANCHOR: kernel
/// A row in which everything is masked gives zeros.
#[kernel(max_threads = MAX_THREADS_PER_ROW, A in crate::accesses!, FITS in [false, true])]
pub fn softmax<A: Access, const FITS: bool>(
    x: Array,
    y: Array<Output>,
    partition: Partition,
    settings: Settings,
) {
    grid::allow_next();
    let (row, scratch) = (partition.row::<A, FITS>(), shared_array::<f32, { 2 * SCRATCH }>());
    let (x, y, [_, head, _]) = (x.row(row.at), y.row(row.at), row.at);
    let Settings { mask, sinks, scale, .. } = settings;
    grid::wait_for_previous();

    let scores = row.cache(|items| {
        let x = x.fetch(items);
        if !mask.array.first.is_present() {
            return x.widen().map(|x| scale * x);
        }
        let (mask, slope) = (mask.row(row.at).fetch(items), settings.slope(head));
        // What is masked may be an unused slot of a cache, and hold a NaN.
        let score = |x, mask| if mask == MASKED { MASKED } else { fma(slope, mask, scale * x) };
        zip(x.widen(), mask.widen(), score)
    });
    let sink = if sinks.is_present() { sinks.float(head) } else { MASKED };

    let [largest] = row.reduce(scratch, MASKED, f32::max, |items| [scores(items)]);
    // If all is masked, −∞ minus −∞ would be a NaN. Any finite number leaves −∞ as it is.
    let largest = largest.max(sink).max(f32::MIN);
    let weights = row.cache(|items| scores(items).map(|score| exp(score - largest)));
    let [total] = row.reduce(scratch.offset(SCRATCH), 0.0, |a, b| a + b, |items| [weights(items)]);
    let total = total + exp(sink - largest);

    let factor = if total == 0.0 { 0.0 } else { reciprocal(total) };
    for items in row.tiles() {
        y.store(items, weights(items).map(|weight| weight * factor));
    }
}
// ANCHOR_END: kernel
