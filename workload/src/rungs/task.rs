//! A ladder's inputs and output on a device, and the formula that the output is held to.

use bytemuck::{Pod, cast_slice};
use compat::f16;
use kernels::course::experts::{TILE, TokenGroup};
use kernels::formats::{Matrix, MatrixMut};
use launch::simt::Global;
use launch::{Buffer, Device, Error, Result};
use rayon::prelude::*;

use super::ladder::EXPERTS;
use super::{Ladder, Rung, Size};
use crate::gaussian;

/// Seeded inputs for the rungs of one ladder, and room for their result.
#[derive(Debug)]
pub struct Task {
    ladder: Ladder,
    pub(super) size: Size,
    /// Rounded as the device has them.
    values: Vec<Vec<f32>>,
    pub(super) inputs: Vec<Buffer<u8>>,
    output: Buffer<f32>,
    /// Each token's expert, the tokens sorted by that, and their groups.
    pub(super) routing: (Buffer<u32>, Buffer<u32>, Buffer<TokenGroup>),
}

/// The expert of a token. Some are more popular than others, as in a model.
fn choice(token: usize) -> usize {
    let mut rng = fastrand::Rng::with_seed(token as u64);
    rng.usize(..EXPERTS).min(rng.usize(..2 * EXPERTS))
}

fn route(device: &Device, tokens: usize) -> Result<(Buffer<u32>, Buffer<u32>, Buffer<TokenGroup>)> {
    let choices = Vec::from_iter((0..tokens).map(|token| choice(token) as u32));
    let mut sorted = Vec::from_iter(0..tokens as u32);
    sorted.sort_by_key(|&token| choices[token as usize]);
    let by_expert = sorted.chunk_by(|&a, &b| choices[a as usize] == choices[b as usize]);
    let (mut groups, mut first) = (Vec::new(), 0);
    for group in by_expert.flat_map(|tokens| tokens.chunks(TILE as usize)) {
        let count = group.len() as u32;
        groups.push(TokenGroup { expert: choices[group[0] as usize], first, count });
        first += count;
    }
    Ok((device.upload(&choices)?, device.upload(&sorted)?, device.upload(&groups)?))
}

impl Task {
    /// Fails if the ladder's kernels don't take this size.
    pub fn new(device: &Device, ladder: Ladder, size: Size) -> Result<Self> {
        if let Some(need) = ladder.unmet_need(size) {
            return Err(Error::Shape(format!("this ladder needs {need}")));
        }
        let (mut values, mut inputs) = (Vec::new(), Vec::new());
        for (seed, [rows, columns]) in (0..).zip(ladder.input_shapes(size)) {
            let mut input =
                gaussian(rows * columns, seed).map_err(|error| Error::Op(error.into()))?;
            inputs.push(if matches!(ladder, Ladder::Hgemm | Ladder::Attention) {
                let halves = Vec::from_iter(input.iter().copied().map(f16::from_f32));
                input = Vec::from_iter(halves.iter().copied().map(f32::from));
                device.upload(cast_slice(&halves))?
            } else {
                device.upload(cast_slice(&input))?
            });
            values.push(input);
        }
        let output = device.zeros(ladder.output_shape(size).iter().product())?;
        let routing = route(device, if ladder == Ladder::Experts { size.batch } else { 0 })?;
        Ok(Self { ladder, size, values, inputs, output, routing })
    }

    /// Launches a rung of this task's ladder, on a handle of the device that the task was made for.
    pub fn launch(&self, device: &Device, rung: &Rung) -> Result<()> {
        if rung.ladder != self.ladder || !device.is(self.output.device()) {
            return Err(Error::Invalid(format!(
                "this task is not for {} on this device",
                rung.name
            )));
        }
        // A graph that records the launch must keep its memory.
        let (choices, sorted, groups) = &self.routing;
        let others = [self.output.region(), choices.region(), sorted.region(), groups.region()];
        let kept = Vec::from_iter(self.inputs.iter().map(Buffer::region).chain(others).cloned());
        device.submit(move |_| {
            let _kept = &kept;
            Ok(())
        })?;
        (rung.launch)(device, self)
    }

