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
use super::plan::{self, Row, Share, Values};

/// The f32s of shared memory that a block needs: for three sums, and for two extremes.
pub const SCRATCH: usize = 5 * plan::SCRATCH;

/// Those of a row that has been multiplied by `unit`.
#[derive(Clone, Copy)]
pub struct Moments {
    unit: f32,
    mean: f32,
    /// What rounding has left out of the mean.
    drift: f32,
    /// With epsilon added.
    variance: f32,
}

impl Moments {
    /// The whole block must call it.
    pub fn of<A: Access, const FITS: bool>(
        row: Row<A, FITS>,
        values: &impl Fn(Share<A>) -> Values,
        scratch: Shared<f32>,
        settings: Settings,
    ) -> Self {
        let plain = Self::measure(row, values, scratch, settings, 1.0, 0.0);
        // The square of any f16 is in range.
        if A::ALL_F16 || !row.any_in_step(!plain.is_accurate()) {
            return plain;
        }
        // The barrier in here also frees the scratch of the sums.
        let extremes = scratch.offset(3 * plan::SCRATCH);
        let [most, minus_least] = row.reduce(extremes, f32::MIN, f32::max, |share| {
            let values = values(share);
            [values, values.map(|x| -x)]
        });
        let unit = unit_for(most.max(minus_least), settings.epsilon);
        // A row's bits mustn't depend on its neighbours, so one that was right is measured as before.
        let (unit, pivot) = if plain.is_accurate() { (1.0, 0.0) } else { (unit, most * unit) };
        Self::measure(row, values, scratch, settings, unit, pivot)
    }

    /// The mean is found from the distances to `pivot`, which are exact if the values are all close to it.
    fn measure<A: Access, const FITS: bool>(
        row: Row<A, FITS>,
        values: &impl Fn(Share<A>) -> Values,
        scratch: Shared<f32>,
        Settings { epsilon, per_column, centres, .. }: Settings,
        unit: f32,
        pivot: f32,
    ) -> Self {
        let from = |origin: f32, share| values(share).map(|x| fma(x, unit, -origin));
        // ANCHOR: variance
        let (add, squares) = (|a, b| a + b, scratch.offset(plan::SCRATCH));
        let (mut mean, mut drift) = (0.0, 0.0);
        let variance = if centres != 0 {
            let [total] = row.reduce(scratch, 0.0, add, |share| [from(pivot, share)]);
            mean = fma(per_column, total, pivot);
            // The mean was rounded. What the centred values still add up to tells by how much.
            let [total, total_squares] = row.reduce(squares, 0.0, add, |share| {
                let centred = from(mean, share);
                [centred, centred.map(|x| x * x)]
            });
            drift = per_column * total;
            fma(-drift, drift, per_column * total_squares).abs()
        } else {
            per_column * row.reduce(squares, 0.0, add, |share| [from(0.0, share).map(|x| x * x)])[0]
        };
        // ANCHOR_END: variance
        // However small it has become, an epsilon must still keep a constant row from 0 / 0.
        let least = if epsilon > 0.0 { f32::MIN_POSITIVE } else { 0.0 };
        Self { unit, mean, drift, variance: variance + (epsilon * unit * unit).max(least) }
    }

    /// Whether no square has overflowed, none that matters has vanished, and the drift's has cancelled none.
    fn is_accurate(self) -> bool {
        /// Squares are rounded to multiples of 10⁻⁴⁵, which is nothing beside this.
        const LEAST: f32 = 1e-30;
        self.variance >= LEAST.max(self.drift * self.drift) && self.variance <= f32::MAX
    }

    /// `(x − mean) / √(variance + epsilon)`.
    pub fn normalize(self, x: f32) -> f32 {
        let scale = rsqrt(self.variance);
        fma(fma(x, self.unit, -self.mean), scale, -self.drift * scale)
    }
}

/// The power of two that brings the greater of `largest` and `√epsilon` near 1, as far as a normal number can.
fn unit_for(largest: f32, epsilon: f32) -> f32 {
    let exponent = |x: f32| (x.abs().to_bits() >> 23) as i32 - 127;
    let of_root = if epsilon > 0.0 { exponent(epsilon) / 2 } else { -127 };
    f32::from_bits(((127 - exponent(largest).max(of_root).min(126)) as u32) << 23)
}
