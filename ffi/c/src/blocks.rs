//! The functions on arrays without gaps, with the type in their names.
#![allow(non_snake_case, reason = "these are the customary names of a GEMM's arguments")]

use std::ffi::{c_int, c_void};

use host::DType::{self, BF16, F16, F32, Q4_0, Q4_1, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0, Q8_1};
use host::{Result, Weight};

use crate::call::on;
use crate::caller::Caller;
use crate::types::{Status, Stream};

/// C[M, N] = A[M, K] * B[N, K]^T, with rows back to back. A holds the activations and B the weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_fp32(
    A: *const f32,
    B: *const f32,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, F32), (B, F32), C, [M, N, K])) }
}

/// The same, with 16-bit weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_fp16_fp32(
    A: *const f32,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, F32), (B, F16), C, [M, N, K])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_bf16_fp32(
    A: *const f32,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, F32), (B, BF16), C, [M, N, K])) }
}

/// The same, with A in Q8_1 blocks and B in blocks of the first type in the name. K is whole blocks.
/// These are for activations that are Q8_1 already. Floats keep their range only through qgemm_matmul.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_q4_0_q8_1(
    A: *const c_void,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, Q8_1), (B, Q4_0), C, [M, N, K])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_q4_1_q8_1(
    A: *const c_void,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, Q8_1), (B, Q4_1), C, [M, N, K])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_q5_0_q8_1(
    A: *const c_void,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, Q8_1), (B, Q5_0), C, [M, N, K])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_q5_1_q8_1(
    A: *const c_void,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, Q8_1), (B, Q5_1), C, [M, N, K])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_q8_0_q8_1(
    A: *const c_void,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, Q8_1), (B, Q8_0), C, [M, N, K])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_q4_k_q8_1(
    A: *const c_void,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, Q8_1), (B, Q4_K), C, [M, N, K])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_q5_k_q8_1(
    A: *const c_void,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, Q8_1), (B, Q5_K), C, [M, N, K])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_gemm_q6_k_q8_1(
    A: *const c_void,
    B: *const c_void,
    C: *mut f32,
    M: c_int,
    N: c_int,
    K: c_int,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| gemm(device, (A, Q8_1), (B, Q6_K), C, [M, N, K])) }
}

/// Turns `count` floats, a multiple of 32, into the blocks that ggml's reference quantizer gives.
/// A NaN makes its whole block NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_quantize_q4_0(
    x: *const f32,
    y: *mut c_void,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| quantize(device, Q4_0, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_quantize_q4_1(
    x: *const f32,
    y: *mut c_void,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| quantize(device, Q4_1, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_quantize_q5_0(
    x: *const f32,
    y: *mut c_void,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| quantize(device, Q5_0, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_quantize_q5_1(
    x: *const f32,
    y: *mut c_void,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| quantize(device, Q5_1, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_quantize_q8_0(
    x: *const f32,
    y: *mut c_void,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| quantize(device, Q8_0, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_quantize_q8_1(
    x: *const f32,
    y: *mut c_void,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| quantize(device, Q8_1, x, y, count)) }
}

/// Turns whole blocks into `count` floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize_q4_0(
    x: *const c_void,
    y: *mut f32,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| dequantize(device, Q4_0, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize_q4_1(
    x: *const c_void,
    y: *mut f32,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| dequantize(device, Q4_1, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize_q5_0(
    x: *const c_void,
    y: *mut f32,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| dequantize(device, Q5_0, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize_q5_1(
    x: *const c_void,
    y: *mut f32,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| dequantize(device, Q5_1, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize_q8_0(
    x: *const c_void,
    y: *mut f32,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| dequantize(device, Q8_0, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize_q8_1(
    x: *const c_void,
    y: *mut f32,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| dequantize(device, Q8_1, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize_q4_k(
    x: *const c_void,
    y: *mut f32,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| dequantize(device, Q4_K, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize_q5_k(
    x: *const c_void,
    y: *mut f32,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| dequantize(device, Q5_K, x, y, count)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize_q6_k(
    x: *const c_void,
    y: *mut f32,
    count: i64,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| dequantize(device, Q6_K, x, y, count)) }
}

fn gemm<A, B>(
    device: Caller<'_>,
    (a, activations): (*const A, DType),
    (b, weights): (*const B, DType),
    c: *mut f32,
    shape: [c_int; 3],
) -> Result<()> {
    let [m, n, k] = shape.map(i64::from);
    let x = device.array(a, activations, &[m, k], "A")?;
    let w = Weight::raw(device.array(b, weights, &[n, k], "B")?)?;
    device.matmul(&x, &w, &mut device.array(c, F32, &[m, n], "C")?)
}

fn quantize(
    device: Caller<'_>,
    dtype: DType,
    x: *const f32,
    y: *mut c_void,
    count: i64,
) -> Result<()> {
    device.quantize(
        &device.array(x, F32, &[count], "x")?,
        &mut device.array(y, dtype, &[count], "y")?,
    )
}

fn dequantize(
    device: Caller<'_>,
    dtype: DType,
    x: *const c_void,
    y: *mut f32,
    count: i64,
) -> Result<()> {
    device.dequantize(
        &device.array(x, dtype, &[count], "x")?,
        &mut device.array(y, F32, &[count], "y")?,
    )
}
