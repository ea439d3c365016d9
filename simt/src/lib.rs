//! What kernels are written against. One source runs in two ways: compiled to PTX on a GPU, and
//! compiled for the host on a [simulator](sim) that stops at the first mistake and names its line.
//!
//! ```
//! use simt::{Global, GlobalMut, LaunchConfig, Tier, kernel, sim, thread};
//! # static PTX: simt::Ptx = simt::generated::ptx(&[], &[], "");
//!
//! #[kernel]
//! fn double(input: Global<f32>, output: GlobalMut<f32>, count: u32) {
//!     let i = thread::index_1d();
//!     if i < count as usize {
//!         output.store(i, 2.0 * input.load(i));
//!     }
//! }
//!
//! # fn main() {
//! let (input, mut output) = ([1.0, 2.0, 3.0], [0.0; 3]);
//! let arguments = (Global::from_slice(&input), GlobalMut::from_mut_slice(&mut output), 3);
//! // SAFETY: both arrays outlive the launch.
//! unsafe { sim::Stream::new(Tier::Sm80).launch(&double(), &LaunchConfig::new(1, 32), arguments) }.unwrap();
//! assert_eq!(output, [2.0, 4.0, 6.0]);
//! # }
//! ```
//!
//! Names follow rust-cuda's `cuda_std` where it has one, and CUDA's otherwise.
#![cfg_attr(target_arch = "nvptx64", no_std)]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(asm_experimental_arch, core_float_math, f16, link_llvm_intrinsics, stdarch_nvptx),
    allow(internal_features)
)]

// What the macros write names this crate.
#[cfg(not(target_arch = "nvptx64"))]
extern crate self as simt;

pub mod approx;
pub mod async_copy;
mod atomic;
pub mod barrier;
pub mod cluster;
pub mod generated;
pub mod grid;
mod half2;
mod math;
mod memory;
pub mod pipeline;
pub mod tensor;
mod tensor_map;
pub mod thread;
mod tier;
pub mod warp;
pub mod warpgroup;

#[cfg(target_arch = "nvptx64")]
#[path = "ptx/mod.rs"]
mod backend;

#[cfg(not(target_arch = "nvptx64"))]
mod host;
#[cfg(not(target_arch = "nvptx64"))]
pub mod sim;
#[cfg(not(target_arch = "nvptx64"))]
pub use host::{Arguments, Dim3, Invocation, Kernel, LaunchConfig, MissingPtx, Parameter, Ptx};
#[cfg(not(target_arch = "nvptx64"))]
use sim::backend;

pub use atomic::Integer;
pub use half2::Half2;
pub use math::{
    byte_perm, dp2a_hi, dp2a_lo, dp4a, f16_to_f32, f32_to_bf16, f32_to_f16, fma, lop3,
    max_magnitude,
};
pub use memory::{Global, GlobalMut, Index, Shared, View, dynamic_shared, shared_array, space};
pub use tensor_map::TensorMap;
pub use tier::{Tier, tier};

/// Makes a function a kernel.
///
/// For the GPU it becomes a PTX entry point. For the host it becomes a function of the same name and
/// generics, without parameters, that returns a [`Kernel`]: a handle that can be launched on the GPU
/// or the simulator, and only with arguments of the parameters' types.
///
/// | Option | Meaning |
/// |---|---|
/// | `max_threads = EXPR` | The most threads in a block; 1024 by default. |
/// | `min_blocks = EXPR` | How many such blocks must fit on a multiprocessor, which caps the registers. It may depend on [`tier()`]. |
/// | `tier = Sm80` | The lowest [`Tier`] that has the kernel; by default, all do. |
/// | `T in [A, B]` | The instances to compile, for each generic parameter. |
/// | `T in list!` | The same, from a macro such that `list!(m!())` expands to `m! { [a: A, b: B] }`. |
///
/// Parameters are views, plain data ([`bytemuck::Pod`]) and [structs of those](macro@Parameter). The
/// crate needs [`include_ptx!`] at its root. Arguments of the wrong types don't compile:
///
/// ```compile_fail,E0308
/// # use simt::*;
/// # static PTX: Ptx = generated::ptx(&[], &[], "");
/// #[kernel]
/// fn clear(output: GlobalMut<f32>) {
///     output.store(0_u32, 0.0);
/// }
/// # fn main() {
/// let read_only = Global::from_slice(&[1.0_f32]);
/// unsafe { sim::Stream::new(Tier::Sm80).launch(&clear(), &LaunchConfig::new(1, 1), (read_only,)) };
/// # }
/// ```
pub use simt_macros::kernel;

/// Lets a `repr(C)` struct of views and plain data be a kernel's parameter.
pub use simt_macros::Parameter;

/// Embeds what the crate's build script compiled, as `PTX`. Call it once, at the crate's root.
#[macro_export]
macro_rules! include_ptx {
    () => {
        /// This crate's kernels, compiled for the GPU.
        #[cfg(not(target_arch = "nvptx64"))]
        pub static PTX: $crate::Ptx = include!(concat!(env!("OUT_DIR"), "/ptx.rs"));
    };
}

/// Prints a line from a kernel, with the syntax of `std::println!`.
///
/// A GPU cuts the line at 255 bytes, and prints it when the host next waits for the device.
#[macro_export]
macro_rules! println {
    ($($arguments:tt)*) => {
        $crate::generated::print_line(::core::format_args!($($arguments)*))
    };
}
