//! A stand-in for NVIDIA's driver library, which `driver.rs` compiles. It describes cards as the
//! `MOCK_*` environment variables say, and opens them, but can't run anything on them.

use std::ffi::{CStr, c_char};

const SUCCESS: i32 = 0;

fn setting(variable: &str, default: i32) -> i32 {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

fn answer<T>(place: &mut T, value: T) -> i32 {
    *place = value;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> i32 {
    setting("MOCK_INIT_STATUS", SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut i32) -> i32 {
    answer(version, setting("MOCK_DRIVER_VERSION", 12_080))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut i32) -> i32 {
    answer(count, setting("MOCK_DEVICES", 1))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut i32, number: i32) -> i32 {
    answer(device, number)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(name: &mut [u8; 9], _capacity: i32, _device: i32) -> i32 {
    answer(name, *b"Mock GPU\0")
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: &mut i32, attribute: u32, _device: i32) -> i32 {
    const MULTIPROCESSOR_COUNT: u32 = 16;
    const PCI_BUS: u32 = 33;
    const PCI_DEVICE: u32 = 34;
    const PCI_DOMAIN: u32 = 50;
    const CAPABILITY_MAJOR: u32 = 75;
    const CAPABILITY_MINOR: u32 = 76;
    const INVALID_VALUE: i32 = 1;
    let capability = setting("MOCK_CAPABILITY", 90);
    match attribute {
        MULTIPROCESSOR_COUNT => answer(value, 40),
        PCI_BUS | PCI_DEVICE | PCI_DOMAIN => answer(value, 0),
        CAPABILITY_MAJOR => answer(value, capability / 10),
        CAPABILITY_MINOR => answer(value, capability % 10),
        _ => INVALID_VALUE,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: &mut usize, _device: i32) -> i32 {
    answer(bytes, 16 << 30)
}

/// Any handle but null will do.
const HANDLE: usize = 8;

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut usize, _device: i32) -> i32 {
    answer(context, HANDLE)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(_context: usize) -> i32 {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: &mut usize) -> i32 {
    answer(context, HANDLE)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(stream: &mut usize, _flags: u32, _priority: i32) -> i32 {
    answer(stream, HANDLE)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(status: i32, name: &mut *const c_char) -> i32 {
    let text: &CStr = match status {
        803 => c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        810 => c"CUDA_ERROR_MPS_CLIENT_TERMINATED",
        _ => c"CUDA_ERROR_UNKNOWN",
    };
    answer(name, text.as_ptr())
}
