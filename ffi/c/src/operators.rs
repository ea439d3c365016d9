//! The functions on tensors, which follow ggml's rules for shapes, strides and broadcasting.
#![expect(
    clippy::too_many_arguments,
    reason = "C has no builders, and a struct of options could never grow"
)]

use host::{AttentionOptions, Error, MatmulOptions, Norm, Result, Rope, Softmax, Weight};

use crate::types::{Activation, Caller, Operand, RopeOptions};

export! {
    /// y = activation(x * w^T + bias) * gate + residual, as ggml_mul_mat(w, x) shapes it. The bias, the gate
    /// and the residual may be NULL. x holds floats or Q8_1, and w floats or any blocks but Q8_1.
    [qgemm_matmul()] = matmul(
        x: Operand<'_>, w: Operand<'_>, bias: Operand<'_>, activation: Activation, gate: Operand<'_>,
        residual: Operand<'_>, y: Operand<'_>,
    );

    /// y = x + other, where other repeats in each dimension in which it is shorter.
    [qgemm_add()] = add(x: Operand<'_>, other: Operand<'_>, y: Operand<'_>);

    /// y = x * other, likewise.
    [qgemm_mul()] = mul(x: Operand<'_>, other: Operand<'_>, y: Operand<'_>);

    /// y = factor * x + shift.
    [qgemm_scale()] = scale(x: Operand<'_>, factor: f32, shift: f32, y: Operand<'_>);

    /// y = activation(x + bias). The bias may be NULL.
    [qgemm_activate()] = activate(activation: Activation, x: Operand<'_>, bias: Operand<'_>, y: Operand<'_>);

    /// y = activation(x) * up: SwiGLU and GEGLU.
    [qgemm_activate_gated()] = activate_gated(activation: Activation, x: Operand<'_>, up: Operand<'_>, y: Operand<'_>);

    /// Copies the values of x to y in order, converting them. One of the two may be quantized.
    [qgemm_copy()] = copy(x: Operand<'_>, y: Operand<'_>);

    /// Row i of y is row indices[i] of the table, or zeros if it has no such row. Indices are I32 or I64.
    [qgemm_get_rows()] = get_rows(table: Operand<'_>, indices: Operand<'_>, y: Operand<'_>);

    /// Row indices[i] of the table becomes row i of x, if it has such a row.
    [qgemm_set_rows()] = set_rows(x: Operand<'_>, indices: Operand<'_>, table: Operand<'_>);

    /// Row i of y is row i of x plus row positions[i] of the table.
    [qgemm_add_positions()] = add_positions(x: Operand<'_>, table: Operand<'_>, positions: Operand<'_>, y: Operand<'_>);

    /// y = norm(x) * gain + bias for each row. The gain and the bias may be NULL.
    [qgemm_rms_norm(Norm::rms), qgemm_layer_norm(Norm::layer)]
        = norm(x: Operand<'_>, epsilon: f32, gain: Operand<'_>, bias: Operand<'_>, y: Operand<'_>);

    /// sum = x + residual, and then y from the sum as above, in one pass.
    [qgemm_add_rms_norm(Norm::rms), qgemm_add_layer_norm(Norm::layer)] = add_norm(
        x: Operand<'_>, residual: Operand<'_>, epsilon: f32, gain: Operand<'_>, bias: Operand<'_>, sum: Operand<'_>,
        y: Operand<'_>,
    );

    /// As ggml_soft_max_ext. The mask and the sinks may be NULL, and a max_bias of 0 turns ALiBi off.
    [qgemm_softmax()] = softmax(
        x: Operand<'_>, scale: f32, mask: Operand<'_>, max_bias: f32, sinks: Operand<'_>, y: Operand<'_>,
    );

    /// As ggml_rope_ext, with an I32 position for each token. The frequency factors may be NULL.
    [qgemm_rope()] = rope(
        x: Operand<'_>, positions: Operand<'_>, factors: Operand<'_>, options: Option<&RopeOptions>, y: Operand<'_>,
    );

    /// As ggml_flash_attn_ext, with F16 keys and values. If it is causal, the queries are the last tokens.
    /// With I32 positions, query i sees keys 0 to positions[i] instead. The positions, the F16 mask and the
    /// sinks may be NULL; a max_bias or a soft_cap of 0 is none.
    [qgemm_attention()] = attention(
        q: Operand<'_>, k: Operand<'_>, v: Operand<'_>, scale: f32, causal: bool, positions: Operand<'_>,
        mask: Operand<'_>, max_bias: f32, soft_cap: f32, sinks: Operand<'_>, y: Operand<'_>,
    );
}

fn matmul(
    device: Caller<'_>,
    x: Operand<'_>,
    w: Operand<'_>,
    bias: Operand<'_>,
    activation: Activation,
    gate: Operand<'_>,
    residual: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let bias = device
        .optional(bias, "the bias")?
        .map(|bias| bias.reshape(&bias.shape()[3..]))
        .transpose()?;
    let options = bias.iter().fold(MatmulOptions::default(), MatmulOptions::bias);
    let options = activation.function()?.into_iter().fold(options, MatmulOptions::activation);
    let options = device.optional(gate, "the gate")?.iter().fold(options, MatmulOptions::gate);
    let options =
        device.optional(residual, "the residual")?.iter().fold(options, MatmulOptions::residual);
    let w = Weight::raw(device.tensor(w, "w")?)?;
    device.matmul_with(&device.tensor(x, "x")?, &w, &mut device.tensor(y, "y")?, &options)
}

fn add(device: Caller<'_>, x: Operand<'_>, other: Operand<'_>, y: Operand<'_>) -> Result<()> {
    device.add(
        &device.tensor(x, "x")?,
        &device.tensor(other, "other")?,
        &mut device.tensor(y, "y")?,
    )
}

fn mul(device: Caller<'_>, x: Operand<'_>, other: Operand<'_>, y: Operand<'_>) -> Result<()> {
    device.mul(
        &device.tensor(x, "x")?,
        &device.tensor(other, "other")?,
        &mut device.tensor(y, "y")?,
    )
}

fn scale(
    device: Caller<'_>,
    x: Operand<'_>,
    factor: f32,
    shift: f32,
    y: Operand<'_>,
) -> Result<()> {
    device.scale(&device.tensor(x, "x")?, factor, shift, &mut device.tensor(y, "y")?)
}

fn activate(
    device: Caller<'_>,
    activation: Activation,
    x: Operand<'_>,
    bias: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let (x, y) = (&device.tensor(x, "x")?, &mut device.tensor(y, "y")?);
    match (activation.function()?, device.optional(bias, "the bias")?) {
        (Some(function), Some(bias)) => device.activate_biased(function, x, &bias, y),
        (Some(function), None) => device.activate(function, x, y),
        (None, Some(bias)) => device.add(x, &bias, y),
        (None, None) => device.copy(x, y),
    }
}

fn activate_gated(
    device: Caller<'_>,
    activation: Activation,
    x: Operand<'_>,
    up: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let (x, up, y) =
        (&device.tensor(x, "x")?, &device.tensor(up, "up")?, &mut device.tensor(y, "y")?);
    match activation.function()? {
        Some(function) => device.activate_gated(function, x, up, y),
        None => device.mul(x, up, y),
    }
}

fn copy(device: Caller<'_>, x: Operand<'_>, y: Operand<'_>) -> Result<()> {
    device.copy(&device.tensor(x, "x")?, &mut device.tensor(y, "y")?)
}

fn get_rows(
    device: Caller<'_>,
    table: Operand<'_>,
    indices: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let (table, indices) = (device.tensor(table, "the table")?, device.tensor(indices, "indices")?);
    device.get_rows(&table, &indices, &mut device.tensor(y, "y")?)
}

fn set_rows(
    device: Caller<'_>,
    x: Operand<'_>,
    indices: Operand<'_>,
    table: Operand<'_>,
) -> Result<()> {
    let (x, indices) = (device.tensor(x, "x")?, device.tensor(indices, "indices")?);
    device.set_rows(&x, &indices, &mut device.tensor(table, "the table")?)
}

fn add_positions(
    device: Caller<'_>,
    x: Operand<'_>,
    table: Operand<'_>,
    positions: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let (table, positions) =
        (device.tensor(table, "the table")?, device.tensor(positions, "positions")?);
    device.add_positions(&device.tensor(x, "x")?, &table, &positions, &mut device.tensor(y, "y")?)
}

fn norm(
    device: Caller<'_>,
    kind: fn(f32) -> Norm,
    x: Operand<'_>,
    epsilon: f32,
    gain: Operand<'_>,
    bias: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let norm = weighted(device, kind(epsilon), gain, bias)?;
    device.norm(&device.tensor(x, "x")?, &norm, &mut device.tensor(y, "y")?)
}

fn add_norm(
    device: Caller<'_>,
    kind: fn(f32) -> Norm,
    x: Operand<'_>,
    residual: Operand<'_>,
    epsilon: f32,
    gain: Operand<'_>,
    bias: Operand<'_>,
    sum: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let (x, residual) = (device.tensor(x, "x")?, device.tensor(residual, "the residual")?);
    let norm = weighted(device, kind(epsilon), gain, bias)?;
    device.add_norm(
        &x,
        &residual,
        &norm,
        &mut device.tensor(sum, "the sum")?,
        &mut device.tensor(y, "y")?,
    )
}

fn weighted(device: Caller<'_>, norm: Norm, gain: Operand<'_>, bias: Operand<'_>) -> Result<Norm> {
    let norm = device.optional(gain, "the gain")?.iter().fold(norm, Norm::gain);
    Ok(device.optional(bias, "the bias")?.iter().fold(norm, Norm::bias))
}

fn softmax(
    device: Caller<'_>,
    x: Operand<'_>,
    scale: f32,
    mask: Operand<'_>,
    max_bias: f32,
    sinks: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let options = Softmax::default().scale(scale).alibi(max_bias);
    let options = device.optional(mask, "the mask")?.iter().fold(options, Softmax::mask);
    let options = device.optional(sinks, "sinks")?.iter().fold(options, Softmax::sinks);
    device.softmax(&device.tensor(x, "x")?, &options, &mut device.tensor(y, "y")?)
}

fn rope(
    device: Caller<'_>,
    x: Operand<'_>,
    positions: Operand<'_>,
    factors: Operand<'_>,
    options: Option<&RopeOptions>,
    y: Operand<'_>,
) -> Result<()> {
    let options = options.ok_or_else(|| Error::Invalid("options is NULL".into()))?;
    let negative = |_| Error::Shape(format!("can't turn {} channels", options.n_dims));
    let rope =
        if options.neox { Rope::neox(options.freq_base) } else { Rope::normal(options.freq_base) }
            .channels(options.n_dims.try_into().map_err(negative)?)
            .frequency_scale(options.freq_scale)
            .magnitude(options.attn_factor)
            .yarn(options.n_ctx_orig, options.ext_factor, options.beta_fast, options.beta_slow);
    let rope = device.optional(factors, "factors")?.iter().fold(rope, Rope::frequency_factors);
    let (x, positions) = (device.tensor(x, "x")?, device.tensor(positions, "positions")?);
    device.rope(&x, &positions, &rope, &mut device.tensor(y, "y")?)
}

fn attention(
    device: Caller<'_>,
    q: Operand<'_>,
    k: Operand<'_>,
    v: Operand<'_>,
    scale: f32,
    causal: bool,
    positions: Operand<'_>,
    mask: Operand<'_>,
    max_bias: f32,
    soft_cap: f32,
    sinks: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let options = AttentionOptions::default().scale(scale).alibi(max_bias).soft_cap(soft_cap);
    let options = if causal { options.causal() } else { options };
    let options =
        device.optional(positions, "positions")?.iter().fold(options, AttentionOptions::positions);
    let options = device.optional(mask, "the mask")?.iter().fold(options, AttentionOptions::mask);
    let options = device.optional(sinks, "sinks")?.iter().fold(options, AttentionOptions::sinks);
    let (q, k, v) = (device.tensor(q, "q")?, device.tensor(k, "k")?, device.tensor(v, "v")?);
    device.attention_with(&q, &k, &v, &mut device.tensor(y, "y")?, &options)
}
