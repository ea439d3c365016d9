//! The first look at a model's output.

use crate::{Error, Result};

/// The largest of one position's logits, all of which must be finite. A softmax subtracts it from
/// each, so that no exponential overflows.
pub fn checked_max(logits: &[f32]) -> Result<f32> {
    if let Some(token) = logits.iter().position(|logit| !logit.is_finite()) {
        return Err(Error::Logits(format!("that of token {token} is {}", logits[token])));
    }
    logits.iter().copied().reduce(f32::max).ok_or_else(|| Error::Logits("there are none".into()))
}
