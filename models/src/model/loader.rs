//! From a file's tensors, by the names that llama.cpp gives them, to blocks on a device.

use std::collections::{HashMap, HashSet};

use compat::gguf::{Gguf, TensorView};
use qgemm::{DType, Device, Norm, Tensor, WEIGHT_TYPES, Weight};

use super::Model;
use super::settings::{LayerSizes, Settings, Sizes};
use crate::blocks::{Layer, Linear, SelfAttention};
use crate::{Error, Result};

const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16];

pub struct Loader<'a> {
    pub settings: Settings<'a>,
    pub sizes: Sizes,
    device: &'a Device,
    /// `Gguf::tensor` searches every name for a suggestion when one is missing, as most biases are.
    tensors: HashMap<&'a str, TensorView<'a>>,
    used: HashSet<&'a str>,
}

/// A [`Linear`] that is still in the file.
struct Stored<'a> {
    weight: TensorView<'a>,
    bias: Option<TensorView<'a>>,
}

impl<'a> Loader<'a> {
    pub fn new(device: &'a Device, file: &'a Gguf, architecture: &'a str) -> Result<Self> {
        let settings = Settings { file, architecture };
        let tensors = file.tensors().map(|tensor| (tensor.name(), tensor)).collect();
        Ok(Self { settings, sizes: settings.sizes()?, device, tensors, used: HashSet::new() })
    }

    /// The embeddings, each `layer` given the prefix of its names and its sizes, and the output after
    /// a `norm`.
    pub fn model(
        &mut self,
        norm: &Norm,
        position_embeddings: Option<Tensor>,
        layer: impl Fn(&mut Self, &str, LayerSizes) -> Result<Layer>,
    ) -> Result<Model> {
        const EMBEDDINGS: &str = "token_embd.weight";
        let rows = self.find(EMBEDDINGS).and_then(|table| table.shape().first().copied());
        let shape = [rows.unwrap_or_default().clamp(1, i32::MAX as usize), self.sizes.width];
        let token_embeddings = self.weight(EMBEDDINGS, shape)?;
        let layers = (0..self.sizes.layers).map(|index| {
            let sizes = self.settings.layer_sizes(index, self.sizes.layers)?;
            layer(self, &format!("blk.{index}"), sizes)
        });
        let layers = layers.collect::<Result<_>>()?;
        // Without a matrix of its own, the output is tied to the embeddings.
        let output = match self.find("output.weight") {
            Some(_) => self.weight("output.weight", shape)?,
            None => token_embeddings.clone(),
        };
        Ok(Model {
            device: self.device.clone(),
            trained_context: self.sizes.context,
            token_embeddings,
            position_embeddings,
            layers,
            output_norm: self.norm("output_norm", norm)?,
            output: Linear::new(output, self.optional_floats("output.bias", &shape[..1])?)?,
        })
    }

    pub fn attention(&mut self, block: &str, sizes: LayerSizes) -> Result<SelfAttention> {
        let (Sizes { width, head_size, .. }, LayerSizes { heads, kv_heads, .. }) =
            (self.sizes, sizes);
        let (queries, keys) = (heads * head_size, kv_heads * head_size);
        let parts = match self.find(&format!("{block}.attn_qkv.weight")) {
            Some(_) => &[("qkv", queries + 2 * keys)][..],
            None => &[("q", queries), ("k", keys), ("v", keys)],
        };
        let stored =
            |(name, rows): &_| self.stored(&format!("{block}.attn_{name}"), [*rows, width]);
        let parts: Vec<_> = parts.iter().map(stored).collect::<Result<_>>()?;
        // Neighbours of the same types become one matrix, and so one launch.
        let types = |part: &Stored<'_>| (part.weight.dtype(), part.bias.map(|bias| bias.dtype()));
        let qkv = parts.chunk_by(|a, b| types(a) == types(b)).map(|alike| self.upload(alike));
        let qkv = qkv.collect::<Result<_>>()?;
        let output = self.linear(&format!("{block}.attn_output"), [width, queries])?;
        Ok(SelfAttention::new(qkv, output, heads, kv_heads)?)
    }

