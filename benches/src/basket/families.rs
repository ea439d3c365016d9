//! The models of the basket, with the sizes that their makers have published.

use qgemm::DType::{self, IQ2_S, IQ3_S, IQ4_XS, MXFP4, Q3_K, Q4_0, Q4_K, Q5_K, Q6_K, Q8_0};
use qgemm::gguf::{Array, Value};

use super::blueprint::{Blueprint, Contents, Layer, Mix, SMALL, Sizes};

pub struct Member {
    pub name: &'static str,
    family: fn(Sizes, Mix) -> Blueprint,
    sizes: Sizes,
    mix: Mix,
}

impl Member {
    /// With its own number of layers, unless another is given.
    pub fn blueprint(&self, layers: Option<usize>) -> Blueprint {
        (self.family)(Sizes { layers: layers.unwrap_or(self.sizes.layers), ..self.sizes }, self.mix)
    }
}

const fn member(
    name: &'static str,
    family: fn(Sizes, Mix) -> Blueprint,
    [layers, width, heads, kv_heads, head_size, vocab_size]: [usize; 6],
    [usual, finer, output]: [DType; 3],
) -> Member {
    let sizes = Sizes { layers, width, heads, kv_heads, head_size, vocab_size };
    Member { name, family, sizes, mix: Mix { usual, finer, output } }
}

const LLAMA_8B: [usize; 6] = [32, 4096, 32, 8, 128, 128_256];
const Q4_K_M: [DType; 3] = [Q4_K, Q6_K, Q6_K];

pub const BASKET: [Member; 11] = [
    member("llama-8b-q4_0", llama::<14336>, LLAMA_8B, [Q4_0, Q4_0, Q6_K]),
    member("llama-8b-q4_k_m", llama::<14336>, LLAMA_8B, Q4_K_M),
    member("llama-1b-q8_0", llama::<8192>, [16, 2048, 32, 8, 64, 128_256], [Q8_0; 3]),
    member("gemma3-12b-q4_k_m", gemma_3, [48, 3840, 16, 8, 256, 262_208], Q4_K_M),
    member("llama-8b-iq4_xs", llama::<14336>, LLAMA_8B, [IQ4_XS, Q5_K, Q6_K]),
    member("llama-8b-q3_k_m", llama::<14336>, LLAMA_8B, [Q3_K, Q4_K, Q6_K]),
    member("llama-8b-iq2_m", llama::<14336>, LLAMA_8B, [IQ2_S, IQ3_S, Q5_K]),
    member("qwen3-30b-a3b-q4_k_m", qwen_3_moe, [48, 2048, 32, 4, 128, 151_936], Q4_K_M),
    member("gpt-oss-20b-mxfp4", gpt_oss, [24, 2880, 64, 8, 64, 201_088], [Q8_0; 3]),
    member("qwen35-9b-q4_k_m", qwen_35, [32, 4096, 16, 4, 256, 248_320], Q4_K_M),
    member("qwen35-35b-a3b-q4_k_m", qwen_35_moe, [40, 2048, 16, 2, 256, 248_320], Q4_K_M),
];

fn llama<const HIDDEN: usize>(sizes: Sizes, mix: Mix) -> Blueprint {
    let mut model = Blueprint::new("llama", sizes, mix);
    model.set(&[("feed_forward_length", HIDDEN), ("rope.dimension_count", sizes.head_size)]);
    // Llama 3.1 brought these factors.
    model.add("rope_freqs.weight", &[sizes.head_size / 2], Contents::Gaussian(1.0, 0.0));
    model.with_layers(|layer| {
        layer.norms(sizes.width, &["attn", "ffn"]);
        layer.attention(false);
        layer.feed_forward("", HIDDEN);
    })
}

fn gemma_3(sizes: Sizes, mix: Mix) -> Blueprint {
    const HIDDEN: usize = 15360;
    let mut model = Blueprint::new("gemma3", sizes, mix);
    model.set(&[("feed_forward_length", HIDDEN), ("attention.sliding_window", 1024)]);
    model.with_layers(|layer| {
        layer.norms(sizes.width, &["attn", "post_attention", "ffn", "post_ffw"]);
        layer.norms(sizes.head_size, &["attn_q", "attn_k"]);
        layer.attention(false);
        layer.feed_forward("", HIDDEN);
    })
}

fn set_experts(model: &mut Blueprint, [chosen, experts, hidden]: [usize; 3]) {
    model.set(&[
        ("expert_used_count", chosen),
        ("expert_count", experts),
        ("expert_feed_forward_length", hidden),
    ]);
}

