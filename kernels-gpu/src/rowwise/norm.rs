//! RMSNorm and LayerNorm, with the residual add that comes before them. A thread group takes a whole row.

use core::array::from_fn;

use simt::space::Output;
use simt::{Parameter, fma, grid, kernel, shared_array, thread};

use super::access::Access;
use super::moments::{self, Moments};
use super::operand::{Array, Numbers, Packed, zip};
use super::partition::{MAX_THREADS_PER_ROW, Partition};

/// What [`norm`] does to a row.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Settings {
    /// Optional.
    pub gain: Numbers,
    /// Optional.
    pub bias: Numbers,
    /// What is added to the variance.
    pub epsilon: f32,
    /// What makes a mean of a row's sum: one over its length. With 1, an RMSNorm gives rows of unit length.
    pub per_column: f32,
    /// Whether to subtract the mean.
    pub centres: u32,
}

// ANCHOR: kernel
/// `y = normalize(x) · gain + bias`. With a `residual`, `sum = x + residual` is normalized instead.
#[kernel(
    max_threads = MAX_THREADS_PER_ROW,
    // Only a row of f16s needs so few registers that two of the largest blocks fit.
    min_blocks = if FITS && A::ALL_F16 { 2 } else { 1 },
    A in crate::accesses!,
    FITS in [false, true]
)]
pub fn norm<A: Access, const FITS: bool>(
    x: Array,
    residual: Array,
    sum: Array<Output>,
    y: Array<Output>,
    partition: Partition,
    settings: Settings,
) {
    grid::allow_next();
    let Settings { gain, bias, .. } = settings;
    let (row, scratch) = (partition.row::<A, FITS>(), shared_array::<f32, { moments::SCRATCH }>());
    let (x, has_residual) = (x.row(row.at), residual.first.is_present());
    if thread::block_idx_x() == 0 {
        // A model's weights have pushed these out of the cache since the last token.
        gain.prefetch(row.items(0));
        bias.prefetch(row.items(0));
    }
    grid::wait_for_previous();

    let values = row.cache(|items| {
        let x = x.fetch(items);
        if !has_residual {
            return x.widen();
        }
        let residual = residual.row(row.at).fetch(items);
        let exact = zip(x.widen(), residual.widen(), |x, residual| x + residual);
        // Rounded as it will be stored, so that fusing changes no bit.
        Packed::<A>::narrow(exact, sum.first.kind).widen()
    });
    // Scalars take their registers for addresses, and have none left to load these early.
    let has_room = A::WIDTH > 1;
    let gains = row.cache_if(has_room, |items| gain.fetch_if_present(items));
    let biases = row.cache_if(has_room, |items| bias.fetch_if_present(items));

    let moments = Moments::of(row, &values, scratch, settings);

    for items in row.tiles() {
        let (gains, biases, mut values) = (gains(items), biases(items), values(items));
        if has_residual {
            sum.row(row.at).store(items, values);
        }
        values = values.map(|x| moments.normalize(x));
        values = match (gains, biases) {
            (Some(gains), Some(biases)) => {
                let (gains, biases) = (gains.widen(), biases.widen());
                from_fn(|i| fma(values[i], gains[i], biases[i]))
            }
            (Some(gains), None) => zip(values, gains.widen(), |x, gain| x * gain),
            (None, Some(biases)) => zip(values, biases.widen(), |x, bias| x + bias),
            (None, None) => values,
        };
        y.row(row.at).store(items, values);
    }
}
// ANCHOR_END: kernel
