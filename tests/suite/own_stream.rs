//! Ops on a stream of the caller's, captured in a CUDA graph of the caller's.

use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use libloading::Library;
use qgemm::{DType, Device, f16};

use crate::oracle::Matrix;

crate::cases! {
    Gpu: a_callers_graph_owns_its_tensor_maps;
}

/// Calls a function of the driver whose parameters are all pointers or integers.
macro_rules! call {
    ($driver:ident.$name:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: the signature is the driver's, and each handle comes from an earlier call.
        let status = unsafe {
            $driver.get::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($name))?($($argument),*)
        };
        ensure!(status == 0, "{} gave {status}", stringify!($name));
    }};
}

/// On Hopper, TMA reads these activations through a descriptor that holds their address.
fn a_callers_graph_owns_its_tensor_maps(gpu: &Device) -> Result<()> {
    type Handle = *mut c_void;
    const NON_BLOCKING: u32 = 1;
    /// Any wait or allocation on this thread then breaks the capture.
    const THREAD_LOCAL: u32 = 1;
    const VIEWS: usize = 600;
    let (tokens, rows, columns) = (64, 128, 256);

    // This makes the context current.
    gpu.synchronize()?;
    // SAFETY: the device has loaded the same library already.
    let driver = unsafe { Library::new("libcuda.so.1") }?;
    let [mut stream, mut graph, mut executable]: [Handle; 3] = [null_mut(); 3];
    call!(driver.cuStreamCreate(&mut stream => *mut Handle, NON_BLOCKING => u32));
    // SAFETY: the stream is of the current context, and is never destroyed.
    let device = unsafe { Device::on_stream(stream) }?;

    let w = device.upload_weight(Matrix::real(DType::F16, [rows, columns], 1)?.view()?)?;
    let values = (0..(VIEWS + tokens) * columns).map(|i| f16::from_f32((i as f32).sin()));
    let x = device.upload(&Vec::from_iter(values), &[VIEWS + tokens, columns])?;
    let mut y = device.zeros(DType::F16, &[tokens, rows])?;
    let multiply = |first, y: &mut _| device.matmul(&x.narrow(0, first..first + tokens)?, &w, y);
    multiply(0, &mut y)?;

    // The same shapes, at an address that the device has not seen.
    call!(driver.cuStreamBeginCapture_v2(stream => Handle, THREAD_LOCAL => u32));
    let captured = multiply(1, &mut y);
    call!(driver.cuStreamEndCapture(stream => Handle, &mut graph => *mut Handle));
    captured?;
    call!(driver.cuGraphInstantiateWithFlags(&mut executable => *mut Handle, graph => Handle, 0 => u64));

    multiply(1, &mut y)?;
    let expected = y.to_bytes()?;
    (2..VIEWS).try_for_each(|first| multiply(first, &mut y))?;
    assert_ne!(y.to_bytes()?, expected);
    call!(driver.cuGraphLaunch(executable => Handle, stream => Handle));
    assert_eq!(y.to_bytes()?, expected);
    call!(driver.cuGraphExecDestroy(executable => Handle));
    call!(driver.cuGraphDestroy(graph => Handle));
    Ok(())
}