    /// `NAME.weight`, and `NAME.bias` if the file has it.
    pub fn linear(&mut self, name: &str, shape: [usize; 2]) -> Result<Linear> {
        let stored = self.stored(name, shape)?;
        self.upload(&[stored])
    }

    /// `plain` with the gain `NAME.weight`, and `NAME.bias` if the file has it.
    pub fn norm(&mut self, name: &str, plain: &Norm) -> Result<Norm> {
        let shape = [self.sizes.width];
        let norm = plain.clone().gain(&self.floats(&format!("{name}.weight"), &shape)?);
        Ok(self.optional_floats(&format!("{name}.bias"), &shape)?.iter().fold(norm, Norm::bias))
    }

    pub fn floats(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        Ok(self.device.upload_tensor(self.take(name, shape, FLOATS)?)?)
    }

    pub fn optional_floats(&mut self, name: &str, shape: &[usize]) -> Result<Option<Tensor>> {
        self.find(name).map(|_| self.floats(name, shape)).transpose()
    }

    /// A tensor that nothing took is part of some other model, which this one would get silently wrong.
    pub fn finish(self) -> Result<()> {
        let Settings { file, architecture } = self.settings;
        file.tensors().find(|tensor| !self.used.contains(tensor.name())).map_or(Ok(()), |tensor| {
            Err(Error::tensor(tensor.name(), format!("is not supported in a {architecture} model")))
        })
    }

    fn weight(&mut self, name: &str, shape: [usize; 2]) -> Result<Weight> {
        Ok(self.device.upload_weight(self.take(name, &shape, WEIGHT_TYPES)?)?)
    }

    fn stored(&mut self, name: &str, shape: [usize; 2]) -> Result<Stored<'a>> {
        let weight = self.take(&format!("{name}.weight"), &shape, WEIGHT_TYPES)?;
        let bias = self.find(&format!("{name}.bias"));
        let bias = bias.map(|bias| self.take(bias.name(), &shape[..1], FLOATS)).transpose()?;
        Ok(Stored { weight, bias })
    }

    /// Parts of the same types, as one.
    fn upload(&self, parts: &[Stored<'_>]) -> Result<Linear> {
        let weights: Vec<_> = parts.iter().map(|part| part.weight).collect();
        let biases: Option<Vec<_>> = parts.iter().map(|part| part.bias).collect();
        let weight = stacked(&weights, |all| self.device.upload_weight(all))?;
        let bias = biases.map(|biases| stacked(&biases, |all| self.device.upload_tensor(all)));
        Ok(Linear::new(weight, bias.transpose()?)?)
    }

    fn take(&mut self, name: &str, shape: &[usize], types: &[DType]) -> Result<TensorView<'a>> {
        let tensor = self.find(name).ok_or_else(|| Error::tensor(name, "is missing"))?;
        let (found, dtype) = (tensor.shape(), tensor.dtype());
        if found != shape {
            return Err(Error::tensor(
                name,
                format!("has shape {found:?}, but must have {shape:?}"),
            ));
        }
        if !types.contains(&dtype) {
            let types = types.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ");
            return Err(Error::tensor(
                name,
                format!("is {dtype}, which is not supported (only {types})"),
            ));
        }
        self.used.insert(tensor.name());
        Ok(tensor)
    }

    fn find(&self, name: &str) -> Option<TensorView<'a>> {
        self.tensors.get(name).copied()
    }
}

/// Uploads `parts`, which differ only in their first dimension, one after another as one tensor.
fn stacked<T>(
    parts: &[TensorView<'_>],
    upload: impl FnOnce(TensorView<'_>) -> qgemm::Result<T>,
) -> qgemm::Result<T> {
    if let [only] = parts {
        return upload(*only);
    }
    let mut shape = parts[0].shape().to_vec();
    shape[0] = parts.iter().map(|part| part.shape()[0]).sum();
    let bytes =
        parts.iter().map(TensorView::read).collect::<std::result::Result<Vec<_>, _>>()?.concat();
    upload(TensorView::new(parts[0].name(), parts[0].dtype(), &shape, &bytes)?)
}
