//! The tensors of an input file, and which of them are to be quantized.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use checkpoint::safetensors::{Entry, Safetensors};
use qgemm::DType;
use qgemm::gguf::{MAX_WRITTEN_TENSOR_NAME_BYTES, TensorView};

use crate::files::npy;
use crate::text::tensor_named;

/// A file of floats.
pub enum Input {
    Npy { name: String, array: npy::Array },
    Safetensors(Safetensors),
}

/// A tensor of an [`Input`] whose name, type and shape GGUF can hold.
pub struct Source<'a> {
    pub tensor: TensorView<'a>,
    /// Why it is to be copied rather than quantized, if it is.
    pub kept_because: Option<String>,
}

impl Input {
    /// Opens the kind of file that the extension says. `name` is for the tensor of an `.npy` file.
    pub fn open(path: &Path, name: Option<&str>) -> Result<Self> {
        let file = path.display();
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                let name = name.unwrap_or(&stem).to_owned();
                Ok(Self::Npy { name, array: npy::read(path)? })
            }
            Some("safetensors") => {
                ensure!(name.is_none(), "{file}: its tensors have names; --name is for .npy files");
                Ok(Self::Safetensors(Safetensors::open(path)?))
            }
            _ => bail!("{file}: the input's name must end in .npy or .safetensors"),
        }
    }

    /// Every tensor. What can be known without reading values fails here, before any long work.
    pub fn sources(&self, target: DType) -> Result<Vec<Source<'_>>> {
        match self {
            Self::Npy { name, array } => Ok(vec![npy_source(name, array, target)?]),
            Self::Safetensors(file) => {
                ensure!(!file.entries().is_empty(), "it holds no tensors");
                if let Some(tensor) = sign_of_quantization(file.entries()) {
                    bail!(
                        "{} shows that the model is quantized already; start from its original weights",
                        tensor_named(&tensor.name)
                    );
                }
                file.tensors().map(|tensor| safetensors_source(tensor?, target)).collect()
            }
        }
    }
}

/// The one tensor that the user asked for is quantized or refused, never kept.
fn npy_source<'a>(name: &'a str, array: &'a npy::Array, target: DType) -> Result<Source<'a>> {
    if let Some(problem) = name_problem(name) {
        bail!("{problem}; choose another with --name");
    }
    if let Some(problem) = row_problem(&array.shape, target) {
        bail!("{}: {problem}", tensor_named(name));
    }
    let tensor = array.view(name)?;
    Ok(Source { tensor, kept_because: None })
}

fn safetensors_source(tensor: TensorView<'_>, target: DType) -> Result<Source<'_>> {
    let (name, dtype, shape) = (tensor.name(), tensor.dtype(), tensor.shape());
    if let Some(problem) = name_problem(name) {
        bail!(problem);
    }

    let kept_because = if !matches!(dtype, DType::F64 | DType::F32 | DType::F16 | DType::BF16) {
        Some("only F64, F32, F16 and BF16 are quantized".to_owned())
    } else if shape.len() < 2 {
        Some("it has fewer than 2 dimensions".to_owned())
    } else {
        row_problem(shape, target)
    };
    Ok(Source { tensor, kept_because })
}

/// A tensor that only a quantized model has. Its scales look like any other floats, and rounding them
/// would spoil every weight. A configuration is no sign: models that were dequantized often keep theirs.
fn sign_of_quantization(tensors: &[Entry]) -> Option<&Entry> {
    /// From GPTQ and AWQ, FP8 and compressed-tensors, and bitsandbytes.
    const KNOWN_PARTS: [&str; 9] = [
        "qweight",
        "qzeros",
        "g_idx",
        "weight_packed",
        "weight_scale",
        "weight_scale_inv",
        "scale_weight",
        "absmax",
        "SCB",
    ];
    fn module_and_part(tensor: &Entry) -> (&str, &str) {
        tensor.name.rsplit_once('.').unwrap_or(("", &tensor.name))
    }
    let with_codes: HashSet<_> = tensors
        .iter()
        .filter(|tensor| tensor.shape.len() >= 2 && tensor.may_hold_codes())
        .map(|tensor| module_and_part(tensor).0)
        .collect();
    tensors.iter().find(|tensor| {
        let (module, part) = module_and_part(tensor);
        KNOWN_PARTS.contains(&part)
            || part.contains("scale") && with_codes.contains(module)
            // The codes may be in another shard.
            || part.ends_with("scales") && tensor.shape.len() >= 2
    })
}

fn name_problem(name: &str) -> Option<String> {
    let (bytes, most) = (name.len(), MAX_WRITTEN_TENSOR_NAME_BYTES);
    (bytes > most).then(|| {
        format!(
            "{}: the name has {bytes} bytes, but llama.cpp loads at most {most}",
            tensor_named(name)
        )
    })
}

fn row_problem(shape: &[usize], target: DType) -> Option<String> {
    let (&columns, block) = (shape.last()?, target.block_values());
    (!columns.is_multiple_of(block))
        .then(|| format!("rows of {columns} values are not whole {target} blocks of {block}"))
}
