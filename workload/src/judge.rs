//! Whether a matmul's result is right. The tests, `qgemm check` and the benchmarks all ask this one judge.

use std::fmt;

use qgemm::gguf::TensorView;
use qgemm::reference::{self, Accuracy};
use qgemm::{DType, MatmulKernel, Result, Weight, WeightFormat};
use rayon::prelude::*;

/// The values that are rounded with one scale.
const BLOCK: usize = 32;

/// What a matmul may round, and the NMSE that it must stay under.
#[derive(Clone, Copy, Debug)]
pub struct Precision {
    /// The limit on Gaussian activations.
    pub nmse: f64,
    /// The largest relative error of one product.
    product: f64,
    /// The steps from zero to a block's largest activation, if activations become integers.
    activation_steps: f64,
    /// The largest relative error of storing an output.
    output: f64,
}

impl Precision {
    /// The NMSE of every kernel that the library chooses.
    pub const NMSE: f64 = 1e-6;
    /// The same with BF16 weights, for which tensor cores round activations to BF16.
    pub const NMSE_OF_BF16: f64 = 1e-5;
    /// That of a kernel which has one byte for each activation.
    pub const NMSE_OF_BYTES: f64 = 1e-4;
    /// What [`with_outliers`](Self::with_outliers) allows.
    pub const NMSE_WITH_OUTLIERS: f64 = 1e-5;

    /// For a product that is worked out in f32s.
    pub const F32: Self =
        Self { nmse: Self::NMSE, product: 1e-6, activation_steps: f64::INFINITY, output: 0.0 };
    /// For one whose operands and outputs are f16s, and whose scales may have been rounded too.
    pub const F16: Self = Self { product: 3.0 * F16_ROUNDING, output: F16_ROUNDING, ..Self::F32 };

    /// For `tokens` of type `x` times `w`, by the kernel that is `named` or else by the library's choice,
    /// into outputs of type `y`. The limits follow from the call alone, so a wrong choice fails them.
    pub fn of(named: Option<MatmulKernel>, [x, y]: [DType; 2], tokens: usize, w: &Weight) -> Self {
        use MatmulKernel::{GemmMma, GemmWgmma, GemvDirect, GemvDp2a, GemvMma, Plain};
        let kernel = named.or(w.device().matmul_kernel(x, tokens, w));
        let on_tensor_cores = matches!(kernel, Some(GemvDirect | GemvMma | GemmMma | GemmWgmma));
        let has_bf16_weights = w.format() == DType::BF16.into();
        let product = match w.format() {
            WeightFormat::Marlin if kernel.is_some() => Self::F16.product,
            _ if on_tensor_cores && has_bf16_weights => BF16_ROUNDING,
            // The plain kernel works with Q8_1's f16 fields.
            _ if on_tensor_cores || kernel == Some(Plain) => 2.0 * F16_ROUNDING,
            _ => Self::F32.product,
        };
        let has_blocks = matches!(w.format(), WeightFormat::Ggml(dtype) if dtype.is_quantized());
        let rounds_to_bytes = named.is_some_and(MatmulKernel::rounds_to_bytes);
        let activation_steps = match x {
            // All the others take these codes as they are, or as floats.
            DType::Q8_1 if kernel != Some(GemvDp2a) => f64::INFINITY,
            _ if rounds_to_bytes => 127.0,
            _ if has_blocks && kernel.is_some() => 32767.0,
            _ => f64::INFINITY,
        };
        let nmse = if rounds_to_bytes {
            Self::NMSE_OF_BYTES
        } else if has_bf16_weights || y == DType::BF16 {
            Self::NMSE_OF_BF16
        } else {
            Self::NMSE
        };
        let output = match y {
            DType::F16 => F16_ROUNDING,
            DType::BF16 => BF16_ROUNDING,
            _ => 0.0,
        };
        Self { nmse, product, activation_steps, output }
    }

    /// The same, where one activation of each 32 is 100 times the rest, and its weights are zero.
    #[must_use]
    pub fn with_outliers(self) -> Self {
        Self { nmse: self.nmse.max(Self::NMSE_WITH_OUTLIERS), ..self }
    }
}

const F16_ROUNDING: f64 = 1.0 / (1 << 11) as f64;
const BF16_ROUNDING: f64 = 1.0 / (1 << 8) as f64;

/// How far a product is from the reference's. A NaN on either side makes the errors NaN.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// The normalized mean squared error.
    pub nmse: f64,
    /// What that must stay under.
    pub nmse_limit: f64,
    /// The largest error of one output over the norm of its row of weights, which is the output's typical
    /// size if the activations are Gaussian.
    pub relative_max_error: f64,
    /// The first output that is further off than its rounding can explain. An average would hide it.
    pub stray: Option<Stray>,
    outputs: usize,
}

/// One output that is wrong.
#[derive(Clone, Copy, Debug)]
pub struct Stray {
    index: usize,
    actual: f32,
    expected: f32,
    bound: f64,
}

