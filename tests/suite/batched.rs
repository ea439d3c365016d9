//! Batches of matmuls, whose weights are broadcast by ggml's rules.

use anyhow::{Context, Result};
use qgemm::gguf::TensorView;
use qgemm::{DType, Device, MatmulKernel, Tensor, Weight};
use workload::{gaussian, real_weights};

use crate::api::assert_refused;
use crate::oracle::{Matrix, Oracle, kernels, multiply, options, poisoned};

crate::cases! {
    Everywhere: broadcast_on_every_kernel, heads_of_a_cache, many_small_matrices, tokens_unevenly_spaced,
        residual_of_each_product, bad_batches_are_refused;
}

/// Judges each product in `y` by itself. `x` and `w` have four dimensions, and `bytes` are those of `w`.
fn check(
    x: &Tensor,
    w: &Weight,
    (dtype, bytes): (DType, &[u8]),
    y: &[f32],
    kernel: Option<MatmulKernel>,
) -> Result<()> {
    let (&[outer, inner, m, k], &[w_outer, w_inner, n, _]) = (x.shape(), w.shape()) else {
        unreachable!()
    };
    let (values, first) = (x.to_vec::<f32>()?, x.narrow(0, 0..1)?.narrow(1, 0..1)?);
    let matrices: Vec<_> = bytes.chunks(bytes.len() / (w_outer * w_inner)).collect();
    assert_eq!(y.len(), outer * inner * m * n);
    for (product, (x, y)) in values.chunks(m * k).zip(y.chunks(m * n)).enumerate() {
        let index =
            product / inner / (outer / w_outer) * w_inner + product % inner / (inner / w_inner);
        let matrix = Matrix { dtype, shape: [n, k], bytes: matrices[index].to_vec() };
        Oracle::new(x, m, &matrix)?
            .check(y, &first, w, kernel)
            .with_context(|| format!("product {product}, {kernel:?} on {w:?}"))?;
    }
    Ok(())
}

fn broadcast_on_every_kernel(device: &Device) -> Result<()> {
    let x = device.upload(&gaussian(2 * 4 * 3 * 64, 1)?, &[2, 4, 3, 64])?;
    for (dtype, shape) in
        [(DType::Q4_0, [1, 2, 16, 64]), (DType::Q8_0, [2, 1, 19, 64]), (DType::F16, [2, 4, 16, 64])]
    {
        let bytes = real_weights(dtype, [shape[..3].iter().product(), 64], 2)?;
        let view = TensorView::new("w", dtype, &shape, &bytes)?;
        for w in [device.upload_weight(view)?, Weight::raw(device.upload_tensor(view)?)?] {
            assert_eq!(w.to_bytes()?, bytes);
            for kernel in kernels(device, &w) {
                check(&x, &w, (dtype, &bytes), &multiply(&x, &w, kernel)?, kernel)?;
            }
        }
    }
    Ok(())
}

/// Grouped-query attention by matmul: everything is stored token by token, and multiplied head by head.
fn heads_of_a_cache(device: &Device) -> Result<()> {
    let [tokens, heads, keys, key_heads, size] = [3, 6, 11, 2, 20];
    let queries = device
        .upload(&gaussian(tokens * heads * size, 3)?, &[1, tokens, heads, size])?
        .transpose(1, 2)?;
    let cache = real_weights(DType::F16, [16 * key_heads, size], 4)?;
    let cache = device.upload_tensor(TensorView::new(
        "k",
        DType::F16,
        &[1, 16, key_heads, size],
        &cache,
    )?)?;
    let w = Weight::raw(cache.narrow(1, 0..keys)?.transpose(1, 2)?)?;
    let mut y = poisoned(device, DType::F32, &[1, tokens, heads, keys])?.transpose(1, 2)?;
    device.matmul(&queries, &w, &mut y)?;
    check(&queries, &w, (DType::F16, &w.to_bytes()?), &y.to_vec()?, None)
}

fn many_small_matrices(device: &Device) -> Result<()> {
    let x = device.upload(&gaussian(64 * 32 * 4, 5)?, &[64, 32, 1, 4])?;
    let w = Weight::raw(device.upload(&gaussian(64 * 32 * 2 * 4, 6)?, &[64, 32, 2, 4])?)?;
    check(&x, &w, (DType::F32, &w.to_bytes()?), &multiply(&x, &w, None)?, None)
}

fn tokens_unevenly_spaced(device: &Device) -> Result<()> {
    let x = device.upload(&gaussian(3 * 5 * 64, 7)?, &[1, 3, 5, 64])?.narrow(2, 1..3)?;
    let bytes = real_weights(DType::Q4_1, [17, 64], 8)?;
    let w = device.upload_weight(TensorView::new("w", DType::Q4_1, &[1, 1, 17, 64], &bytes)?)?;
    check(&x, &w, (DType::Q4_1, &bytes), &multiply(&x, &w, None)?, None)
}

fn residual_of_each_product(device: &Device) -> Result<()> {
    let x = device.upload(&[1.0_f32, 2.0, 3.0, 4.0], &[4, 1, 1])?;
    let w = Weight::raw(device.upload(&[10.0_f32, 100.0], &[2, 1, 1])?)?;
    let mut y = poisoned(device, DType::F32, &[4, 1, 1])?;
    let bias = device.upload(&[0.5_f32], &[1])?;
    device.matmul_with(&x, &w, &mut y, &options(None).bias(&bias).residual(&x))?;
    assert_eq!(y.to_vec::<f32>()?, [11.5, 22.5, 303.5, 404.5]);
    Ok(())
}

fn bad_batches_are_refused(device: &Device) -> Result<()> {
    let floats = |shape: &[usize]| device.zeros(DType::F32, shape);
    let w = Weight::raw(floats(&[2, 5, 8])?)?;
    assert_refused(
        device.matmul(&floats(&[3, 1, 8])?, &w, &mut floats(&[3, 1, 5])?),
        "a batch of 3, which the 2",
    );
    assert_refused(
        device.matmul(&floats(&[4, 8])?, &w, &mut floats(&[4, 5])?),
        "a batch of 1, which the 2",
    );
    let none = Weight::raw(floats(&[0, 5, 8])?)?;
    assert_refused(
        device.matmul(&floats(&[2, 1, 8])?, &none, &mut floats(&[2, 1, 5])?),
        "which the 0",
    );
    Ok(device.matmul(&floats(&[0, 1, 8])?, &none, &mut floats(&[0, 1, 5])?)?)
}
