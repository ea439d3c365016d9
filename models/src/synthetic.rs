//! Models of random weights, for tests and benchmarks that need no download. llama.cpp loads them too.
//!
//! The feature `synthetic` adds this module. A [`Shape`] gives the sizes of a [`Synthetic`] model, whose
//! metadata and tensors can be changed before it is saved as a GGUF file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use compat::gguf::{Array, TensorView, Value, Writer};
use qgemm::{DType, Result, reference};
use workload::{gaussian, real_weights};

use crate::tokenizer::alphabet;

/// The sizes of a model, and the type of its matrices.
#[derive(Clone, Copy)]
pub struct Shape {
    /// How many layers it has.
    pub layers: usize,
    /// The most tokens that it claims to be trained on.
    pub context: usize,
    /// The values of a token's embedding.
    pub width: usize,
    /// The values inside a feed-forward block.
    pub hidden: usize,
    /// The heads of queries.
    pub heads: usize,
    /// The heads of keys and values.
    pub kv_heads: usize,
    /// How many tokens it knows.
    pub vocab_size: usize,
    /// The type of its matrices.
    pub dtype: DType,
}

impl Shape {
    /// Small enough for the simulator, with heads that the tuned attention kernels take.
    pub const TINY: Self = Self {
        layers: 2,
        context: 64,
        width: 128,
        hidden: 192,
        heads: 2,
        kv_heads: 1,
        vocab_size: 260,
        dtype: DType::Q4_0,
    };
}

/// A file in the making, which may be changed before it is saved.
#[derive(Clone)]
pub struct Synthetic {
    /// By key.
    pub metadata: BTreeMap<String, Value>,
    /// The type, shape and bytes, by name.
    pub tensors: BTreeMap<String, (DType, Vec<usize>, Vec<u8>)>,
}

impl Synthetic {
    /// GPT-2, with all its biases and an output that is tied to its embeddings.
    pub fn gpt2(shape: Shape) -> Result<Self> {
        let Shape { width, hidden, heads, kv_heads, .. } = shape;
        let linears = [
            ("attn_qkv", [width + 2 * width / heads * kv_heads, width]),
            ("attn_output", [width, width]),
            ("ffn_up", [hidden, width]),
            ("ffn_down", [width, hidden]),
        ];
        let mut model = Self::new("gpt2", shape, &linears)?;
        model.set("gpt2.attention.layer_norm_epsilon", 1e-5_f32);
        model.add_biases(|name| name != "token_embd")?;
        model.set_floats("position_embd.weight", &[shape.context, width], 0.0, 0.5)?;
        Ok(model)
    }

    /// Llama, with no biases and an output that is tied to its embeddings.
    pub fn llama(shape: Shape) -> Result<Self> {
        let Shape { width, hidden, heads, kv_heads, .. } = shape;
        let linears = [
            ("attn_q", [width, width]),
            ("attn_k", [width / heads * kv_heads, width]),
            ("attn_v", [width / heads * kv_heads, width]),
            ("attn_output", [width, width]),
            ("ffn_gate", [hidden, width]),
            ("ffn_up", [hidden, width]),
            ("ffn_down", [width, hidden]),
        ];
        let mut model = Self::new("llama", shape, &linears)?;
        model.set("llama.attention.layer_norm_rms_epsilon", 1e-5_f32);
        Ok(model)
    }

