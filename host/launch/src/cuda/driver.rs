//! NVIDIA's driver library, loaded when the program runs instead of when it is linked.
//!
//! `cust` calls the driver's functions by their C names. Those that it reaches are defined here, each as a
//! forwarder to the real one, so that one executable starts on machines with a driver and without. The few
//! functions that `cust` lacks are called in the same way, but under no global name.
#![allow(non_snake_case, reason = "these are the driver's names")]

use std::cell::Cell;
use std::error::Error;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{LazyLock, OnceLock};

use libloading::Library;

/// A `CUresult`. `cust`'s enum for it lacks the codes that are newer than CUDA 11.2.
pub type Status = u32;
/// Any of the driver's opaque handles, or a pointer that is only passed on.
pub type Handle = *mut c_void;

pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const NO_DEVICE: Status = 100;
const NOT_FOUND: Status = 500;
const UNKNOWN: Status = 999;

const FILE_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// The driver, or why it can't be loaded.
pub static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    // SAFETY: loading the driver runs only its own initialisers, as linking to it would.
    unsafe { Library::new(FILE_NAME) }.map_err(|error| {
        let cause = error.source().unwrap_or(&error);
        format!("the NVIDIA driver is missing or can't be loaded ({cause})")
    })
});

thread_local! {
    static LAST_FAILURE: Cell<Status> = const { Cell::new(SUCCESS) };
}

/// The true status of this thread's latest call that failed.
pub fn last_failure() -> Status {
    LAST_FAILURE.get()
}

/// `cust` receives a status as an enum, for which any value but its own is undefined behaviour.
fn known_to_cust(status: Status) -> Status {
    match status {
        0..=8 | 34 | 100..=102 | 200..=202 | 205..=224 | 300..=304 | 400 | 401 | 500 | 600 => {
            status
        }
        700..=705 | 708..=720 | 800..=809 | 900..=911 => status,
        _ => UNKNOWN,
    }
}

/// The driver's name for a status, such as `CUDA_ERROR_ILLEGAL_ADDRESS`.
pub fn describe(status: Status) -> String {
    let mut name = std::ptr::null();
    // SAFETY: on success the driver points `name` to a C string that lives for ever.
    let name =
        unsafe { (cuGetErrorName(status, &mut name) == SUCCESS).then(|| CStr::from_ptr(name)) };
    name.map_or(format!("error {status}"), |name| name.to_string_lossy().into_owned())
}

/// One of the driver's objects, with the function that destroys it.
pub struct Owned(pub Handle, unsafe fn(Handle) -> Status);

impl Owned {
    /// A place for the driver to put an object that `destroy` takes.
    pub fn empty(destroy: unsafe fn(Handle) -> Status) -> Self {
        Self(std::ptr::null_mut(), destroy)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the handle is live, and this is its only owner.
            unsafe { self.1(self.0) };
        }
    }
}

/// `CUlaunchConfig`, which is newer than `cust`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// `CUlaunchAttribute`: an id, and a union of 64 bytes.
#[repr(C)]
pub struct LaunchAttribute {
    id: u32,
    value: [u64; 8],
}

impl LaunchAttribute {
    /// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`.
    pub fn overlap_previous(is_on: bool) -> Self {
        Self { id: 6, value: [is_on.into(), 0, 0, 0, 0, 0, 0, 0] }
    }

    /// `CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION`, which is three 32-bit numbers.
    pub fn cluster(extents: [u32; 3]) -> Self {
        let [x, y, z] = extents.map(u64::from);
        Self { id: 4, value: [y << 32 | x, z, 0, 0, 0, 0, 0, 0] }
    }
}

/// Calls the driver's function of this name, and gives its status.
macro_rules! call {
    ($name:ident($($parameter:ident: $type:ty),*)) => {{
        type Real = unsafe extern "C" fn($($type),*) -> Status;
        static REAL: OnceLock<Result<Real, Status>> = OnceLock::new();
        let real = REAL.get_or_init(|| {
            let library = LIBRARY.as_ref().map_err(|_| NO_DEVICE)?;
            // SAFETY: the signature is the driver's, and the library is never unloaded.
            unsafe { library.get::<Real>(stringify!($name)) }.map(|real| *real).map_err(|_| NOT_FOUND)
        });
        // SAFETY: the caller meets the real function's conditions.
        let status = real.map_or_else(|status| status, |real| unsafe { real($($parameter),*) });
        if status != SUCCESS {
            LAST_FAILURE.set(status);
        }
        status
    }};
}

