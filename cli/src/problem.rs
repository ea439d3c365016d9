//! A problem for `profile` and `kernels`: a kernel by name, with made-up inputs to run on.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use qgemm::gguf::TensorView;
use qgemm::{
    Activation, AttentionKernel, AttentionOptions, DType, Device, MatmulKernel, MatmulOptions,
    Norm, Rope, Softmax, Tensor, WeightFormat,
};
use workload::rungs::{Ladder, RUNGS, Rung, Size, Task};
use workload::{Marlin128, Source, gaussian, real_weights, upload_as};

use crate::text::listed;

/// An operator of one tensor and a second of the same shape, which it may ignore.
type Operator = fn(&Device, [&Tensor; 2], &mut Tensor) -> qgemm::Result<()>;

/// The operators, by the names that `qgemm op` has for them.
const OPERATORS: &[(&str, Operator)] = &[
    ("add", |device, [x, other], y| device.add(x, other, y)),
    ("relu", |device, [x, _], y| device.activate(Activation::Relu, x, y)),
    ("silu", |device, [x, _], y| device.activate(Activation::Silu, x, y)),
    ("gelu", |device, [x, _], y| device.activate(Activation::Gelu, x, y)),
    ("swiglu", |device, [x, up], y| device.activate_gated(Activation::Silu, x, up, y)),
    ("rms-norm", |device, [x, _], y| device.norm(x, &Norm::rms(1e-5), y)),
    ("layer-norm", |device, [x, _], y| device.norm(x, &Norm::layer(1e-5), y)),
    ("softmax", |device, [x, _], y| device.softmax(x, &Softmax::default(), y)),
    ("rope", rotate),
];

/// Matmul has a `plain` kernel too.
const PLAIN_ATTENTION: &str = "plain-attention";
const HEADS: usize = 4;
/// The most values in any one of the inputs and outputs, all of which are made in the host's memory.
const MOST_VALUES: usize = 1 << 30;

/// What can be profiled.
#[derive(Clone, Copy)]
pub enum Name {
    Matmul(MatmulKernel),
    Attention(AttentionKernel),
    Operator(&'static str, Operator),
    Rung(&'static Rung),
}

impl Name {
    fn all() -> impl Iterator<Item = Self> {
        let matmul = MatmulKernel::ALL.iter().copied().map(Self::Matmul);
        let attention = AttentionKernel::ALL.iter().copied().map(Self::Attention);
        matmul
            .chain(attention)
            .chain(OPERATORS.iter().map(|&(name, run)| Self::Operator(name, run)))
            .chain(RUNGS.iter().map(Self::Rung))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Matmul(kernel) => kernel.name(),
            Self::Attention(AttentionKernel::Plain) => PLAIN_ATTENTION,
            Self::Attention(kernel) => kernel.name(),
            Self::Operator(name, _) => name,
            Self::Rung(rung) => rung.name,
        }
    }

    /// Tokens and a shape that show the kernel at its usual work, and take the simulator seconds.
    fn usual_size(self) -> (usize, [usize; 2]) {
        use MatmulKernel::{GemmDp4a, GemmMma, GemmWgmma};
        match self {
            Self::Matmul(kernel) if kernel.name().starts_with("sgemm") => (128, [128, 256]),
            Self::Matmul(GemmDp4a | GemmMma | GemmWgmma) => (128, [256, 1024]),
            Self::Matmul(_) => (1, [256, 4096]),
            Self::Attention(AttentionKernel::SplitKv) => (1, [256, 128]),
            Self::Attention(_) => (128, [128, 128]),
            Self::Operator(..) => (1, [64, 4096]),
            Self::Rung(rung) => {
                let Size { batch, rows, columns } = rung.ladder.size_to_simulate();
                (batch, [rows, columns])
            }
        }
    }

    /// The base-2 logarithm of the most tokens times rows times columns that the simulator gets through in
    /// a few minutes, and whether the kernel takes its tokens in tiles.
    fn most_work(self) -> (u32, bool) {
        use AttentionKernel::{Plain, SplitKv};
        match self {
            Self::Matmul(kernel) if kernel.name().starts_with("gemm") => (33, true),
            Self::Matmul(kernel) if kernel.name().starts_with("sgemm") => (29, true),
            Self::Matmul(_) | Self::Operator(..) => (28, false),
            Self::Attention(Plain | SplitKv) => (26, false),
            Self::Attention(_) => (31, true),
            Self::Rung(rung) if rung.ladder == Ladder::Hgemm => (31, true),
            Self::Rung(rung) => (26, rung.ladder.has_a_batch()),
        }
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::all().find(|known| known.as_str().eq_ignore_ascii_case(name)).ok_or_else(|| {
            format!("the kernels are {}", listed(&Vec::from_iter(Self::all().map(Self::as_str))))
        })
    }
}

/// The flags that change a kernel's inputs.
#[derive(clap::Args)]
pub struct Inputs {
    /// The tokens of a matmul, or the queries of each head of attention
    #[arg(long, value_name = "M", value_parser = clap::value_parser!(u32).range(1..))]
    batch: Option<u32>,

