//! A model's metadata and the shapes of its tensors, without their contents.

use qgemm::DType;
use qgemm::gguf::Value;

/// The types that one of `llama-quantize`'s mixes gives to matrices.
#[derive(Clone, Copy)]
pub struct Mix {
    pub usual: DType,
    /// For the values and for `down`, in the layers that get more bits.
    pub finer: DType,
    pub output: DType,
}

/// What a tensor holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    /// Small Gaussian weights.
    Blocks(DType),
    /// f32s, with this mean and this deviation.
    Gaussian(f32, f32),
}

/// The sizes that every architecture has.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub vocab_size: usize,
}

pub struct Blueprint {
    pub architecture: &'static str,
    /// By their keys, which lack the architecture's name.
    pub settings: Vec<(&'static str, Value)>,
    pub tensors: Vec<(String, Vec<usize>, Contents)>,
    sizes: Sizes,
    mix: Mix,
}

const ONES: Contents = Contents::Gaussian(1.0, 0.0);
pub const SMALL: Contents = Contents::Gaussian(0.0, 0.02);

impl Blueprint {
    /// All but the layers.
    pub fn new(architecture: &'static str, sizes: Sizes, mix: Mix) -> Self {
        let Sizes { layers, width, heads, kv_heads, head_size, vocab_size } = sizes;
        let settings = vec![("attention.layer_norm_rms_epsilon", 1e-5_f32.into())];
        let mut model = Self { architecture, settings, tensors: Vec::new(), sizes, mix };
        model.set(&[
            ("block_count", layers),
            ("context_length", 1 << 17),
            ("embedding_length", width),
            ("vocab_size", vocab_size),
            ("attention.head_count", heads),
            ("attention.head_count_kv", kv_heads),
            ("attention.key_length", head_size),
            ("attention.value_length", head_size),
        ]);
        model.add("token_embd.weight", &[vocab_size, width], Contents::Blocks(mix.usual));
        model.add("output_norm.weight", &[width], ONES);
        model.add("output.weight", &[vocab_size, width], Contents::Blocks(mix.output));
        model
    }

    pub fn set(&mut self, counts: &[(&'static str, usize)]) {
        self.settings.extend(counts.iter().map(|&(key, count)| (key, (count as u32).into())));
    }

    pub fn add(&mut self, name: &str, shape: &[usize], contents: Contents) {
        self.tensors.push((name.into(), shape.into(), contents));
    }

    /// Has `describe` add the tensors of each layer.
    pub fn with_layers(mut self, describe: impl Fn(&mut Layer<'_>)) -> Self {
        let (Sizes { layers, .. }, Mix { usual, finer, .. }) = (self.sizes, self.mix);
        for number in 0..layers {
            // Those are the first and the last eighth, and every third in between.
            let between = layers / 8..7 * layers / 8;
            let has_more_bits = !between.contains(&number) || (number - between.start) % 3 == 2;
            let finer = if has_more_bits { finer } else { usual };
            describe(&mut Layer { sizes: self.sizes, model: &mut self, number, usual, finer });
        }
        self
    }
}

/// One layer in the making. Names are those within it.
pub struct Layer<'a> {
    model: &'a mut Blueprint,
    pub sizes: Sizes,
    pub number: usize,
    pub usual: DType,
    pub finer: DType,
}

impl Layer<'_> {
    pub fn add(&mut self, name: &str, shape: &[usize], contents: Contents) {
        self.model.add(&format!("blk.{}.{name}", self.number), shape, contents);
    }

    pub fn matrix(&mut self, name: &str, shape: &[usize], dtype: DType) {
        self.add(&format!("{name}.weight"), shape, Contents::Blocks(dtype));
    }

    /// The gain of `NAME_norm` for each of `names`.
    pub fn norms(&mut self, size: usize, names: &[&str]) {
        names.iter().for_each(|name| self.add(&format!("{name}_norm.weight"), &[size], ONES));
    }

    /// The four matrices of attention. If it `is_gated`, the first makes a gate beside each query.
    pub fn attention(&mut self, is_gated: bool) {
        let Sizes { width, heads, kv_heads, head_size, .. } = self.sizes;
        let (queries, keys) = (heads * head_size, kv_heads * head_size);
        self.matrix("attn_q", &[if is_gated { 2 * queries } else { queries }, width], self.usual);
        self.matrix("attn_k", &[keys, width], self.usual);
        self.matrix("attn_v", &[keys, width], self.finer);
        self.matrix("attn_output", &[width, queries], self.usual);
    }

    /// Gate, up and down, whose names end in `suffix`.
    pub fn feed_forward(&mut self, suffix: &str, hidden: usize) {
        self.stacked_feed_forward(suffix, &[], hidden);
    }

    /// So many feed-forwards, and their router.
    pub fn experts(&mut self, experts: usize, hidden: usize) {
        self.stacked_feed_forward("_exps", &[experts], hidden);
        self.add("ffn_gate_inp.weight", &[experts, self.sizes.width], SMALL);
    }

    fn stacked_feed_forward(&mut self, suffix: &str, stack: &[usize], hidden: usize) {
        let width = self.sizes.width;
        for (name, shape, dtype) in [
            ("gate", [hidden, width], self.usual),
            ("up", [hidden, width], self.usual),
            ("down", [width, hidden], self.finer),
        ] {
            self.matrix(&format!("ffn_{name}{suffix}"), &[stack, &shape].concat(), dtype);
        }
    }
}