macro_rules! for_cust {
    ($(fn $name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        /// # Safety
        ///
        /// As for the driver's function of this name.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> Status {
            known_to_cust(call!($name($($parameter: $type),*)))
        }
    )*};
}

macro_rules! beyond_cust {
    ($(fn $name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        /// # Safety
        ///
        /// As for the driver's function of this name.
        #[allow(clippy::too_many_arguments)]
        pub unsafe fn $name($($parameter: $type),*) -> Status {
            call!($name($($parameter: $type),*))
        }
    )*};
}

for_cust! {
    fn cuInit(flags: u32);
    fn cuDriverGetVersion(version: *mut i32);
    fn cuDeviceGetCount(count: *mut i32);
    fn cuDeviceGet(device: *mut i32, number: i32);
    fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32);
    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
    fn cuDevicePrimaryCtxRelease_v2(device: i32);
    fn cuCtxSetCurrent(context: Handle);
    fn cuCtxGetCurrent(context: *mut Handle);
    fn cuCtxGetDevice(device: *mut i32);
    fn cuCtxSetLimit(limit: u32, value: usize);
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemAllocHost_v2(start: *mut Handle, bytes: usize);
    fn cuMemFreeHost(start: Handle);
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle);
    fn cuMemsetD8Async(address: u64, value: u8, count: usize, stream: Handle);
    fn cuMemcpyHtoDAsync_v2(target: u64, source: *const u8, bytes: usize, stream: Handle);
    fn cuMemcpyDtoHAsync_v2(target: *mut u8, source: u64, bytes: usize, stream: Handle);
    fn cuModuleLoadDataEx(module: *mut Handle, image: Handle, count: u32, options: Handle, values: Handle);
    fn cuModuleUnload(module: Handle);
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn cuFuncGetAttribute(value: *mut u32, attribute: u32, function: Handle);
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut u32, function: Handle, threads: u32, shared_bytes: usize);
    fn cuLaunchKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, arguments: *const Handle, extra: Handle
    );
    fn cuStreamCreateWithPriority(stream: *mut Handle, flags: u32, priority: i32);
    fn cuStreamDestroy_v2(stream: Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuEventCreate(event: *mut Handle, flags: u32);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventSynchronize(event: Handle);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    fn cuEventDestroy_v2(event: Handle);
}

beyond_cust! {
    fn cuGetErrorName(status: Status, name: *mut *const c_char);
    fn cuCtxGetId(context: Handle, id: *mut u64);
    fn cuMemHostRegister_v2(start: *mut u8, bytes: usize, flags: u32);
    fn cuMemHostUnregister(start: *mut u8);
    fn cuFuncSetAttribute(function: Handle, attribute: u32, value: u32);
    fn cuLaunchKernelEx(config: *const LaunchConfig, function: Handle, arguments: *const Handle, extra: Handle);
    fn cuTensorMapEncodeTiled(
        map: Handle, element: u32, rank: u32, address: u64, extents: *const u64, strides: *const u64,
        tile: *const u32, steps: *const u32, interleave: u32, swizzle: u32, promotion: u32, fill: u32
    );
    fn cuStreamCreate(stream: *mut Handle, flags: u32);
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32);
    fn cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    fn cuGraphLaunch(executable: Handle, stream: Handle);
    fn cuGraphDestroy(graph: Handle);
    fn cuGraphExecDestroy(executable: Handle);
}

#[cfg(test)]
mod tests {
    use cust::sys::cudaError_enum as Known;

    use super::*;

    #[test]
    fn cust_gets_only_the_statuses_that_it_has() {
        let (ecc, mps_clients, cluster_size) = (Known::CUDA_ERROR_ECC_UNCORRECTABLE, 810, 912);
        assert_eq!(known_to_cust(ecc as Status), ecc as Status);
        assert_eq!(known_to_cust(mps_clients), Known::CUDA_ERROR_UNKNOWN as Status);
        assert_eq!(known_to_cust(cluster_size), Known::CUDA_ERROR_UNKNOWN as Status);
    }
}