impl Verdict {
    /// Whether each output is within its bound, and all of them together within the limit.
    pub fn passes(self) -> bool {
        /// With fewer outputs, an NMSE is too noisy to mean anything.
        const ENOUGH_OUTPUTS: usize = 100;
        self.stray.is_none() && (self.nmse < self.nmse_limit || self.outputs < ENOUGH_OUTPUTS)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the NMSE is {:.2e}, with a limit of {:e}", self.nmse, self.nmse_limit)?;
        self.stray.map_or(Ok(()), |Stray { index, actual, expected, bound }| {
            write!(f, "; output {index} is {actual}, not {expected} ± {bound:.2e}")
        })
    }
}

/// The sizes of 32 neighbouring values.
#[derive(Clone, Copy, Default)]
struct Magnitudes {
    largest: f64,
    sum: f64,
    squares: f64,
}

fn magnitudes(row: &[f32]) -> Vec<Magnitudes> {
    let add = |so_far: Magnitudes, value: &f32| {
        let value = f64::from(value.abs());
        let (largest, sum) = (so_far.largest.max(value), so_far.sum + value);
        Magnitudes { largest, sum, squares: so_far.squares + value * value }
    };
    row.chunks(BLOCK).map(|block| block.iter().fold(Magnitudes::default(), add)).collect()
}

/// Judges products with one matrix.
pub struct Judge {
    rows: Vec<Vec<Magnitudes>>,
    columns: usize,
}

impl Judge {
    /// `w` must be a matrix.
    pub fn new(w: TensorView<'_>) -> Result<Self> {
        let (bytes, rows, columns) = (w.read()?, w.shape()[0], w.shape()[1]);
        let row_bytes = bytes.len() / rows.max(1);
        let row =
            |row: usize| reference::dequantize(w.dtype(), &bytes[row * row_bytes..][..row_bytes]);
        let rows = (0..rows).into_par_iter().map(|index| Ok(magnitudes(&row(index)?)));
        Ok(Self { rows: rows.collect::<Result<_>>()?, columns })
    }

    /// Compares the outputs of any number of tokens, whose activations hold the values `x`.
    pub fn verdict(
        &self,
        x: &[f32],
        actual: &[f32],
        expected: &[f32],
        precision: Precision,
    ) -> Result<Verdict> {
        let nmse = Accuracy::of(actual, expected)?.nmse;
        let rows = self.rows.len();
        let token = |index: usize| magnitudes(&x[index * self.columns..][..self.columns]);
        let tokens: Vec<_> = (0..actual.len() / rows.max(1)).map(token).collect();
        let error = |index: usize| (f64::from(actual[index]) - f64::from(expected[index])).abs();

        let stray = (0..actual.len()).into_par_iter().find_map_first(|index| {
            let (actual, expected) = (actual[index], expected[index]);
            let bound = precision.bound(&tokens[index / rows], &self.rows[index % rows], expected);
            let is_right = error(index) <= bound;
            (!is_right).then_some(Stray { index, actual, expected, bound })
        });
        let norm =
            |row: &Vec<Magnitudes>| row.iter().map(|block| block.squares).sum::<f64>().sqrt();
        let norms: Vec<_> = self.rows.par_iter().map(norm).collect();
        // A row of zeros gives 0 ÷ 0 if it is right, which `max` passes over.
        let largest = (0..actual.len()).map(|i| error(i) / norms[i % rows]).fold(0.0, f64::max);
        let relative_max_error = if nmse.is_nan() { nmse } else { largest };
        Ok(Verdict {
            nmse,
            nmse_limit: precision.nmse,
            relative_max_error,
            stray,
            outputs: actual.len(),
        })
    }
}

impl Precision {
    /// How far rounding can take the product of a token and a row from `expected`.
    fn bound(self, x: &[Magnitudes], w: &[Magnitudes], expected: f32) -> f64 {
        /// Independent errors never add up to this many of their standard deviations.
        const DEVIATIONS: f64 = 6.0;
        /// A long sum in f32s gathers about as much error as if each product had this much.
        const SUMMING: f64 = 1e-5;
        let total = |term: fn(&Magnitudes, &Magnitudes) -> f64| -> f64 {
            x.iter().zip(w).map(|(x, w)| term(x, w)).sum()
        };
        let if_all_err_one_way = self.product * total(|x, w| x.sum * w.largest);
        let if_independent = DEVIATIONS
            * self.product.max(SUMMING)
            * total(|x, w| x.squares * w.largest.powi(2)).sqrt();
        // Rounding to a step is a uniform error, whose variance is step² / 12.
        let of_one_step = (total(|x, w| x.largest.powi(2) * w.squares) / 12.0).sqrt();
        let of_integers = DEVIATIONS * of_one_step / self.activation_steps;
        if_all_err_one_way.min(if_independent)
            + of_integers
            + self.output * f64::from(expected.abs())
    }
}
