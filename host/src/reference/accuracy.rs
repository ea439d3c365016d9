//! How far a result is from the reference's.

use crate::Result;
use crate::error::ensure;

/// The error of a result. If either side holds a NaN, so does each field, and no comparison passes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Accuracy {
    /// The normalized mean squared error: `Σ(actual − expected)² ÷ Σ expected²`.
    pub nmse: f64,
    /// The largest `|actual − expected|`.
    pub max_error: f64,
    /// [`max_error`](Self::max_error), over the root mean square of the expected values. An average
    /// hides one wrong corner, and this doesn't.
    pub relative_max_error: f64,
}

impl Accuracy {
    /// Compares two results of the same length.
    pub fn of(actual: &[f32], expected: &[f32]) -> Result<Self> {
        ensure!(
            actual.len() == expected.len(),
            Shape,
            "can't compare {} values with {}",
            actual.len(),
            expected.len()
        );
        let (mut squared_error, mut squared_expected, mut max_error) = (0.0, 0.0, 0.0_f64);
        for (&actual, &expected) in actual.iter().zip(expected) {
            let error = (f64::from(actual) - f64::from(expected)).abs();
            squared_error += error * error;
            squared_expected += f64::from(expected).powi(2);
            max_error = max_error.max(error);
        }
        let max_error = if squared_error.is_nan() { f64::NAN } else { max_error };
        // No error is a perfect score, even against zeros.
        let ratio = |error: f64, size: f64| if error == 0.0 { 0.0 } else { error / size };
        let root_mean_square = (squared_expected / expected.len() as f64).sqrt();
        let nmse = ratio(squared_error, squared_expected);
        Ok(Self { nmse, max_error, relative_max_error: ratio(max_error, root_mean_square) })
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::Accuracy;

    #[test]
    fn errors_are_relative_to_the_expected_values() {
        let accuracy = Accuracy::of(&[2.0, -2.5, 2.0, 2.0], &[2.0, -2.0, 2.0, 2.0]).unwrap();
        assert_relative_eq!(accuracy.nmse, 0.25 / 16.0);
        assert_relative_eq!(accuracy.max_error, 0.5);
        assert_relative_eq!(accuracy.relative_max_error, 0.25);
    }

    #[test]
    fn nan_never_passes_and_equal_zeros_do() {
        let with_nan = Accuracy::of(&[f32::NAN, 1.0], &[1.0, 1.0]).unwrap();
        assert!(
            with_nan.nmse.is_nan()
                && with_nan.max_error.is_nan()
                && with_nan.relative_max_error.is_nan()
        );
        assert_eq!(Accuracy::of(&[0.0], &[0.0]).unwrap().nmse, 0.0);
        assert!(Accuracy::of(&[0.0], &[]).is_err());
    }
}