    /// Sets an entry of the metadata.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.insert(key.into(), value.into());
    }

    /// Sets a matrix to blocks of real weights in a random order.
    pub fn set_matrix(&mut self, name: &str, dtype: DType, shape: [usize; 2]) -> Result<()> {
        let bytes = real_weights(dtype, shape, self.tensors.len() as u64)?;
        self.tensors.insert(name.into(), (dtype, shape.into(), bytes));
        Ok(())
    }

    /// Sets a tensor to Gaussian f32s.
    pub fn set_floats(
        &mut self,
        name: &str,
        shape: &[usize],
        mean: f32,
        deviation: f32,
    ) -> Result<()> {
        let mut values = gaussian(shape.iter().product(), self.tensors.len() as u64)?;
        values.iter_mut().for_each(|value| *value = mean + deviation * *value);
        let bytes = reference::narrow(DType::F32, &values)?;
        self.tensors.insert(name.into(), (DType::F32, shape.into(), bytes));
        Ok(())
    }

    /// Gives a `NAME.bias` to each `NAME.weight` whose name is `chosen`.
    pub fn add_biases(&mut self, chosen: impl Fn(&str) -> bool) -> Result<()> {
        let weights = self.tensors.iter().filter_map(|(name, (_, shape, _))| {
            let name = name.strip_suffix(".weight").filter(|name| chosen(name))?;
            // A norm's must be small beside its gain.
            let deviation = if shape.len() == 1 { (shape[0] as f32).sqrt().recip() } else { 0.5 };
            Some((format!("{name}.bias"), shape[0], deviation))
        });
        for (name, length, deviation) in weights.collect::<Vec<_>>() {
            self.set_floats(&name, &[length], 0.0, deviation)?;
        }
        Ok(())
    }

    /// The tensor called `name`.
    pub fn tensor<'a>(&'a self, name: &'a str) -> Option<TensorView<'a>> {
        let (dtype, shape, bytes) = self.tensors.get(name)?;
        Some(TensorView::new(name, *dtype, shape, bytes).expect("a tensor has its shape's size"))
    }

    /// Writes it as a GGUF file.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut writer = Writer::new();
        for (key, value) in &self.metadata {
            writer.add_metadata(key, value.clone()).map_err(io::Error::other)?;
        }
        for tensor in self.tensors.keys().filter_map(|name| self.tensor(name)) {
            writer.add_tensor(tensor).map_err(io::Error::other)?;
        }
        writer.write_to(File::create(path)?)
    }

    fn new(architecture: &str, shape: Shape, linears: &[(&str, [usize; 2])]) -> Result<Self> {
        /// The root mean square of the real weights.
        const TYPICAL_WEIGHT: f32 = 0.2;
        let mut model = Self { metadata: BTreeMap::new(), tensors: BTreeMap::new() };
        model.set("general.architecture", architecture);
        for (key, count) in [
            ("block_count", shape.layers),
            ("context_length", shape.context),
            ("embedding_length", shape.width),
            ("feed_forward_length", shape.hidden),
            ("attention.head_count", shape.heads),
            ("attention.head_count_kv", shape.kv_heads),
        ] {
            model.set(&format!("{architecture}.{key}"), count as u32);
        }
        model.set_vocabulary(shape.vocab_size);

        // With this gain, the matmul after a norm gives values near 1 at any width.
        let gain = (TYPICAL_WEIGHT * (shape.width as f32).sqrt()).recip();
        let set_norm = |model: &mut Self, name: &str| {
            model.set_floats(&format!("{name}_norm.weight"), &[shape.width], gain, gain / 4.0)
        };
        model.set_matrix("token_embd.weight", shape.dtype, [shape.vocab_size, shape.width])?;
        for layer in 0..shape.layers {
            set_norm(&mut model, &format!("blk.{layer}.attn"))?;
            set_norm(&mut model, &format!("blk.{layer}.ffn"))?;
            for &(name, size) in linears {
                model.set_matrix(&format!("blk.{layer}.{name}.weight"), shape.dtype, size)?;
            }
        }
        set_norm(&mut model, "output")?;
        Ok(model)
    }

    /// A token for each byte, one that ends a text, one merge, and fillers for the rest.
    fn set_vocabulary(&mut self, size: usize) {
        const END: u32 = 256;
        let bytes = (0..=u8::MAX).map(|byte| String::from_iter(alphabet::spell(&[byte])));
        let fillers = (0..).map(|number| format!("filler{number}"));
        let tokens = bytes.chain(["<|endoftext|>".into(), "th".into()]).chain(fillers);
        self.set("tokenizer.ggml.model", "gpt2");
        self.set("tokenizer.ggml.pre", "gpt-2");
        self.set("tokenizer.ggml.tokens", Array::String(tokens.take(size).collect()));
        self.set("tokenizer.ggml.merges", Array::String(["t h"].into_iter().collect()));
        self.set("tokenizer.ggml.bos_token_id", END);
        self.set("tokenizer.ggml.eos_token_id", END);
    }
}
