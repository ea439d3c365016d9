//! The functions on tensors, which follow ggml's rules for shapes, strides and broadcasting.

use host::{AttentionOptions, Error, Norm, Result, Rope, Softmax};

use crate::call::on;
use crate::caller::Caller;
use crate::types::{Activation, RopeOptions, Status, Stream, Tensor};

/// y = x + other, where other repeats in each dimension in which it is shorter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_add(
    x: Option<&Tensor>,
    other: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        device.add(
            &device.tensor(x, "x")?,
            &device.tensor(other, "other")?,
            &mut device.tensor(y, "y")?,
        )
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// y = x * other, likewise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_mul(
    x: Option<&Tensor>,
    other: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        device.mul(
            &device.tensor(x, "x")?,
            &device.tensor(other, "other")?,
            &mut device.tensor(y, "y")?,
        )
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// y = factor * x + shift.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_scale(
    x: Option<&Tensor>,
    factor: f32,
    shift: f32,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        device.scale(&device.tensor(x, "x")?, factor, shift, &mut device.tensor(y, "y")?)
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// y = activation(x + bias). The bias may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_activate(
    activation: Activation,
    x: Option<&Tensor>,
    bias: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let (x, y) = (&device.tensor(x, "x")?, &mut device.tensor(y, "y")?);
        match (activation.function()?, device.optional(bias, "the bias")?) {
            (Some(function), Some(bias)) => device.activate_biased(function, x, &bias, y),
            (Some(function), None) => device.activate(function, x, y),
            (None, Some(bias)) => device.add(x, &bias, y),
            (None, None) => device.copy(x, y),
        }
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// y = activation(x) * up: SwiGLU and GEGLU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_activate_gated(
    activation: Activation,
    x: Option<&Tensor>,
    up: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let (x, up, y) =
            (&device.tensor(x, "x")?, &device.tensor(up, "up")?, &mut device.tensor(y, "y")?);
        match activation.function()? {
            Some(function) => device.activate_gated(function, x, up, y),
            None => device.mul(x, up, y),
        }
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// Copies the values of x to y in order, converting them. One of the two may be quantized.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_copy(
    x: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work =
        |device: Caller<'_>| device.copy(&device.tensor(x, "x")?, &mut device.tensor(y, "y")?);
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// Row i of y is row indices[i] of the table. Indices are I32 or I64. One that is outside the table gives a
/// row of NaN, and an error: see qgemm_synchronize.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_get_rows(
    table: Option<&Tensor>,
    indices: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let (table, indices) =
            (device.tensor(table, "the table")?, device.tensor(indices, "indices")?);
        device.get_rows(&table, &indices, &mut device.tensor(y, "y")?)
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// Row indices[i] of the table becomes row i of x. Of indices that repeat, the last wins. One that is
/// outside the table writes nothing, and is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_set_rows(
    x: Option<&Tensor>,
    indices: Option<&Tensor>,
    table: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let (x, indices) = (device.tensor(x, "x")?, device.tensor(indices, "indices")?);
        device.set_rows(&x, &indices, &mut device.tensor(table, "the table")?)
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// Row i of y is row i of x plus row positions[i] of the table, as qgemm_get_rows reads it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_add_positions(
    x: Option<&Tensor>,
    table: Option<&Tensor>,
    positions: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let (table, positions) =
            (device.tensor(table, "the table")?, device.tensor(positions, "positions")?);
        device.add_positions(
            &device.tensor(x, "x")?,
            &table,
            &positions,
            &mut device.tensor(y, "y")?,
        )
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// y = norm(x) * gain + bias for each row. The gain and the bias may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_rms_norm(
    x: Option<&Tensor>,
    epsilon: f32,
    gain: Option<&Tensor>,
    bias: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| norm(device, x, Norm::rms(epsilon), [gain, bias], None, y)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_layer_norm(
    x: Option<&Tensor>,
    epsilon: f32,
    gain: Option<&Tensor>,
    bias: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, |device| norm(device, x, Norm::layer(epsilon), [gain, bias], None, y)) }
}

