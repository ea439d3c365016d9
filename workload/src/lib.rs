//! Inputs and measurements that the `qgemm` program, the tests and the benchmarks share.
//!
//! [`gaussian`] and [`real_weights`] make seeded inputs, and a [`Source`] is a matrix to upload. A [`Judge`]
//! says whether a product is right, and a [`Rotation`] times it. An [`Agreement`] compares the logits of whole models.
//! The course's own kernels are run from [`rungs`].

mod agreement;
mod inputs;
mod judge;
mod listing;
pub mod rungs;
mod source;
mod timing;

pub use agreement::Agreement;
pub use inputs::{drawn_from, gaussian, real_weights};
pub use judge::{Judge, Precision, Stray, Verdict};
pub use listing::kernel_source;
pub use source::{Marlin128, Source, download, poisoned_output, upload_as};
pub use timing::Rotation;
