//! RMSNorm and LayerNorm, with the residual add that comes before them. A team takes a whole row.

use core::array::from_fn;

use simt::space::Output;
use simt::{Parameter, fma, grid, kernel, shared_array, thread};

use super::access::Access;
use super::moments::{self, Moments};
use super::operand::{Array, Numbers, Packed, zip};
use super::plan::{MAX_TEAM, Plan};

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
    /// One over the length of a row.
    pub per_column: f32,
    /// Whether to subtract the mean.
    pub centres: u32,
}

// ANCHOR: kernel
/// `y = normalize(x) · gain + bias`. With a `residual`, `sum = x + residual` is normalized instead.
#[kernel(
    max_threads = MAX_TEAM,
    min_blocks = if FITS && A::ALL_F16 { 2 } else { 1 },
    A in crate::accesses!,
    FITS in [false, true]
)]
pub fn norm<A: Access, const FITS: bool>(
    x: Array,
    residual: Array,
    sum: Array<Output>,
    y: Array<Output>,
    plan: Plan,
    settings: Settings,
) {
    grid::allow_next();
    let Settings { gain, bias, .. } = settings;
    let (row, scratch) = (plan.row::<A, FITS>(), shared_array::<f32, { moments::SCRATCH }>());
    let (x, adds) = (x.row(row.at), residual.first.is_present());
    if thread::block_idx_x() == 0 {
        // A model's weights have pushed these out of the cache since the last token.
        gain.prefetch(row.share(0));
        bias.prefetch(row.share(0));
    }
    grid::wait_for_previous();

    let values = row.keep(|share| {
        let x = x.fetch(share);
        if !adds {
            return x.widen();
        }
        let residual = residual.row(row.at).fetch(share);
        let exact = zip(x.widen(), residual.widen(), |x, residual| x + residual);
        // Rounded as it will be stored, so that fusing changes no bit.
        Packed::<A>::narrow(exact, sum.first.kind).widen()
    });
    // Single values take their registers for addresses, and have none left to load these early.
    let gains = row.keep_if(A::PIECE > 1, |share| gain.fetch_if_present(share));
    let biases = row.keep_if(A::PIECE > 1, |share| bias.fetch_if_present(share));

    let moments = Moments::of(row, &values, scratch, settings);

    for share in row.shares() {
        let (gains, biases, mut values) = (gains(share), biases(share), values(share));
        if adds {
            sum.row(row.at).store(share, values);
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
        y.row(row.at).store(share, values);
    }
}
// ANCHOR_END: kernel