/// sum = x + residual, and then y from the sum as above, in one pass.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_add_rms_norm(
    x: Option<&Tensor>,
    residual: Option<&Tensor>,
    epsilon: f32,
    gain: Option<&Tensor>,
    bias: Option<&Tensor>,
    sum: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe {
        on(stream, |device| {
            norm(device, x, Norm::rms(epsilon), [gain, bias], Some([residual, sum]), y)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_add_layer_norm(
    x: Option<&Tensor>,
    residual: Option<&Tensor>,
    epsilon: f32,
    gain: Option<&Tensor>,
    bias: Option<&Tensor>,
    sum: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe {
        on(stream, |device| {
            norm(device, x, Norm::layer(epsilon), [gain, bias], Some([residual, sum]), y)
        })
    }
}

/// As ggml_soft_max_ext. The mask and the sinks may be NULL, and a max_bias of 0 turns ALiBi off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_softmax(
    x: Option<&Tensor>,
    scale: f32,
    mask: Option<&Tensor>,
    max_bias: f32,
    sinks: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let options = Softmax::default().scale(scale).alibi(max_bias);
        let options = device.optional(mask, "the mask")?.iter().fold(options, Softmax::mask);
        let options = device.optional(sinks, "sinks")?.iter().fold(options, Softmax::sinks);
        device.softmax(&device.tensor(x, "x")?, &options, &mut device.tensor(y, "y")?)
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// As ggml_rope_ext, with an I32 position for each token. The frequency factors may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_rope(
    x: Option<&Tensor>,
    positions: Option<&Tensor>,
    factors: Option<&Tensor>,
    options: Option<&RopeOptions>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let options = options.ok_or_else(|| Error::Invalid("options is NULL".into()))?;
        let negative = |_| Error::Shape(format!("can't turn {} channels", options.n_dims));
        let rope = if options.neox {
            Rope::neox(options.freq_base)
        } else {
            Rope::normal(options.freq_base)
        }
        .channels(options.n_dims.try_into().map_err(negative)?)
        .frequency_scale(options.freq_scale)
        .magnitude(options.attn_factor)
        .yarn(options.n_ctx_orig, options.ext_factor, options.beta_fast, options.beta_slow);
        let rope = device.optional(factors, "factors")?.iter().fold(rope, Rope::frequency_factors);
        let (x, positions) = (device.tensor(x, "x")?, device.tensor(positions, "positions")?);
        device.rope(&x, &positions, &rope, &mut device.tensor(y, "y")?)
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

/// As ggml_flash_attn_ext, with F16 keys and values. If it is causal, the queries are the last tokens.
/// With I32 positions, query i sees keys 0 to positions[i] instead. The positions, the F16 mask and the
/// sinks may be NULL; a max_bias or a soft_cap of 0 is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_attention(
    q: Option<&Tensor>,
    k: Option<&Tensor>,
    v: Option<&Tensor>,
    scale: f32,
    causal: bool,
    positions: Option<&Tensor>,
    mask: Option<&Tensor>,
    max_bias: f32,
    soft_cap: f32,
    sinks: Option<&Tensor>,
    y: Option<&Tensor>,
    stream: Stream,
) -> Status {
    let work = |device: Caller<'_>| {
        let options = AttentionOptions::default().scale(scale).alibi(max_bias).soft_cap(soft_cap);
        let options = if causal { options.causal() } else { options };
        let options = device
            .optional(positions, "positions")?
            .iter()
            .fold(options, AttentionOptions::positions);
        let options =
            device.optional(mask, "the mask")?.iter().fold(options, AttentionOptions::mask);
        let options =
            device.optional(sinks, "sinks")?.iter().fold(options, AttentionOptions::sinks);
        let (q, k, v) = (device.tensor(q, "q")?, device.tensor(k, "k")?, device.tensor(v, "v")?);
        device.attention_with(&q, &k, &v, &mut device.tensor(y, "y")?, &options)
    };
    // SAFETY: the header makes the caller vouch for the stream, and for the memory.
    unsafe { on(stream, work) }
}

fn norm(
    device: Caller<'_>,
    x: Option<&Tensor>,
    norm: Norm,
    [gain, bias]: [Option<&Tensor>; 2],
    fused: Option<[Option<&Tensor>; 2]>,
    y: Option<&Tensor>,
) -> Result<()> {
    let norm = device.optional(gain, "the gain")?.iter().fold(norm, Norm::gain);
    let norm = device.optional(bias, "the bias")?.iter().fold(norm, Norm::bias);
    let (x, y) = (&device.tensor(x, "x")?, &mut device.tensor(y, "y")?);
    let Some([residual, sum]) = fused else { return device.norm(x, &norm, y) };
    let residual = device.tensor(residual, "the residual")?;
    device.add_norm(x, &residual, &norm, &mut device.tensor(sum, "the sum")?, y)
}
