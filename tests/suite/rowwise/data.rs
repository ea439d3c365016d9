//! Operands in awkward places, and judging what an op wrote to one.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use qgemm::{DType, Device, Tensor, reference};
use workload::{download, gaussian};

use crate::oracle::poisoned;

pub const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// Where a view lies in its buffer.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Packed,
    /// With this many values before each row, and 8 after it.
    Window(usize),
    /// With these two dimensions stored in each other's places.
    Transposed(usize, usize),
}

/// A view of a poisoned buffer, and the values that it was given.
#[derive(Clone)]
pub struct Data {
    pub tensor: Tensor,
    pub values: Vec<f64>,
    buffer: Tensor,
}

impl Data {
    pub fn new(device: &Device, dtype: DType, shape: &[usize], place: Place) -> Result<Self> {
        let (mut around, last) = (shape.to_vec(), shape.len() - 1);
        match place {
            Place::Packed => {}
            Place::Window(before) => around[last] += before + 8,
            Place::Transposed(first, second) => around.swap(first, second),
        }
        let buffer = poisoned(device, dtype, &around)?;
        let tensor = match place {
            Place::Packed => buffer.clone(),
            Place::Window(before) => buffer.narrow(last, before..before + shape[last])?,
            Place::Transposed(first, second) => buffer.transpose(first, second)?,
        };
        Ok(Self { tensor, values: Vec::new(), buffer })
    }

    pub fn packed(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::new(device, dtype, shape, Place::Packed)
    }

    /// Fills it with the nearest numbers to `value` of each index.
    pub fn fill(mut self, value: impl FnMut(usize) -> f32) -> Result<Self> {
        let values: Vec<_> = (0..self.tensor.shape().iter().product()).map(value).collect();
        self.tensor.write_bytes(&reference::narrow(self.tensor.dtype(), &values)?)?;
        self.values = self.read()?;
        Ok(self)
    }

    pub fn gaussian(self, seed: u64) -> Result<Self> {
        let values = gaussian(self.tensor.shape().iter().product(), seed)?;
        self.fill(|i| values[i])
    }

    /// What it holds now.
    pub fn read(&self) -> Result<Vec<f64>> {
        Ok(download(&self.tensor)?.into_iter().map(f64::from).collect())
    }

    /// Its values, repeated to fill `shape`.
    pub fn repeated(&self, shape: &[usize]) -> Vec<f64> {
        let (ours, theirs) = (padded(self.tensor.shape()), padded(shape));
        let value = |i: usize| {
            let at = coordinates(i, theirs);
            self.values[(0..4).fold(0, |index, d| index * ours[d] + at[d] % ours[d])]
        };
        (0..shape.iter().product()).map(value).collect()
    }

    /// Checks that it holds `expected`, and that its gaps are untouched. Beyond the rounding to its
    /// type, each value may be off by 18 bits of itself, or of `floor` if terms of that size can cancel.
    pub fn check(&self, expected: &[f64], floor: f64) -> Result<()> {
        /// With fewer values, an NMSE is too noisy to mean anything.
        const ENOUGH_VALUES: usize = 100;
        let (rounding, smallest, most_nmse) = match self.tensor.dtype() {
            DType::F16 => (2_f64.powi(-11), 2_f64.powi(-25), 1e-6),
            DType::BF16 => (2_f64.powi(-8), 1e-37, 2e-5),
            _ => (0.0, 1e-37, 1e-10),
        };
        let (found, mut squared_error, mut squares) = (self.read()?, 0.0, 0.0);
        assert_eq!(found.len(), expected.len());
        for (i, (&found, &expected)) in found.iter().zip(expected).enumerate() {
            if expected.is_nan() {
                ensure!(found.is_nan(), "value {i} is {found}, not NaN");
                continue;
            }
            let (error, size) = ((found - expected).abs(), expected.abs());
            let bound = rounding * size + smallest + 2_f64.powi(-18) * size.max(floor);
            ensure!(error <= bound, "value {i} is {found}, not {expected} ± {bound:.2e}");
            (squared_error, squares) = (squared_error + error * error, squares + size * size);
        }
        let is_close = squared_error <= most_nmse * squares || found.len() < ENOUGH_VALUES;
        ensure!(is_close, "the NMSE is {:.2e}", squared_error / squares);

        let (buffer, size) = (self.buffer.to_bytes()?, self.tensor.dtype().block_bytes());
        let written = buffer.chunks(size).filter(|value| value.iter().any(|&byte| byte != 0xFF));
        ensure!(written.count() == found.len(), "the gaps were written to");
        Ok(())
    }
}

