//! The quantizers against ggml's encodings of real weights.

use bytemuck::{bytes_of, cast_slice};
use qgemm_compat::{
    BlockIQ4NL, BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ8_0, BlockQ8_1, DType, Quantize,
    f16, gguf,
};

fn assert_reproduces<B: Quantize>(name: &str) {
    let sample = gguf::sample();
    let weights: &[[f16; 32]] = cast_slice(sample.tensor("f16").unwrap().data());
    let expected: &[B] = cast_slice(sample.tensor(name).unwrap().data());
    assert_eq!(weights.len(), expected.len());
    for (index, (weights, expected)) in weights.iter().zip(expected).enumerate() {
        let block = B::quantize(&weights.map(f32::from));
        assert_eq!(bytes_of(&block), bytes_of(expected), "{name} block {index}");
    }
}

#[test]
fn quantizers_reproduce_the_sample() {
    assert_reproduces::<BlockQ4_0>("q4_0");
    assert_reproduces::<BlockQ4_1>("q4_1");
    assert_reproduces::<BlockQ5_0>("q5_0");
    assert_reproduces::<BlockQ5_1>("q5_1");
    assert_reproduces::<BlockQ8_0>("q8_0");
    assert_reproduces::<BlockQ8_1>("q8_1_bytes");
    assert_reproduces::<BlockIQ4NL>("iq4_nl");
}

#[test]
fn the_sample_has_the_tensors_that_its_documentation_names() {
    let sample = gguf::sample();
    let names = "f16 q4_0 q4_1 q5_0 q5_1 q8_0 q3_k q4_k q5_k q6_k iq2_s mxfp4 q2_k iq1_s iq1_m \
        iq2_xxs iq2_xs iq3_xxs iq3_s iq4_nl iq4_xs tq1_0 tq2_0 nvfp4 q1_0 q2_0";
    for name in names.split(' ') {
        let tensor = sample.tensor(name).unwrap();
        assert_eq!(tensor.dtype(), name.parse::<DType>().unwrap());
        assert_eq!(tensor.shape(), [32, 1536]);
    }
}
