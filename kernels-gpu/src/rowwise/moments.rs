//! The mean and the variance of a row, for any finite values.
//!
//! LayerNorm subtracts the mean before it squares, since `mean(x²) − mean²` cancels when the mean is
//! large. The row is in registers by then, so the second pass costs no traffic.
//!
//! Squares leave the range of an f32 from about 10¹⁹ up, and from 10⁻¹⁹ down. Such rows are rare, so
//! each row is first measured as it is, and only one that comes out wrong is scaled and measured again.

use simt::approx::rsqrt;
use simt::{Shared, fma};

use super::access::Access;
use super::norm::Settings;
use super::partition::{self, Items, Row, Values};

// The scratch of the first sum is followed by that of two more, and then by that of two extremes.
const SQUARES_SCRATCH: usize = partition::SCRATCH;
const EXTREMES_SCRATCH: usize = SQUARES_SCRATCH + 2 * partition::SCRATCH;
/// The f32s of shared memory that a block needs.
pub const SCRATCH: usize = EXTREMES_SCRATCH + 2 * partition::SCRATCH;

/// Those of a row that has been multiplied by `prescale`.
#[derive(Clone, Copy)]
pub struct Moments {
    prescale: f32,
    mean: f32,
    /// What rounding has left out of the mean.
    mean_error: f32,
    /// With epsilon added.
    variance: f32,
}

impl Moments {
    /// The whole block must call it.
    pub fn of<A: Access, const FITS: bool>(
        row: Row<A, FITS>,
        values: &impl Fn(Items<A>) -> Values,
        scratch: Shared<f32>,
        settings: Settings,
    ) -> Self {
        let unscaled = Self::measure(row, values, scratch, settings, 1.0, 0.0);
        // The square of any f16 is in range.
        if A::ALL_F16 || !row.any_in_lockstep(!unscaled.is_accurate()) {
            return unscaled;
        }
        // The barrier in here also frees the scratch of the sums.
        let extremes = scratch.offset(EXTREMES_SCRATCH);
        let [most, minus_least] = row.reduce(extremes, f32::MIN, f32::max, |items| {
            let values = values(items);
            [values, values.map(|x| -x)]
        });
        let prescale = prescale_for(most.max(minus_least), settings.epsilon);
        // A row's bits mustn't depend on its neighbours, so one that was right is measured as before.
        let (prescale, pivot) =
            if unscaled.is_accurate() { (1.0, 0.0) } else { (prescale, most * prescale) };
        Self::measure(row, values, scratch, settings, prescale, pivot)
    }

    /// The mean is found from the distances to `pivot`, which are exact if the values are all close to it.
    fn measure<A: Access, const FITS: bool>(
        row: Row<A, FITS>,
        values: &impl Fn(Items<A>) -> Values,
        scratch: Shared<f32>,
        Settings { epsilon, per_column, centres, .. }: Settings,
        prescale: f32,
        pivot: f32,
    ) -> Self {
        let distances = |origin: f32, items| values(items).map(|x| fma(x, prescale, -origin));
        // ANCHOR: variance
        let (add, squares) = (|a, b| a + b, scratch.offset(SQUARES_SCRATCH));
        let (mut mean, mut mean_error) = (0.0, 0.0);
        let variance = if centres != 0 {
            let [total] = row.reduce(scratch, 0.0, add, |items| [distances(pivot, items)]);
            mean = fma(per_column, total, pivot);
            // The mean was rounded. What the centred values still add up to tells by how much.
            let [total, total_squares] = row.reduce(squares, 0.0, add, |items| {
                let centred = distances(mean, items);
                [centred, centred.map(|x| x * x)]
            });
            mean_error = per_column * total;
            fma(-mean_error, mean_error, per_column * total_squares).abs()
        } else {
            let [total_squares] =
                row.reduce(squares, 0.0, add, |items| [distances(0.0, items).map(|x| x * x)]);
            per_column * total_squares
        };
        // ANCHOR_END: variance
        // However small it has become, an epsilon must still keep a constant row from 0 / 0.
        let least = if epsilon > 0.0 { f32::MIN_POSITIVE } else { 0.0 };
        Self {
            prescale,
            mean,
            mean_error,
            variance: variance + (epsilon * prescale * prescale).max(least),
        }
    }

    /// Whether no square has overflowed, none that matters has vanished, and the mean's error
    /// is less than the deviation.
    fn is_accurate(self) -> bool {
        /// Squares are rounded to multiples of 10⁻⁴⁵, which is nothing beside this.
        const LEAST: f32 = 1e-30;
        self.variance >= LEAST.max(self.mean_error * self.mean_error) && self.variance <= f32::MAX
    }

    /// `(x − mean) / √(variance + epsilon)`.
    pub fn normalize(self, x: f32) -> f32 {
        let scale = rsqrt(self.variance);
        let centred = fma(x, self.prescale, -self.mean);
        fma(centred, scale, -self.mean_error * scale)
    }
}

/// The power of two that brings the greater of `largest` and `√epsilon` near 1, as far as a normal number can.
fn prescale_for(largest: f32, epsilon: f32) -> f32 {
    const MANTISSA_BITS: u32 = 23;
    const BIAS: i32 = 127;
    let exponent = |x: f32| (x.abs().to_bits() >> MANTISSA_BITS) as i32 - BIAS;
    let of_root = if epsilon > 0.0 { exponent(epsilon) / 2 } else { -BIAS };
    let to_remove = exponent(largest).max(of_root).min(BIAS - 1);
    f32::from_bits(((BIAS - to_remove) as u32) << MANTISSA_BITS)
}
