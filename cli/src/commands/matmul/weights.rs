//! Finding the matrix in a model of either kind of file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use checkpoint::gptq;
use checkpoint::safetensors::Checkpoint;
use clap::ValueEnum;
use qgemm::gguf::{Gguf, TensorView};
use qgemm::marlin::{GptqFile, GptqVersion, GroupSize, Matrix};
use qgemm::{DType, Device, MatmulKernel, Weight, reference};

use crate::text::tensor_in;

/// The arguments that say which weights, and in what format.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A .gguf or .safetensors file, any shard of a split model, or a safetensors model's folder or index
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

    /// How a GPTQ layer stores its zeros [default: as the model's files show]
    #[arg(long, value_name = "VERSION", conflicts_with = "marlin")]
    gptq_version: Option<Version>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Version {
    #[value(name = "1", alias = "v1")]
    V1,
    #[value(name = "1-gptqmodel")]
    V1GptqModel,
    #[value(name = "2", alias = "v2")]
    V2,
}

/// An open model.
pub enum Model {
    Gguf(Gguf),
    Safetensors(Checkpoint),
    Gptq(GptqFile),
}

/// The matrix, on the host.
pub enum Weights<'a> {
    Ggml(TensorView<'a>),
    Marlin(Matrix),
}

impl Args {
    /// Opens the kind of model that its name says, and as GPTQ if the matrix is such a layer.
    pub fn open(&self) -> Result<Model> {
        if !Checkpoint::is_at(&self.model) {
            return Ok(Model::Gguf(Gguf::open(&self.model)?));
        }
        let model = Checkpoint::open(&self.model)?;
        if !model.has(&format!("{}.qweight", self.layer())) {
            return Ok(Model::Safetensors(model));
        }
        ensure!(
            self.marlin.is_none(),
            "{} is quantized already, so --marlin doesn't apply",
            self.in_tensor()
        );
        let mut file = GptqFile::from(gptq::Model::new(model)?);
        if let Some(version) = self.gptq_version {
            file.set_version(match version {
                Version::V1 => GptqVersion::V1,
                Version::V1GptqModel => GptqVersion::V1GptqModel,
                Version::V2 => GptqVersion::V2,
            });
        }
        Ok(Model::Gptq(file))
    }

    /// Finds the matrix, and quantizes it if that was asked for.
    pub fn weights<'a>(&self, model: &'a Model) -> Result<Weights<'a>> {
        let tensor = match model {
            Model::Gguf(file) => file.tensor(&self.tensor)?,
            Model::Safetensors(model) => model.tensor(&self.tensor)?,
            Model::Gptq(file) => return Ok(Weights::Marlin(file.matrix(self.layer())?)),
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
        reference::dequantize(tensor.dtype(), &tensor.read()?)
            .and_then(|values| Matrix::quantize(&values, [rows, columns], size, self.scale_type))
            .map(Weights::Marlin)
            .with_context(|| self.in_tensor())
    }

    /// What a GPTQ layer adds to each token's outputs, if anything.
    pub fn bias(&self, model: &Model) -> Result<Option<Vec<f32>>> {
        let Model::Gptq(file) = model else { return Ok(None) };
        Ok(file.bias(self.layer())?)
    }

    fn layer(&self) -> &str {
        self.tensor.strip_suffix(".qweight").unwrap_or(&self.tensor)
    }

    /// How messages name the matrix.
    pub fn in_tensor(&self) -> String {
        tensor_in(&self.model, &self.tensor)
    }
}

impl Model {
    /// Every file that it is read from.
    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Gguf(file) => file.paths().iter().map(PathBuf::as_path).collect(),
            Self::Safetensors(model) => model.paths().collect(),
            Self::Gptq(file) => file.paths().collect(),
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
