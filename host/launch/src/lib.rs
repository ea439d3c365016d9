//! Launches any [`simt`] kernel, on an NVIDIA GPU or on the simulator.
//!
//! This crate has devices, their memory, capture into graphs, and the [profiler](profile()). It has no
//! kernels of its own, so a program that uses it compiles only those that it brings.
//!
//! ```
//! use launch::{Device, DeviceSpec};
//! use simt::{Global, GlobalMut, LaunchConfig, kernel, thread};
//! # static PTX: simt::Ptx = simt::generated::ptx(&[], &[], "");
//!
//! #[kernel]
//! fn double(input: Global<f32>, output: GlobalMut<f32>) {
//!     let i = thread::index_1d();
//!     output.store(i, 2.0 * input.load(i));
//! }
//!
//! # fn main() -> launch::Result<()> {
//! let device = Device::open(DeviceSpec::Sim)?;
//! let (input, mut output) = (device.upload(&[1.0, 2.0, 3.0])?, device.zeros(3)?);
//! let arguments = (input.global(), output.global_mut());
//! // SAFETY: the buffers are this device's, and each of the three threads has an element of both.
//! unsafe { device.launch(double(), LaunchConfig::new(1, 3), arguments) }?;
//! assert_eq!(output.to_vec()?, [2.0, 4.0, 6.0]);
//! # Ok(())
//! # }
//! ```
//!
//! A library of ops builds on the layer below [`Buffer`]: it keeps untyped [`Region`]s, and
//! [submits](Device::submit) work that has the device's [`Queue`] to itself.

mod buffer;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod error;
mod event;
mod gpu;
mod graph;
mod mailbox;
mod memory;
mod occupancy;
mod pinned;
mod profile;
mod queue;
mod spec;
mod tensor_map;

pub use buffer::Buffer;
pub use device::Device;
pub use error::{Error, Result};
pub use event::Event;
pub use graph::{Graph, median_time};
pub use mailbox::Mailbox;
pub use memory::Region;
pub use occupancy::Occupancy;
pub use pinned::Pinned;
pub use profile::{Profiler, Report, Source, profile};
pub use queue::Queue;
pub use simt;
pub use spec::{DeviceInfo, DeviceSpec, GpuInfo};
pub use tensor_map::TensorMap;
