//! How right and how fast a matmul is.

mod accuracy;
mod speed;

pub use self::accuracy::{Score, Trial};
pub use self::speed::{Speed, Stopwatch};
