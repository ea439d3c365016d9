//! A GPTQ model on disk.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use compat::gguf::{TensorView, quoted};

use super::config::{Config, Grouping, Settings};
use super::layer::{FLOATS, require_type};
use super::{Extents, GptqVersion, Layer, zeros};
use crate::error::refusal;
use crate::safetensors::Checkpoint;
use crate::{Error, Result};

/// A model with GPTQ layers, in one `.safetensors` file or in several.
///
/// A layer that its files leave open to two readings is refused, unless both give the same weights.
pub struct Model {
    checkpoint: Checkpoint,
    config: Config,
    chosen_version: Option<GptqVersion>,
}

impl Model {
    /// Reads the configuration beside `checkpoint`. One that shows it to have no 4-bit GPTQ layers is refused.
    pub fn new(checkpoint: Checkpoint) -> Result<Self> {
        Ok(Self { config: Config::of(&checkpoint)?, checkpoint, chosen_version: None })
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        self.checkpoint.path()
    }

    /// Every file that it is read from: its index, its shards and its configuration.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.checkpoint.paths().chain(self.config.paths.iter().map(PathBuf::as_path))
    }

    /// The version that was set, or else the one that the configuration names. Without one, each layer's
    /// zeros decide.
    pub fn version(&self) -> Option<GptqVersion> {
        self.chosen_version.or(self.config.version)
    }

    /// Reads layers as `version`, whichever the configuration names. Version 1 of a model that says it is
    /// GPTQModel's is still read as that writes it.
    pub fn set_version(&mut self, version: GptqVersion) {
        self.chosen_version = Some(version);
    }

    /// The name of each layer, which its tensors' names start with.
    pub fn layers(&self) -> impl Iterator<Item = &str> {
        let tensors = self.checkpoint.shards().flatten().flat_map(|shard| shard.entries());
        tensors.filter_map(|tensor| tensor.name.strip_suffix(".qweight"))
    }

    /// The tensors of the layer called `name`, with its version and its groups settled.
    pub fn layer(&self, name: &str) -> Result<Layer<'_>> {
        self.find_layer(name).map_err(|error| self.in_layer(name, error))
    }

    /// The bias of `layer`, if it has one: a float for each output.
    pub fn bias(&self, layer: &str) -> Result<Option<TensorView<'_>>> {
        self.find_bias(layer).map_err(|error| self.in_layer(layer, error))
    }

    /// The error for something that is wrong with `layer`, such as a value in it. It names the file.
    pub fn refuse_layer(&self, layer: &str, reason: impl Display) -> Error {
        refusal(self.path(), format!("layer {}: {reason}", quoted(layer)))
    }

    fn find_layer(&self, name: &str) -> Result<Layer<'_>> {
        let part = |part: &str| self.checkpoint.tensor(&format!("{name}.{part}"));
        let mut layer =
            Layer::new(part("qweight")?, part("scales")?, part("qzeros")?, GptqVersion::V1);
        layer.g_idx = self.checkpoint.find(&format!("{name}.g_idx"))?;
        let settings = self.settings(name, layer.g_idx.is_some())?;
        if layer.g_idx.is_none() {
            layer.group_size = Some(group_size(name, &layer, settings)?);
        }
        layer.version = self.version_of(&layer, settings)?;
        Ok(layer)
    }

    fn settings(&self, layer: &str, has_g_idx: bool) -> Result<Settings> {
        if self.config.is_rotated && layer.ends_with("mlp.down_proj") {
            return Err(Error::Unsupported(
                "`rotation` puts its inputs through a Hadamard transform, which is not supported"
                    .into(),
            ));
        }
        let (settings, unreadable) = self.config.settings(layer);
        // With a `g_idx` and a version, the tensors tell all that another rule could have.
        if let Some(pattern) = unreadable.filter(|_| !has_g_idx || self.version().is_none()) {
            return Err(Error::Unsupported(format!(
                "its settings may be those of {} in `dynamic`, a pattern that is not supported",
                quoted(pattern)
            )));
        }
        settings.require_4_bits().map_err(Error::Unsupported)?;
        Ok(settings)
    }

    fn version_of(&self, layer: &Layer<'_>, settings: Settings) -> Result<GptqVersion> {
        match self.chosen_version {
            Some(GptqVersion::V1) if self.config.is_by_gptqmodel => Ok(GptqVersion::V1GptqModel),
            Some(version) => Ok(version),
            None => zeros::version_of(&layer.zeros()?, &self.config, settings.sym),
        }
    }

    fn find_bias(&self, layer: &str) -> Result<Option<TensorView<'_>>> {
        let qweight = self.checkpoint.tensor(&format!("{layer}.qweight"))?;
        let Some(bias) = self.checkpoint.find(&format!("{layer}.bias"))? else { return Ok(None) };
        require_type("bias", bias, &FLOATS)?;
        let (shape, outputs) = (bias.shape(), qweight.shape().get(1..).unwrap_or_default());
        if shape != outputs {
            return Err(Error::Shape(format!(
                "`bias` has shape {shape:?}, but must have {outputs:?}"
            )));
        }
        Ok(Some(bias))
    }

    fn in_layer(&self, layer: &str, error: Error) -> Error {
        match error {
            Error::File { .. } | Error::Tensor(_) => error,
            _ => self.refuse_layer(layer, error),
        }
    }
}

/// How many neighbouring inputs make a group of a layer that has no `g_idx`.
fn group_size(name: &str, layer: &Layer<'_>, settings: Settings) -> Result<usize> {
    let Extents { inputs, groups, .. } = layer.extents()?;
    // In a single group, the order of the inputs makes no difference.
    if settings.desc_act == Some(true) && groups > 1 {
        let g_idx = quoted(&format!("{name}.g_idx"));
        return Err(Error::Invalid(format!("`desc_act` is true, but there is no tensor {g_idx}")));
    }
    match settings.group_size {
        Some(Grouping::Inputs(size)) => Ok(size),
        Some(Grouping::WholeRows) => Ok(inputs.max(1)),
        None if groups <= 1 => Ok(inputs.max(1)),
        None => unnamed_group_size(inputs, groups),
    }
}

/// Groups are either all of one size, or of a power of two with a short one at the end.
fn unnamed_group_size(inputs: usize, groups: usize) -> Result<usize> {
    let (even, power) = (inputs / groups, inputs.div_ceil(groups).next_power_of_two());
    match (inputs.is_multiple_of(groups), inputs.div_ceil(power) == groups) {
        (true, true) if even != power => Err(Error::Invalid(format!(
            "its groups could be of {even} or {power} inputs, and no `group_size` says which"
        ))),
        (true, _) => Ok(even),
        (false, _) => Ok(power),
    }
}
