//! Importing the layers of a GPTQ model on disk.

use std::fmt;
use std::path::Path;

use checkpoint::gptq;
use checkpoint::safetensors::Checkpoint;
use compat::gguf::TensorView;

use super::{GptqLayer, GptqVersion, Matrix};
use crate::error::ensure;
use crate::{Error, Result, reference};

/// A model with GPTQ layers, in one `.safetensors` file or in several.
///
/// A layer that its files leave open to two readings is refused, unless both give the same weights.
pub struct GptqFile(gptq::Model);

/// For a program that has opened the checkpoint itself, with `qgemm-checkpoint`.
impl From<gptq::Model> for GptqFile {
    fn from(model: gptq::Model) -> Self {
        Self(model)
    }
}

impl GptqFile {
    /// Opens a model's folder, its `.safetensors.index.json` or any of its `.safetensors` files, and reads
    /// the configuration beside them. A model that this shows to have no 4-bit GPTQ layers is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(gptq::Model::new(Checkpoint::open(path.as_ref())?)?))
    }

    /// Every file that it is read from: its index, its shards and its configuration.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.paths()
    }

    /// The version that was set, or else the one that the configuration names. Without one, each layer's
    /// zeros decide.
    pub fn version(&self) -> Option<GptqVersion> {
        self.0.version()
    }

    /// Reads layers as `version`, whichever the configuration names. Version 1 of a model that says it is
    /// GPTQModel's is still read as that writes it.
    pub fn set_version(&mut self, version: GptqVersion) {
        self.0.set_version(version);
    }

    /// The name of each layer, which its tensors' names start with.
    pub fn layers(&self) -> impl Iterator<Item = &str> {
        self.0.layers()
    }

    /// Imports the weights of `layer`. Its output is their product plus any [`bias`](Self::bias).
    pub fn matrix(&self, layer: &str) -> Result<Matrix> {
        GptqLayer(self.0.layer(layer)?).import().map_err(|error| self.in_layer(layer, error))
    }

    /// The bias of `layer`, if it has one: a value for each output, for
    /// [`MatmulOptions::bias`](crate::MatmulOptions::bias).
    pub fn bias(&self, layer: &str) -> Result<Option<Vec<f32>>> {
        let bias = self.0.bias(layer)?;
        bias.map(finite_bias).transpose().map_err(|error| self.in_layer(layer, error))
    }

    fn in_layer(&self, layer: &str, error: Error) -> Error {
        match error {
            Error::OutOfMemory { .. } | Error::File { .. } | Error::Gguf(_) => error,
            _ => self.0.refuse_layer(layer, error).into(),
        }
    }
}

fn finite_bias(bias: TensorView<'_>) -> Result<Vec<f32>> {
    let values = reference::dequantize(bias.dtype(), &bias.read()?)?;
    let bad_value = values.iter().find(|value| !value.is_finite());
    ensure!(bad_value.is_none(), Invalid, "`bias` holds {}", bad_value.unwrap_or(&0.0));
    Ok(values)
}

impl fmt::Debug for GptqFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GptqFile").field(&self.0.path()).finish()
    }
}
