//! Matmul on tensors, with weights as ggml has them or repacked.

use host::{Error, MatmulOptions, Result, Weight};

use crate::call::on;
use crate::caller::Caller;
use crate::types::{Activation, Repacked, Status, Stream, Tensor};

/// y = activation(x * w^T + bias) * gate + residual, as ggml_mul_mat(w, x) shapes it. The bias, the gate
/// and the residual may be NULL. x holds floats or Q8_1, and w floats or any blocks but Q8_1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul(
    x: Option<&Tensor>,
    w: Option<&Tensor>,
    bias: Option<&Tensor>,
    activation: Activation,
    gate: Option<&Tensor>,
    residual: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let w = Weight::raw(device.tensor(w, "w")?)?;
        multiply(device, x, &w, &options(device, bias, activation, gate, residual)?, y)
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// Repacks w in place, waits for that, and describes the result in *repacked. w must have no gaps, and be aligned
/// to 16 bytes. From then on only qgemm_matmul_repacked can read its memory, on any stream of the context, and
/// nothing may write there while one runs or is queued. The order is private to this version: don't store it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_repack(
    w: Option<&Tensor>,
    repacked: *mut Repacked,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let &tensor = w.ok_or_else(|| Error::Invalid("w is NULL".into()))?;
        if repacked.is_null() {
            return Err(Error::Invalid("repacked is NULL".into()));
        }
        let exceeds_f16 = Weight::repack(device.tensor(Some(&tensor), "w")?)?.exceeds_f16();
        // SAFETY: the header makes the caller vouch for the pointer.
        unsafe { repacked.write(Repacked { tensor, exceeds_f16 }) };
        Ok(())
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// As qgemm_matmul, and faster.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul_repacked(
    x: Option<&Tensor>,
    w: Option<&Repacked>,
    bias: Option<&Tensor>,
    activation: Activation,
    gate: Option<&Tensor>,
    residual: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let tensor = device.tensor(w.map(|w| &w.tensor), "w")?;
        let w = Weight::repacked(tensor, w.is_some_and(|w| w.exceeds_f16))?;
        // SAFETY: the header forbids writing to repacked weights.
        let w = unsafe { w.assume_constant() };
        multiply(device, x, &w, &options(device, bias, activation, gate, residual)?, y)
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

fn options(
    device: Caller<'_>,
    bias: Option<&Tensor>,
    activation: Activation,
    gate: Option<&Tensor>,
    residual: Option<&Tensor>,
) -> Result<MatmulOptions> {
    let bias = device.optional(bias, "the bias")?;
    let bias = bias.map(|bias| bias.reshape(&bias.shape()[3..])).transpose()?;
    let options = bias.iter().fold(MatmulOptions::default(), MatmulOptions::bias);
    let options = activation.function()?.into_iter().fold(options, MatmulOptions::activation);
    let options = device.optional(gate, "the gate")?.iter().fold(options, MatmulOptions::gate);
    Ok(device.optional(residual, "the residual")?.iter().fold(options, MatmulOptions::residual))
}

fn multiply(
    device: Caller<'_>,
    x: Option<&Tensor>,
    w: &Weight,
    options: &MatmulOptions,
    y: Option<&Tensor>,
) -> Result<()> {
    device.matmul_with(&device.tensor(x, "x")?, w, &mut device.tensor(y, "y")?, options)
}
