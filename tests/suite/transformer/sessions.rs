//! Tiny models from files: however a text is fed to one, its logits are those of the formulas.

use anyhow::{Context, Result, ensure};
use models::synthetic::{Shape, Synthetic};
use models::{Session, Token};
use qgemm::gguf::Array;
use qgemm::{DType, Device};

use super::formulas::{Formulas, Rotation, rows_of};
use super::{check, load};

crate::cases! {
    Everywhere: gpt2, llama, llama_of_mixed_types_with_biases, stretched_rope, any_rows_of_any_batches,
        a_large_batch, layers_of_different_sizes;
    LargeGpu: a_long_text;
}

const TINY: Shape = Shape::TINY;

fn gpt2(device: &Device) -> Result<()> {
    let shape = Shape { kv_heads: TINY.heads, dtype: DType::Q8_0, ..TINY };
    let source = &Synthetic::gpt2(shape)?;
    check_prefill_and_steps(device, &Formulas { source, shape, rotation: None }, 6)
}

fn llama(device: &Device) -> Result<()> {
    let (source, rotation) = (&Synthetic::llama(TINY)?, Some(Rotation::new(10000.0, TINY)));
    check_prefill_and_steps(device, &Formulas { source, shape: TINY, rotation }, 6)
}

/// As in a Q4_K_M file, V can't join Q and K. The output has a matrix of its own.
fn llama_of_mixed_types_with_biases(device: &Device) -> Result<()> {
    let shape = Shape { layers: 1, width: 256, hidden: 256, heads: 4, dtype: DType::Q4_K, ..TINY };
    let mut source = Synthetic::llama(shape)?;
    source.set_matrix("blk.0.attn_v.weight", DType::Q6_K, [64, 256])?;
    source.set_matrix("output.weight", DType::F16, [shape.vocab_size, 256])?;
    source.add_biases(|name| name.starts_with("blk") && !name.ends_with("norm"))?;
    let rotation = Some(Rotation::new(10000.0, shape));
    check_prefill_and_steps(device, &Formulas { source: &source, shape, rotation }, 3)
}

fn layers_of_different_sizes(device: &Device) -> Result<()> {
    let mut source = Synthetic::llama(TINY)?;
    source.set("llama.attention.head_count", Array::I32(vec![2, 4]));
    source.set("llama.attention.head_count_kv", Array::U32(vec![1, 2]));
    source.set("llama.feed_forward_length", Array::I32(vec![192, 64]));
    source.set("llama.rope.freq_base", Array::F32(vec![50.0; 2]));
    for (name, shape) in [
        ("attn_q", [256, 128]),
        ("attn_k", [128, 128]),
        ("attn_v", [128, 128]),
        ("attn_output", [128, 256]),
        ("ffn_gate", [64, 128]),
        ("ffn_up", [64, 128]),
        ("ffn_down", [128, 64]),
    ] {
        source.set_matrix(&format!("blk.1.{name}.weight"), TINY.dtype, shape)?;
    }
    let rotation = Some(Rotation::new(50.0, TINY));
    check_prefill_and_steps(device, &Formulas { source: &source, shape: TINY, rotation }, 3)
}

fn stretched_rope(device: &Device) -> Result<()> {
    let shape = Shape { layers: 1, hidden: 64, dtype: DType::F16, ..TINY };
    let mut source = Synthetic::llama(shape)?;
    source.set("llama.rope.freq_base", 50.0_f32);
    source.set("llama.rope.scaling.factor", 4.0_f32);
    source.set("llama.rope.scaling.original_context_length", 256_u32);
    let plain = Rotation::new(50.0, shape);
    let check_with = |source: &Synthetic, rotation| {
        let (tokens, formulas) = (text(8), Formulas { source, shape, rotation: Some(rotation) });
        let logits = Session::new(&load(device, source)?, 8)?.feed(&tokens)?;
        check(device, &logits, &formulas.logits(&tokens)[7..], matmuls(shape))
    };

    check_with(&source, plain.clone().slowed(|_| 4.0)).context("linear")?;
    source.set("llama.rope.scaling.type", "yarn");
    check_with(&source, plain.clone().yarn(4.0, 256.0)).context("YaRN")?;
    source.set("llama.rope.scaling.type", "none");
    source.set_floats("rope_freqs.weight", &[32], 4.0, 1.0)?;
    let factors = Formulas { source: &source, shape, rotation: None }.rows("rope_freqs.weight");
    let factors = factors.context("no factors")?;
    check_with(&source, plain.slowed(|pair| factors[0][pair])).context("frequency factors")
}