fn qwen_3_moe(sizes: Sizes, mix: Mix) -> Blueprint {
    let (mut model, experts, hidden) = (Blueprint::new("qwen3moe", sizes, mix), 128, 768);
    model.set(&[("feed_forward_length", 6144)]);
    set_experts(&mut model, [8, experts, hidden]);
    model.with_layers(|layer| {
        layer.norms(sizes.width, &["attn", "ffn"]);
        layer.norms(sizes.head_size, &["attn_q", "attn_k"]);
        layer.attention(false);
        layer.experts(experts, hidden);
    })
}

/// It has a bias everywhere, and only its experts are MXFP4.
fn gpt_oss(sizes: Sizes, mix: Mix) -> Blueprint {
    let Sizes { width, heads, kv_heads, head_size, .. } = sizes;
    let (mut model, experts) = (Blueprint::new("gpt-oss", sizes, mix), 32);
    model.set(&[("feed_forward_length", width), ("attention.sliding_window", 128)]);
    set_experts(&mut model, [4, experts, width]);
    model.with_layers(|layer| {
        layer.norms(width, &["attn", "post_attention"]);
        layer.attention(false);
        layer.add("attn_sinks.weight", &[heads], Contents::Gaussian(0.0, 1.0));
        (layer.usual, layer.finer) = (MXFP4, MXFP4);
        layer.experts(experts, width);
        for (name, shape) in [
            ("attn_q", &[heads * head_size][..]),
            ("attn_k", &[kv_heads * head_size]),
            ("attn_v", &[kv_heads * head_size]),
            ("attn_output", &[width]),
            ("ffn_gate_inp", &[experts]),
            ("ffn_gate_exps", &[experts, width]),
            ("ffn_up_exps", &[experts, width]),
            ("ffn_down_exps", &[experts, width]),
        ] {
            layer.add(&format!("{name}.bias"), shape, SMALL);
        }
    })
}

const QWEN_35_HIDDEN: usize = 12288;

fn qwen_35(sizes: Sizes, mix: Mix) -> Blueprint {
    hybrid(Blueprint::new("qwen35", sizes, mix), |layer| layer.feed_forward("", QWEN_35_HIDDEN))
}

/// Beside the experts that it chooses, each token has one that all share.
fn qwen_35_moe(sizes: Sizes, mix: Mix) -> Blueprint {
    let (mut model, experts, hidden) = (Blueprint::new("qwen35moe", sizes, mix), 256, 512);
    model.set(&[("expert_shared_feed_forward_length", hidden)]);
    set_experts(&mut model, [8, experts, hidden]);
    hybrid(model, |layer| {
        layer.experts(experts, hidden);
        layer.feed_forward("_shexp", hidden);
        layer.add("ffn_gate_inp_shexp.weight", &[sizes.width], SMALL);
    })
}

/// Qwen 3.5's layers, of which every fourth has attention, and the others a gated delta net.
fn hybrid(mut model: Blueprint, feed_forward: impl Fn(&mut Layer<'_>)) -> Blueprint {
    let (key_heads, value_heads, state_size, taps) = (16, 32, 128, 4);
    let values = value_heads * state_size;
    let convolved = 2 * key_heads * state_size + values;
    model.set(&[
        ("feed_forward_length", QWEN_35_HIDDEN),
        ("rope.dimension_count", 64),
        ("ssm.group_count", key_heads),
        ("ssm.time_step_rank", value_heads),
        ("ssm.state_size", state_size),
        ("ssm.inner_size", values),
        ("ssm.conv_kernel", taps),
    ]);
    model.settings.push(("rope.dimension_sections", Value::from(Array::I32(vec![11, 11, 10, 0]))));
    model.with_layers(|layer| {
        let Sizes { width, head_size, .. } = layer.sizes;
        layer.norms(width, &["attn", "post_attention"]);
        if layer.number % 4 == 3 {
            layer.norms(head_size, &["attn_q", "attn_k"]);
            layer.attention(true);
        } else {
            layer.matrix("attn_qkv", &[convolved, width], layer.finer);
            layer.matrix("attn_gate", &[values, width], layer.usual);
            layer.matrix("ssm_alpha", &[value_heads, width], layer.usual);
            layer.matrix("ssm_beta", &[value_heads, width], layer.usual);
            layer.matrix("ssm_out", &[width, values], layer.usual);
            layer.add("ssm_conv1d.weight", &[convolved, taps], Contents::Gaussian(0.0, 0.5));
            layer.add("ssm_dt.bias", &[value_heads], Contents::Gaussian(0.0, 1.0));
            // These rates must be negative, or the state would grow without end.
            layer.add("ssm_a", &[value_heads], Contents::Gaussian(-0.5, 0.1));
            layer.norms(state_size, &["ssm"]);
        }
        feed_forward(layer);
    })
}
