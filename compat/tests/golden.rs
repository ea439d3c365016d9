//! The scalar codecs against ggml's own answers, on the awkward inputs of `data/ggml-golden.gguf`.

use std::array::from_fn;

use bytemuck::{Pod, bytes_of, cast_slice};
use qgemm_compat::gguf::Gguf;
use qgemm_compat::*;

fn golden<T: Pod>(name: &str) -> Vec<T> {
    let file = Gguf::open(concat!(env!("CARGO_MANIFEST_DIR"), "/data/ggml-golden.gguf")).unwrap();
    let data = file.tensor(&name.to_lowercase()).unwrap().data();
    assert!(!data.is_empty());
    cast_slice(data).to_vec()
}

fn inputs() -> Vec<[f32; 32]> {
    golden::<[bf16; 32]>("bf16_input").into_iter().map(|block| block.map(f32::from)).collect()
}

fn assert_decodes_like_ggml<B: Block>() {
    let blocks: Vec<B> = golden(B::DTYPE.name());
    let expected: Vec<f32> = golden(&format!("{}.f32", B::DTYPE));
    assert_eq!(blocks.len() * B::VALUES, expected.len());
    for (index, expected) in expected.into_iter().enumerate() {
        let value = blocks[index / B::VALUES].value(index % B::VALUES);
        let context = format_args!("{} value {index} is {value:e}, not {expected:e}", B::DTYPE);
        assert_eq!(value.to_bits(), expected.to_bits(), "{context}");
    }
}

fn assert_encodes_like_ggml<B: Quantize>() {
    let (inputs, expected) = (inputs(), golden::<B>(&format!("bf16_input.{}", B::DTYPE)));
    assert_eq!(inputs.len(), expected.len());
    for (row, (values, expected)) in inputs.iter().zip(&expected).enumerate() {
        let block = B::quantize(values);
        assert_eq!(bytes_of(&block), bytes_of(expected), "{} row {row}: {values:?}", B::DTYPE);
    }
}

/// How many of ggml's blocks a quantizer gets wrong if it fuses its multiply and add.
fn blocks_that_fusing_changes<B: Quantized>() -> usize {
    let zero = B::ZERO as f32;
    let fused_codes = |values: &[f32; 32]| {
        let extreme = values.iter().fold(0.0_f32, |a, &b| if b.abs() > a.abs() { b } else { a });
        let steps = if extreme == 0.0 { 0.0 } else { 1.0 / (extreme / -zero) };
        values.map(|x| (x.mul_add(steps, zero + 0.5) as i32).min(2 * B::ZERO - 1))
    };
    let expected: Vec<B> = golden(&format!("bf16_input.{}", B::DTYPE));
    let changed = |(values, block): &(_, B)| fused_codes(values) != from_fn(|i| block.code(i));
    inputs().into_iter().zip(expected).filter(changed).count()
}

#[test]
fn decoders_give_ggmls_bits() {
    assert_decodes_like_ggml::<BlockQ4_0>();
    assert_decodes_like_ggml::<BlockQ4_1>();
    assert_decodes_like_ggml::<BlockQ5_0>();
    assert_decodes_like_ggml::<BlockQ5_1>();
    assert_decodes_like_ggml::<BlockQ8_0>();
    assert_decodes_like_ggml::<BlockQ8_1>();
    assert_decodes_like_ggml::<BlockIQ2S>();
    assert_decodes_like_ggml::<BlockIQ4NL>();
    assert_decodes_like_ggml::<BlockMXFP4>();
    assert_decodes_like_ggml::<BlockNVFP4>();
    assert_decodes_like_ggml::<BlockIQ1S>();
    assert_decodes_like_ggml::<BlockIQ1M>();
    assert_decodes_like_ggml::<BlockIQ2XXS>();
    assert_decodes_like_ggml::<BlockIQ2XS>();
    assert_decodes_like_ggml::<BlockIQ3XXS>();
    assert_decodes_like_ggml::<BlockIQ3S>();
    assert_decodes_like_ggml::<BlockIQ4XS>();
    assert_decodes_like_ggml::<BlockQ1_0>();
    assert_decodes_like_ggml::<BlockQ2_0>();
    assert_decodes_like_ggml::<BlockTQ1_0>();
    assert_decodes_like_ggml::<BlockTQ2_0>();
    assert_decodes_like_ggml::<BlockQ2K>();
    assert_decodes_like_ggml::<BlockQ3K>();
    assert_decodes_like_ggml::<BlockQ4K>();
    assert_decodes_like_ggml::<BlockQ5K>();
    assert_decodes_like_ggml::<BlockQ6K>();
}

#[test]
fn quantizers_write_ggmls_bytes() {
    assert_encodes_like_ggml::<BlockQ4_0>();
    assert_encodes_like_ggml::<BlockQ4_1>();
    assert_encodes_like_ggml::<BlockQ5_0>();
    assert_encodes_like_ggml::<BlockQ5_1>();
    assert_encodes_like_ggml::<BlockQ8_0>();
    assert_encodes_like_ggml::<BlockQ8_1>();
    assert_encodes_like_ggml::<BlockIQ4NL>();
}

#[test]
fn the_inputs_would_expose_a_fused_multiply_add() {
    assert!((200..400).contains(&blocks_that_fusing_changes::<BlockQ4_0>()));
    assert!((200..400).contains(&blocks_that_fusing_changes::<BlockQ5_0>()));
}
