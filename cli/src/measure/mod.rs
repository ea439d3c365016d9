//! How right and how fast a matmul is.

mod accuracy;
mod speed;

use anyhow::Result;
use workload::gaussian;

pub use self::accuracy::{Score, Trial};
pub use self::speed::{Speed, Stopwatch};

/// `tokens` rows of Gaussian activations.
fn activations([tokens, columns]: [usize; 2], seed: usize) -> Result<Vec<f32>> {
    Ok(gaussian(tokens.saturating_mul(columns), seed as u64)?)
}
