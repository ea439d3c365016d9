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
        let nmse = if squared_error == 0.0 { 0.0 } else { squared_error / squared_expected };
        Ok(Self { nmse, max_error })
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::Accuracy;

    #[test]
    fn errors_of_a_known_result() {
        let accuracy = Accuracy::of(&[2.0, -2.5, 2.0, 2.0], &[2.0, -2.0, 2.0, 2.0]).unwrap();
        assert_relative_eq!(accuracy.nmse, 0.25 / 16.0);
        assert_relative_eq!(accuracy.max_error, 0.5);
    }

    #[test]
    fn nan_never_passes_and_equal_zeros_do() {
        let with_nan = Accuracy::of(&[f32::NAN, 1.0], &[1.0, 1.0]).unwrap();
        assert!(with_nan.nmse.is_nan() && with_nan.max_error.is_nan());
        assert_eq!(Accuracy::of(&[0.0], &[0.0]).unwrap().nmse, 0.0);
        assert!(Accuracy::of(&[0.0], &[]).is_err());
    }
}
