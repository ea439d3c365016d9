//! A GPTQ model on disk.

use std::fmt;
use std::path::Path;

use serde_json::Value;

use super::{GptqLayer, GptqVersion, Matrix};
use crate::safetensors::{Safetensors, map};
use crate::{Error, Result};

/// A `.safetensors` file with GPTQ layers, or one shard of such a model.
pub struct GptqFile {
    file: Safetensors,
    config: Config,
}

/// What the model's configuration says, where it says anything.
#[derive(Default)]
struct Config {
    version: Option<GptqVersion>,
    group_size: Option<usize>,
    has_act_order: bool,
}

impl GptqFile {
    /// Maps the file, and reads the `quantize_config.json` or else the `config.json` beside it, if there is
    /// one. A model that they show not to be 4-bit GPTQ is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self { file: Safetensors::open(path)?, config: Config::beside(path)? })
    }

    /// The version that the configuration names. Without one, layers are read as version 1, as GPTQ's own
    /// tools do.
    pub fn version(&self) -> Option<GptqVersion> {
        self.config.version
    }

    /// Reads layers as `version`, whatever the configuration says.
    pub fn set_version(&mut self, version: GptqVersion) {
        self.config.version = Some(version);
    }

    /// The name of each layer, which its tensors' names start with.
    pub fn layers(&self) -> impl Iterator<Item = &str> {
        self.file.names().filter_map(|name| name.strip_suffix(".qweight"))
    }

    /// Imports `layer`, without the bias that it may have.
    pub fn matrix(&self, layer: &str) -> Result<Matrix> {
        let part = |part: &str| self.file.tensor(&format!("{layer}.{part}"));
        let version = self.version().unwrap_or(GptqVersion::V1);
        let mut tensors =
            GptqLayer::new(part("qweight")?, part("scales")?, part("qzeros")?, version);
        let g_idx = format!("{layer}.g_idx");
        if self.config.has_act_order || self.file.names().any(|name| name == g_idx) {
            tensors = tensors.g_idx(self.file.tensor(&g_idx)?);
        }
        let tensors = self.config.group_size.into_iter().fold(tensors, GptqLayer::group_size);
        tensors.import().map_err(|error| match error {
            Error::OutOfMemory { .. } => error,
            _ => Error::in_file(self.file.path(), format!("layer {layer:?}: {error}")),
        })
    }
}

impl Config {
    fn beside(model: &Path) -> Result<Self> {
        for (name, pointer) in
            [("quantize_config.json", ""), ("config.json", "/quantization_config")]
        {
            let path = model.with_file_name(name);
            if !path.exists() {
                continue;
            }
            let text = map(&path).map_err(|error| Error::in_file(&path, error))?;
            // Windows editors may start a text file with a byte-order mark.
            let text = text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&text);
            let json: Value =
                serde_json::from_slice(text).map_err(|error| Error::in_file(&path, error))?;
            if let Some(settings) = json.pointer(pointer) {
                return Self::from_json(settings).map_err(|reason| Error::in_file(&path, reason));
            }
        }
        Ok(Self::default())
    }

    fn from_json(settings: &Value) -> std::result::Result<Self, String> {
        let setting = |key: &str| settings.get(key).filter(|value| !value.is_null());
        let required = [
            ("bits", Value::from(4)),
            ("quant_method", "gptq".into()),
            ("is_marlin_format", false.into()),
        ];
        for (key, needed) in required {
            if let Some(found) = setting(key).filter(|&found| *found != needed) {
                return Err(format!("`{key}` is {found}, but only {needed} is supported"));
            }
        }
        let version = match setting("checkpoint_format").or(setting("format")) {
            None => None,
            Some(format) if format == "gptq" => Some(GptqVersion::V1),
            Some(format) if format == "gptq_v2" => Some(GptqVersion::V2),
            Some(format) => {
                return Err(format!(
                    "the format is {format}, but only \"gptq\" and \"gptq_v2\" are supported"
                ));
            }
        };
        // A size of −1 stands for whole rows, which the tensors' shapes tell as well.
        let group_size = setting("group_size").and_then(Value::as_u64).map(|size| size as usize);
        Ok(Self {
            version,
            group_size,
            has_act_order: setting("desc_act").is_some_and(|value| value == true),
        })
    }
}

impl fmt::Debug for GptqFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GptqFile").field(&self.file.path()).finish()
    }
}
