//! Files and calls that a model must refuse, and name the cause of.

use anyhow::{Context, Result, ensure};
use models::Session;
use models::synthetic::{Shape, Synthetic};
use qgemm::gguf::{Array, Value};
use qgemm::{DType, Device};

use super::{is_refused, load};

crate::cases! {
    Everywhere: bad_settings, bad_tensors, bad_calls;
}

fn bad_settings(device: &Device) -> Result<()> {
    let good = Synthetic::llama(Shape::TINY)?;
    let cases: [(&str, Value, &str); 15] = [
        ("general.architecture", "mamba".into(), "architecture \"mamba\" is not supported"),
        ("general.architecture", "gpt2".into(), "gpt2.embedding_length is missing"),
        ("llama.expert_count", 8_u32.into(), "experts are not supported"),
        ("llama.attention.causal", false.into(), "llama.attention.causal is false"),
        ("llama.attention.head_count", 0_u32.into(), "head_count is not an integer from 1"),
        ("llama.attention.head_count_kv", 3_u32.into(), "doesn't divide the 2 heads"),
        ("llama.attention.value_length", 32_u32.into(), "value_length is not the keys' 64"),
        ("llama.attention.layer_norm_rms_epsilon", f32::NAN.into(), "epsilon is not a finite"),
        ("llama.rope.scaling.type", "longrope".into(), "scaling \"longrope\" is not supported"),
        ("llama.attention.head_count", Array::I32(vec![2]).into(), "(block_count is 2)"),
        ("llama.feed_forward_length", Array::I32(vec![192, 0]).into(), "length is not an integer"),
        ("llama.rope.freq_base", Array::F32(vec![1.0, 2.0]).into(), "the same for every layer"),
        ("general.architecture", "a".repeat(999).into(), "aa\"... is not supported"),
        ("llama.block_count", i32::MAX.into(), "\"blk.2.ffn_gate.weight\" is missing"),
        ("llama.block_count", 1_u32.into(), "\"blk.1.attn_k.weight\" is not supported"),
    ];
    cases.into_iter().try_for_each(|(key, value, phrase)| {
        let mut source = good.clone();
        source.set(key, value);
        is_refused(load(device, &source), phrase)
    })
}

fn bad_tensors(device: &Device) -> Result<()> {
    let good = Synthetic::gpt2(Shape::TINY)?;
    let cases: [(&str, DType, &[usize], &str); 6] = [
        ("token_embd.weight", DType::F32, &[0, 128], "has shape [0, 128]"),
        ("position_embd.weight", DType::Q8_0, &[64, 128], "is Q8_0, which is not supported"),
        (
            "blk.1.ffn_up.weight",
            DType::F16,
            &[128, 192],
            "has shape [128, 192], but must have [192, 128]",
        ),
        ("blk.1.ffn_up.weight", DType::I8, &[192, 128], "is I8, which is not supported"),
        ("blk.0.attn_qkv.bias", DType::F32, &[128], "has shape [128]"),
        ("blk.0.attn_q_norm.weight", DType::F32, &[64], "is not supported in a gpt2 model"),
    ];
    for (name, dtype, shape, problem) in cases {
        let (mut source, bytes) = (good.clone(), dtype.bytes_for_shape(shape).context("no size")?);
        source.tensors.insert(name.into(), (dtype, shape.into(), vec![0; bytes]));
        is_refused(load(device, &source), &format!("tensor {name:?} {problem}"))?;
    }
    let mut source = good;
    source.tensors.remove("output_norm.weight");
    is_refused(load(device, &source), "tensor \"output_norm.weight\" is missing")
}

fn bad_calls(device: &Device) -> Result<()> {
    let model = load(device, &Synthetic::gpt2(Shape::TINY)?)?;
    is_refused(Session::new(&model, 0), "the context must be from 1")?;
    is_refused(Session::new(&model, 65), "the model has only 64 positions")?;
    is_refused(Session::with_batch(&model, 8, 0), "the batch must be")?;

    let mut session = Session::new(&model, 3)?;
    session.feed(&[1])?;
    is_refused(session.feed(&[]), "at least 1")?;
    is_refused(session.feed(&[1, 2, 3]), "4 tokens don't fit in a context of 3")?;
    is_refused(session.feed(&[1, 260]), "no token 260")?;
    is_refused(session.feed_for(&[1, 2], 1..3), "not 1..3 of 2")?;
    ensure!(session.position() == 1);
    Ok(())
}