/// `shape` in four dimensions.
pub fn padded(shape: &[usize]) -> [usize; 4] {
    std::array::from_fn(|d| (d + shape.len()).checked_sub(4).map_or(1, |d| shape[d]))
}

pub fn coordinates(index: usize, shape: [usize; 4]) -> [usize; 4] {
    std::array::from_fn(|d| index / shape[d + 1..].iter().product::<usize>() % shape[d])
}

/// The choices of one seeded trial.
pub struct Draw<'a> {
    device: &'a Device,
    pub rng: Rng,
    /// Whether every operand is to allow 16-byte accesses, which chance alone would seldom give.
    pub is_aligned: bool,
    /// The types to pick from.
    types: &'static [DType],
}

impl Draw<'_> {
    /// Runs `trial` with seed after seed: `count` of them, or many more on a fast device.
    pub fn trials(
        device: &Device,
        count: u64,
        trial: impl Fn(&mut Draw<'_>) -> Result<()>,
    ) -> Result<()> {
        let count = if crate::is_fast(device) { 4 * count } else { count };
        (0..count).try_for_each(|seed| {
            // Kernels have an instance for each of these three cases.
            let (is_aligned, types) = match seed % 3 {
                0 => (true, &[DType::F16][..]),
                1 => (true, &FLOATS[..]),
                _ => (false, &FLOATS[..]),
            };
            let mut draw = Draw { device, rng: Rng::with_seed(seed), is_aligned, types };
            trial(&mut draw).with_context(|| format!("with seed {seed}"))
        })
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// A few rows, whose lengths call for thread groups of every size up to several warps.
    pub fn shape(&mut self) -> [usize; 4] {
        let most = self.pick(&[4_usize, 40, 500, 2500]);
        let columns = self.rng.usize(1..most).next_multiple_of(if self.is_aligned { 8 } else { 1 });
        let rows = if most > 500 { 2 } else { 4 };
        [self.rng.usize(1..=2), self.rng.usize(1..=3), self.rng.usize(1..=rows), columns]
    }

    /// A shape that can be repeated to fill `shape`.
    pub fn part_of<const N: usize>(&mut self, shape: [usize; N]) -> [usize; N] {
        shape.map(|whole| {
            let parts: Vec<_> = (1..=whole).filter(|&part| whole.is_multiple_of(part)).collect();
            if self.rng.bool() { whole } else { self.pick(&parts) }
        })
    }

    /// A poisoned view of any type, in any place that keeps its rows packed.
    pub fn output(&mut self, shape: &[usize]) -> Result<Data> {
        let before = if self.is_aligned { 8 } else { self.rng.usize(1..8) };
        let swapped = Place::Transposed(0, shape.len().saturating_sub(2));
        let place = self.pick(&[Place::Packed, Place::Packed, Place::Window(before), swapped]);
        Data::new(self.device, self.pick(self.types), shape, place)
    }

    pub fn input(&mut self, shape: &[usize]) -> Result<Data> {
        self.output(shape)?.gaussian(self.rng.u64(..))
    }

    pub fn optional(&mut self, shape: &[usize]) -> Result<Option<Data>> {
        self.rng.bool().then(|| self.input(shape)).transpose()
    }

    /// An output for `input`, which is now and then `input` itself.
    pub fn output_for(&mut self, input: &Data) -> Result<Data> {
        if self.rng.u8(..3) == 0 { Ok(input.clone()) } else { self.output(input.tensor.shape()) }
    }
}
