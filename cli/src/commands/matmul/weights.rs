//! Finding the matrix in a model of either kind of file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use qgemm::gguf::{Gguf, TensorView};
use qgemm::marlin::{GptqFile, GptqVersion, GroupSize, Matrix};
use qgemm::safetensors::Safetensors;
use qgemm::{DType, Device, MatmulKernel, Weight, reference};

use crate::console::notice;
use crate::text::tensor_in;

/// The arguments that say which weights, and in what format.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A .gguf or .safetensors file, or any shard of a split GGUF
    #[arg(value_name = "MODEL")]
    model: PathBuf,

    /// The matrix W, as `qgemm inspect` names it; for GPTQ, the layer, without `.qweight`
    #[arg(long, value_name = "NAME")]
    tensor: String,

    /// Quantize W to Marlin's 4-bit format first, in groups of 32, 64, 128 or a `row`
    #[arg(long, value_name = "GROUP")]
    marlin: Option<GroupSize>,

    /// The type of its scales: f16, bf16 or f32
    #[arg(long, value_name = "TYPE", requires = "marlin", default_value = "f16")]
    scale_type: DType,

    /// How a GPTQ layer stores its zeros [default: as the configuration beside it says, or else 1]
    #[arg(long, value_name = "VERSION", conflicts_with = "marlin")]
    gptq_version: Option<Version>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Version {
    #[value(name = "1", alias = "v1")]
    V1,
    #[value(name = "2", alias = "v2")]
    V2,
}

/// An open model.
pub enum Model {
    Gguf(Gguf),
    Safetensors(Safetensors),
}

/// The matrix, on the host.
pub enum Weights<'a> {
    Ggml(TensorView<'a>),
    Marlin(Matrix),
}

impl Args {
    /// Opens the kind of file that the extension says.
    pub fn open(&self) -> Result<Model> {
        Ok(
            if self
                .model
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"))
            {
                Model::Safetensors(Safetensors::open(&self.model)?)
            } else {
                Model::Gguf(Gguf::open(&self.model)?)
            },
        )
    }

    /// Finds the matrix, and quantizes it if that was asked for.
    pub fn weights<'a>(&self, model: &'a Model) -> Result<Weights<'a>> {
        let tensor = match model {
            Model::Gguf(file) => file.tensor(&self.tensor)?,
            Model::Safetensors(file) => {
                let layer = self.tensor.strip_suffix(".qweight").unwrap_or(&self.tensor);
                let has = |part: &str| {
                    let wanted = format!("{layer}.{part}");
                    file.names().any(|name| name == wanted)
                };
                if has("qweight") {
                    return self.import(layer, has("bias")).map(Weights::Marlin);
                }
                file.tensor(&self.tensor)?
            }
        };
        ensure!(
            self.gptq_version.is_none(),
            "{} is no GPTQ layer, so --gptq-version doesn't apply",
            self.in_tensor()
        );
        let &[rows, columns] = tensor.shape() else {
            bail!("{} has shape {:?}, which is not a matrix", self.in_tensor(), tensor.shape());
        };
        let Some(size) = self.marlin else { return Ok(Weights::Ggml(tensor)) };
        reference::dequantize(tensor.dtype(), tensor.data())
            .and_then(|values| Matrix::quantize(&values, [rows, columns], size, self.scale_type))
            .map(Weights::Marlin)
            .with_context(|| self.in_tensor())
    }

    fn import(&self, layer: &str, has_bias: bool) -> Result<Matrix> {
        ensure!(
            self.marlin.is_none(),
            "{} is quantized already, so --marlin doesn't apply",
            self.in_tensor()
        );
        let mut file = GptqFile::open(&self.model)?;
        match self.gptq_version {
            Some(Version::V1) => file.set_version(GptqVersion::V1),
            Some(Version::V2) => file.set_version(GptqVersion::V2),
            None => {}
        }
        let matrix = file.matrix(layer)?;
        if file.version().is_none() {
            notice(format_args!(
                "{} is read as GPTQ version 1; --gptq-version names another",
                self.in_tensor()
            ));
        }
        if has_bias {
            notice(format_args!("{} has a bias, which is not added", self.in_tensor()));
        }
        Ok(matrix)
    }

    /// How messages name the matrix.
    pub fn in_tensor(&self) -> String {
        tensor_in(&self.model, &self.tensor)
    }
}

impl Model {
    /// Its files.
    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Gguf(file) => file.paths().iter().map(PathBuf::as_path).collect(),
            Self::Safetensors(file) => vec![file.path()],
        }
    }
}

impl Weights<'_> {
    /// N and K.
    pub fn shape(&self) -> [usize; 2] {
        match self {
            Self::Ggml(tensor) => [tensor.shape()[0], tensor.shape()[1]],
            Self::Marlin(matrix) => [matrix.rows(), matrix.columns()],
        }
    }

    /// In the layout that `kernel` reads, or else the fastest.
    pub fn upload(&self, device: &Device, kernel: Option<MatmulKernel>) -> qgemm::Result<Weight> {
        match (self, kernel) {
            (Self::Ggml(tensor), _) => device.upload_weight(*tensor),
            (Self::Marlin(matrix), Some(kernel)) => device.upload_marlin_for(matrix, kernel),
            (Self::Marlin(matrix), None) => device.upload_marlin(matrix),
        }
    }
}
