//! The functions on arrays without gaps, with the type in their names.

use std::ffi::{c_int, c_void};

use host::DType::{self, BF16, F16, F32, Q4_0, Q4_1, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0, Q8_1};
use host::{Result, Weight};

use crate::types::Caller;

export! {
    /// C[M, N] = A[M, K] * B[N, K]^T, with rows back to back. A holds the activations and B the weights.
    [qgemm_gemm_fp32(F32, F32)] = gemm(A: *const f32, B: *const f32, C: *mut f32, M: c_int, N: c_int, K: c_int);

    /// The same, with 16-bit weights.
    [qgemm_gemm_fp16_fp32(F16, F32), qgemm_gemm_bf16_fp32(BF16, F32)]
        = gemm(A: *const f32, B: *const c_void, C: *mut f32, M: c_int, N: c_int, K: c_int);

    /// The same, with A in Q8_1 blocks and B in blocks of the first type in the name. K is whole blocks.
    [
        qgemm_gemm_q4_0_q8_1(Q4_0, Q8_1),
        qgemm_gemm_q4_1_q8_1(Q4_1, Q8_1),
        qgemm_gemm_q5_0_q8_1(Q5_0, Q8_1),
        qgemm_gemm_q5_1_q8_1(Q5_1, Q8_1),
        qgemm_gemm_q8_0_q8_1(Q8_0, Q8_1),
        qgemm_gemm_q4_k_q8_1(Q4_K, Q8_1),
        qgemm_gemm_q5_k_q8_1(Q5_K, Q8_1),
        qgemm_gemm_q6_k_q8_1(Q6_K, Q8_1),
    ] = gemm(A: *const c_void, B: *const c_void, C: *mut f32, M: c_int, N: c_int, K: c_int);

    /// Turns `count` floats, a multiple of 32, into the blocks that ggml's reference quantizer gives.
    [
        qgemm_quantize_q4_0(Q4_0),
        qgemm_quantize_q4_1(Q4_1),
        qgemm_quantize_q5_0(Q5_0),
        qgemm_quantize_q5_1(Q5_1),
        qgemm_quantize_q8_0(Q8_0),
        qgemm_quantize_q8_1(Q8_1),
    ] = quantize(x: *const f32, y: *mut c_void, count: i64);

    /// Turns whole blocks into `count` floats.
    [
        qgemm_dequantize_q4_0(Q4_0),
        qgemm_dequantize_q4_1(Q4_1),
        qgemm_dequantize_q5_0(Q5_0),
        qgemm_dequantize_q5_1(Q5_1),
        qgemm_dequantize_q8_0(Q8_0),
        qgemm_dequantize_q8_1(Q8_1),
        qgemm_dequantize_q4_k(Q4_K),
        qgemm_dequantize_q5_k(Q5_K),
        qgemm_dequantize_q6_k(Q6_K),
    ] = dequantize(x: *const c_void, y: *mut f32, count: i64);
}

#[expect(clippy::too_many_arguments, reason = "a GEMM's customary ones, and their types")]
fn gemm<A, B>(
    device: Caller<'_>,
    weights: DType,
    activations: DType,
    a: *const A,
    b: *const B,
    c: *mut f32,
    m: c_int,
    n: c_int,
    k: c_int,
) -> Result<()> {
    let [m, n, k] = [m, n, k].map(i64::from);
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
