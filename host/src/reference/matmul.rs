//! Dequantize, then multiply in f64.

use compat::DType;
use multiversion::multiversion;
use rayon::prelude::*;

use super::quant::decoder;
use crate::error::ensure;
use crate::{Result, host_buffer};

/// `y[M, N] = x[M, K] · w[N, K]ᵀ`, where `w` holds blocks of `dtype` and `shape` is `[M, N, K]`.
///
/// The activations are not quantized, and each sum is made in f64 and rounded once.
pub fn matmul(x: &[f32], dtype: DType, w: &[u8], shape: [usize; 3]) -> Result<Vec<f32>> {
    let ([m, n, k], decode) = (shape, decoder(dtype)?);
    ensure!(
        m.checked_mul(k) == Some(x.len()),
        Shape,
        "{} activations are not {m} rows of {k}",
        x.len()
    );
    ensure!(
        dtype.bytes_for_shape(&[n, k]) == Some(w.len()),
        Shape,
        "{} bytes are not {n} {dtype} rows of {k}",
        w.len()
    );
    let mut y = host_buffer(m.saturating_mul(n))?;
    if y.is_empty() || k == 0 {
        return Ok(y);
    }

    // Working by rows of weights decodes each of them only once, but gives the transpose.
    let mut transposed = host_buffer(y.len())?;
    let rows = w.par_chunks(w.len() / n).zip(transposed.par_chunks_mut(m));
    rows.try_for_each_init(Vec::new, |weights, (bytes, outputs)| -> Result<()> {
        if weights.is_empty() {
            *weights = host_buffer(k)?;
        }
        decode(bytes, weights);
        for (output, token) in outputs.iter_mut().zip(x.chunks(k)) {
            *output = dot(weights, token) as f32;
        }
        Ok(())
    })?;
    y.par_iter_mut().enumerate().for_each(|(i, output)| *output = transposed[i % n * m + i / n]);
    Ok(y)
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f64 {
    // Separate sums don't wait for one another, and so can be vectorized.
    const LANES: usize = 16;
    let product = |(&a, &b): (&f32, &f32)| f64::from(a) * f64::from(b);
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += product((&a[lane], &b[lane]));
        }
    }
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(product).sum::<f64>()
}
