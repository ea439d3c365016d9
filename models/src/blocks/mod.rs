//! The parts of a transformer, each a few nodes of a [graph of ops](qgemm::op_graph).
//!
//! | | Norms | [`SelfAttention`] | [`FeedForward`] |
//! |---|---|---|---|
//! | a GPT [`Layer`] | [`Norm::layer`](qgemm::Norm::layer) | as it is | [`new`](FeedForward::new), with a GELU |
//! | a Llama [`Layer`] | [`Norm::rms`](qgemm::Norm::rms) | with [`rope`](SelfAttention::rope) | [`gated`](FeedForward::gated), with SiLU |
//!
//! Like ops, blocks check their arguments, don't wait for the device, and can be
//! [captured](qgemm::Device::capture). They keep what is in between in the caller's [`Workspace`].
//!
//! ```
//! use qgemm::{Activation, Device, Weight};
//! use qgemm_models::blocks::{FeedForward, Linear, Workspace};
//!
//! let device = Device::from_env()?;
//! let up = Linear::new(Weight::raw(device.upload(&[1.0_f32, -1.0], &[2, 1])?)?, None)?;
//! let down = Linear::new(Weight::raw(device.upload(&[1.0_f32, 1.0], &[1, 2])?)?, None)?;
//! let magnitude = FeedForward::new(up, Activation::Relu, down)?;
//!
//! let mut workspace = Workspace::new(&device, magnitude.workspace_bytes(2))?;
//! let mut x = device.upload(&[-3.0_f32, 2.0], &[2, 1])?;
//! magnitude.forward(&device, &x.clone(), None, &mut workspace, &mut x)?;
//! assert_eq!(x.to_vec::<f32>()?, [3.0, 2.0]);
//! # Ok::<(), qgemm::Error>(())
//! ```

mod attention;
mod feed_forward;
mod layer;
mod linear;
mod workspace;

pub use attention::{KvCache, SelfAttention};
pub use feed_forward::FeedForward;
pub use layer::Layer;
pub use linear::Linear;
pub use workspace::Workspace;

/// Returns an error about shapes, unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(qgemm::Error::Shape(format!($($message)+)));
        }
    };
}

use ensure;