    /// N x K of the weights; keys x head size of attention; rows x columns of an operator
    #[arg(long, value_name = "ROWSxCOLUMNS", value_parser = parse_shape)]
    shape: Option<[usize; 2]>,

    /// The type of a matmul's weights (marlin too), or of an operator's values
    #[arg(long, value_name = "TYPE", value_parser = parse_format)]
    r#type: Option<WeightFormat>,
}

fn parse_shape(text: &str) -> Result<[usize; 2], &'static str> {
    let extent = |text: &str| text.parse::<u32>().ok().filter(|&n| n > 0).map(|n| n as usize);
    let shape = text.split_once('x').and_then(|(a, b)| Some([extent(a)?, extent(b)?]));
    shape.ok_or("give two positive numbers, such as 256x4096")
}

fn parse_format(text: &str) -> Result<WeightFormat, String> {
    if text.eq_ignore_ascii_case(WeightFormat::Marlin.name()) {
        return Ok(WeightFormat::Marlin);
    }
    text.parse::<DType>().map(WeightFormat::from).map_err(|error| error.to_string())
}

/// A kernel, and the size and type of its inputs.
pub struct Problem {
    pub name: Name,
    tokens: usize,
    shape: [usize; 2],
    format: WeightFormat,
}

impl Problem {
    pub fn new(name: Name, inputs: &Inputs) -> Result<Self> {
        let (tokens, shape) = name.usual_size();
        let (tokens, shape) =
            (inputs.batch.map_or(tokens, |m| m as usize), inputs.shape.unwrap_or(shape));
        let usual = [DType::Q4_0.into(), WeightFormat::Marlin, DType::F32.into()];
        let format = inputs.r#type.unwrap_or_else(|| match name {
            Name::Matmul(kernel) => {
                usual.into_iter().find(|&format| kernel.supports(format)).unwrap_or(usual[0])
            }
            _ => DType::F16.into(),
        });
        let is_float =
            [DType::F32, DType::F16, DType::BF16].map(WeightFormat::from).contains(&format);
        let takes_it = match name {
            Name::Matmul(kernel) => kernel.supports(format),
            Name::Attention(_) => format == DType::F16.into(),
            Name::Operator(..) => is_float,
            Name::Rung(rung) => {
                ensure!(inputs.r#type.is_none(), "{} has only one type", rung.name);
                true
            }
        };
        ensure!(takes_it, "{} doesn't take {}", name.as_str(), format.name());
        let has_a_batch = match name {
            Name::Operator(..) => false,
            Name::Rung(rung) => rung.ladder.has_a_batch(),
            _ => true,
        };
        if !has_a_batch && inputs.batch.is_some() {
            bail!("{} has no batch: give its rows with --shape", name.as_str());
        }
        let problem = Self { name, tokens, shape, format };
        let [rows, columns] = shape;
        let sizes = [(rows, columns), (tokens, columns), (tokens, rows)];
        let fits = sizes.iter().all(|&(a, b)| a.saturating_mul(b) <= MOST_VALUES);
        ensure!(fits, "{} is too large: a matrix may have 2^30 values", problem.describe());
        Ok(problem)
    }

    /// Fails unless a profile would end within a few minutes.
    pub fn check_simulation_is_short(&self) -> Result<()> {
        /// A kernel works through whole tiles, however little of one is filled.
        const TILE: usize = 128;
        let (power, has_tiles_of_tokens) = self.name.most_work();
        let tokens = if has_tiles_of_tokens { self.tokens.max(TILE) } else { self.tokens };
        let work = self.shape.iter().fold(tokens, |work, &n| work.saturating_mul(n.max(TILE)));
        ensure!(
            work <= 1 << power,
            "{} is too large to simulate: for {}, the batch times the shape, in whole tiles, may be 2^{power}",
            self.describe(),
            self.name.as_str()
        );
        Ok(())
    }

    /// Its inputs, in words.
    pub fn describe(&self) -> String {
        let (m, [n, k], format) = (self.tokens, self.shape, self.format.name());
        match self.name {
            Name::Matmul(_) => format!("M = {m}, N = {n}, K = {k}, {format} weights"),
            Name::Attention(_) => format!("{HEADS} heads of {k}, queries = {m}, keys = {n}"),
            Name::Operator(..) => format!("{n} × {k} values of {format}"),
            Name::Rung(rung) => rung.ladder.describe([m, n, k].into()),
        }
    }

    /// The multiplications and additions that the formula needs. Operators have too few to matter.
    pub fn useful_operations(&self) -> Option<u64> {
        let products = (self.tokens * self.shape[0] * self.shape[1]) as u64;
        match self.name {
            Name::Matmul(_) => Some(2 * products),
            Name::Attention(_) => Some(4 * HEADS as u64 * products),
            Name::Operator(..) => None,
            Name::Rung(rung) => rung.ladder.operations(self.size()).map(|count| count as u64),
        }
    }

    /// Makes the inputs, and calls the kernel once.
    pub fn call(&self, stream: &launch::Device) -> Result<()> {
        let device = &Device::from(stream.clone());
        let random = |dtype, shape: &[usize], seed| {
            upload_as(device, dtype, &gaussian(shape.iter().product(), seed)?, shape)
        };
        let (tokens, [rows, columns]) = (self.tokens, self.shape);
        let called = match (self.name, self.format) {
            (Name::Matmul(kernel), _) => self.with_weights(|weights| {
                let (w, dtype) = (weights.upload(device, Some(kernel))?, weights.float_type());
                let x = random(dtype, &[tokens, columns], 0)?;
                let mut y = device.zeros(dtype, &[tokens, rows])?;
                let options = MatmulOptions::default().kernel(kernel);
                device.matmul_with(&x, &w, &mut y, &options)
            }),
            (Name::Attention(kernel), _) => {
                let q = random(DType::F16, &[HEADS, tokens, columns], 0)?;
                let [k, v] = [1, 2].map(|seed| random(DType::F16, &[HEADS, rows, columns], seed));
                let (k, v, options) = (k?, v?, AttentionOptions::default().kernel(kernel));
                let mut out = device.zeros(DType::F16, &[tokens, HEADS, columns])?;
                device.attention_with(&q, &k, &v, &mut out, &options)
            }
            (Name::Operator(_, run), WeightFormat::Ggml(dtype)) => {
                let (x, other) = (random(dtype, &self.shape, 0)?, random(dtype, &self.shape, 1)?);
                let mut y = device.zeros(dtype, &self.shape)?;
                run(device, [&x, &other], &mut y)
            }
            (Name::Rung(rung), _) => Task::new(stream, rung.ladder, self.size())
                .and_then(|task| task.launch(stream, rung))
                .map_err(Into::into),
            (Name::Operator(..), _) => unreachable!("`new` lets an operator have only floats"),
        };
        called.with_context(|| format!("can't run {} on {}", self.name.as_str(), self.describe()))
    }

    fn size(&self) -> Size {
        [self.tokens, self.shape[0], self.shape[1]].into()
    }

    fn with_weights<R>(
        &self,
        take: impl FnOnce(Source<'_>) -> qgemm::Result<R>,
    ) -> qgemm::Result<R> {
        let WeightFormat::Ggml(dtype) = self.format else {
            return take(Marlin128::real(self.shape, 0)?.source()?);
        };
        let blocks = real_weights(dtype, self.shape, 0)?;
        take(TensorView::new("w", dtype, &self.shape, &blocks)?.into())
    }
}

/// RoPE of a token for each row, in heads of 128 where they fit.
fn rotate(device: &Device, [x, _]: [&Tensor; 2], y: &mut Tensor) -> qgemm::Result<()> {
    let (tokens, width) = (x.shape()[0], x.shape()[1]);
    let size = if width.is_multiple_of(128) { 128 } else { width };
    let (shape, positions) = ([tokens, width / size, size], Vec::from_iter(0..tokens as i32));
    let positions = device.upload(&positions, &[tokens])?;
    device.rope(&x.reshape(&shape)?, &positions, &Rope::neox(10000.0), &mut y.reshape(&shape)?)
}