    /// The bytes of the inputs and the output.
    pub fn bytes(&self) -> usize {
        self.inputs.iter().map(Buffer::len).sum::<usize>() + self.output.region().len()
    }

    /// Fills the output with NaN, so that what a rung leaves unwritten shows.
    pub fn poison(&mut self) -> Result<()> {
        self.output.fill_bytes(0xFF)
    }

    /// Fails unless every output is finite, and some thousands all over the matrix are as the formula says.
    pub fn check(&self) -> Result<()> {
        const SAMPLES: usize = 4099;
        let found = self.output.to_vec()?;
        let last = found.len() - 1;
        let places = (0..=SAMPLES.min(last)).into_par_iter();
        let places = places.map(|sample| sample * last / SAMPLES.min(last).max(1));
        let expected: Vec<_> = places.map(|place| (place, self.expected(place))).collect();
        let squares: f64 = expected.iter().map(|(_, value)| value * value).sum();
        let typical = (squares / expected.len() as f64).sqrt();
        // Attention's weights are rounded to f16 for the tensor cores.
        let tolerance = if self.ladder == Ladder::Attention { 2e-3 } else { 1e-4 };

        let strays = |&&(place, value): &&(usize, f64)| {
            (f64::from(found[place]) - value).abs() > tolerance * typical.max(value.abs())
        };
        let not_finite = found.iter().position(|value| !value.is_finite());
        let Some(place) = not_finite.or(expected.iter().find(strays).map(|&(place, _)| place))
        else {
            return Ok(());
        };
        let (found, expected) = (found[place], self.expected(place) as f32);
        Err(Error::Invalid(format!("output {place} is {found}, but should be {expected}")))
    }

    fn expected(&self, place: usize) -> f64 {
        let (Size { rows, columns, .. }, [_, width]) =
            (self.size, self.ladder.output_shape(self.size));
        let (i, j) = (place / width, place % width);
        let line = |input: usize, line: usize| {
            self.values[input][line * columns..][..columns].iter().copied().map(f64::from)
        };
        let value = |input: usize, line: usize, column: usize| {
            f64::from(self.values[input][line * columns + column])
        };
        let dot = |row: usize| line(0, i).zip(line(1, row)).map(|(x, w)| x * w).sum::<f64>();
        match self.ladder {
            Ladder::Scale => 2.0 * value(0, i, j),
            Ladder::Transpose => value(0, j, i),
            Ladder::Sum => line(0, i).sum(),
            Ladder::Softmax => value(0, i, j).exp() / line(0, i).map(f64::exp).sum::<f64>(),
            Ladder::Hgemm => dot(j),
            Ladder::Experts => dot(choice(i) * rows + j),
            Ladder::Attention => {
                let weights =
                    (0..rows).map(|key| (key, (dot(key) / (columns as f64).sqrt()).exp()));
                let add = |(sum, total), (key, weight): (usize, f64)| {
                    (sum + weight * value(2, key, j), total + weight)
                };
                let (sum, total): (f64, f64) = weights.fold((0.0, 0.0), add);
                sum / total
            }
        }
    }

    pub(super) fn input<T: Pod>(&self, number: usize) -> Matrix<T> {
        let [rows, columns] = self.ladder.input_shapes(self.size)[number];
        let (start, stride): (Global<T>, _) =
            (self.inputs[number].global().cast(), columns * size_of::<T>());
        Matrix { start, stride: stride as u64, rows: rows as u32, columns: columns as u32 }
    }

    pub(super) fn output(&self) -> MatrixMut<f32> {
        let [rows, columns] = self.ladder.output_shape(self.size);
        let (start, stride) = (self.output.region().global_mut(), columns * size_of::<f32>());
        Matrix { start, stride: stride as u64, rows: rows as u32, columns: columns as u32 }
    }
}
