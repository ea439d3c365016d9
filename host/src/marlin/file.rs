//! A GPTQ model on disk.

use std::fmt;
use std::path::{Path, PathBuf};

use compat::gguf::quoted;

use super::config::{Config, Grouping, Settings};
use super::gptq::Extents;
use super::{GptqLayer, GptqVersion, Matrix, zeros};
use crate::error::ensure;
use crate::formats::{FLOATS, require};
use crate::safetensors::{Checkpoint, refusal};
use crate::{Error, Result, reference};

/// A model with GPTQ layers, in one `.safetensors` file or in several.
///
/// A layer that its files leave open to two readings is refused, unless both give the same weights.
pub struct GptqFile {
    model: Checkpoint,
    config: Config,
    chosen_version: Option<GptqVersion>,
}

impl GptqFile {
    /// Opens a model's folder, its `.safetensors.index.json` or any of its `.safetensors` files, and reads
    /// the configuration beside them. A model that this shows to have no 4-bit GPTQ layers is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::of(Checkpoint::open(path.as_ref())?)
    }

    #[doc(hidden)]
    pub fn of(model: Checkpoint) -> Result<Self> {
        Ok(Self { config: Config::of(&model)?, model, chosen_version: None })
    }

    /// Every file that it is read from: its index, its shards and its configuration.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.model.paths().chain(self.config.paths.iter().map(PathBuf::as_path))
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
        let tensors = self.model.shards().flatten().flat_map(|shard| shard.entries());
        tensors.filter_map(|tensor| tensor.name.strip_suffix(".qweight"))
    }

    /// Imports the weights of `layer`. Its output is their product plus any [`bias`](Self::bias).
    pub fn matrix(&self, layer: &str) -> Result<Matrix> {
        self.import(layer).map_err(|error| self.in_layer(layer, error))
    }

    /// The bias of `layer`, if it has one: a value for each output, for
    /// [`MatmulOptions::bias`](crate::MatmulOptions::bias).
    pub fn bias(&self, layer: &str) -> Result<Option<Vec<f32>>> {
        self.read_bias(layer).map_err(|error| self.in_layer(layer, error))
    }

    fn import(&self, layer: &str) -> Result<Matrix> {
        let part = |part: &str| self.model.tensor(&format!("{layer}.{part}"));
        let mut tensors =
            GptqLayer::new(part("qweight")?, part("scales")?, part("qzeros")?, GptqVersion::V1);
        let g_idx = self.model.find(&format!("{layer}.g_idx"))?;
        let settings = self.settings(layer, g_idx.is_some())?;
        tensors = match g_idx {
            Some(g_idx) => tensors.g_idx(g_idx),
            None => tensors.group_size(group_size(layer, &tensors, settings)?),
        };
        tensors.version(self.version_of(&tensors, settings)?).import()
    }

    fn settings(&self, layer: &str, has_g_idx: bool) -> Result<Settings> {
        ensure!(
            !(self.config.is_rotated && layer.ends_with("mlp.down_proj")),
            Unsupported,
            "`rotation` puts its inputs through a Hadamard transform, which is not supported"
        );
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

    fn version_of(&self, tensors: &GptqLayer<'_>, settings: Settings) -> Result<GptqVersion> {
        match self.chosen_version {
            Some(GptqVersion::V1) if self.config.is_by_gptqmodel => Ok(GptqVersion::V1GptqModel),
            Some(version) => Ok(version),
            None => zeros::version_of(tensors, &self.config, settings.sym),
        }
    }

    fn read_bias(&self, layer: &str) -> Result<Option<Vec<f32>>> {
        let qweight = self.model.tensor(&format!("{layer}.qweight"))?;
        let Some(bias) = self.model.find(&format!("{layer}.bias"))? else { return Ok(None) };
        require("read `bias` as", bias.dtype(), &FLOATS)?;
        let (shape, outputs) = (bias.shape(), qweight.shape().get(1..).unwrap_or_default());
        ensure!(shape == outputs, Shape, "`bias` has shape {shape:?}, but must have {outputs:?}");
        let values = reference::dequantize(bias.dtype(), &bias.read()?)?;
        let bad_value = values.iter().find(|value| !value.is_finite());
        ensure!(bad_value.is_none(), Invalid, "`bias` holds {}", bad_value.unwrap_or(&0.0));
        Ok(Some(values))
    }

    fn in_layer(&self, layer: &str, error: Error) -> Error {
        match error {
            Error::OutOfMemory { .. } | Error::File { .. } | Error::Gguf(_) => error,
            _ => refusal(self.model.path(), format!("layer {}: {error}", quoted(layer))),
        }
    }
}

/// How many neighbouring inputs make a group of a layer that has no `g_idx`.
fn group_size(layer: &str, tensors: &GptqLayer<'_>, settings: Settings) -> Result<usize> {
    let Extents { inputs, groups, .. } = tensors.extents()?;
    // In a single group, the order of the inputs makes no difference.
    ensure!(
        settings.desc_act != Some(true) || groups <= 1,
        Invalid,
        "`desc_act` is true, but there is no tensor {}",
        quoted(&format!("{layer}.g_idx"))
    );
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

impl fmt::Debug for GptqFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GptqFile").field(&self.model.path()).finish()
    }
}