/// Batches of 3, 3, 3 and 1 tokens, of which the first has no row that is wanted.
fn any_rows_of_any_batches(device: &Device) -> Result<()> {
    let source = &Synthetic::llama(TINY)?;
    let formulas = Formulas { source, shape: TINY, rotation: Some(Rotation::new(10000.0, TINY)) };
    let (mut session, mut tokens) = (Session::with_batch(&load(device, source)?, 10, 3)?, text(10));
    let logits = session.feed_for(&tokens, 5..10)?;
    check(device, &logits, &formulas.logits(&tokens)[5..], matmuls(TINY))?;

    // Another ending must not see the first, which is still in the caches.
    session.truncate(4);
    tokens[4..6].copy_from_slice(&[7, 8]);
    ensure!(session.feed_for(&tokens[4..5], 0..0)?.is_empty());
    let logits = session.feed(&tokens[5..6])?;
    ensure!(session.position() == 6);
    check(device, &logits, &formulas.logits(&tokens)[5..6], matmuls(TINY))
}

/// Enough tokens for the tiled matmuls and for flash attention, and for logits in two parts.
fn a_large_batch(device: &Device) -> Result<()> {
    let (source, tokens) = (&Synthetic::llama(TINY)?, text(70));
    let formulas = Formulas { source, shape: TINY, rotation: Some(Rotation::new(10000.0, TINY)) };
    let logits = Session::new(&load(device, source)?, 70)?.feed_for(&tokens, 2..69)?;
    check(device, &logits, &formulas.logits(&tokens)[2..69], matmuls(TINY))
}

/// Two batches, and caches long enough to be split among blocks.
fn a_long_text(device: &Device) -> Result<()> {
    let shape = Shape { context: 1024, dtype: DType::F16, ..TINY };
    let (source, rotation) = (&Synthetic::llama(shape)?, Some(Rotation::new(10000.0, shape)));
    check_prefill_and_steps(device, &Formulas { source, shape, rotation }, 700)
}

fn check_prefill_and_steps(device: &Device, formulas: &Formulas<'_>, length: usize) -> Result<()> {
    let (model, tokens) = (load(device, formulas.source)?, text(length));
    let (expected, matmuls) = (formulas.logits(&tokens), matmuls(formulas.shape));
    let at_once = Session::new(&model, length)?.feed_for(&tokens, 0..length)?;
    check(device, &at_once, &expected, matmuls).context("in one prefill")?;

    let (mut session, mut one_by_one) = (Session::new(&model, length + 3)?, Vec::new());
    for &token in &tokens {
        one_by_one.extend(session.feed(&[token])?);
    }
    check(device, &one_by_one, &expected, matmuls).context("token by token")?;
    check(device, &one_by_one, &rows_of(&at_once, model.vocab_size()), matmuls)
        .context("between the two")
}

/// Those that a token goes through, one after another.
fn matmuls(shape: Shape) -> usize {
    4 * shape.layers + 1
}

/// It starts with the last token, whose embedding is in no whole group of rows.
fn text(length: usize) -> Vec<Token> {
    (0..length).map(|index| ((index * 97 + 259) % TINY.vocab_size) as Token).collect()
}
